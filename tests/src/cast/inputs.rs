//! The codes that are worth casting.

use ferrotile::{DataType, bf16, f16};

use super::reference::{Grid, value};

/// Every code of a type of 16 bits or fewer.
pub(super) fn every_code(dtype: DataType) -> Vec<u64> {
    (0..1 << dtype.bits()).collect()
}

/// The positive points at which rounding to `to` changes its mind, the one past its largest value
/// included. For a type of more than 16 bits, some of them.
pub(super) fn ties(to: DataType) -> Vec<f64> {
    let (codes, step) = match to {
        DataType::F64 => return Vec::new(),
        DataType::S32 => (vec![0, 1, 2, (1 << 24) + 1, (1 << 31) - 2, (1 << 31) - 1], 1),
        DataType::F32 | DataType::Tf32 => {
            let step = 1 << (24 - to.digits());
            let edges = [0, 1 << 23, 0x3F80_0000, 0x7F80_0000].into_iter();
            let around =
                |edge: u64| (0..6).filter_map(move |at| (edge + at * step).checked_sub(3 * step));
            (edges.flat_map(around).collect(), step)
        }
        DataType::Boolean => (vec![0], 1),
        _ => (every_code(to), 1),
    };
    let tie = |code: u64| match value(to, code) {
        low if low < 0.0 || low.is_sign_negative() || !low.is_finite() => None,
        low if to == DataType::E8M0 => Some(1.5 * low),
        low if low == to.max() && code > 0 => Some(low + (low - value(to, code - step)) / 2.0),
        low => Some(low.midpoint(value(to, code + step))),
    };
    codes.into_iter().filter_map(tie).collect()
}

/// The code of `from` that is nearest to each of `values` and to its negative, with the codes on
/// either side.
pub(super) fn beside(from: DataType, values: &[f64]) -> Vec<u64> {
    let mask = u64::MAX >> (64 - from.bits());
    let signed =
        [1.0, -1.0].into_iter().flat_map(|sign| values.iter().map(move |value| sign * value));
    let around = |code: u64| [code.wrapping_sub(1), code, code.wrapping_add(1)];
    signed.flat_map(|value| around(near(from, value))).map(|code| code & mask).collect()
}

/// A code near `value`, in a type of 16 bits or more.
pub(super) fn near(dtype: DataType, value: f64) -> u64 {
    match dtype {
        DataType::F64 => value.to_bits(),
        DataType::S32 => (value as i32).cast_unsigned().into(),
        DataType::F16 => f16::from_f64(value).to_bits().into(),
        DataType::Bf16 => bf16::from_f64(value).to_bits().into(),
        _ => (value as f32).to_bits().into(),
    }
}

/// About a thousand codes of `from`: all that it has, or else its extremes, the neighbours of ties
/// of `to`, ordinary values and random bits.
pub(super) fn awkward(from: DataType, to: DataType) -> Vec<u64> {
    if from.bits() <= 8 {
        return every_code(from).repeat(2);
    }
    let ties = ties(to);
    let ends = ties.iter().take(8).chain(ties.iter().rev().take(8));
    let mut values: Vec<f64> =
        ends.chain(ties.iter().step_by(ties.len() / 40 + 1)).copied().collect();
    values.extend([0.0, 1.0, from.min(), from.max(), to.min(), to.max(), f64::INFINITY, f64::NAN]);
    values.extend([1e-300, 1e300, 224.0, 28672.0, f32::MAX.into()]);
    // Large enough that an s32 source has bits which f32 would drop.
    let large = |round| Grid::of(to).round(123_456_789.0, true, round);
    values.push(large(f64::floor).midpoint(large(f64::ceil)));

    let mut codes = beside(from, &values);
    let mut random = fastrand::Rng::with_seed(from as u64 * 100 + to as u64);
    codes.extend((0..256).map(|_| near(from, 20.0 * (random.f64() - 0.5))));
    codes.extend((0..257).map(|_| random.u64(..) >> (64 - from.bits())));
    codes
}

/// `len` of the awkward codes.
pub(super) fn repeated(from: DataType, to: DataType, len: usize) -> Vec<u64> {
    awkward(from, to).into_iter().rev().cycle().take(len).collect()
}
