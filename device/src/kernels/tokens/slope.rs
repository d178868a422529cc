//! Replaces logits with the gradient of their cross-entropy.

use super::{Instance, Step::Slope};
use crate::abi::views::*;
use crate::format::DataType::{Bf16, F16};
#[cfg(gpu)]
use {
    super::measure::{capped, weight},
    crate::abi::Pieces,
    crate::tile::expert::{Of, Shaped},
    crate::tile::{Row, Shape, Values, kernel},
};

arguments! {
    /// The kernel's arguments.
    pub struct Args<T: Float> {
        /// Each row's logits.
        logits: RowsMut<T>,
        /// Their soft cap, or 0.
        cap: f32,
        /// Its [`TERMS`](super::score::TERMS).
        terms: Spans<f32>,
    }
}

instances! {
    [gpu] "tokens_" [("f16" [F16]) ("bf16" [Bf16])] [("slope" "", Slope, false) ("slope" "_ragged", Slope, true)]
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Pieces, type S = Shaped<{ I.is_ragged }, { I.step.vectors() as usize }>, type T = Of<{ I.dtype }>)]
fn slope<S: Shape, T: Float>(row: &mut Row<S>, args: Args<T>) {
    let Args { logits: tensor, cap, terms } = args;
    let [top, sum, label, factor] = unrolled!(at in 4 => row.table(terms).get(at as u32).unwrap_or(0.0));
    let (mut logits, label, share) = (row.load(tensor), (label as u32).wrapping_sub(row.left() as u32), 1.0 / sum);
    if cap > 0.0 {
        logits = logits.map(move |logit| capped(logit, cap));
    }
    let mut slopes = row.map(logits, move |column, logit| (weight(logit, top) * share - if column == label { 1.0 } else { 0.0 }) * factor);
    if cap > 0.0 {
        slopes *= (logits * (1.0 / cap)).map(|tanh| 1.0 - tanh * tanh);
    }
    row.store(tensor, if factor == 0.0 { Values::splat(0.0) } else { slopes });
}
