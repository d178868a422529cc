//! Data that is not normal: constants, zeros, NaN, infinities, ties and extremes of size.

use super::*;

/// Something to try on a norm.
type Trial = fn(&Device, Case) -> Result<()>;

const TRIALS: [(&str, Trial); 10] = [
    ("constant_rows", constant_rows),
    ("zero_row", zero_row),
    ("nan", |device, case| confined(device, case, f64::NAN)),
    ("infinity", |device, case| confined(device, case, f64::INFINITY)),
    ("weight_not_finite", weight_not_finite),
    ("large_mean", large_mean),
    ("outlier", outlier),
    ("extreme_sizes", extreme_sizes),
    ("small_eps", small_eps),
    ("extreme_weights", extreme_weights),
];

pub(super) fn checks() -> Vec<Check> {
    let mut checks = checks! {
        Quick: overflow_to_infinity, statistics_overflow, ties_to_even, order_of_the_sum;
    };
    for (name, trial) in TRIALS {
        for (size, tier, shapes) in
            [("short", Tier::Quick, &SHAPES[..2]), ("long", Tier::Standard, &SHAPES[2..])]
        {
            checks.push(Check::new(format!("{name}::{size}"), tier, move |device| {
                shapes.iter().flat_map(cases).try_for_each(|case| trial(device, case))
            }));
        }
    }
    checks
}

/// Both norms with each kind of output. The longest rows get fewer, since one kernel has them all.
fn cases(dims: &[usize; 2]) -> Vec<Case> {
    let mut cases = Vec::new();
    for (turn, (_, recipe)) in NORMS.into_iter().enumerate() {
        let narrow = recipe([Bf16, F16][turn / 2], dims);
        let quantised = |offset| narrow.clone().quant(QUANTS[(turn + offset) % QUANTS.len()]);
        let kinds = [
            recipe(F32, dims).stats(),
            quantised(0),
            quantised(1).group(32 << (turn % 3)),
            quantised(2).with(Role::StaticScale),
            quantised(3).set(|o| o.fast_div = false),
            narrow,
        ];
        if dims == &SHAPES[3] {
            cases.push(kinds[turn].clone());
        } else {
            cases.extend(kinds);
        }
    }
    cases
}

/// x, and the residual if there is one.
fn matrices(inputs: &mut [Array]) -> impl Iterator<Item = &mut Array> {
    inputs.iter_mut().filter(|array| array.dims.len() == 2)
}

/// Makes row `row` of the sum equal `value`.
fn fill_row(inputs: &mut [Array], row: usize, value: f64) -> Result<()> {
    let width = inputs[0].dims[1];
    let mut terms = matrices(inputs).zip([value, 0.0]);
    terms.try_for_each(|(array, value)| array.set(row * width, &vec![value; width]))
}

fn scale_matrices(inputs: &mut [Array], factor: f64) -> Result<()> {
    matrices(inputs).try_for_each(|array| array.map(|x| x * factor))
}

fn constant_rows(device: &Device, case: Case) -> Result<()> {
    let edit = |inputs: &mut [Array]| {
        let mut rows = [0.1, -3.3, 1000.7].into_iter().enumerate();
        rows.try_for_each(|(row, value)| fill_row(inputs, row, value))
    };
    case.check_edited(device, edit).map(drop)
}

fn zero_row(device: &Device, case: Case) -> Result<()> {
    let outputs = case.check_edited(device, |inputs| {
        case.find(Role::Bias).map_or(Ok(()), |at| inputs[at].map(|_| 0.0))?;
        fill_row(inputs, 1, 0.0)
    })?;
    let row = &outputs[0].values()?[case.width()..][..case.width()];
    ensure!(row.iter().all(|&value| value == 0.0), "in {case:?}: row 1 of y is not zero");
    Ok(())
}

/// The reference says what `poison` does to its own row. The others must keep their bits.
fn confined(device: &Device, case: Case, poison: f64) -> Result<()> {
    let (clean, width) = (case.check(device)?, case.width());
    let last = if case.has(Role::Residual) { Role::Residual } else { Role::X };
    for (role, column, value) in [(Role::X, 0, poison), (last, width - 1, -poison)] {
        let edit = |inputs: &mut [Array]| inputs[case.at(role)].set(width + column, &[value]);
        let outputs = case.check_edited(device, edit);
        let outputs = outputs.with_context(|| format!("with {value} at {role}[1, {column}]"))?;
        let mut others = (0..case.dims[0]).filter(|&row| row != 1);
        case.explaining(|| {
            others.try_for_each(|at| ensure_same_row((&clean, at), (&outputs, at)))
        })?;
    }
    Ok(())
}

/// It reaches one column, and whatever shares a scale with that.
fn weight_not_finite(device: &Device, case: Case) -> Result<()> {
    let column = case.width() - 3;
    [f64::NAN, f64::INFINITY].into_iter().try_for_each(|value| {
        let edit = |inputs: &mut [Array]| inputs[case.at(Role::Weight)].set(column, &[value]);
        case.check_edited(device, edit)
            .map(drop)
            .with_context(|| format!("with a weight of {value}"))
    })
}

/// Here a sum of squares would cancel.
fn large_mean(device: &Device, case: Case) -> Result<()> {
    let mean = if case.dtype == Bf16 { 100.0 } else { 1000.0 };
    case.check_edited(device, |inputs| inputs[0].map(|x| x + mean)).map(drop)
}

/// Here statistics taken about a row's first value would cancel.
fn outlier(device: &Device, case: Case) -> Result<()> {
    let width = case.width();
    let edit = |inputs: &mut [Array]| {
        let x = &mut inputs[0];
        [0, width + width / 2, 3 * width - 1].into_iter().try_for_each(|at| x.set(at, &[-30000.0]))
    };
    case.check_edited(device, edit).map(drop)
}

/// From subnormal values up to those whose squares only just sum within f32.
fn extreme_sizes(device: &Device, case: Case) -> Result<()> {
    let exponents = if case.dtype == F16 { [-20, 13] } else { [-128, 54] };
    exponents.into_iter().try_for_each(|exponent| {
        let edit = |inputs: &mut [Array]| scale_matrices(inputs, power_of_two(exponent));
        case.check_edited(device, edit).map(drop).with_context(|| format!("with x * 2^{exponent}"))
    })
}

/// On data this small, an eps that is dropped, floored or added in the wrong place shows.
fn small_eps(device: &Device, case: Case) -> Result<()> {
    let size = if case.dtype == F16 { 1e-6 } else { 1e-15 };
    for eps in [0.0, size * size] {
        case.clone().set(|o| o.eps = eps as f32).check_edited(device, |inputs| {
            scale_matrices(inputs, size)?;
            // Its variance is exactly 0.
            fill_row(inputs, 1, 0.0)
        })?;
    }
    Ok(())
}

/// Subnormal or huge results, and scales at either end of their range.
fn extreme_weights(device: &Device, case: Case) -> Result<()> {
    let exponents = if case.dtype == F16 { [-22, -14, 13] } else { [-128, -100, 100] };
    exponents.into_iter().try_for_each(|exponent| {
        let edit = |inputs: &mut [Array]| {
            let mut affine =
                [Role::Weight, Role::Bias].into_iter().filter_map(|role| case.find(role));
            affine.try_for_each(|at| inputs[at].map(|value| value * power_of_two(exponent)))
        };
        let outputs = case.check_edited(device, edit);
        outputs.map(drop).with_context(|| format!("with the weight and bias * 2^{exponent}"))
    })
}

/// y and residual_out overflow as IEEE rounding does, while the f32 sum is normalised intact.
fn overflow_to_infinity(device: &Device) -> Result<()> {
    let infinities = [f64::INFINITY, f64::NEG_INFINITY];
    let large: &[f64] = &[60000.0, -60000.0];
    for width in [2, 64, 4096] {
        let case = Case::layernorm(F16, &[2, width]).add();
        let outputs = case.check_repeating(device, &[(Role::X, large), (Role::Residual, large)])?;
        ensure_values(&outputs[1], &infinities, 0.0)?;
        ensure_values(&outputs[0], &[1.0, -1.0], 0.0)?;
        for dtype in FLOATS {
            let max = Grid::of(dtype)?.max();
            let inputs = [(Role::X, large), (Role::Weight, &[max]), (Role::Bias, &[max, -max])];
            let outputs = Case::layernorm(dtype, &[2, width]).check_repeating(device, &inputs)?;
            ensure_values(&outputs[0], &infinities, 0.0)?;
        }
    }
    Ok(())
}

/// A row that is too large to measure is NaN on every device, and never zeros.
fn statistics_overflow(device: &Device) -> Result<()> {
    let rows: [&[f64]; 4] = [&[1e19, -1e19], &[1e30], &[3e38], &[1.0, 1.0, 1.0, -1e25]];
    for (dtype, width) in [(Bf16, 8), (Bf16, 4096), (F32, 4096), (F32, 1001), (Bf16, 40000)] {
        let (layernorm, rmsnorm) =
            (Case::layernorm(dtype, &[1, width]), Case::rmsnorm(dtype, &[1, width]));
        let (by_powers, wide) = (
            layernorm.clone().set(|o| o.welford = false),
            Case::layernorm(F16, &[1, width]).add_in(F32),
        );
        for case in [layernorm.clone().stats(), rmsnorm.clone(), rmsnorm.quant(S8), by_powers, wide]
        {
            let (from, to) = (case.has(Role::Residual), case.options.quant.is_some());
            for row in rows {
                let outputs = case.check_repeating(
                    device,
                    &[(if from { Role::Residual } else { Role::X }, row)],
                )?;
                let values = outputs[case.at(if to { Role::Scale } else { Role::Y })].values()?;
                ensure!(
                    values.iter().all(|value| value.is_nan()),
                    "in {case:?}: {row:?} gave {}",
                    values[0]
                );
            }
        }
    }
    Ok(())
}

/// With a weight of 0 the result is exactly the bias, so the bound's slack does not apply.
fn ties_to_even(device: &Device) -> Result<()> {
    for dtype in [F16, Bf16].into_iter().chain(QUANTS) {
        let grid = Grid::of(dtype)?;
        let start = if dtype == S8 { 0.0 } else { 1.0 };
        let ties = [0.5, 1.5, 2.5, 3.5].map(|steps| start + steps * grid.ulp(1.0));
        let ties = [ties, ties.map(|tie| -tie)].concat();
        let case = match dtype {
            F16 | Bf16 => Case::layernorm(dtype, &[1, 64]),
            _ => Case::layernorm(F16, &[1, 64]).quant(dtype).with(Role::StaticScale),
        };
        let case = case.with_type(Role::Bias, F32).set(|o| o.fast_div = false);
        let inputs = [(Role::Weight, &[0.0][..]), (Role::Bias, &ties), (Role::StaticScale, &[1.0])];
        let even: Vec<_> = ties.iter().map(|&tie| grid.round(tie)).collect();
        let outputs = case.check_repeating(device, &inputs)?;
        case.explaining(|| ensure_values(&outputs[0], &even, 0.0))?;
    }
    Ok(())
}

/// x_bias comes before the residual, and an absent term is not +0.
fn order_of_the_sum(device: &Device) -> Result<()> {
    let big = power_of_two(30);
    let absorbed: [(_, &[f64]); 3] =
        [(Role::X, &[1.0, big]), (Role::XBias, &[big, -big]), (Role::Residual, &[-big, 1.0])];
    let zeros: [(_, &[f64]); 2] = [(Role::X, &[-0.0]), (Role::Residual, &[-0.0, 0.0])];
    for width in [2, 512] {
        let case = Case::layernorm(Bf16, &[1, width]).add();
        case.check_repeating(device, &zeros)?;
        let outputs = case.with(Role::XBias).check_repeating(device, &absorbed)?;
        ensure_values(&outputs[1], &[0.0, 1.0], 0.0)?;
    }
    Ok(())
}
