//! The types that operations read and write, modelled in float64 from their definitions.

use anyhow::{Result, bail};
use ferrotile::{DataType, ScaleRule, bf16, f16};

/// The values of one type, and how to round to them.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    dtype: DataType,
    mantissa_bits: i32,
    /// The exponent of the smallest normal value. Below it the spacing stays the same.
    min_exponent: i32,
    max: f64,
}

impl Grid {
    /// The grid of f32, f16, bf16, an fp8 type, fp4, e8m0, s8 or s32.
    pub fn of(dtype: DataType) -> Result<Self> {
        let (mantissa_bits, min_exponent, max) = match dtype {
            DataType::F32 => (23, -126, f32::MAX.into()),
            DataType::F16 => (10, -14, 65504.0),
            DataType::Bf16 => (7, -126, 255.0 * power_of_two(120)),
            DataType::F8E4M3 => (3, -6, 448.0),
            DataType::F8E4M3Fnuz => (3, -7, 240.0),
            DataType::F8E5M2 => (2, -14, 57344.0),
            DataType::F8E5M2Fnuz => (2, -15, 57344.0),
            DataType::F4E2M1 => (1, 0, 6.0),
            DataType::E8M0 => (0, -127, power_of_two(127)),
            // The integers are the subnormals of this format.
            DataType::S8 => (7, 7, 127.0),
            DataType::S32 => (31, 31, power_of_two(31)),
            _ => bail!("no operation computes in {dtype}"),
        };
        Ok(Self { dtype, mantissa_bits, min_exponent, max })
    }

    /// The largest finite value.
    pub fn max(self) -> f64 {
        self.max
    }

    /// Whether the type is s8.
    pub fn is_integer(self) -> bool {
        self.dtype == DataType::S8
    }

    /// The code that quantising gives `ratio`, for a Q of `max`. s8 and fp4 have no NaN, and s8 and
    /// FNUZ no -0.
    pub fn code(self, ratio: f64, max: f64) -> f64 {
        let code = self.round(ratio.clamp(-max, max));
        match self.dtype {
            DataType::S8 | DataType::F4E2M1 if ratio.is_nan() => 0.0,
            DataType::S8 | DataType::F8E4M3Fnuz | DataType::F8E5M2Fnuz => code + 0.0,
            _ => code,
        }
    }

    /// The E8M0 scale that `rule` gives a `peak`, for codes of this type and a Q of `max`.
    pub fn power(self, peak: f64, max: f64, rule: ScaleRule) -> f64 {
        let floor = |value: f64| (value.to_bits() >> 52) as i32 - 1023;
        let precision = self.dtype.digits() as i32;
        let exponent = match rule {
            _ if peak.is_nan() => return f64::NAN,
            ScaleRule::RoundUp => floor((peak / max).next_down().max(0.0)) + 1,
            ScaleRule::Even if peak >= power_of_two(-126) && peak.is_finite() => {
                floor(peak + power_of_two(floor(peak) - precision)) - floor(max)
            }
            _ => floor(peak).min(128) - floor(max),
        };
        power_of_two(exponent.clamp(-127, 127))
    }

    /// The value of element `index` of `bytes`.
    #[inline]
    pub fn at(self, bytes: &[u8], index: usize) -> f64 {
        match self.dtype.bits() as usize / 8 {
            0 => self.decode(&[bytes[index / 2] >> (index % 2 * 4) & 0xF]),
            size => self.decode(&bytes[index * size..]),
        }
    }

    /// The unit in the last place at `value`.
    pub fn ulp(self, value: f64) -> f64 {
        let exponent = (value.abs().min(self.max).to_bits() >> 52) as i32 - 1023;
        power_of_two(exponent.max(self.min_exponent) - self.mantissa_bits)
    }

    /// The nearest value, with ties to even, or an infinity past the largest.
    pub fn round(self, value: f64) -> f64 {
        // At this size float64's own spacing is one ulp, so the addition does the rounding.
        let shift = self.ulp(value) * power_of_two(52);
        let size = (value.abs() + shift) - shift;
        if size > self.max { f64::INFINITY } else { size }.copysign(value)
    }

    /// The value of the element whose little-endian bytes start `bytes`.
    #[inline]
    pub fn decode(self, bytes: &[u8]) -> f64 {
        match self.dtype {
            DataType::F32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]).into(),
            DataType::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f64_const(),
            DataType::Bf16 => f32::from_le_bytes([0, 0, bytes[0], bytes[1]]).into(),
            DataType::S8 => bytes[0].cast_signed().into(),
            DataType::S32 => i32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]).into(),
            DataType::F4E2M1 => self.decode_fp8(bytes[0] & 7 | (bytes[0] & 8) << 4),
            DataType::E8M0 if bytes[0] == 0xFF => f64::NAN,
            DataType::E8M0 => power_of_two(i32::from(bytes[0]) - 127),
            _ => self.decode_fp8(bytes[0]),
        }
    }

    fn decode_fp8(self, code: u8) -> f64 {
        let exponent = i32::from(code & 0x7F) >> self.mantissa_bits;
        let fraction = i32::from(code) & ((1 << self.mantissa_bits) - 1);
        let significand = fraction + (exponent.min(1) << self.mantissa_bits);
        let unit = power_of_two(self.min_exponent + exponent.max(1) - 1 - self.mantissa_bits);
        let size = match (self.dtype, code) {
            (DataType::F8E4M3Fnuz | DataType::F8E5M2Fnuz, 0x80) => f64::NAN,
            (DataType::F8E5M2, 0x7C | 0xFC) => f64::INFINITY,
            _ if f64::from(significand) * unit > self.max => f64::NAN,
            _ => f64::from(significand) * unit,
        };
        if code < 0x80 { size } else { -size }
    }

    /// Writes the nearest value into `bytes`, which is one element long. A value that an 8-bit type
    /// lacks becomes its [`invalid_byte`].
    pub fn encode(self, value: f64, bytes: &mut [u8]) {
        let exact = self.round(value);
        match self.dtype {
            DataType::F32 => bytes.copy_from_slice(&(exact as f32).to_le_bytes()),
            DataType::S32 => bytes.copy_from_slice(&(value as i32).to_le_bytes()),
            DataType::F16 => bytes.copy_from_slice(&f16::from_f32(exact as f32).to_le_bytes()),
            DataType::Bf16 => bytes.copy_from_slice(&bf16::from_f32(exact as f32).to_le_bytes()),
            _ => {
                let code = (0..=u8::MAX).find(|&code| self.decode(&[code]) == exact);
                bytes[0] = code.unwrap_or(invalid_byte(self.dtype));
            }
        }
    }
}

/// A byte that, repeated, makes a NaN of `dtype`, or for s8 the one code outside ±127.
pub fn invalid_byte(dtype: DataType) -> u8 {
    match dtype {
        DataType::S8 | DataType::F8E4M3Fnuz | DataType::F8E5M2Fnuz => 0x80,
        _ => 0xFF,
    }
}

/// `2^exponent`, within float64's normal range.
pub const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// Whether two values are both NaN, or are equal and have the same sign.
pub fn identical(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_agrees_with_half_beside_every_tie() {
        let (half, brain) = (Grid::of(DataType::F16).unwrap(), Grid::of(DataType::Bf16).unwrap());
        for tie in (0..=u32::MAX).step_by(1 << 12) {
            for value in [tie.wrapping_sub(1), tie, tie + 1].map(f32::from_bits) {
                assert!(identical(half.round(value.into()), f16::from_f32(value).into()));
                assert!(identical(brain.round(value.into()), bf16::from_f32(value).into()));
            }
        }
    }

    #[test]
    fn fp8_codes_have_their_published_values() {
        for (dtype, smallest, one, largest, nans) in [
            (DataType::F8E4M3, -9, 0x38, 0x7E, 2),
            (DataType::F8E4M3Fnuz, -10, 0x40, 0x7F, 1),
            (DataType::F8E5M2, -16, 0x3C, 0x7B, 6),
            (DataType::F8E5M2Fnuz, -17, 0x40, 0x7F, 1),
        ] {
            let grid = Grid::of(dtype).unwrap();
            let value = |code| grid.decode(&[code]);
            assert_eq!([1, one, largest].map(value), [power_of_two(smallest), 1.0, grid.max()]);
            assert_eq!((0..=255).filter(|&code| value(code).is_nan()).count(), nans);
            for code in 0..largest {
                let tie = value(code).midpoint(value(code + 1));
                assert_eq!(grid.round(tie), value(code + code % 2), "{dtype} {tie}");
            }
        }
    }
}
