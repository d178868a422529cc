//! The scales and codes that every device must give, in float64.

use ferrotile::Block;

use super::Quantized;
use crate::prelude::*;

/// For each element, the index of its scale.
pub(super) fn owners(dims: &[usize], block: Block) -> impl Fn(usize) -> usize {
    let mut sides = dims.iter().rev().copied();
    let (width, height) = (sides.next().unwrap_or(1), sides.next().unwrap_or(1));
    move |at| match block {
        Block::Tensor => 0,
        Block::Tile(rows, columns) => {
            let (matrix, row, column) = (at / width / height, at / width % height, at % width);
            (matrix * height.div_ceil(rows) + row / rows) * width.div_ceil(columns)
                + column / columns
        }
        _ => at / width,
    }
}

/// Fails unless `codes` and `scales` are exactly those of `values`.
pub(super) fn verify(
    case: &Quantized,
    values: &[f64],
    codes: &Array,
    scales: &Array,
) -> Result<()> {
    let (grid, single) = (Grid::of(case.codes)?, Grid::of(F32)?);
    let (max, owner) = (case.max.map_or(grid.max(), f64::from), owners(&case.dims, case.block));
    let (scale_grid, scales) = (Grid::of(case.scale)?, scales.values()?);
    let mut peaks = vec![0f64; scales.len()];
    for (at, value) in values.iter().enumerate() {
        let peak = &mut peaks[owner(at)];
        *peak = std::cmp::max_by(*peak, value.abs(), f64::total_cmp);
    }
    for (at, (&got, peak)) in scales.iter().zip(peaks).enumerate().filter(|_| !case.is_given) {
        let least = power_of_two(if case.scale == F16 { -14 } else { -126 });
        let expected = match scale_grid.round(single.round(peak / max).max(least)) {
            _ if case.scale == E8M0 => grid.power(peak, max, case.rule),
            scale if peak.is_finite() && scale.is_finite() => scale,
            _ => f64::NAN,
        };
        ensure!(identical(got, expected), "scale {at} is {got:e}, not {expected:e}, for {peak:e}");
    }
    for (at, (value, got)) in values.iter().zip(codes.values()?).enumerate() {
        let scale = scales[owner(at)];
        let expected = grid.code(single.round(value / scale), max);
        ensure!(
            identical(got, expected),
            "code {at} is {got}, not {expected}, for {value:e} / {scale:e}"
        );
        ensure!(!got.is_nan() || matches!(codes.bytes[at], 0x7f | 0x80), "NaN {at} has other bits");
    }
    Ok(())
}
