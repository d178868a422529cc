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

use core::hint::select_unpredictable;
use core::intrinsics::fmaf32;
use core::intrinsics::simd::simd_fma;
use core::simd::{f32x2, u32x4};

use crate::arch::{self, Access, Quads, Reuse, TARGET, Window, matrix};
use crate::matrix::Input;
use crate::target::Target;

/// Where folds leave what they settle: for each two quads, four pairs of bf16 that are finite or NaN.
pub(crate) trait Shelf {
    /// The pairs of quads that are fetched together, at most 4.
    const BATCH: usize = 1;

    /// Zeros, unless a fold `has_settled` something.
    fn get(&self, pair: usize, has_settled: bool) -> [u32; 4];
    fn put(&mut self, pair: usize, settled: [u32; 4]);
}

/// The levels above `4 * Q` accumulators, where `Q` is even.
pub(crate) struct Levels<const Q: usize, S> {
    /// The bits of f32.
    pub(crate) promoted: Quads<Q>,
    pub(crate) shelf: S,
}

/// The value of an accumulator.
#[inline(always)]
pub(crate) fn value(live: u32, input: Input) -> f32 {
    if let Input::S8 = input { live.cast_signed() as f32 } else { f32::from_bits(live) }
}

/// The bits of the values of all.
#[inline(always)]
pub(super) fn floats<const Q: usize>(mut live: Quads<Q>, input: Input) -> Quads<Q> {
    repeat!(quad in Q => repeat!(at in 4 => live[quad][at] = value(live[quad][at], input).to_bits()));
    live
}

/// The `first` sums if they are `wanted`, and otherwise the `second`.
#[inline(always)]
pub(super) fn either<const Q: usize>(
    wanted: bool,
    mut first: Quads<Q>,
    second: Quads<Q>,
) -> Quads<Q> {
    repeat!(quad in Q => repeat!(at in 4 => first[quad][at] = select_unpredictable(wanted, first[quad][at], second[quad][at])));
    first
}

/// The values of a pair of bf16.
#[inline(always)]
fn widened(pair: u32) -> [f32; 2] {
    [f32::from_bits(pair << 16), f32::from_bits(pair & 0xffff_0000)]
}

/// The leading bits of two sums, which are `old` plus the `rest`, and what is left. An infinite sum is left.
#[inline(always)]
fn settle(old: [f32; 2], rest: [f32; 2]) -> (u32, [f32; 2]) {
    // It folds most often of the targets that have packed arithmetic, which LLVM does not use to subtract.
    if TARGET == Target::Gfx90a {
        let [old, rest, minus] = [old, rest, [arch::hidden(-1.0); 2]].map(f32x2::from_array);
        let new = arch::pack_finite_bf16((old + rest).to_array());
        // SAFETY: the elements are floats.
        let moved = unsafe { simd_fma(f32x2::from_array(widened(new)), minus, old) };
        return (new, (moved + rest).to_array());
    }
    let new = arch::pack_finite_bf16([old[0] + rest[0], old[1] + rest[1]]);
    (new, unrolled!(at in 2 => old[at] - widened(new)[at] + rest[at]))
}

impl<const Q: usize, S: Shelf> Levels<Q, S> {
    #[inline(always)]
    pub(crate) fn zero(shelf: S) -> Self {
        Self { promoted: [[0; 4]; Q], shelf }
    }

    /// Adds the `live` accumulators to the level in between, each times its `factor` if it has one.
    #[inline(always)]
    pub(crate) fn promote(
        &mut self,
        live: Quads<Q>,
        input: Input,
        factor: impl Fn(usize, usize) -> Option<f32>,
    ) {
        repeat!(quad in Q => repeat!(at in 4 => {
            let (old, live) = (f32::from_bits(self.promoted[quad][at]), value(live[quad][at], input));
            self.promoted[quad][at] = match factor(quad, at) {
                Some(factor) => fmaf32(live, factor, old),
                None => old + live,
            }.to_bits();
        }));
    }

    /// Settles the leading bits of that level.
    #[inline(always)]
    pub(crate) fn fold(&mut self, has_settled: bool) {
        self.promoted = self.folded(self.promoted, has_settled);
    }

    /// What is left of float `sums` once their leading bits are settled.
    #[inline(always)]
    pub(crate) fn folded(&mut self, mut sums: Quads<Q>, has_settled: bool) -> Quads<Q> {
        let mut batch = [[0; 4]; 4];
        repeat!(pair in Q / 2 => {
            if pair.is_multiple_of(S::BATCH) {
                repeat!(at in S::BATCH.min(Q / 2) => batch[at] = self.shelf.get(pair + at, has_settled));
            }
            let settled = unrolled!(word in 4 => {
                let (quad, first, old) = (2 * pair + word / 2, word % 2 * 2, widened(batch[pair % S::BATCH][word]));
                let rest = unrolled!(at in 2 => f32::from_bits(sums[quad][first + at]));
                let (new, left) = settle(old, rest);
                unrolled!(at below 2 => sums[quad][first + at] = left[at].to_bits());
                new
            });
            self.shelf.put(pair, settled);
            if (S::BATCH > 1 || TARGET == Target::Gfx11) && pair % S::BATCH == S::BATCH - 1 {
                arch::keep_order();
            }
        });
        sums
    }

    /// The bits of what is settled plus the `rest`.
    #[inline(always)]
    pub(crate) fn totals(&self, mut rest: Quads<Q>, has_settled: bool) -> Quads<Q> {
        repeat!(pair in Q / 2 => {
            let settled = self.shelf.get(pair, has_settled);
            repeat!(at in 8 => {
                let sum = f32::from_bits(rest[2 * pair + at / 4][at % 4]);
                rest[2 * pair + at / 4][at % 4] = (widened(settled[at / 2])[at % 2] + sum).to_bits();
            });
            if S::BATCH > 1 && pair % 8 == 7 {
                arch::keep_order();
            }
        });
        rest
    }
}

/// Registers, or where the sums fill those, 2 bytes of the result for each sum that has an element there.
pub(super) struct OwnShelf<const Q: usize, const IN_RESULT: bool> {
    pub(super) registers: [[u32; 2]; Q],
    /// The first element of this workgroup's tile of the result.
    pub(super) start: *mut u8,
    pub(super) stride: u32,
    /// The row and column in the tile of this thread's first sum.
    pub(super) first: [u32; 2],
    /// The tile's rows and columns, and those of a team's part.
    pub(super) size: [u32; 2],
    pub(super) part: [u32; 2],
}

impl<const Q: usize, const IN_RESULT: bool> OwnShelf<Q, IN_RESULT> {
    const ACCESS: Access = Access { aligned: false, reuse: Reuse::Again };

    /// Where a `quad` goes, and whether there is such a place.
    #[inline(always)]
    fn slot(&self, quad: usize) -> (Window, u32, bool) {
        let offset = matrix::sum_offset(self.part, quad, 0);
        let [row, column] = [self.first[0] + offset[0], self.first[1] + offset[1]];
        let exists = row < self.size[0] && column < self.size[1];
        (Window::new(self.start, 0), row * self.stride + 2 * column, exists)
    }
}

impl<const Q: usize, const IN_RESULT: bool> Shelf for OwnShelf<Q, IN_RESULT> {
    const BATCH: usize = match TARGET {
        _ if !IN_RESULT => 1,
        Target::Gfx11 => 2,
        _ => 4,
    };

    #[inline(always)]
    fn get(&self, pair: usize, has_settled: bool) -> [u32; 4] {
        let [[a, b], [c, d]] = unrolled!(half in 2 => if IN_RESULT {
            let (window, offset, exists) = self.slot(2 * pair + half);
            // SAFETY: a slot that exists is this thread's until the epilogue.
            let words = unsafe { window.only_if(has_settled).load(8, offset, exists, Self::ACCESS) };
            [words[0], words[1]]
        } else {
            self.registers[2 * pair + half]
        });
        [a, b, c, d]
    }

    #[inline(always)]
    fn put(&mut self, pair: usize, settled: [u32; 4]) {
        unrolled!(half below 2 => {
            let [low, high] = [settled[2 * half], settled[2 * half + 1]];
            if IN_RESULT {
                let (window, offset, exists) = self.slot(2 * pair + half);
                // SAFETY: as above.
                unsafe { window.store(8, offset, exists, Self::ACCESS, u32x4::from_array([low, high, 0, 0])) };
            } else {
                self.registers[2 * pair + half] = [low, high];
            }
        });
    }
}
