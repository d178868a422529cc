//! The hardware's reciprocals and conversions.

use core::arch::asm;

use crate::arch::{TARGET, soft_fp8};
use crate::target::Target;

/// Evaluates one instruction that takes registers and gives one register of class `$class`.
macro_rules! instruction {
    ($template:literal -> $class:ident $type:ty, $($input_class:ident $input:expr),*) => {{
        let result: $type;
        // SAFETY: the instruction reads and writes only these registers.
        unsafe {
            asm!($template, out($class) result, $(in($input_class) $input,)* options(pure, nomem, nostack));
        }
        result
    }};
}

/// `1 / value` to 1 ulp, flushing denormals.
#[inline(always)]
pub fn recip(value: f32) -> f32 {
    instruction!("rcp.approx.ftz.f32 {}, {};" -> reg32 f32, reg32 value)
}

/// `1 / sqrt(value)` to about 1 ulp, flushing denormals.
#[inline(always)]
pub fn rsqrt(value: f32) -> f32 {
    instruction!("rsqrt.approx.ftz.f32 {}, {};" -> reg32 f32, reg32 value)
}

/// `2^value` to 2 ulps, flushing denormals.
#[inline(always)]
pub fn exp2(value: f32) -> f32 {
    instruction!("ex2.approx.ftz.f32 {}, {};" -> reg32 f32, reg32 value)
}

/// `constant`. Here it does no harm that LLVM knows it.
#[inline(always)]
pub fn hidden(constant: f32) -> f32 {
    constant
}

/// `-value`.
#[inline(always)]
pub fn negated(value: f32) -> f32 {
    -value
}

/// `value`. Here [`pack_f16`] fuses with nothing.
#[inline(always)]
pub fn fenced(value: f32) -> f32 {
    value
}

/// The larger, or NaN if either is.
#[inline(always)]
pub fn maximum(a: f32, b: f32) -> f32 {
    instruction!("max.NaN.f32 {}, {}, {};" -> reg32 f32, reg32 a, reg32 b)
}

/// The bits of the larger magnitude, of `value` and the bits `peak`. Any NaN is the larger.
#[inline(always)]
pub fn larger_magnitude(peak: u32, value: f32) -> u32 {
    maximum(f32::from_bits(peak), magnitude(value)).to_bits()
}

/// `value`, limited to `±max`. NaN gives anything.
#[inline(always)]
pub fn limited(value: f32, max: f32) -> f32 {
    if let Target::Sm80 = TARGET {
        return value.min(max).max(-max);
    }
    instruction!("min.xorsign.abs.f32 {}, {}, {};" -> reg32 f32, reg32 value, reg32 max)
}

/// `a * b + c` for [`pack_f16`], which here always rounds it a second time.
#[inline(always)]
pub fn fma_for_f16(a: f32, b: f32, c: f32) -> f32 {
    core::intrinsics::fmaf32(a, b, c)
}

/// Two values rounded to the nearest even f16, the first in the low half.
#[inline(always)]
pub fn pack_f16([low, high]: [f32; 2]) -> u32 {
    instruction!("cvt.rn.f16x2.f32 {}, {}, {};" -> reg32 u32, reg32 high, reg32 low)
}

/// Two values rounded to the nearest even bf16, the first in the low half. Any NaN stays one.
#[inline(always)]
pub fn pack_bf16([low, high]: [f32; 2], _any_nan: bool) -> u32 {
    instruction!("cvt.rn.bf16x2.f32 {}, {}, {};" -> reg32 u32, reg32 high, reg32 low)
}

/// The four bytes of `low` and `high` that the digits of `bytes` number.
#[inline(always)]
pub(super) fn pick(low: u32, high: u32, bytes: u32) -> u32 {
    instruction!("prmt.b32 {}, {}, {}, {};" -> reg32 u32, reg32 low, reg32 high, reg32 bytes)
}

/// The low byte of each word.
#[inline(always)]
pub fn pack_low_bytes([a, b, c, d]: [u32; 4]) -> u32 {
    pick(pick(a, b, 0x40), pick(c, d, 0x40), 0x5410)
}

/// Four values rounded to the nearest even native fp8. Each is NaN, or rounds to a finite code.
#[inline(always)]
pub fn pack_fp8([a, b, c, d]: [f32; 4], e5m2: bool) -> u32 {
    if !TARGET.spec().has_fp8_unit {
        return soft_fp8::pack([a, b, c, d], e5m2);
    }
    let pair = |low: f32, high: f32| {
        if e5m2 {
            instruction!("cvt.rn.satfinite.e5m2x2.f32 {}, {}, {};" -> reg16 u16, reg32 high, reg32 low)
        } else {
            instruction!("cvt.rn.satfinite.e4m3x2.f32 {}, {}, {};" -> reg16 u16, reg32 high, reg32 low)
        }
    };
    instruction!("mov.b32 {}, {{{}, {}}};" -> reg32 u32, reg16 pair(a, b), reg16 pair(c, d))
}

/// The values of four native fp8 codes.
#[inline(always)]
pub fn unpack_fp8(codes: u32, e5m2: bool) -> [f32; 4] {
    if !TARGET.spec().has_fp8_unit {
        return soft_fp8::unpack(codes, e5m2);
    }
    let pair = |codes: u16| {
        if e5m2 {
            instruction!("cvt.rn.f16x2.e5m2x2 {}, {};" -> reg32 u32, reg16 codes)
        } else {
            instruction!("cvt.rn.f16x2.e4m3x2 {}, {};" -> reg32 u32, reg16 codes)
        }
    };
    let (low, high) = (pair(codes as u16), pair((codes >> 16) as u16));
    [low, low >> 16, high, high >> 16].map(|bits| f16::from_bits(bits as u16) as f32)
}

/// Two values rounded to bf16, the first in the low half. Infinity gives the largest finite
/// value, and NaN gives anything.
#[inline(always)]
pub fn pack_finite_bf16([low, high]: [f32; 2]) -> u32 {
    instruction!("cvt.rn.satfinite.bf16x2.f32 {}, {}, {};" -> reg32 u32, reg32 high, reg32 low)
}

/// The four `bytes` of the eight in `low` and `high`, which are numbered from `low`'s lowest.
#[inline(always)]
pub fn pick_bytes(low: u32, high: u32, [a, b, c, d]: [u32; 4]) -> u32 {
    pick(low, high, a | b << 4 | c << 8 | d << 12)
}

/// `word & mask | more`. With two constants, the driver's compiler would take two instructions.
#[inline(always)]
pub fn and_or(word: u32, mask: u32, more: u32) -> u32 {
    instruction!("lop3.b32 {}, {}, {}, {}, 0xea;" -> reg32 u32, reg32 word, reg32 mask, reg32 more)
}

/// `a * b + c` for pairs of f16 or bf16, which must hold the results exactly.
#[inline(always)]
pub fn fma_pairs(is_f16: bool, [a, b, c]: [u32; 3]) -> u32 {
    if is_f16 {
        instruction!("fma.rn.f16x2 {}, {}, {}, {};" -> reg32 u32, reg32 a, reg32 b, reg32 c)
    } else {
        instruction!("fma.rn.bf16x2 {}, {}, {}, {};" -> reg32 u32, reg32 a, reg32 b, reg32 c)
    }
}

/// Whether [`pack_fp8`] gives the largest code to whatever is larger.
pub const FP8_SATURATES: bool = TARGET.spec().has_fp8_unit;

/// `|value|`, at no cost to the arithmetic that takes it. LLVM would make a mask of `abs`.
#[inline(always)]
pub fn magnitude(value: f32) -> f32 {
    instruction!("abs.f32 {}, {};" -> reg32 f32, reg32 value)
}

/// `value`, limited to 0 and 1. NaN gives anything.
#[inline(always)]
pub fn within_unit(value: f32) -> f32 {
    instruction!("cvt.sat.f32.f32 {}, {};" -> reg32 f32, reg32 value)
}
