//! Comparisons that need no reference.

use anyhow::{Result, bail, ensure};
use approx::abs_diff_eq;

use crate::Array;

/// Fails unless two runs gave the same bits in every output.
pub(crate) fn ensure_same(expected: &[Array], got: &[Array]) -> Result<()> {
    ensure!(expected.len() == got.len(), "the two runs have different outputs");
    for (output, (expected, got)) in expected.iter().zip(got).enumerate() {
        if expected != got {
            let at = expected.bytes.iter().zip(&got.bytes).take_while(|(a, b)| a == b).count();
            let [expected, got] = [expected, got].map(|array| array.bytes.get(at));
            bail!("the bits differ: byte {at} of output {output} is {got:?}, not {expected:?}");
        }
    }
    Ok(())
}

/// Fails unless row `got.1` of one run has the same bits as row `expected.1` of another.
pub(crate) fn ensure_same_row(expected: (&[Array], usize), got: (&[Array], usize)) -> Result<()> {
    let rows = |(outputs, row): (&[Array], _)| {
        Vec::from_iter(outputs.iter().map(|array| array.pick_rows(&[row])))
    };
    ensure_same(&rows(expected), &rows(got)).map_err(|error| {
        error.context(format!("between row {} and the same row as row {}", got.1, expected.1))
    })
}

/// Fails unless `array` is `pattern` over and over, give or take `tolerance`. NaN always fails.
pub(crate) fn ensure_values(array: &Array, pattern: &[f64], tolerance: f64) -> Result<()> {
    for (at, (got, &expected)) in
        array.values()?.into_iter().zip(pattern.iter().cycle()).enumerate()
    {
        ensure!(
            got == expected || abs_diff_eq!(got, expected, epsilon = tolerance),
            "element {at} is {got:?}, but must be {expected:?}"
        );
    }
    Ok(())
}
