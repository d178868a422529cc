//! One block of a product through `mma.sync`.

use super::narrow::{self, read_blocks};
pub use super::sums::{ROW_PADDING, sum_offset, write_quad};
use super::thread;
use crate::arch::Quads;
use crate::matrix::Atom;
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

    let lane = thread() % 32;
    let (down, along) =
        if side == 0 { (lane / 8 % 2, lane / 16) } else { (lane / 16, lane / 8 % 2) };
    // SAFETY: as the caller promises.
    unsafe {
        if A::KEEPS_COLUMNS[side] {
            let (depth, first) = (8 * (chunk + along) + lane % 8, start % SQUARE / ROW_BYTES);
            read_blocks(start / SQUARE * SQUARE + swizzle::offset(depth, first / 8 + down), true)
        } else {
            read_blocks(start + swizzle::offset(8 * down + lane % 8, chunk + along), false)
        }
    }
}

/// The fragment of `a` of which each lane has an `octet`.
#[inline(always)]
pub fn of_octet(octet: core::simd::u32x4) -> Fragment {
    octet.to_array()
}

/// `sums` plus the product of two fragments, in which fp8 has become f16. The whole warp must call it.
#[inline(always)]
pub fn multiply<A: Atom>(a: Fragment, b: Fragment, sums: Quads<2>) -> Quads<2> {
    unrolled!(half in 2 => narrow::multiply(A::INPUT, a, [b[2 * half], b[2 * half + 1]], sums[half]))
}

/// The row and column, in a block, of this thread's first sum.
#[inline(always)]
pub fn first_sum() -> [u32; 2] {
    super::strip::origin()
}
