//! When a pipeline moves its sums up their [levels](super::super::levels), and what they come to.

use super::Pipeline;
use crate::arch::{self, Quads, TARGET, matrix};
use crate::matrix::{Atom, Design, HALF_STEP, NEVER};
use crate::tile::matrix::Reader;
use crate::tile::matrix::levels::{either, floats};

impl<A: Reader, B: Reader, const Q: usize, const P: usize, const SETTLED_IN: bool, const D: Design>
    Pipeline<A, B, Q, P, SETTLED_IN, D>
{
    /// Whether there is a level in between.
    const PROMOTES: bool = D.promotes(TARGET);
    const FOLDS: bool = D.folds(TARGET);
    /// Whether it ever moves sums between runs of the hot loop.
    pub(super) const PAUSES: bool = D.summing.folds() || D.has_parts;

    /// Whether it was due, so that the accumulators must restart.
    #[inline(always)]
    pub(super) fn promote_if_due(&mut self) -> bool {
        let is_due = const { D.always_promotes }
            || Self::PROMOTES && Self::FOLDS && self.tile & (self.promote_tiles - 1) == 0;
        if is_due {
            self.promote();
        }
        is_due
    }

    /// The tiles between those at which [`Self::fold_if_due`] may have work.
    #[inline(always)]
    pub(super) fn interval(&self) -> u32 {
        let own = if Self::FOLDS { self.fold_tiles } else { self.promote_tiles };
        if D.has_parts && self.parts.are_several() { own.min(HALF_STEP) } else { own }
    }

    /// It also ends a part of K, and promotes if there is no level to fold to.
    #[inline(always)]
    pub(super) fn fold_if_due(&mut self) {
        if !Self::PAUSES || self.tile == 0 || self.tile & (self.interval() - 1) != 0 {
            return;
        }
        if D.has_parts && self.tile == self.parts.next {
            let totals = self.totals();
            self.parts.end(totals);
            (self.live, self.levels.promoted) = ([[0; 4]; Q], [[0; 4]; Q]);
            self.levels.shelf.registers = [[0; 2]; Q];
        }
        if Self::PROMOTES && !Self::FOLDS {
            if self.tile & (self.promote_tiles - 1) == 0 {
                self.promote();
                self.live = [[0; 4]; Q];
            }
        } else if Self::FOLDS && self.tile & (self.fold_tiles - 1) == 0 {
            // This adds 0. Otherwise LLVM would hold every slot's offset throughout the hot loop.
            self.levels.shelf.first =
                unrolled!(axis in 2 => self.levels.shelf.first[axis] + (self.folds >> 31));
            if const {
                Self::PROMOTES
                    && !D.always_promotes
                    && D.input.size() == 2
                    && TARGET.spec().pairs_units
            } {
                // A branch would keep both levels in registers twice over.
                let (live, promoted, is_short) =
                    (self.live, self.levels.promoted, self.promote_tiles == NEVER);
                let rest = self.levels.folded(either(is_short, live, promoted), self.folds > 0);
                (self.live, self.levels.promoted) =
                    (either(is_short, rest, live), either(is_short, promoted, rest));
            } else if Self::PROMOTES {
                self.levels.fold(self.folds > 0);
            } else {
                matrix::finish(&mut self.live);
                self.live = self.levels.folded(self.live, self.folds > 0);
            }
            self.folds += 1;
        }
    }

    /// The next product must replace the accumulators.
    #[inline(always)]
    fn promote(&mut self) {
        matrix::finish(&mut self.live);
        let [first, second] = self.blocks.factors();
        self.levels.promote(self.live, D.input, move |quad, at| {
            let is_first = matrix::sum_offset(Self::PART, quad, at)[0] == 0;
            if D.summing.has_blocks() { Some(if is_first { first } else { second }) } else { None }
        });
    }

    /// Those of all the parts.
    #[inline(always)]
    pub(super) fn grand_totals(&mut self) -> Quads<Q> {
        let totals = self.totals();
        if D.has_parts { self.parts.with(totals) } else { totals }
    }

    #[inline(always)]
    fn totals(&mut self) -> Quads<Q> {
        let rest = if Self::PROMOTES {
            self.promote();
            self.levels.promoted
        } else {
            matrix::finish(&mut self.live);
            floats(self.live, D.input)
        };
        if SETTLED_IN && self.folds == 0 {
            return rest;
        }
        let totals = self.levels.totals(rest, self.folds > 0);
        if SETTLED_IN {
            arch::await_stores();
        }
        totals
    }
}
