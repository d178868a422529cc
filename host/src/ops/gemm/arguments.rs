//! The arguments that all kernels are given alike.

use ferrotile_device::kernels::gemm::ring::PROMOTE_TILES;
use ferrotile_device::kernels::gemm::{
    Args, BLOCK, Finish, HALF_STEP, Input, Rest, Summing, Tiling,
};
use ferrotile_device::matrix::{Floats, Panels, Terms};
use ferrotile_device::target::Target;

use super::Problem;
use super::problem::Strided;
use crate::DataType;
use crate::runtime::tensor::bytes;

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
) -> (Args, Tiling) {
    let (tiles, [promote_tiles, fold_tiles]) =
        (problem.k.div_ceil(input.tile_len()), intervals(problem, input, target));
    let from = |tensor: Option<Strided>, line: u64| {
        let (start, strides) =
            (tensor.map(|it| it.operand), tensor.map_or([0; 3], |it| it.strides));
        (
            start.map(|it| it.advanced(line * strides[1])),
            strides,
            start.map_or(0, |it| it.dtype as u32),
        )
    };
    let panels = |tensor, line| {
        let (start, [group_stride, stride, step], _) = from(tensor, line);
        Panels { start, stride, step, group_stride }
    };
    let terms = |tensor, line| {
        let (start, strides, dtype) = from(tensor, line);
        Terms { start, dtype, varies: (strides[1] > 0).into() }
    };
    let floats = |tensor| {
        let (start, strides, dtype) = from(tensor, top);
        Floats {
            start: start.map(|row| row.advanced(bytes(left, row.dtype))),
            stride: strides[1],
            dtype,
        }
    };
    let given = |operand, group, [stride, step]: [u64; 2]| {
        Some(Strided { operand, strides: [group, stride, step] })
    };
    let args = Args {
        a: panels(given(problem.a, 0, problem.a_strides), top),
        b: panels(given(problem.b, problem.b_group_stride, problem.b_strides), left),
        rest: Rest {
            c: floats(given(problem.c, 0, [problem.c_stride, 0])),
            finish: Finish {
                a_scale: terms(problem.a_scale, top),
                b_scale: terms(problem.b_scale, left),
                bias: terms(problem.bias, left),
                residual: floats(problem.residual),
            },
            blocks: [
                panels(problem.a_blocks, top),
                panels(problem.b_blocks, left / u64::from(BLOCK)),
            ],
        },
    };
    let tiling = Tiling {
        ends: problem.ends,
        rows: 0,
        columns: 0,
        groups: problem.groups,
        height: 0,
        width: 0,
        workgroups: 0,
        tiles,
        midway: midway(problem, input, target),
        last_tile_len: problem.k - tiles.saturating_sub(1) * input.tile_len(),
        drain: 0,
        promote_tiles,
        fold_tiles,
    };
    (args, tiling)
}
