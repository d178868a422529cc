//! Finds an input for each of the norm's kernels by asking the planner, and so names none of them.

use super::options::{Change, OPTIONS};
use super::sweep::{ON_CHIP, shape, tile_widths};
use super::*;
use crate::rehearse;

/// Plans every option at every tile's width, and checks each case that reaches a new kernel.
pub(crate) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    let widths = tile_widths(8).chain([ON_CHIP + 8]).flat_map(|width| [width, width - 1]);
    let neutral: [Change; 2] = [|case| case, |case| case.set(|o| o.two_pass = true)];
    let changes = neutral.into_iter().chain(OPTIONS.iter().map(|&(_, change)| change));
    for (width, dtype) in widths.flat_map(|width| FLOATS.map(|dtype| (width, dtype))) {
        for plain in NORMS.map(|(_, recipe)| recipe(dtype, &shape(width))) {
            let changed = changes.clone().map(|change| change(plain.clone()));
            let quantised = QUANTS.map(|quant| plain.clone().quant(quant));
            let grouped = quantised.clone().map(|case| case.group(128));
            for case in changed.chain(quantised).chain(grouped) {
                let is_new = |plan: &Plan<'_>| Ok(launched.record_all(&internal::launches(plan)?));
                if case.explaining(|| rehearse(device, &case, case.input_descs()?, is_new))? {
                    case.check(device)?;
                }
            }
        }
    }
    Ok(())
}
