//! The elementary functions, and the 8-bit types.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use anyhow::{Result, ensure};
use ferrotile::{
    Block, DataType, Device, F8E4M3, F8E4M3Fnuz, F8E5M2Fnuz, Quantize, ScaleRule, TensorDesc,
};

use crate::{WIDTHS, kernels, random};

type Function = (&'static str, fn(f64) -> f64, f64);

/// Each with its stated error in ulps.
const FUNCTIONS: [Function; 5] = [
    ("exp", f64::exp, 4.0),
    ("log", f64::ln, 4.0),
    ("tanh", f64::tanh, 4.0),
    ("erf", libm::erf, 4.0),
    ("sqrt", f64::sqrt, 0.5),
];

/// What `silu`, `gelu` and `gelu_tanh` multiply by.
const FACTORS: [fn(f64) -> f64; 3] = [
    |x| 1.0 / (1.0 + (-x).exp()),
    |x| libm::erfc(-x / SQRT_2) / 2.0,
    |x| 1.0 / (1.0 + (-2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).exp()),
];

pub fn functions(device: &Device) -> Result<()> {
    let mut inputs = vec![0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN];
    inputs.extend((0..=u32::MAX).step_by(30_011).map(f32::from_bits));
    inputs.extend(random(100_000, |x| x));
    let (x, mut y) = (device.upload(&inputs)?, device.zeros::<f32>(inputs.len())?);
    for (which, (name, exact, ulps)) in (0..).zip(FUNCTIONS) {
        kernels::function(x.view(&[x.len()])?, y.view_mut(&[x.len()])?, which).run(device)?;
        let mut worst = 0f64;
        for (&x, got) in inputs.iter().zip(y.to_vec()?) {
            let exact = exact(x.into());
            let nearest = exact as f32;
            let is_flushed = name == "exp" && nearest < f32::MIN_POSITIVE && got == 0.0;
            if nearest.to_bits() == got.to_bits() || exact.is_nan() && got.is_nan() || is_flushed {
                continue;
            }
            let ulp = f64::from(nearest.abs() - nearest.abs().next_down());
            let error = (f64::from(got) - exact).abs() / ulp;
            ensure!(error <= ulps && exact != 0.0, "{name}({x:e}) is {got:e}, not {exact:e}");
            worst = worst.max(error);
        }
        println!("{name} is off by {worst:.2} ulps at most");
    }
    for (which, factor) in (5..).zip(FACTORS) {
        kernels::function(x.view(&[x.len()])?, y.view_mut(&[x.len()])?, which).run(device)?;
        for (&x, got) in inputs.iter().zip(y.to_vec()?).filter(|(x, _)| x.is_finite()) {
            let (x, factor) = (f64::from(x), factor(x.into()).max(f64::MIN_POSITIVE));
            let nearest = (x * factor).abs() as f32;
            let ulp = f64::from(nearest - nearest.next_down());
            let bound = (16.0 - 4.0 * factor.ln()) * ulp + x.abs() * 2f64.powi(-125);
            ensure!((f64::from(got) - x * factor).abs() <= bound, "{which} of {x:e} is {got:e}");
        }
    }
    Ok(())
}

/// The built-in operation is the reference.
pub fn mx(device: &Device) -> Result<()> {
    for width in WIDTHS.into_iter().filter(|width| width % 2 == 0) {
        let (shape, values) = ([3, width], random(3 * width, |x| x));
        let pairs: Vec<_> = values.as_chunks().0.iter().flat_map(|[a, b]| [a + b, a - b]).collect();
        let codes = TensorDesc::packed(DataType::F4E2M1, &shape)?;
        let scales = TensorDesc::packed(DataType::E8M0, &Block::MX.scale_dims(&shape)?)?;
        let [ours, built_in] = [(&values, true), (&pairs, false)].map(|(x, is_ours)| {
            let x = device.upload(x)?;
            let (mut y, mut powers) =
                (device.zeros::<u8>(x.len() / 2)?, device.zeros::<u8>(x.len())?);
            let (x, to, by) = (
                x.view(&shape)?,
                y.view_mut_as(codes.clone())?,
                powers.view_mut_as(scales.clone())?,
            );
            if is_ours {
                kernels::butterflies(x, to, by).run(device)?;
            } else {
                Quantize::new(x, to)
                    .block(Block::MX)
                    .scale_rule(ScaleRule::Floor)
                    .scale_out(by)
                    .run(device)?;
            }
            anyhow::Ok((y.to_vec()?, powers.to_vec()?))
        });
        ensure!(ours? == built_in?, "the bits differ at width {width}");
    }
    Ok(())
}

pub fn quantisation(device: &Device) -> Result<()> {
    const GIVEN: f32 = 1.0 / 16384.0;
    for width in WIDTHS {
        let (shape, groups, values) = ([3, width], width.div_ceil(64), random(3 * width, |x| x));
        let x = device.upload(&values)?;
        let (mut by_row, mut row_scales) =
            (device.zeros::<F8E4M3>(x.len())?, device.zeros::<f32>(3)?);
        let (mut by_group, mut scales) =
            (device.zeros::<i8>(x.len())?, device.zeros::<f32>(3 * groups)?);
        let mut by_given = device.zeros::<F8E5M2Fnuz>(x.len())?;
        let call = kernels::quantise(
            x.view(&shape)?,
            by_row.view_mut(&shape)?,
            row_scales.view_mut(&[3])?,
            by_group.view_mut(&shape)?,
            scales.view_mut(&[3, groups])?,
            by_given.view_mut(&shape)?,
            GIVEN,
        );
        call.run(device)?;

        let rows = values.chunks(width);
        let codes: Vec<_> = by_row.to_vec()?.iter().map(|code| code.to_f32()).collect();
        check_codes(rows.clone(), &row_scales.to_vec()?, &codes, 448.0, |x| {
            F8E4M3::from_f32(x).to_f32()
        })?;
        let codes: Vec<_> = by_group.to_vec()?.into_iter().map(f32::from).collect();
        check_codes(
            rows.flat_map(|row| row.chunks(64)),
            &scales.to_vec()?,
            &codes,
            127.0,
            f32::round_ties_even,
        )?;
        for (x, code) in values.iter().zip(by_given.to_vec()?) {
            let expected = F8E5M2Fnuz::from_f32((x / GIVEN).clamp(-57344.0, 57344.0));
            ensure!(
                code.to_bits() == expected.to_bits(),
                "{x} has the code {code}, not {expected}"
            );
        }
    }
    Ok(())
}

/// Each block's scale is its peak over `max`, and its codes are the `nearest` to its quotients.
fn check_codes<'a>(
    blocks: impl Iterator<Item = &'a [f32]>,
    scales: &[f32],
    codes: &[f32],
    max: f32,
    nearest: fn(f32) -> f32,
) -> Result<()> {
    let mut codes = codes.iter();
    for (block, scale) in blocks.zip(scales) {
        let peak = block.iter().fold(0f32, |peak, x| peak.max(x.abs()));
        ensure!((scale * max / peak - 1.0).abs() < 1e-6, "the scale for {peak} is {scale}");
        for (x, code) in block.iter().zip(&mut codes) {
            let either =
                [1.0 - 2e-6, 1.0 + 2e-6].map(|slack| nearest((x / scale * slack).clamp(-max, max)));
            ensure!(either.contains(code), "{x} / {scale} has the code {code}");
        }
    }
    Ok(())
}

pub fn widening(device: &Device) -> Result<()> {
    for (width, takes_ocp) in [(256, true), (256, false), (259, true), (259, false)] {
        let codes = || (0..width).map(|code| code as u8);
        let ocp: Vec<_> = codes().map(F8E4M3::from_bits).collect();
        let fnuz: Vec<_> = codes().map(F8E4M3Fnuz::from_bits).collect();
        let weights = random(width, |x| (x * 32.0) as i8);
        let (a, b, weight) =
            (device.upload(&ocp)?, device.upload(&fnuz)?, device.upload(&weights)?);
        let (shape, mut y) = ([width], device.zeros::<f32>(width)?);
        kernels::widen(
            a.view(&shape)?,
            b.view(&shape)?,
            weight.view(&shape)?,
            y.view_mut(&shape)?,
            takes_ocp,
        )
        .run(device)?;
        for (at, got) in y.to_vec()?.into_iter().enumerate() {
            let value = if takes_ocp { ocp[at].to_f32() } else { fnuz[at].to_f32() };
            let expected = value * f32::from(weights[at]);
            ensure!(got == expected || got.is_nan() && expected.is_nan(), "code {at} gave {got}");
        }
    }
    Ok(())
}
