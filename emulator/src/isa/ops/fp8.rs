//! 8-bit floats. gfx942's (FNUZ) have no infinity and no negative zero, and 0x80 is NaN. OCP's have
//! both zeros, and NaNs of both signs above the largest number; its bf8 also has infinities.

use crate::isa::float::Float;

const FNUZ_NAN: u32 = 0x80;
const OCP_NAN: u32 = 0x7f;
const OCP_INFINITY: u32 = 0x7c;

#[derive(Clone, Copy, PartialEq)]
pub struct Format {
    fraction_bits: i32,
    bias: i32,
    /// The code of the largest number.
    largest: u32,
}

pub const FP8: Format = Format { fraction_bits: 3, bias: 8, largest: 0x7f };
pub const BF8: Format = Format { fraction_bits: 2, bias: 16, largest: 0x7f };
pub const OCP_FP8: Format = Format { fraction_bits: 3, bias: 7, largest: 0x7e };
pub const OCP_BF8: Format = Format { fraction_bits: 2, bias: 15, largest: 0x7b };

impl Format {
    /// Its name in a mnemonic.
    pub fn name(self) -> &'static str {
        if self.fraction_bits == 3 { "fp8" } else { "bf8" }
    }

    #[inline(always)]
    fn is_fnuz(self) -> bool {
        self.largest == 0x7f
    }

    #[inline(always)]
    pub fn least_normal(self) -> f32 {
        f32::power(1 - self.bias)
    }

    /// From the low byte of `bits`.
    #[inline(always)]
    pub fn widen(self, bits: u32) -> f32 {
        let code = (bits & 0x7f) as i32;
        let binade = (code >> self.fraction_bits).max(1) - 1;
        let steps = code - (binade << self.fraction_bits);
        let magnitude = steps as f32 * f32::power(binade + 1 - self.bias - self.fraction_bits);
        let is_beyond = code as u32 > self.largest;
        let magnitude = if is_beyond { f32::INFINITY } else { magnitude };
        let value = f32::from_bits(magnitude.to_bits() | (bits & 0x80) << 24);
        let is_nan = match self.is_fnuz() {
            true => bits & 0xff == FNUZ_NAN,
            false => is_beyond & (code as u32 != OCP_INFINITY),
        };
        if is_nan { f32::INVALID } else { value }
    }

    /// Rounds to nearest even. Any source above the largest value gives NaN, or an infinity if there
    /// is one, which is the letter of AMD's guide and the harsher of its two readings.
    #[inline(always)]
    fn narrow(self, value: f32) -> u32 {
        let exponent = (value.exponent() - 127).clamp(1 - self.bias, 32);
        // Adding a number whose last place is the format's step does the rounding.
        let anchor = f32::power(exponent - self.fraction_bits + 23);
        let steps = (value.abs() + anchor).to_bits().wrapping_sub(anchor.to_bits());
        let code = steps.wrapping_add(((exponent + self.bias - 1) << self.fraction_bits) as u32);
        let sign = if code == 0 && self.is_fnuz() { 0 } else { value.to_bits() >> 24 & 0x80 };
        let beyond = match self.is_fnuz() {
            true => FNUZ_NAN,
            false => sign | if value.is_nan() { OCP_NAN } else { self.largest + 1 },
        };
        if value.abs() <= self.widen(self.largest) { code | sign } else { beyond }
    }

    #[inline(always)]
    pub fn narrow_pair(self, low: f32, high: f32) -> u16 {
        (self.narrow(high) << 8 | self.narrow(low)) as u16
    }

    #[inline(always)]
    pub fn widen_pair(self, bits: u32) -> u64 {
        u64::from(self.widen(bits >> 8).to_bits()) << 32 | u64::from(self.widen(bits).to_bits())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowing_picks_the_nearest_code_and_ties_go_to_even() {
        for (format, least, most, [last, overflow, nan], negative_zero) in [
            (FP8, -10, 240.0, [0x7f, 0x80, 0x80], 0),
            (BF8, -17, 57344.0, [0x7f, 0x80, 0x80], 0),
            (OCP_FP8, -9, 448.0, [0x7e, 0x7f, 0x7f], 0x80),
            (OCP_BF8, -16, 57344.0, [0x7b, 0x7c, 0x7f], 0x80),
        ] {
            assert_eq!((format.widen(1), format.widen(last)), (f32::power(least), most));
            for code in 0..last {
                let tie = (format.widen(code) + format.widen(code + 1)) / 2.0;
                let inputs = [format.widen(code), tie.next_down(), tie, tie.next_up()];
                let expected = [code, code, code + code % 2, code + 1];
                assert_eq!(inputs.map(|value| format.narrow(value)), expected);
                let negated =
                    expected.map(|code| if code == 0 { negative_zero } else { code | 0x80 });
                assert_eq!(inputs.map(|value| format.narrow(-value)), negated);
            }
            let inputs = [most, most.next_up(), f32::MAX, f32::INFINITY, f32::NAN];
            let expected = [last, overflow, overflow, overflow, nan];
            assert_eq!(inputs.map(|value| format.narrow(value)), expected);
        }
    }
}
