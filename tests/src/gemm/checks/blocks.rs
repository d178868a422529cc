//! Block scales.

use super::*;

const BYTES: [DataType; 3] = [S8, F8E4M3, F8E5M2];

pub(super) fn checks() -> Vec<Check> {
    let mut checks =
        for_types("each_block_has_its_own", Tier::Quick, &BYTES, each_block_has_its_own);
    checks.extend(for_types("edges", Tier::Standard, &BYTES, edges));
    checks.extend(for_types("long", Tier::Standard, &[S8, F8E4M3], long));
    checks
}

fn case(dtype: DataType, shape: [usize; 3]) -> Case {
    Case { blocks: [true; 2], ..Case::new(dtype, shape) }.class(Class::Rows)
}

fn each_block_has_its_own(device: &Device, dtype: DataType) -> Result<()> {
    for case in on_each_kernel(case(dtype, [1, 8, 512])) {
        let c = case.check_edited(device, |inputs| {
            inputs[..2].iter_mut().try_for_each(|matrix| matrix.map(|_| 1.0))?;
            inputs[2].set(0, &[1.0, 2.0, 3.0, 4.0])?;
            inputs[3].set(0, &[1.0, 10.0, 100.0, 1000.0])
        })?;
        case.explaining(|| ensure_values(&c[0], &[553_088.0], 0.0))?;
    }
    Ok(())
}

/// K and N end inside a block, with either side's scales or both. Every kernel gives the same bits.
fn edges(device: &Device, dtype: DataType) -> Result<()> {
    for (shape, blocks) in [
        ([7, 576, 400], [true; 2]),
        ([131, 130, 144], [true, false]),
        ([3, 258, 16], [false, true]),
    ] {
        check_each_kernel(device, Case { blocks, ..case(dtype, shape) })?;
    }
    check_all(device, [case(dtype, [2, 3, 0]), case(dtype, [2, 3, 129])])
}

/// The sums are folded, and a row's bits ignore the others. Equal terms all round the same way.
fn long(device: &Device, dtype: DataType) -> Result<()> {
    for output in [F32, Bf16] {
        let case = case(dtype, [7, 24, 12800]).output(output);
        let (all, many) = (case.check(device)?, [3; 70]);
        let (again, inputs) = case.with_rows(&case.inputs()?, &many);
        again.ensure_gives(device, &inputs, &[all[0].pick_rows(&many)])?;
        let constant = Case { shape: [2, 8, 65536], ..case };
        constant
            .check_edited(device, |inputs| inputs.iter_mut().try_for_each(|it| it.map(|_| 1.3)))?;
    }
    Ok(())
}
