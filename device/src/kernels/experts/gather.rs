//! Copies each pair's token to its slot. A row is a pair. If there are few, each finds its own slot, which saves a
//! launch of [`order`](super::order).

use super::{Choices, Instance, Step::Gather};
use crate::abi::views::*;
use crate::format::DataType::F16;
#[cfg(not(gpu))]
use half::f16;
#[cfg(gpu)]
use {
    super::{SPOILT, UNUSED},
    crate::tile::expert::Shaped,
    crate::abi::Pieces,
    crate::matrix::Tiling,
    crate::tile::{Pass, Row, Shape, Values, f16, kernel},
};

/// The most pairs that are few.
pub const FEW: u32 = 256;

arguments! {
    /// The kernel's arguments. Any 16 bits pass for an f16.
    pub struct Args {
        /// The tokens.
        x: RowTable<f16>,
        /// A row for each slot.
        y: RowTableMut<f16>,
        /// Each pair's expert.
        choices: Choices,
        /// The choices of a token.
        top_k: u32,
        /// The launch's first pair.
        first: u32,
        /// Each pair's slot, or what stands for one.
        slots: PerRowMut<i32>,
        /// For few pairs, the same span for all rows, with each slot's [link](crate::matrix::Tiling::LINKED).
        /// Otherwise it has no columns.
        links: SpansMut<i32>,
    }
}

instances! {
    experts_gather: (F16, Gather, false),
    experts_gather_ragged: (F16, Gather, true),
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Pieces, type S = Shaped<{ I.is_ragged }>)]
fn gather<S: Shape>(row: &mut Row<S>, args: Args) -> Pass {
    let (Args { choices, slots, links, .. }, pair) = (args, args.first + row.index_in_batch());
    let x = row.request(args.x.row_or_zeros(pair / args.top_k.max(1)));
    let (key, is_few, is_first_piece) = (choices.key(pair), links.width() > 0, row.left() == 0);
    let has_expert = key < choices.experts as f32;

    let mut slot = UNUSED;
    if is_few {
        // One sum counts the pairs that come before this one, and those up to its expert's last.
        const THROUGH: u32 = 2 * FEW;
        let (mut counts, mut first) = (Values::splat(0.0), 0);
        while first < links.width() {
            let keys = row.map(counts, move |column, _| choices.key(first + column));
            counts += row.map(keys, move |column, other| {
                let is_before = other < key || other == key && first + column < pair;
                (u32::from(is_before) + u32::from(other <= key) * THROUGH) as f32
            });
            first += row.width();
        }
        let counts = row.sum(counts)? as u32;
        slot = (counts % THROUGH).cast_signed();
        let link = Tiling::link(key as u32, counts / THROUGH);
        row.store_at(
            links,
            if is_first_piece { slot.cast_unsigned() } else { u32::MAX },
            link.cast_signed(),
        );
    } else if has_expert {
        slot = row.load_once(slots.readable());
    }
    if !has_expert {
        slot = if key == choices.experts as f32 { UNUSED } else { SPOILT };
    }
    if is_first_piece && (is_few || !has_expert) {
        row.store_once(slots, slot);
    }
    if let Some(y) = args.y.row(slot) {
        row.store_codes(y, 0, x.packed(0, 16)[0]);
    }
    Ok(())
}
