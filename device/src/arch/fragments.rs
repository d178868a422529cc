//! Matrix units on which a wave of 32 threads multiplies blocks of 16 x 16 out of its registers.
//!
//! A team is one wave. It reads each block's operands from LDS as it comes to them, and its target's
//! `block` module has the instructions.

use core::ops::Range;
use core::simd::u32x4;

use super::block::{self, Fragment};
pub use super::block::{ROW_PADDING, first_sum};
use super::{OCTETS, Quads, TARGET, Traffic, keep_order, soft_fp8};
use crate::matrix::{Atom, Input};
use crate::swizzle::ROW_BYTES;
use crate::target::Target;

const BLOCK: u32 = 16;

/// Whether [`Operands`] are registers, so that LDS is free once they are read.
pub const HOLDS_OPERANDS: bool = false;

/// Half of a tile along K, for one team: where its rows of `a` and `b` lie in LDS.
#[derive(Clone, Copy)]
pub struct Operands {
    starts: [u32; 2],
    half: u32,
}

impl Operands {
    /// Describes `half` of a team's rows of `a` and `b`, which lie at the LDS offsets `starts`.
    ///
    /// # Safety
    /// A barrier has published them, and they stay until they have been multiplied.
    #[inline(always)]
    #[expect(clippy::extra_unused_type_parameters, reason = "other targets read by atom")]
    pub unsafe fn read<A: Atom>(starts: [u32; 2], half: u32) -> Self {
        Self { starts, half }
    }

    /// Nothing, and all of it: no registers hold operands yet.
    #[inline(always)]
    #[expect(clippy::extra_unused_type_parameters, reason = "other targets split by atom")]
    pub fn split<A: Atom>(self) -> (Option<Self>, Self) {
        (None, self)
    }
}

/// Adds the product of `operands` to a team's `sums`, or to zero if it `restarts`.
///
/// # Safety
/// The whole team calls it.
#[inline(always)]
pub unsafe fn multiply<const Q: usize, A: Atom>(
    sums: &mut Quads<Q>,
    Operands { starts, half }: Operands,
    restarts: bool,
) {
    if restarts {
        *sums = [[0; 4]; Q];
    }
    #[cfg(target_arch = "amdgpu")]
    if const { A::INPUT.size() == 2 && Q >= if matches!(TARGET, Target::Gfx11) { 8 } else { 32 } } {
        // SAFETY: as the promise of `Operands::read` has it.
        return unsafe { block::multiply_by_rows::<Q, A>(sums, starts, half) };
    }
    repeat!(slice in 2 => {
        // SAFETY: as the promise of `Operands::read` has it.
        unsafe { Slice::read::<A>(starts, 2 * half + slice as u32) }.multiply::<Q, A>(sums);
    });
}

/// Adds the product of this wave's rows of a square, which are a [strip](super::strip), and the square of `b`
/// at offset `start` in LDS to `sums`.
///
/// # Safety
/// As for [`Operands::read`] and [`multiply`].
#[inline(always)]
pub unsafe fn multiply_held<A: Atom>(
    sums: &mut Quads<{ 2 * OCTETS }>,
    a: [u32x4; OCTETS],
    start: u32,
) {
    // SAFETY: as the caller promises.
    repeat!(number in OCTETS => unsafe {
        multiply_octet::<_, A>(sums, a[number], start, number as u32, false);
        // Otherwise LLVM reads so far ahead that registers spill.
        keep_order();
    });
}

/// As [`multiply_held`], for the octet of `a` with this `number`, and any rows of `b`. It may restart the sums.
///
/// # Safety
/// The same.
#[inline(always)]
pub unsafe fn multiply_octet<const Q: usize, A: Atom>(
    sums: &mut Quads<Q>,
    a: u32x4,
    start: u32,
    number: u32,
    restarts: bool,
) {
    /// One block of `A`'s.
    struct One<A>(A);
    impl<A: Atom> Atom for One<A> {
        const INPUT: Input = A::INPUT;
        const PART: [u32; 2] = [BLOCK; 2];
        const KEEPS_COLUMNS: [bool; 2] = A::KEEPS_COLUMNS;
        const IS_LIFTED: bool = A::IS_LIFTED;
    }
    let mut fragments = [[Fragment::default(); 8]; 2];
    fragments[0][0] = block::of_octet(a);
    repeat!(at in (A::PART[1] / BLOCK) as usize => {
        // SAFETY: as the caller promises.
        fragments[1][0] = unsafe { block::read::<A>(1, start + at as u32 * BLOCK * ROW_BYTES, 2 * number) };
        let mut own = if restarts { [[0; 4]; 2] } else { [sums[2 * at], sums[2 * at + 1]] };
        Slice(fragments).multiply::<_, One<A>>(&mut own);
        [sums[2 * at], sums[2 * at + 1]] = own;
    });
}

/// A quarter of a tile along K, which is two chunks, in a team's registers.
#[derive(Clone, Copy, Default)]
pub struct Slice([[Fragment; 8]; 2]);

impl Slice {
    /// Reads the slice with this `number` of a team's rows, which lie at the LDS offsets `starts`.
    ///
    /// # Safety
    /// No wave is writing there, and the whole team calls it.
    #[inline(always)]
    pub unsafe fn read<A: Atom>(starts: [u32; 2], number: u32) -> Self {
        let mut fragments = [[Fragment::default(); 8]; 2];
        repeat!(side in 2 => repeat!(at in (A::PART[side] / BLOCK) as usize => {
            let start = starts[side] + at as u32 * BLOCK * ROW_BYTES;
            // SAFETY: as the caller promises.
            fragments[side][at] = unsafe { block::read::<A>(side, start, 2 * number) };
        }));
        Self(fragments)
    }

    /// Adds its product to a team's `sums`. The whole team must call it.
    #[inline(always)]
    pub fn multiply<const Q: usize, A: Atom>(self, sums: &mut Quads<Q>) {
        let (Self(fragments), widens) = (self, const { A::INPUT.is_converted(TARGET) });
        repeat!(turn in if widens { 2 } else { 1 } => {
            let mut factors = fragments;
            if widens {
                repeat!(side in 2 => repeat!(at in (A::PART[side] / BLOCK) as usize => {
                    repeat!(word in factors[side][at].len() => {
                        let codes = fragments[side][at][word];
                        factors[side][at][word] = soft_fp8::widened(codes, A::INPUT == Input::E5M2)[turn];
                    });
                }));
            }
            multiply_blocks::<Q, A>(sums, factors);
            // Otherwise LLVM reads and widens so far ahead that registers spill.
            if widens {
                keep_order();
            }
        });
    }
}

/// Adds the product of each of `a`'s `factors` with each of `b`'s to its `sums`.
#[inline(always)]
fn multiply_blocks<const Q: usize, A: Atom>(sums: &mut Quads<Q>, factors: [[Fragment; 8]; 2]) {
    let across = const { (A::PART[1] / BLOCK) as usize };
    macro_rules! by {
        ($module:ident) => {
            repeat!(at in Q / 2 => {
                let (a, b) = (factors[0][at / across], factors[1][at % across]);
                [sums[2 * at], sums[2 * at + 1]] = super::$module::multiply::<A>(a, b, [sums[2 * at], sums[2 * at + 1]]);
            })
        };
    }
    #[cfg(processor = "gfx11-generic")]
    if A::INPUT == Input::F16 && !A::IS_LIFTED && super::faint::any::<A>(factors) {
        return by!(faint);
    }
    by!(block);
}

/// Does nothing: this wave's LDS writes need only the barrier.
#[inline(always)]
pub fn publish_writes() {}

/// Operands leave LDS before they are multiplied, so this waits for nothing. On RDNA 4, LLVM would put
/// their products off until the next tile, and spill them meanwhile.
#[inline(always)]
pub fn release_previous() {
    if TARGET == Target::Gfx12 {
        keep_order();
    }
}

/// Does nothing: the compiler waits for a sum where it is used.
#[inline(always)]
pub fn finish<const Q: usize>(_sums: &mut Quads<Q>) {}

/// Does nothing: the source has put the traffic between the halves of a tile.
#[inline(always)]
pub fn interleave<A: Atom>(_traffic: Traffic) {}

/// The rows and columns from [`first_sum`] to the sum `at` in a `quad`.
#[inline(always)]
pub fn sum_offset(part: [u32; 2], quad: usize, at: usize) -> [u32; 2] {
    let (number, across) = (quad as u32 / 2, part[1] / BLOCK);
    let [row, column] = block::sum_offset(quad as u32 % 2, at as u32);
    [number / across * BLOCK + row, number % across * BLOCK + column]
}

/// Writes those of the sums that lie in these `rows` of a team's `part`, which are whole blocks, to
/// LDS. There they have `pitch` bytes each, from offset `start` on.
///
/// # Safety
/// A barrier separates this from other waves' accesses there.
#[inline(always)]
pub unsafe fn write_sums<const Q: usize>(
    part: [u32; 2],
    sums: Quads<Q>,
    rows: Range<u32>,
    start: u32,
    pitch: u32,
) {
    let start = start + first_sum()[0] * pitch + 4 * first_sum()[1];
    repeat!(quad in Q => {
        let [row, column] = sum_offset(part, quad, 0);
        if rows.start <= row && row < rows.end {
            // SAFETY: as the caller promises.
            unsafe { block::write_quad(start + (row - rows.start) * pitch + 4 * column, pitch, sums[quad]) };
        }
    });
}
