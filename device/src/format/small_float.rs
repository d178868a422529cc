//! Rust types for the floats of 8 bits or fewer.

use core::cmp::Ordering;
use core::fmt;
use core::marker::PhantomData;

use half::{bf16, f16};

use super::{Format, Specials};

/// Which codes of a [`SmallFloat`] are not numbers.
pub trait Convention: Copy + Default + Send + Sync + 'static {
    #[doc(hidden)]
    const SPECIALS: Specials;
}

/// The choices of [`Convention`].
pub mod convention {
    macro_rules! conventions {
        ($(#[$doc:meta] $name:ident,)*) => {$(
            #[$doc]
            #[derive(Clone, Copy, Debug, Default)]
            pub struct $name;

            impl super::Convention for $name {
                const SPECIALS: super::Specials = super::Specials::$name;
            }
        )*};
    }

    conventions! {
        /// The highest exponent holds the infinities and the NaNs.
        Ieee,
        /// No infinity; the magnitude whose bits are all ones is NaN.
        FiniteNan,
        /// No infinity; the code of negative zero is the one NaN, and the bias is one greater.
        Fnuz,
        /// Every code is a number.
        Finite,
    }
}

/// OCP e4m3: largest value 448, no infinity.
pub type F8E4M3 = SmallFloat<4, 3, convention::FiniteNan>;
/// OCP e5m2: largest finite value 57344.
pub type F8E5M2 = SmallFloat<5, 2, convention::Ieee>;
/// gfx942's e4m3: largest value 240, no infinity and no negative zero.
pub type F8E4M3Fnuz = SmallFloat<4, 3, convention::Fnuz>;
/// gfx942's e5m2: largest value 57344, no infinity and no negative zero.
pub type F8E5M2Fnuz = SmallFloat<5, 2, convention::Fnuz>;
/// IEEE-style e4m3: largest finite value 240. No tensor has this type.
pub type F8E4M3Ieee = SmallFloat<4, 3, convention::Ieee>;
/// OCP e2m1 in the low half of a byte: largest value 6. A tensor packs two to a byte.
pub type F4E2M1 = SmallFloat<2, 1, convention::Finite>;

/// A float in one byte, with a sign, `E` bits of exponent and `M` of mantissa. It compares and
/// prints as its value does.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct SmallFloat<const E: u32, const M: u32, C>(u8, PhantomData<C>);

// SAFETY: a transparent `u8`, and every byte is a valid value.
unsafe impl<const E: u32, const M: u32, C: Convention> bytemuck::Zeroable for SmallFloat<E, M, C> {}
// SAFETY: as for `Zeroable`.
unsafe impl<const E: u32, const M: u32, C: Convention> bytemuck::Pod for SmallFloat<E, M, C> {}

impl<const E: u32, const M: u32, C: Convention> SmallFloat<E, M, C> {
    #[doc(hidden)]
    #[doc(hidden)]
    pub const FORMAT: Format = Format::new(E, M, C::SPECIALS);

    /// The value with this code.
    #[inline(always)]
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits, PhantomData)
    }

    /// The code.
    #[inline(always)]
    pub const fn to_bits(self) -> u8 {
        self.0
    }

    /// Rounds to nearest even, and clamps finite values to the largest. Infinity stays infinity if
    /// the format has one, else becomes NaN if it has one, else the largest value.
    #[inline(always)]
    pub fn from_f32(value: f32) -> Self {
        Self::from_f32_with(value, true, None)
    }

    /// Without `saturate`, overflow goes the way of infinity. With uniform `random` bits, rounding
    /// is stochastic and unbiased.
    #[inline(always)]
    pub fn from_f32_with(value: f32, saturate: bool, random: Option<u32>) -> Self {
        Self::from_bits(match random {
            Some(random) => Self::FORMAT.encode_stochastic(value, saturate, random),
            None => Self::FORMAT.encode(value, saturate),
        })
    }

    /// Rounds as [`from_f32`](Self::from_f32) does.
    #[inline(always)]
    pub fn from_f16(value: f16) -> Self {
        Self::from_f32(value.to_f32())
    }

    /// Rounds as [`from_f32`](Self::from_f32) does.
    #[inline(always)]
    pub fn from_bf16(value: bf16) -> Self {
        Self::from_f32(value.to_f32())
    }

    /// The exact value.
    #[inline(always)]
    pub fn to_f32(self) -> f32 {
        Self::FORMAT.decode(self.0)
    }

    /// The value, which is exact for every named format.
    #[inline(always)]
    pub fn to_f16(self) -> f16 {
        f16::from_f32(self.to_f32())
    }

    /// The exact value.
    #[inline(always)]
    pub fn to_bf16(self) -> bf16 {
        bf16::from_f32(self.to_f32())
    }
}

impl<const E: u32, const M: u32, C: Convention> From<SmallFloat<E, M, C>> for f32 {
    #[inline(always)]
    fn from(value: SmallFloat<E, M, C>) -> Self {
        value.to_f32()
    }
}

impl<const E: u32, const M: u32, C: Convention> PartialEq for SmallFloat<E, M, C> {
    fn eq(&self, other: &Self) -> bool {
        self.to_f32() == other.to_f32()
    }
}

impl<const E: u32, const M: u32, C: Convention> PartialOrd for SmallFloat<E, M, C> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.to_f32().partial_cmp(&other.to_f32())
    }
}

impl<const E: u32, const M: u32, C: Convention> fmt::Debug for SmallFloat<E, M, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_f32(), f)
    }
}

impl<const E: u32, const M: u32, C: Convention> fmt::Display for SmallFloat<E, M, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.to_f32(), f)
    }
}
