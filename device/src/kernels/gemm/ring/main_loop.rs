//! The roles of a workgroup's threads, and a team's walk along K.

use super::blocks::Factors;
use super::epilogue::Stores;
use super::stages::{Places, Stage, enter_at};
use super::sums::{InLds, reclaim_wave_lds};
use super::{Args, INSTANCES, Instance, Rest, Ring, TEAM, TEAM_ROWS, WAVE, split};
use crate::arch::matrix::{self, Operands};
use crate::arch::{self, Quads, bulk};
use crate::matrix::{Atom, Input};
use crate::swizzle::{ROW_BYTES, ROW_CHUNKS};
use crate::tile::entry::Unstarted;
use crate::tile::kernel;
use crate::tile::matrix::halves;
use crate::tile::matrix::levels::{Levels, value};

/// A thread has `Q` quads of sums, and a step makes `G` promotions.
#[kernel(I in INSTANCES, work = Ring, const Q: usize = I.width as usize / 8, const G: usize = I.accumulators() as usize, const I)]
fn gemm<const Q: usize, const G: usize, const I: Instance>(work: &mut Unstarted<Ring>, args: Args) {
    let (ring, Args { maps, rest: Rest { c, finish, blocks } }) = (work.0, args);
    let tiles = split::tiles(ring);
    // SAFETY: the launch has the instance's threads and LDS, in clusters of those that share a side or a tile.
    let stage = unsafe { Stage::<I>::first(ring) };
    let team = arch::first_lane(arch::thread() / TEAM);
    if !I.is_swapped || !ring.tiling.ends.is_null() {
        arch::enter();
    }
    // SAFETY: the tiling is the launch's. With groups, it has waited for the one before it.
    let places = unsafe { Places::new(ring) };
    if team == I.teams {
        // SAFETY: each pair of counts adds up to the three teams' 168 each.
        unsafe { set_registers::<I, false, 88, 56, 40, 24>() };
        // Tiles of zeros complete the last step.
        let along = tiles.start..tiles.end.next_multiple_of(I.step());
        let wave = arch::first_lane(arch::thread() / WAVE) - I.teams * TEAM / WAVE;
        if wave == 0 {
            if bulk::is_elected() {
                stage.feed(places, along, move |stage, place, tile| stage.fill(maps, place, tile));
            }
        } else if I.summing.has_blocks() {
            stage.feed(places, along, move |stage, place, tile| stage.fill_scales(blocks, place, tile));
        }
        if ring.is_split != 0 {
            split::stand_by();
        }
    } else {
        // SAFETY: as above.
        unsafe { set_registers::<I, true, 208, 224, 232, 240>() };
        if I.teams > 1 && I.summing.folds() && team == 1 {
            bulk::pass_turn(1);
        }
        // Through a lane, or the driver's compiler would work these out anew while the matrix unit waits.
        let origins = unrolled!(side in 2 => {
            arch::first_lane(matrix::descriptor(I.ring_start() + [team, 0][side] * TEAM_ROWS * ROW_BYTES))
        });
        let mut team = Team::<Q, I> { stage, number: team, origins };
        for place in places {
            enter_at::<I>(place);
            // SAFETY: the tile is this workgroup's alone.
            let stores = unsafe { Stores::<_, I>::new(ring, place, c, finish) };
            let mut sums = [[0; 4]; Q];
            if place.has_product(ring.tiling) {
                sums = halves::in_turn(
                    tiles.clone(),
                    ring.tiling.part_tiles,
                    const { I.holds_half() },
    |part| match const { I.summing.folds() } {
                        true => team.folded::<G>(
                            part.end - part.start,
                            ring.tiling.fold_tiles,
                            place.corner[1],
                        ),
                        false => team.plain(part.end - part.start),
                    },
                );
            }
            if ring.is_split != 0 {
                // SAFETY: this is the cluster's only tile.
                sums = unsafe { split::joined::<Q, I>(ring, sums) };
            }
            stores.store(sums);
        }
        bulk::await_stores();
    }
    bulk::leave(ring.sharers);
}

/// Where there are three teams, gives this one one of four counts of registers: the more the sums
/// take, the later.
unsafe fn set_registers<
    const I: Instance,
    const GROWS: bool,
    const A: u32,
    const B: u32,
    const C: u32,
    const D: u32,
>() {
    // SAFETY: as the caller promises.
    unsafe {
        match I.sum_registers(I.holds_half()) {
            _ if I.teams == 1 => {}
            ..=128 => bulk::set_registers::<GROWS, A>(),
            129..=160 => bulk::set_registers::<GROWS, B>(),
            161..=176 => bulk::set_registers::<GROWS, C>(),
            _ => bulk::set_registers::<GROWS, D>(),
        }
    }
}

struct Team<const Q: usize, const I: Instance> {
    /// The next that it multiplies.
    stage: Stage<I>,
    number: u32,
    /// The descriptors of the ring's first row: as its part of `x` sees it, and as `y` does.
    origins: [u32; 2],
}

impl<const Q: usize, const I: Instance> Atom for Team<Q, I> {
    const INPUT: Input = I.input;
    const PART: [u32; 2] = [TEAM_ROWS, I.width];
    const KEEPS_COLUMNS: [bool; 2] = I.layout.columns();
}

impl<const Q: usize, const I: Instance> Team<Q, I> {
    /// Starts to add one `tile` of the next stage, which is full, to `sums`, or to zero if it `restarts`.
    fn multiply(&self, sums: &mut Quads<Q>, tile: usize, restarts: bool) {
        let rows = self.stage.rows(tile as u32);
        let starts = unrolled!(side in 2 => self.origins[side] + rows[side] * ROW_CHUNKS);
        // SAFETY: callers release the stage, and touch the sums, only after waiting for this.
        unrolled!(half below 2 => unsafe {
            let operands = Operands::at::<Self>(starts, half as u32);
            matrix::multiply::<Q, Self>(sums, operands, restarts && half == 0);
        });
    }

    /// The sums of so many `tiles`, which stay in the matrix unit.
    fn plain(&mut self, tiles: u32) -> Quads<Q> {
        // CUDA 12's compiler serialises a stage of several tiles whose sums start undefined.
        let mut sums = if const { I.depth > 1 } { [[0; 4]; Q] } else { matrix::unset() };
        let (mut tile, mut previous) = (0, self.stage);
        loop {
            self.stage.acquire();
            unrolled!(at below I.depth as usize => self.multiply(&mut sums, at, at == 0 && tile == 0));
            let stage = self.stage.take();
            matrix::await_tiles(I.depth);
            if tile > 0 {
                previous.release();
            }
            (tile, previous) = (tile + I.depth, stage);
            if tile >= tiles {
                break;
            }
        }
        matrix::finish(&mut sums);
        previous.release();
        repeat!(quad in Q => repeat!(at in 4 => {
            // Adding 0 makes -0 into 0, as it does in every other kernel.
            sums[quad][at] = (value(sums[quad][at], I.input) + 0.0).to_bits();
        }));
        sums
    }

    /// The same, kept in [levels](Levels). Each step starts `G` accumulators, and promotes
    /// each while the next is multiplied. Two teams take turns at the matrix unit, so that one
    /// multiplies while the other promotes its last. All else is done while products are in flight.
    fn folded<const G: usize>(&mut self, tiles: u32, fold_tiles: u32, left: u32) -> Quads<Q> {
        let mut live = unrolled!(_at in G => matrix::unset());
        let (mut levels, mut tile, mut is_full) = (Levels::<Q, _>::zero(InLds::<I>), 0, false);
        let (interval, takes_turns) = (I.promote_tiles() as usize, I.teams > 1);
        loop {
            let first = self.stage;
            if !is_full {
                first.acquire();
            }
            if takes_turns {
                bulk::await_turn(self.number);
            }
            unrolled!(at below I.step() as usize => {
                if at == I.depth as usize {
                    self.stage.take();
                    self.stage.acquire();
                }
                self.multiply(&mut live[at / interval], at % I.depth as usize, at.is_multiple_of(interval));
            });
            if takes_turns {
                bulk::pass_turn(self.number);
            }
            let last = self.stage.take();
            tile += I.step();
            let factors = unrolled!(at in G => match I.summing.has_blocks() {
                // SAFETY: the stages are full, and not yet released.
                true => Some(unsafe { Factors::<Q>::read::<I>(first.slot + at as u32, self.number * TEAM_ROWS, left) }),
                false => None,
            });
            if I.depth < I.step() {
                matrix::await_tiles(1);
                first.release();
            }
            unrolled!(at below G => {
                if at == G - 1 {
                    if tile & (fold_tiles - 1) == 0 && tile < tiles {
                        reclaim_wave_lds();
                        levels.fold(tile > fold_tiles);
                    }
                    is_full = self.stage.is_full();
                }
                matrix::finish_before(&mut live[at], ((G - 1 - at) * interval) as u32);
                if at == G - 1 {
                    last.release();
                }
                let factors = factors[at];
                levels.promote(live[at], I.input, move |quad, at| factors.map(move |factors| factors.of(quad, at)));
            });
            if tile >= tiles {
                // With block scales, what underflows to -0 becomes 0 in either case, as it does in the pipeline.
                return match tiles > fold_tiles {
                    true => levels.totals(levels.promoted, true),
                    false if I.summing.has_blocks() => levels.totals(levels.promoted, false),
                    false => levels.promoted,
                };
            }
        }
    }
}
