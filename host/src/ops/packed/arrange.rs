//! The launches that copy `a` into whole, aligned vectors, in the order of the codes.

use ferrotile_device::abi::{Listed, Threads};
use ferrotile_device::entry::Argument;
use ferrotile_device::kernels::unpack::arrange::{Args, INSTANCES, Instance};
use ferrotile_device::kernels::unpack::{OCTET, Sweep, WORKGROUP};

use super::problem::Problem;
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit, pieces};
use crate::runtime::module::Kernel;
use crate::runtime::tensor::Operand;
use crate::{Result, catalogue};

/// The copy starts at `to`, which is aligned to 16 bytes. Its rows have K rounded up to 8 elements, and end in zeros.
pub(super) fn launches(problem: &Problem, to: Operand, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
    let &Problem { m, packing, a, a_strides: strides, order, .. } = problem;
    let args =
        |sweep| Args { a: Some(a), strides, order: listed(order, packing.k), to: Some(to), sweep };
    sweep(catalogue::kernel(INSTANCES, Instance)?, [m, packing.k], args, gpu, visit)
}

/// An `order` of so many `columns`, which is empty if there is none.
pub(super) fn listed(order: Option<Operand>, columns: u32) -> Listed {
    Listed { start: order, len: order.map_or(0, |_| columns) }
}

/// Launches a `kernel` that gives each thread an octet of so many rows and columns.
pub(super) fn sweep<A: Argument>(
    kernel: Kernel,
    [rows, width]: [u32; 2],
    args: impl Fn(Sweep) -> A,
    gpu: &Gpu,
    visit: Visit<'_>,
) -> Result<()> {
    if width == 0 {
        return Ok(());
    }
    let threads =
        width.div_ceil(OCTET).next_multiple_of(gpu.target.spec().wave_size).min(WORKGROUP);
    let in_row = Sweep { first: 0, width }.pieces();
    let most = gpu.largest_grid(threads, u64::MAX)[0] / u64::from(in_row);
    pieces(rows.into(), most.max(1)).try_for_each(|(first, count)| {
        let args = args(Sweep { first: first as u32, width });
        visit(&Launch::new(kernel, [count * in_row, 1], threads, 0, (args, Threads {})))
    })
}
