//! The element types that a tensor can have.

use super::Format;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
#[non_exhaustive]
pub enum DataType {
    /// IEEE binary64.
    F64,
    /// IEEE binary32.
    F32,
    /// An `f32` with 10 bits of mantissa, stored in 32 bits.
    Tf32,
    /// IEEE binary16.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// OCP e4m3: largest value 448, no infinity.
    F8E4M3,
    /// OCP e5m2: largest finite value 57344.
    F8E5M2,
    /// gfx942's e4m3: largest value 240, no infinity and no negative zero.
    F8E4M3Fnuz,
    /// gfx942's e5m2: largest value 57344, no infinity and no negative zero.
    F8E5M2Fnuz,
    /// OCP e2m1: largest value 6, no infinity and no NaN.
    F4E2M1,
    /// A power of two from 2^-127 to 2^127, or NaN.
    E8M0,
    /// Signed 32-bit integer.
    S32,
    /// Signed 8-bit integer.
    S8,
    /// Unsigned 8-bit integer.
    U8,
    /// Signed 4-bit integer.
    S4,
    /// Unsigned 4-bit integer.
    U4,
    /// One byte, 0 or 1.
    Boolean,
    /// Signed 64-bit integer, for the indices and labels of your own kernels. No built-in
    /// operation takes it.
    S64,
}

impl DataType {
    /// Every type.
    pub const ALL: &'static [Self] = &[
        Self::F64,
        Self::F32,
        Self::Tf32,
        Self::F16,
        Self::Bf16,
        Self::F8E4M3,
        Self::F8E5M2,
        Self::F8E4M3Fnuz,
        Self::F8E5M2Fnuz,
        Self::F4E2M1,
        Self::E8M0,
        Self::S32,
        Self::S8,
        Self::U8,
        Self::S4,
        Self::U4,
        Self::Boolean,
        Self::S64,
    ];

    /// The size of one element in bits.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub const fn bits(self) -> u32 {
        match self {
            Self::F64 | Self::S64 => 64,
            Self::F32 | Self::Tf32 | Self::S32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::F4E2M1 | Self::S4 | Self::U4 => 4,
            Self::F8E4M3 | Self::F8E5M2 | Self::F8E4M3Fnuz | Self::F8E5M2Fnuz => 8,
            Self::E8M0 | Self::S8 | Self::U8 | Self::Boolean => 8,
        }
    }

    /// The bytes that `elements` take, or none if that overflows. The 4-bit types pack two to a
    /// byte, low half first.
    pub fn elements_to_bytes(self, elements: usize) -> Option<usize> {
        (elements as u128 * u128::from(self.bits())).div_ceil(8).try_into().ok()
    }

    /// The whole elements that fit in `bytes`, or none if that overflows.
    pub fn bytes_to_elements(self, bytes: usize) -> Option<usize> {
        (bytes as u128 * 8 / u128::from(self.bits())).try_into().ok()
    }

    /// Whether this is one of the integer types, which boolean is not.
    pub const fn is_integral(self) -> bool {
        matches!(self, Self::S64 | Self::S32 | Self::S8 | Self::U8 | Self::S4 | Self::U4)
    }

    /// The binary digits of precision: a float's mantissa with its leading one, or an integer's
    /// bits without its sign.
    pub const fn digits(self) -> u32 {
        match self {
            Self::F64 => 53,
            Self::F32 => 24,
            Self::Tf32 | Self::F16 => 11,
            Self::Bf16 => 8,
            Self::S64 | Self::S32 | Self::S8 | Self::S4 => self.bits() - 1,
            Self::U8 | Self::U4 => self.bits(),
            Self::F8E4M3 | Self::F8E4M3Fnuz => 4,
            Self::F8E5M2 | Self::F8E5M2Fnuz => 3,
            Self::F4E2M1 => 2,
            Self::E8M0 | Self::Boolean => 1,
        }
    }

    /// The largest finite value. For s64 it is the largest that an f64 holds, 2^63 - 1024.
    pub const fn max(self) -> f64 {
        match self {
            Self::F64 => f64::MAX,
            Self::F32 | Self::Tf32 | Self::Bf16 | Self::E8M0 => {
                let dropped = 24 - self.digits();
                f32::from_bits(f32::MAX.to_bits() >> dropped << dropped) as f64
            }
            Self::F16 => 65504.0,
            Self::S64 => (i64::MAX as f64).next_down(),
            _ => match self.small_float() {
                Some(format) => format.max() as f64,
                None => ((1u32 << self.digits()) - 1) as f64,
            },
        }
    }

    /// The largest f32 that is not above [`max`](Self::max), and so converts without overflow.
    /// For s32 it is 2147483520, since `i32::MAX` rounds up to 2^31.
    pub const fn max_f32(self) -> f32 {
        let nearest = self.max() as f32;
        if nearest as f64 > self.max() { nearest.next_down() } else { nearest }
    }

    /// A float's smallest positive normal value, or an integer's lowest, as in C++'s
    /// `numeric_limits`.
    pub const fn min(self) -> f64 {
        match self {
            Self::F64 => f64::MIN_POSITIVE,
            Self::F32 | Self::Tf32 | Self::Bf16 => f32::MIN_POSITIVE as f64,
            Self::F16 => 1.0 / 16384.0,
            _ => match self.small_float() {
                Some(format) => format.min_positive() as f64,
                None => self.lowest(),
            },
        }
    }

    /// The finite value that no other is below.
    pub const fn lowest(self) -> f64 {
        match self {
            Self::U8 | Self::U4 | Self::Boolean => 0.0,
            Self::S32 | Self::S8 | Self::S4 => -self.max() - 1.0,
            Self::S64 => i64::MIN as f64,
            Self::E8M0 => 1.0 / self.max(),
            _ => -self.max(),
        }
    }

    /// The type in which oneDNN sums elements of this type for a result of type `destination`;
    /// none if either is s64 or both are e8m0 or boolean, which are never summed.
    pub fn accumulator(self, destination: Self) -> Option<Self> {
        let either = |test: fn(Self) -> bool| test(self) || test(destination);
        let fits_f32 = |dtype: Self| {
            !dtype.is_integral() && !matches!(dtype, Self::F64 | Self::E8M0 | Self::Boolean)
        };
        if either(|dtype| dtype == Self::S64) {
            None
        } else if self.is_integral() && self != Self::S32 {
            Some(Self::S32)
        } else if either(fits_f32) {
            Some(Self::F32)
        } else if either(|dtype| dtype == Self::F64) {
            Some(Self::F64)
        } else {
            either(Self::is_integral).then_some(Self::S32)
        }
    }

    /// The format of an fp8 or fp4 type.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn small_float(self) -> Option<Format> {
        match self {
            Self::F8E4M3 => Some(Format::E4M3),
            Self::F8E5M2 => Some(Format::E5M2),
            Self::F8E4M3Fnuz => Some(Format::E4M3_FNUZ),
            Self::F8E5M2Fnuz => Some(Format::E5M2_FNUZ),
            Self::F4E2M1 => Some(Format::E2M1),
            _ => None,
        }
    }
}
