//! The one implementation of floats of 8 bits or fewer.
//!
//! Nothing here branches on a value or reads a table. A constant [`Format`] folds away, and a
//! wave-uniform one costs only scalar instructions.

use core::hint::select_unpredictable as select;

use super::{F32_BIAS, F32_INFINITY, F32_MAGNITUDE, F32_MANTISSA_BITS, F32_NAN};

/// Which codes of a format are not numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// The highest exponent holds the infinities and the NaNs.
    Ieee = 1,
    /// No infinity; the magnitude whose bits are all ones is NaN.
    FiniteNan = 2,
    /// No infinity; the code of negative zero is the one NaN, and the bias is one greater.
    Fnuz = 4,
    /// Every code is a number.
    Finite = 8,
}

/// A signed float of at most 8 bits with subnormals. Its codes lie in the low bits of a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
    /// The bit of its [`Specials`]. A `match` on them would compile to branches and tables.
    specials: u32,
}

impl Format {
    /// OCP e4m3.
    pub const E4M3: Self = Self::new(4, 3, Specials::FiniteNan);
    /// OCP e5m2.
    pub const E5M2: Self = Self::new(5, 2, Specials::Ieee);
    /// gfx942's e4m3.
    pub const E4M3_FNUZ: Self = Self::new(4, 3, Specials::Fnuz);
    /// gfx942's e5m2.
    pub const E5M2_FNUZ: Self = Self::new(5, 2, Specials::Fnuz);
    /// e4m3 with infinities.
    pub const E4M3_IEEE: Self = Self::new(4, 3, Specials::Ieee);
    /// OCP e2m1.
    pub const E2M1: Self = Self::new(2, 1, Specials::Finite);
    /// IEEE binary16 follows the same rules, through the methods that take wider codes.
    pub(super) const F16: Self =
        Self { exponent_bits: 5, mantissa_bits: 10, specials: Specials::Ieee as u32 };

    /// Describes a format. Call it in a constant, where an impossible one fails to compile.
    pub const fn new(exponent_bits: u32, mantissa_bits: u32, specials: Specials) -> Self {
        assert!(exponent_bits >= 2 && mantissa_bits >= 1 && exponent_bits + mantissa_bits <= 7);
        Self { exponent_bits, mantissa_bits, specials: specials as u32 }
    }

    /// This format as a kernel argument, which is never 0.
    pub const fn to_word(self) -> u32 {
        self.exponent_bits | self.mantissa_bits << 3 | self.specials << 7
    }

    /// The inverse of [`to_word`](Self::to_word).
    #[inline(always)]
    pub const fn from_word(word: u32) -> Self {
        Self { exponent_bits: word & 7, mantissa_bits: (word >> 3) & 15, specials: word >> 7 }
    }

    /// The bits of mantissa that are stored.
    #[inline(always)]
    pub const fn mantissa_bits(self) -> u32 {
        self.mantissa_bits
    }

    /// What is subtracted from the exponent field.
    #[inline(always)]
    pub const fn bias(self) -> u32 {
        (1 << self.exponent_bits) / 2 - 1 + self.is(Specials::Fnuz)
    }

    /// The largest finite value.
    #[inline(always)]
    pub const fn max(self) -> f32 {
        f32::from_bits(self.widened(self.max_code()))
    }

    /// The smallest positive normal value.
    #[inline(always)]
    pub const fn min_positive(self) -> f32 {
        f32::from_bits((F32_BIAS + 1 - self.bias()) << F32_MANTISSA_BITS)
    }

    /// The code that every NaN result has; 0 if the format has no NaN.
    #[inline(always)]
    pub const fn nan(self) -> u8 {
        self.nan_code() as u8
    }

    /// The code nearest to `value`, with ties to even.
    ///
    /// `saturate` clamps finite values to ±[`max`](Self::max). What is still too large, infinity
    /// included, becomes infinity if the format has one, else NaN if it has one, else ±max.
    #[inline(always)]
    pub fn encode(self, value: f32, saturate: bool) -> u8 {
        self.encode_wide(value, saturate, None) as u8
    }

    /// As [`encode`](Self::encode), but rounds away from zero with the probability that makes the
    /// result unbiased, if `random` is uniform.
    #[inline(always)]
    pub fn encode_stochastic(self, value: f32, saturate: bool, random: u32) -> u8 {
        self.encode_wide(value, saturate, Some(random)) as u8
    }

    /// [`encode`](Self::encode) in fewer instructions, for a value within ±[`max`](Self::max).
    #[inline(always)]
    pub fn encode_in_range(self, value: f32) -> u8 {
        self.signed(value, self.nearest(value.to_bits() & F32_MAGNITUDE)) as u8
    }

    /// The value of `code`, whose unused high bits are ignored. A NaN is always the same one.
    #[inline(always)]
    pub fn decode(self, code: u8) -> f32 {
        self.decode_wide(code.into())
    }

    #[inline(always)]
    pub(super) fn encode_wide(self, value: f32, saturate: bool, random: Option<u32>) -> u32 {
        let limited = self.limited(value, saturate);
        let magnitude = match random {
            Some(random) => self.stochastic(limited, random),
            None => self.nearest(limited),
        };
        let is_nan = value.is_nan() | (magnitude >= self.first_nan());
        select(is_nan, self.nan_code(), self.signed(value, magnitude))
    }

    #[inline(always)]
    pub(super) fn decode_wide(self, code: u32) -> f32 {
        let code = code & (2 * self.sign_bit() - 1);
        let magnitude = code & (self.sign_bit() - 1);
        let normal = f32::from_bits(self.widened(magnitude));
        // This takes away the leading one that a subnormal lacks, and exceeds any normal value.
        let subnormal = normal + normal - self.min_positive();
        let finite = normal.to_bits().min(subnormal.to_bits());
        let bits = select(magnitude > self.max_code(), F32_INFINITY, finite);
        let sign = (code ^ magnitude) << (31 - self.magnitude_bits());
        let is_nan = (magnitude >= self.first_nan()) | (self.is_fnuz() & (code == self.sign_bit()));
        f32::from_bits(select(is_nan, F32_NAN, bits | sign))
    }

    /// Whether the code of negative zero is NaN.
    #[inline(always)]
    pub const fn is_fnuz(self) -> bool {
        self.is(Specials::Fnuz) != 0
    }

    /// 1 or 0.
    #[inline(always)]
    const fn is(self, specials: Specials) -> u32 {
        (self.specials / specials as u32) & 1
    }

    #[inline(always)]
    const fn magnitude_bits(self) -> u32 {
        self.exponent_bits + self.mantissa_bits
    }

    #[inline(always)]
    const fn sign_bit(self) -> u32 {
        1 << self.magnitude_bits()
    }

    #[inline(always)]
    const fn nan_code(self) -> u32 {
        let quiet = self.is(Specials::Ieee) << self.mantissa_bits >> 1;
        (self.max_code() + 1 + quiet) * (1 - self.is(Specials::Finite))
    }

    /// The code of [`max`](Self::max).
    #[inline(always)]
    pub const fn max_code(self) -> u32 {
        let reserved =
            (self.is(Specials::Ieee) << self.mantissa_bits) + self.is(Specials::FiniteNan);
        self.sign_bit() - 1 - reserved
    }

    /// The magnitudes from here up are NaN.
    #[inline(always)]
    const fn first_nan(self) -> u32 {
        self.max_code() + 1 + self.is(Specials::Ieee)
    }

    /// The f32 bits of a magnitude that is taken as normal.
    #[inline(always)]
    const fn widened(self, magnitude: u32) -> u32 {
        (magnitude << (F32_MANTISSA_BITS - self.mantissa_bits))
            + ((F32_BIAS - self.bias()) << F32_MANTISSA_BITS)
    }

    /// The bits of `|value|`, clamped to the largest value or, where it is to overflow, to one step
    /// past that: the code there is infinity or NaN in every format that has either.
    #[inline(always)]
    fn limited(self, value: f32, saturate: bool) -> u32 {
        let magnitude = value.to_bits() & F32_MAGNITUDE;
        let max = self.widened(self.max_code());
        let past = self.widened(self.max_code() + 1 - self.is(Specials::Finite));
        select(magnitude >= F32_INFINITY, past, magnitude.min(select(saturate, max, past)))
    }

    #[inline(always)]
    fn nearest(self, magnitude: u32) -> u32 {
        let dropped = F32_MANTISSA_BITS - self.mantissa_bits;
        let lowest = self.min_positive().to_bits();
        let binade = (magnitude & F32_INFINITY).max(lowest);
        // The last place of this power of two is the format's step, so the addition rounds.
        let aligner = binade.wrapping_add(dropped << F32_MANTISSA_BITS);
        let sum = f32::from_bits(magnitude) + f32::from_bits(aligner);
        sum.to_bits().wrapping_sub(aligner).wrapping_add((binade - lowest) >> dropped)
    }

    #[inline(always)]
    fn signed(self, value: f32, magnitude: u32) -> u32 {
        let code = magnitude | (value.to_bits() >> 31) << self.magnitude_bits();
        select(magnitude < self.is(Specials::Fnuz), 0, code)
    }

    /// Rounds up if `random` and the first 32 bits that are dropped carry.
    #[inline(always)]
    fn stochastic(self, magnitude: u32, random: u32) -> u32 {
        let lowest = F32_BIAS + 1 - self.bias();
        // A subnormal result keeps just the significand; a normal one also its exponent, rebiased.
        let exponent = (magnitude >> F32_MANTISSA_BITS).max(1).min(lowest);
        let scaled = magnitude - ((exponent - 1) << F32_MANTISSA_BITS);
        let dropped = (F32_MANTISSA_BITS - self.mantissa_bits + lowest - exponent).min(63);
        ((((u64::from(scaled) << 32) >> dropped) + u64::from(random)) >> 32) as u32
    }
}
