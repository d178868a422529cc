//! Where the ring keeps the upper [levels](crate::tile::matrix::levels) of a thread's sums. Folds are rare, so
//! what they settle waits in LDS, which leaves the registers for a wider tile.

use core::simd::u32x4;

use super::{BARRIER_BYTES, Instance, WAVE};
use crate::arch::{self, bulk};
use crate::tile::matrix::levels::Shelf;

/// The start of the LDS that this thread's wave has to itself.
pub fn wave_lds<const I: Instance>() -> u32 {
    BARRIER_BYTES + arch::thread() / WAVE * const { I.wave_bytes() }
}

/// Waits until the wave's last rows of `c` have left its LDS, and its lanes have read theirs.
pub fn reclaim_wave_lds() {
    bulk::await_stores();
    arch::wave_barrier();
}

/// The wave's LDS, which a fold must first reclaim.
pub struct InLds<const I: Instance>;

impl<const I: Instance> InLds<I> {
    fn slot(pair: usize) -> u32 {
        wave_lds::<I>() + (pair as u32 * WAVE + arch::thread() % WAVE) * 16
    }
}

impl<const I: Instance> Shelf for InLds<I> {
    fn get(&self, pair: usize, has_settled: bool) -> [u32; 4] {
        // SAFETY: the slot is this thread's until the epilogue.
        if has_settled { unsafe { arch::lds_read_16(Self::slot(pair)) }.to_array() } else { [0; 4] }
    }

    fn put(&mut self, pair: usize, settled: [u32; 4]) {
        // SAFETY: as above.
        unsafe { arch::lds_write_16(Self::slot(pair), u32x4::from_array(settled)) };
    }
}
