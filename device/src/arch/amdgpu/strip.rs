//! Which elements a thread holds of its wave's 16 rows of a tile: runs of 8 along one row. Sums and left
//! operands lie alike.

use super::{lanes, thread};
use crate::arch::{TARGET, WAVE};
use crate::target::Target;

/// The rows that a thread has elements of.
pub const ROWS: usize = 1;

/// The elements that adjoin.
pub const RUN: usize = 8;

/// The row and the column of a thread's first element.
#[inline(always)]
pub fn origin() -> [u32; 2] {
    [thread() % 16, thread() % WAVE / 16 * 8]
}

/// From an octet's first element to the one `at` a place in it.
#[inline(always)]
pub fn offset(at: usize) -> [u32; 2] {
    [0, at as u32]
}

/// The column that must take this `place` among the rows of a right operand in LDS. The instructions give a
/// lane runs of 4, and this makes two of those adjoin.
#[inline(always)]
pub fn column_at(place: u32) -> u32 {
    match TARGET {
        Target::Gfx12 => place,
        _ => place & !(WAVE / 2 - 4) | (place & (WAVE / 4 - 4)) << 1 | (place / (WAVE / 4) % 2 * 4),
    }
}

/// The place that a `column` takes there. That order turns three bits of a place, or swaps two.
#[inline(always)]
pub fn place_of(column: u32) -> u32 {
    column_at(if WAVE == 64 { column_at(column) } else { column })
}

/// Merges `value` over the lanes that share a row. The whole wave must call it.
#[inline(always)]
pub fn along_row(mut value: f32, merge: impl Fn(f32, f32) -> f32) -> f32 {
    value = merge(value, f32::from_bits(lanes::from_other_row(value.to_bits())));
    if WAVE == 64 {
        merge(value, f32::from_bits(lanes::from_other_half(value.to_bits())))
    } else {
        value
    }
}

/// `word`, which a matrix instruction may now read.
#[inline(always)]
pub fn settled(word: u32) -> u32 {
    word
}

/// `word`. A loop computes what follows from it anew, and holds no registers for that.
#[inline(always)]
pub fn anchored(word: u32) -> u32 {
    lanes::anchored(word)
}
