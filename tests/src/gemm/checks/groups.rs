//! Groups of rows that each have their own `b`.

use super::*;

pub(super) fn checks() -> Vec<Check> {
    let mut checks = for_types("any_ends", Tier::Quick, &[Bf16], any_ends);
    checks.extend(for_types("as_alone", Tier::Standard, &[Bf16, F8E4M3], as_alone));
    checks
}

/// Empty groups, rows that are left over, and ends that are bad in each way.
fn any_ends(device: &Device, dtype: DataType) -> Result<()> {
    const ENDS: [&[i32]; 9] = [
        &[],
        &[0, 0],
        &[0, 5, 5, 40],
        &[3, 38],
        &[41],
        &[9, 8, 40],
        &[9, -1, 40],
        &[i32::MIN, 7],
        &[7, i32::MAX],
    ];
    let case = Case::new(dtype, [40, 24, depth(dtype, 2, 0)]).class(Class::Rows);
    let fused = Case { residual: Some(F32), ..case.fused() };
    check_all(
        device,
        ENDS.into_iter()
            .flat_map(|ends| [case, fused].map(|case| Case { ends: Some(ends), ..case })),
    )
}

/// A group's rows have the bits of a product of their own, on every kernel.
fn as_alone(device: &Device, dtype: DataType) -> Result<()> {
    let case = Case::new(dtype, [300, 136, depth(dtype, 3, 0)]).output(Bf16).fused();
    let case = Case { ends: Some(&[1, 1, 270, 300]), blocks: [dtype.bits() == 8; 2], ..case };
    let (all, rows) = (check_each_kernel(device, case)?, Vec::from_iter(1..270));
    let (alone, inputs) = case.with_group(&case.inputs()?, 2, &rows);
    alone.ensure_gives(device, &inputs, &[all[0].pick_rows(&rows)])
}
