//! A cluster whose two workgroups each sum a [half](crate::gemm::halves) of K, for one tile of `c`.

use core::ops::Range;

use super::{Instance, WAVE};
use crate::arch::{self, Quads, bulk};
use crate::gemm::{Args, halves};

/// This workgroup's half, or 0 if there is no split.
#[inline(always)]
pub fn half(args: Args) -> u32 {
    arch::workgroup()[0] & args.is_split
}

/// The tiles along K that this workgroup sums.
#[inline(always)]
pub fn tiles(args: Args) -> Range<u32> {
    let is_first = args.is_split > half(args);
    half(args) * args.midway..if is_first { args.midway } else { args.tiles }
}

/// Whether this wave stores its rows. In a split, every other one leaves that to its twin.
#[inline(always)]
pub fn finishes(args: Args) -> bool {
    (arch::thread() / WAVE) & args.is_split == half(args)
}

/// The sums of both halves, in the waves that [finish](finishes). Each gets its twin's through the ring.
///
/// # Safety
/// The whole cluster calls this or [`stand_by`] once, having finished with its rings.
#[inline(always)]
pub unsafe fn joined<const Q: usize, const I: Instance>(args: Args, sums: Quads<Q>) -> Quads<Q> {
    let (wave, lane) = (arch::first_lane(arch::thread() / WAVE), arch::thread() % WAVE);
    let slot = move |quad: usize| {
        ((wave / 2 * Q as u32 + quad as u32) * WAVE + lane) * 16 + const { I.ring_start() }
    };
    bulk::cluster_barrier();
    if !finishes(args) {
        // SAFETY: each slot has one thread, and a ring has room for half of a tile's sums.
        repeat!(quad in Q => unsafe { bulk::write_in(wave % 2, slot(quad), sums[quad]) });
    }
    bulk::cluster_barrier();
    halves::added(
        sums,
        // SAFETY: as above.
        #[inline(always)]
        |quad| unsafe { arch::lds_read_16(slot(quad)) }.to_array(),
    )
}

/// What the threads that hold no sums do meanwhile.
#[inline(always)]
pub fn stand_by() {
    bulk::cluster_barrier();
    bulk::cluster_barrier();
}
