//! The arguments that all kernels are given alike.

use ferrotile_device::gemm::ring::PROMOTE_TILES;
use ferrotile_device::gemm::{Args, BLOCK, HALF_STEP, Input, Summing};
use ferrotile_device::target::Target;

use super::Problem;
use super::problem::Strided;
use crate::DataType;
use crate::runtime::tensor::Operand;

/// The tiles along K between promotions of the sums, and between folds: few enough to keep the
/// suite's hard kinds of data inside the error bound. They depend on neither M nor the kernel, and
/// so nor do a row's bits.
fn intervals(problem: &Problem, input: Input, target: Target) -> [u32; 2] {
    const NEVER: u32 = 1 << 31;

    // A loss that is in proportion to a sum hides in the last place of a 16-bit result, unless
    // something cancels the sum. That adds its own size to the bound.
    let is_wide = problem.c.dtype == DataType::F32;
    let may_cancel = problem.bias.is_some() || problem.residual.is_some();
    let has_blocks = problem.summing().has_blocks();
    let promotes = has_blocks || input.is_promoted(target);
    match target {
        _ if problem.summing() == Summing::Plain => [NEVER, NEVER],
        _ if promotes && is_wide => [1, 16],
        // Its fp8 unit loses far more than promotions do.
        Target::Sm90 if input.is_fp8() => [if has_blocks { 1 } else { PROMOTE_TILES }, 256],
        Target::Sm90 if !has_blocks => [PROMOTE_TILES, 64],
        // The others round more often than Hopper.
        _ if promotes => [1, 32],
        // It rounds twice as often as later CDNAs.
        Target::Gfx90a if is_wide => [NEVER, 4],
        Target::Gfx90a => [NEVER, if may_cancel { 8 } else { 32 }],
        _ if is_wide => [NEVER, 8],
        _ => [NEVER, if may_cancel { 16 } else { 64 }],
    }
}

/// The tiles in the first of two halves along K, or 0 if it is summed whole. Only a narrow `b` with
/// long rows gains more from a split at middling M than it loses to halves at large M. Sums of s8 are
/// exact, and two halves would be rounded twice.
pub(super) fn midway(problem: &Problem, input: Input, target: Target) -> u32 {
    const WIDEST: u64 = 4224;
    const FEWEST_TILES: u32 = 112;

    let tiles = problem.k / input.tile_len();
    let is_halved = target == Target::Sm90
        && input != Input::S8
        && problem.k.is_multiple_of(input.tile_len())
        && tiles >= FEWEST_TILES
        && problem.n <= WIDEST;
    if is_halved { (tiles + HALF_STEP) / (2 * HALF_STEP) * HALF_STEP } else { 0 }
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
        midway: midway(problem, input, target),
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
        sharers: 0,
        shares_a: 0,
        is_split: 0,
    }
}
