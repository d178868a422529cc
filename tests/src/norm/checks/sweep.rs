//! The combinations that kernels are specialised for, at every width where the tile may change.

use super::*;

/// Past this many columns no row stays on chip.
pub(super) const ON_CHIP: usize = 32768;

pub(super) fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    for dtype in FLOATS {
        for (name, recipe) in NORMS {
            let tier = if dtype == Bf16 { Tier::Quick } else { Tier::Standard };
            checks.push(Check::new(format!("{name}::{dtype}"), tier, move |device| {
                // Full tiles, and the emptiest ones.
                let mut widths = tile_widths(2).flat_map(|width| [width, width + 8]);
                widths.try_for_each(|width| recipe(dtype, &shape(width)).check(device).map(drop))
            }));
            let name = format!("{name}::{dtype}::quantised");
            checks.push(Check::new(name, Tier::Standard, move |device| {
                quantised(device, dtype, recipe)
            }));
        }
    }
    checks
}

/// Multiples of 8 up to the longest row on chip, `steps` to each doubling.
pub(super) fn tile_widths(steps: usize) -> impl Iterator<Item = usize> {
    let octaves = (3..ON_CHIP.ilog2()).map(|exponent| 1 << exponent);
    let widths = octaves.flat_map(move |low| (low..2 * low).step_by(8.max(low / steps)));
    widths.chain([ON_CHIP])
}

/// An odd number of rows: enough to need a second workgroup, and to leave the last one part empty.
pub(super) fn shape(width: usize) -> [usize; 2] {
    [(4096 / width).clamp(2, 66) | 1, width]
}

/// Each width per row and per group, with the types and group sizes taken in turn.
fn quantised(device: &Device, dtype: DataType, recipe: Recipe) -> Result<()> {
    for (turn, width) in tile_widths(2).enumerate() {
        let case = |width, turn: usize| recipe(dtype, &shape(width)).quant(QUANTS[turn % 5]);
        case(width + turn % 2 * 8, turn).check(device)?;
        case(width + (turn + 1) % 2 * 8, turn + 2).group(32 << (turn % 3)).check(device)?;
    }
    Ok(())
}
