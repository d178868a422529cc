//! Rows of f16 that are all subnormal, on RDNA 3.
//!
//! Its matrix unit errs by as much on a subnormal as on the smallest normal number, which breaks the
//! error bound where a row has nothing larger. So such rows are scaled up, and their products down.

use core::intrinsics::fmaf32;
use core::intrinsics::simd::simd_mul;
use core::mem::transmute;
use core::simd::Simd;
use core::simd::num::SimdUint;

use super::block::{self, Fragment};
use crate::arch::{F16s, Quads};
use crate::matrix::Atom;

/// Those of a pair of f16.
const EXPONENTS: u32 = 0x7c00_7c00;

unsafe extern "unadjusted" {
    #[link_name = "llvm.amdgcn.ballot.i32"]
    safe fn ballot(holds: bool) -> u32;
}

/// Whether this lane's row has subnormals, and nothing else but zeros.
#[inline(always)]
fn is_faint(row: Fragment) -> bool {
    let all = Simd::from_array(row).reduce_or();
    (all & EXPONENTS == 0) & (all & 0x7fff_7fff != 0)
}

/// Whether any row of a team's `fragments` is faint. The whole wave must call it.
#[inline(always)]
pub fn any<A: Atom>(fragments: [[Fragment; 8]; 2]) -> bool {
    let (mut least, mut found) = (EXPONENTS, false);
    repeat!(side in 2 => repeat!(at in A::PART[side] as usize / 16 => {
        least = least.min(fragments[side][at][0] & EXPONENTS);
    }));
    // The first words nearly always settle it.
    if ballot(least == 0) == 0 {
        return false;
    }
    repeat!(side in 2 => repeat!(at in A::PART[side] as usize / 16 => found |= is_faint(fragments[side][at])));
    ballot(found) != 0
}

/// As [`block::multiply`], whose bits it gives wherever neither row is faint.
#[inline(always)]
pub fn multiply<A: Atom>(a: Fragment, b: Fragment, sums: Quads<2>) -> Quads<2> {
    let [large_a, large_b] = [a, b].map(|row| {
        let factor = F16s([if is_faint(row) { 1024.0 } else { 1.0 }; 16]);
        // SAFETY: any 8 words are 16 f16.
        unsafe {
            transmute::<F16s<16>, Fragment>(simd_mul(transmute::<Fragment, F16s<16>>(row), factor))
        }
    });
    let (usual, large) =
        (block::multiply::<A>(a, b, sums), block::multiply::<A>(large_a, large_b, [[0; 4]; 2]));
    // The lanes of `b` go to the halves of the wave in turn.
    let columns = ballot(is_faint(b)) >> (super::thread() % 32 / 16);
    unrolled!(quad in 2 => unrolled!(at in 4 => {
        let faint = u32::from(is_faint(a)) + (columns >> (8 * quad + 2 * at) & 1);
        let [product, factor, sum] = [large[quad][at], (127 - 10 * faint) << 23, sums[quad][at]].map(f32::from_bits);
        if faint == 0 { usual[quad][at] } else { fmaf32(product, factor, sum).to_bits() }
    }))
}
