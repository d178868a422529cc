//! Shares a range of work among rayon's threads.

use std::ops::Range;

use rayon::prelude::*;

/// Fewer elements than this take less time than waking a thread.
const MIN_SHARED_ELEMENTS: u64 = 1 << 17;

const PIECE_ELEMENTS: u64 = 1 << 15;

/// Calls `work` on ranges that cover `0..items` once, where an item has `elements` elements.
pub(super) fn share(items: u64, elements: u64, work: &(dyn Fn(Range<u64>) + Sync)) {
    if items < 2 || items.saturating_mul(elements) < MIN_SHARED_ELEMENTS {
        return work(0..items);
    }
    let piece = PIECE_ELEMENTS.div_ceil(elements);
    (0..items.div_ceil(piece))
        .into_par_iter()
        .for_each(|index| work(index * piece..items.min((index + 1) * piece)));
}
