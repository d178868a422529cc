//! Sizes past 32 bits and at the limits. None needs more than 10 GB of device memory.

use super::*;
use crate::large::{ensure_periodic, ensure_spread};

const MAX_WIDTH: usize = 1 << 24;

pub(super) fn checks() -> Vec<Check> {
    let mut checks = checks! {
        Large: rows_2_to_the_32_apart = rows_far_apart, more_than_2_to_the_26_rows = many_rows,
            more_than_2_to_the_32_elements = many_elements;
    };
    checks.extend(for_each_type("longest_row", Tier::Large, &FLOATS, longest_row));
    checks
}

fn longest_row(device: &Device, dtype: DataType) -> Result<()> {
    let layernorm = Case::layernorm(dtype, &[1, MAX_WIDTH]).stats();
    layernorm.check(device)?;
    layernorm.check_edited(device, |inputs| inputs[0].map(|x| x + 50.0))?;
    let rmsnorm = Case::rmsnorm(dtype, &[1, MAX_WIDTH - 1]).stats();
    // Equal terms round the same way each time that they are added, so their errors do not cancel.
    rmsnorm.check_repeating(device, &[(Role::X, &[1.1])])?;
    rmsnorm.add().quant(S8).check(device).map(drop)
}

/// Each matrix in turn has its two rows that far apart, on the aligned path and the general one.
fn rows_far_apart(device: &Device) -> Result<()> {
    for (far, width) in MATRICES.into_iter().flat_map(|role| [(role, 1024), (role, 1001)]) {
        let case = Case::layernorm(F16, &[2, width]).add();
        let stride = |tensor| if case.roles().nth(tensor) == Some(far) { 1 << 32 } else { 2048 };
        ensure_spread(device, [case.clone()], (&case.inputs()?, &case.check(device)?), stride)
            .with_context(|| format!("with {far}'s rows far apart"))?;
    }
    Ok(())
}

/// With a wave to each row, that is more threads than a 32-bit grid holds.
fn many_rows(device: &Device) -> Result<()> {
    let [tile, whole] = [1 << 16, (1 << 26) + 1].map(|rows| Case::layernorm(F16, &[rows, 3]));
    let inputs = tile.repeating(&[(Role::X, &[1.0, 2.0, 3.0])])?;
    let y = &tile.check_inputs(device, &inputs)?[0];
    ensure_values(y, &[-1.22474, 0.0, 1.22474], 5e-4)?;
    ensure_periodic(device, &whole.in_place(), &inputs, y)
}

fn many_elements(device: &Device) -> Result<()> {
    // A prime number of rows, so that an offset which wraps lands on a different row.
    let [tile, whole] = [1021, (1 << 20) + 3].map(|rows| Case::layernorm(Bf16, &[rows, 4096]));
    ensure_periodic(device, &whole.in_place(), &tile.inputs()?, &tile.check(device)?[0])
}
