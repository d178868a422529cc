//! The feed of a GPU with a copy engine. The last wave keeps a ring of steps full, and two teams multiply out of it.
//! Unless a cluster shares a tile, workgroups stay for tile after tile.

use core::ops::Range;
use core::simd::u32x4;

use super::codes::Unit;
use super::seat::{Seat, wave};
use super::store::Spot;
use super::{Maps, Stored, Tile, Totals};
use crate::arch::bulk::{self, Barrier};
use crate::arch::{self, Quads, Reuse, WAVE, Window, matrix, strip};
use crate::matrix::decoding::{Design, Shares, Sides, WAVES};
use crate::swizzle::ROW_BYTES;
use crate::tile::matrix::place::Walk;

#[derive(Clone, Copy)]
pub(super) struct Feed<const D: Design> {
    stages: u32,
    /// The next one, and its lap's parity.
    stage: u32,
    parity: u32,
    /// This wave's number.
    wave: u32,
}

/// Those that tell when a `stage` has been filled, and emptied. Past the last, a cluster's sums fill one for each strip.
#[inline(always)]
fn barriers(stage: u32) -> [Barrier; 2] {
    // SAFETY: the start of LDS has two for each stage, which `each` makes.
    unsafe { [Barrier::at(16 * stage), Barrier::at(16 * stage + 8)] }
}

impl<const D: Design> Feed<D> {
    /// Whether products run in the background, while the next block is decoded.
    const OVERLAPS: bool = D.rows > 16;

    /// Where the next stage has its part of `a`, and its weights.
    #[inline(always)]
    fn starts(self) -> [u32; 2] {
        let first = const { D.ring_start() };
        [
            first + self.stage * D.a_bytes(),
            first + self.stages * D.a_bytes() + self.stage * D.band_bytes(),
        ]
    }

    #[inline(always)]
    fn turn(&mut self) {
        let laps = self.stage + 1 == self.stages;
        (self.stage, self.parity) =
            (if laps { 0 } else { self.stage + 1 }, self.parity ^ u32::from(laps));
    }

    /// The next step's weights, and where its part of `a` is in LDS until it is released.
    #[inline(always)]
    pub(super) fn take(&mut self, _: Seat<D>) -> (Unit<D>, u32) {
        let [a, weights] = self.starts();
        let start = weights + arch::thread() / WAVE * D.coding.unit_bytes();
        barriers(self.stage)[0].wait(self.parity);
        // SAFETY: the stage is full. Where the band has no strip, what is read is never stored.
        let unit = Unit::load(move |bytes, offset| unsafe {
            match bytes {
                16 => arch::lds_read_16(start + offset),
                _ => u32x4::from_array(
                    unrolled!(at in 4 => if 4 * (at as u32) < bytes { arch::lds_read_at(start + offset + 4 * at as u32) } else { 0 }),
                ),
            }
        });
        (unit, a)
    }

    /// Precedes a block's products, which replace the `sums` if it `restarts`.
    #[inline(always)]
    pub(super) fn open<const Q: usize>(&self, sums: &mut Quads<Q>, restarts: bool) {
        if Self::OVERLAPS {
            if restarts {
                *sums = matrix::unset();
            }
            matrix::open();
        }
    }

    /// Follows them, and waits for all so far if the sums are `wanted`.
    #[inline(always)]
    pub(super) fn close(&self, wanted: bool) {
        if Self::OVERLAPS && wanted {
            matrix::close();
            matrix::await_sums(0);
        }
    }

    /// Tells that this wave has finished with that step.
    #[inline(always)]
    pub(super) fn release(&mut self) {
        arch::wave_barrier();
        barriers(self.stage)[1].arrive_once();
        self.turn();
    }

    /// Makes these the `totals` of the whole cluster and gives a free spot, if this wave is the one of its strip that
    /// stores them.
    #[inline(always)]
    pub(super) fn join<const Q: usize>(
        &self,
        seat: Seat<D>,
        totals: &mut Totals<Q>,
    ) -> Option<Spot<D>> {
        let (sharers, rank, joined) =
            (seat.shares.sharers, seat.rank, barriers(self.stages + self.wave)[0]);
        if sharers == 1 {
            arch::wave_barrier();
            return Some(Spot(self.wave));
        }
        // The workgroups take turns to own a strip, for which they have a spot for each of the others.
        let (owner, first) = (self.wave % sharers, self.wave / sharers * (sharers - 1));
        let start = move |other: u32| {
            strip::settled(4 * Spot::<D>(first + other).word([0; 2]) + 16 * (arch::thread() % WAVE))
        };
        let quads = seat.rows().div_ceil(8);
        if owner != rank {
            let start = start(rank - u32::from(rank > owner));
            repeat!(quad in Q => if (quad as u32) < quads {
                // SAFETY: this is the cluster's only tile.
                unsafe { bulk::send(owner, start + 16 * WAVE * quad as u32, unrolled!(at in 4 => totals.0[quad][at].to_bits()), joined) };
            });
            return None;
        }
        if bulk::is_elected() {
            joined.expect(16 * WAVE * quads * (sharers - 1));
        }
        joined.wait(0);
        let added = move |mut totals: Totals<Q>, mut others: Range<u32>| {
            while others.start < others.end {
                let start = start(others.start);
                repeat!(quad in Q => {
                    // SAFETY: they have come, but for rows that are not stored.
                    let sums = unsafe { arch::lds_read_16(start + 16 * WAVE * quad as u32) };
                    repeat!(at in 4 => totals.0[quad][at] += f32::from_bits(sums[at]));
                });
                arch::wave_barrier();
                others.start += 1;
            }
            totals
        };
        *totals = added(added(Totals::NONE, 0..rank) + *totals, rank..sharers - 1);
        Some(Spot(first))
    }

    /// Brings each of this workgroup's steps of a tile.
    #[inline(always)]
    fn bring(&mut self, seat: Seat<D>, map: *mut u8) {
        let mut steps = seat.steps(seat.parts());
        let (mut from, bytes) = seat.band(steps.start);
        let reuse = if seat.shares.tiling.rows > D.rows { Reuse::Again } else { Reuse::Once };
        while steps.start < steps.end {
            let ([filled, emptied], [a, weights]) = (barriers(self.stage), self.starts());
            emptied.wait(self.parity ^ 1);
            if bulk::is_elected() {
                filled.expect(bytes + 2 * seat.shares.ring[1] * ROW_BYTES);
                // SAFETY: the stage is empty, the band is the matrix's, and the map's box is a square's rows.
                unsafe {
                    bulk::load_run(from, bytes, weights, filled, reuse);
                    unrolled!(square below 2 => {
                        let at = [(2 * steps.start + square as u32) * ROW_BYTES, seat.place.corner[0], 0];
                        bulk::load_box(map, at, a + square as u32 * D.rows * ROW_BYTES, filled, 1, Reuse::Again);
                    });
                }
            }
            self.turn();
            (from, steps.start) = (from.wrapping_add(bytes as usize), steps.start + 1);
        }
    }
}

/// Runs `body` on each of this workgroup's tiles.
///
/// # Safety
/// The launch is as `shares` and the design say, and the `maps` and `sides` suit it.
#[inline(always)]
pub(super) unsafe fn each<const D: Design>(
    shares: Shares,
    Maps([map, _]): Maps,
    sides: Sides,
    body: impl Fn(Tile<D>) -> Stored<D>,
) {
    let (mut feed, mut walk) =
        (Feed::<D> { stages: shares.ring[0], stage: 0, parity: 0, wave: wave() }, Walk::START);
    if arch::thread() < feed.stages + WAVES {
        let [filled, emptied] = barriers(arch::thread());
        filled.init(1);
        emptied.init(WAVES);
    }
    let [mut number, rank] = bulk::cluster();
    if !shares.tiling.ends.is_null() {
        arch::enter();
    }
    // SAFETY: as the caller promises. The counts of registers add up to what the teams started with.
    unsafe {
        let mut next = Seat::<D>::seek(shares, sides, &mut walk, [number, rank]);
        if feed.wave == WAVES
            && let Some(seat) = next
        {
            // L2 may fetch the first weights before the launch ahead has ended, whatever that writes.
            let steps = seat.steps(seat.parts());
            let (from, bytes) = seat.band(steps.start);
            Window::new(from, 0)
                .only_if(bulk::is_elected())
                .prefetch(0, bytes * (steps.end - steps.start).min(2));
        }
        bulk::meet(1);
        if shares.sharers > 1 {
            bulk::greet_cluster();
        }
        if feed.wave < WAVES {
            if D.is_crowded() {
                bulk::set_registers::<true, 240>();
            }
            if shares.sharers > 1 {
                bulk::await_cluster();
            }
            arch::enter();
            while let Some(seat) = next {
                Stored(feed) = body(Tile::new(seat, feed));
                number += shares.tiling.workgroups;
                next = Seat::seek(shares, sides, &mut walk, [number, rank]);
            }
            return;
        }
        if D.is_crowded() {
            bulk::set_registers::<false, 24>();
        }
        arch::enter();
        while feed.wave == WAVES
            && let Some(seat) = next
        {
            feed.bring(seat, map);
            number += shares.tiling.workgroups;
            next = Seat::seek(shares, sides, &mut walk, [number, rank]);
        }
    }
}
