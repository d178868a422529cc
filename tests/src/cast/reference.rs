//! What a cast must give, in float64 arithmetic that shares nothing with the library's.

use anyhow::{Result, bail};
use ferrotile::{DataType, bf16, f16};
use microfloat::{f4e2m1fn, f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0fnu};

use super::Spec;
use crate::number::power_of_two as power;

/// How far the results that were verified lie from their sources.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    /// The largest difference between a finite value and its finite result.
    pub max_error: f64,
    /// How many finite values lie outside the destination's range.
    pub out_of_range: u64,
}

impl Spec {
    /// Fails unless each of the `len` elements of `y` is the correct rounding of its source in `x`
    /// or, if rounding is stochastic, one of its two neighbours. Adds what they lost to `loss`.
    pub fn verify(self, x: &[u8], y: &[u8], len: usize, loss: &mut Loss) -> Result<()> {
        let roundings: &[fn(f64) -> f64] =
            if self.seed.is_some() { &[f64::floor, f64::ceil] } else { &[f64::round_ties_even] };
        let (grid, range) = (Grid::of(self.to), self.to.lowest()..=self.to.max());
        for index in 0..len {
            let (source, result) = (code(self.from, x, index), code(self.to, y, index));
            let (exact, got) = (value(self.from, source), value(self.to, result));
            let allowed = roundings.iter().map(|&round| grid.round(exact, self.saturate, round));
            let is_right = |allowed: f64| match grid {
                Grid::Float { nan, .. } if allowed.is_nan() => nan == Some(result),
                Grid::Powers if allowed.is_nan() => result == 0xFF,
                Grid::Boolean => allowed == result as f64,
                _ => allowed.to_bits() == got.to_bits(),
            };
            if !allowed.clone().any(is_right) {
                bail!(
                    "{self:?}: element {index}, {exact:e} ({source:#x}), became {got:e} \
                     ({result:#x}), but must be one of {:?}",
                    allowed.collect::<Vec<_>>()
                );
            }
            if exact.is_finite() && got.is_finite() {
                loss.max_error = loss.max_error.max((got - exact).abs());
            }
            loss.out_of_range += u64::from(exact.is_finite() && !range.contains(&exact));
        }
        Ok(())
    }
}

/// The code of an element of a packed tensor.
pub(super) fn code(dtype: DataType, bytes: &[u8], index: usize) -> u64 {
    match dtype.bits() as usize / 8 {
        0 => u64::from(bytes[index / 2] >> (index % 2 * 4)) & 0xF,
        size => {
            let bytes = bytes[index * size..][..size].iter().rev();
            bytes.fold(0, |code, &byte| code << 8 | u64::from(byte))
        }
    }
}

/// The exact value of a code.
pub(super) fn value(dtype: DataType, code: u64) -> f64 {
    let byte = code as u8;
    match dtype {
        DataType::F64 => f64::from_bits(code),
        DataType::F32 | DataType::Tf32 => f32::from_bits(code as u32).into(),
        DataType::F16 => f16::from_bits(code as u16).to_f64(),
        DataType::Bf16 => bf16::from_bits(code as u16).to_f64(),
        DataType::F8E4M3 => f8e4m3fn::from_bits(byte).to_f64(),
        DataType::F8E5M2 => f8e5m2::from_bits(byte).to_f64(),
        DataType::F8E4M3Fnuz => f8e4m3fnuz::from_bits(byte).to_f64(),
        DataType::F8E5M2Fnuz => f8e5m2fnuz::from_bits(byte).to_f64(),
        DataType::F4E2M1 => f4e2m1fn::from_bits(byte).to_f64(),
        DataType::E8M0 => f8e8m0fnu::from_bits(byte).to_f64(),
        DataType::S32 => (code as i32).into(),
        DataType::S8 => (byte as i8).into(),
        DataType::S4 => ((byte << 4) as i8 >> 4).into(),
        DataType::Boolean => (byte != 0).into(),
        _ => byte.into(),
    }
}

/// The values that a type has.
#[derive(Clone, Copy)]
pub(super) enum Grid {
    Float {
        mantissa_bits: i32,
        /// That of the smallest normal value.
        min_exponent: i32,
        max: f64,
        /// What positive infinity becomes.
        infinity: f64,
        nan: Option<u64>,
        has_negative_zero: bool,
    },
    Integers(f64, f64),
    Powers,
    Boolean,
}

impl Grid {
    pub(super) fn of(dtype: DataType) -> Self {
        let (mantissa_bits, min_exponent, max, infinity, nan) = match dtype {
            DataType::F64 => (52, -1022, f64::MAX, f64::INFINITY, Some(0x7FF8 << 48)),
            DataType::F32 => (23, -126, f32::MAX.into(), f64::INFINITY, Some(0x7FC0_0000)),
            DataType::Tf32 => (10, -126, 2047.0 * power(117), f64::INFINITY, Some(0x7FC0_0000)),
            DataType::F16 => (10, -14, 65504.0, f64::INFINITY, Some(0x7E00)),
            DataType::Bf16 => (7, -126, 255.0 * power(120), f64::INFINITY, Some(0x7FC0)),
            DataType::F8E4M3 => (3, -6, 448.0, f64::NAN, Some(0x7F)),
            DataType::F8E5M2 => (2, -14, 57344.0, f64::INFINITY, Some(0x7E)),
            DataType::F8E4M3Fnuz => (3, -7, 240.0, f64::NAN, Some(0x80)),
            DataType::F8E5M2Fnuz => (2, -15, 57344.0, f64::NAN, Some(0x80)),
            DataType::F4E2M1 => (1, 0, 6.0, 6.0, None),
            DataType::E8M0 => return Self::Powers,
            DataType::S32 => return Self::Integers(i32::MIN.into(), i32::MAX.into()),
            DataType::S8 => return Self::Integers(-128.0, 127.0),
            DataType::U8 => return Self::Integers(0.0, 255.0),
            DataType::S4 => return Self::Integers(-8.0, 7.0),
            DataType::U4 => return Self::Integers(0.0, 15.0),
            _ => return Self::Boolean,
        };
        let has_negative_zero = nan != Some(0x80);
        Self::Float { mantissa_bits, min_exponent, max, infinity, nan, has_negative_zero }
    }

    /// The result for `exact`, where `round` takes a magnitude to a whole number of steps.
    pub(super) fn round(self, exact: f64, saturate: bool, round: fn(f64) -> f64) -> f64 {
        let size = exact.abs();
        let to_grid = |mantissa_bits, min_exponent| {
            let binade = power(((size.to_bits() >> 52) as i32 - 1023).clamp(min_exponent, 1023));
            // A quotient that underflows must still round up to one step.
            let steps = size / binade * power(mantissa_bits);
            round(steps.max(size.min(f64::MIN_POSITIVE))) / power(mantissa_bits) * binade
        };
        match self {
            Self::Boolean => (exact != 0.0).into(),
            Self::Integers(..) | Self::Float { nan: None, .. } if exact.is_nan() => 0.0,
            _ if exact.is_nan() => f64::NAN,
            Self::Integers(lowest, max) => round(size).copysign(exact).clamp(lowest, max) + 0.0,
            Self::Powers => match to_grid(0, -127).max(power(-127)) {
                _ if exact.is_infinite() => f64::NAN,
                rounded if saturate => rounded.min(power(127)),
                rounded if exact > 0.0 && rounded <= power(127) => rounded,
                _ => f64::NAN,
            },
            Self::Float {
                mantissa_bits, min_exponent, max, infinity, has_negative_zero, ..
            } => match to_grid(mantissa_bits, min_exponent) {
                0.0 if !has_negative_zero => 0.0,
                rounded if rounded <= max => rounded.copysign(exact),
                _ if saturate && exact.is_finite() => max.copysign(exact),
                _ => infinity.copysign(exact),
            },
        }
    }
}
