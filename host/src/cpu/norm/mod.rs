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

use self::quant::Quantiser;
use self::row::Row;
use self::statistics::Statistics;
use super::simd::{Isa, Kernel, LINE, Vector};
use super::span::{Float, pointer};
use super::threads;
use crate::norm::{Offsets, Problem};

/// An output this large would leave the last-level cache before anyone read it, so it is written
/// past the cache, which saves fetching each line first.
const STREAMING_BYTES: u64 = 16 << 20;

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

impl Task<'_> {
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
        let Range { start: mut index, end } = self.rows;
        let mut rows = [problem.rows.offsets(index), problem.rows.offsets(index + 1)];
        while index < end {
            // Reading the weight and bias is much of a plain row's cost, so two rows share it.
            let alike = !self.streaming || rows[0].y % LINE as u64 == rows[1].y % LINE as u64;
            let count = if plain.is_some() && index + 1 < end && alike { 2 } else { 1 };
            index += count as u64;
            let next = [problem.rows.offsets(index), problem.rows.offsets(index + 1)];
            // SAFETY: `count` of the rows are the task's, and no other is used.
            unsafe {
                let mut statistics = [Statistics::default(); 2];
                for (statistics, &offsets) in statistics.iter_mut().zip(&rows[..count]) {
                    let row = Row::new(problem, offsets, offsets, plain);
                    let found = statistics::of::<V>(&row, &problem.options);
                    self.save(found, offsets);
                    *statistics = found.with_one_nan();
                }
                let row = Row::new(problem, rows[0], next[0], plain);
                let partner = Row::new(problem, rows[count - 1], next[1], plain);
                match &mut quantiser {
                    Some(quantiser) => quantiser.write::<V>(&row, statistics[0], rows[0]),
                    None => {
                        row.write::<V>((count == 2).then_some(&partner), statistics, self.streaming)
                    }
                }
            }
            rows = next;
        }
    }

    /// # Safety
    /// As for the task, and the row at `offsets` is one of its rows.
    #[inline(always)]
    unsafe fn save(&self, statistics: Statistics, offsets: Offsets) {
        let Problem { mean, inv_std, .. } = self.problem;
        for (output, value) in [(mean, statistics.mean), (inv_std, statistics.inv_std)] {
            if let Some(output) = *output {
                // SAFETY: the caller's.
                unsafe { pointer(output, 4 * offsets.row).cast::<f32>().write(value) };
            }
        }
    }
}
