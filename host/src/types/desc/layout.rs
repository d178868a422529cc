//! The arithmetic of layouts. An index is a number in mixed radix, with a digit for each inner
//! block of its dimension and one above those, and each digit has a stride.

use arrayvec::ArrayVec;

use super::{MAX_BLOCKS, MAX_RANK, TensorDesc};

/// One digit of an index.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Digit {
    /// What a step of this digit adds to the index.
    pub(crate) place: usize,
    /// The values that it takes, padding included.
    pub(crate) len: usize,
    pub(crate) stride: usize,
}

impl TensorDesc {
    /// Where the element at `index` lies, in elements from the start of the storage; none if the
    /// index is outside the padded dimensions.
    pub fn offset_of(&self, index: &[usize]) -> Option<usize> {
        let is_inside = self.elements > 0
            && index.len() == self.dims().len()
            && index.iter().zip(self.padded_dims()).all(|(at, len)| at < len);
        let distances = index.iter().enumerate().map(|(dim, &at)| self.distance(dim, at));
        is_inside.then(|| self.offset + distances.sum::<usize>())
    }

    /// What being at `index` along `dim` adds to an element's offset.
    pub(crate) fn distance(&self, dim: usize, index: usize) -> usize {
        self.digits(dim).map(|digit| index / digit.place % digit.len * digit.stride).sum()
    }

    /// The digits of an index along `dim`, lowest first.
    pub(crate) fn digits(&self, dim: usize) -> impl Iterator<Item = Digit> {
        let (mut place, mut stride) = (1, 1);
        let inner = self.inner_blocks().rev().filter_map(move |(blocked, len)| {
            let digit = Digit { place, len, stride };
            stride *= len;
            place *= if blocked == dim { len } else { 1 };
            (blocked == dim).then_some(digit)
        });
        let (place, len, stride) = (self.block_len(dim), self.outer_len(dim), self.strides[dim]);
        inner.chain([Digit { place, len, stride }])
    }

    /// The digits of all dimensions that take more than one value.
    pub(crate) fn long_digits(&self) -> impl Iterator<Item = Digit> {
        (0..self.dims().len()).flat_map(|dim| self.digits(dim)).filter(|digit| digit.len > 1)
    }

    /// Whether there is neither padding nor a block.
    pub(crate) fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// Whether the elements are in row-major order with no gaps.
    pub(crate) fn is_packed(&self) -> bool {
        self.is_packed_from(0)
    }

    /// Whether the dimensions from `first` on make one contiguous run, in row-major order.
    pub(crate) fn is_packed_from(&self, first: usize) -> bool {
        let mut span = 1;
        let mut axes = self.dims().iter().zip(self.strides()).skip(first).rev();
        self.elements == 0
            || self.is_plain
                && axes.all(|(&len, &stride)| {
                    let adjacent = len == 1 || stride == span;
                    span *= len;
                    adjacent
                })
    }

    /// Whether each digit steps over all that the ones with smaller strides span, which proves
    /// that no two elements share an address.
    #[inline]
    pub(crate) fn is_disjoint(&self) -> bool {
        self.is_packed() || {
            let mut digits: ArrayVec<_, { MAX_RANK + MAX_BLOCKS }> = self.long_digits().collect();
            digits.sort_unstable_by_key(|digit| digit.stride);
            let mut last = 0;
            digits.iter().all(|digit| {
                let clear = digit.stride > last;
                last += (digit.len - 1) * digit.stride;
                clear
            })
        }
    }

    /// Whether the two differ at most in their types and offsets.
    pub(crate) fn is_laid_out_as(&self, other: &Self) -> bool {
        let key = |desc: &Self, dim: usize| {
            (desc.dims[dim], desc.padded_dims[dim], desc.taken_stride(dim))
        };
        self.rank == other.rank
            && self.blocks == other.blocks
            && (0..self.rank.into()).all(|dim| key(self, dim) == key(other, dim))
    }

    /// The elements of the tile that all the inner blocks make.
    #[inline]
    pub(super) fn tile_len(&self) -> usize {
        self.inner_blocks().map(|(_, len)| len).product()
    }

    /// The tile's length along `dim`.
    pub(super) fn block_len(&self, dim: usize) -> usize {
        self.inner_blocks().filter(|&(blocked, _)| blocked == dim).map(|(_, len)| len).product()
    }

    /// The number of tiles along `dim`.
    #[inline]
    pub(super) fn outer_len(&self, dim: usize) -> usize {
        let padded = self.padded_dims[dim];
        if self.blocks.is_empty() { padded } else { padded / self.block_len(dim) }
    }
}
