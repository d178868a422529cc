//! The roles of a workgroup's threads, and a team's walk along K.

use super::blocks::Factors;
use super::epilogue::Epilogue;
use super::stages::{Places, Stage};
use super::sums::Promoted;
use super::{FOLD_TILES, Instance, TEAM, TEAM_ROWS, WAVE};
pub(crate) use crate::arch::bulk::tensor_map;
use crate::arch::matrix::{self, Operands};
use crate::arch::{self, Quads, bulk};
use crate::gemm::Args;
use crate::gemm::sums::value;
use crate::matrix::{Atom, Input};
use crate::swizzle::ROW_BYTES;

/// The kernel. A thread has `Q` quads of sums, and a stage makes `G` promotions.
///
/// # Safety
/// The arguments describe tensors that suit `I`. The launch has its threads, the LDS for the ring,
/// and `args.workgroups` in clusters of `args.cluster`.
#[inline(always)]
pub unsafe fn run<const Q: usize, const G: usize, const I: Instance>(args: Args) {
    // SAFETY: as the caller promises.
    let mut stage = unsafe { Stage::<I>::first(args) };
    let team = arch::first_lane(arch::thread() / TEAM);
    arch::enter();
    // SAFETY: as the caller promises.
    let places = unsafe { Places::new(args) };
    if team == I.teams {
        // SAFETY: each pair of counts adds up to the three teams' 168 each.
        unsafe { set_registers::<I, false, 88, 56, 40, 24>() };
        let loader = arch::thread() - I.teams * TEAM;
        let loads_scales = I.summing.has_blocks() && loader / WAVE == 1;
        if loader == 0 || loads_scales {
            for place in places {
                // Tiles of zeros complete the last promotion.
                let (mut tile, end) = (0, args.tiles.next_multiple_of(I.promote_tiles()));
                while tile < end && place.has_product(args) {
                    if loads_scales {
                        stage.take().fill_scales(place, tile);
                    } else {
                        stage.take().fill(place, tile);
                    }
                    tile += I.depth;
                }
            }
        }
    } else {
        // SAFETY: as above.
        unsafe { set_registers::<I, true, 208, 224, 232, 240>() };
        if I.teams > 1 && I.summing.folds() && team == 1 {
            bulk::pass_turn(1);
        }
        let mut team = Team::<Q, I> { args, stage, number: team };
        for place in places {
            // SAFETY: the tile is this workgroup's alone.
            let epilogue = unsafe { Epilogue::<I>::new(args, place) };
            epilogue.store(match place.has_product(args) {
                false => [[0; 4]; Q],
                true if const { I.summing.folds() } => team.folded::<G>(place.corner[1]),
                true => team.plain(),
            });
        }
        bulk::await_stores();
    }
    bulk::leave(args.cluster);
}

/// Where there are three teams, gives this one one of four counts of registers: the more the sums
/// take, the later.
#[inline(always)]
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
        match if I.summing.folds() { I.width } else { I.width / 2 } {
            _ if I.teams == 1 => {}
            ..=128 => bulk::set_registers::<GROWS, A>(),
            129..=160 => bulk::set_registers::<GROWS, B>(),
            161..=176 => bulk::set_registers::<GROWS, C>(),
            _ => bulk::set_registers::<GROWS, D>(),
        }
    }
}

struct Team<const Q: usize, const I: Instance> {
    args: Args,
    /// The next that it multiplies.
    stage: Stage<I>,
    number: u32,
}

impl<const Q: usize, const I: Instance> Atom for Team<Q, I> {
    const INPUT: Input = I.input;
    const PART: [u32; 2] = [TEAM_ROWS, I.width];
    const KEEPS_COLUMNS: [bool; 2] = I.layout.columns();
}

impl<const Q: usize, const I: Instance> Team<Q, I> {
    /// Starts to add one `tile` of a full `stage` to `sums`, or to zero if it `restarts`.
    #[inline(always)]
    fn multiply(&self, sums: &mut Quads<Q>, stage: Stage<I>, tile: usize, restarts: bool) {
        let [x, y] = stage.starts(tile as u32);
        // SAFETY: callers release the stage, and touch the sums, only after waiting for this.
        unrolled!(half below 2 => unsafe {
            let operands = Operands::read::<Self>([x + self.number * TEAM_ROWS * ROW_BYTES, y], half as u32);
            matrix::multiply::<Q, Self>(sums, operands, restarts && half == 0);
        });
    }

    /// One tile's sums, which stay in the matrix unit.
    #[inline(always)]
    fn plain(&mut self) -> Quads<Q> {
        let (mut sums, mut tile, mut previous) = ([[0; 4]; Q], 0, self.stage);
        loop {
            let stage = self.stage.take();
            stage.acquire();
            unrolled!(at below I.depth as usize => self.multiply(&mut sums, stage, at, false));
            matrix::await_tiles(I.depth);
            if tile > 0 {
                previous.release();
            }
            (tile, previous) = (tile + I.depth, stage);
            if tile >= self.args.tiles {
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

    /// One tile's sums, kept in [levels](crate::gemm::sums). A deep stage has `G` accumulators in
    /// flight, since waiting for each would leave narrow tiles slower than memory. Two teams take
    /// turns at the matrix unit, so that one promotes while the other multiplies.
    #[inline(always)]
    fn folded<const G: usize>(&mut self, left: u32) -> Quads<Q> {
        let (mut live, mut promoted, mut tile) = ([[[0; 4]; Q]; G], Promoted::<Q, I>::ZERO, 0);
        loop {
            let (mut stage, interval) = (self.stage.take(), I.promote_tiles() as usize);
            let takes_turns = I.teams > 1;
            stage.acquire();
            if takes_turns {
                bulk::await_turn(self.number);
            }
            unrolled!(at below I.depth as usize => {
                self.multiply(&mut live[at / interval], stage, at, at.is_multiple_of(interval));
            });
            if const { I.depth < I.promote_tiles() } {
                let first = core::mem::replace(&mut stage, self.stage.take());
                stage.acquire();
                self.multiply(&mut live[0], stage, 0, false);
                if takes_turns {
                    bulk::pass_turn(self.number);
                }
                matrix::await_tiles(1);
                first.release();
            } else if takes_turns {
                bulk::pass_turn(self.number);
            }
            let mut factors = [None; G];
            if const { I.summing.has_blocks() } {
                // SAFETY: the stage is full, and not yet released.
                unrolled!(at below G => factors[at] = Some(unsafe {
                    Factors::read::<I>(stage.slot + at as u32, self.number * TEAM_ROWS, left)
                }));
            }
            matrix::finish_all(&mut live);
            stage.release();
            tile += (G * interval) as u32;
            let is_last = tile >= self.args.tiles;
            unrolled!(promotion below G => {
                if promotion == G - 1 && tile.is_multiple_of(FOLD_TILES) && !is_last {
                    promoted.fold(tile > FOLD_TILES);
                }
                promoted.add(live[promotion], factors[promotion]);
            });
            if is_last {
                return promoted.totals(self.args.tiles > FOLD_TILES);
            }
        }
    }
}
