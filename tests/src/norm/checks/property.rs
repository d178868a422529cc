//! Norms drawn at random: shape, types, options, strides and offsets.

use super::*;

const BATCHES: [(u64, u64, Tier); 5] = [
    (0, 100, Tier::Quick),
    (100, 400, Tier::Standard),
    (400, 700, Tier::Standard),
    (700, 1000, Tier::Standard),
    (1000, 10000, Tier::Large),
];

pub(super) fn checks() -> Vec<Check> {
    seeded(&BATCHES, |_, seed| draw(seed))
}

fn draw(seed: u64) -> Case {
    let draw = &mut Draw::new(seed);
    // Left to chance, hardly any case would be aligned and plain enough for a specialised kernel.
    let (aligned, plain) = (draw.one_in(2), draw.one_in(3));
    let (_, recipe) = draw.pick(&NORMS);
    let mut case = Case { seed, ..recipe(draw.pick(&FLOATS), &shape(draw, aligned)) };
    if draw.one_in(2) {
        case = quantised(draw, case);
    }
    if !plain {
        case = with_tensors(draw, case);
        case = with_options(draw, case);
    }
    let placement = placement(draw, &case, if aligned { 16 } else { 1 });
    case.placed(placement)
}

fn shape(draw: &mut Draw, aligned: bool) -> Vec<usize> {
    let octave = draw.0.u32(0..16);
    let width = draw.0.u32(1 << octave..2 << octave) as usize;
    let mut dims = vec![width.next_multiple_of(if aligned { 8 } else { 1 })];
    for _ in 0..draw.pick(&[0, 1, 1, 1, 2, 2, 3, 4]) {
        let room = (16384 / dims.iter().product::<usize>()).clamp(1, 12);
        dims.insert(0, draw.0.u32(1..=room as u32) as usize);
    }
    dims
}

fn quantised(draw: &mut Draw, case: Case) -> Case {
    let quant = draw.pick(&QUANTS);
    let lower = if quant == S8 { 100.0 } else { 224.0 };
    let max = draw.pick(&[None, None, Some(lower), Some(7.0)]);
    let case = case.quant(quant).set(|o| o.quant_max = max);
    match draw.pick(&[0, 1, 1, 1, 32, 64, 128]) {
        0 => case.with(Role::StaticScale),
        1 => case,
        columns => case.group(columns),
    }
}

fn with_tensors(draw: &mut Draw, mut case: Case) -> Case {
    let types = [case.dtype, case.dtype, F32];
    for role in [Role::Weight, Role::Bias, Role::XBias, Role::SmoothScale, Role::Residual] {
        case = if draw.one_in(2) {
            case.with_type(role, draw.pick(&types))
        } else {
            case.without(role)
        };
    }
    let stored = case.types.get(&Role::Residual).copied().unwrap_or(draw.pick(&types));
    case.set(|o| o.residual_out = draw.one_in(2).then_some(stored))
}

fn with_options(draw: &mut Draw, case: Case) -> Case {
    // Without Welford the bound needs a small mean, which a short row may not have.
    let needs_welford = case.width() < 32;
    case.set(|o| {
        o.eps = draw.pick(&[1e-5, 1e-6, 1e-12, 0.0, 0.5]);
        // Not 0.3 or the like: a rounded n times that often falls within an f32 ulp of a tie.
        o.weight_offset = draw.pick(&[0.0, 0.0, 1.0, -0.25]);
        o.save_stats = draw.one_in(2);
        o.round_residual = draw.one_in(3);
        o.round_before_weight = draw.one_in(3);
        o.welford = !draw.one_in(3) || needs_welford;
        o.two_pass = draw.one_in(3);
        o.fast_div = !draw.one_in(3);
    })
}

/// Offsets and gaps are multiples of `unit` elements.
fn placement(draw: &mut Draw, case: &Case, unit: usize) -> Placement {
    let mut placement = Placement {
        x_in_place: case.options.quant.is_none() && draw.one_in(4),
        residual_in_place: draw.one_in(3),
        ..Placement::default()
    };
    let packed = case.types.keys().copied().filter(|role| !role.is_matrix());
    for role in MATRICES.into_iter().chain(packed).chain([Role::Scale, Role::Mean, Role::InvStd]) {
        let [offset, row_gap, outer_gap] =
            [(); 3].map(|()| unit * draw.pick(&[0, 0, 1, 2, 3, 4, 8]));
        let (transposed, flush) = (draw.one_in(4), case.has(role) && draw.one_in(2));
        let layout = if role.is_matrix() {
            Layout { offset, row_gap, outer_gap, transposed, flush, ..Layout::default() }
        } else {
            Layout { flush, ..Layout::shifted(offset) }
        };
        if draw.one_in(2) {
            placement.layouts.insert(role, layout);
        }
    }
    placement
}
