//! What a step of generation does before and after its layers.

mod advance;
mod embed;
mod sample;

pub use advance::Advance;
pub use embed::Embed;
pub use sample::{Sample, Sampling};

use super::matrix::Matrix;
use crate::DataType::{self, Bf16, F16, F32, S32, S64};

const FLOATS: &[DataType] = &[F32, F16, Bf16];
const INDICES: &[DataType] = &[S32, S64];

/// # Safety
/// `indices` is live host memory that has this `row`.
unsafe fn read_index(indices: Matrix, row: u64) -> i64 {
    // SAFETY: the caller's.
    unsafe {
        match indices.start.dtype {
            S64 => indices.row::<i64>(row).read(),
            _ => indices.row::<i32>(row).read().into(),
        }
    }
}
