//! The arguments that all kernels are given alike.

use ferrotile_device::gemm::ring::{FOLD_TILES, PROMOTE_TILES};
use ferrotile_device::gemm::{Args, BLOCK, Input, Summing};
use ferrotile_device::target::Target;

use super::Problem;
use super::problem::Strided;
use crate::DataType;
use crate::tensor::Operand;

/// The tiles along K between promotions of the sums, and between folds: few enough to keep the
/// suite's hard kinds of data inside the error bound. They depend on neither M nor the kernel, and
/// so nor do a row's bits.
fn intervals(problem: &Problem, input: Input, target: Target) -> [u32; 2] {
    const NEVER: u32 = 1 << 31;

    // A loss that is in proportion to a sum hides in the last place of a 16-bit result, unless
    // something cancels the sum. That adds its own size to the bound.
    let is_wide = problem.c.dtype == DataType::F32;
    let may_cancel = problem.bias.is_some() || problem.residual.is_some();
    match target {
        _ if problem.summing() == Summing::Plain => [NEVER, NEVER],
        _ if problem.summing() == Summing::Blocks => [1, if is_wide { 16 } else { FOLD_TILES }],
        _ if input.is_promoted(target) && is_wide => [1, 16],
        Target::Sm90 => [PROMOTE_TILES, FOLD_TILES],
        // The others round more often than Hopper.
        _ if input.is_promoted(target) => [1, FOLD_TILES],
        // It rounds twice as often as later CDNAs.
        Target::Gfx90a if is_wide => [NEVER, 4],
        Target::Gfx90a => [NEVER, if may_cancel { 8 } else { 32 }],
        _ if is_wide => [NEVER, 8],
        _ => [NEVER, if may_cancel { 16 } else { 64 }],
    }
}

/// Those for the part of `c` from row `top` and column `left` on. What depends on the kernel is 0.
pub(super) fn arguments(
    problem: &Problem,
    input: Input,
    target: Target,
    [top, left]: [u64; 2],
) -> Args<Option<Operand>> {
    let Problem { a_strides: [a_stride, a_step], b_strides: [b_stride, b_step], .. } = *problem;
    let (tiles, [promote_tiles, fold_tiles]) =
        (problem.k.div_ceil(input.tile_len()), intervals(problem, input, target));
    let to_left = |row: Operand| row.advanced(left * u64::from(row.dtype.bits() / 8));
    let from = |tensor: Option<Strided>, line: u64| {
        tensor.map(|tensor| tensor.operand.advanced(line * tensor.strides[1]))
    };
    let strides = |tensor: Option<Strided>| tensor.map_or([0; 3], |tensor| tensor.strides);
    let dtype = |tensor: Option<Strided>| tensor.map_or(0, |tensor| tensor.operand.dtype as u32);
    let [_, a_blocks_stride, a_blocks_step] = strides(problem.a_blocks);
    let [b_blocks_group_stride, b_blocks_stride, b_blocks_step] = strides(problem.b_blocks);
    Args {
        a: Some(problem.a.advanced(top * a_stride)),
        b: Some(problem.b.advanced(left * b_stride)),
        c: Some(to_left(problem.c.advanced(top * problem.c_stride))),
        a_scale: from(problem.a_scale, top),
        b_scale: from(problem.b_scale, left),
        bias: from(problem.bias, left),
        residual: from(problem.residual, top).map(to_left),
        a_blocks: from(problem.a_blocks, top),
        b_blocks: from(problem.b_blocks, left / u64::from(BLOCK)),
        ends: problem.ends,
        a_stride,
        a_step,
        b_stride,
        b_step,
        b_group_stride: problem.b_group_stride,
        c_stride: problem.c_stride,
        residual_stride: strides(problem.residual)[1],
        a_blocks_stride,
        a_blocks_step,
        b_blocks_stride,
        b_blocks_step,
        b_blocks_group_stride,
        rows: 0,
        columns: 0,
        groups: problem.groups,
        height: 0,
        width: 0,
        workgroups: 0,
        tiles,
        a_scale_varies: (strides(problem.a_scale)[1] > 0).into(),
        b_scale_varies: (strides(problem.b_scale)[1] > 0).into(),
        a_scale_type: dtype(problem.a_scale),
        b_scale_type: dtype(problem.b_scale),
        bias_type: dtype(problem.bias),
        residual_type: dtype(problem.residual),
        c_type: problem.c.dtype as u32,
        last_tile_len: problem.k - tiles.saturating_sub(1) * input.tile_len(),
        drain: 0,
        promote_tiles,
        fold_tiles,
        stages: 0,
        cluster: 0,
        shares_a: 0,
    }
}
