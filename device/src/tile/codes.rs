//! The codes of a vector of values, given their scale.

use core::intrinsics::simd::simd_fma;
use core::simd::{f32x4, f32x8, u32x4};

use super::moments::Division;
use super::vector::{self, NATIVE_IS_FNUZ, Packed, Vector};
use super::{Code, Shape};
use crate::arch::{self, TARGET};
use crate::format::Format;
use crate::scale::Codes;

/// Adding 1.5 * 2^23 leaves a small number's nearest integer in the low bits.
const ROUND_TO_INTEGER: f32 = 12_582_912.0;

/// More than the four roundings between a peak and its scaled value can add.
const FOUR_ULPS_LESS: f32 = 1.0 - 4.0 * f32::EPSILON;

const TWO_TO_64: f32 = (1u128 << 64) as f32;

/// The e4m3 and e5m2 forms that the hardware lacks.
const FOREIGN: [Format; 2] = if NATIVE_IS_FNUZ {
    [Format::E4M3, Format::E5M2]
} else {
    [Format::E4M3_FNUZ, Format::E5M2_FNUZ]
};

/// The type of the codes, s8 unless `is_fp8` or `is_fp4`, and how they are computed.
#[derive(Clone, Copy)]
pub(crate) struct Coding {
    pub(crate) is_fp4: bool,
    pub(crate) is_fp8: bool,
    pub(crate) is_e5m2: bool,
    /// FNUZ on a target whose hardware is OCP, or the other way round.
    pub(crate) is_foreign: bool,
    /// The largest quantised magnitude, Q.
    pub(crate) max: f32,
    /// Whether Q is known, at compile time, to be the type's largest value.
    pub(crate) is_full: bool,
    pub(crate) division: Division,
}

impl Coding {
    /// For `codes` up to `max`.
    #[inline(always)]
    pub(crate) const fn new(codes: Codes, max: f32, division: Division) -> Self {
        Self {
            is_fp4: codes.has(Codes::FP4),
            is_fp8: codes.has(Codes::FP8),
            is_e5m2: codes.has(Codes::E5M2),
            is_foreign: codes.has(Codes::FOREIGN),
            max,
            is_full: false,
            division,
        }
    }

    pub(super) const fn of<T: Code>() -> Self {
        Self::new(Codes::of(T::DTYPE, TARGET), T::DTYPE.max_f32(), Division { is_fast: true })
    }

    /// Whether a value past Q gets Q's code with no further limit.
    #[inline(always)]
    pub(super) fn saturates(self) -> bool {
        self.is_full && (self.is_fp4 || self.is_fp8 && !self.is_foreign && arch::FP8_SATURATES)
    }

    /// By the hardware's reciprocal, the f32 scale for the bits of a peak, and the factor that stands
    /// in for dividing by it.
    #[inline(always)]
    pub(super) fn fast_scale(self, peak: u32) -> [f32; 2] {
        let scale = Division { is_fast: true }.divide(f32::from_bits(peak), self.max);
        let is_finite = peak < f32::INFINITY.to_bits();
        let scale = if is_finite { scale.max(f32::MIN_POSITIVE) } else { f32::NAN };
        let factor = arch::recip(scale);
        // Rounding may carry the peak just past Q, where AMD's guide allows fp8 to become NaN.
        let overshoots = f32::from_bits(peak) * factor > self.max;
        [scale, if overshoots { factor * FOUR_ULPS_LESS } else { factor }]
    }

    /// Limits `scaled` to ±Q. Where `probe` is NaN, it becomes NaN for fp8 and otherwise 0.
    #[inline(always)]
    pub(super) fn limited<S: Shape>(self, mut scaled: Vector, probe: Vector) -> Vector {
        let nan = if self.is_fp8 { f32::NAN } else { 0.0 };
        unrolled!(at below S::LEN => {
            scaled[at] = if probe[at].is_nan() { nan } else { arch::limited(scaled[at], self.max) };
        });
        scaled
    }

    /// The codes of `scaled` values, which are within ±Q unless it saturates or, for fp8, NaN.
    #[inline(always)]
    pub(super) fn codes<S: Shape>(self, scaled: Vector) -> Packed {
        let low_bytes = |four: [f32; 4]| arch::pack_low_bytes(four.map(f32::to_bits));
        if self.is_foreign {
            let (format, nan) = (if self.is_e5m2 { FOREIGN[1] } else { FOREIGN[0] }, self.nans());
            let code = move |value: f32| {
                f32::from_bits(if value.is_nan() {
                    nan
                } else {
                    format.encode_in_range(value).into()
                })
            };
            vector::pack_bytes::<S>(vector::map::<S>(scaled, code), low_bytes)
        } else if self.is_e5m2 {
            vector::pack_bytes::<S>(scaled, |four| arch::pack_fp8(four, true))
        } else if self.is_fp8 {
            vector::pack_bytes::<S>(scaled, |four| arch::pack_fp8(four, false))
        } else {
            vector::pack_bytes::<S>(scaled, move |four| {
                low_bytes((f32x4::from_array(four) + f32x4::splat(ROUND_TO_INTEGER)).to_array())
            })
        }
    }

    /// A word of the codes that a NaN gets.
    #[inline(always)]
    pub(super) fn nans(self) -> u32 {
        match (self.is_fp8, self.is_foreign != NATIVE_IS_FNUZ) {
            (false, _) => 0,
            (_, true) => 0x8080_8080,
            _ => 0x7f7f_7f7f,
        }
    }
}

/// The fp4 codes of `scaled` values, which saturate.
///
/// A magnitude's code is the least of three lines, and adding a large number rounds each to even.
#[inline(always)]
pub(super) fn fp4_codes<S: Shape>(scaled: Vector) -> Packed {
    use core::intrinsics::fmaf32;

    const BASE: f32 = 8_388_608.0;
    let mut word = 0u32;
    unrolled!(at below S::LEN => {
        let size = arch::magnitude(scaled[at]);
        // From 0 at 2 to 1 at 6.
        let top = arch::within_unit(fmaf32(size, 0.25, -0.5));
        let lines = [fmaf32(size, 2.0, BASE), size + (BASE + 2.0), fmaf32(top, 2.0, BASE + 5.0)];
        let code = lines[0].to_bits().min(lines[1].to_bits()).min(lines[2].to_bits());
        word = word.wrapping_add(code.wrapping_sub(BASE.to_bits()) << (4 * at));
    });
    let signs = move |first: usize| {
        let top = move |at: usize| {
            arch::pick_bytes(scaled[at].to_bits(), scaled[at + 2].to_bits(), [3, 7, 3, 7])
        };
        arch::pick_bytes(top(first), top(first + S::LEN - 4), [0, 1, 4, 5]) & 0x8080_8080
    };
    [u32x4::from_array([word | signs(0) >> 4 | signs(1), 0, 0, 0]), u32x4::splat(0)]
}

/// `values / scale` as IEEE division gives it, wherever that is finite and a code's worth. Then a
/// first estimate, which serves elsewhere.
///
/// A correctly rounded reciprocal and one step of correction are exact, unless the remainder
/// underflows. The signs are such that a zero keeps its own.
#[inline(always)]
pub(super) fn quotients<S: Shape>(mut values: Vector, mut scale: f32) -> [Vector; 2] {
    if !(1.0 / TWO_TO_64..=TWO_TO_64).contains(&scale) {
        let shift = if scale.abs() < 1.0 { TWO_TO_64 } else { 1.0 / TWO_TO_64 }.copysign(scale);
        (values, scale) = (vector::times::<S>(values, shift), scale * shift);
    }
    let inverse = 1.0 / scale;
    let estimate = vector::times::<S>(values, inverse);
    let [x, q] = [values, estimate].map(f32x8::from_array);
    // SAFETY: the operands are vectors of floats.
    let exact =
        unsafe { simd_fma(simd_fma(q, f32x8::splat(scale), -x), f32x8::splat(-inverse), q) };
    [exact.to_array(), estimate]
}
