//! Stochastic rounding: unbiased, uncorrelated, and a function of the seed and index alone.

use super::Spec;
use super::inputs::near;
use super::reference::{Grid, value};
use crate::prelude::*;

const SAMPLES: usize = 1 << 13;

/// A count further than this many deviations from its mean has a chance of 6e-7.
const DEVIATIONS: f64 = 5.0;

pub(super) fn checks() -> Vec<Check> {
    let mut checks = checks! {
        Quick: depends_only_on_seed_and_index = pieces_agree;
        Standard: seeds_and_neighbours_are_independent = independence;
    };
    let types = [
        F32, Tf32, F16, Bf16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F4E2M1, E8M0, S32, S8, U8, S4,
    ];
    checks.extend(types.map(|to| {
        Check::new(format!("unbiased::{to}"), Tier::Standard, move |device| unbiased(device, to))
    }));
    checks
}

fn ensure_binomial(count: usize, probability: f64, what: &str) -> Result<()> {
    let mean = SAMPLES as f64 * probability;
    ensure!(
        (count as f64 - mean).abs() <= DEVIATIONS * (mean * (1.0 - probability)).sqrt(),
        "{what} {count} times in {SAMPLES}, where {mean:.1} is expected"
    );
    Ok(())
}

fn unbiased(device: &Device, to: DataType) -> Result<()> {
    let grid = Grid::of(to);
    let smallest = grid.round(f64::MIN_POSITIVE, true, f64::ceil);
    let step = grid.round(1.0f64.next_up(), true, f64::ceil) - 1.0;
    // Below the smallest subnormal, among the subnormals, and among the normal values.
    let targets = [
        smallest / 128.0,
        0.3 * smallest,
        -1.7 * smallest,
        1.2 * smallest,
        1.0 + 0.9 * step,
        -1.0 - 0.1 * step,
        0.97 * to.max(),
    ];
    for from in [F64, F32, Bf16] {
        for (seed, target) in targets.into_iter().enumerate() {
            let code = near(from, target);
            let exact = value(from, code);
            let [low, high] = [f64::floor, f64::ceil].map(|round| grid.round(exact, true, round));
            if low == high {
                continue;
            }
            let spec = Spec::new(from, to).seeded(seed as u64);
            let results = spec.check(device, &vec![code; SAMPLES])?;
            let count = results.iter().filter(|&&result| value(to, result) == high).count();
            let probability = (exact.abs() - low.abs()) / (high.abs() - low.abs());
            ensure_binomial(
                count,
                probability,
                &format!("{spec:?}: {exact:e} rounded away from 0"),
            )?;
        }
    }
    Ok(())
}

/// Whether each element rounds up from a tie.
fn coins(device: &Device, seed: u64, first_index: u64) -> Result<Vec<u64>> {
    let spec = Spec { first_index, ..Spec::new(F32, F8E5M2).seeded(seed) };
    spec.check(device, &vec![near(F32, 9.0); SAMPLES])
}

fn independence(device: &Device) -> Result<()> {
    let base = coins(device, 0, 0)?;
    let shifts = [1, 2, 8, 1 << 12, 1 << 17, 1 << 31, 1 << 32, 1 << 63].map(|index| (0, index));
    for (seed, first_index) in
        [(1, 0), (1, 1), (1 << 32, 0), (u64::MAX, 0)].into_iter().chain(shifts)
    {
        let same =
            coins(device, seed, first_index)?.iter().zip(&base).filter(|(a, b)| a == b).count();
        ensure_binomial(
            same,
            0.5,
            &format!("seed {seed} from index {first_index} matched seed 0"),
        )?;
    }
    Ok(())
}

fn pieces_agree(device: &Device) -> Result<()> {
    for (from, to) in [(F32, Bf16), (Bf16, F8E4M3Fnuz), (F64, F16), (F16, F4E2M1)] {
        let codes: Vec<_> =
            (0..300).map(|at| near(from, 1.0 + at as f64 * power_of_two(-7) / 3.0)).collect();
        // The index passes 2^32 or wraps on the way.
        for start in [0, (1 << 32) - 100, u64::MAX - 100] {
            let from_index = |first_index| Spec { first_index, ..Spec::new(from, to).seeded(7) };
            let whole = from_index(start).check(device, &codes)?;
            for cut in [1, 64, 205] {
                let piece =
                    from_index(start.wrapping_add(cut as u64)).check(device, &codes[cut..])?;
                ensure!(
                    piece == whole[cut..],
                    "{from} to {to} differs when cut at {cut} after {start}"
                );
            }
        }
    }
    Ok(())
}
