//! Each token's cross-entropy, and what [`slope`](super::slope) needs for its gradient.

use super::measure::Measured;
use super::{Instance, Step::Score};
use crate::abi::views::*;
use crate::format::DataType::{Bf16, F16};
#[cfg(gpu)]
use {
    crate::abi::Numbered,
    crate::tile::expert::{Of, Shaped},
    crate::tile::{Pass, Row, Shape, kernel},
};

/// The floats that a row passes on: its top, the sum of its weights, its label, the factor of its gradient, and 1 over
/// the lift.
pub const TERMS: u32 = 5;

arguments! {
    /// The kernel's arguments.
    pub struct Args<T: Float> {
        /// The logits.
        logits: Spans<T>,
        /// Their pieces.
        measured: Measured,
        /// Each row's label, in one word or two.
        labels: Spans<i32>,
        /// The label that gives no loss.
        ignored: i64,
        /// The gradient of its loss, which is 1 if this has no columns.
        dlosses: Spans<f32>,
        /// A power of two that the logits' gradient is multiplied by.
        lift: f32,
        /// Its loss.
        losses: PerRowMut<f32>,
        /// Its [`TERMS`].
        terms: SpansMut<f32>,
    }
}

instances! {
    [gpu] "tokens_" [("f16" [F16]) ("bf16" [Bf16])] [("score" "", Score, false)]
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Numbered, type S = Shaped<{ I.is_ragged }>, type T = Of<{ I.dtype }>)]
fn score<S: Shape, T: Float>(row: &mut Row<S>, args: Args<T>) -> Pass {
    let words = row.table(args.labels);
    let low = words.get(0).unwrap_or(0);
    let label = i64::from(words.get(1).unwrap_or(low >> 31)) << 32 | i64::from(low.cast_unsigned());
    let exists = label.cast_unsigned() < args.logits.width().into();
    let factor = row.table(args.dlosses).get(0).unwrap_or(1.0) * args.lift;

    let softmax = args.measured.softmax(row, args.logits)?;
    let loss = 0.0 - softmax.log_probability(if exists { label as u32 } else { u32::MAX });
    let [loss, factor] = if label == args.ignored { [0.0; 2] } else { [loss, if exists { factor } else { f32::NAN }] };
    row.store_once(args.losses, loss);
    let terms: [f32; TERMS as usize] = [softmax.top, softmax.sum, low as f32, factor, 1.0 / args.lift];
    unrolled!(at below TERMS as usize => row.store_at(args.terms, at as u32, terms[at]));
    Ok(())
}
