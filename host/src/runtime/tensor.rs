//! Borrowed views of buffers and slices, which operations read and write.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

pub use ferrotile_device::entry::Operand;

use crate::runtime::allocation::Allocation;
use crate::types::desc::MAX_RANK;
use crate::types::error::require;
use crate::{DataType, Device, Element, Result, TensorDesc};

/// The way out of a layout that an operation cannot take.
pub(crate) const USE_PACKED: &str = "use a packed tensor, and copy between the two with `Cast`";

/// Memory that a view borrows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Storage<'a> {
    pub(crate) address: u64,
    pub(crate) bytes: usize,
    /// The device that allocated it, or none for a slice.
    pub(crate) owner: Option<&'a Device>,
    /// None unless it is a buffer's.
    pub(crate) allocation: Option<&'a Arc<Allocation>>,
}

impl<'a> Storage<'a> {
    /// The application's memory, taken to be as large as `desc` needs.
    fn foreign(device: &'a Device, data: *const c_void, desc: &TensorDesc) -> Result<Self> {
        let (address, bytes) = (data.expose_provenance() as u64, desc.storage_bytes());
        require!(
            !data.is_null() || bytes == 0,
            "a tensor of shape {:?} has elements, but its pointer is null",
            desc.dims()
        );
        require!(
            address.checked_add(bytes as u64).is_some(),
            "a tensor of {bytes} bytes at {data:p} runs past the end of the address space"
        );
        Ok(Self { address, bytes, owner: Some(device), allocation: None })
    }

    fn of_slice<T>(slice: *const [T]) -> Self {
        let address = slice.cast::<T>().expose_provenance() as u64;
        Self { address, bytes: slice.len() * size_of::<T>(), owner: None, allocation: None }
    }
}

/// A tensor that an operation reads: a view of a [`Buffer`](crate::Buffer) or, for the CPU, a slice.
///
/// Every element lies inside the borrowed storage.
///
/// ```
/// use ferrotile::{DataType, Tensor, TensorDesc};
///
/// let data = [0.0f32; 12];
/// let right_half = TensorDesc::strided(DataType::F32, &[3, 2], &[4, 1])?.with_offset(2)?;
/// assert_eq!(Tensor::from_slice_as(&data, right_half.clone())?.desc().elements(), 6);
/// assert!(Tensor::from_slice_as(&data[..11], right_half).is_err());
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tensor<'a> {
    storage: Storage<'a>,
    desc: TensorDesc,
}

/// A tensor that an operation writes. No two of its elements share an address.
///
/// ```
/// use ferrotile::{DataType, TensorDesc, TensorMut};
///
/// let mut data = [0.0f32; 6];
/// assert_eq!(TensorMut::from_slice(&mut data, &[2, 3])?.desc().dims(), [2, 3]);
/// let broadcast = TensorDesc::strided(DataType::F32, &[2, 3], &[0, 1])?;
/// assert!(TensorMut::from_slice_as(&mut data, broadcast).is_err());
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
pub struct TensorMut<'a> {
    tensor: Tensor<'a>,
    exclusive: PhantomData<&'a mut [u8]>,
}

impl<'a> Tensor<'a> {
    /// Views all of `data` as a row-major tensor of shape `dims`.
    pub fn from_slice<T: Element>(data: &'a [T], dims: &[usize]) -> Result<Self> {
        Self::from_slice_as(data, whole::<T>(data.len(), dims)?)
    }

    /// Views the bytes of `data` as `desc` describes, whatever `T` is.
    pub fn from_slice_as<T: Element>(data: &'a [T], desc: TensorDesc) -> Result<Self> {
        Self::new(Storage::of_slice(data), desc)
    }

    /// Views memory that the application allocated on `device`, without a copy. The offset of
    /// `desc` counts from `data`.
    ///
    /// A pointer that is null or not aligned to the element type is an error, unless the tensor has
    /// no elements. [`Plan::run_on`](crate::Plan::run_on) has an example.
    ///
    /// # Safety
    /// `device` can read [`desc.storage_bytes()`](TensorDesc::storage_bytes) bytes at `data`. They
    /// stay allocated, and nothing else writes the elements, while an operation on this view runs.
    /// On a GPU that lasts until its launch completes, which may be after `'a` ends.
    pub unsafe fn from_raw(
        device: &'a Device,
        data: *const c_void,
        desc: TensorDesc,
    ) -> Result<Self> {
        Self::new(Storage::foreign(device, data, &desc)?, desc)
    }

    /// The type and layout.
    pub fn desc(&self) -> &TensorDesc {
        &self.desc
    }

    /// The elements before index `at` of dimension `dim`, and those from there on: the halves of a
    /// fused gate and up projection, for example.
    pub fn split_at(&self, dim: usize, at: usize) -> Result<(Self, Self)> {
        let (desc, rank) = (&self.desc, self.desc.dims().len());
        require!(
            desc.dims().get(dim).is_some_and(|&len| at <= len),
            "a tensor of shape {:?} cannot be split at index {at} of dimension {dim}",
            desc.dims()
        );
        require!(desc.is_plain(), "a tensor with inner blocks or padding cannot be split");
        let part = |start: usize, len| {
            let mut dims = [0; MAX_RANK];
            dims[..rank].copy_from_slice(desc.dims());
            dims[dim] = len;
            let offset = desc.offset().wrapping_add(start.wrapping_mul(desc.strides()[dim]));
            let part = TensorDesc::strided(desc.dtype(), &dims[..rank], desc.strides())?;
            Self::new(self.storage, part.with_offset(offset)?)
        };
        Ok((part(0, at)?, part(at, desc.dims()[dim] - at)?))
    }

    #[inline]
    pub(crate) fn new(storage: Storage<'a>, desc: TensorDesc) -> Result<Self> {
        Self::check(storage, &desc)?;
        Ok(Self { storage, desc })
    }

    /// Takes a reference, since moving descriptors about is most of what a view costs.
    fn check(storage: Storage<'_>, desc: &TensorDesc) -> Result<()> {
        require!(
            desc.storage_bytes() <= storage.bytes,
            "a {} tensor of shape {:?}, strides {:?} and offset {} needs {} bytes, but its storage has {}",
            desc.dtype(),
            desc.dims(),
            desc.strides(),
            desc.offset(),
            desc.storage_bytes(),
            storage.bytes
        );
        let alignment = desc.dtype().bits().div_ceil(8);
        require!(
            desc.elements() == 0 || storage.address.is_multiple_of(alignment.into()),
            "{} elements must start at a multiple of {alignment} bytes, and the address {:#x} is not one",
            desc.dtype(),
            storage.address
        );
        Ok(())
    }

    /// This tensor, unless it is absent.
    pub(crate) fn present(self) -> Option<Self> {
        (!self.desc.is_absent()).then_some(self)
    }

    /// This tensor as the operand `name` of an operation on `device` that knows only strides.
    pub(crate) fn operand(&self, name: &'static str, device: &Device) -> Result<Operand> {
        require!(
            self.desc.is_plain(),
            "{name} has inner blocks or padding, which only a cast can take: {USE_PACKED}"
        );
        self.operand_in_any_layout(name, device)
    }

    pub(crate) fn operand_in_any_layout(
        &self,
        name: &'static str,
        device: &Device,
    ) -> Result<Operand> {
        self.check_device(name, device)?;
        let dtype = self.desc.dtype();
        require!(
            dtype.bits() > 4 || self.desc.elements() == 0 || self.desc.offset().is_multiple_of(2),
            "{name} starts in the middle of a byte: give a 4-bit tensor an even offset"
        );
        Ok(Operand { name, dtype, base: self.base(), offset: self.bytes().start - self.base() })
    }

    /// As [`Self::operand`], for a tensor that has the shape of `model`, and contiguous rows.
    pub(crate) fn rows_like(
        &self,
        name: &'static str,
        (model_name, model): (&str, &Tensor<'_>),
        device: &Device,
    ) -> Result<Operand> {
        let (dims, wanted, operand) =
            (self.desc.dims(), model.desc.dims(), self.operand(name, device)?);
        require!(
            dims == wanted,
            "{name} has shape {dims:?}, but {model_name} has shape {wanted:?}"
        );
        require!(!dims.is_empty(), "{name} is a scalar, but needs a last dimension");
        require!(
            self.desc.is_packed_from(dims.len() - 1),
            "{name} has strides {:?}, but its last dimension must have stride 1: {USE_PACKED}",
            self.desc.strides()
        );
        self.check_rows_of_bytes(name).map(|()| operand)
    }

    /// Fails if its last dimension, which is contiguous, can start or end inside a byte.
    pub(crate) fn check_rows_of_bytes(&self, name: &str) -> Result<()> {
        let (dims, strides) = (self.desc.dims(), self.desc.strides());
        let Some((width, leading)) = dims.split_last() else { return Ok(()) };
        let is_even = |(&len, stride): (&usize, &usize)| len < 2 || stride.is_multiple_of(2);
        require!(
            self.desc.dtype().bits() > 4
                || width.is_multiple_of(2) && leading.iter().zip(strides).all(is_even),
            "{name} has shape {dims:?} and strides {strides:?}, but rows of 4-bit elements need an \
             even length and even strides"
        );
        Ok(())
    }

    /// The bytes from one element to the next along `dim`, which are whole.
    pub(crate) fn byte_stride(&self, dim: usize) -> u64 {
        bytes(self.desc.strides()[dim] as u64, self.desc.dtype())
    }

    #[inline]
    pub(crate) fn allocation(&self) -> Option<&'a Arc<Allocation>> {
        self.storage.allocation
    }

    /// The address of the storage.
    #[inline]
    pub(crate) fn base(&self) -> u64 {
        self.storage.address
    }

    /// The addresses from the first element to the last.
    #[inline]
    pub(crate) fn bytes(&self) -> Range<u64> {
        let first = if self.desc.elements() == 0 { 0 } else { self.desc.offset() as u128 };
        let first = (first * u128::from(self.desc.dtype().bits()) / 8) as u64;
        self.base() + first..self.base() + self.desc.storage_bytes() as u64
    }

    /// Fails unless `device` can reach this tensor.
    #[inline]
    pub(crate) fn check_device(&self, name: &str, device: &Device) -> Result<()> {
        match self.storage.owner {
            Some(owner) => require!(
                owner.shares_memory_with(device),
                "{name} was allocated by another Device ({}) than the one asked to run ({})",
                owner.info().id,
                device.info().id
            ),
            None => require!(
                device.is_cpu(),
                "{name} is a slice in host memory, which {} cannot reach: upload it first",
                device.info().id
            ),
        }
        Ok(())
    }
}

impl<'a> TensorMut<'a> {
    /// Views all of `data` as a row-major tensor of shape `dims`.
    pub fn from_slice<T: Element>(data: &'a mut [T], dims: &[usize]) -> Result<Self> {
        let desc = whole::<T>(data.len(), dims)?;
        Self::from_slice_as(data, desc)
    }

    /// Views the bytes of `data` as `desc` describes, whatever `T` is.
    pub fn from_slice_as<T: Element>(data: &'a mut [T], desc: TensorDesc) -> Result<Self> {
        Self::new(Storage::of_slice(std::ptr::from_mut(data)), desc)
    }

    /// Views memory that the application allocated on `device` as an output, as
    /// [`Tensor::from_raw`] does for an input.
    ///
    /// # Safety
    /// As for [`Tensor::from_raw`]. Also, `device` can write the elements, and nothing else reads
    /// them while an operation on this view runs.
    pub unsafe fn from_raw(
        device: &'a Device,
        data: *mut c_void,
        desc: TensorDesc,
    ) -> Result<Self> {
        Self::new(Storage::foreign(device, data, &desc)?, desc)
    }

    /// The type and layout.
    pub fn desc(&self) -> &TensorDesc {
        self.tensor.desc()
    }

    /// As [`Tensor::split_at`]. So two parts of one buffer can be written at once, such as the query
    /// and key heads of a fused QKV tensor. A 4-bit tensor cannot be split.
    pub fn split_at(self, dim: usize, at: usize) -> Result<(Self, Self)> {
        require!(
            self.desc().dtype().bits() > 4,
            "a 4-bit output cannot be split: parts could share a byte"
        );
        let (before, after) = self.tensor.split_at(dim, at)?;
        Ok([before, after].map(|tensor| Self { tensor, exclusive: PhantomData }).into())
    }

    #[inline]
    pub(crate) fn new(storage: Storage<'a>, desc: TensorDesc) -> Result<Self> {
        Self::check(storage, &desc)?;
        Ok(Self { tensor: Tensor { storage, desc }, exclusive: PhantomData })
    }

    fn check(storage: Storage<'_>, desc: &TensorDesc) -> Result<()> {
        require!(
            desc.is_disjoint(),
            "an output of shape {:?} and strides {:?} overlaps itself: each stride must step over \
             the dimensions inside it",
            desc.dims(),
            desc.strides()
        );
        Tensor::check(storage, desc)
    }

    /// Gives up the type's proof of exclusive access, for an operation that keeps the borrow.
    pub(crate) fn into_inner(self) -> Tensor<'a> {
        self.tensor
    }
}

/// A tensor, with its strides between groups, between rows and along a row. A vector has a row for
/// each element.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strided {
    pub(crate) operand: Operand,
    pub(crate) strides: [u64; 3],
}

/// The size of `count` elements, which is whole bytes. It wraps only for a stride that is never taken.
pub(crate) fn bytes(count: u64, dtype: DataType) -> u64 {
    (u128::from(count) * u128::from(dtype.bits()) / 8) as u64
}

/// Describes all `len` elements of some storage as a tensor of shape `dims`.
pub(crate) fn whole<T: Element>(len: usize, dims: &[usize]) -> Result<TensorDesc> {
    let count = dims.iter().fold(1usize, |count, &len| count.saturating_mul(len));
    // A count that overflows is left for `packed` to refuse.
    require!(
        count == len || count == usize::MAX,
        "shape {dims:?} has {count} elements, but the data has {len}"
    );
    TensorDesc::packed(T::DTYPE, dims)
}
