//! A row's mean and deviation. The order of every sum depends on the row's length alone.

use arrayvec::ArrayVec;
use ferrotile_device::welford::{Welford, welford_merge};

use super::row::Row;
use crate::cpu::simd::Vector;
use crate::cpu::span::{Columns, for_each_vector, zero_padding};
use crate::ops::norm::Options;

/// The columns that are summed as one chunk. A lane adds 32 of them in sequence, and all other
/// sums are pairwise, which bounds the error at any width.
const BLOCK: usize = 1024;

/// A row has at most 2^14 blocks.
const LEVELS: usize = 15;

/// How often a block's pivot may move from 0 towards its mean.
const REFINEMENTS: u32 = 2;

#[derive(Clone, Copy, Default)]
pub(super) struct Statistics {
    pub(super) mean: f32,
    pub(super) inv_std: f32,
}

impl Statistics {
    /// The same effect, with at most one NaN. Which of two survives a product is the compiler's
    /// choice at each place, and a row's bits must not depend on the place that computes them.
    #[inline(always)]
    pub(super) fn with_one_nan(self) -> Self {
        if self.inv_std.is_nan() { Self { mean: f32::NAN, inv_std: 1.0 } } else { self }
    }
}

#[inline(always)]
pub(super) fn of<V: Vector>(row: &Row, options: &Options) -> Statistics {
    let centred = options.welford && !options.rms;
    let merge = |a, b| if centred { welford_merge::<f32, false>(a, b) } else { add(a, b) };

    // Like the digits of a binary counter, these cover ever smaller powers of two of blocks.
    let mut pending = ArrayVec::<Welford<f32>, LEVELS>::new();
    let (mut start, mut blocks, mut pivot) = (0, 0u32, 0.0);
    let total = loop {
        let end = row.width.min(start + BLOCK);
        let mut merged = block::<V>(row, start, end, centred, &mut pivot);
        let carries = if end == row.width { blocks.count_ones() } else { blocks.trailing_ones() };
        for earlier in (0..carries).map_while(|_| pending.pop()) {
            merged = merge(earlier, merged);
        }
        if end == row.width {
            break merged;
        }
        pending.push(merged);
        (start, blocks) = (end, blocks + 1);
    };

    let count = row.width as f32;
    let (mean, variance) = if centred {
        (total.mean, total.m2 / count)
    } else {
        let mean = if options.rms { 0.0 } else { total.mean / count };
        (mean, total.m2 / count - mean * mean)
    };
    // `max` would drop a NaN.
    let variance = if variance < 0.0 { 0.0 } else { variance };
    let square = variance + options.eps;
    // An infinite variance would turn the row into zeros. Beside such a mean, a GPU's rounding errors
    // overflow when they are squared, and every device must agree.
    let is_measured = (mean * mean + square).is_finite();
    Statistics { mean, inv_std: if is_measured { 1.0 / square.sqrt() } else { f32::NAN } }
}

#[inline(always)]
fn add(a: Welford<f32>, b: Welford<f32>) -> Welford<f32> {
    Welford { mean: a.mean + b.mean, m2: a.m2 + b.m2, count: a.count + b.count }
}

/// The statistics of the columns from `start` to `end`. Unless `centred`, `mean` holds their sum
/// and `m2` the sum of their squares.
///
/// Squared distances from any pivot give m2, once corrected by the sum of the distances, and do so
/// accurately if that correction is small. The previous block's `pivot` usually serves. If not, the
/// search starts at 0, which suits most activations. The mean just found is the next pivot, and the
/// one after is the mean to its last bit, so that a constant row has no deviation at all.
#[inline(always)]
fn block<V: Vector>(
    row: &Row,
    start: usize,
    end: usize,
    centred: bool,
    pivot: &mut f32,
) -> Welford<f32> {
    let count = (end - start) as u32;
    let mut retries = if *pivot == 0.0 { REFINEMENTS } else { REFINEMENTS + 1 };
    loop {
        // A constant pivot of 0 costs no subtraction.
        let (sum, squares) = if *pivot == 0.0 {
            distances::<V>(row, start, end, 0.0)
        } else {
            distances::<V>(row, start, end, *pivot)
        };
        if !centred {
            return Welford { mean: sum, m2: squares, count };
        }
        let shift = sum / count as f32;
        let (mean, correction) = (*pivot + shift, sum * shift);
        let accurate = sum == 0.0 || (4.0 * correction < squares && squares.is_finite());
        if accurate || retries == 0 {
            return Welford { mean, m2: squares - correction, count };
        }
        retries -= 1;
        *pivot = if retries == REFINEMENTS {
            0.0
        } else if squares.is_finite() {
            mean
        } else {
            // Values whose squares overflow may still be close to each other.
            // SAFETY: the column is within the row.
            unsafe { row.sum::<V>(Columns { start, count: 1 }) }.to_f32()[0]
        };
    }
}

/// The sum of the columns' distances from `pivot`, and the sum of their squares.
#[inline(always)]
fn distances<V: Vector>(row: &Row, start: usize, end: usize, pivot: f32) -> (f32, f32) {
    let (mut sum, mut squares) = (V::splat(0.0), V::splat(0.0));
    for_each_vector(
        start,
        end,
        #[inline(always)]
        |at| {
            // SAFETY: the columns are within the row.
            let distance = zero_padding(unsafe { row.sum::<V>(at) } - V::splat(pivot), at);
            sum = sum + distance;
            squares = distance.mul_add(distance, squares);
        },
    );
    (sum.sum(), squares.sum())
}
