//! One block of a product through `mma.sync`, which every NVIDIA GPU since Ampere has.

use core::arch::asm;

use super::lanes::lds_address;
pub use super::sums::{ROW_PADDING, sum_offset, write_quad};
use super::thread;
use crate::arch::Quads;
use crate::matrix::{Atom, Input};
use crate::swizzle::{self, ROW_BYTES};

/// A lane's share of two chunks of 16 rows, in the order in which `mma.sync` wants adjacent registers.
/// For `a` that is the first chunk's upper and lower 8 rows, then the second's. For `b` it is the upper
/// 8 rows' two chunks, then the lower's.
pub type Fragment = [u32; 4];

/// Reads `chunk` and the next of the block at offset `start` in LDS. `side` is 0 for `a`.
///
/// # Safety
/// A barrier has published it, and the whole warp calls this.
#[inline(always)]
pub unsafe fn read<A: Atom>(side: usize, start: u32, chunk: u32) -> Fragment {
    // Kept columns lie in squares of 64, and `start` counts each as a row.
    const SQUARE: u32 = 64 * ROW_BYTES;

    let (lane, [a, b, c, d]): (_, [u32; 4]);
    lane = thread() % 32;
    let (down, along) =
        if side == 0 { (lane / 8 % 2, lane / 16) } else { (lane / 16, lane / 8 % 2) };
    macro_rules! load {
        ($form:literal, $offset:expr) => {
            asm!(concat!("ldmatrix.sync.aligned.m8n8.x4", $form, ".shared.b16 {{{}, {}, {}, {}}}, [{}];"),
                out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d,
                in(reg32) lds_address($offset), options(nostack, readonly))
        };
    }
    // SAFETY: as the caller promises.
    unsafe {
        if A::KEEPS_COLUMNS[side] {
            let (depth, first) = (8 * (chunk + along) + lane % 8, start % SQUARE / ROW_BYTES);
            load!(".trans", start / SQUARE * SQUARE + swizzle::offset(depth, first / 8 + down));
        } else {
            load!("", start + swizzle::offset(8 * down + lane % 8, chunk + along));
        }
    }
    [a, b, c, d]
}

/// The fragment of `a` of which each lane has an `octet`.
#[inline(always)]
pub fn of_octet(octet: core::simd::u32x4) -> Fragment {
    octet.to_array()
}

/// `sums` plus the product of two fragments, in which fp8 has become f16. The whole warp must call it.
#[inline(always)]
pub fn multiply<A: Atom>(a: Fragment, b: Fragment, sums: Quads<2>) -> Quads<2> {
    unrolled!(half in 2 => {
        let [mut w, mut x, mut y, mut z] = sums[half];
        macro_rules! mma {
            ($form:literal) => {
                asm!(concat!("mma.sync.aligned.m16n8", $form,
                    " {{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};"),
                    inout(reg32) w, inout(reg32) x, inout(reg32) y, inout(reg32) z,
                    in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3],
                    in(reg32) b[2 * half], in(reg32) b[2 * half + 1], options(nomem, nostack))
            };
        }
        // SAFETY: it reads and writes only these registers.
        unsafe {
            match A::INPUT {
                Input::F16 | Input::E4M3 | Input::E5M2 => mma!("k16.row.col.f32.f16.f16.f32"),
                Input::Bf16 => mma!("k16.row.col.f32.bf16.bf16.f32"),
                Input::S8 => mma!("k32.row.col.s32.s8.s8.s32"),
            }
        }
        [w, x, y, z]
    })
}

/// The row and column, in a block, of this thread's first sum.
#[inline(always)]
pub fn first_sum() -> [u32; 2] {
    super::strip::origin()
}
