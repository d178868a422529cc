//! AVX-512, as every processor since Skylake and Zen 4 has it.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Kernel, LANES, LINE, Vector, arithmetic, avx2};

pub(super) fn is_available() -> bool {
    is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

/// # Safety
/// As for [`Kernel::run`].
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
pub(super) unsafe fn run(kernel: impl Kernel) {
    // SAFETY: the caller's.
    unsafe { kernel.run::<Avx512>() }
}

/// Only `run` names this type, so its methods execute only where their instructions exist.
#[derive(Clone, Copy)]
struct Avx512([__m512; 2]);

arithmetic!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps);

/// Applies `$convert` to both registers. `array::map` need not be inlined.
macro_rules! both {
    ($convert:expr, $registers:expr) => {{
        let [low, high] = $registers;
        // SAFETY: see `Avx512`.
        unsafe { [$convert(low), $convert(high)] }
    }};
}

/// Selects the upper half of each 32-bit lane of two registers.
const UPPER_HALVES: [u16; LANES] = {
    let (mut indices, mut lane) = ([0; LANES], 0);
    while lane < LANES {
        indices[lane] = 2 * lane as u16 + 1;
        lane += 1;
    }
    indices
};

impl Vector for Avx512 {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(both!(_mm512_set1_ps, [value; 2]))
    }

    #[inline(always)]
    fn from_f32(values: [f32; LANES]) -> Self {
        Self(cast(values))
    }

    #[inline(always)]
    fn from_f16(bits: [u16; LANES]) -> Self {
        Self(both!(_mm512_cvtph_ps, cast::<_, [__m256i; 2]>(bits)))
    }

    #[inline(always)]
    fn from_bf16(bits: [u16; LANES]) -> Self {
        Self(both!(widen_bf16, cast::<_, [__m256i; 2]>(bits)))
    }

    #[inline(always)]
    fn to_f32(self) -> [f32; LANES] {
        cast(self.0)
    }

    #[inline(always)]
    fn to_f16(self) -> [u16; LANES] {
        cast(both!(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, self.0))
    }

    #[inline(always)]
    fn to_bf16(self) -> [u16; LANES] {
        let [low, high] = both!(round_to_bf16, self.0);
        // SAFETY: see `Avx512`.
        cast(unsafe { _mm512_permutex2var_epi16(low, cast(UPPER_HALVES), high) })
    }

    #[inline(always)]
    fn mul_add(mut self, factor: Self, addend: Self) -> Self {
        for part in 0..2 {
            // SAFETY: see `Avx512`.
            self.0[part] = unsafe { _mm512_fmadd_ps(self.0[part], factor.0[part], addend.0[part]) };
        }
        self
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        // SAFETY: see `Avx512`, which implies AVX2.
        unsafe {
            let [low, high]: [__m256; 2] = cast(_mm512_add_ps(self.0[0], self.0[1]));
            avx2::sum(_mm256_add_ps(low, high))
        }
    }

    #[inline(always)]
    unsafe fn stream(to: *mut u8, line: [u8; LINE]) {
        // SAFETY: the caller's, and see `Avx512`.
        unsafe { _mm512_stream_si512(to.cast(), cast(line)) }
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
#[target_feature(enable = "avx512f")]
fn widen_bf16(bits: __m256i) -> __m512 {
    _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits)))
}

/// The nearest bf16, in the upper half of each lane.
#[inline]
#[target_feature(enable = "avx512f")]
fn round_to_bf16(values: __m512) -> __m512i {
    let bits = _mm512_castps_si512(values);
    let odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x1_0000));
    let carry = _mm512_mask_blend_epi32(odd, _mm512_set1_epi32(0x7FFF), _mm512_set1_epi32(0x8000));
    // A carry could turn NaN into zero. Truncation keeps it, as arithmetic has made it quiet.
    let number = _mm512_cmp_ps_mask::<_CMP_ORD_Q>(values, values);
    _mm512_mask_add_epi32(bits, number, bits, carry)
}
