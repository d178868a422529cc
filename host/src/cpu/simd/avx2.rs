//! AVX2, with FMA and F16C.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Kernel, LANES, LINE, Vector, arithmetic};

pub(super) fn is_available() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
}

/// # Safety
/// As for [`Kernel::run`].
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) unsafe fn run(kernel: impl Kernel) {
    // SAFETY: the caller's.
    unsafe { kernel.run::<Avx2>() }
}

/// Only `run` names this type, so its methods execute only where their instructions exist.
#[derive(Clone, Copy)]
struct Avx2([__m256; 4]);

arithmetic!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps);

/// Applies `$convert` to each of four registers. `array::map` need not be inlined.
macro_rules! each {
    ($convert:expr, $registers:expr) => {{
        let [a, b, c, d] = $registers;
        // SAFETY: see `Avx2`.
        unsafe { [$convert(a), $convert(b), $convert(c), $convert(d)] }
    }};
}

impl Vector for Avx2 {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(each!(_mm256_set1_ps, [value; 4]))
    }

    #[inline(always)]
    fn from_f32(values: [f32; LANES]) -> Self {
        Self(cast(values))
    }

    #[inline(always)]
    fn from_f16(bits: [u16; LANES]) -> Self {
        Self(each!(_mm256_cvtph_ps, cast::<_, [__m128i; 4]>(bits)))
    }

    #[inline(always)]
    fn from_bf16(bits: [u16; LANES]) -> Self {
        Self(each!(widen_bf16, cast::<_, [__m128i; 4]>(bits)))
    }

    #[inline(always)]
    fn to_f32(self) -> [f32; LANES] {
        cast(self.0)
    }

    #[inline(always)]
    fn to_f16(self) -> [u16; LANES] {
        cast(each!(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, self.0))
    }

    #[inline(always)]
    fn to_bf16(self) -> [u16; LANES] {
        let [a, b, c, d] = each!(round_to_bf16, self.0);
        // SAFETY: see `Avx2`.
        cast(unsafe { [pack(a, b), pack(c, d)] })
    }

    #[inline(always)]
    fn mul_add(mut self, factor: Self, addend: Self) -> Self {
        for part in 0..4 {
            // SAFETY: see `Avx2`.
            self.0[part] = unsafe { _mm256_fmadd_ps(self.0[part], factor.0[part], addend.0[part]) };
        }
        self
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        let [a, b, c, d] = self.0;
        // SAFETY: see `Avx2`.
        unsafe { sum(_mm256_add_ps(_mm256_add_ps(a, c), _mm256_add_ps(b, d))) }
    }

    #[inline(always)]
    unsafe fn stream(to: *mut u8, line: [u8; LINE]) {
        let [low, high]: [__m256i; 2] = cast(line);
        // SAFETY: the caller's, and see `Avx2`.
        unsafe {
            _mm256_stream_si256(to.cast(), low);
            _mm256_stream_si256(to.add(LINE / 2).cast(), high);
        }
    }

    #[inline(always)]
    fn finish_streaming() {
        // SAFETY: every x86-64 processor has SSE.
        unsafe { _mm_sfence() }
    }

    #[inline(always)]
    fn prefetch(address: *const u8) {
        // SAFETY: every x86-64 processor has SSE.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn sum(eight: __m256) -> f32 {
    let four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
    let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
}

#[inline]
#[target_feature(enable = "avx2")]
fn widen_bf16(bits: __m128i) -> __m256 {
    _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits)))
}

/// The nearest bf16, in the low half of each lane.
#[inline]
#[target_feature(enable = "avx2")]
fn round_to_bf16(values: __m256) -> __m256i {
    let bits = _mm256_castps_si256(values);
    let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
    let carry = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF));
    // A carry could turn NaN into zero. Truncation keeps it, as arithmetic has made it quiet.
    let number = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_ORD_Q>(values, values));
    _mm256_srli_epi32::<16>(_mm256_add_epi32(bits, _mm256_and_si256(carry, number)))
}

/// The low halves of the lanes of `a`, then of `b`.
#[inline]
#[target_feature(enable = "avx2")]
fn pack(a: __m256i, b: __m256i) -> __m256i {
    _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(a, b))
}
