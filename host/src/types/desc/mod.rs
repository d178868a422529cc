//! Where a tensor's elements lie in its storage.

mod layout;
mod tag;
#[cfg(test)]
pub(crate) mod tests;

use std::fmt;
use std::hash::{Hash, Hasher};

use arrayvec::ArrayVec;
pub(crate) use layout::Digit;

use crate::types::error::require;
use crate::{DataType, Error, Result};

/// The most dimensions that a tensor can have.
pub(crate) const MAX_RANK: usize = 8;

/// The most inner blocks that a tensor can have.
pub(crate) const MAX_BLOCKS: usize = 6;

/// A tensor's type, dimensions, strides and offset, with any padding and inner blocks. Strides and
/// the offset count elements.
///
/// ```
/// use ferrotile::{DataType, TensorDesc};
///
/// // The 8 key heads of 2 tokens, inside a fused QKV tensor that is 6144 wide.
/// let keys = TensorDesc::strided(DataType::Bf16, &[2, 8, 128], &[6144, 128, 1])?.with_offset(4096)?;
/// assert_eq!(keys.storage_bytes(), 2 * (4096 + 6144 + 1024));
/// # Ok::<(), ferrotile::Error>(())
/// ```
///
/// Equality and hashing ignore a stride that is never taken, such as that of a dimension of size 1.
///
/// ```
/// # use ferrotile::{DataType::F32, TensorDesc};
/// assert_eq!(TensorDesc::strided(F32, &[1, 64], &[4096, 1])?, TensorDesc::packed(F32, &[1, 64])?);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Clone)]
pub struct TensorDesc {
    dtype: DataType,
    rank: u8,
    is_absent: bool,
    /// There is neither padding nor a block.
    is_plain: bool,
    dims: PerDim,
    padded_dims: PerDim,
    strides: PerDim,
    blocks: ArrayVec<Block, MAX_BLOCKS>,
    offset: usize,
    elements: usize,
    storage_bytes: usize,
}

/// Zero past the rank.
type PerDim = [usize; MAX_RANK];

#[derive(Clone, Copy, PartialEq, Eq)]
struct Block {
    dim: u32,
    len: u32,
}

impl TensorDesc {
    /// The empty descriptor, which stands for a tensor that is not there. An operation takes an
    /// optional tensor that has it as not given, and refuses a required one.
    ///
    /// It has no dimensions, elements or bytes, so it equals neither a scalar nor a tensor with a
    /// dimension of size 0. Its type reads as u8.
    ///
    /// ```
    /// use ferrotile::{Device, DeviceId, Norm, Tensor, TensorDesc, TensorMut};
    ///
    /// let no_bias = Tensor::from_slice_as::<f32>(&[], TensorDesc::ABSENT)?;
    /// let mut x = [1.0f32, 3.0];
    /// Norm::in_place(TensorMut::from_slice(&mut x, &[2])?)
    ///     .eps(0.0)
    ///     .bias(no_bias)
    ///     .run(&Device::open(DeviceId::Cpu)?)?;
    /// assert_eq!(x, [-1.0, 1.0]);
    /// # Ok::<(), ferrotile::Error>(())
    /// ```
    pub const ABSENT: Self = Self {
        dtype: DataType::U8,
        rank: 0,
        is_absent: true,
        is_plain: true,
        dims: [0; MAX_RANK],
        padded_dims: [0; MAX_RANK],
        strides: [0; MAX_RANK],
        blocks: ArrayVec::new_const(),
        offset: 0,
        elements: 0,
        storage_bytes: 0,
    };

    /// A row-major tensor with no gaps.
    pub fn packed(dtype: DataType, dims: &[usize]) -> Result<Self> {
        check_rank(dims)?;
        let mut desc = Self::shaped(dtype, dims);
        desc.nest(0..dims.len());
        desc.measure()?;
        Ok(desc)
    }

    /// A tensor with a stride of its own for each dimension.
    pub fn strided(dtype: DataType, dims: &[usize], strides: &[usize]) -> Result<Self> {
        check_rank(dims)?;
        let mut desc = Self::shaped(dtype, dims);
        desc.strides = desc.per_dim("strides", strides)?;
        desc.measure()?;
        Ok(desc)
    }

    /// A tensor with no gaps, in the layout that one of oneDNN's format tags names.
    ///
    /// `dims` is in logical order whatever the tag. The tag lists the dimensions from the outermost
    /// in, with a capital for each that is blocked, and then the inner blocks. Its letters are
    /// `abcdefgh` for the first dimension onwards, or else some of `tgonicdhwx`, in which order they
    /// stand for `dims`. A blocked dimension is padded to whole blocks.
    ///
    /// ```
    /// use ferrotile::{DataType::F32, TensorDesc};
    ///
    /// let image = TensorDesc::tagged(F32, &[1, 20, 7, 7], "nChw16c")?;
    /// assert_eq!(image.padded_dims(), [1, 32, 7, 7]);
    /// assert_eq!(image.offset_of(&[0, 17, 0, 2]), Some(16 * 49 + 2 * 16 + 1));
    /// assert_eq!(image, TensorDesc::tagged(F32, &[1, 20, 7, 7], "aBcd16b")?);
    /// assert_eq!(TensorDesc::tagged(F32, &[3, 5], "ba")?.strides(), [1, 3]);
    /// # Ok::<(), ferrotile::Error>(())
    /// ```
    pub fn tagged(dtype: DataType, dims: &[usize], tag: &str) -> Result<Self> {
        check_rank(dims)?;
        let mut desc = Self::shaped(dtype, dims);
        let tag::Tag { order, blocks } = tag::parse(tag, dims.len())?;
        desc.set_blocks(&blocks)?;
        for (dim, len) in dims.iter().enumerate() {
            let padded = len.checked_next_multiple_of(desc.block_len(dim));
            desc.padded_dims[dim] = padded.ok_or_else(|| desc.too_large())?;
        }
        desc.nest(order.into_iter());
        desc.measure()?;
        Ok(desc)
    }

    /// Any layout, from the fields of oneDNN's blocking descriptor.
    ///
    /// Each of `inner_blocks` is a dimension and a length, outermost first, and together they make
    /// one packed tile. `strides` then step from tile to tile. Each of `padded_dims` is at least
    /// its dimension, and is a whole number of tiles. A [`Cast`](crate::Cast) zeroes its output's
    /// padding, and never reads its input's.
    ///
    /// ```
    /// use ferrotile::{DataType::F16, TensorDesc};
    ///
    /// let tiles = TensorDesc::blocked(F16, &[5, 8], &[6, 8], &[16, 8], &[(0, 2), (1, 4)])?;
    /// assert_eq!(tiles, TensorDesc::tagged(F16, &[5, 8], "AB2a4b")?);
    /// # Ok::<(), ferrotile::Error>(())
    /// ```
    pub fn blocked(
        dtype: DataType,
        dims: &[usize],
        padded_dims: &[usize],
        strides: &[usize],
        inner_blocks: &[(usize, usize)],
    ) -> Result<Self> {
        check_rank(dims)?;
        let mut desc = Self::shaped(dtype, dims);
        desc.padded_dims = desc.per_dim("padded dimensions", padded_dims)?;
        desc.strides = desc.per_dim("strides", strides)?;
        desc.set_blocks(inner_blocks)?;
        for (dim, (&len, &padded)) in dims.iter().zip(padded_dims).enumerate() {
            let block = desc.block_len(dim);
            require!(
                padded >= len && padded.is_multiple_of(block),
                "dimension {dim} is padded to {padded}, but needs a multiple of {block} that is \
                 {len} or more"
            );
            require!(len > 0 || padded == 0, "dimension {dim} has size 0, so it cannot be padded");
        }
        desc.measure()?;
        Ok(desc)
    }

    /// The same tensor, starting `offset` elements into its storage. [`ABSENT`](Self::ABSENT) stays
    /// as it is.
    pub fn with_offset(mut self, offset: usize) -> Result<Self> {
        if !self.is_absent {
            self.offset = offset;
            self.measure()?;
        }
        Ok(self)
    }

    /// Whether this is [`ABSENT`](Self::ABSENT).
    pub fn is_absent(&self) -> bool {
        self.is_absent
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DataType {
        self.dtype
    }

    /// The length of each dimension, outermost first.
    pub fn dims(&self) -> &[usize] {
        &self.dims[..self.rank.into()]
    }

    /// The length of each dimension with its padding.
    pub fn padded_dims(&self) -> &[usize] {
        &self.padded_dims[..self.rank.into()]
    }

    /// The distance between neighbours along each dimension, or between its blocks if it has any.
    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.rank.into()]
    }

    /// The dimension and the length of each inner block, outermost first.
    pub fn inner_blocks(
        &self,
    ) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
        self.blocks.iter().map(|block| (block.dim as usize, block.len as usize))
    }

    /// Where the first element lies.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of elements, without the padding.
    pub fn elements(&self) -> usize {
        self.elements
    }

    /// The bytes from the start of the storage to the end of the last element or of its padding; 0
    /// if there is no element.
    pub fn storage_bytes(&self) -> usize {
        self.storage_bytes
    }

    /// Gives `write` words that two descriptors share exactly when they are equal. The first says
    /// how many follow, and there are at most [`MAX_WORDS`].
    #[inline]
    pub(crate) fn encode(&self, mut write: impl FnMut(u64)) {
        let (rank, blocks) = (self.rank, self.blocks.len() as u8);
        let (absent, plain) = (self.is_absent.into(), self.is_plain.into());
        write(u64::from_le_bytes([self.dtype as u8, rank, blocks, absent, plain, 0, 0, 0]));
        write(self.offset as u64);
        for dim in 0..rank.into() {
            write(self.dims[dim] as u64);
            write(self.taken_stride(dim) as u64);
        }
        if !self.is_plain {
            self.padded_dims().iter().for_each(|&len| write(len as u64));
            self.inner_blocks().for_each(|(dim, len)| write((dim as u64) << 32 | len as u64));
        }
    }

    /// The stride of `dim`, or 0 if no element's place depends on it.
    #[inline]
    fn taken_stride(&self, dim: usize) -> usize {
        if self.outer_len(dim) > 1 { self.strides[dim] } else { 0 }
    }

    /// A tensor with no strides yet, and not measured.
    #[inline]
    fn shaped(dtype: DataType, dims: &[usize]) -> Self {
        let (rank, dims) = (dims.len() as u8, zero_extended(dims));
        Self { dtype, rank, is_absent: false, dims, padded_dims: dims, ..Self::ABSENT }
    }

    #[inline]
    fn per_dim(&self, what: &str, values: &[usize]) -> Result<PerDim> {
        require!(
            values.len() == self.dims().len(),
            "shape {:?} and {what} {values:?} differ in their number of dimensions",
            self.dims()
        );
        Ok(zero_extended(values))
    }

    fn set_blocks(&mut self, blocks: &[(usize, usize)]) -> Result<()> {
        require!(
            blocks.len() <= MAX_BLOCKS,
            "a tensor has {} inner blocks, and the limit is {MAX_BLOCKS}",
            blocks.len()
        );
        let mut tile = 1u32;
        for &(dim, len) in blocks {
            require!(
                dim < self.rank.into(),
                "an inner block is on dimension {dim}, but the shape is {:?}",
                self.dims()
            );
            tile = u32::try_from(len).ok().and_then(|len| tile.checked_mul(len)).unwrap_or(0);
            require!(tile > 0, "the inner blocks {blocks:?} must hold from 1 to 2^32 - 1 elements");
            self.blocks.push(Block { dim: dim as u32, len: len as u32 });
        }
        Ok(())
    }

    /// Sets the strides that leave no gaps, with the dimensions in `order` from the outermost in.
    #[inline]
    fn nest(&mut self, order: impl DoubleEndedIterator<Item = usize>) {
        let mut span = self.tile_len();
        for dim in order.rev() {
            // Saturating is enough: `measure` refuses what overflows.
            (self.strides[dim], span) = (span, span.saturating_mul(self.outer_len(dim)));
        }
    }

    /// Fills in the sizes, and so proves that no later arithmetic on this tensor overflows.
    #[inline]
    fn measure(&mut self) -> Result<()> {
        let is_padded = self.dims().iter().zip(self.padded_dims()).any(|(len, to)| len != to);
        self.is_plain = self.blocks.is_empty() && !is_padded;
        if self.dims().iter().all(|&len| len > 0) {
            self.storage_bytes = self.checked_storage_bytes().ok_or_else(|| self.too_large())?;
            self.elements = self.dims().iter().product();
        }
        Ok(())
    }

    #[inline]
    fn checked_storage_bytes(&self) -> Option<usize> {
        self.padded_dims().iter().try_fold(1usize, |count, &len| count.checked_mul(len))?;
        let mut last = self.offset.checked_add(self.tile_len() - 1)?;
        for (dim, &stride) in self.strides().iter().enumerate() {
            last = last.checked_add((self.outer_len(dim) - 1).checked_mul(stride)?)?;
        }
        let bits = (last as u128 + 1) * u128::from(self.dtype.bits());
        isize::try_from(bits.div_ceil(8)).ok().map(isize::cast_unsigned)
    }

    #[cold]
    fn too_large(&self) -> Error {
        Error::InvalidArgument(format!(
            "a {} tensor of shape {:?}, strides {:?} and offset {} is too large to address",
            self.dtype,
            self.dims(),
            self.strides(),
            self.offset
        ))
    }
}

/// The most words that [`TensorDesc::encode`] writes.
pub(crate) const MAX_WORDS: usize = 2 + 3 * MAX_RANK + MAX_BLOCKS;

#[inline]
fn check_rank(dims: &[usize]) -> Result<()> {
    require!(
        dims.len() <= MAX_RANK,
        "a tensor has {} dimensions, and the limit is {MAX_RANK}: merge some that are adjacent",
        dims.len()
    );
    Ok(())
}

#[inline]
fn zero_extended(values: &[usize]) -> PerDim {
    std::array::from_fn(|dim| values.get(dim).copied().unwrap_or(0))
}

impl Default for TensorDesc {
    /// [`ABSENT`](Self::ABSENT).
    fn default() -> Self {
        Self::ABSENT
    }
}

impl PartialEq for TensorDesc {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.is_absent, self.offset) == (other.dtype, other.is_absent, other.offset)
            && self.is_laid_out_as(other)
    }
}

impl Eq for TensorDesc {}

impl Hash for TensorDesc {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.encode(|word| state.write_u64(word));
    }
}

impl fmt::Debug for TensorDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_absent {
            return f.write_str("TensorDesc::ABSENT");
        }
        let mut fields = f.debug_struct("TensorDesc");
        fields.field("dtype", &self.dtype).field("dims", &self.dims());
        if !self.is_plain {
            fields.field("padded_dims", &self.padded_dims());
            fields.field("inner_blocks", &self.inner_blocks().collect::<Vec<_>>());
        }
        fields.field("strides", &self.strides()).field("offset", &self.offset).finish()
    }
}
