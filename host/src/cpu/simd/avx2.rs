//! AVX2, with FMA and F16C.

use std::arch::x86_64::*;
use std::ops::{Add, Mul, Sub};

use bytemuck::cast;

use super::{Kernel, LANES, LINE, Square, Vector, arithmetic};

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
    unsafe { kernel.run::<Avx2<false>>() }
}

/// Only `run` names this type, so its methods execute only where their instructions exist.
///
/// Each pair of registers holds 16 lanes: in order or, if `SPLIT`, the even ones and the odd ones.
#[derive(Clone, Copy)]
struct Avx2<const SPLIT: bool>([__m256; 4]);

arithmetic!(Avx2<false>: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps);
arithmetic!(Avx2<true>: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps);

/// Applies `$convert` to each of four registers. `array::map` need not be inlined.
macro_rules! each {
    ($convert:expr, $registers:expr) => {{
        let [a, b, c, d] = $registers;
        // SAFETY: see `Avx2`.
        unsafe { [$convert(a), $convert(b), $convert(c), $convert(d)] }
    }};
}

/// Applies `$convert` to each pair of registers.
macro_rules! pairs {
    ($convert:expr, $registers:expr) => {{
        let [low, high] = cast::<_, [_; 2]>($registers);
        // SAFETY: see `Avx2`.
        cast(unsafe { [$convert(low), $convert(high)] })
    }};
}

impl<const SPLIT: bool> Avx2<SPLIT> {
    #[inline(always)]
    fn from_ordered(registers: [__m256; 4]) -> Self {
        Self(if SPLIT { pairs!(split, registers) } else { registers })
    }

    #[inline(always)]
    fn ordered(self) -> [__m256; 4] {
        if SPLIT { pairs!(interleave, self.0) } else { self.0 }
    }
}

impl<const SPLIT: bool> Vector for Avx2<SPLIT>
where
    Self: Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>,
{
    type ForBf16 = Avx2<true>;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(each!(_mm256_set1_ps, [value; 4]))
    }

    #[inline(always)]
    fn from_f32(values: [f32; LANES]) -> Self {
        Self::from_ordered(cast(values))
    }

    #[inline(always)]
    fn from_f16(bits: [u16; LANES]) -> Self {
        Self::from_ordered(each!(_mm256_cvtph_ps, cast::<_, [__m128i; 4]>(bits)))
    }

    #[inline(always)]
    fn from_bf16(bits: [u16; LANES]) -> Self {
        Self(if SPLIT {
            pairs!(widen_bf16_split, bits)
        } else {
            each!(widen_bf16, cast::<_, [__m128i; 4]>(bits))
        })
    }

    #[inline(always)]
    fn to_f32(self) -> [f32; LANES] {
        cast(self.ordered())
    }

    #[inline(always)]
    fn to_f16(self) -> [u16; LANES] {
        cast(each!(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, self.ordered()))
    }

    #[inline(always)]
    fn to_bf16(self) -> [u16; LANES] {
        let registers: [__m256; 4] = if SPLIT { self.0 } else { pairs!(split, self.0) };
        pairs!(narrow_bf16, registers)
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
        let [a, b, c, d] = self.ordered();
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
    fn transpose(rows: Square) -> Square {
        // SAFETY: see `Avx2`.
        unsafe { transpose(rows) }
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
    // Each lane takes two zero bytes and two of `bits`. From memory, the broadcast costs nothing.
    let bytes = _mm256_setr_epi64x(
        0x0302_8080_0100_8080,
        0x0706_8080_0504_8080,
        0x0b0a_8080_0908_8080,
        0x0f0e_8080_0d0c_8080,
    );
    cast(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bits), bytes))
}

/// The even lanes, and the odd ones.
#[inline]
#[target_feature(enable = "avx2")]
fn widen_bf16_split(bits: __m256i) -> [__m256; 2] {
    cast([_mm256_slli_epi32::<16>(bits), _mm256_and_si256(bits, _mm256_set1_epi32(!0xFFFF))])
}

/// Rounds the even lanes and the odd ones at once.
#[inline]
#[target_feature(enable = "avx2")]
fn narrow_bf16([even, odd]: [__m256i; 2]) -> __m256i {
    let kept = _mm256_blend_epi16::<0xAA>(_mm256_srli_epi32::<16>(even), odd);
    let dropped = _mm256_blend_epi16::<0xAA>(even, _mm256_slli_epi32::<16>(odd));
    // An odd result tips a tie over the half.
    let tipped = _mm256_or_si256(dropped, _mm256_and_si256(kept, _mm256_set1_epi16(1)));
    let past_half = _mm256_xor_si256(tipped, _mm256_set1_epi16(i16::MIN));
    let up = _mm256_cmpgt_epi16(past_half, _mm256_setzero_si256());
    // Two NaNs would carry into a zero: this excludes 0xFFFF, and saturation keeps 0x7FFF.
    let up = _mm256_andnot_si256(_mm256_cmpeq_epi16(kept, _mm256_set1_epi16(-1)), up);
    _mm256_subs_epi16(kept, up)
}

/// The even lanes, and the odd ones.
#[inline]
#[target_feature(enable = "avx2")]
fn split([low, high]: [__m256; 2]) -> [__m256; 2] {
    let a = _mm256_permute2f128_ps::<0x20>(low, high);
    let b = _mm256_permute2f128_ps::<0x31>(low, high);
    [_mm256_shuffle_ps::<0b10_00_10_00>(a, b), _mm256_shuffle_ps::<0b11_01_11_01>(a, b)]
}

/// Undoes [`split`].
#[inline]
#[target_feature(enable = "avx2")]
fn interleave([even, odd]: [__m256; 2]) -> [__m256; 2] {
    let (a, b) = (_mm256_unpacklo_ps(even, odd), _mm256_unpackhi_ps(even, odd));
    [_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b)]
}

/// Halves of rows four apart are joined as they are loaded, which leaves two rounds of shuffles.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn transpose(rows: Square) -> Square {
    let (halves, mut columns) = (cast::<_, [[__m128i; 2]; 8]>(rows), [_mm256_setzero_si256(); 8]);
    for half in [0, 1] {
        let join = |row: usize| _mm256_set_m128i(halves[row + 4][half], halves[row][half]);
        let (a, b, c, d) = (join(0), join(1), join(2), join(3));
        let low = [_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)];
        let high = [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)];
        for (at, [upper, lower]) in [(4 * half, low), (4 * half + 2, high)] {
            columns[at] = _mm256_unpacklo_epi64(upper, lower);
            columns[at + 1] = _mm256_unpackhi_epi64(upper, lower);
        }
    }
    cast(columns)
}
