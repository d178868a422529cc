//! Between the bits of any element type and its value.

use core::hint::select_unpredictable as select;

use super::{DataType, F32_BIAS, F32_INFINITY, F32_MAGNITUDE, F32_MANTISSA_BITS, F32_NAN, Format};

const F64_MANTISSA_BITS: u32 = 52;
const F64_BIAS: u32 = 1023;
const F64_NAN: u64 = 0x7FF8 << 48;

const E8M0_NAN: u32 = 0xFF;
/// The f32 bits of 2^-127, which is subnormal.
const E8M0_LOWEST: u32 = 1 << (F32_MANTISSA_BITS - 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// An f32 whose low `detail` bits are zero or not stored.
    Upper,
    /// The [`Format`] whose word is `detail`.
    Small,
    /// Signed if `detail` is 1.
    Integer,
    E8M0,
    Boolean,
    F64,
}

/// How a [`DataType`] is encoded, as numbers, so that a kernel which learns its types at run time
/// needs no table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codec {
    kind: Kind,
    bits: u32,
    detail: u32,
}

impl Codec {
    /// The encoding of `dtype`, which must not be s64: an f64 cannot hold its values.
    #[inline(always)]
    pub const fn of(dtype: DataType) -> Self {
        let (kind, detail) = match (dtype, dtype.small_float()) {
            (_, Some(format)) => (Kind::Small, format.to_word()),
            (DataType::F16, _) => (Kind::Small, Format::F16.to_word()),
            (DataType::F64, _) => (Kind::F64, 0),
            (DataType::E8M0, _) => (Kind::E8M0, 0),
            (DataType::Boolean, _) => (Kind::Boolean, 0),
            _ if dtype.is_integral() => (Kind::Integer, dtype.bits() - dtype.digits()),
            _ => (Kind::Upper, f32::MANTISSA_DIGITS - dtype.digits()),
        };
        Self { kind, bits: dtype.bits(), detail }
    }

    /// This codec as a kernel argument.
    pub const fn to_word(self) -> u32 {
        self.kind as u32 | self.bits << 8 | self.detail << 16
    }

    /// The inverse of [`to_word`](Self::to_word).
    #[inline(always)]
    pub const fn from_word(word: u32) -> Self {
        let kind = match word & 0xFF {
            0 => Kind::Upper,
            1 => Kind::Small,
            2 => Kind::Integer,
            3 => Kind::E8M0,
            4 => Kind::Boolean,
            _ => Kind::F64,
        };
        Self { kind, bits: (word >> 8) & 0xFF, detail: word >> 16 }
    }

    /// The same codec, for a caller that knows it to be an fp8 type's. Code for all other types
    /// then folds away.
    #[inline(always)]
    pub const fn known_fp8(self) -> Self {
        Self { kind: Kind::Small, bits: 8, detail: self.detail }
    }

    /// The format of an fp8, fp4 or f16 codec.
    #[inline(always)]
    pub const fn format(self) -> Format {
        Format::from_word(self.detail)
    }

    /// The size of a code.
    #[inline(always)]
    pub const fn bits(self) -> u32 {
        self.bits
    }

    /// Whether some values are not f32 values, which is so for f64 and s32.
    #[inline(always)]
    pub const fn is_wide(self) -> bool {
        matches!((self.kind, self.bits), (Kind::F64, _) | (Kind::Integer, 32))
    }

    /// Whether zero and the tiniest positive value can have different codes after any rounding.
    #[inline(always)]
    pub const fn singles_out_zero(self) -> bool {
        matches!(self.kind, Kind::Boolean | Kind::E8M0)
    }

    /// The value of a `code` whose unused bits are zero, in a type that is not wide.
    #[inline(always)]
    pub fn decode(self, code: u32) -> f32 {
        let unused = 32 - self.bits;
        match self.kind {
            Kind::Upper => f32::from_bits(code << unused),
            Kind::Small => self.format().decode_wide(code),
            Kind::Integer => {
                let extension = unused * self.detail;
                ((code << extension).cast_signed() >> extension) as f32
            }
            Kind::E8M0 => {
                let power = (code << F32_MANTISSA_BITS).max(E8M0_LOWEST);
                f32::from_bits(select(code == E8M0_NAN, F32_NAN, power))
            }
            Kind::Boolean | Kind::F64 => select(code == 0, 0.0, 1.0),
        }
    }

    /// The value of a code of a wide type.
    #[inline(always)]
    pub fn decode_wide(self, code: u64) -> f64 {
        if self.kind == Kind::F64 { f64::from_bits(code) } else { (code as i32).into() }
    }

    /// The code of `value`: the nearest, or with `random` bits one of its two neighbours.
    #[inline(always)]
    pub fn encode(self, value: f32, saturate: bool, random: Option<u32>) -> u64 {
        let code = match self.kind {
            Kind::Upper => round_upper(value, self.detail, saturate, random) >> (32 - self.bits),
            Kind::Small => self.format().encode_wide(value, saturate, random),
            Kind::E8M0 => round_e8m0(value, saturate, random),
            Kind::Boolean => (value.to_bits() & F32_MAGNITUDE != 0).into(),
            Kind::Integer | Kind::F64 => return self.encode_wide(value.into(), random),
        };
        code.into()
    }

    /// As [`encode`](Self::encode), to f64 or an integer.
    #[inline(always)]
    pub fn encode_wide(self, value: f64, random: Option<u32>) -> u64 {
        if self.kind == Kind::F64 {
            return select(value.is_nan(), F64_NAN, value.to_bits());
        }
        let mask = u32::MAX >> (32 - self.bits);
        let max = f64::from((mask >> self.detail).cast_signed());
        let lowest = select(self.detail == 0, 0.0, -1.0 - max);
        let clamped = select(value > max, max, select(value < lowest, lowest, value));
        (round_integer(select(value.is_nan(), 0.0, clamped), random) & mask).into()
    }
}

/// Rounds away the low `dropped` bits of an f32.
#[inline(always)]
fn round_upper(value: f32, dropped: u32, saturate: bool, random: Option<u32>) -> u32 {
    let magnitude = value.to_bits() & F32_MAGNITUDE;
    let low = (1 << dropped) - 1;
    let increment = match random {
        Some(random) => random >> 1 >> (31 - dropped),
        None => (low + ((magnitude >> dropped) & 1)) >> 1,
    };
    let limit = F32_INFINITY - u32::from(saturate & (magnitude < F32_INFINITY));
    let rounded = (magnitude + increment).min(limit) & !low;
    select(value.is_nan(), F32_NAN, rounded | (value.to_bits() ^ magnitude))
}

/// Ties go up, to the even multiple of the step.
#[inline(always)]
fn round_e8m0(value: f32, saturate: bool, random: Option<u32>) -> u32 {
    let magnitude = value.to_bits() & F32_MAGNITUDE;
    // Makes 2^-127 to 2^-126 as long as every other binade.
    let linear = magnitude.min(2 * (magnitude.max(E8M0_LOWEST) - E8M0_LOWEST));
    let increment = random.unwrap_or(1 << 31) >> (32 - F32_MANTISSA_BITS);
    let code = ((linear + increment) >> F32_MANTISSA_BITS).min(E8M0_NAN - u32::from(saturate));
    let is_nan = (magnitude >= F32_INFINITY) | (!saturate & (value.to_bits().cast_signed() <= 0));
    select(is_nan, E8M0_NAN, code)
}

/// The two's complement bits of a `value` in the range of s32.
#[inline(always)]
fn round_integer(value: f64, random: Option<u32>) -> u32 {
    /// A number whose last place is 1 whatever s32 is added to it.
    const ALIGNER: f64 = (3u64 << (F64_MANTISSA_BITS - 1)) as f64;
    let Some(random) = random else { return (value + ALIGNER).to_bits() as u32 };
    let fixed = (value.abs() * (1u64 << 32) as f64) as u64;
    let magnitude = ((fixed + u64::from(random)) >> 32) as u32;
    select(value < 0.0, magnitude.wrapping_neg(), magnitude)
}

/// How an f64 becomes an f32.
#[derive(Clone, Copy, Debug)]
pub(super) enum Narrowing {
    /// To nearest even.
    Nearest,
    /// To the odd neighbour, from which any narrower type rounds as it would from the f64.
    Odd,
    /// By these random bits. A second stochastic rounding, by other bits, stays unbiased.
    Stochastic(u32),
}

/// Rounds `value` to f32. `saturate` keeps finite values finite.
#[inline(always)]
pub(super) fn narrow_f64(value: f64, saturate: bool, narrowing: Narrowing) -> f32 {
    const LOWEST: u64 = (F64_BIAS + 1 - F32_BIAS) as u64;
    const OVERFLOW: u64 = ((F64_BIAS + F32_BIAS + 1) as u64) << F64_MANTISSA_BITS;
    let magnitude = value.abs().to_bits().min(OVERFLOW);
    let exponent = (magnitude >> F64_MANTISSA_BITS).clamp(1, LOWEST);
    // The f32's bits in the high word and what is dropped in the low, once subnormals are shifted.
    let scaled = (magnitude - ((exponent - 1) << F64_MANTISSA_BITS))
        << (32 + F32_MANTISSA_BITS - F64_MANTISSA_BITS);
    let shift = (LOWEST - exponent).min(63);
    let fixed = scaled >> shift;
    let rounded = match narrowing {
        Narrowing::Nearest => (value.abs() as f32).to_bits(),
        Narrowing::Odd => (fixed >> 32) as u32 | u32::from(fixed >> 32 << 32 << shift != scaled),
        Narrowing::Stochastic(random) => ((fixed + u64::from(random)) >> 32) as u32,
    };
    let limited = rounded.min(F32_INFINITY - u32::from(saturate & value.is_finite()));
    let sign = (value.to_bits() >> 32) as u32 & !F32_MAGNITUDE;
    f32::from_bits(select(value.is_nan(), F32_NAN, limited | sign))
}
