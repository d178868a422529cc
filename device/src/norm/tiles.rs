//! How many threads share a row.
//!
//! The choice fixes the order of every sum. It depends on the row's type and length alone (a
//! quantisation group may widen it), so a row's bits do not change with the batch, the alignment or
//! the kernel instance.

use super::vector_len;
use crate::format::DataType;
use crate::target::{MAX_WORKGROUP, Target};

/// The most elements that a thread holds at once.
pub const MAX_PER_THREAD: u32 = 32;

/// The longest row that stays in registers.
pub const MAX_ON_CHIP: u32 = MAX_WORKGROUP * MAX_PER_THREAD;

/// The threads in a workgroup whose rows take a wave each, or less.
pub const fn short_rows_workgroup(target: Target) -> u32 {
    match target {
        Target::Gfx942 => 256,
        Target::Sm90 => 128,
    }
}

/// Up to each number of vectors in a row, how many of them a thread should hold. More spread the
/// reductions' cost, but short rows need threads enough to access whole cache lines.
const fn table(target: Target) -> &'static [(u32, u32)] {
    match target {
        Target::Gfx942 => &[(8, 1), (32, 2)],
        Target::Sm90 => &[(4, 1), (16, 2)],
    }
}

/// What a thread holds of a row that is past the table, until the workgroup is full.
const VECTORS: u32 = 4;

/// The threads for a row of `width` elements: a power of two up to a wave, or else whole waves.
pub fn lanes(target: Target, dtype: DataType, width: u32) -> u32 {
    let vectors = width.div_ceil(vector_len(dtype));
    let entry = table(target).iter().find(|&&(longest, _)| vectors <= longest);
    let lanes = vectors.div_ceil(entry.map_or(VECTORS, |&(_, held)| held));
    if lanes <= target.wave_size() {
        return lanes.next_power_of_two();
    }
    // Odd widths are limited by arithmetic, which padding costs too. So their threads hold a vector
    // less where that saves a tenth.
    let [full, light] = [VECTORS, VECTORS - 1]
        .map(|held| vectors.div_ceil(held).next_multiple_of(target.wave_size()));
    let is_lighter = 10 * light * (VECTORS - 1) <= 9 * full * VECTORS;
    let is_odd = !width.is_multiple_of(vector_len(dtype));
    MAX_WORKGROUP.min(if is_odd && is_lighter { light } else { full })
}
