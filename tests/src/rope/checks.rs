//! The rotation's checks.

use ferrotile::Rope;

use super::{Rotated, TABLE_ROWS};
use crate::prelude::*;

pub(crate) fn all() -> Vec<Check> {
    checks! {
        Quick: forms = |device| cover(device, &mut Launched::default()), in_a_fused_qkv,
            positions_outside_the_tables, special_heads, ends_of_the_shapes, errors;
        Standard: many_tokens, property;
    }
}

/// Both kinds of pair: odd, partial with norms, and whole with norms and without.
pub(super) fn forms(dtype: DataType) -> impl Iterator<Item = Rotated> {
    [false, true].into_iter().flat_map(move |interleaved| {
        let whole = Rotated { interleaved, ..Rotated::new(dtype, &[2, 3], [8, 2], 64) };
        let partial = Rotated { pairs: 16, ..whole.clone().normed() };
        [
            Rotated { width: 45, pairs: 11, ..partial.clone() },
            partial,
            whole.clone().normed(),
            whole,
        ]
    })
}

pub(crate) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    let mut cases = FLOATS.into_iter().flat_map(forms);
    cases.try_for_each(|case| case.check_on(device, &case.inputs()?, &[], launched).map(drop))
}

/// q and k are views of one tensor, and are overwritten. v must not be.
fn in_a_fused_qkv(device: &Device) -> Result<()> {
    for case in forms(Bf16) {
        let (inputs, expected) = (case.inputs()?, case.check(device)?);
        let v = Array::normal(Bf16, &case.dims(1), (0.0, 1.0), 9)?;
        let fused = |parts: [&Array; 3]| -> Vec<u8> {
            let tokens = (0..6).flat_map(|token| {
                parts.map(|part| part.bytes.chunks(part.bytes.len() / 6).nth(token))
            });
            tokens.flatten().flatten().copied().collect()
        };
        let mut qkv = device.upload(&fused([&inputs[0], &inputs[1], &v]))?;
        let all = ferrotile::TensorDesc::packed(Bf16, &[2, 3, 12, case.width])?;
        let (q, kv) = qkv.view_mut_as(all)?.split_at(2, 8)?;
        let buffers: Vec<_> =
            inputs.iter().map(|array| device.upload(&array.bytes)).collect::<Result<_, _>>()?;
        let views =
            buffers.iter().zip(&inputs).map(|(buffer, array)| Ok(buffer.view_as(array.desc()?)?));
        let views: Vec<_> = views.collect::<Result<_>>()?;
        let rope =
            Rope::in_place(q, views[2].clone(), views[3].clone()).k_in_place(kv.split_at(2, 2)?.0);
        case.finish(rope, &views[4..]).run(device)?;
        ensure!(qkv.to_vec()? == fused([&expected[0], &expected[1], &v]), "it differs in {case:?}");
    }
    Ok(())
}

/// The tables end with their buffers, so that a device that checks addresses catches a read past them.
fn positions_outside_the_tables(device: &Device) -> Result<()> {
    let (last, flush) = (TABLE_ROWS as i64 - 1, Layout { flush: true, ..Layout::default() });
    for (case, position_words) in forms(F16).flat_map(|case| [(case.clone(), 1), (case, 2)]) {
        let case = Rotated { position_words, ..case };
        let far = [i32::MIN.into(), (1 << 32) + 1][position_words - 1];
        let mut inputs = case.inputs()?;
        inputs[4] = case.positions(&[last, last + 1, -1, i32::MAX.into(), far, 0])?;
        let k = case.check_on(device, &inputs, &[flush], &mut Launched::default())?[1].values()?;
        let lost = k.chunks(2 * case.width).map(|token| token.iter().all(|x| x.is_nan()));
        ensure!(lost.eq([false, true, true, true, true, false]), "in {case:?}");
    }
    Ok(())
}

/// With a norm, a head that has a NaN or an infinity, or is too large to measure, is all NaN.
fn special_heads(device: &Device) -> Result<()> {
    forms(Bf16).chain(forms(F32)).try_for_each(|case| {
        let edited = case.check_edited(device, |inputs| {
            inputs[0].set(0, &vec![0.0; case.width])?;
            let mut specials = (1..).zip([f64::NAN, f64::INFINITY, 1e30]);
            specials.try_for_each(|(head, value)| inputs[0].set(head * case.width + 1, &[value]))
        });
        edited.map(drop)
    })
}

fn ends_of_the_shapes(device: &Device) -> Result<()> {
    for (tokens, heads, width) in [
        (&[][..], [1, 1], 2),
        (&[0], [2, 2], 8),
        (&[2], [0, 3], 16),
        (&[2], [70, 0], 128),
        (&[1], [2, 1], 4096),
    ] {
        for interleaved in [false, true] {
            Rotated { interleaved, ..Rotated::new(Bf16, tokens, heads, width).normed() }
                .check(device)?;
        }
    }
    Ok(())
}

/// Enough for each thread of the largest GPU to take two heads, and odd counts, so that some have one.
fn many_tokens(device: &Device) -> Result<()> {
    let plain = Rotated::new(Bf16, &[3, 1049], [21, 5], 64);
    let interleaved = Rotated { interleaved: true, heads: [12, 1], ..plain.clone() };
    check_all(device, [plain.clone().normed(), plain, interleaved])
}

fn errors(device: &Device) -> Result<()> {
    let plain = Rotated::new(F16, &[2, 3], [2, 1], 16).normed();
    for (case, cause) in [
        (Rotated { dtype: S8, ..plain.clone() }, "q is s8, but must be f16, bf16 or f32"),
        (Rotated { width: 4098, ..plain.clone() }, "with D from 1 to 4096"),
        (Rotated { pairs: 16, ..plain.clone() }, "must be [positions, R / 2]"),
        (Rotated { table: Bf16, ..plain.clone() }, "cos is bf16, but must be f32 or have q's type"),
        (
            Rotated { position_words: 0, tokens: vec![24], ..plain.clone() },
            "but cos has 23 positions",
        ),
    ] {
        ensure_refused(case.check(device), cause)?;
    }
    for (at, dtype, dims, cause) in [
        (1, F16, &[2, 3, 1, 8][..], "k has shape [2, 3, 1, 8], but may differ"),
        (3, F16, &[22, 8], "sin has shape [22, 8], but cos has shape [23, 8]"),
        (3, F32, &[23, 8], "cos is f16, but sin is f32"),
        (4, F32, &[2, 3], "positions is f32, but must be s32"),
        (4, S32, &[2], "does not broadcast"),
        (6, F16, &[1, 16], "k_weight has shape [1, 16], but must have shape [16]"),
    ] {
        ensure_refused(plain.check_with(device, [(at, Array::zeros(dtype, dims)?)]), cause)?;
    }
    Ok(())
}

pub(super) fn drawn(draw: &mut Draw) -> Rotated {
    let (dtype, unit) = (draw.pick(&FLOATS), draw.pick(&[1, 4, 8, 32]));
    let tokens: Vec<_> = (0..draw.0.usize(1..4)).map(|_| draw.0.usize(1..4)).collect();
    let pairs = unit * draw.0.usize(1..10);
    let width = 2 * pairs + unit * draw.pick(&[0, 0, 1, 6]);
    let types = [None, Some(dtype), Some(F32)];
    Rotated {
        pairs,
        interleaved: draw.one_in(2),
        inverse: draw.one_in(3),
        table: draw.pick(&[dtype, F32]),
        position_words: draw.0.usize(0..3),
        broadcast: draw.0.usize(0..tokens.len()),
        weights: if draw.one_in(2) { [None; 2] } else { [draw.pick(&types), draw.pick(&types)] },
        weight_offset: draw.pick(&[0.0, 1.0]),
        ..Rotated::new(dtype, &tokens, [draw.0.usize(1..20), draw.0.usize(1..4)], width)
    }
}

fn property(device: &Device) -> Result<()> {
    (0..200)
        .map(Draw::new)
        .try_for_each(|mut draw| drawn(&mut draw).check_layouts(device, &draw.layouts(9)))
}
