//! Attention's checks.

use ferrotile::{Attention, Tensor, TensorMut};

use super::Form::{self, Bounded, Packed, Padded, Paged, Whole};
use super::{Attended, invariance};
use crate::prelude::*;

const HALVES: [DataType; 2] = [F16, Bf16];

pub(crate) fn all() -> Vec<Check> {
    let mut all = checks! {
        Quick: options, forms, known_results, known_gradient, bad_lengths, bad_pages, ends_of_the_shapes, layouts,
            extreme_scores, masked_values, unwritten_workspace, errors;
        Standard: property, shelved_chunks = |device| check_all(device, [small(F16, 256).with(Packed, 0, &[[0, 530]])]),
            long_invariance = |device| invariance::long(device, &Attended { sinks: Some(F32), ..small(Bf16, 64) });
        Large: pages_past_4_gib, many_keys;
    };
    all.extend(for_each_type("invariance", Tier::Quick, &HALVES, |device, dtype| {
        let base = Attended::new(dtype, 0, [0; 2], [1, 1], 64);
        invariance::ways(device, &Attended { window: (dtype == F16).then_some(271), ..base }, 300)
    }));
    all.extend(for_each_type("wide_invariance", Tier::Standard, &HALVES, |device, dtype| {
        let base = Attended {
            softcap: Some(5.0),
            sinks: Some(dtype),
            ..Attended::new(dtype, 0, [0; 2], [2, 1], 128)
        };
        invariance::ways(
            device,
            &if dtype == F16 { base } else { Attended { width: 200, heads: [1, 1], ..base } },
            530,
        )
    }));
    // Such a window starts near the end of the first step, for queries near the end of the first chunk.
    let window = Some(193);
    type Body = fn(&Device, &Attended) -> Result<()>;
    let rows: [(_, _, Body, _, _, _, _); _] = [
        ("causal", Tier::Quick, invariance::non_finite, F16, [1, 1], 64, None),
        ("window", Tier::Quick, invariance::non_finite, Bf16, [3, 1], 64, window),
        ("heads", Tier::Standard, invariance::non_finite, Bf16, [40, 2], 128, None),
        ("wide", Tier::Standard, invariance::non_finite, F16, [2, 1], 256, window),
        ("crowded", Tier::Standard, invariance::non_finite_unsplit, Bf16, [2, 1], 128, None),
        ("shelved", Tier::Standard, invariance::non_finite_unsplit, Bf16, [1, 1], 256, window),
    ];
    all.extend(rows.map(|(name, tier, check, dtype, heads, width, window)| {
        let base = Attended { window, ..Attended::new(dtype, 0, [0; 2], heads, width) };
        Check::new(format!("non_finite::{name}"), tier, move |device| check(device, &base))
    }));
    all
}

/// Two sequences of a few queries, which end two steps of keys.
fn small(dtype: DataType, width: usize) -> Attended {
    Attended::new(dtype, 2, [5, 70], [3, 1], width)
}

fn both(case: Attended) -> [Attended; 2] {
    [case.backward(), case]
}

pub(crate) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    let cases = HALVES.into_iter().flat_map(|dtype| {
        let widths =
            [64, 128, 256].map(|width| both(Attended::new(dtype, 1, [9, 70], [2, 1], width)));
        widths.into_iter().flatten().chain([small(dtype, 64).with(Whole, 1, &[[0, 300]])])
    });
    cases
        .into_iter()
        .try_for_each(|case| case.check_on(device, &case.inputs()?, &[], launched).map(drop))
}

fn options(device: &Device) -> Result<()> {
    let base = Attended::new(Bf16, 1, [50, 140], [6, 2], 40);
    let cases = [
        Attended { causal: false, sinks: Some(Bf16), ..base.clone() },
        Attended {
            window: Some(67),
            softcap: Some(3.0),
            sinks: Some(F32),
            dtype: F16,
            ..base.clone()
        },
        Attended { scale: Some(-0.3), ..base.with(Whole, 50, &[[0, 20]]) },
        Attended { scale: Some(0.0), window: Some(1), causal: false, ..small(F16, 8) },
        Attended { softcap: Some(1e9), ..small(Bf16, 136) },
    ];
    check_all(device, cases.into_iter().flat_map(both))
}

fn forms(device: &Device) -> Result<()> {
    let (base, spans) =
        (Attended { sinks: Some(F16), ..small(F16, 64) }, [[3, 130], [70, 2], [0, 0]]);
    let trained = [
        base.with(Bounded, 4, &spans),
        base.with(Padded, 66, &spans),
        base.with(Packed, 90, &[[0, 3], [0, 0], [0, 70], [0, 5]]),
    ];
    let paged = [1, 24, 64].map(|size| base.with(Paged(size), 2, &[[size % 64, 300], [0, 1]]));
    check_all(device, trained.into_iter().flat_map(both).chain(paged))
}

/// One head of 8, whose tokens each have one of `firsts` as their first element and zeros after it.
fn tokens(dims: &[usize], firsts: &[f64]) -> Result<Array> {
    Array::from_fn(F16, dims, |at| {
        if at % 8 == 0 { firsts.get(at / 8).copied().unwrap_or(0.0) } else { 0.0 }
    })
}

/// Fails unless `case` gives the `expected` first elements for such q, k and v, and any sink of 0.
fn ensure_gives(
    device: &Device,
    case: &Attended,
    heads: [&[f64]; 3],
    expected: &[f64],
) -> Result<()> {
    let outputs = case.check_edited(device, |inputs| {
        for (input, firsts) in inputs.iter_mut().zip(heads) {
            *input = tokens(&input.dims, firsts)?;
        }
        case.sinks.map_or(Ok(()), |_| inputs[3].set(0, &[0.0]))
    })?;
    case.explaining(|| {
        ensure_values(&outputs[0], &tokens(&outputs[0].dims, expected)?.values()?, 0.0)
    })
}

/// Each of these has been wrong in another library.
fn known_results(device: &Device) -> Result<()> {
    let one = |lens| Attended::new(F16, 1, lens, [1, 1], 8);
    let windowed = Attended { window: Some(2), ..one([4, 4]) };
    ensure_gives(device, &windowed, [&[], &[], &[1.0, 2.0, 4.0, 8.0]], &[1.0, 1.5, 3.0, 6.0])?;
    ensure_gives(device, &one([2, 4]), [&[], &[], &[1.0, 2.0, 3.0, 4.0]], &[2.0, 2.5])?;
    ensure_gives(
        device,
        &Attended { softcap: Some(1.0), ..one([2, 2]) },
        [&[], &[], &[0.0, 1.0]],
        &[0.0, 0.5],
    )?;
    let sunk = Attended { sinks: Some(F32), ..one([1, 2000]) };
    let sunk = Attended {
        sequences: sunk.with(Bounded, 1, &[[1999, 1]]).sequences,
        form: Bounded,
        ..sunk
    };
    ensure_gives(device, &sunk, [&[], &[], &[1.0; 2000]], &[0.5])?;
    let paged = one([1, 1]).with(Paged(16), 1, &[[0, 1]]);
    let outputs = paged.check_edited(device, |inputs| {
        inputs[0].map(|_| 0.0)?;
        inputs[2].set(16 * 8, &[3.0; 8])
    })?;
    ensure_values(&outputs[0], &[3.0], 0.0)
}

/// The cap has a slope.
fn known_gradient(device: &Device) -> Result<()> {
    let case = Attended {
        softcap: Some(2.0),
        scale: Some(1.0),
        ..Attended::new(F16, 1, [1, 2], [1, 1], 8)
    };
    let heads = [&[1.0][..], &[2.0, 0.0], &[1.0, 0.0]]
        .map(|firsts| tokens(&[1, firsts.len(), 1, 8], firsts));
    let mut inputs = heads.into_iter().collect::<Result<Vec<_>>>()?;
    inputs.extend(case.check_inputs(device, &inputs)?);
    inputs.extend([tokens(&[1, 1, 1, 8], &[1.0])?, Array::zeros(F32, &[1, 1, 1])?]);
    let gradients = case.backward().check_inputs(device, &inputs)?;
    ensure_values(&inputs[3], &tokens(&[8], &[0.82101])?.values()?, 5e-4)?;
    ensure_values(&gradients[0], &tokens(&[8], &[0.12343])?.values()?, 5e-4)
}

/// Each tensor ends with its buffer, so that a device that checks addresses catches an access past it.
fn check_flush(
    device: &Device,
    case: &Attended,
    edits: &[(usize, usize, f64)],
) -> Result<Vec<Array>> {
    let mut inputs = case.inputs()?;
    edits.iter().try_for_each(|&(input, at, value)| inputs[input].set(at, &[value]))?;
    let flush = Layout { flush: true, flush_start: true, ..Layout::default() };
    case.check_on(device, &inputs, &[flush], &mut Launched::default())
}

fn bad_lengths(device: &Device) -> Result<()> {
    let (base, least) = (small(Bf16, 16), f64::from(i32::MIN));
    for len in [9, 600] {
        for case in both(base.with(Bounded, 2, &[[1, len], [0, 3], [0, 3], [2, 3], [0, 4]])) {
            check_flush(
                device,
                &case,
                &[(4, 0, len as f64 + 2.0), (4, 1, -1.0), (3, 2, least), (4, 3, 1.0)],
            )?;
        }
    }
    for (at, end) in [(1, 2.0), (2, 81.0), (0, least)] {
        for case in both(base.with(Packed, 0, &[[0, 3], [0, 70], [0, 5], [0, 2]])) {
            check_flush(device, &case, &[(3, at, end)])?;
        }
    }
    Ok(())
}

/// A page that does not exist gives NaN, but one that has left the window may be anything.
fn bad_pages(device: &Device) -> Result<()> {
    for size in [16, 64] {
        let case = small(Bf16, 64).with(Paged(size), 1, &[[0, 640], [0, 20], [0, 100], [0, 5]]);
        let pages = 640 / size;
        check_flush(
            device,
            &case,
            &[(4, pages - 2, -1.0), (4, pages, case.dims(1)[0] as f64), (4, 2 * pages + 1, 2e9)],
        )?;
        let outputs = check_flush(
            device,
            &Attended { window: Some(70), ..case },
            &[(4, 0, -1.0), (4, 570 / size - 1, -1.0)],
        )?;
        ensure!(
            outputs[0].values()?.iter().all(|value| value.is_finite()),
            "a page outside the window has been read"
        );
    }
    Ok(())
}

fn ends_of_the_shapes(device: &Device) -> Result<()> {
    let base = Attended { sinks: Some(F32), ..small(F16, 8) };
    let empty = [(0, [3, 3]), (2, [0, 3]), (2, [3, 0])].map(|(sequences, lens)| Attended {
        sinks: Some(F32),
        ..Attended::new(F16, sequences, lens, [2, 1], 8)
    });
    let others = [
        base.with(Packed, 0, &[[0, 0]]),
        base.with(Packed, 3, &[]),
        Attended { heads: [150, 1], lens: [2, 70], ..base },
    ];
    check_all(device, empty.into_iter().chain(others).flat_map(both))
}

fn layouts(device: &Device) -> Result<()> {
    let strided = Layout { row_gap: 8, outer_gap: 16, transposed: true, ..Layout::default() };
    for case in both(Attended {
        heads: [4, 2],
        sinks: Some(F32),
        ..small(Bf16, 64).with(Bounded, 5, &[[1, 69], [0, 9]])
    }) {
        case.check_layouts(device, &[strided, Layout::padded(24)])?;
        case.check_layouts(
            device,
            &[Layout::shifted(1), Layout::padded(3), Layout { loose: true, row_gap: 1, ..strided }],
        )?;
    }
    Ok(())
}

/// Scores that keep rising, that start far below zero or are huge, and a NaN, which spoils only what sees it.
fn extreme_scores(device: &Device) -> Result<()> {
    for dtype in HALVES {
        let case = Attended { scale: Some(1.0), ..Attended::new(dtype, 1, [3, 400], [1, 1], 8) };
        for (slope, first) in [(0.11, 0.0), (3.0, -2000.0), (-0.2, 30000.0)] {
            case.check_edited(device, |inputs| {
                inputs[0].map(|_| 1.0)?;
                inputs[1] = Array::from_fn(dtype, &inputs[1].dims, |at| {
                    (first + slope * (at / 8) as f64) / 8.0
                })?;
                Ok(())
            })?;
        }
        case.check_edited(device, |inputs| inputs[1].set(399 * 8, &[f64::NAN]))?;
    }
    Ok(())
}

/// A NaN in v reaches only what depends on it in either pass. The first two queries see no key.
fn masked_values(device: &Device) -> Result<()> {
    both(Attended::new(F16, 1, [10, 8], [2, 1], 8)).into_iter().try_for_each(|case| {
        case.check_edited(device, |inputs| inputs[2].set(7 * 8, &[f64::NAN])).map(drop)
    })
}

/// Neither pass reads workspace that it has not written.
fn unwritten_workspace(device: &Device) -> Result<()> {
    let base = Attended { heads: [4, 1], sinks: Some(F32), ..small(Bf16, 64) };
    for case in [
        base.with(Packed, 0, &[[0, 3], [0, 5]]).backward(),
        base.with(Bounded, 1, &[[0, 700], [0, 3]]),
    ] {
        let (expected, mut tensors) =
            (case.check(device)?, crate::Tensors::packed(device, &case, &case.inputs()?)?);
        let bytes = tensors.plan(device, &case)?.workspace_bytes();
        let mut workspace = device.upload(&vec![0xFFu8; bytes])?;
        let mut plan = tensors.plan(device, &case)?;
        plan.lend_workspace(workspace.view_mut(&[bytes])?)?;
        plan.run().and_then(|()| device.synchronize())?;
        drop(plan);
        case.explaining(|| ensure_same(&expected, &tensors.read()?))?;
    }
    Ok(())
}

fn errors(device: &Device) -> Result<()> {
    let base = small(F16, 8);
    let cases = [
        (Attended { dtype: F32, ..base.clone() }, "f16 or bf16"),
        (Attended { width: 12, ..base.clone() }, "multiple of 8"),
        (Attended { width: 264, ..base.clone() }, "up to 256"),
        (Attended { heads: [3, 2], ..base.clone() }, "multiple of k's"),
        (Attended { window: Some(0), ..base.clone() }, "window"),
        (Attended { softcap: Some(0.0), ..base.clone() }, "soft cap"),
        (Attended { scale: Some(f32::NAN), ..base.clone() }, "scale"),
        (Attended { sinks: Some(Bf16), ..base.clone() }, "sinks is bf16"),
        (base.with(Packed, 0, &[[1, 0]]), "cannot go with it"),
    ];
    for (case, cause) in cases {
        ensure_refused(case.launches(device), cause)?;
    }
    let paged = base.with(Paged(4), 1, &[[0, 5]]);
    for (input, dtype, dims, cause) in [
        (2, F16, &[3, 4, 1, 16][..], "v has shape"),
        (1, Bf16, &[3, 4, 1, 8], "k is bf16"),
        (0, F16, &[1, 3, 8], "[B, S, H, D]"),
        (3, S32, &[2], "k_ends has shape"),
        (4, F32, &[1, 2], "pages is f32"),
    ] {
        ensure_refused(paged.check_with(device, [(input, Array::zeros(dtype, dims)?)]), cause)?;
    }
    Ok(())
}

fn property(device: &Device) -> Result<()> {
    (0..40).try_for_each(|seed| {
        let mut draw = Draw::new(seed);
        let (key_heads, dtype) = (draw.pick(&[1, 1, 2]), draw.pick(&HALVES));
        let base = Attended {
            causal: !draw.one_in(3),
            window: draw.pick(&[None, None, Some(1), Some(30), Some(64), Some(129)]),
            softcap: draw.pick(&[None, None, Some(4.0)]),
            sinks: draw.pick(&[None, Some(F32), Some(dtype)]),
            ..Attended::new(
                dtype,
                0,
                [0; 2],
                [key_heads * draw.pick(&[1, 2, 5]), key_heads],
                8 * draw.pick(&[1, 8, 8, 9, 12, 16, 24, 32]),
            )
        };
        let page = draw.pick(&[3, 16, 64]);
        let form: Form = draw.pick(&[Bounded, Padded, Packed, Paged(page)]);
        let (longest, most_start) =
            if form == Packed { (90, 0) } else { (330, draw.pick(&[0, 70])) };
        let spans = Vec::from_iter(
            (0..draw.pick(&[1, 2, 3]))
                .map(|_| [draw.0.usize(..=most_start), draw.0.usize(..longest)]),
        );
        let case = Attended {
            is_backward: form != Paged(page) && draw.one_in(2),
            ..base.with(form, draw.pick(&[1, 7, 40]), &spans)
        };
        case.check_on(device, &case.inputs()?, &draw.layouts(5), &mut Launched::default()).map(drop)
    })
}

/// Pages of 32 KiB, of which only one past the first 2^32 bytes has ones.
fn pages_past_4_gib(device: &Device) -> Result<()> {
    const PAGE: usize = 16 * 8 * 128;

    let (pages, one) = (1 << 17 | 1, ferrotile::bf16::ONE);
    let mut cache = device.zeros(pages * PAGE)?;
    for page in [1 << 16, 1 << 17] {
        cache.write(page * PAGE, &[one; PAGE])?;
    }
    let (q, mut out) =
        (device.upload(&[one; 2 * 1024])?, device.zeros::<ferrotile::bf16>(2 * 1024)?);
    let (table, ends) = (device.upload(&[1i32 << 16, 1 << 17])?, device.upload(&[16i32; 2])?);
    let (k, result): (Tensor<'_>, TensorMut<'_>) =
        (cache.view(&[pages, 16, 8, 128])?, out.view_mut(&[2, 1, 8, 128])?);
    Attention::new(q.view(&[2, 1, 8, 128])?, k.clone(), k, result)
        .pages(table.view(&[2, 1])?)
        .k_ends(ends.view(&[2])?)
        .run(device)?;
    ensure!(out.to_vec()? == [one; 2 * 1024], "another page has been read");
    Ok(())
}

fn many_keys(device: &Device) -> Result<()> {
    check_all(device, both(Attended::new(F16, 1, [2, 131072], [2, 1], 16)))
}
