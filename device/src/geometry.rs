//! How threads share rows, and how they use LDS. The verbs and the host's planners both follow it.
//!
//! The number of threads fixes the order of every sum. It depends on the row's type and length
//! alone, so a row's bits do not change with the batch, the alignment or the kernel instance.

use crate::format::DataType;
use crate::target::{MAX_WORKGROUP, Target};

/// The most elements that a thread holds at once.
pub const MAX_PER_THREAD: u32 = 32;

/// The vectors that a thread holds of a row that is not short, until the workgroup is full.
pub const VECTORS: u32 = 4;

/// The columns in a thread's vector, in kernels that hold as many of any type.
pub const VECTOR_LEN: u32 = 8;

/// The most columns in a group whose scale is found within a wave.
pub const MAX_GROUP: u32 = 128;

/// The LDS in which waves meet: 3 words for each of 32 waves, twice, for reductions to take turns.
pub const EXCHANGE_LDS_BYTES: u32 = 2 * 3 * 32 * 4;

/// How many results of 3 words a workgroup can remember between the readings of streamed rows.
pub const RESULTS: u32 = 1024;

/// The LDS that the verbs take from its start, given whether rows are streamed.
pub const fn lds_bytes(streams: bool) -> u32 {
    EXCHANGE_LDS_BYTES + if streams { 3 * 4 * RESULTS } else { 0 }
}

/// The LDS of a workgroup of `threads` that also adds its rows together, a vector of `len` at a time.
pub const fn summing_lds_bytes(threads: u32, len: u32) -> u32 {
    EXCHANGE_LDS_BYTES + 4 * threads * len
}

/// The elements of `dtype` in one 16-byte access.
pub const fn vector_len(dtype: DataType) -> u32 {
    128 / dtype.bits()
}

arguments! {
    /// The rows of a launch, which lie along the grid's first dimension. Batches of them lie along its
    /// second.
    #[derive(Debug)]
    pub struct Geometry {
        /// The rows in a batch.
        rows: u32,
        /// The columns in a row.
        width: u32,
        /// The threads that share a row: a power of two up to a wave, or else whole waves.
        lanes: u32,
        /// The rows that a workgroup takes, which is 1 if they are wider than a wave.
        workgroup_rows: u32,
        /// How many rows ahead a workgroup prefetches, or 0 for none. It has one row if it does.
        prefetch_rows: u32,
    }
}

/// The threads for a row of `width` elements, in vectors of `vector_len`.
pub fn lanes(target: Target, vector_len: u32, width: u32) -> u32 {
    let (vectors, wave) = (width.div_ceil(vector_len), target.spec().wave_size);
    let entry = target.spec().short_rows.iter().find(|&&(longest, _)| vectors <= longest);
    let lanes = vectors.div_ceil(entry.map_or(VECTORS, |&(_, held)| held));
    if lanes <= wave {
        return lanes.next_power_of_two();
    }
    // Odd widths are limited by arithmetic, which padding costs too. So their threads hold a vector
    // less where that saves a tenth.
    let [full, light] =
        [VECTORS, VECTORS - 1].map(|held| vectors.div_ceil(held).next_multiple_of(wave));
    let is_lighter = 10 * light * (VECTORS - 1) <= 9 * full * VECTORS;
    let is_odd = !width.is_multiple_of(vector_len);
    MAX_WORKGROUP.min(if is_odd && is_lighter { light } else { full })
}
