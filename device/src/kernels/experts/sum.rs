//! Adds up what a token's experts have made of it, in the order of its choices. A row is a token.

use super::{Instance, Step::Sum};
use crate::abi::views::*;
use crate::format::DataType::{Bf16, F16};
#[cfg(gpu)]
use {
    super::{SPOILT, UNUSED},
    crate::abi::Pieces,
    crate::tile::expert::{Of, together, Shaped},
    crate::tile::{Row, Shape, Values, kernel},
};

arguments! {
    /// The kernel's arguments.
    pub struct Args<T: Float> {
        /// A row for each slot.
        results: RowTable<T>,
        /// The slot of each choice, or what stands for one.
        slots: Spans<i32>,
        /// Its weight, unless this has no columns.
        weights: Spans<T>,
        /// Likewise.
        wide_weights: Spans<f32>,
        /// The sums.
        y: RowsMut<T>,
    }
}

instances! {
    [gpu] "experts_" [("f16" [F16]) ("bf16" [Bf16])] [("sum" "", Sum, false) ("sum" "_ragged", Sum, true)]
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Pieces, type S = Shaped<{ I.is_ragged }>, type T = Of<{ I.dtype }>)]
fn sum<S: Shape, T: Float>(row: &mut Row<S>, args: Args<T>) {
    /// The choices whose loads are in flight together.
    const BATCH: usize = 8;

    let (slots, narrow, wide) =
        (row.table(args.slots), row.table(args.weights), row.table(args.wide_weights));
    let (mut total, mut first) = (Values::splat(0.0), 0);
    while first < args.slots.width() {
        let choices = together(unrolled!(at in BATCH => {
            let choice = first + at as u32;
            (slots.get(choice).unwrap_or(UNUSED), narrow.get(choice).unwrap_or(0.0) + wide.get(choice).unwrap_or(0.0))
        }));
        let results = together(
            unrolled!(at in BATCH => row.request(args.results.row_or_zeros(choices[at].0))),
        );
        unrolled!(at below BATCH => {
            let (slot, weight) = choices[at];
            let weight = if slot == SPOILT { f32::NAN } else if slot == UNUSED { 0.0 } else { weight };
            total = results[at].values().mul_add(Values::splat(weight), total);
        });
        first += BATCH as u32;
    }
    row.store(args.y, total);
}
