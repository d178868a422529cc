//! What is refused, and with which words.

use ferrotile::Block::Tile;
use ferrotile::{ActMul, Quantize};

use super::*;

pub(super) fn checks() -> Vec<Check> {
    vec![
        Check::new("errors::options", Tier::Quick, options),
        Check::new("errors::tensors", Tier::Quick, tensors),
        Check::new("errors::twins", Tier::Quick, twins),
    ]
}

fn options(device: &Device) -> Result<()> {
    let plain = Quantized::new(F16, &[4, 64], F4E2M1);
    for (case, cause) in [
        (Quantized { dtype: S8, ..plain.clone() }, "x is s8, but must be f16, bf16 or f32"),
        (
            Quantized { codes: Bf16, ..plain.clone() },
            "y is bf16, but must be s8, an fp8 type or fp4",
        ),
        (
            Quantized { codes: Bf16, ..plain.clone().gated(Activation::Gelu) },
            "must have gate's type, f16",
        ),
        (
            Quantized { codes: F16, ..plain.clone().gated(Activation::Gelu) },
            "a scale needs y quantised",
        ),
        (
            Quantized { scale: S32, ..plain.clone() },
            "scale is s32, but must be f32, bf16, f16 or e8m0",
        ),
        (Quantized { rule: ScaleRule::Floor, ..plain.clone() }, "a scale rule is for e8m0 scales"),
        (Quantized { max: Some(5.0), ..plain.clone() }, "the nearest is 4"),
        (Quantized { dims: vec![4, 63], ..plain.clone() }, "need an even length"),
        (Quantized { dims: vec![], codes: S8, ..plain.clone() }, "x is a scalar"),
        (plain.clone().by(Tile(1, 3)), "fp4 needs an even number"),
        (plain.clone().by(Tile(0, 32)), "cannot be empty"),
    ] {
        ensure_refused(case.check(device), cause)?;
    }
    Ok(())
}

fn twins(device: &Device) -> Result<()> {
    let (back, wide) = ([F8E4M3Fnuz, F8E4M3], [F8E5M2Fnuz, F8E5M2]);
    for (types, scale, last, cause) in [
        ([F8E4M3, F8E5M2Fnuz], F32, [1.0, 1.0], "the OCP and FNUZ forms of one type"),
        (back, F32, [240.0, 1.0], "hold 240, and no f8_e4m3 code keeps that"),
        (wide, F32, [-32768.0, 1.0], "quant_max of 28672"),
        ([F8E5M2, F8E5M2Fnuz], F32, [f64::INFINITY, 1.0], "FNUZ has no infinity"),
        ([F8E4M3, F8E4M3Fnuz], F16, [1.0, 40000.0], "f16 lacks 2 times that"),
        (back, F16, [1.0, F16.min() * 1025.0 / 1024.0], "f16 lacks 0.5 times that"),
        (back, E8M0, [1.0, E8M0.lowest()], "e8m0 lacks 0.5 times that"),
    ] {
        let case = Converted { types, scale, dims: vec![3, 50] };
        let mut inputs = case.inputs()?;
        for (input, value) in inputs.iter_mut().zip(last) {
            input.set(input.dims.iter().product::<usize>() - 1, &[value])?;
        }
        for layouts in [vec![], Draw::new(0).layouts(4)] {
            let outcome = case.check_on(device, &inputs, &layouts, &mut Launched::default());
            ensure_refused(outcome, cause)?;
        }
    }
    Ok(())
}

fn tensors(device: &Device) -> Result<()> {
    let undone = Quantized::new(F16, &[4, 64], S8).by(Tile(1, 32)).undone();
    let turned = Array::zeros(F32, &[2, 4])?;
    ensure_refused(
        undone.check_with(device, [(1, turned)]),
        "scale has shape [2, 4], but Tile(1, 32) blocks",
    )?;
    let gated = Gated { dtype: F16, dims: vec![4, 64], activation: Activation::Silu };
    for (up, cause) in [
        (Array::zeros(F16, &[4, 32])?, "up has shape [4, 32], but gate has shape [4, 64]"),
        (Array::zeros(F32, &[4, 64])?, "up is f32, but must have gate's type"),
    ] {
        ensure_refused(gated.check_with(device, [(1, up)]), cause)?;
    }

    let (x, mut y) = (device.zeros::<f32>(8)?, device.zeros::<i8>(8)?);
    let lacking = Quantize::new(x.view(&[8])?, y.view_mut(&[8])?);
    ensure_refused(lacking.run(device), "needs scale_out or static_scale")?;
    let columns = x.view_as(TensorDesc::strided(F32, &[2, 4], &[1, 2])?)?;
    let strided = ActMul::new(x.view(&[2, 4])?, columns, y.view_mut(&[2, 4])?);
    ensure_refused(
        strided.run(device),
        "up has strides [1, 2], but its last dimension must have stride 1",
    )?;
    ensure_refused(x.view(&[2, 4])?.split_at(1, 5), "cannot be split at index 5 of dimension 1")
}
