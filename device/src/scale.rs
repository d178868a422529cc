//! From a block's largest magnitude to its scale. Every device runs this code.

use core::hint::select_unpredictable as select;

use crate::format::{Codec, DataType};
use crate::target::Target;

const MANTISSA_BITS: u32 = 23;
const MANTISSA: u32 = (1 << MANTISSA_BITS) - 1;
const INFINITY: u32 = f32::INFINITY.to_bits();
const LARGEST_POWER: u32 = 254;
const NAN_POWER: u32 = 255;

/// How a block's largest magnitude becomes an E8M0 scale, which is a power of two. Q is the largest
/// code, and `emax` is `floor(log2 Q)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleRule {
    /// `2^(floor(log2 peak) - emax)`, as in OCP's specification. It can clip the peak.
    Floor,
    /// The least power of two that is `peak / Q` or more, as in cuBLAS. It never clips.
    #[default]
    RoundUp,
    /// As [`Self::Floor`], once the peak is rounded to the codes' precision, with ties up.
    Even,
}

/// A type of scale, and the way to one of them from the bits of a peak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scaler(pub u32);

impl Scaler {
    /// `peak / Q`, as f32.
    pub const F32: Self = Self(0);
    /// The peak itself, as f32, for a later launch to go on from.
    pub const PEAK: Self = Self(1 << 24);
    const BF16: Self = Self(1 << 25);
    const F16: Self = Self(1 << 26);
    /// Its low bits are what the rule adds to a peak before it takes the exponent.
    const POWER: Self = Self(1 << 27);
    const ROUNDS_UP: Self = Self(1 << 28);

    /// For scales of type `scale`, and `codes` whose largest is `max`.
    pub const fn new(scale: DataType, rule: ScaleRule, codes: DataType, max: f32) -> Self {
        match (scale, rule) {
            (DataType::E8M0, ScaleRule::Floor) => Self::POWER,
            (DataType::E8M0, ScaleRule::RoundUp) => {
                Self(Self::POWER.0 | Self::ROUNDS_UP.0 | !max.to_bits() & MANTISSA)
            }
            (DataType::E8M0, ScaleRule::Even) => {
                Self(Self::POWER.0 | 1 << (MANTISSA_BITS - codes.digits()))
            }
            (DataType::Bf16, _) => Self::BF16,
            (DataType::F16, _) => Self::F16,
            _ => Self::F32,
        }
    }

    /// The same scaler, for a caller that knows it to be E8M0's. Other types' code then folds away.
    #[inline(always)]
    pub const fn known_power(self) -> Self {
        Self(self.0 & (MANTISSA | Self::ROUNDS_UP.0) | Self::POWER.0)
    }

    #[inline(always)]
    const fn is(self, kind: Self) -> bool {
        self.0 & kind.0 != 0
    }

    /// Whether the scales are E8M0.
    #[inline(always)]
    pub const fn is_power(self) -> bool {
        self.is(Self::POWER)
    }

    /// The size of a scale.
    #[inline(always)]
    pub const fn bytes(self) -> u32 {
        match (self.is_power(), self.is(Self(Self::BF16.0 | Self::F16.0))) {
            (true, _) => 1,
            (_, true) => 2,
            _ => 4,
        }
    }

    /// The code of the scale for the bits of a `peak`, where Q is `max`.
    #[inline(always)]
    pub fn code(self, peak: u32, max: f32) -> u32 {
        if self.is_power() {
            let exponent = (peak + (self.0 & MANTISSA)) >> MANTISSA_BITS;
            let power = exponent.saturating_sub((max.to_bits() >> MANTISSA_BITS) - 127);
            let is_largest = self.is(Self::ROUNDS_UP) & (peak == INFINITY);
            let power = select(is_largest, LARGEST_POWER, power.min(LARGEST_POWER));
            return select(peak > INFINITY, NAN_POWER, power);
        }
        let scale = (f32::from_bits(peak) / max).max(f32::MIN_POSITIVE);
        let scale = select(peak < INFINITY, scale, f32::NAN);
        if self == Self::F32 {
            scale.to_bits()
        } else if self.is(Self::PEAK) {
            peak
        } else if self.is(Self::BF16) {
            narrowed(scale, const { Codec::of(DataType::Bf16) }, f32::MIN_POSITIVE)
        } else {
            narrowed(scale, const { Codec::of(DataType::F16) }, 1.0 / 16384.0)
        }
    }

    /// The scale that has this `code`.
    #[inline(always)]
    pub fn value(self, code: u32) -> f32 {
        if self.is_power() {
            const { Codec::of(DataType::E8M0) }.decode(code)
        } else if self.is(Self::F16) {
            const { Codec::of(DataType::F16) }.decode(code)
        } else {
            f32::from_bits(if self.is(Self::BF16) { code << 16 } else { code })
        }
    }

    /// The reciprocal of the E8M0 scale that has this `code`, unless that is NaN.
    #[inline(always)]
    pub fn inverse_power(code: u32) -> f32 {
        let power = LARGEST_POWER.wrapping_sub(code) << MANTISSA_BITS;
        f32::from_bits(power.max(1 << (MANTISSA_BITS - 1)))
    }
}

/// The code of the nearest value to `scale` that is `least` or more, or of NaN if that overflows.
#[inline(always)]
fn narrowed(scale: f32, codec: Codec, least: f32) -> u32 {
    let code = codec.encode(select(scale < least, least, scale), false, None);
    let overflows = code == codec.encode(f32::INFINITY, false, None);
    select(overflows, codec.encode(f32::NAN, false, None), code) as u32
}

/// A type of code, as a target sees it: s8 unless it has one of these flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codes(pub u32);

impl Codes {
    /// e2m1.
    pub const FP4: Self = Self(1);
    /// The target's native e4m3, but for the following.
    pub const FP8: Self = Self(2);
    /// e5m2.
    pub const E5M2: Self = Self(4);
    /// FNUZ on a target whose hardware is OCP, or the other way round.
    pub const FOREIGN: Self = Self(8);

    /// The flags of `dtype` on `target`.
    pub const fn of(dtype: DataType, target: Target) -> Self {
        let Some(format) = dtype.small_float() else { return Self(0) };
        if dtype.bits() == 4 {
            return Self::FP4;
        }
        let is_foreign =
            format.is_fnuz() != Codec::of(target.spec().native_fp8[0]).format().is_fnuz();
        let is_e5m2 = format.mantissa_bits() == 2;
        Self(Self::FP8.0 | (Self::E5M2.0 * is_e5m2 as u32) | (Self::FOREIGN.0 * is_foreign as u32))
    }

    /// Whether it has `flag`.
    #[inline(always)]
    pub const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }
}
