//! A row's mean and inverse deviation.

use core::intrinsics::{fmaf32, sqrtf32};

use super::thread::Thread;
use super::{Instance, Traits};
use crate::arch;
use crate::reduce::{across_waves, add, welford_across_waves, within_wave};
use crate::vector::{Powers, Vector};
use crate::welford::{Welford, welford_merge};

/// What a wave has seen of its row. Only the part that the switches choose is used.
#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    central: Welford<f32>,
    sum: f32,
    sum_of_squares: f32,
}

/// What normalises a row.
#[derive(Clone, Copy)]
pub(super) struct Statistics {
    pub(super) mean: f32,
    pub(super) inv_std: f32,
}

impl<const E: usize, const V: usize, const RAGGED: bool, const I: Instance>
    Thread<E, V, RAGGED, I>
{
    #[inline(always)]
    fn wave_sums<const K: usize>(&self, sums: [f32; K]) -> [f32; K] {
        within_wave(sums, self.args.lanes, add)
    }

    /// Welford's state for all that the wave holds of the row, taken as one chunk. That needs
    /// two or three sums over the wave, where going lane by lane would need six merges.
    #[inline(always)]
    fn central(&self, s: &[Vector<E>; V]) -> Welford<f32> {
        let count = self.wave_columns();
        let [sum] = self.wave_sums([Powers::of(s).sum()]);
        let guess = self.divide(sum, count as f32);
        let shift = arch::negated(guess);
        let mut deviations = Powers::NONE;
        unrolled!(j in V => {
            // Padding is zero already, so one select keeps a whole vector of it so.
            let shift = if self.tile.holds(j) { shift } else { 0.0 };
            deviations = deviations.with(self.tile.trimmed(j, s[j] + Vector::splat(shift)));
        });
        // What the deviations add up to is the guess's rounding error. Taking it out makes the
        // mean of a constant row exact. A wave's sum of equal 16-bit values is exact already, which
        // leaves only the division's error.
        let [rest, squares] = if const { E == 8 } && !has!(self, ADD) && !has!(self, X_BIAS) {
            [fmaf32(shift, count as f32, sum), self.wave_sums([deviations.squares()])[0]]
        } else {
            self.wave_sums([deviations.sum(), deviations.squares()])
        };
        let error = self.divide(rest, count as f32);
        Welford { mean: guess + error, m2: squares - error * rest, count }
    }

    /// The moments of the chunk `s`.
    #[inline(always)]
    pub(super) fn moments(&self, s: &[Vector<E>; V]) -> Moments {
        let mut moments = Moments::default();
        if has!(self, RMS) {
            [moments.sum_of_squares] = self.wave_sums([Powers::of(s).squares()]);
        } else if has!(self, WELFORD) {
            moments.central = self.central(s);
        } else {
            [moments.sum, moments.sum_of_squares] =
                self.wave_sums([Powers::of(s).sum(), Powers::of(s).squares()]);
        }
        moments
    }

    /// The moments of two chunks together.
    #[inline(always)]
    pub(super) fn combine(&self, a: Moments, b: Moments) -> Moments {
        Moments {
            central: if has!(self, FAST_FDIV) {
                welford_merge::<f32, true>(a.central, b.central)
            } else {
                welford_merge::<f32, false>(a.central, b.central)
            },
            sum: a.sum + b.sum,
            sum_of_squares: a.sum_of_squares + b.sum_of_squares,
        }
    }

    /// The row's statistics from its waves' moments, stored too if the caller wants them. Every
    /// thread of the workgroup calls this once.
    #[inline(always)]
    pub(super) fn statistics(&self, moments: Moments) -> Statistics {
        let (lanes, width) = (self.args.lanes, self.args.width as f32);
        let Moments { central, sum, sum_of_squares } = moments;
        // SAFETY: the switches are the same for the whole workgroup, so it takes one of these
        // branches together, and nothing else uses round 0.
        let (mean, variance) = unsafe {
            if has!(self, RMS) {
                let [squares] = across_waves([sum_of_squares], lanes, 0, add);
                (0.0, self.divide(squares, width))
            } else if has!(self, WELFORD) {
                let fast = has!(self, FAST_FDIV);
                let divide = move |a, b| super::thread::divide(fast, a, b);
                let row = welford_across_waves(central, self.args.width, lanes, 0, divide);
                (row.mean, floored(self.divide(row.m2, width)))
            } else {
                let [sum, squares] = across_waves([sum, sum_of_squares], lanes, 0, add);
                let mean = self.divide(sum, width);
                (mean, floored(self.divide(squares, width) - mean * mean))
            }
        };
        let inv_std = self.inverse_root(variance + self.args.eps);
        if has!(self, SAVE_STATS) {
            self.store_for_row(self.args.mean, mean);
            self.store_for_row(self.args.inv_std, inv_std);
        }
        Statistics { mean, inv_std }
    }

    #[inline(always)]
    fn inverse_root(&self, value: f32) -> f32 {
        if has!(self, FAST_FDIV) {
            // The hardware would take a denormal for 0.
            let root_scale = if value < f32::MIN_POSITIVE { 4096.0 } else { 1.0 };
            arch::rsqrt(value * root_scale * root_scale) * root_scale
        } else {
            1.0 / sqrtf32(value)
        }
    }
}

/// `max(variance, 0)`, but NaN stays NaN.
#[inline(always)]
fn floored(variance: f32) -> f32 {
    if variance < 0.0 { 0.0 } else { variance }
}
