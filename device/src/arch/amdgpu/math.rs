//! The hardware's reciprocals and conversions.

use core::arch::amdgpu;
use core::intrinsics::fmaf32;
use core::simd::{f32x2, i16x2};

use crate::arch::{F16s, TARGET, soft_fp8};
use crate::target::Target;

#[expect(improper_ctypes, reason = "these are LLVM intrinsics, not C functions")]
unsafe extern "unadjusted" {
    #[link_name = "llvm.amdgcn.rcp.f32"]
    safe fn rcp(value: f32) -> f32;
    #[link_name = "llvm.amdgcn.rsq.f32"]
    safe fn rsq(value: f32) -> f32;
    #[link_name = "llvm.amdgcn.exp2.f32"]
    safe fn hardware_exp2(value: f32) -> f32;
    #[link_name = "llvm.amdgcn.fmed3.f32"]
    safe fn fmed3(a: f32, b: f32, c: f32) -> f32;
    #[link_name = "llvm.arithmetic.fence.f32"]
    safe fn arithmetic_fence(value: f32) -> f32;
    /// A stand-in, which the build makes into gfx950's `v_cvt_pk_bf16_f32`.
    #[link_name = "llvm.amdgcn.cvt.pknorm.i16"]
    safe fn cvt_pk_bf16(low: f32, high: f32) -> i16x2;
    #[link_name = "llvm.amdgcn.cvt.pk.fp8.f32"]
    safe fn cvt_pk_fp8(low: f32, high: f32, old: u32, upper_half: bool) -> u32;
    #[link_name = "llvm.amdgcn.cvt.pk.bf8.f32"]
    safe fn cvt_pk_bf8(low: f32, high: f32, old: u32, upper_half: bool) -> u32;
    #[link_name = "llvm.amdgcn.cvt.pk.f32.fp8"]
    safe fn cvt_pk_f32_fp8(codes: u32, upper_half: bool) -> f32x2;
    #[link_name = "llvm.amdgcn.cvt.pk.f32.bf8"]
    safe fn cvt_pk_f32_bf8(codes: u32, upper_half: bool) -> f32x2;
}

/// `1 / value` to 1 ulp, flushing denormals.
#[inline(always)]
pub fn recip(value: f32) -> f32 {
    rcp(value)
}

/// `1 / sqrt(value)` to about 1 ulp, flushing denormals.
#[inline(always)]
pub fn rsqrt(value: f32) -> f32 {
    rsq(value)
}

/// `2^value` to 1 ulp, flushing denormals.
#[inline(always)]
pub fn exp2(value: f32) -> f32 {
    hardware_exp2(value)
}

/// A `constant` whose value LLVM does not know. It could not compile this for a computed value that
/// all lanes share.
#[inline(always)]
pub fn hidden(constant: f32) -> f32 {
    arithmetic_fence(constant)
}

/// `-value`. LLVM would turn adding that into a subtraction, for which it uses no packed instruction.
#[inline(always)]
pub fn negated(value: f32) -> f32 {
    f32::from_bits(value.to_bits() ^ hidden(-0.0).to_bits())
}

/// `value`, which [`pack_f16`] now narrows from f32, however it was computed. That fuses with this
/// multiply-add, which is exact.
#[inline(always)]
pub fn fenced(value: f32) -> f32 {
    fmaf32(value, hidden(1.0), hidden(-0.0))
}

/// The larger, or NaN if either is.
#[inline(always)]
pub fn maximum(a: f32, b: f32) -> f32 {
    // The intrinsic becomes three branches.
    if a.is_nan() | b.is_nan() { f32::NAN } else { a.max(b) }
}

/// The bits of the larger magnitude, of `value` and the bits `peak`. Any NaN is the larger.
#[inline(always)]
pub fn larger_magnitude(peak: u32, value: f32) -> u32 {
    value.abs().to_bits().max(peak)
}

/// `value`, limited to `±max`. NaN gives anything.
#[inline(always)]
pub fn limited(value: f32, max: f32) -> f32 {
    fmed3(value, -max, max)
}

/// `a * b + c` for [`pack_f16`]. It is rounded to f16 by one instruction, whatever code follows.
#[inline(always)]
pub fn fma_for_f16(a: f32, b: f32, c: f32) -> f32 {
    fmaf32(a, b, c) as f16 as f32
}

/// Two values rounded to the nearest even f16, the first in the low half.
///
/// LLVM makes one instruction of this and a scalar product or `fmaf32` that has no other use, unless
/// that is [`fenced`]. The ISA does not say whether that instruction rounds to f32 first.
#[inline(always)]
pub fn pack_f16([low, high]: [f32; 2]) -> u32 {
    use core::intrinsics::simd::simd_insert;

    // SAFETY: the indices are inside the pair, which has a word's size. Built as a vector, it lets
    // LLVM fold the narrowing into `v_fma_mixlo_f16` and `v_fma_mixhi_f16`.
    unsafe {
        let pair = simd_insert(F16s([0.0; 2]), 0, low as f16);
        core::mem::transmute(simd_insert(pair, 1, high as f16))
    }
}

/// Two values rounded to the nearest even bf16, the first in the low half.
///
/// Without `any_nan`, a NaN must have zeros in its low 16 bits, as those do that arithmetic
/// produces or takes from bf16 inputs. Rounding cannot carry out of such a NaN.
#[inline(always)]
pub fn pack_bf16(pair: [f32; 2], any_nan: bool) -> u32 {
    if let Target::Gfx950 = TARGET {
        // SAFETY: it has a word's size.
        return unsafe { core::mem::transmute::<i16x2, u32>(cvt_pk_bf16(pair[0], pair[1])) };
    }
    let [low, high] = pair.map(move |value| {
        let bits = if any_nan && value.is_nan() { f32::NAN } else { value }.to_bits();
        bits.wrapping_add(0x7fff + (bits >> 16 & 1))
    });
    // SAFETY: it only picks bytes.
    unsafe { amdgpu::perm(high, low, 0x0706_0302) }
}

/// The low byte of each word.
#[inline(always)]
pub fn pack_low_bytes([a, b, c, d]: [u32; 4]) -> u32 {
    const LOW_BYTES: u32 = 0x0c0c_0400;
    // SAFETY: it only picks bytes.
    unsafe { amdgpu::perm(b, a, LOW_BYTES) | amdgpu::perm(d, c, LOW_BYTES) << 16 }
}

/// Four values rounded to the nearest even native fp8. Each is NaN, or rounds to a finite code.
#[inline(always)]
pub fn pack_fp8([a, b, c, d]: [f32; 4], e5m2: bool) -> u32 {
    if !TARGET.spec().has_fp8_unit {
        return soft_fp8::pack([a, b, c, d], e5m2);
    }
    // Both halves of the old value are replaced, so a register that is free by now will do.
    let old = c.to_bits();
    // The two conversions need an instruction between them. LLVM adds it only after a high half.
    if e5m2 {
        cvt_pk_bf8(a, b, cvt_pk_bf8(c, d, old, true), false)
    } else {
        cvt_pk_fp8(a, b, cvt_pk_fp8(c, d, old, true), false)
    }
}

/// The values of four native fp8 codes.
#[inline(always)]
pub fn unpack_fp8(codes: u32, e5m2: bool) -> [f32; 4] {
    if !TARGET.spec().has_fp8_unit {
        return soft_fp8::unpack(codes, e5m2);
    }
    let (low, high) = if e5m2 {
        (cvt_pk_f32_bf8(codes, false), cvt_pk_f32_bf8(codes, true))
    } else {
        (cvt_pk_f32_fp8(codes, false), cvt_pk_f32_fp8(codes, true))
    };
    [low[0], low[1], high[0], high[1]]
}

/// Two values cut short to bf16, the first in the low half. Infinity gives the largest finite
/// value, and NaN gives anything.
#[inline(always)]
pub fn pack_finite_bf16([low, high]: [f32; 2]) -> u32 {
    let [low, high] = [fmed3(low, f32::MIN, f32::MAX), fmed3(high, f32::MIN, f32::MAX)];
    pick_bytes(low.to_bits(), high.to_bits(), [2, 3, 6, 7])
}

/// The four `bytes` of the eight in `low` and `high`, which are numbered from `low`'s lowest.
#[inline(always)]
pub fn pick_bytes(low: u32, high: u32, [a, b, c, d]: [u32; 4]) -> u32 {
    look_up([low, high], a | b << 8 | c << 16 | d << 24)
}

/// The bytes of a `table` that the bytes of `indices` number.
#[inline(always)]
pub fn look_up(table: [u32; 2], indices: u32) -> u32 {
    // SAFETY: it only picks bytes.
    unsafe { amdgpu::perm(table[1], table[0], indices) }
}

/// `word & mask | more`.
#[inline(always)]
pub fn and_or(word: u32, mask: u32, more: u32) -> u32 {
    word & mask | more
}

/// `a * b + c` for pairs of f16 or bf16, which must hold the results exactly.
#[inline(always)]
pub fn fma_pairs(is_f16: bool, pairs: [u32; 3]) -> u32 {
    use core::intrinsics::simd::simd_fma;
    use core::mem::transmute;

    // SAFETY: any word is two f16, and any floats will do.
    unsafe {
        if is_f16 {
            let [a, b, c] = transmute::<[u32; 3], [F16s<2>; 3]>(pairs);
            return transmute::<F16s<2>, u32>(simd_fma(a, b, c));
        }
        let [a, b, c] = unrolled!(at in 3 => f32x2::from_array([f32::from_bits(pairs[at] << 16), f32::from_bits(pairs[at] & 0xffff_0000)]));
        let results = simd_fma(a, b, c);
        pick_bytes(results[0].to_bits(), results[1].to_bits(), [2, 3, 6, 7])
    }
}

/// Whether [`pack_fp8`] gives the largest code to whatever is larger.
pub const FP8_SATURATES: bool = false;

/// `|value|`.
#[inline(always)]
pub fn magnitude(value: f32) -> f32 {
    value.abs()
}

/// `value`, limited to 0 and 1. NaN gives anything.
#[inline(always)]
pub fn within_unit(value: f32) -> f32 {
    fmed3(value, 0.0, 1.0)
}
