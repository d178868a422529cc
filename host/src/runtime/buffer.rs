//! Typed memory on a device.

use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, iter};

use crate::runtime::allocation::{Access, Allocation, Claim};
use crate::runtime::tensor::{Storage, whole};
use crate::types::error::require;
use crate::{Device, Element, Error, Result, Tensor, TensorDesc, TensorMut};

/// `len` elements in a device's memory, from [`Device::upload`] or [`Device::zeros`].
///
/// Reads and writes take their turn after the work already launched. A buffer may be dropped
/// while launches that use it are in flight, or a [`Recording`](crate::Recording) has it: its memory
/// outlives them.
///
/// ```
/// let device = ferrotile::Device::open(ferrotile::DeviceId::Auto)?;
/// let mut buffer = device.zeros::<i32>(4)?;
/// buffer.write(1, &[7, 8])?;
/// assert_eq!(buffer.to_vec()?, [0, 7, 8, 0]);
/// assert_eq!(buffer.view(&[2, 2])?.desc().strides(), [2, 1]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
pub struct Buffer<T> {
    memory: Arc<Allocation>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    pub(crate) fn zeros(device: &Device, len: usize) -> Result<Self> {
        let bytes = TensorDesc::packed(T::DTYPE, &[len])?.storage_bytes();
        Ok(Self { memory: Arc::new(Allocation::zeros(device, bytes)?), len, element: PhantomData })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element in the device's memory, for another library to read it.
    /// It is null if there are no elements, and valid until the buffer is dropped.
    ///
    /// Order that library's work with this device's, by [`Device::stream`] or
    /// [`Device::synchronize`].
    pub fn as_ptr(&self) -> *const T {
        std::ptr::with_exposed_provenance(self.memory.address as usize)
    }

    /// As [`Self::as_ptr`], for another library to write it.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.as_ptr().cast_mut()
    }

    /// Copies `data` into the buffer, starting at element `start`.
    pub fn write(&mut self, start: usize, data: &[T]) -> Result<()> {
        let Some(address) = self.range(start, data.len())? else { return Ok(()) };
        let _claim = Claim::new(iter::once((&*self.memory, Access::Write)))?;
        // SAFETY: the range lies inside this buffer, which is borrowed exclusively and claimed.
        unsafe { self.memory.device.backend().write(address, bytemuck::cast_slice(data)) }
    }

    /// Waits for the work launched so far, then fills `out` from element `start` on.
    pub fn read(&self, start: usize, out: &mut [T]) -> Result<()> {
        let Some(address) = self.range(start, out.len())? else { return Ok(()) };
        let _claim = Claim::new(iter::once((&*self.memory, Access::Read)))?;
        // SAFETY: the range lies inside this buffer.
        unsafe { self.memory.device.backend().read(address, bytemuck::cast_slice_mut(out)) }
    }

    /// Waits for the work launched so far, then returns all the elements.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut out = bytemuck::allocation::try_zeroed_vec(self.len).map_err(|()| {
            Error::OutOfMemory(format!("no host memory for {} {} elements", self.len, T::DTYPE))
        })?;
        self.read(0, &mut out)?;
        Ok(out)
    }

    /// Views the whole buffer as a row-major input of shape `dims`.
    pub fn view(&self, dims: &[usize]) -> Result<Tensor<'_>> {
        self.view_as(whole::<T>(self.len, dims)?)
    }

    /// Views the whole buffer as a row-major output of shape `dims`.
    pub fn view_mut(&mut self, dims: &[usize]) -> Result<TensorMut<'_>> {
        self.view_mut_as(whole::<T>(self.len, dims)?)
    }

    /// Views the buffer's bytes as the input that `desc` describes, whatever `T` is.
    pub fn view_as(&self, desc: TensorDesc) -> Result<Tensor<'_>> {
        Tensor::new(self.storage(), desc)
    }

    /// Views the buffer's bytes as the output that `desc` describes, whatever `T` is.
    pub fn view_mut_as(&mut self, desc: TensorDesc) -> Result<TensorMut<'_>> {
        TensorMut::new(self.storage(), desc)
    }

    pub(crate) fn storage(&self) -> Storage<'_> {
        let Allocation { ref device, address, bytes, .. } = *self.memory;
        Storage { address, bytes, owner: Some(device), allocation: Some(&self.memory) }
    }

    /// The address of `len` elements from `start`, or none if `len` is 0.
    fn range(&self, start: usize, len: usize) -> Result<Option<u64>> {
        require!(
            start <= self.len && len <= self.len - start,
            "{len} elements from index {start} do not fit in a buffer of {}",
            self.len
        );
        Ok((len > 0).then(|| self.memory.address + (start * size_of::<T>()) as u64))
    }
}

impl<T: Element> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer of {} {} on {}", self.len, T::DTYPE, self.memory.device.info().id)
    }
}
