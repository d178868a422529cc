//! Where a product's tensors lie.

use crate::Layout;

/// Where the elements of `a`, or of `b` as `[N, K]`, lie. The default is packed and aligned.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Strides {
    /// Lines run along M or N, and not along K. Such a `b` is given to the library as `[K, N]`.
    pub(crate) by_column: bool,
    /// Elements from an aligned address to the first.
    pub(crate) offset: usize,
    /// Elements between neighbours in a line.
    pub(crate) element_gap: usize,
    /// Elements between lines.
    pub(crate) line_gap: usize,
    /// The buffer ends with the last element.
    pub(crate) flush: bool,
}

impl Strides {
    pub(super) fn layout(self) -> Layout {
        let Self { by_column: transposed, offset, element_gap, line_gap, flush } = self;
        let loose = transposed || element_gap > 0;
        let (row_gap, outer_gap) = if loose { (element_gap, line_gap) } else { (line_gap, 0) };
        Layout { offset, row_gap, outer_gap, transposed, flush, loose, flush_start: false }
    }
}

/// The default is packed and aligned.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Placement {
    pub(crate) a: Strides,
    pub(crate) b: Strides,
    pub(crate) c: Layout,
    /// Of the bias, the scales and the ends.
    pub(crate) vectors: Layout,
    /// Of the block scales.
    pub(crate) blocks: Strides,
    pub(crate) residual: Layout,
}
