//! The denominator of a softmax, piece by piece. Sampling and the loss share it, and so give a token's log-probability
//! the same bits.

use super::{Instance, Step::Measure};
use crate::abi::views::*;
use crate::format::DataType::{Bf16, F16, F32};
#[cfg(gpu)]
use {
    crate::abi::Pieces,
    crate::geometry::VECTOR_LEN,
    crate::tile::expert::{Of, Shaped},
    crate::tile::{Pass, Row, Shape, Values, exp2, kernel, log, tanh},
    core::f32::consts::LOG2_E,
};

/// The most logits that a workgroup takes.
pub const PIECE: u32 = 8192;

arguments! {
    /// The kernel's arguments.
    pub struct Args<T: Float> {
        /// Each row's logits.
        logits: Rows<T>,
        /// A logit x becomes `cap * tanh(x / cap)`, unless this is 0.
        cap: f32,
        /// For each piece: its greatest logit, and the sum of its weights in units of that one's.
        masses: [SpansMut<f32>; 2],
    }
}

instances! {
    [gpu] "tokens_" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [("measure" "", Measure, false) ("measure" "_ragged", Measure, true)]
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Pieces, type S = Shaped<{ I.is_ragged }, { I.step.vectors() as usize }>, type T = Of<{ I.dtype }>)]
fn measure<S: Shape, T: Float>(row: &mut Row<S>, args: Args<T>) -> Pass {
    let mut logits = row.load(args.logits);
    if args.cap > 0.0 {
        logits = logits.map(move |logit| capped(logit, args.cap));
    }
    let top = row.max(logits)?;
    let top = if top < f32::MIN { f32::MIN } else { top };
    let mass = [top, row.sum(logits.map(move |logit| weight(logit, top)))?];
    unrolled!(at below 2 => row.store_at(args.masses[at], row.left() as u32 / PIECE, mass[at]));
    Ok(())
}

/// A `logit` under a `cap` that is not 0.
#[cfg(gpu)]
#[inline(always)]
pub(super) fn capped(logit: f32, cap: f32) -> f32 {
    cap * tanh(logit * (1.0 / cap))
}

/// The weight of a `logit`, where that of the `top` is 1.
#[cfg(gpu)]
#[inline(always)]
pub(super) fn weight(logit: f32, top: f32) -> f32 {
    exp2((logit - top) * LOG2_E)
}

arguments! {
    /// What has been measured of each row's logits.
    pub struct Measured {
        /// As in [`Args`].
        cap: f32,
        /// Likewise. A row has a thread for every two pieces at least.
        masses: [Spans<f32>; 2],
    }
}

/// A whole row's softmax.
#[cfg(gpu)]
#[derive(Clone, Copy)]
pub(super) struct Softmax<T> {
    pub(super) logits: Table<T>,
    pub(super) cap: f32,
    pub(super) top: f32,
    /// Of all the weights. It is not positive if a logit is NaN or infinite, or all are -∞.
    pub(super) sum: f32,
    /// This thread's number, and the first of its pieces that has the top, or else infinity.
    pub(super) thread: u32,
    pub(super) best_piece: f32,
}

#[cfg(gpu)]
impl Measured {
    #[inline(always)]
    pub(super) fn softmax<S: Shape, T: Float>(self, row: &mut Row<S>, logits: Spans<T>) -> Pass<Softmax<T>> {
        let thread = row.column(0).unwrap_or(0) / VECTOR_LEN;
        let pieces = [thread, thread + row.width() / VECTOR_LEN];
        let tops = unrolled!(at in 2 => row.table(self.masses[0]).get(pieces[at]).unwrap_or(f32::MIN));
        let sums = unrolled!(at in 2 => row.table(self.masses[1]).get(pieces[at]).unwrap_or(0.0));
        let top = row.max(Values::splat(tops[0].max(tops[1])))?;
        let sum = row.sum_threads(sums[0] * weight(tops[0], top) + sums[1] * weight(tops[1], top))?;
        let [first, second] = unrolled!(at in 2 => if tops[at] == top && sums[at] > 0.0 { pieces[at] as f32 } else { f32::INFINITY });
        Ok(Softmax { logits: row.table(logits), cap: self.cap, top, sum, thread, best_piece: first.min(second) })
    }
}

#[cfg(gpu)]
impl<T: Float> Softmax<T> {
    /// It is NaN if there is no such `token`.
    #[inline(always)]
    pub(super) fn log_probability(self, token: u32) -> f32 {
        let logit = self.logits.get(token).unwrap_or(f32::NAN);
        (if self.cap > 0.0 { capped(logit, self.cap) } else { logit }) - self.top - log(self.sum)
    }
}
