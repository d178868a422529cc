//! The instructions that multiply a chunk of two blocks on each CDNA.
//!
//! Which elements along K meet in one instruction is the same for both blocks.

use core::mem::transmute;
use core::simd::num::SimdFloat;
use core::simd::{f32x4, u16x4, u32x2, u32x4, u64x2};

use crate::arch::{F16s, TARGET, soft_fp8};
use crate::matrix::{Atom, Input};
use crate::target::Target;

// The last three arguments broadcast or permute lanes.
#[expect(improper_ctypes, reason = "these are LLVM intrinsics, not C functions")]
unsafe extern "unadjusted" {
    #[link_name = "llvm.amdgcn.mfma.f32.16x16x4f32"]
    safe fn f32_4(a: f32, b: f32, c: f32x4, _: u32, _: u32, _: u32) -> f32x4;
    #[link_name = "llvm.amdgcn.mfma.f32.16x16x16f16"]
    safe fn f16_16(a: F16s<4>, b: F16s<4>, c: f32x4, _: u32, _: u32, _: u32) -> f32x4;
    #[link_name = "llvm.amdgcn.mfma.f32.16x16x32.f16"]
    safe fn f16_32(a: F16s<8>, b: F16s<8>, c: f32x4, _: u32, _: u32, _: u32) -> f32x4;
    #[link_name = "llvm.amdgcn.mfma.f32.16x16x16bf16.1k"]
    safe fn bf16_16(a: u16x4, b: u16x4, c: f32x4, _: u32, _: u32, _: u32) -> f32x4;
    #[link_name = "llvm.amdgcn.mfma.i32.16x16x16i8"]
    safe fn s8_16(a: u32, b: u32, c: u32x4, _: u32, _: u32, _: u32) -> u32x4;
    #[link_name = "llvm.amdgcn.mfma.i32.16x16x32.i8"]
    safe fn s8_32(a: u64, b: u64, c: u32x4, _: u32, _: u32, _: u32) -> u32x4;
    #[link_name = "llvm.amdgcn.mfma.i32.16x16x64.i8"]
    safe fn s8_64(a: u32x4, b: u32x4, c: u32x4, _: u32, _: u32, _: u32) -> u32x4;
    #[link_name = "llvm.amdgcn.mfma.f32.16x16x32.fp8.fp8"]
    safe fn e4m3_32(a: u64, b: u64, c: f32x4, _: u32, _: u32, _: u32) -> f32x4;
    #[link_name = "llvm.amdgcn.mfma.f32.16x16x32.bf8.bf8"]
    safe fn e5m2_32(a: u64, b: u64, c: f32x4, _: u32, _: u32, _: u32) -> f32x4;
}

/// The steps that a chunk takes.
#[inline(always)]
pub const fn steps(input: Input) -> u32 {
    match TARGET {
        Target::Gfx950 if !input.is_fp8() => 1,
        Target::Gfx90a if input.size() == 1 => 4,
        _ => 2,
    }
}

/// Whether the chunks are converted to a wider type for each step.
#[inline(always)]
pub const fn is_widened<A: Atom>() -> bool {
    A::INPUT.is_converted(TARGET)
        || matches!((TARGET, A::INPUT), (Target::Gfx90a, Input::F16)) && !A::IS_LIFTED
}

/// `sums` plus the products in one `turn` of the chunks `a` and `b`.
#[inline(always)]
pub fn step<A: Atom>(turn: usize, a: u32x4, b: u32x4, sums: u32x4) -> u32x4 {
    let (floats, half) = (f32x4::from_bits(sums), turn % 2);
    // SAFETY: all of these types are plain bits of the same sizes.
    unsafe {
        let [a8, b8] = transmute::<[u32x4; 2], [F16s<8>; 2]>([a, b]);
        let pair = transmute::<[u32x4; 2], [u64x2; 2]>([a, b]);
        let pair = [pair[0][half], pair[1][half]];
        let [a4, b4] = transmute::<[u64; 2], [F16s<4>; 2]>(pair);
        let [a_bf16, b_bf16] = transmute::<[u64; 2], [u16x4; 2]>(pair);
        let [a_wide, b_wide] = unrolled!(side in 2 => {
            let pairs = soft_fp8::widened([a, b][side][turn], A::INPUT == Input::E5M2);
            transmute::<u32x2, F16s<4>>(u32x2::from_array(pairs))
        });
        match const { (TARGET, A::INPUT) } {
            (Target::Gfx90a, Input::F16) if !A::IS_LIFTED => through_f32(a4, b4, floats),
            (Target::Gfx90a, Input::E5M2) => through_f32(a_wide, b_wide, floats),
            (Target::Gfx90a, Input::E4M3) => f16_16(a_wide, b_wide, floats, 0, 0, 0),
            (Target::Gfx90a, Input::S8) => return s8_16(a[turn], b[turn], sums, 0, 0, 0),
            (Target::Gfx950, Input::F16) => f16_32(a8, b8, floats, 0, 0, 0),
            // A stand-in, which the build makes into the instruction for bf16.
            (Target::Gfx950, Input::Bf16) => f16_32(a8, b8, floats, 0, 0, 7),
            (Target::Gfx950, Input::S8) => return s8_64(a, b, sums, 0, 0, 0),
            (_, Input::F16) => f16_16(a4, b4, floats, 0, 0, 0),
            (_, Input::Bf16) => bf16_16(a_bf16, b_bf16, floats, 0, 0, 0),
            (_, Input::S8) => return s8_32(pair[0], pair[1], sums, 0, 0, 0),
            (_, Input::E4M3) => e4m3_32(pair[0], pair[1], floats, 0, 0, 0),
            (_, Input::E5M2) => e5m2_32(pair[0], pair[1], floats, 0, 0, 0),
        }
        .to_bits()
    }
}

/// gfx90a's instruction for f16 takes subnormals for zero, which would break the error bound.
#[inline(always)]
fn through_f32(a: F16s<4>, b: F16s<4>, mut sums: f32x4) -> f32x4 {
    // SAFETY: the elements are the same.
    let [a, b] = unsafe { transmute::<[F16s<4>; 2], [[f16; 4]; 2]>([a, b]) };
    repeat!(at in 4 => sums = f32_4(a[at] as f32, b[at] as f32, sums, 0, 0, 0));
    sums
}
