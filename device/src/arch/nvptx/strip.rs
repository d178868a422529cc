//! Which elements a thread holds of its warp's 16 rows of a tile: pairs in two rows. Sums and left operands
//! lie alike.

use super::lanes::{exchanged, merge_lanes};
use super::{sums, thread};
use crate::arch::TARGET;

/// The rows that a thread has elements of.
pub const ROWS: usize = 2;

/// The elements that adjoin.
pub const RUN: usize = 2;

/// The row and the column of a thread's first element.
#[inline(always)]
pub fn origin() -> [u32; 2] {
    [thread() % 32 / 4, thread() % 4 * 2]
}

/// From an octet's first element to the one `at` a place in it.
#[inline(always)]
pub fn offset(at: usize) -> [u32; 2] {
    sums::sum_offset(at as u32 / 4, at as u32 % 4)
}

/// The column that must take this `place` among the rows of a right operand in LDS.
#[inline(always)]
pub fn column_at(place: u32) -> u32 {
    place
}

/// The place that a `column` takes there.
#[inline(always)]
pub fn place_of(column: u32) -> u32 {
    column
}

/// Where a thread has one of the `words` of each of four runs of a row, gives it the whole run that has its number among the row's
/// threads. The whole warp must call it.
#[inline(always)]
pub fn gathered(mut words: [u32; 4]) -> [u32; 4] {
    unrolled!(bit below 2 => unrolled!(pair below 2 => {
        let (low, is_high) = (pair << (1 - bit), thread() >> bit & 1 != 0);
        let [first, second] = [words[low], words[low + (1 << bit)]];
        let other = exchanged(if is_high { first } else { second }, 1 << bit);
        [words[low], words[low + (1 << bit)]] = if is_high { [other, second] } else { [first, other] };
    }));
    words
}

/// Merges `value` over the lanes that share a row. The whole warp must call it.
#[inline(always)]
pub fn along_row(value: f32, merge: impl Fn(f32, f32) -> f32) -> f32 {
    let merge =
        move |[a]: [u32; 1], [b]: [u32; 1]| [merge(f32::from_bits(a), f32::from_bits(b)).to_bits()];
    f32::from_bits(merge_lanes([value.to_bits()], 4, merge)[0])
}

/// `word`, which a matrix instruction may now read. `wgmma` needs it written before its fence.
#[inline(always)]
pub fn settled(word: u32) -> u32 {
    if TARGET.spec().has_copy_engine {
        super::computed(f32::from_bits(word)).to_bits()
    } else {
        word
    }
}

/// `word`. LLVM leaves what follows from it inside a loop, and the driver's compiler decides what that computes anew.
#[inline(always)]
pub fn anchored(word: u32) -> u32 {
    super::computed(f32::from_bits(word)).to_bits()
}
