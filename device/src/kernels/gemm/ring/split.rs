//! A cluster whose two workgroups each sum a [half](halves) of K, for one tile of `c`.

use core::ops::Range;

use super::stages::Stage;
use super::{Instance, Ring, TEAM, WAVE};
use crate::arch::{self, Quads, bulk};
use crate::tile::matrix::halves;

/// This workgroup's half, or 0 if there is no split.
pub fn half(ring: Ring) -> u32 {
    arch::workgroup()[0] & ring.is_split
}

/// The tiles along K that this workgroup sums.
pub fn tiles(ring: Ring) -> Range<u32> {
    let is_first = ring.is_split > half(ring);
    half(ring) * ring.tiling.part_tiles..if is_first { ring.tiling.part_tiles } else { ring.tiling.tiles }
}

/// Whether this wave stores its rows. In a split, every other one leaves that to its twin.
pub fn finishes(ring: Ring) -> bool {
    (arch::thread() / WAVE) & ring.is_split == half(ring)
}

/// The sums of both halves, in the waves that [finish](finishes). Each gets its twin's through the ring.
///
/// # Safety
/// The whole cluster calls this or [`stand_by`] once, having finished with its rings.
pub unsafe fn joined<const Q: usize, const I: Instance>(ring: Ring, sums: Quads<Q>) -> Quads<Q> {
    let (wave, lane) = (arch::first_lane(arch::thread() / WAVE), arch::thread() % WAVE);
    let slot = move |quad: usize| {
        ((wave / 2 * Q as u32 + quad as u32) * WAVE + lane) * 16 + const { I.ring_start() }
    };
    let landed = Stage::<I>::spare();
    if arch::thread() == 0 {
        landed.expect(I.teams * TEAM / 2 * 16 * Q as u32);
    }
    stand_by();
    if !finishes(ring) {
        // SAFETY: each slot has one thread, a ring has room for half of a tile's sums, and the twin waits for them.
        repeat!(quad in Q => unsafe { bulk::send(wave % 2, slot(quad), sums[quad], landed) });
    }
    landed.wait(0);
    halves::added(
        sums,
        // SAFETY: as above.
    |quad| unsafe { arch::lds_read_16(slot(quad)) }.to_array(),
    )
}

/// Waits until both rings are free. It is all that the threads which hold no sums do.
pub fn stand_by() {
    bulk::greet_cluster();
    bulk::await_cluster();
}
