//! Products drawn at random: shape, types, scheduler, strides and offsets.

use super::*;

const BATCHES: [(u64, u64, Tier); 3] =
    [(0, 30, Tier::Quick), (30, 400, Tier::Standard), (400, 3000, Tier::Large)];

pub(super) fn checks() -> Vec<Check> {
    seeded(&BATCHES, draw)
}

fn draw(device: &Device, seed: u64) -> Case {
    let draw = &mut Draw::new(seed);
    // Left to chance, hardly any case would be aligned enough for the fast kernels.
    let is_aligned = !draw.one_in(3);
    let run = Class::width(device, F16, 1);
    let [n_unit, k_unit] = if is_aligned { [run, 16] } else { [1, 1] };
    let shape = [(9, 1), (9, n_unit), (11, k_unit)].map(|(octaves, unit)| {
        let octave = draw.0.u32(0..octaves);
        (draw.0.u32(1 << octave..2 << octave) as usize).next_multiple_of(unit)
    });
    let mut case = Case::new(native_type(device, draw.pick(&INPUTS)), shape);
    case = Case { seed, mean: draw.pick(&[0.0, 0.0, 1.0]), ..case.output(draw.pick(&OUTPUTS)) };
    case.bias = draw.one_in(2).then(|| draw.pick(&OUTPUTS));
    case.scales = [(); 2].map(|()| draw.pick(&[Scale::Absent, Scale::One, Scale::Each]));
    case.options.scheduler = (!draw.one_in(4)).then(|| draw.pick(SCHEDULERS));
    case.placement = Placement {
        a: strides(draw, is_aligned, None),
        b: strides(draw, is_aligned, Some(run)),
        c: Layout { offset: gap(draw), ..Layout::padded(gap(draw)) },
        vectors: Layout { flush: draw.one_in(2), ..Layout::shifted(gap(draw)) },
        blocks: Strides { by_column: draw.one_in(2), ..strides(draw, false, None) },
        residual: Layout { offset: gap(draw), flush: true, ..Layout::padded(gap(draw)) },
    };
    case.scale_type = draw.pick(&OUTPUTS);
    case.residual = draw.one_in(3).then(|| draw.pick(&OUTPUTS));
    case.blocks = [(); 2].map(|()| case.dtype.bits() == 8 && draw.one_in(3));
    case.ends = draw.one_in(4).then(|| draw.pick(&[&[1][..], &[0, 1, 1, 3], &[2, 17, 50, 190]]));
    case
}

fn gap(draw: &mut Draw) -> usize {
    draw.pick(&[0, 0, 0, 1, 2, 3, 4, 8])
}

/// `column_run` is the alignment, in elements, at which this matrix has a kernel for columns.
fn strides(draw: &mut Draw, is_aligned: bool, column_run: Option<usize>) -> Strides {
    let by_column = (column_run.is_some() || !is_aligned) && draw.one_in(3);
    let unit = match (is_aligned, by_column) {
        (false, _) => 1,
        (true, true) => column_run.unwrap_or(1),
        (true, false) => 16,
    };
    Strides {
        by_column,
        offset: unit * gap(draw),
        element_gap: usize::from(!is_aligned && draw.one_in(4)),
        line_gap: unit * gap(draw),
        flush: draw.one_in(2),
    }
}
