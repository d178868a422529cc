//! Backward passes. They follow the forward operations' definitions, and so may import them.

pub mod column_sums;
pub mod gate_backward;
pub mod norm_backward;

#[cfg(gpu)]
use crate::tile::expert::{Place, View};

/// The tensor whose rows are `steps` apart, from `skipped` bytes after `start` on.
///
/// # Safety
/// As for [`View::new`].
#[cfg(gpu)]
#[inline(always)]
unsafe fn view<E>(start: *mut u8, skipped: u64, steps: [u64; 2]) -> View<E> {
    // SAFETY: as the caller promises.
    unsafe { View::new(Place { start: start.wrapping_add(skipped as usize), steps }) }
}
