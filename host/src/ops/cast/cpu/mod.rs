//! Casts on the host's processors.

mod packed;
mod reorder;

pub(super) use packed::cast;
pub(super) use reorder::reorder;
