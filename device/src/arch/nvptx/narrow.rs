//! Products of 8 columns through `mma.sync`, which every NVIDIA GPU since Ampere has. Hopper's `wgmma` gives the same
//! bits, but takes as long for them as for 64.

use core::arch::asm;
use core::simd::u32x4;

use super::lanes::lds_address;
use super::thread;
use crate::matrix::Input;
use crate::swizzle;

/// This lane's pair from each of four blocks of 8 x 8 16-bit elements. Lane `i` gives the `offset` in LDS of row `i % 8`
/// of block `i / 8`.
///
/// # Safety
/// A barrier has published them, and the whole warp calls this.
#[inline(always)]
pub unsafe fn read_blocks(offset: u32, transposes: bool) -> [u32; 4] {
    let [a, b, c, d]: [u32; 4];
    macro_rules! load {
        ($form:literal) => {
            asm!(concat!("ldmatrix.sync.aligned.m8n8.x4", $form, ".shared.b16 {{{}, {}, {}, {}}}, [{}];"),
                out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d,
                in(reg32) lds_address(offset), options(nostack, readonly))
        };
    }
    // SAFETY: as the caller promises.
    unsafe { if transposes { load!(".trans") } else { load!("") } }
    [a, b, c, d]
}

/// `sums` plus the product of two chunks of 16 rows and of 8, in which fp8 has become f16. The whole warp must call it.
#[inline(always)]
pub fn multiply(input: Input, a: [u32; 4], b: [u32; 2], sums: [u32; 4]) -> [u32; 4] {
    let [mut w, mut x, mut y, mut z] = sums;
    macro_rules! mma {
        ($form:literal) => {
            asm!(concat!("mma.sync.aligned.m16n8", $form,
                " {{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};"),
                inout(reg32) w, inout(reg32) x, inout(reg32) y, inout(reg32) z,
                in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3],
                in(reg32) b[0], in(reg32) b[1], options(nomem, nostack))
        };
    }
    // SAFETY: it reads and writes only these registers.
    unsafe {
        match input {
            Input::F16 | Input::E4M3 | Input::E5M2 => mma!("k16.row.col.f32.f16.f16.f32"),
            Input::Bf16 => mma!("k16.row.col.f32.bf16.bf16.f32"),
            Input::S8 => mma!("k32.row.col.s32.s8.s8.s32"),
        }
    }
    [w, x, y, z]
}

/// `sums` plus the product of two octets of a [strip](super::strip), and this `half` of the 8 rows at offset `start`.
///
/// # Safety
/// As for [`read_blocks`].
#[inline(always)]
pub unsafe fn multiply_held(
    input: Input,
    sums: [u32; 4],
    a: [u32x4; 2],
    start: u32,
    half: u32,
) -> [u32; 4] {
    // SAFETY: as the caller promises.
    let b = unsafe {
        read_blocks(start + swizzle::offset(thread() % 8, 4 * half + thread() % 32 / 8), false)
    };
    multiply(
        input,
        a[1].to_array(),
        [b[2], b[3]],
        multiply(input, a[0].to_array(), [b[0], b[1]], sums),
    )
}
