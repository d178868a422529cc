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
use super::simd::{Isa, Kernel, Vector};
use super::span::{Float, pointer};
use super::threads;
use crate::norm::Problem;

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
                Some(Float::Bf16) => self.normalise::<V>(Some(Float::Bf16)),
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
        let mut next = problem.rows.offsets(self.rows.start);
        for index in self.rows.clone() {
            let offsets = std::mem::replace(&mut next, problem.rows.offsets(index + 1));
            // SAFETY: the row is one of the task's, as are its statistics.
            unsafe {
                let row = Row::new(problem, offsets, next, plain);
                let statistics = statistics::of::<V>(&row, &problem.options);
                match &mut quantiser {
                    Some(quantiser) => quantiser.write::<V>(&row, statistics, offsets),
                    None => row.write::<V>(statistics, self.streaming),
                }
                if let Some(mean) = problem.mean {
                    pointer(mean, 4 * offsets.row).cast::<f32>().write(statistics.mean);
                }
                if let Some(inv_std) = problem.inv_std {
                    pointer(inv_std, 4 * offsets.row).cast::<f32>().write(statistics.inv_std);
                }
            }
        }
    }
}
