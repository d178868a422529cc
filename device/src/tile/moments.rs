//! A row's sums of powers, and its mean and variance by Welford's method.

use core::intrinsics::simd::simd_fma;
use core::intrinsics::{fmaf32, sqrtf32};
use core::simd::f32x2;

use super::exchange::{add, within_wave};
use super::vector::Vector;
use super::{Pass, Row, Shape, Values};
use crate::arch::{self, WAVE};
use crate::welford::{self, Welford, welford_merge};

/// Whether to use the hardware's reciprocals, which are good to 1 ulp.
#[derive(Clone, Copy)]
pub(crate) struct Division {
    pub(crate) is_fast: bool,
}

impl Division {
    #[inline(always)]
    pub(crate) fn divide(self, numerator: f32, denominator: f32) -> f32 {
        if self.is_fast {
            welford::divide::<f32, true>(numerator, denominator)
        } else {
            welford::divide::<f32, false>(numerator, denominator)
        }
    }

    #[inline(always)]
    pub(crate) fn inverse_root(self, value: f32) -> f32 {
        if self.is_fast {
            // The hardware would take a denormal for 0.
            let root_scale = if value < f32::MIN_POSITIVE { 4096.0 } else { 1.0 };
            arch::rsqrt(value * root_scale * root_scale) * root_scale
        } else {
            1.0 / sqrtf32(value)
        }
    }

    #[inline(always)]
    fn merge(self, a: Welford<f32>, b: Welford<f32>) -> Welford<f32> {
        if self.is_fast {
            welford_merge::<f32, true>(a, b)
        } else {
            welford_merge::<f32, false>(a, b)
        }
    }
}

#[inline(always)]
fn fma(a: f32x2, b: f32x2, c: f32x2) -> f32x2 {
    // SAFETY: the operands are vectors of floats.
    unsafe { simd_fma(a, b, c) }
}

/// A sum and a sum of squares, kept two at a time as gfx942's packed instructions take them.
/// Vectors of zeros at the end change nothing, so all tile sizes give the same bits.
#[derive(Clone, Copy)]
pub(crate) struct Powers {
    sum: f32x2,
    squares: f32x2,
}

impl Powers {
    /// Of no elements. Adding -0 is free.
    pub(crate) const NONE: Self = Self { sum: f32x2::splat(-0.0), squares: f32x2::splat(-0.0) };

    /// Of all that a thread holds of `values`.
    #[inline(always)]
    pub(super) fn of<S: Shape>(values: Values<S>) -> Self {
        Self::NONE.and(values)
    }

    /// Of these, and then of `values`.
    #[inline(always)]
    pub(crate) fn and<S: Shape>(mut self, values: Values<S>) -> Self {
        unrolled!(j below S::VECTORS => self = self.with::<S>(values.vector(j)));
        self
    }

    /// These, with `a` in the sum, and its products with `b` in place of its squares.
    #[inline(always)]
    pub(crate) fn and_products<S: Shape>(mut self, a: Values<S>, b: Values<S>) -> Self {
        unrolled!(j below S::VECTORS => unrolled!(index below S::LEN / 2 => {
            let [a, b] = unrolled!(side in 2 => f32x2::from_slice(&[a, b][side].vector(j)[2 * index..]));
            self = Self { sum: self.sum + a, squares: fma(a, b, self.squares) };
        }));
        self
    }

    #[inline(always)]
    fn with<S: Shape>(mut self, vector: Vector) -> Self {
        unrolled!(index below S::LEN / 2 => {
            let pair = f32x2::from_array([vector[2 * index], vector[2 * index + 1]]);
            self = Self { sum: self.sum + pair, squares: fma(pair, pair, self.squares) };
        });
        self
    }

    #[inline(always)]
    pub(crate) fn sum(self) -> f32 {
        self.sum[0] + self.sum[1]
    }

    #[inline(always)]
    pub(crate) fn squares(self) -> f32 {
        self.squares[0] + self.squares[1]
    }
}

impl<S: Shape> Row<S> {
    /// The mean of `values`, and the sum of their squared distances from it. That stays accurate
    /// where the mean is large beside the deviation.
    #[inline(always)]
    pub fn welford(&mut self, values: Values<S>) -> Pass<Welford<f32>> {
        let values = self.padded_with(values, 0.0);
        let row = self.welford_with(values, Division { is_fast: true }, false);
        // `max` would drop a NaN.
        self.proceed(Welford { m2: if row.m2 < 0.0 { 0.0 } else { row.m2 }, ..row })
    }

    /// The sum of the squares of `values`. Their padding is zero.
    #[inline(always)]
    pub(crate) fn squares(&mut self, values: Values<S>) -> f32 {
        let [squares] = if self.is_known() {
            self.recall()
        } else {
            self.merge_threads([Powers::of(values).squares()], add)
        };
        squares
    }

    /// The sum of the threads' `own` squares, and the largest of the bits of their peaks.
    #[inline(always)]
    pub(crate) fn squares_and_peak(&mut self, own: Powers, own_peak: u32) -> (f32, u32) {
        let [squares, peak] = if self.is_known() {
            self.recall()
        } else {
            let own = [own.squares(), f32::from_bits(own_peak)];
            let merge = |a: [f32; 2], b: [f32; 2]| {
                [a[0] + b[0], f32::from_bits(a[1].to_bits().max(b[1].to_bits()))]
            };
            self.merge_threads(own, merge)
        };
        (squares, peak.to_bits())
    }

    /// The sums of the threads' `own` numbers: up to 3, or 4 in a row of up to 24 waves that is not streamed.
    #[inline(always)]
    pub(crate) fn sums<const K: usize>(&mut self, own: [f32; K]) -> [f32; K] {
        if self.is_known() { self.recall() } else { self.merge_threads(own, add) }
    }

    /// Whether `holds`, which a row's threads agree on, is true of all the rows that share this wave.
    #[inline(always)]
    pub(crate) fn all_in_wave(&self, holds: bool) -> bool {
        let mut fails = u32::from(!holds);
        if self.geometry.lanes < WAVE {
            fails = within_wave(fails, WAVE, u32::max);
        }
        arch::uniform(fails) == 0
    }

    /// The sum of `values`, and of their squares. Their padding is zero.
    #[inline(always)]
    pub(crate) fn powers(&mut self, values: Values<S>) -> [f32; 2] {
        let powers = Powers::of(values);
        self.sums([powers.sum(), powers.squares()])
    }

    /// Welford's state for `values`, whose `m2` may be just under 0. Their padding is zero,
    /// and they are 16-bit numbers if `are_narrow`.
    #[inline(always)]
    pub(crate) fn welford_with(
        &mut self,
        values: Values<S>,
        division: Division,
        are_narrow: bool,
    ) -> Welford<f32> {
        let count = self.width();
        if self.is_known() {
            let [mean, m2] = self.recall();
            return Welford { mean, m2, count };
        }
        let chunk = self.welford_of_wave(values, division, are_narrow);
        let Welford { mut mean, mut m2, count: held } =
            self.gather(chunk, move |a, b| division.merge(a, b));
        if !self.is_gathered() {
            return chunk;
        }
        if self.geometry.lanes > WAVE {
            // Merging all waves at once takes two sums and one division, where merging pairs takes
            // a division at each step.
            let part = self.gather_waves(Welford { mean, m2, count: held });
            let (weight, first) =
                (part.count as f32, f32::from_bits(arch::first_lane(part.mean.to_bits())));
            let [excess] = self.merge_gathered([weight * (part.mean - first)], add);
            mean = first + division.divide(excess, count as f32);
            let delta = part.mean - mean;
            [m2] = self.merge_gathered([part.m2 + weight * delta * delta], add);
        }
        self.turn ^= 1;
        self.remember([mean, m2]);
        Welford { mean, m2, count }
    }

    /// Welford's state for all that the wave holds of the row, taken as one chunk. That needs
    /// two or three sums over the wave, where going lane by lane would need six merges.
    #[inline(always)]
    fn welford_of_wave(
        &self,
        values: Values<S>,
        division: Division,
        are_narrow: bool,
    ) -> Welford<f32> {
        let (count, lanes) = (self.wave_columns(), self.geometry.lanes);
        let [sum] = within_wave([Powers::of(values).sum()], lanes, add);
        let guess = division.divide(sum, count as f32);
        let shift = arch::negated(guess);
        let mut deviations = Powers::NONE;
        unrolled!(j below S::VECTORS => {
            // Padding is zero already, so one select keeps a whole vector of it so.
            let shifted = (values.part(j) + if self.tile.holds(j) { shift } else { 0.0 }).vector(0);
            deviations = deviations.with::<S>(self.tile.trimmed(j, shifted, 0.0));
        });
        // What the deviations add up to is the guess's rounding error. Taking it out makes the
        // mean of a constant row exact. A wave's sum of equal 16-bit values is exact already, which
        // leaves only the division's error.
        let [rest, squares] = if are_narrow {
            [fmaf32(shift, count as f32, sum), within_wave([deviations.squares()], lanes, add)[0]]
        } else {
            within_wave([deviations.sum(), deviations.squares()], lanes, add)
        };
        let error = division.divide(rest, count as f32);
        Welford { mean: guess + error, m2: squares - error * rest, count }
    }

    /// How many of the chunk's columns this thread's wave holds of its row.
    #[inline(always)]
    fn wave_columns(&self) -> u32 {
        let span = self.geometry.lanes.min(WAVE) * S::LEN as u32;
        if !S::PADDED {
            return span * S::VECTORS as u32;
        }
        let first = self.stream.start + arch::uniform(self.lane / WAVE) * WAVE * S::LEN as u32;
        let left = self.width().cast_signed() - first.cast_signed();
        let mut held = 0;
        unrolled!(j below S::VECTORS => {
            let left = left - (j as u32 * self.tile.step).cast_signed();
            held += left.min(span.cast_signed()).max(0);
        });
        held.cast_unsigned()
    }
}
