//! AVX-512, as every processor since Skylake and Zen 4 has it.

use std::arch::x86_64::*;
use std::ops::{Add, Mul, Sub};

use bytemuck::cast;

use super::{Kernel, LANES, LINE, Square, Vector, arithmetic, avx2};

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
    unsafe { kernel.run::<Avx512<false>>() }
}

/// Only `run` names this type, so its methods execute only where their instructions exist.
///
/// The registers hold lanes 0 to 15 and 16 to 31 or, if `SPLIT`, the even lanes and the odd ones.
/// That is how bf16 widens and narrows without moving between lanes.
#[derive(Clone, Copy)]
struct Avx512<const SPLIT: bool>([__m512; 2]);

arithmetic!(Avx512<false>: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps);
arithmetic!(Avx512<true>: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps);

/// Applies `$convert` to both registers. `array::map` need not be inlined.
macro_rules! both {
    ($convert:expr, $registers:expr) => {{
        let [low, high] = $registers;
        // SAFETY: see `Avx512`.
        unsafe { [$convert(low), $convert(high)] }
    }};
}

impl<const SPLIT: bool> Avx512<SPLIT> {
    #[inline(always)]
    fn from_ordered(registers: [__m512; 2]) -> Self {
        // SAFETY: see `Avx512`.
        Self(if SPLIT { unsafe { split(registers) } } else { registers })
    }

    #[inline(always)]
    fn ordered(self) -> [__m512; 2] {
        // SAFETY: see `Avx512`.
        if SPLIT { unsafe { interleave(self.0) } } else { self.0 }
    }
}

impl<const SPLIT: bool> Vector for Avx512<SPLIT>
where
    Self: Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>,
{
    type ForBf16 = Avx512<true>;

    const IN_REGISTERS: usize = 4;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(both!(_mm512_set1_ps, [value; 2]))
    }

    #[inline(always)]
    fn from_f32(values: [f32; LANES]) -> Self {
        Self::from_ordered(cast(values))
    }

    #[inline(always)]
    fn from_f16(bits: [u16; LANES]) -> Self {
        Self::from_ordered(both!(_mm512_cvtph_ps, cast::<_, [__m256i; 2]>(bits)))
    }

    #[inline(always)]
    fn from_bf16(bits: [u16; LANES]) -> Self {
        // SAFETY: see `Avx512`.
        let registers = unsafe { widen_bf16(cast(bits)) };
        // SAFETY: see `Avx512`.
        Self(if SPLIT { registers } else { unsafe { interleave(registers) } })
    }

    #[inline(always)]
    fn to_f32(self) -> [f32; LANES] {
        cast(self.ordered())
    }

    #[inline(always)]
    fn to_f16(self) -> [u16; LANES] {
        cast(both!(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, self.ordered()))
    }

    #[inline(always)]
    fn to_bf16(self) -> [u16; LANES] {
        // SAFETY: see `Avx512`.
        cast(unsafe { narrow_bf16(if SPLIT { self.0 } else { split(self.0) }) })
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
            let [low, high] = self.ordered();
            let [low, high]: [__m256; 2] = cast(_mm512_add_ps(low, high));
            avx2::sum(_mm256_add_ps(low, high))
        }
    }

    #[inline(always)]
    unsafe fn read_part(from: *const u8, bytes: usize) -> [u8; LINE] {
        // SAFETY: the caller's, as masked bytes are not accessed, and see `Avx512`.
        cast(unsafe { _mm512_maskz_loadu_epi8(first(bytes), from.cast()) })
    }

    #[inline(always)]
    unsafe fn write_part(to: *mut u8, line: [u8; LINE], bytes: usize) {
        // SAFETY: as for `read_part`.
        unsafe { _mm512_mask_storeu_epi8(to.cast(), first(bytes), cast(line)) }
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
    fn transpose(rows: Square) -> Square {
        // SAFETY: see `Avx512`.
        unsafe { avx2::transpose(rows) }
    }

    #[inline(always)]
    fn prefetch(address: *const u8) {
        // SAFETY: every x86-64 processor has SSE.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}

#[inline(always)]
fn first(bytes: usize) -> __mmask64 {
    !u64::MAX.unbounded_shl(bytes as u32)
}

/// The even lanes, and the odd ones.
#[inline]
#[target_feature(enable = "avx512f")]
fn split([low, high]: [__m512; 2]) -> [__m512; 2] {
    let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
    [_mm512_permutex2var_ps(low, even, high), _mm512_permutex2var_ps(low, odd, high)]
}

/// Undoes [`split`].
#[inline]
#[target_feature(enable = "avx512f")]
fn interleave([even, odd]: [__m512; 2]) -> [__m512; 2] {
    let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    [_mm512_permutex2var_ps(even, low, odd), _mm512_permutex2var_ps(even, high, odd)]
}

/// The even lanes, and the odd ones.
#[inline]
#[target_feature(enable = "avx512f")]
fn widen_bf16(bits: __m512i) -> [__m512; 2] {
    cast([_mm512_slli_epi32::<16>(bits), _mm512_and_si512(bits, _mm512_set1_epi32(!0xFFFF))])
}

/// Rounds all 32 lanes at once. The instruction for this, where there is one, flushes subnormals.
#[inline]
#[target_feature(enable = "avx512bw")]
fn narrow_bf16(registers: [__m512; 2]) -> __m512i {
    /// For each bit, the second operand's where the first is set, else the third's.
    const SELECT: i32 = 0xCA;

    let [even, odd]: [__m512i; 2] = cast(registers);
    let lower = _mm512_set1_epi32(0xFFFF);
    let kept = _mm512_ternarylogic_epi32::<SELECT>(lower, _mm512_srli_epi32::<16>(even), odd);
    let dropped = _mm512_ternarylogic_epi32::<SELECT>(lower, even, _mm512_slli_epi32::<16>(odd));
    let one = _mm512_set1_epi16(1);
    // An odd result tips a tie over the half.
    let tipped = _mm512_or_si512(dropped, _mm512_and_si512(kept, one));
    // Two NaNs would carry into a zero: this excludes 0xFFFF, and saturation keeps 0x7FFF.
    let safe = _mm512_cmpneq_epi16_mask(kept, _mm512_set1_epi16(-1));
    let up = _mm512_mask_cmpgt_epu16_mask(safe, tipped, _mm512_set1_epi16(i16::MIN));
    _mm512_mask_adds_epi16(kept, up, kept, one)
}
