//! What a step of generation does before and after its layers.

mod advance;
mod embed;
mod prefetch;
mod sample;
pub(super) mod softmax;

pub use advance::Advance;
pub use embed::Embed;
pub use prefetch::Prefetch;
pub use sample::{Sample, Sampling};

use ferrotile_device::kernels::tokens::Instance;

use super::matrix::Matrix;
use crate::DataType::{self, Bf16, F16, F32, S32, S64};
use crate::runtime::module::Kernel;
use crate::{Result, catalogue};

const FLOATS: &[DataType] = &[F32, F16, Bf16];
pub(super) const INDICES: &[DataType] = &[S32, S64];

/// An `instance`'s kernel, with its most threads and their vectors.
pub(super) fn piecewise(
    instances: &[(&str, Instance)],
    instance: Instance,
) -> Result<(Kernel, [u32; 2])> {
    Ok((
        catalogue::kernel(instances, instance)?,
        [instance.step.threads(), instance.step.vectors()],
    ))
}

/// # Safety
/// `indices` is live host memory that has this `row`.
pub(super) unsafe fn read_index(indices: Matrix, row: u64) -> i64 {
    // SAFETY: the caller's.
    unsafe {
        match indices.start.dtype {
            S64 => indices.row::<i64>(row).read(),
            _ => indices.row::<i32>(row).read().into(),
        }
    }
}
