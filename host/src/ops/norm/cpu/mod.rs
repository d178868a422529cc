//! Layernorm and RMSNorm, a row to a thread.
//!
//! A row is read once for its statistics and again, from the cache, for its outputs. Nothing is
//! written until the last reading, and then each column after it is read, so outputs may be inputs.

mod quant;
mod row;
mod statistics;
#[cfg(test)]
mod tests;

use std::ops::Range;

use arrayvec::ArrayVec;

use self::quant::Quantiser;
use self::row::{Affine, Row};
use self::statistics::Statistics;
use crate::cpu::simd::{Isa, Kernel, LANES, LINE, Vector};
use crate::cpu::span::{Float, for_each_vector, pointer};
use crate::cpu::threads;
use crate::ops::norm::{Offsets, Problem};

/// An output this large would leave the last-level cache before anyone read it, so it is written
/// past the cache, which saves fetching each line first.
const STREAMING_BYTES: u64 = 16 << 20;

/// Reading the weight and bias is much of a row's cost, so a batch of rows shares it. The batch
/// stays in the second-level cache, and a tile of the weight and bias in the first.
const BATCH_ROWS: usize = 8;
const BATCH_ELEMENTS: usize = 1 << 16;
const TILE: usize = 1024;

/// Shorter rows lose more to two partial vectors than they gain from aligned stores.
const MIN_ALIGNED_WIDTH: usize = 512;

/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(crate) unsafe fn norm(problem: &Problem) {
    let (isa, rows, width) = (Isa::best(), problem.rows.count(), u64::from(problem.width));
    let y_bytes = (rows * width).saturating_mul(u64::from(problem.y.dtype.bits() / 8));
    let streaming = y_bytes >= STREAMING_BYTES && problem.y.address() != problem.x.address();
    // SAFETY: the caller's, and each row goes to one thread.
    threads::share(rows, width, &|rows| unsafe { isa.run(Task { problem, rows, streaming }) });
}

/// Some rows of a problem. To run it, their memory must be live, and held exclusively where it is
/// written.
struct Task<'a> {
    problem: &'a Problem,
    rows: Range<u64>,
    streaming: bool,
}

impl Kernel for Task<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        // SAFETY: the caller's.
        unsafe {
            // Each call is a copy of the pipeline. The first three have no branch on type or fusion.
            match Row::plain_type(self.problem) {
                Some(Float::F32) => self.normalise::<V>(Some(Float::F32)),
                Some(Float::F16) => self.normalise::<V>(Some(Float::F16)),
                Some(Float::Bf16) => self.normalise::<V::ForBf16>(Some(Float::Bf16)),
                None => self.normalise::<V>(None),
            }
        }
        if self.streaming {
            V::finish_streaming();
        }
    }
}

/// A row whose statistics are known, and whose outputs are not yet written.
struct Measured {
    offsets: Offsets,
    /// The row in its place in the next batch.
    later: Offsets,
    statistics: Statistics,
}

impl Task<'_> {
    fn batch_rows(&self) -> usize {
        // A batch's vectors are aligned for its first row, and only aligned ones can be streamed.
        let alike = self.problem.rows.0.iter().all(|axis| axis.step.y.is_multiple_of(LINE as u64));
        let most = if alike || !self.streaming { BATCH_ROWS } else { 1 };
        (BATCH_ELEMENTS / self.problem.width as usize).clamp(1, most)
    }

    /// # Safety
    /// As for the task, and `plain` is the problem's [`Row::plain_type`].
    #[inline(always)]
    unsafe fn normalise<V: Vector>(&self, plain: Option<Float>) {
        let problem = self.problem;
        let mut quantiser = match problem.quant {
            // SAFETY: the scale is live.
            Some(quant) if plain.is_none() => Some(unsafe { Quantiser::new(problem, quant) }),
            _ => None,
        };
        let batch_rows = self.batch_rows();
        for first in self.rows.clone().step_by(batch_rows) {
            let mut batch = ArrayVec::<Measured, BATCH_ROWS>::new();
            for index in (first..self.rows.end).take(batch_rows) {
                let offsets = problem.rows.offsets(index);
                let later = problem.rows.offsets(index + batch_rows as u64);
                // SAFETY: the row is one of the task's.
                unsafe {
                    let row = Row::new(problem, offsets, later, plain);
                    let found = if problem.options.are_given[1] {
                        self.given(offsets)
                    } else {
                        self.save(statistics::of::<V>(&row, &problem.options), offsets)
                    };
                    let statistics = found.with_one_nan();
                    match &mut quantiser {
                        Some(quantiser) => quantiser.write::<V>(&row, statistics, offsets),
                        None => batch.push(Measured { offsets, later, statistics }),
                    }
                }
            }
            // SAFETY: the caller's.
            unsafe { self.write::<V>(&batch, plain) };
        }
    }

    /// # Safety
    /// As for `normalise`. The batch's rows are the task's, and are not quantised.
    #[inline(always)]
    unsafe fn write<V: Vector>(&self, batch: &[Measured], plain: Option<Float>) {
        let Some(first) = batch.first() else { return };
        // SAFETY: the caller's.
        let first = unsafe { Row::new(self.problem, first.offsets, first.later, plain) };
        let head = if first.width >= MIN_ALIGNED_WIDTH { first.y.columns_before_line() } else { 0 };
        let (mut start, mut end) = (0, head);
        while start < first.width {
            let mut affine = ArrayVec::<Affine<V>, { TILE / LANES }>::new();
            for_each_vector(
                start,
                end,
                #[inline(always)]
                // SAFETY: the columns are within the row.
                |at| affine.push(unsafe { first.affine(at) }),
            );
            for measured in batch {
                // SAFETY: the caller's.
                let row =
                    unsafe { Row::new(self.problem, measured.offsets, measured.later, plain) };
                let streaming = self.streaming && row.y.columns_before_line() == head;
                let statistics = measured.statistics;
                for_each_vector(
                    start,
                    end,
                    #[inline(always)]
                    // SAFETY: the columns are within the row, whole vectors start at `head`, and
                    // `run` finishes the streaming.
                    |at| unsafe {
                        let affine = affine[(at.start - start) / LANES];
                        row.y.store(at, row.output(at, statistics, affine, true), streaming);
                    },
                );
            }
            (start, end) = (end, first.width.min(end + TILE));
        }
    }

    /// # Safety
    /// As for the task, and the row at `offsets` is one of its rows.
    #[inline(always)]
    unsafe fn save(&self, statistics: Statistics, offsets: Offsets) -> Statistics {
        let Problem { mean, inv_std, .. } = self.problem;
        for (output, value) in [(mean, statistics.mean), (inv_std, statistics.inv_std)] {
            if let Some(output) = *output {
                // SAFETY: the caller's.
                unsafe { pointer(output, 4 * offsets.row).cast::<f32>().write(value) };
            }
        }
        statistics
    }

    /// # Safety
    /// As for [`Self::save`].
    #[inline(always)]
    unsafe fn given(&self, offsets: Offsets) -> Statistics {
        // SAFETY: the caller's.
        let read = |given| unsafe { pointer(given, 4 * offsets.row).cast::<f32>().read() };
        let Problem { mean, inv_std, .. } = *self.problem;
        Statistics { mean: mean.map_or(0.0, read), inv_std: inv_std.map_or(0.0, read) }
    }
}
