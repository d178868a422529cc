//! The error bound on awkward data, exact integers, and values that are not finite.

use approx::abs_diff_eq;

use super::*;
use crate::file;

const FLOAT_INPUTS: [DataType; 4] = [F16, Bf16, F8E4M3, F8E5M2];

/// Rounding errors of one sign have room to build up over this K.
const LONG: usize = 16384;

const LONGEST_S8: usize = 131_071;

const GPT2: &[u8] = include_bytes!("../../../samples/gpt2-linear.safetensors");

/// Changes `a` and `b`, and may add an f32 bias.
type Edit = fn(&mut Vec<Array>) -> Result<()>;

const DATA: [(&str, Edit); 7] = [
    ("normal", |_| Ok(())),
    ("one_signed", |inputs| one_signed(inputs)),
    ("constant", |inputs| constant(inputs)),
    ("cancelling", |inputs| cancelling(inputs)),
    ("cancelled_by_bias", cancelled_by_bias),
    ("outliers", |inputs| outliers(inputs)),
    ("cancelling_outliers", |inputs| cancelling_outliers(inputs)),
];

pub(super) fn checks() -> Vec<Check> {
    let mut checks = checks! {
        Quick: gpt2, extreme_scales;
        Standard: s8_extremes;
    };
    for (name, edit) in DATA {
        checks.extend(for_types(name, Tier::Standard, &FLOAT_INPUTS, move |device, dtype| {
            bounded(device, dtype, LONG, edit)
        }));
        let name = format!("{name}::longer");
        checks.extend(for_types(&name, Tier::Large, &FLOAT_INPUTS, move |device, dtype| {
            [64, 1024, 4096, 4 * LONG].into_iter().try_for_each(|k| bounded(device, dtype, k, edit))
        }));
    }
    checks.extend(for_types("every_code", Tier::Standard, &[S8, F8E4M3, F8E5M2], every_code));
    checks.extend(for_types("fast_accum", Tier::Standard, &[F16, F8E4M3], fast_accum));
    checks.extend(for_types("overflow", Tier::Quick, &[F16], overflow));
    checks.extend(for_types("not_finite", Tier::Standard, &FLOAT_INPUTS, not_finite));
    checks
}

fn gpt2(device: &Device) -> Result<()> {
    let (case, inputs) = Case::of(file::parse(GPT2)?, true)?;
    let exact = Layout { flush: true, flush_start: true, ..Layout::default() };
    case.check_on(device, &inputs, &[exact], &mut Launched::default()).map(drop)
}

/// The schedulers give the same bits, which is checked elsewhere, so the planner's choice serves.
fn bounded(device: &Device, dtype: DataType, k: usize, edit: Edit) -> Result<()> {
    // So narrow a `b` is summed in parts if K is whole tiles, and otherwise as a wide one is.
    let ragged = (dtype.bits() == 16).then_some([(F32, k - 16), (Bf16, k - 16), (F16, k - 16)]);
    for (output, k) in [(F32, k), (Bf16, k)].into_iter().chain(ragged.into_iter().flatten()) {
        let case = Case::new(dtype, [16, 32, k]).output(output);
        let mut inputs = case.inputs()?;
        edit(&mut inputs)?;
        Case { bias: inputs.get(2).map(|_| F32), ..case }.check_inputs(device, &inputs)?;
    }
    Ok(())
}

/// Without folds, normal data is still within the bound and every kernel gives the same bits. On a
/// GPU those are not the bits with folds.
fn fast_accum(device: &Device, dtype: DataType) -> Result<()> {
    let mut case = Case::new(dtype, [9, 24, depth(dtype, 40, 1)]).output(F32);
    let folded = case.check(device)?;
    case.options.fast_accum = true;
    let fast = check_each_kernel(device, case)?;
    ensure!((fast == folded) == internal::target(device).is_none(), "the wrong bits in {case:?}");
    Ok(())
}

fn one_signed(inputs: &mut [Array]) -> Result<()> {
    let size = inputs[0].element_bytes();
    for array in inputs {
        array.bytes.chunks_mut(size).for_each(|element| element[size - 1] &= 0x7F);
    }
    Ok(())
}

/// Each row repeats one value. Equal terms round the same way, so their errors do not cancel.
fn constant(inputs: &mut [Array]) -> Result<()> {
    let (size, k) = (inputs[0].element_bytes(), inputs[0].dims[1]);
    for row in inputs.iter_mut().flat_map(|array| array.bytes.chunks_mut(k * size)) {
        let repeated = row[..size].repeat(k);
        row.copy_from_slice(&repeated);
    }
    Ok(())
}

/// The sum climbs through the first half of K, and the second half takes it back to 0.
fn cancelling(inputs: &mut [Array]) -> Result<()> {
    one_signed(inputs)?;
    let (size, k) = (inputs[0].element_bytes(), inputs[0].dims[1]);
    for row in inputs.iter_mut().flat_map(|array| array.bytes.chunks_mut(k * size)) {
        row.copy_within(..k / 2 * size, k / 2 * size);
    }
    for row in inputs[0].bytes.chunks_mut(k * size) {
        let second_half = row[k / 2 * size..].chunks_mut(size);
        // In an fnuz type, the sign bit alone is NaN.
        for element in second_half.filter(|element| element.iter().any(|&byte| byte != 0)) {
            element[size - 1] |= 0x80;
        }
    }
    Ok(())
}

/// Constant rows, and a bias that takes each sum away. The error of the sums is all that is left, so
/// a 16-bit `c` cannot hide it in its last place.
fn cancelled_by_bias(inputs: &mut Vec<Array>) -> Result<()> {
    constant(inputs)?;
    inputs[0] = inputs[0].pick_rows(&[0]).repeated(&inputs[0].dims)?;
    let (a, b, k) = (inputs[0].values()?[0], inputs[1].values()?, inputs[0].dims[1]);
    let bias = Array::from_fn(F32, &inputs[1].dims[..1], |column| -a * b[column * k] * k as f64)?;
    inputs.push(bias);
    Ok(())
}

/// One product dwarfs the rest, which are then added to a large sum: early in some rows, and late
/// in others.
fn outliers(inputs: &mut [Array]) -> Result<()> {
    one_signed(inputs)?;
    let k = inputs[0].dims[1];
    let large = Grid::of(inputs[0].dtype)?.max().min(2048.0);
    for array in inputs {
        for row in 0..array.dims[0] {
            array.set(row * k + [0, 37, k / 2, k.saturating_sub(64), k - 1][row % 5], &[large])?;
        }
    }
    Ok(())
}

/// The sum is large from the first product on, until a second one takes it back after a distance
/// that differs by row. What is lost in between cannot hide in the result's last place.
fn cancelling_outliers(inputs: &mut [Array]) -> Result<()> {
    one_signed(inputs)?;
    let (k, large) = (inputs[0].dims[1], Grid::of(inputs[0].dtype)?.max().min(2048.0));
    let ends = [256, 512, 1024, 2048, 4096, k].map(|distance| distance.min(k) * 3 / 4);
    for row in 0..inputs[0].dims[0] {
        inputs[0].set(row * k, &[large])?;
        inputs[0].set(row * k + ends[row % ends.len()], &[-large])?;
    }
    for row in 0..inputs[1].dims[0] {
        [0].iter().chain(&ends).try_for_each(|at| inputs[1].set(row * k + at, &[large]))?;
    }
    Ok(())
}

/// The largest sums of each sign at the longest K, and one that f32 cannot carry on its way to 127.
fn s8_extremes(device: &Device) -> Result<()> {
    let k = LONGEST_S8;
    let c = Case::new(S8, [3, 2, k]).check_edited(device, |inputs| {
        let row = |code: i8, len: usize| vec![code.cast_unsigned(); len];
        let there_and_back = [row(127, k / 2), row(-127, k / 2), row(1, 1)].concat();
        inputs[0].bytes = [row(-128, k), row(127, k), there_and_back].concat();
        inputs[1].bytes = [row(-128, k), row(127, k)].concat();
        Ok(())
    })?;
    let values = c[0].values()?;
    ensure!(
        values[0] == 2_147_467_264.0 && values[4..] == [-128.0, 127.0],
        "the sums are {values:?}"
    );
    Ok(())
}

/// Each pair of codes meets alone, at a different place along K for each kernel.
fn every_code(device: &Device, dtype: DataType) -> Result<()> {
    for (at, case) in on_each_kernel(Case::new(dtype, [256, 256, 16])).enumerate() {
        case.check_edited(device, |inputs| {
            for (code, row) in (0..=u8::MAX).zip(inputs[0].bytes.chunks_mut(16)) {
                row.fill(0);
                row[at] = code;
            }
            inputs[1] = inputs[0].clone();
            Ok(())
        })?;
    }
    Ok(())
}

/// A result past the largest f16 is infinite, and a sum that is scaled back into range is not.
fn overflow(device: &Device, dtype: DataType) -> Result<()> {
    for case in
        scheduled(Case { scales: [Scale::Each, Scale::Absent], ..Case::new(dtype, [2, 2, 8]) })
    {
        let c = case.check_edited(device, |inputs| {
            inputs[0].map(|_| 256.0)?;
            inputs[1].set(0, &[[256.0; 8], [-256.0; 8]].concat())?;
            inputs[2].set(0, &[1.0, 1.0 / 1024.0])
        })?;
        let expected = [f64::INFINITY, f64::NEG_INFINITY, 512.0, -512.0];
        case.explaining(|| ensure_values(&c[0], &expected, 0.0))?;
    }
    Ok(())
}

/// No product of two of the sum and its scales may leave f32's range while the result is inside it.
fn extreme_scales(device: &Device) -> Result<()> {
    const SCALES: [f64; 6] = [1e35, 1e-35, -1e20, 1e-20, 1.0, 2e-38];
    for (dtype, value) in [(S8, 127.0), (S8, 0.0), (Bf16, 1e15), (Bf16, 1e-15)] {
        let (matrix, scale) =
            (Array::cycling(dtype, &[6, 16], &[value])?, Array::cycling(F32, &[6], &SCALES)?);
        let inputs = [matrix.clone(), matrix, scale.clone(), scale];
        let case = Case { scales: [Scale::Each; 2], ..Case::new(dtype, [6, 6, 16]).output(F32) };
        for case in scheduled(case) {
            let got = case.check_inputs(device, &inputs)?[0].values()?[1];
            let is_close = abs_diff_eq!(got, 258_064.0, epsilon = 0.1);
            ensure!(value != 127.0 || is_close, "{case:?} gave {got}");
        }
    }
    Ok(())
}

/// A NaN spoils its own row or column, and an infinity stays one through every fold that follows.
fn not_finite(device: &Device, dtype: DataType) -> Result<()> {
    let k = depth(dtype, 67, 1);
    for case in
        [F32, Bf16].into_iter().flat_map(|c| scheduled(Case::new(dtype, [9, 10, k]).output(c)))
    {
        let c = case.fused().check_edited(device, |inputs| {
            // A type without infinities stores NaN for them.
            inputs[0].set(k, &[f64::INFINITY])?;
            inputs[0].set(3 * k - 1, &[f64::NEG_INFINITY])?;
            inputs[0].set(4 * k + 70, &[f64::NAN])?;
            inputs[0].set(6 * k + 1, &[f64::INFINITY])?;
            inputs[0].set(7 * k - 2, &[f64::INFINITY])?;
            inputs[1].set(3 * k + k / 2, &[f64::NAN])?;
            inputs[1].set(9 * k + 5, &[f64::NEG_INFINITY])
        })?;
        let finite = c[0].values()?.iter().filter(|value| value.is_finite()).count();
        ensure!(finite == 5 * 8, "{case:?} has {finite} finite elements, in 5 rows and 8 columns");
    }
    Ok(())
}
