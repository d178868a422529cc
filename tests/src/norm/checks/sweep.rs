//! The combinations that kernels are specialised for, at every width where the tile may change.

use anyhow::Result;
use ferrotile::{DataType, Device};

use super::{FLOATS, NORMS, QUANTS, Recipe};
use crate::coverage::Launched;
use crate::norm::{Case, Role};
use crate::{Array, Check, Tier};

/// Past this many columns no row stays on chip.
const ON_CHIP: usize = 32768;

pub(super) fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    for dtype in FLOATS {
        for (name, recipe) in NORMS {
            let tier = if dtype == DataType::Bf16 { Tier::Quick } else { Tier::Standard };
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
fn tile_widths(steps: usize) -> impl Iterator<Item = usize> {
    let octaves = (3..ON_CHIP.ilog2()).map(|exponent| 1 << exponent);
    let widths = octaves.flat_map(move |low| (low..2 * low).step_by(8.max(low / steps)));
    widths.chain([ON_CHIP])
}

/// An odd number of rows: enough to need a second workgroup, and to leave the last one part empty.
fn shape(width: usize) -> [usize; 2] {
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

/// Plans a wide range of norms, and checks each one that reaches a new kernel.
pub(crate) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    let widths: Vec<_> = tile_widths(4).chain([ON_CHIP + 8]).flat_map(|w| [w, w - 1]).collect();
    for dtype in FLOATS {
        for case in widths.iter().flat_map(|&width| variants(dtype, &shape(width))) {
            let blank = case.problem_of(|_, dtype, dims| Array::zeros(dtype, dims))?;
            if launched.record(&case.placement.stage(device, &blank)?.plan(device)?)? {
                case.check(device)?;
            }
        }
    }
    Ok(())
}

fn variants(dtype: DataType, dims: &[usize]) -> Vec<Case> {
    let mut cases = Vec::new();
    for (_, recipe) in NORMS {
        let plain = recipe(dtype, dims);
        for quant in QUANTS.map(|quant| plain.clone().quant(quant)) {
            cases.extend([quant.clone().group(128), quant.clone().with(Role::SmoothScale), quant]);
        }
        cases.extend([plain.clone().set(|o| o.two_pass = true), plain]);
    }
    cases
}
