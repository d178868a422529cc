//! A row's bits depend on that row and on `b`'s values, and on nothing else.

use super::*;

pub(super) fn checks() -> Vec<Check> {
    let mut checks = for_types("batch_size", Tier::Standard, &[F16, F8E4M3], batch_size);
    checks.extend(for_types("kernels", Tier::Standard, &INPUTS, kernels));
    checks
}

/// The same rows alone, and at other places among more.
fn batch_size(device: &Device, dtype: DataType) -> Result<()> {
    let case = Case::new(dtype, [300, 70, depth(dtype, 9, 1)]).output(F32).fused();
    let (inputs, all) = (case.inputs()?, case.check(device)?);
    for m in [1, 2, 16, 17, 33, 65, 255, 256, 520] {
        let rows: Vec<_> = (0..m).map(|row| (m + 7 * row) % 300).collect();
        let (some, inputs) = case.with_rows(&inputs, &rows);
        some.ensure_gives(device, &inputs, &[all[0].pick_rows(&rows)])?;
    }
    Ok(())
}

/// Every scheduler and layout, over enough of K to fold. One-signed sums round at every step, and
/// the bias takes their mean away, so that a 16-bit result shows their last bits too.
fn kernels(device: &Device, dtype: DataType) -> Result<()> {
    [(F32, 19), (Bf16, 67)].into_iter().try_for_each(|(c, tiles)| agree(device, dtype, c, tiles))
}

fn agree(device: &Device, dtype: DataType, output: DataType, tiles: usize) -> Result<()> {
    let case = Case::new(dtype, [20, 40, depth(dtype, tiles, 3)]).output(output);
    let case = Case { mean: 1.0, ..case };
    let mut bias = case.output(F32).check(device)?[0].pick_rows(&[0]);
    bias.map(|sum| -sum)?;
    bias.dims.remove(0);
    let (inputs, case) = ([case.inputs()?, vec![bias]].concat(), Case { bias: Some(F32), ..case });
    let expected = solve(device, &case, &inputs)?;
    on_each_kernel(case).try_for_each(|other| other.ensure_gives(device, &inputs, &expected))
}
