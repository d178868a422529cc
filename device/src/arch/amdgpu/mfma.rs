//! CDNA's matrix cores. A team is one wave, and its part of a tile is blocks of 16 x 16.
//!
//! `b` is the instruction's first operand, so that a lane's four sums lie along a row of `c`.

use core::arch::amdgpu;
use core::ops::Range;
use core::simd::u32x4;

use super::mfma_steps::{is_widened, step, steps};
use super::{keep_order, lds_read_16, lds_write_16, thread};
use crate::arch::{OCTETS, Quads, TARGET, Traffic};
use crate::matrix::Atom;
use crate::swizzle::{self, ROW_BYTES};
use crate::target::Target;

const BLOCK: u32 = 16;

/// What a row of sums in LDS is lengthened by, so that [`write_sums`] meets in no bank.
pub const ROW_PADDING: u32 = 16;

/// Whether [`Operands`] are registers, so that LDS is free once they are read.
pub const HOLDS_OPERANDS: bool = true;

/// The row of a block that this lane holds, and which quarter of it.
#[inline(always)]
fn place() -> (u32, u32) {
    (thread() % BLOCK, thread() % 64 / BLOCK)
}

/// Half of a tile along K, for one team: a chunk of each block of its rows of `a` and of `b`.
#[derive(Clone, Copy)]
pub struct Operands {
    chunks: [[u32x4; 8]; 2],
    /// The blocks of `a` that are multiplied, from the first to before the second.
    blocks: [u32; 2],
}

impl Operands {
    /// Reads `half` of a team's rows of `a` and `b`, which lie at the LDS offsets `starts`.
    ///
    /// # Safety
    /// A barrier has published them.
    #[inline(always)]
    pub unsafe fn read<A: Atom>(starts: [u32; 2], half: u32) -> Self {
        let part = A::PART;
        let ((row, quarter), mut chunks) = (place(), [[u32x4::splat(0); 8]; 2]);
        let offset = swizzle::offset(row, 4 * half + quarter);
        // `b` comes first, since all of it is needed first.
        repeat!(turn in 2 => repeat!(block in (part[1 - turn] / BLOCK) as usize => {
            let side = 1 - turn;
            let start = starts[side] + block as u32 * BLOCK * ROW_BYTES;
            // SAFETY: as the caller promises.
            chunks[side][block] = unsafe {
                match A::KEEPS_COLUMNS[side] {
                    #[cfg(processor = "gfx950")]
                    true => read_columns(start, half),
                    _ => lds_read_16(start + offset),
                }
            };
        }));
        Self { chunks, blocks: [0, part[0] / BLOCK] }
    }

    /// What is best multiplied while operands are still being read, if anything, and the rest.
    #[inline(always)]
    pub fn split<A: Atom>(self) -> (Option<Self>, Self) {
        let ([first, end], middle) = (self.blocks, self.blocks[1] / 2);
        if !is_crowded(A::PART) {
            return (None, self);
        }
        (Some(Self { blocks: [first, middle], ..self }), Self { blocks: [middle, end], ..self })
    }
}

/// This lane's chunk in one `half` of a block of kept columns. They lie in squares of 64, and `start`
/// counts each as a row.
#[cfg(processor = "gfx950")]
#[inline(always)]
unsafe fn read_columns(start: u32, half: u32) -> u32x4 {
    const SQUARE: u32 = 64 * ROW_BYTES;

    let ((lane, quarter), first) = (place(), start % SQUARE / ROW_BYTES);
    let row = 8 * quarter + lane / 4;
    let offset = row * ROW_BYTES
        + swizzle::transposed_place(row, first / 8) * swizzle::CHUNK_BYTES
        + lane % 4 * 8;
    // SAFETY: as the caller promises.
    let [[a, b], [c, d]] = unrolled!(at in 2 => unsafe {
        super::lanes::lds_read_transposed(start / SQUARE * SQUARE + offset + (32 * half + 4 * at as u32) * ROW_BYTES)
    });
    u32x4::from_array([a, b, c, d])
}

/// Adds the product of `operands` to a team's `sums`, or to zero if it `restarts`.
///
/// # Safety
/// The whole team calls it, and nothing else touches the sums before [`finish`].
#[inline(always)]
pub unsafe fn multiply<const Q: usize, A: Atom>(
    sums: &mut Quads<Q>,
    Operands { chunks: [a, b], blocks }: Operands,
    restarts: bool,
) {
    let across = const { (A::PART[1] / BLOCK) as usize };
    if restarts {
        *sums = [[0; 4]; Q];
    }
    // Many sums go a row of blocks at a time, which frees that row's operands for the next half's.
    let run = if is_crowded(A::PART) { across } else { Q };
    let turns = const { steps(A::INPUT) as usize };
    repeat!(index in turns * Q => {
        let (turn, quad) = (index / run % turns, index / (turns * run) * run + index % run);
        if blocks[0] <= (quad / across) as u32 && ((quad / across) as u32) < blocks[1] {
            sums[quad] = step::<A>(turn, b[quad % across], a[quad / across], u32x4::from_array(sums[quad])).to_array();
        }
        // Otherwise LLVM converts so far ahead that registers spill.
        if is_widened::<A>() && index % 4 == 3 {
            keep_order();
        }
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
    unrolled!(half below 2 => unsafe { multiply_octet::<_, A>(sums, a[half], start, half as u32, false) });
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
    // SAFETY: as the caller promises. What is read for `a` is not used.
    unsafe {
        let mut operands = Operands::read::<A>([start; 2], number);
        operands.chunks[0][0] = a;
        multiply::<_, A>(sums, operands, restarts);
    }
}

/// Whether a team's sums leave too few registers for both halves of a tile's operands.
#[inline(always)]
fn is_crowded(part: [u32; 2]) -> bool {
    part[0] * part[1] > 64 * 64
}

/// Does nothing: this wave's LDS writes need only the barrier.
#[inline(always)]
pub fn publish_writes() {}

/// Does nothing: operands leave LDS before they are multiplied.
#[inline(always)]
pub fn release_previous() {}

/// Does nothing: LLVM waits for a sum where it is used.
#[inline(always)]
pub fn finish<const Q: usize>(_sums: &mut Quads<Q>) {}

/// Pins the order of the code since the last [`keep_order`], so that the `traffic` hides behind a
/// tile's matrix instructions. Reads go with those before the [split](Operands::split) of its second
/// half, and chunks with the rest.
#[inline(always)]
pub fn interleave<A: Atom>(traffic: Traffic) {
    const MATRIX: u32 = 0x8;
    const LOAD: u32 = 0x20;
    const LDS_READ: u32 = 0x100;
    const LDS_WRITE: u32 = 0x200;

    #[inline(always)]
    fn next<const KIND: u32>(count: u32) {
        // SAFETY: a hint to the scheduler, which emits nothing.
        repeat!(_at in count as usize => unsafe { amdgpu::sched_group_barrier::<KIND, 1, 0>() });
    }

    if is_widened::<A>() {
        return;
    }
    let (part, turns) = (A::PART, steps(A::INPUT));
    let (reads, products) =
        ((part[0] + part[1]) / BLOCK, turns * part[0] * part[1] / (BLOCK * BLOCK));
    let late = if is_crowded(part) { products / 2 } else { products };
    if traffic.reads {
        // The first operands, and then the others, which arrive well before they are used.
        // gfx950 gets through its operands twice as fast.
        let pace = if TARGET == Target::Gfx950 { 2 } else { 3 };
        let (first, between) =
            if is_crowded(part) { (2 * reads / 3, pace * turns) } else { (reads, turns) };
        // A kept column takes two reads.
        let each = 1 + u32::from(A::KEEPS_COLUMNS[1]);
        next::<LDS_READ>(each * first);
        repeat!(_at in (2 * reads - first) as usize => {
            next::<MATRIX>(between);
            next::<LDS_READ>(each);
        });
        next::<MATRIX>(2 * products - late - between * (2 * reads - first));
    }
    repeat!(_at in traffic.chunks as usize => {
        let between = late / traffic.chunks;
        next::<LDS_WRITE>(1);
        next::<MATRIX>(between / 2);
        next::<LOAD>(1);
        next::<MATRIX>(between - between / 2);
    });
    keep_order();
}

/// The row and column, in its team's part, of this thread's first sum.
#[inline(always)]
pub fn first_sum() -> [u32; 2] {
    [place().0, 4 * place().1]
}

/// The rows and columns from there to the sum `at` in a `quad`.
#[inline(always)]
pub fn sum_offset(part: [u32; 2], quad: usize, at: usize) -> [u32; 2] {
    let across = part[1] / BLOCK;
    [quad as u32 / across * BLOCK, quad as u32 % across * BLOCK + at as u32]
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
            unsafe { lds_write_16(start + (row - rows.start) * pitch + 4 * column, u32x4::from_array(sums[quad])) };
        }
    });
}
