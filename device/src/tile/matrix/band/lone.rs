//! The columns at a band's ends, on RDNA 3.
//!
//! Its matrix unit adds products in pairs, and the sign of one that is zero shows in the sum. So a column whose
//! partner is outside a row's band would make the row's bits depend on that partner. Such a column is added here.

use core::intrinsics::fmaf32;

use crate::arch::{self, strip};
use crate::band::STEP;
use crate::swizzle;
use crate::tile::matrix::sums::{Octet, each_octet, position, sums};
use crate::tile::{Half, Operand, Sums, element};

/// Adds the products of those columns of a row's `band`, in the step from column `at` on, and takes them from the
/// `weights`, which are zeros outside it. It starts at `edge` 0 for both ends, 1 for the last, or 2 for neither.
///
/// # Safety
/// The step's transposed tile is at offset `lds`, and the whole wave calls it.
#[inline(always)]
pub(super) unsafe fn added<T: Half, const W: u32>(
    (mut sums, mut weights): (Sums<W>, Operand<T, STEP>),
    (band, at): ([u32; 2], u32),
    mut edge: u32,
    lds: u32,
) -> (Sums<W>, Operand<T, STEP>) {
    while edge < 2 {
        let column = if edge == 0 { band[0] } else { band[1].wrapping_sub(1) }.wrapping_sub(at);
        let is_lone = band[0] < band[1] && column < STEP && column % 2 != edge;
        let half = move |word: u32| {
            element::unpack::<T, Octet>([core::simd::u32x4::splat(word >> (column % 2 * 16)); 2])[0]
        };
        let (mut pair, origin) = (0, strip::origin().map(strip::anchored));
        each_octet!([square, octet] in STEP => repeat!(word in 4 => {
            let is_it = is_lone && position(origin, [square, octet], 2 * word)[1] == column & !1;
            let old = weights.0[square][octet][0][word];
            (pair, weights.0[square][octet][0][word]) = if is_it { (old, 0) } else { (pair, old) };
        }));
        let (weight, kept) = (
            strip::along_row(half(pair), |a, b| a + b),
            strip::anchored(u32::from(is_lone).wrapping_neg()),
        );
        // Eight places on, a column's chunks are in the same order.
        let firsts = unrolled!(at in 4 => {
            (lds + swizzle::offset(strip::place_of(origin[1] + at as u32), column % STEP / 8)) / 4 + column % 8 / 2
        });
        sums = sums!([square, octet, at] in W => {
            let later = strip::place_of(position([0; 2], [square, octet], at / 4 * 4)[1]) * swizzle::ROW_BYTES;
            // SAFETY: as the caller promises.
            let word = unsafe { arch::lds_read(firsts[at % 4] + later / 4) };
            if at == 7 {
                arch::keep_order();
            }
            fmaf32(weight, half(word & kept), sums.0[square][octet][at])
        });
        // LLVM must not unroll this.
        edge = arch::uniform(strip::anchored(edge + 1));
    }
    (sums, weights)
}
