//! The checks of the backward passes.

use ferrotile::Activation::{Gelu, GeluTanh, Silu};

use super::given::Given;
use super::{GateGradients, NormGradients};
use crate::prelude::*;
use crate::quantize::Gated;

pub(crate) fn all() -> Vec<Check> {
    checks! {
        Quick: forms = |device| cover(device, &mut Launched::default()), the_weight_counts_once,
            dy_is_broadcast_or_transposed, special_rows, special_gates, given_statistics, errors;
        Standard: a_row_ignores_the_others, many_rows, ends_of_the_shapes, norm_property,
            gate_property;
        Large: many_short_rows;
    }
}

/// Each tile on each target, and rows that take pieces, with the options that have kernels.
pub(crate) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    for dtype in FLOATS {
        for width in [64, 61, 768, 1536, 8200, 16392] {
            let [layer, rms] = [false, true].map(|rms| NormGradients::new(dtype, &[3, width], rms));
            let styled =
                NormGradients { weight_offset: 1.0, round_before_weight: true, ..rms.clone() };
            for case in [layer.clone().added(dtype), layer, rms, styled] {
                case.check_on(device, &case.inputs()?, &[], launched)?;
            }
        }
        for (width, activation) in [(768, Silu), (1001, Gelu), (4104, GeluTanh)] {
            let case = GateGradients::new(Gated { dtype, dims: vec![3, width], activation });
            case.check_on(device, &case.inputs()?, &[], launched)?;
        }
    }
    Ok(())
}

fn the_weight_counts_once(device: &Device) -> Result<()> {
    let case = NormGradients { eps: 0.0, ..NormGradients::new(F32, &[2], true) };
    let found = case.check_edited(device, |inputs| {
        let values = [[3.0, 4.0], [1.0, 0.0], [2.0, 5.0]];
        inputs.iter_mut().zip(values).try_for_each(|(array, values)| array.set(0, &values))
    })?;
    ensure_values(&found[0], &[0.36204, -0.27153], 1e-5)?;
    ensure_values(&found[1], &[0.84853, 0.0], 1e-5)
}

fn dy_is_broadcast_or_transposed(device: &Device) -> Result<()> {
    let mut case = NormGradients::new(F32, &[6, 40], false);
    for dbias in [Some(F32), None] {
        case.wanted[3] = dbias;
        for strides in [[0, 0], [1, 6], [0, 1], [1, 0]] {
            case.check_strided(device, &[1], strides)?;
        }
    }
    Ok(())
}

/// A mean that dwarfs the deviation, a constant row, no eps, and a NaN, which stays in its row of dx.
fn special_rows(device: &Device) -> Result<()> {
    for (width, rms) in
        [24, 1000, 9000, 20000].into_iter().flat_map(|width| [(width, false), (width, true)])
    {
        let case = NormGradients::new(F32, &[5, width], rms);
        for mean in [1.9, 2.1, 1e3, -1e6] {
            NormGradients { mean, eps: 0.0, ..case.clone() }.check(device)?;
        }
        case.check_edited(device, |inputs| inputs[0].set(width, &vec![1234.567; width]))?;
        let dx =
            case.check_edited(device, |inputs| inputs[0].set(width, &[f64::NAN]))?[0].values()?;
        let lost = dx.chunks(width).map(|row| row.iter().all(|x| x.is_nan()));
        ensure!(lost.eq([false, true, false, false, false]), "in {case:?}");
    }
    Ok(())
}

fn special_gates(device: &Device) -> Result<()> {
    let far = [0.0, 1e-30, 5.2, 17.0, 88.0, 200.0, 1e14, 1e30, f64::NAN];
    for activation in [Silu, Gelu, GeluTanh] {
        GateGradients::new(Gated { dtype: F32, dims: vec![8000], activation }).check_edited(
            device,
            |inputs| {
                inputs[0] = Array::from_fn(F32, &[8000], |at| at as f64 / 200.0 - 20.0)?;
                inputs[0].set(0, &[far, far.map(|x| -x)].concat())
            },
        )?;
    }
    Ok(())
}

fn given_statistics(device: &Device) -> Result<()> {
    for (width, dtype) in
        [7, 64, 1000, 4096, 20000, 40001].into_iter().zip(FLOATS.into_iter().cycle())
    {
        for rms in [false, true] {
            Given { dtype, dims: [3, width], rms }.check(device)?;
            NormGradients { is_given: true, ..NormGradients::new(dtype, &[3, width], rms) }
                .check(device)?;
        }
    }
    Ok(())
}

fn errors(device: &Device) -> Result<()> {
    let plain = NormGradients::new(F16, &[3, 16], false);
    let wanting = |at: usize, dtype| {
        let mut case = plain.clone();
        case.wanted[at] = Some(dtype);
        case
    };
    for (case, cause) in [
        (NormGradients::new(S8, &[3, 16], false), "x is s8, but must be f16, bf16 or f32"),
        (NormGradients { eps: -1.0, ..plain.clone() }, "eps must be finite and not negative"),
        (plain.clone().added(Bf16), "the residual or dsum is bf16, but must be f32 or"),
        (wanting(0, F32), "dx is f32, but must be f16"),
        (wanting(1, F16), "dresidual is given, but no residual"),
        (wanting(2, S8), "dweight is s8, but must be f16, bf16 or f32"),
        (wanting(4, F16), "dx_bias is given, but no x_bias"),
    ] {
        ensure_refused(case.check(device), cause)?;
    }
    let zeros = |at, dtype, dims: &[usize]| anyhow::Ok([(at, Array::zeros(dtype, dims)?)]);
    let gate = GateGradients::new(Gated { dtype: F16, dims: vec![3, 16], activation: Silu });
    ensure_refused(
        plain.check_with(device, zeros(1, F16, &[2, 16])?),
        "dy has shape [2, 16], but x has",
    )?;
    ensure_refused(plain.check_with(device, zeros(2, F16, &[15])?), "weight has shape [15]")?;
    ensure_refused(
        gate.check_with(device, zeros(2, F32, &[3, 16])?),
        "dy is f32, but gate is f16",
    )?;
    ensure_refused(
        gate.check_with(device, zeros(1, F16, &[16])?),
        "up has shape [16], but gate has",
    )
}

/// Its neighbour's large mean has their wave take the longer way.
fn a_row_ignores_the_others(device: &Device) -> Result<()> {
    for width in [16, 100, 768, 5000] {
        let case = NormGradients::new(Bf16, &[9, width], false);
        let mut inputs = case.inputs()?;
        inputs[0].set(5 * width, &vec![100.0; width])?;
        let together = case.check_inputs(device, &inputs)?;
        let alone = NormGradients { dims: vec![1, width], ..case.clone() };
        let alone = alone.check_with(device, (0..2).map(|at| (at, inputs[at].pick_rows(&[4]))))?;
        ensure!(alone[0].bytes == together[0].row(4), "the bits differ in {case:?}");
    }
    Ok(())
}

/// On the largest GPU each workgroup takes rows in several turns, and some have none in the last.
fn many_rows(device: &Device) -> Result<()> {
    for (dims, rms) in
        [([5101, 264], false), ([2500, 776], true), ([613, 4104], false), ([307, 8200], true)]
    {
        NormGradients::new(Bf16, &dims, rms).check(device)?;
    }
    NormGradients::new(F16, &[81_001, 7], false).added(F32).check(device).map(drop)
}

fn many_short_rows(device: &Device) -> Result<()> {
    check_all(
        device,
        [NormGradients { axes: 2, ..NormGradients::new(F16, &[100_000, 8, 16], false) }],
    )
}

fn ends_of_the_shapes(device: &Device) -> Result<()> {
    for dims in
        [&[0, 8][..], &[1], &[5, 1], &[2, 8192], &[2, 16384], &[2, 16385], &[1, (1 << 20) + 3]]
    {
        NormGradients::new(Bf16, dims, false).check(device)?;
    }
    for dims in [&[0, 8][..], &[4, 0], &[1], &[1, (1 << 20) + 3]] {
        GateGradients::new(Gated { dtype: F16, dims: dims.into(), activation: Silu })
            .check(device)?;
    }
    Ok(())
}

fn dims(draw: &mut Draw) -> Vec<usize> {
    let (unit, most) = (draw.pick(&[1, 8, 8]), draw.pick(&[4, 40, 250, 250, 2500]));
    let leading: Vec<_> = (0..draw.0.usize(1..4)).map(|_| draw.0.usize(1..4)).collect();
    [leading, vec![unit * draw.0.usize(1..most)]].concat()
}

/// No layout changes a bit, those of the sums included.
fn norm_property(device: &Device) -> Result<()> {
    (0..200).try_for_each(|seed| {
        let mut draw = Draw::new(seed);
        let (dtype, dims) = (draw.pick(&FLOATS), dims(&mut draw));
        let (sum, either) = (draw.pick(&[dtype, F32]), draw.pick(&[dtype, F32]));
        let [residual, dsum, x_bias, weight] = [sum, sum, either, draw.pick(&[dtype, F32])]
            .map(|dtype| draw.one_in(2).then_some(dtype));
        let [dweight, dbias] = [(); 2].map(|()| Some(draw.pick(&FLOATS)));
        let case = NormGradients {
            axes: draw.pick(&[1, 1, 2]),
            optional: [residual, dsum, x_bias, weight],
            weight_offset: draw.pick(&[0.0, 1.0]),
            round_residual: draw.one_in(2),
            round_before_weight: draw.one_in(2),
            is_given: draw.one_in(6),
            wanted: [Some(dtype), residual, dweight, dbias, x_bias]
                .map(|dtype| dtype.filter(|_| !draw.one_in(4))),
            mean: draw.pick(&[0.3, 0.3, 30.0]),
            is_loose: draw.one_in(4),
            ..NormGradients::new(dtype, &dims, draw.one_in(2))
        };
        case.check_layouts(device, &draw.layouts(7))
    })
}

fn gate_property(device: &Device) -> Result<()> {
    (0..100).try_for_each(|seed| {
        let mut draw = Draw::new(seed);
        let of = Gated {
            dtype: draw.pick(&FLOATS),
            dims: dims(&mut draw),
            activation: draw.pick(&[Silu, Gelu, GeluTanh]),
        };
        let wanted = draw.pick(&[[true, true], [true, false], [false, true]]);
        GateGradients { of, wanted, is_loose: draw.one_in(4) }
            .check_layouts(device, &draw.layouts(5))
    })
}
