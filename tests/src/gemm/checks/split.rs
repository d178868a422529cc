//! K in parts, which workgroups share through the workspace with the bits of one that takes them all.

use super::choices::agree;
use super::*;

pub(super) fn checks() -> Vec<Check> {
    let mut checks = for_types("same_bits", Tier::Standard, &[F16, Bf16], same_bits);
    checks.push(Check::new("only_if_allowed", Tier::Quick, only_if_allowed));
    checks
}

/// Hopper splits K within a cluster, and the CPU not at all.
fn has_workspace(device: &Device) -> bool {
    internal::target(device).is_some_and(|gpu| !gpu.spec().has_copy_engine)
}

fn long(dtype: DataType, [m, n, tiles]: [usize; 3]) -> Case {
    Case { split_k: true, ..Case::new(dtype, [m, n, depth(dtype, tiles, 0)]).class(Class::Rows) }
}

/// Every choice, with eight parts and fewer, a last one of a single tile, and parts long enough to fold.
fn same_bits(device: &Device, dtype: DataType) -> Result<()> {
    let mut fast = long(dtype, [3, 16, 70]);
    fast.options.fast_accum = true;
    let mut cases = vec![
        Case { residual: Some(F32), ..long(dtype, [19, 131, 65]).fused() },
        long(dtype, [5, 24, 64]).output(F32),
        long(dtype, [2, 8, 187]).output(F32).class(Class::Any),
        long(dtype, [8, 16, 250]).fused().class(Class::Transposed),
        fast,
    ];
    if is_real_gpu(device) {
        cases.extend(
            [[1, 2120, 113], [200, 1000, 130], [3, 40, 2100]].map(|shape| long(dtype, shape)),
        );
    }
    let mut splits = 0;
    for case in cases {
        agree(device, case, &mut |_, launches| {
            splits += usize::from(launches[0].grid[1] > 1);
            true
        })?;
    }
    ensure!((splits > 0) == has_workspace(device), "{splits} choices split K");
    Ok(())
}

/// A plan needs no workspace unless it may split K, and then few rows of a narrow product do.
fn only_if_allowed(device: &Device) -> Result<()> {
    for split_k in [false, true] {
        let case = Case { split_k, ..long(Bf16, [1, 64, 128]) };
        let bytes = case.staged(device)?.plan(device, &case)?.workspace_bytes();
        ensure!((bytes > 0) == (split_k && has_workspace(device)), "{case:?} needs {bytes} bytes");
        case.check(device)?;
    }
    Ok(())
}

pub(super) fn cover(device: &Device, dtype: DataType, launched: &mut Launched) -> Result<()> {
    agree(device, long(dtype, [3, 16, 64]), &mut |_, launches| launched.record_all(launches))
}
