//! Where a tensor's elements lie in its storage.

use arrayvec::ArrayVec;

use crate::error::require;
use crate::{DataType, Error, Result};

/// The most dimensions that a tensor can have.
pub(crate) const MAX_RANK: usize = 8;

/// A tensor's type, dimensions, strides and offset. Strides and the offset count elements.
///
/// ```
/// use ferrotile::{DataType, TensorDesc};
///
/// // The 8 key heads of 2 tokens, inside a fused QKV tensor that is 6144 wide.
/// let keys = TensorDesc::strided(DataType::Bf16, &[2, 8, 128], &[6144, 128, 1])?.with_offset(4096)?;
/// assert_eq!(keys.storage_bytes(), 2 * (4096 + 6144 + 1024));
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TensorDesc {
    dtype: DataType,
    dims: ArrayVec<usize, MAX_RANK>,
    strides: ArrayVec<usize, MAX_RANK>,
    offset: usize,
    storage_bytes: usize,
}

impl TensorDesc {
    /// A row-major tensor with no gaps.
    pub fn packed(dtype: DataType, dims: &[usize]) -> Result<Self> {
        let mut strides = inline(dims)?;
        let mut span = 1usize;
        for stride in strides.iter_mut().rev() {
            // Saturating is enough: `measured` refuses what overflows.
            (*stride, span) = (span, span.saturating_mul(*stride));
        }
        Self::strided(dtype, dims, &strides)
    }

    /// A tensor with a stride of its own for each dimension.
    pub fn strided(dtype: DataType, dims: &[usize], strides: &[usize]) -> Result<Self> {
        require!(
            dims.len() == strides.len(),
            "shape {dims:?} and strides {strides:?} differ in their number of dimensions"
        );
        Self { dtype, dims: inline(dims)?, strides: inline(strides)?, offset: 0, storage_bytes: 0 }
            .measured()
    }

    /// The same tensor, starting `offset` elements into its storage.
    pub fn with_offset(self, offset: usize) -> Result<Self> {
        Self { offset, ..self }.measured()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DataType {
        self.dtype
    }

    /// The length of each dimension, outermost first.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The distance between neighbours along each dimension.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// Where the first element lies.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        if self.dims.contains(&0) { 0 } else { self.dims.iter().product() }
    }

    /// The bytes from the start of the storage to the end of the last element; 0 if there is none.
    pub fn storage_bytes(&self) -> usize {
        self.storage_bytes
    }

    /// Whether the elements are in row-major order with no gaps.
    pub(crate) fn is_packed(&self) -> bool {
        let mut span = 1;
        self.elements() == 0
            || self.long_axes().rev().all(|(len, stride)| {
                let adjacent = stride == span;
                span *= len;
                adjacent
            })
    }

    /// Whether each dimension steps over all that the ones with smaller strides span, which
    /// proves that no two elements share an address.
    pub(crate) fn is_disjoint(&self) -> bool {
        let mut axes: ArrayVec<_, MAX_RANK> = self.long_axes().collect();
        axes.sort_unstable_by_key(|&(_, stride)| stride);
        let mut span = 1;
        self.elements() == 0
            || axes.into_iter().all(|(len, stride)| {
                let clear = stride >= span;
                span += (len - 1) * stride;
                clear
            })
    }

    /// The length and stride of each dimension whose stride matters.
    fn long_axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.dims.iter().copied().zip(self.strides.iter().copied()).filter(|&(len, _)| len > 1)
    }

    /// Fills in the size, and so proves that no later arithmetic on this tensor overflows.
    fn measured(mut self) -> Result<Self> {
        let size = || {
            self.dims.iter().try_fold(1usize, |count, &len| count.checked_mul(len))?;
            let last = self.long_axes().try_fold(self.offset, |last, (len, stride)| {
                last.checked_add((len - 1).checked_mul(stride)?)
            })?;
            let bits = (last as u128 + 1) * u128::from(self.dtype.bits());
            isize::try_from(bits.div_ceil(8)).ok().map(isize::cast_unsigned)
        };
        let size = if self.dims.contains(&0) { Some(0) } else { size() };
        self.storage_bytes = size.ok_or_else(|| {
            Error::InvalidArgument(format!(
                "a {} tensor of shape {:?}, strides {:?} and offset {} is too large to address",
                self.dtype, self.dims, self.strides, self.offset
            ))
        })?;
        Ok(self)
    }
}

fn inline(values: &[usize]) -> Result<ArrayVec<usize, MAX_RANK>> {
    require!(
        values.len() <= MAX_RANK,
        "a tensor has {} dimensions, and the limit is {MAX_RANK}",
        values.len()
    );
    Ok(values.iter().copied().collect())
}
