//! The arguments that all kernels are given alike.

use ferrotile_device::kernels::gemm::ring::PROMOTE_TILES;
use ferrotile_device::kernels::gemm::{
    Args, BLOCK, Finish, HALF_STEP, Input, NEVER, Rest, Summing, Tiling,
};
use ferrotile_device::matrix::{Floats, Panels, Terms};
use ferrotile_device::target::Target;

use super::Problem;
use crate::DataType;
use crate::runtime::tensor::{Strided, bytes};

/// The tiles along K between promotions of the sums, and between folds: few enough to keep the
/// suite's hard kinds of data inside the error bound. They depend on neither M nor the kernel, and
/// so nor do a row's bits.
fn intervals(problem: &Problem, input: Input, summing: Summing, target: Target) -> [u32; 2] {
    // A loss that is in proportion to a sum hides in the last place of a 16-bit result, unless
    // something cancels the sum. That adds its own size to the bound.
    let is_wide = problem.c.dtype == DataType::F32;
    let may_cancel = problem.bias.is_some() || problem.residual.is_some();
    let has_blocks = summing.has_blocks();
    let promotes = has_blocks || summing == Summing::Mending || input.is_promoted(target);
    match target {
        _ if summing == Summing::Plain => [NEVER, NEVER],
        // An A100 cuts products a bit shorter than Hopper does, and could miss the bound with 8. Parts
        // of K take the place of folds.
        Target::Sm80 if summing == Summing::Short => [4, NEVER],
        _ if summing == Summing::Short => [NEVER, if may_cancel { 8 } else { 16 }],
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

/// The tiles in each part of K that workgroups can share, or 0 if there are no such parts. That depends on
/// N and K alone. Only a narrow `b` with long rows gains more from a split at small M than it loses to
/// parts at large M. Sums of s8 are exact, and their parts would be rounded twice.
pub(super) fn shared_tiles(problem: &Problem, input: Input, target: Target) -> u32 {
    let (tiles, spec) = (problem.k / input.tile_len(), target.spec());
    let is_middling = problem.n <= 4224 && tiles >= 112;
    // Even the narrowest tiles leave half of a usual GPU idle.
    let is_narrow = problem.n <= 4 * u64::from(spec.usual_units) && tiles >= 64;
    match target {
        _ if input == Input::S8 || !problem.k.is_multiple_of(input.tile_len()) => 0,
        Target::Sm90 if is_middling => (tiles + HALF_STEP) / (2 * HALF_STEP) * HALF_STEP,
        _ if target == Target::Sm90 || input.size() == 1 => 0,
        _ if is_narrow => tiles.div_ceil(8).next_multiple_of(HALF_STEP),
        Target::Sm80 if is_middling => tiles.div_ceil(4).next_multiple_of(HALF_STEP),
        _ => 0,
    }
}

/// The tiles in each part of K but the last, or 0 if it is summed whole.
pub(super) fn part_tiles(problem: &Problem, input: Input, target: Target) -> u32 {
    /// Where nothing is folded, this many tiles' promotions lose at most half of the bound.
    const LONGEST: u32 = 256;

    let shared = shared_tiles(problem, input, target);
    if (target, problem.summing(target)) != (Target::Sm80, Summing::Short) {
        return shared;
    }
    if (1..=LONGEST).contains(&shared) { shared } else { LONGEST }
}

/// Those for the part of `c` from row `top` and column `left` on. What depends on the kernel is 0.
pub(super) fn arguments(
    problem: &Problem,
    input: Input,
    summing: Summing,
    target: Target,
    [top, left]: [u64; 2],
) -> (Args, Tiling) {
    let (tiles, [promote_tiles, fold_tiles]) =
        (problem.k.div_ceil(input.tile_len()), intervals(problem, input, summing, target));
    let part_tiles =
        if summing == Summing::Mending { 0 } else { part_tiles(problem, input, target) };
    // A part's folds must fall alike whether or not it is its workgroup's first.
    let fold_tiles = match part_tiles {
        1.. if target != Target::Sm90 && fold_tiles != NEVER => {
            fold_tiles.min(1 << part_tiles.trailing_zeros())
        }
        _ => fold_tiles,
    };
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
        part_tiles,
        share: tiles,
        last_tile_len: problem.k - tiles.saturating_sub(1) * input.tile_len(),
        drain: 0,
        promote_tiles,
        fold_tiles,
    };
    (args, tiling)
}
