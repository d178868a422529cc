//! Adds up the rows of a norm's partial gradients, in an order that depends on their number alone.
//!
//! A workgroup takes a few columns. Each position along the grid's third dimension has one gradient.

use crate::entry::Signature;
use crate::geometry;
use crate::target::Target;

arguments! {
    column_sums_signature;
    /// f32 rows, which are whole, aligned vectors. Those of the gradients follow each other.
    partials: Pointer,
    /// The first gradient.
    first: Pointer,
    /// The second, if there is one.
    second: Pointer,
    /// Likewise.
    third: Pointer,
    /// Bytes from one row to the next. One gradient's rows are within a window.
    stride: U64,
    /// The rows of each gradient.
    rows: U32,
    /// N.
    width: U32,
    /// A byte for each gradient, with its [`DataType`](crate::format::DataType).
    types: U32,
}

/// The columns that a workgroup takes.
pub const COLUMNS: u32 = 32;

/// The threads of a workgroup.
pub const THREADS: u32 = 512;

/// Its LDS.
pub const LDS_BYTES: u32 = geometry::summing_lds_bytes(THREADS, 4);

/// The one compiled form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instance;

impl Instance {
    /// That form.
    pub const fn new() -> Self {
        Self
    }

    /// What launching it takes.
    pub const fn signature(self, _: Target) -> Signature {
        Signature { arguments: KINDS, max_workgroup: THREADS, max_lds_bytes: LDS_BYTES }
    }
}

/// The kernel.
///
/// # Safety
/// The arguments describe their tensors, and the launch has [`THREADS`] and [`LDS_BYTES`].
#[cfg(gpu)]
#[inline(always)]
pub unsafe fn run(args: Args) {
    use super::view;
    use crate::format::DataType;
    use crate::tile::expert::{Form, keep_order, layer, workgroup};
    use crate::tile::*;

    const LANES: u32 = COLUMNS / 4;
    const ROWS: u32 = THREADS / LANES;
    let Args { partials, stride, rows, .. } = args;
    let left = workgroup()[0] * COLUMNS;
    let width = (args.width - left).min(COLUMNS);
    // SAFETY: as the caller promises.
    let row = unsafe { Row::<Form<4, 1, true, false>>::among(ROWS, LANES, width) };
    row.run(
        #[inline(always)]
        move |row| {
            let (mut sums, mut top) = (Values::splat(0.0), 0);
            while top < rows {
                let requests = unrolled!(turn in 4 => {
                    let top = top + turn as u32 * ROWS;
                    let skipped = u64::from(layer() * rows + top) * stride + u64::from(4 * left);
                    let own = row.index_in_batch();
                    let (own, end) = if top + own < rows { (own, width) } else { (0, 0) };
                    // SAFETY: only rows that exist are read, and their vectors are aligned.
                    let part = unsafe { view(partials, skipped, [stride, 0]).aligned_if(true) };
                    row.at(own).first(end).request(Rows::<f32>(part))
                });
                keep_order();
                unrolled!(turn below 4 => sums += requests[turn].values());
                top += 4 * ROWS;
            }
            let sums = row.sum_rows(sums, THREADS);
            let end = if row.index_in_batch() == 0 { width } else { 0 };
            let mut row = row.first(end);
            let to = if layer() == 0 {
                args.first
            } else if layer() == 1 {
                args.second
            } else {
                args.third
            };
            let dtype = args.types >> (8 * layer()) & 0xff;
            // SAFETY: the gradient has this type.
            unsafe {
                if dtype == DataType::F32 as u32 {
                    row.store(RowsMut::<f32>(view(to, (4 * left).into(), [0; 2])), sums);
                } else if dtype == DataType::F16 as u32 {
                    row.store(RowsMut::<f16>(view(to, (2 * left).into(), [0; 2])), sums);
                } else {
                    row.store(RowsMut::<bf16>(view(to, (2 * left).into(), [0; 2])), sums);
                }
            }
        },
    );
}

#[cfg(all(gpu, feature = "entry-points"))]
macro_rules! column_sums_entry {
    ($name:expr, $instance:expr) => {
        column_sums::column_sums_signature!($name, column_sums::Args, column_sums::run);
    };
}
#[cfg(all(gpu, feature = "entry-points"))]
pub(crate) use column_sums_entry as entry;
