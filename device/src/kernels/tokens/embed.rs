//! Gives each token its row of a table.

use super::{Instance, Step::Embed};
use crate::abi::views::*;
use crate::format::DataType::{Bf16, F16, F32};
#[cfg(gpu)]
use {
    crate::abi::Pieces,
    crate::tile::expert::{Of, Shaped},
    crate::tile::{Row, Shape, kernel},
};

arguments! {
    /// The kernel's arguments.
    pub struct Args<T: Float> {
        /// A row for each token that there is.
        table: RowTable<T>,
        /// Each row's token, in one word or two.
        tokens: Spans<i32>,
        /// The results.
        y: RowsMut<T>,
        /// What they are multiplied by.
        scale: f32,
    }
}

instances! {
    [gpu] "tokens_" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [("embed" "", Embed, false) ("embed" "_ragged", Embed, true)]
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Pieces, type S = Shaped<{ I.is_ragged }>, type T = Of<{ I.dtype }>)]
fn embed<S: Shape, T: Float>(row: &mut Row<S>, args: Args<T>) {
    let words = row.table(args.tokens);
    let token = if words.get(1).unwrap_or(0) == 0 { words.get(0).unwrap_or(-1) } else { -1 };
    let scale = if args.table.row(token).is_some() { args.scale } else { f32::NAN };
    let values = row.load(args.table.row_or_zeros(token));
    row.store(args.y, values * scale);
}
