//! A thread's sums, in levels.
//!
//! A matrix instruction loses a fraction of its accumulator's last place. Hopper's losses all have
//! one sign, as anyone's do on constant data, so the error of one long sum grows with K.
//!
//! Folding moves the leading bits of each sum aside. They are kept as bf16, which takes half the
//! registers that an f32 would, and is enough, because the remainder stays behind. Where the unit
//! truncates, that would be due too often to afford. There its sums are promoted: added to a level
//! in between, with one instruction each, and that level is folded. Block scales are applied
//! in promoting, on every target.

use core::intrinsics::fmaf32;
use core::simd::u32x4;

use super::{Input, Instance};
use crate::arch::{self, Access, Quads, Reuse, TARGET, Window, matrix};

/// The quads whose settled parts are fetched together.
const BATCH: usize = 8;

/// `4 * Q` sums of instance `I`.
pub struct Sums<const Q: usize, const I: Instance> {
    /// The accumulators, as f32 or s32.
    pub live: Quads<Q>,
    promoted: Quads<Q>,
    /// Pairs of bf16, each finite or NaN.
    settled: [[u32; 2]; Q],
    /// Where those are instead, if the instance [settles in `c`](Instance::settles_in_c).
    shelf: Shelf,
}

/// A team's part of `c`, as room for 2 bytes for each sum that has an element there.
#[derive(Clone, Copy)]
pub struct Shelf {
    /// The tile's first element.
    pub start: *mut u8,
    pub stride: u32,
    /// The row and column in the tile of this thread's first sum.
    pub first: [u32; 2],
    /// The tile's rows and columns.
    pub size: [u32; 2],
}

impl Shelf {
    const ACCESS: Access = Access { aligned: false, reuse: Reuse::Again };

    /// Where the quad that lies `offset` after the first goes, and whether there is such a place.
    #[inline(always)]
    fn slot(self, offset: [u32; 2]) -> (Window, u32, bool) {
        let [row, column] = [self.first[0] + offset[0], self.first[1] + offset[1]];
        let exists = row < self.size[0] && column < self.size[1];
        (Window::new(self.start, 0), row * self.stride + 2 * column, exists)
    }
}

/// The value of an accumulator.
#[inline(always)]
pub fn value(live: u32, input: Input) -> f32 {
    if let Input::S8 = input { live.cast_signed() as f32 } else { f32::from_bits(live) }
}

/// The values of a pair of bf16.
#[inline(always)]
pub fn widened(pair: u32) -> [f32; 2] {
    [f32::from_bits(pair << 16), f32::from_bits(pair & 0xffff_0000)]
}

/// Moves the leading bits of two sums into their `settled` pair, and gives that and what is left.
#[inline(always)]
pub fn fold_pair(settled: u32, rest: [f32; 2]) -> (u32, [f32; 2]) {
    let old = widened(settled);
    // An infinite sum stays behind.
    let pair = arch::pack_finite_bf16([old[0] + rest[0], old[1] + rest[1]]);
    let new = widened(pair);
    (pair, unrolled!(at in 2 => old[at] - new[at] + rest[at]))
}

impl<const Q: usize, const I: Instance> Sums<Q, I> {
    /// Whether there is a level in between.
    pub const PROMOTES: bool =
        I.summing.has_blocks() || I.summing.folds() && I.input.is_promoted(TARGET);

    const PART: [u32; 2] = I.policy(TARGET).part();

    /// # Safety
    /// If the instance settles in `c`, the `shelf` is this workgroup's tile.
    #[inline(always)]
    pub unsafe fn zero(shelf: Shelf) -> Self {
        Self { live: [[0; 4]; Q], promoted: [[0; 4]; Q], settled: [[0; 2]; Q], shelf }
    }

    /// Adds the accumulators to the level in between, with the `factors` of the first row and of the
    /// other if there are block scales. The next product must replace them.
    #[inline(always)]
    pub fn promote(&mut self, factors: [f32; 2]) {
        matrix::finish(&mut self.live);
        repeat!(quad in Q => repeat!(at in 4 => {
            let (old, live) = (f32::from_bits(self.promoted[quad][at]), value(self.live[quad][at], I.input));
            let factor = if matrix::sum_offset(Self::PART, quad, at)[0] == 0 { factors[0] } else { factors[1] };
            let sum = if I.summing.has_blocks() { fmaf32(live, factor, old) } else { old + live };
            self.promoted[quad][at] = sum.to_bits();
        }));
    }

    /// What folds have settled of a `quad`, given whether there has been one.
    #[inline(always)]
    fn settled(&self, quad: usize, has_folded: bool) -> [u32; 2] {
        if const { !I.settles_in_c() } {
            return self.settled[quad];
        }
        let (window, offset, exists) = self.shelf.slot(matrix::sum_offset(Self::PART, quad, 0));
        // SAFETY: a slot that exists is this thread's until the epilogue.
        let pairs = unsafe { window.only_if(has_folded).load(8, offset, exists, Shelf::ACCESS) };
        [pairs[0], pairs[1]]
    }

    /// Settles the leading bits of every float sum. There have been `earlier` folds.
    #[inline(always)]
    pub fn fold(&mut self, earlier: u32) {
        if !Self::PROMOTES {
            matrix::finish(&mut self.live);
        }
        // This adds 0. Otherwise LLVM would hold every slot's offset throughout the hot loop.
        self.shelf.first = unrolled!(axis in 2 => self.shelf.first[axis] + (earlier >> 31));
        let mut batch = [[0; 2]; BATCH];
        repeat!(quad in Q => {
            if quad.is_multiple_of(BATCH) {
                repeat!(at in BATCH.min(Q) => batch[at] = self.settled(quad + at, earlier > 0));
            }
            let old = batch[quad % BATCH];
            let sums = if Self::PROMOTES { &mut self.promoted[quad] } else { &mut self.live[quad] };
            let [low, high] = unrolled!(half in 2 => {
                let (pair, rest) = fold_pair(old[half], unrolled!(at in 2 => f32::from_bits(sums[2 * half + at])));
                unrolled!(at in 2 => sums[2 * half + at] = rest[at].to_bits());
                pair
            });
            if const { I.settles_in_c() } {
                let (window, offset, exists) = self.shelf.slot(matrix::sum_offset(Self::PART, quad, 0));
                // SAFETY: as above.
                unsafe { window.store(8, offset, exists, Shelf::ACCESS, u32x4::from_array([low, high, 0, 0])) };
                if quad % BATCH == BATCH - 1 {
                    arch::keep_order();
                }
            } else {
                self.settled[quad] = [low, high];
            }
        });
    }

    /// The sums of all levels, as f32. The `factors` are the last tile's.
    #[inline(always)]
    pub fn totals(mut self, factors: [f32; 2], has_folded: bool) -> Quads<Q> {
        if Self::PROMOTES {
            self.promote(factors);
        } else {
            matrix::finish(&mut self.live);
        }
        repeat!(quad in Q => {
            let settled = self.settled(quad, has_folded);
            repeat!(at in 4 => {
                let rest = if Self::PROMOTES { f32::from_bits(self.promoted[quad][at]) } else { value(self.live[quad][at], I.input) };
                self.live[quad][at] = (widened(settled[at / 2])[at % 2] + rest).to_bits();
            });
        });
        self.live
    }
}
