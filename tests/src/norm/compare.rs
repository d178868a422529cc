//! Comparisons that need no reference.

use anyhow::{Result, bail, ensure};

use super::{Arrays, Role};

/// Fails unless two runs gave the same bits in every output.
pub(super) fn ensure_same(expected: &Arrays, got: &Arrays) -> Result<()> {
    ensure!(expected.keys().eq(got.keys()), "the two runs have different outputs");
    for ((role, expected), got) in expected.iter().zip(got.values()) {
        if expected != got {
            let bytes = expected.bytes.iter().zip(&got.bytes);
            let at = bytes.take_while(|(a, b)| a == b).count() / got.element_bytes();
            let (expected, got) = (expected.values()?[at], got.values()?[at]);
            bail!("element {at} of {role} changed from {expected:?} to {got:?}");
        }
    }
    Ok(())
}

/// Fails unless row `got.1` of one run has the same bits as row `expected.1` of another.
pub(super) fn ensure_same_row(expected: (&Arrays, usize), got: (&Arrays, usize)) -> Result<()> {
    for ((role, before), after) in expected.0.iter().zip(got.0.values()) {
        ensure!(
            before.row(expected.1) == after.row(got.1),
            "row {} of {role} differs from the same row computed as row {} of {}",
            got.1,
            expected.1,
            before.dims[0]
        );
    }
    Ok(())
}

/// Fails unless `role` is `pattern` over and over, give or take `tolerance`.
pub(super) fn ensure_values(
    outputs: &Arrays,
    role: Role,
    pattern: &[f64],
    tolerance: f64,
) -> Result<()> {
    let values = outputs[&role].values()?;
    for (at, (got, expected)) in values.iter().zip(pattern.iter().cycle()).enumerate() {
        ensure!(
            got == expected || (got - expected).abs() <= tolerance,
            "element {at} of {role} is {got:?}, but must be {expected:?}"
        );
    }
    Ok(())
}
