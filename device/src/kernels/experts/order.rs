//! Gives many pairs their slots. A row is an expert, and each of its columns looks at every so many pairs.
//!
//! An expert's pairs are in the order of those columns, and then in their own. It is the same in every run, and no
//! result depends on it.

use super::{Choices, Instance, Lds, Step::Order};
use crate::abi::views::*;
use crate::format::DataType::S32;
#[cfg(gpu)]
use {
    crate::geometry::VECTOR_LEN,
    crate::tile::expert::Shaped,
    crate::abi::Numbered,
    crate::tile::{Pass, Row, Shape, Values, kernel},
};

/// The columns of a row.
pub const WIDTH: u32 = 4096;

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// Each pair's expert.
        choices: Choices,
        /// The same span for all rows, with a slot for each pair. Only those that have an expert are written.
        slots: SpansMut<i32>,
        /// Where each expert's slots end.
        ends: PerRowMut<i32>,
        /// With a float for each column.
        lds: Lds,
    }
}

instances! {
    experts_order: (S32, Order, false),
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Numbered, type S = Shaped<{ I.is_ragged }>)]
fn order<S: Shape>(row: &mut Row<S>, args: Args) -> Pass {
    let (Args { choices, slots, ends, lds: Lds { columns: lds, .. } }, expert) =
        (args, row.index() as u32 as f32);
    let (zeros, steps) = (Values::splat(0.0), slots.width().div_ceil(WIDTH));
    // Neighbouring threads take neighbouring pairs, and banks of LDS.
    let place = |column: u32| column % VECTOR_LEN * (WIDTH / VECTOR_LEN) + column / VECTOR_LEN;
    let is_own = move |key: f32| if key == expert { 1.0 } else { 0.0 };

    let (mut lower, mut own) = (zeros, zeros);
    for step in 0..steps {
        let keys = row.map(zeros, move |column, _| choices.key(step * WIDTH + place(column)));
        lower += keys.map(move |key| if key < expert { 1.0 } else { 0.0 });
        own += keys.map(is_own);
    }
    let (start, end) = (row.sum(lower)?, row.sum(lower + own)?);
    row.store_once(ends, end as i32);
    if start == end {
        return Ok(());
    }

    let (mut so_far, mut distance) = (own, 1);
    while distance < WIDTH {
        row.for_each(so_far, move |column, count| lds.set(place(column), count));
        row.barrier();
        so_far += row.map(zeros, move |column, _| {
            place(column).checked_sub(distance).map_or(0.0, move |at| lds.get(at))
        });
        row.barrier();
        distance *= 2;
    }

    let mut next = so_far - own + start;
    for step in 0..steps {
        let hits =
            row.map(zeros, move |column, _| choices.key(step * WIDTH + place(column))).map(is_own);
        let found = next.zip(hits, |slot, hit| if hit > 0.0 { slot } else { -1.0 });
        row.scatter(slots, found, move |column, slot| {
            (slot >= 0.0).then_some((step * WIDTH + place(column), slot as i32))
        });
        next += hits;
    }
    Ok(())
}
