//! The launch that adds up rows of partial gradients.

use ferrotile_device::abi::{Place, Strips, Walk};
use ferrotile_device::kernels::norm::column_sums::{Args, INSTANCES, Instance, LDS_BYTES};

use crate::runtime::launch::{Launch, Visit};
use crate::runtime::tensor::Operand;
use crate::{DataType, Result, catalogue};

/// Writes up to three `sums`, each of the next f32 matrix in `partials`, whose rows are `stride` bytes apart.
pub(crate) fn sum_columns(
    partials: Operand,
    (work, stride): (Strips, u64),
    sums: &[Operand],
    visit: Visit<'_>,
) -> Result<()> {
    if sums.is_empty() {
        return Ok(());
    }
    let steps = [stride, u64::from(work.rows) * stride];
    let args = Args {
        partials: Place { start: (work.rows > 0).then_some(partials), steps },
        sums: [0, 1, 2].map(|at| Place { start: sums.get(at).copied(), steps: [0; 2] }.into()),
        are_f16: sums
            .iter()
            .rfold(0, |bits, sum| bits << 1 | u32::from(sum.dtype == DataType::F16)),
    };
    let kernel = catalogue::kernel(INSTANCES, Instance)?;
    let grid = [work.columns.div_ceil(Strips::COLUMNS), sums.len() as u32];
    visit(&Launch::new(kernel, grid, Walk::THREADS, LDS_BYTES, (args, work)))
}
