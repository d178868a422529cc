//! The product's checks.

use ferrotile::Quantized;
use ferrotile::WeightFormat::{self, *};

use super::weights::{CODINGS, row_of};
use super::{Product, Weights};
use crate::prelude::*;

const HALVES: [DataType; 2] = [F16, Bf16];

pub(super) fn all() -> Vec<Check> {
    checks! {
        Quick: known_answers, groups, bad_orders, empty_shapes, special_rows, subnormal_inputs, far_scales, errors;
        Standard: forms = |device| cover(device, &mut Launched::default()), long_sums, sums_of_one_sign,
            tiles_agree, rows_ignore_the_batch, strided_inputs, property;
    }
}

fn product(coding: (WeightFormat, usize), [m, n, k]: [usize; 3], input: DataType) -> Product {
    Product::new(Weights::new(coding, [n, k]), m, input)
}

/// One of each type and coding.
fn each(dims: [usize; 3]) -> impl Iterator<Item = Product> {
    CODINGS.into_iter().flat_map(move |coding| HALVES.map(|input| product(coding, dims, input)))
}

/// With a bias and a residual.
fn fused(case: Product) -> Product {
    Product { bias: Some(case.input), residual: Some(F32), ..case }
}

fn ordered(case: Product) -> Product {
    Product { weights: Weights { is_ordered: true, ..case.weights }, ..case }
}

/// It on each tile that `device` has, with K split or not.
fn tiled(device: &Device, case: &Product, splits: &[bool]) -> Result<Vec<Product>> {
    let (mut cases, mut seen) = (Vec::new(), Vec::new());
    for tile in splits.iter().flat_map(|&is_split| [16, 64, 96, 128].map(|rows| (rows, is_split))) {
        let case = Product { tile: Some(tile), ..case.clone() };
        let launches =
            if internal::target(device).is_some() { case.launches(device)? } else { Vec::new() };
        let key = Vec::from_iter(launches.iter().map(|launch| (launch.kernel.name(), tile.1)));
        if !seen.contains(&key) {
            seen.push(key);
            cases.push(case);
        }
    }
    Ok(cases)
}

pub(super) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    for case in each([19, 20, 200]).chain([ordered(product(CODINGS[2], [3, 20, 200], Bf16))]) {
        let inputs = case.inputs()?;
        for case in tiled(device, &case, &[false])? {
            case.check_on(device, &inputs, &[], launched)?;
        }
    }
    Ok(())
}

/// Neither the tile nor a split of K changes a bit: with several tiles each way, and with groups.
fn tiles_agree(device: &Device) -> Result<()> {
    for case in [
        fused(product(CODINGS[2], [135, 20, 520], Bf16)),
        product(CODINGS[3], [20, 150, 640], F16),
        product(CODINGS[5], [50, 40, 1100], Bf16),
        // Wider layers have fewer parts.
        product(CODINGS[2], [3, 4608, 640], F16),
        product(CODINGS[2], [3, 8192, 768], F16),
        fused(product(CODINGS[0], [90, 20, 136], F16)).grouped(&[3, 3, 70, 88]),
    ] {
        let (inputs, expected) = (case.inputs()?, case.check(device)?);
        for case in tiled(device, &case, &[false, true][..if case.ends.is_some() { 1 } else { 2 }])?
        {
            case.ensure_gives(device, &inputs, &expected)?;
        }
    }
    Ok(())
}

/// Mistakes that other libraries have made.
fn known_answers(device: &Device) -> Result<()> {
    let zero = |zero, byte, scale| Quantized {
        zeros: Some(vec![zero]),
        ..row_of((Int4, 32), byte, &[scale])
    };
    for (plain, x, expected) in [
        // A tile spans two groups.
        (row_of((Int4, 32), 0x99, &[1.0, 10.0]), 1.0, 352.0),
        // In f16, the sums would overflow before they are scaled.
        (row_of((Mxfp4, 32), 0x77, &[1.0 / 1024.0; 8]), 64.0, 96.0),
        // The zero points at each end must not wrap.
        (zero(0, 0x33, 1.0), 1.0 / 32.0, 3.0),
        (zero(16, 0x00, 0.5), 1.0 / 32.0, -8.0),
        // Weights of 0 leave nothing behind, however large the inputs are.
        (zero(5, 0x55, 3.0), 60000.0, 0.0),
    ] {
        let (coding, k) = ((plain.format, plain.group), plain.shape[2]);
        for input in HALVES {
            let case = Product { output: input, ..product(coding, [1, 1, k], input) };
            let mut inputs = case.inputs_with(&plain)?;
            inputs[1].map(|_| x)?;
            ensure_values(&case.check_inputs(device, &inputs)?[0], &[expected], 0.0)?;
        }
    }
    Ok(())
}

/// Empty groups, rows after the last, ends that go back or too far, and no group at all.
fn groups(device: &Device) -> Result<()> {
    let ends: [&[i32]; 6] = [&[0, 3, 3, 21, 22], &[2, 9], &[5, 4, 22], &[5, 23], &[-1], &[]];
    let mut cases = ends.into_iter().zip(CODINGS);
    cases.try_for_each(|(ends, coding)| {
        fused(product(coding, [22, 20, 136], Bf16)).grouped(ends).check(device).map(drop)
    })?;
    ordered(product(CODINGS[2], [150, 140, 128], F16))
        .grouped(&[1, 140, 150])
        .check(device)
        .map(drop)
}

fn bad_orders(device: &Device) -> Result<()> {
    let (case, flush) = (
        ordered(product(CODINGS[0], [2, 5, 43], F16)),
        Layout { flush: true, ..Layout::default() },
    );
    for index in [43, -1, i32::MAX, i32::MIN] {
        let mut inputs = case.inputs()?;
        inputs[1].set(42, &[index.into()])?;
        let c = case.check_on(device, &inputs, &[flush], &mut Launched::default())?;
        ensure!(
            c[0].values()?.iter().all(|value| value.is_nan()),
            "an index of {index} gave a number"
        );
    }
    Ok(())
}

fn empty_shapes(device: &Device) -> Result<()> {
    let cases = [[0, 5, 32], [3, 0, 32], [3, 5, 0], [1, 1, 1]]
        .map(|dims| fused(product(CODINGS[3], dims, F16)));
    let others =
        |case: Product| [ordered(case.clone()), case.clone().grouped(&[0, case.m as i32]), case];
    check_all(device, cases.into_iter().flat_map(others))
}

/// NaN and infinity stay in their row of `a`, or their row of weights. The reference holds the others finite.
fn special_rows(device: &Device) -> Result<()> {
    for case in each([5, 6, 40]) {
        let mut plain = case.weights.draw();
        plain.scales[0] = f32::NAN;
        plain.codes[119] |= 0x7f;
        let mut inputs = case.inputs_with(&plain)?;
        inputs[1].set(40, &[f64::NAN])?;
        inputs[1].set(4 * 40 - 1, &[f64::INFINITY])?;
        let c = case.check_inputs(device, &inputs)?[0].values()?;
        ensure!(c[0].is_nan() && c[2].is_nan() == (plain.format.bits() == 8), "in {case:?}");
    }
    Ok(())
}

fn subnormal_inputs(device: &Device) -> Result<()> {
    CODINGS.into_iter().try_for_each(|coding| {
        let case = product(coding, [3, 6, 128], F16);
        case.check_edited(device, |inputs| inputs[1].map(|x| x * power_of_two(-19))).map(drop)
    })
}

/// MX scales that f16 lacks: in rows that are all huge or all tiny, and in one row, where `a` makes up for them.
fn far_scales(device: &Device) -> Result<()> {
    for (format, input) in
        [Mxfp4, Mxfp8].into_iter().flat_map(|format| HALVES.map(|input| (format, input)))
    {
        let case = product((format, 32), [2, 4, 64], input);
        let mut plain = case.weights.draw();
        plain.scales =
            [100, 97, -100, -103, 30, 20, 0, -22].map(|power| power_of_two(power) as f32).into();
        let mut inputs = case.inputs_with(&plain)?;
        inputs[1].set(0, &[0.0; 32])?;
        case.check_inputs(device, &inputs)?;
    }
    Ok(())
}

/// With so few columns, a GPU sums K in parts: here 2, 4 and 8, some of them short.
fn long_sums(device: &Device) -> Result<()> {
    let dims = [[1, 20, 520], [17, 7, 1160], [2, 20, 2200]].into_iter().cycle();
    let cases = CODINGS.into_iter().zip(dims).zip(HALVES.into_iter().cycle());
    check_all(device, cases.map(|((coding, dims), input)| fused(product(coding, dims, input))))
}

/// Roundings that all go one way would add up.
fn sums_of_one_sign(device: &Device) -> Result<()> {
    for (coding, byte) in [((Int4, 128), 0xfd), ((Mxfp4, 32), 0x57), ((Fp8, 128), 0x5b)] {
        let (case, scales) = (product(coding, [2, 1, 16384], F16), vec![0.5; 16384 / coding.1]);
        let mut inputs = case.inputs_with(&row_of(coding, byte, &scales))?;
        inputs[1].map(f64::abs)?;
        case.check_inputs(device, &inputs)?;
    }
    Ok(())
}

/// A row has the same bits alone, anywhere in batches of other sizes, and in a group.
fn rows_ignore_the_batch(device: &Device) -> Result<()> {
    let depths = [200, 520, 2100, 1100, 200, 520, 200];
    for ((coding, k), input) in CODINGS.into_iter().zip(depths).zip(HALVES.into_iter().cycle()) {
        let alone = product(coding, [1, 20, k], input);
        let (row, expected) = (alone.inputs()?[1].values()?, alone.check(device)?);
        let batch = |m| Product { m, ..alone.clone() };
        let many = if k > 200 { 40 } else { 260 };
        for (case, at) in
            [(batch(16), 9), (batch(many), many - 1), (batch(20).grouped(&[18, 20]), 17)]
        {
            let mut inputs = case.inputs()?;
            inputs[1].set(at * k, &row)?;
            let got = solve(device, &case, &inputs)?;
            case.explaining(|| ensure_same_row((&expected, 0), (&got, at)))?;
        }
    }
    Ok(())
}

/// Transposed, with every row the same, and with every column.
fn strided_inputs(device: &Device) -> Result<()> {
    let plain = product(CODINGS[1], [9, 20, 136], Bf16);
    for case in [ordered(plain.clone()), plain] {
        for strides in [[1, 9], [0, 1], [1, 0]] {
            case.check_strided(device, &[case.a()], strides)?;
        }
    }
    Ok(())
}

fn errors(device: &Device) -> Result<()> {
    let plain = fused(ordered(product(CODINGS[0], [2, 3, 32], F16))).grouped(&[1, 2]);
    ensure_refused(
        Product { input: F32, ..plain.clone() }.check(device),
        "a is f32, but must be f16 or bf16",
    )?;
    ensure_refused(
        Product { output: S8, ..plain.clone() }.check(device),
        "c is s8, but must be f32",
    )?;
    let bytes = plain.weights.packing()?.bytes();
    for (at, dtype, dims, cause) in [
        (0, U8, &[bytes][..], "weights has shape"),
        (0, S8, &[2, bytes], "weights is s8, but must be u8"),
        (1, S32, &[31], "order has shape [31], but must have shape [32]"),
        (1, F32, &[32], "order is f32, but must be s32"),
        (2, F16, &[2, 64], "the weights are 3 x 32, so it must have shape [M, 32]"),
        (3, F16, &[3], "bias has shape [3], but must have shape [2, 3]"),
        (4, F32, &[3, 3], "residual has shape [3, 3]"),
        (5, F32, &[2], "ends is f32, but must be s32"),
    ] {
        ensure_refused(plain.check_with(device, [(at, Array::zeros(dtype, dims)?)]), cause)?;
    }
    let mut tensors = plain.staged(device)?;
    let weights = &mut tensors.inputs[0].desc;
    *weights = weights.clone().with_offset(weights.offset() + 4)?;
    ensure_refused(tensors.run(device, &plain), "must start at a multiple of 16 bytes")
}

fn property(device: &Device) -> Result<()> {
    (0..40).map(Draw::new).try_for_each(|mut draw| {
        let coding =
            if draw.one_in(6) { (draw.pick(&[Int4, Fp8]), 256) } else { draw.pick(&CODINGS) };
        let (m, k) =
            (draw.pick(&[1, 2, 7, 16, 17, 70]), draw.pick(&[1, 8, 32]) * draw.0.usize(1..20));
        let n = if m < 16 { draw.pick(&[1, 16, 45, 128, 150, 290]) } else { draw.pick(&[3, 40]) };
        let types = [None, None, Some(F16), Some(Bf16), Some(F32)];
        let mut case = Product {
            output: draw.pick(&FLOATS),
            bias: draw.pick(&types),
            residual: draw.pick(&types),
            ..product(coding, [m, n, k], draw.pick(&HALVES))
        };
        case.weights.is_ordered = draw.one_in(4);
        if draw.one_in(4) {
            case = case.grouped(&[draw.0.i32(0..=m as i32), m as i32]);
        }
        let mut layouts = draw.layouts(7);
        layouts[case.a()].loose = draw.one_in(5);
        case.check_layouts(device, &layouts)
    })
}
