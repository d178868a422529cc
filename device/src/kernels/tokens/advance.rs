//! Makes room for each sequence's next token, and logs the last draw. A row is a sequence.

use super::{Instance, Step::Advance};
use crate::abi::views::*;
use crate::format::DataType::S32;
#[cfg(gpu)]
use {
    crate::abi::Numbered,
    crate::tile::expert::Shaped,
    crate::tile::{Row, Shape, kernel},
};

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// Each sequence's tokens so far, which gain one.
        ends: PerRowMut<i32>,
        /// That one's position.
        positions: PerRowMut<i32>,
        /// Its slot in the cache.
        slots: PerRowMut<i32>,
        /// The sequence's pages.
        pages: Spans<i32>,
        /// The slots in a page.
        page_size: u32,
        /// The words of a token and of its log-probability.
        drawn: [Spans<i32>; 2],
        /// Rings that keep those by their positions. They may be empty.
        logs: [SpansMut<i32>; 2],
    }
}

instances! {
    tokens_advance: (S32, Advance, false),
}

/// The slot at `position`, which is in this `page`, or -1 if there is none.
#[inline(always)]
pub fn slot(position: u32, page: i32, page_size: u32) -> i32 {
    let slot = i64::from(page) * i64::from(page_size) + i64::from(position % page_size.max(1));
    if page >= 0 && position < 1 << 31 && slot < 1 << 31 { slot as i32 } else { -1 }
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Numbered, type S = Shaped<{ I.is_ragged }>)]
fn advance<S: Shape>(row: &mut Row<S>, args: Args) {
    let end = row.load_once(args.ends.readable());
    let position = end.cast_unsigned();
    let page = row.table(args.pages).get(position / args.page_size.max(1)).unwrap_or(-1);
    row.store_once(args.ends, end.saturating_add(1));
    row.store_once(args.positions, end);
    row.store_once(args.slots, slot(position, page, args.page_size));
    unrolled!(at below 2 => {
        let word = row.table(args.drawn[at]).get(0).unwrap_or(0);
        row.store_at(args.logs[at], position % args.logs[at].width().max(1), word);
    });
}
