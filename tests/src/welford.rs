//! Welford's update and merge, run on the device by kernels of their own.

use ferrotile::internal::{self, Welford};

use crate::prelude::*;

pub(crate) const OPERATION: Operation =
    Operation { name: "welford", checks: |_| checks(), cover, benchmarks: &[] };

type Stats = Welford<f32>;
type Body = fn(&Device, bool) -> Result<()>;

fn checks() -> Vec<Check> {
    let bodies: [(&str, Body); 4] = [
        ("known_values", known_values),
        ("empty_sides", empty_sides),
        ("random", random),
        ("nan", nan),
    ];
    let both = |(name, body): (&str, Body)| {
        [("fast_div", true), ("exact_div", false)].map(|(division, fast)| {
            let name = format!("{name}::{division}");
            Check::new(name, Tier::Quick, move |device| body(device, fast))
        })
    };
    bodies.into_iter().flat_map(both).collect()
}

fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    [true, false].into_iter().try_for_each(|fast| {
        launched.record_kernel(internal::welford_probe_kernel(fast)?);
        known_values(device, fast)
    })
}

/// Runs `cases`, and compares each side and each merge with float64.
fn verified(device: &Device, fast: bool, cases: &[[Vec<f32>; 2]]) -> Result<Vec<[Stats; 3]>> {
    let results = internal::welford_probe(device, fast, cases)?;
    for ([a, b], found) in cases.iter().zip(&results) {
        for (values, found) in [a, b, &[&a[..], b].concat()].into_iter().zip(found) {
            compare(values, *found)?;
        }
    }
    Ok(results)
}

/// The mean may be off by 2^-20 of its size and the deviation's together. As the distances are
/// taken from it, m2 may be off by what that error makes of them.
fn compare(values: &[f32], found: Stats) -> Result<()> {
    let count = values.len().max(1) as f64;
    let mean = values.iter().map(|&value| f64::from(value)).sum::<f64>() / count;
    let m2 = values.iter().map(|&value| (f64::from(value) - mean).powi(2)).sum::<f64>();
    let deviation = (m2 / count).sqrt();
    let slack = (mean.abs() + deviation) / f64::from(1 << 20);
    ensure!(
        found.count as usize == values.len()
            && (f64::from(found.mean) - mean).abs() <= slack
            && (f64::from(found.m2) - m2).abs() <= 2.0 * count * deviation * slack,
        "{values:?} gave {found:?}, but have mean {mean} and m2 {m2}"
    );
    Ok(())
}

fn known_values(device: &Device, fast: bool) -> Result<()> {
    let cases = [
        [vec![1.0, 3.0], vec![5.0, 7.0]],
        // Sums of squares would cancel here.
        [vec![40000.0, 40001.0], vec![40002.0, 40003.0]],
        [vec![0.1; 7], vec![0.1; 3]],
    ];
    let results = verified(device, fast, &cases)?;
    let stats = |mean, m2, count| Stats { mean, m2, count };
    let expected = [stats(4.0, 20.0, 4), stats(40001.5, 5.0, 4), stats(0.1, 0.0, 10)];
    for (index, ([.., merged], expected)) in results.into_iter().zip(expected).enumerate() {
        // Only a constant is exact with a reciprocal that may be off by an ulp.
        let is_exact = !fast || index == 2;
        ensure!(!is_exact || merged == expected, "got {merged:?}, expected {expected:?}");
    }
    Ok(())
}

fn empty_sides(device: &Device, fast: bool) -> Result<()> {
    let some = vec![1e30, 1e30, 1e30];
    let others = vec![0.3, -1.7, 2.9];
    let cases = [
        [vec![], vec![]],
        [some.clone(), vec![]],
        [vec![], some],
        [others.clone(), vec![]],
        [vec![], others],
    ];
    for [a, b, merged] in verified(device, fast, &cases)? {
        let only = if a.count == 0 { b } else { a };
        ensure!(merged == only, "merging {a:?} and {b:?} gave {merged:?}");
    }
    Ok(())
}

fn random(device: &Device, fast: bool) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1962);
    let mut case = || {
        let (centre, spread) = (rng.f32() * 10f32.powi(rng.i32(-2..4)), 10f32.powi(rng.i32(-1..3)));
        [(); 2]
            .map(|()| (0..rng.usize(0..24)).map(|_| centre + spread * (rng.f32() - 0.5)).collect())
    };
    verified(device, fast, &(0..1000).map(|_| case()).collect::<Vec<_>>()).map(drop)
}

fn nan(device: &Device, fast: bool) -> Result<()> {
    let cases = [[vec![1.0, f32::NAN, 2.0], vec![4.0]], [vec![], vec![f32::NAN]]];
    for [.., merged] in internal::welford_probe(device, fast, &cases)? {
        ensure!(merged.mean.is_nan() && merged.m2.is_nan(), "a NaN was lost in {merged:?}");
    }
    Ok(())
}
