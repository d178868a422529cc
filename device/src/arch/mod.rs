//! All that differs between GPUs. Each architecture offers the same names.
//!
//! Every function that wraps a barrier or a cross-lane operation, here or above, must be
//! `#[inline(always)]`: rustc does not mark functions as convergent.

#[cfg(target_arch = "amdgpu")]
mod amdgpu;
#[cfg(any(processor = "gfx11-generic", processor = "gfx12-generic", processor = "sm_80"))]
#[path = "fragments.rs"]
pub mod matrix;
#[cfg(target_arch = "nvptx64")]
mod nvptx;
mod soft_fp8;

#[cfg(target_arch = "amdgpu")]
pub use amdgpu::*;
#[cfg(target_arch = "nvptx64")]
pub use nvptx::*;

pub use crate::target::TARGET;

/// The threads in a wave.
pub const WAVE: u32 = TARGET.spec().wave_size;

/// A vector of f16, which `core::simd` lacks.
#[repr(simd)]
#[derive(Clone, Copy)]
struct F16s<const N: usize>([f16; N]);

/// A `pair` of f16, each times the `factor`.
#[inline(always)]
pub fn scaled_pair(pair: u32, factor: f16) -> u32 {
    use core::mem::transmute;

    // SAFETY: any word is two f16.
    unsafe {
        transmute::<F16s<2>, u32>(core::intrinsics::simd::simd_mul(
            transmute::<u32, F16s<2>>(pair),
            F16s([factor; 2]),
        ))
    }
}

/// How an access uses memory, which decides the instruction and its cache policy.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The address is a multiple of the access's size. Otherwise it is only a multiple of the
    /// element's, though its offset into the window still is one of the access's. Accesses of 16
    /// bytes have elements of 2 bytes or more.
    #[cfg_attr(target_arch = "amdgpu", expect(dead_code, reason = "it takes any alignment"))]
    pub aligned: bool,
    /// How long the data is wanted.
    pub reuse: Reuse,
}

/// Whether data should stay in cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// The launch touches it once.
    Once,
    /// It is in a row that one workgroup reads in several passes, which would crowd the nearest cache.
    Streamed,
    /// It is read again, by this workgroup or by others.
    Again,
}

/// A thread's `4 * Q` sums of a matrix product, as the bits of f32 or s32.
pub type Quads<const Q: usize> = [[u32; 4]; Q];

/// The rows and columns of a square, which is what a tile of 16-bit elements has along K.
pub const SQUARE: u32 = 64;

/// The eights of elements that a thread holds of its wave's 16 rows of a square.
pub const OCTETS: usize = (16 * SQUARE / WAVE / 8) as usize;

/// The memory traffic that [`matrix::interleave`] spreads among matrix instructions.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "only CDNA's instructions are put in order")]
pub struct Traffic {
    /// Whether both halves of a tile's operands are read from LDS.
    pub reads: bool,
    /// The chunks that a thread writes to LDS, and loads anew.
    pub chunks: u32,
}
