//! Subnormal f16, which gfx90a and RDNA 3 must scale before they multiply.

use super::*;

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: kept;
        Standard: on_every_choice;
    }
}

/// Neither subnormal inputs nor subnormal results are flushed.
fn kept(device: &Device) -> Result<()> {
    for case in [F32, F16].into_iter().flat_map(|c| scheduled(Case::new(F16, [5, 6, 8]).output(c)))
    {
        case.check_edited(device, |inputs| inputs[0].map(|a| a * 1e-6))?;
        case.check_edited(device, |inputs| inputs[1].map(|b| b * 1e-6))?;
        let mixed = case.check_edited(device, |inputs| {
            inputs[0].set(8, &[1e-6, -3e-6, 2e-6, 0.0, -1e-6, 4e-6, -2e-6, 1e-7])?;
            inputs[1].set(5 * 8, &[-2e-6, 1e-6, 3e-6, -1e-6, 1e-7, 2e-6, 0.0, -4e-6])
        })?;
        let (usual, others) =
            (case.check(device)?, |c: &Array| c.transposed().pick_rows(&[0, 1, 2, 3, 4]));
        let [mixed, usual] = [mixed, usual].map(|c| others(&c[0].pick_rows(&[0, 2, 3, 4])));
        ensure!(mixed == usual, "a subnormal row changes the others' bits in {case:?}");
    }
    Ok(())
}

/// Among ordinary rows are some that are all subnormal, zero, zero but for their last element, and
/// too large to scale. Every kernel keeps the bound and gives the same bits, and so does a row alone.
fn on_every_choice(device: &Device) -> Result<()> {
    // The second is summed in parts, and the first has a short tile and a fold.
    for (shape @ [m, n, k], output) in
        [([136, 72, 1096], F16), ([24, 40, 4096], F32), ([24, 40, 4096], Bf16)]
    {
        let case = Case { split_k: true, ..Case::new(F16, shape).output(output) };
        let mut inputs = case.inputs()?;
        for (side, rows) in [m, n].into_iter().enumerate() {
            let values = inputs[side].values()?;
            for (row, factor) in [(1, 1e-6), (2, 0.0), (3, 0.0), (rows - 2, 30.0), (rows - 1, 1e-7)]
            {
                let scaled = values[row * k..][..k].iter().map(|value| value * factor);
                inputs[side].set(row * k, &Vec::from_iter(scaled))?;
            }
            inputs[side].set(4 * k - 1, &[2.0])?;
        }
        let expected = case.check_inputs(device, &inputs)?;
        for class in [Class::Rows, Class::Columns, Class::Transposed, Class::Any] {
            let case = case.class(class);
            for index in
                0..internal::gemm_choices(&case.bind(case.staged(device)?.views()?), device)?.len()
            {
                Case { choice: Some(index), ..case }.ensure_gives(device, &inputs, &expected)?;
            }
        }
        for row in [0, 1, m - 2] {
            let (alone, inputs) = case.with_rows(&inputs, &[row]);
            alone.ensure_gives(device, &inputs, &[expected[0].pick_rows(&[row])])?;
        }
    }
    Ok(())
}
