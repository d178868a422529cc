//! The checks of a block of experts.

use ferrotile::Activation::{Gelu, GeluTanh, Silu};
use ferrotile::Recorder;

use super::{Block, INDICES, LAYERS, WEIGHTS, X};
use crate::Tensors;
use crate::packed::CODINGS;
use crate::prelude::*;

pub(super) fn all() -> Vec<Check> {
    checks! {
        Quick: forms = |device| cover(device, &mut Launched::default()), indices_of_no_expert, errors;
        Standard: packed, ends_of_the_shapes, a_token_ignores_the_others, all_choose_one_expert, replayed, property;
    }
}

/// So many tokens of two choices are more than a GPU orders as it gathers them.
const MANY: usize = 131;

pub(super) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    for dtype in [F16, Bf16] {
        let whole = Block::new(dtype, 3, [5, 2], [64, 64]);
        let ragged = Block { widths: [21, 13], weight: dtype, index: S32, ..whole };
        let many = Block { tokens: MANY, widths: [8, 8], activation: Gelu, ..whole };
        for case in [
            whole,
            whole.clamped(),
            Block { activation: GeluTanh, ..ragged },
            ragged.clamped(),
            many,
        ] {
            case.check_on(device, &case.inputs()?, &[], launched)?;
        }
    }
    Ok(())
}

fn packed(device: &Device) -> Result<()> {
    CODINGS.into_iter().zip(0..).try_for_each(|(coding, at)| {
        let plain =
            Block::new([Bf16, F16][at % 2], if at == 2 { MANY } else { 3 }, [4, 2], [136, 40]);
        let case = Block { coding: Some(coding), is_ordered: at == 1, ..plain };
        (if at % 3 == 0 { case.clamped() } else { case }).check(device).map(drop)
    })
}

/// The matrices end with their buffers, so that a device that checks addresses catches a read past them.
fn indices_of_no_expert(device: &Device) -> Result<()> {
    let flush = Layout { flush: true, flush_start: true, ..Layout::default() };
    for (tokens, index, far) in [(7, S32, i32::MIN.into()), (7, S64, 1 << 32), (MANY, S64, 1 << 32)]
    {
        let case = Block { index, ..Block::new(Bf16, tokens, [3, 2], [8, 8]).clamped() };
        let mut inputs = case.inputs()?;
        inputs[INDICES] =
            case.indices([2, 3, 3, 3, 0, 4, -1, 1, far, 0, 1, 1, 2, i32::MAX.into()])?;
        // The weight of no choice does not count.
        inputs[WEIGHTS].set(1, &[f64::NAN, f64::INFINITY])?;
        let y = case.check_on(device, &inputs, &[flush], &mut Launched::default())?[0].values()?;
        let lost = y.chunks(8).take(7).map(|token| token.iter().all(|it| it.is_nan()));
        ensure!(
            lost.eq([false, false, true, true, true, false, true]) && y[8..16] == [0.0; 8],
            "in {case:?}"
        );
    }
    Ok(())
}

fn ends_of_the_shapes(device: &Device) -> Result<()> {
    let cases = [
        (0, [4, 2], [8, 8]),
        (2, [4, 0], [8, 8]),
        (2, [4, 2], [0, 8]),
        (2, [4, 2], [8, 0]),
        (1, [1, 1], [1, 1]),
        (2, [1024, 19], [8, 8]),
        (128, [9, 2], [8, 8]),
        (MANY, [300, 2], [8, 8]),
        (MANY, [37, 2], [136, 8]),
        (1, [2, 1], [2056, 8]),
        (1, [2, 1], [8, 1031]),
    ];
    check_all(
        device,
        cases.map(|(tokens, choices, widths)| Block::new(Bf16, tokens, choices, widths).clamped()),
    )
}

/// Even others that are NaN.
fn a_token_ignores_the_others(device: &Device) -> Result<()> {
    for coding in [None, Some(CODINGS[0])] {
        let all = Block { coding, ..Block::new(Bf16, MANY, [3, 2], [128, 64]) };
        let mut inputs = all.inputs()?;
        inputs[X].set(0, &[f64::NAN])?;
        let expected = all.check_inputs(device, &inputs)?;
        for tokens in [vec![77], (0..20).rev().collect()] {
            let mut some = inputs.clone();
            some[..LAYERS].iter_mut().for_each(|it| *it = it.pick_rows(&tokens));
            let got = solve(device, &Block { tokens: tokens.len(), ..all }, &some)?;
            let mut rows = tokens.iter().enumerate().filter(|&(_, &token)| token > 0);
            rows.try_for_each(|(row, &token)| ensure_same_row((&expected, token), (&got, row)))?;
        }
    }
    Ok(())
}

/// More pairs than the columns that order them.
fn all_choose_one_expert(device: &Device) -> Result<()> {
    let case = Block::new(F16, 2100, [3, 2], [8, 8]);
    case.check_with(device, [(INDICES, case.indices([1])?)]).map(drop)
}

/// A recording follows the indices that it finds when it runs.
fn replayed(device: &Device) -> Result<()> {
    let case = Block::new(Bf16, 2, [4, 2], [16, 8]);
    let mut inputs = case.inputs()?;
    let (mut tensors, mut recorder) =
        (Tensors::packed(device, &case, &inputs)?, Recorder::new(device));
    recorder.add(tensors.plan(device, &case)?)?;
    let mut recording = recorder.finish()?;
    for indices in [[3, 0, 1, 3], [2, 4, 4, 0]] {
        inputs[INDICES] = case.indices(indices)?;
        tensors.inputs[INDICES].buffer.write(0, &inputs[INDICES].bytes)?;
        recording.replay()?;
        case.verify(device, &inputs, &tensors.read()?)?;
    }
    Ok(())
}

fn errors(device: &Device) -> Result<()> {
    let plain = Block { bias: Some(F32), ..Block::new(F16, 2, [3, 2], [16, 8]) };
    for (case, cause) in [
        (Block { dtype: F32, ..plain }, "x is f32, but must be f16 or bf16"),
        (Block { index: F32, ..plain }, "indices is f32, but must be s32 or s64"),
        (Block { weight: Bf16, ..plain }, "weights is bf16, but must be f32 or have x's type"),
        (Block { experts: 1025, ..plain }, "there are 1025 experts, but must be from 1 to 1024"),
        (Block { limit: f32::NAN, ..plain }, "limit is NaN, but must be positive"),
        (Block { alpha: Some(0.0), ..plain }, "alpha is 0, but must be positive"),
        (Block { activation: Gelu, ..plain.clamped() }, "alpha goes with SiLU"),
    ] {
        ensure_refused(case.check(device), cause)?;
    }
    let packed = Block { coding: Some(CODINGS[0]), ..plain };
    for (case, at, dtype, dims, cause) in [
        (plain, WEIGHTS, F32, &[2, 3][..], "weights has shape [2, 3]"),
        (plain, LAYERS, Bf16, &[3, 16, 16], "gate_up is bf16, but x is f16"),
        (
            plain,
            LAYERS,
            F16,
            &[3, 16, 8],
            "gate_up has shape [3, 16, 8], but must have shape [E, 2 I, 16]",
        ),
        (plain, LAYERS + 1, F32, &[16], "gate_up_bias has shape [16], but must have shape [3, 16]"),
        (
            plain,
            LAYERS + 2,
            F16,
            &[3, 16, 9],
            "down has shape [3, 16, 9], but must have shape [3, 16, 8]",
        ),
        (packed, LAYERS + 2, U8, &[3, 64], "down is u8 of shape [3, 64], but its packing needs"),
    ] {
        ensure_refused(case.check_with(device, [(at, Array::zeros(dtype, dims)?)]), cause)?;
    }
    Ok(())
}

fn property(device: &Device) -> Result<()> {
    (0..24).map(Draw::new).try_for_each(|mut draw| {
        let (dtype, unit, experts) =
            (draw.pick(&[F16, Bf16]), draw.pick(&[1, 8, 32]), draw.0.usize(1..12));
        let (choices, tokens) = ([experts, draw.0.usize(1..=experts)], draw.0.usize(1..6));
        let case = Block {
            index: draw.pick(&[S32, S64]),
            weight: draw.pick(&[dtype, F32]),
            bias: draw.pick(&[None, Some(Bf16), Some(F32)]),
            activation: draw.pick(&[Silu, Gelu, GeluTanh]),
            interleaved: draw.one_in(2),
            limit: draw.pick(&[f32::INFINITY, 0.5]),
            ..Block::new(dtype, tokens, choices, [(); 2].map(|()| unit * draw.0.usize(1..4)))
        };
        case.check_layouts(device, &draw.layouts(8))
    })
}
