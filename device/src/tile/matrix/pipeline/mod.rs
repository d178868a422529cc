//! The loop along K that every target has.
//!
//! Step `t` multiplies tile `t` out of LDS. Meanwhile tile `t + 1` lands in LDS, and tile
//! `t + 1 + P` is requested from memory. A last tile that is short goes first, so the hot loop
//! masks nothing along K.

mod product;
mod summing;

pub(crate) use self::product::{Left, Product, Right, Totals};
use super::blocks::Blocks;
use super::feed::{Feed, Request};
use super::levels::{Levels, OwnShelf};
use super::parts::Parts;
use super::readers::{Reader, Span};
use super::subnormals::Faint;
use crate::arch::matrix::{self, Operands};
use crate::arch::{self, Quads, TARGET, Traffic};
use crate::matrix::{Atom, Design, GemmPipelineScheduler as Scheduler, Input, Policy};
use crate::swizzle::{ROW_BYTES, ROW_CHUNKS};

struct Pipeline<
    A: Reader,
    B: Reader,
    const Q: usize,
    const P: usize,
    const SETTLED_IN: bool,
    const D: Design,
> {
    a: Feed<A, P, D>,
    b: Feed<B, P, D>,
    blocks: Blocks<P>,
    parts: Parts<Q>,
    /// The accumulators, as f32 or s32.
    live: Quads<Q>,
    levels: Levels<Q, OwnShelf<Q, SETTLED_IN>>,
    /// The row and column at which this thread's team starts in the tile.
    team: [u32; 2],
    /// The element along K at which its tiles start.
    start: u32,
    tiles: u32,
    /// The elements along K by which tiles are behind their turn: a tile's, if the last goes first.
    lag: u32,
    promote_tiles: u32,
    fold_tiles: u32,
    folds: u32,
    /// The tile that is multiplied next, and the number of the LDS buffer that holds it.
    tile: u32,
    buffer: u32,
    /// That tile's first operands, if the design [reads ahead](Design::reads_ahead).
    #[cfg(processor = "sm_80")]
    slice: matrix::Slice,
}

impl<A: Reader, B: Reader, const Q: usize, const P: usize, const SETTLED_IN: bool, const D: Design>
    Atom for Pipeline<A, B, Q, P, SETTLED_IN, D>
{
    const INPUT: Input = D.input;
    const PART: [u32; 2] = D.policy.part();
    const KEEPS_COLUMNS: [bool; 2] = D.keeps_columns;
    const IS_LIFTED: bool = D.lifts();
}

impl<A: Reader, B: Reader, const Q: usize, const P: usize, const SETTLED_IN: bool, const D: Design>
    Pipeline<A, B, Q, P, SETTLED_IN, D>
{
    /// Requests the first `P + 1` tiles, and lands the first.
    #[inline(always)]
    unsafe fn fill(&mut self, last_tile_len: u32) {
        let first = self.start + (self.tiles - 1) * self.lag;
        let last =
            Request { span: Span { first, open: true, len: Some(last_tile_len) }, buffer: 0 };
        // SAFETY: each open span is inside K, and nothing has used LDS.
        unsafe {
            unrolled!(stage in P => {
                let request = if stage == 0 { last } else { self.ahead(stage as u32) };
                self.a.request(stage, request);
                self.b.request(stage, request);
                self.request_blocks(stage, Some(request));
                Self::close_group();
            });
            let next = Some(self.ahead(P as u32));
            self.a.exchange(0, 0, next);
            self.b.exchange(0, 0, next);
            self.blocks.advance(0);
            self.request_blocks(0, next);
        }
        Self::close_group();
        Self::land();
        #[cfg(processor = "sm_80")]
        if const { D.reads_ahead } {
            // SAFETY: the tile has landed.
            self.slice = unsafe { matrix::Slice::read::<Self>(self.starts(), 0) };
        }
    }

    /// Multiplies tiles up to `end`, a multiple of the unrolling.
    #[inline(always)]
    unsafe fn hot_loop(&mut self, end: u32) {
        while self.tile < end {
            self.fold_if_due();
            let next_fold = (self.tile | (self.interval() - 1)) + 1;
            let stop = if Self::PAUSES { next_fold.min(end) } else { end };
            loop {
                unrolled!(phase below D.policy.unroll => {
                    if phase > 0 && phase.is_multiple_of(4) {
                        self.fold_if_due();
                    }
                    // SAFETY: the pipeline is full.
                    unsafe { self.step(phase, true) };
                });
                if self.tile >= stop {
                    break;
                }
            }
        }
    }

    /// Multiplies the last `count` tiles.
    #[inline(always)]
    unsafe fn drain(&mut self, count: u32) {
        unrolled!(phase below D.policy.longest_drain() => {
            if phase as u32 == count {
                return;
            }
            if phase.is_multiple_of(4) {
                self.fold_if_due();
            }
            // SAFETY: the pipeline holds this tile.
            unsafe { self.step(phase, phase + P + 1 < D.policy.longest_drain() as usize) };
        });
    }

    /// Multiplies all the tiles in the same order, but with no prefetch, and lifts their `faint` rows.
    #[inline(always)]
    unsafe fn walk_lifting(&mut self, faint: Faint, last_tile_len: u32) {
        while self.tile < self.tiles {
            let (first, len) = match self.tile {
                0 => (self.start + (self.tiles - 1) * self.lag, last_tile_len),
                _ => (self.ahead(0).span.first, D.input.tile_len()),
            };
            let request = Request { span: Span { first, open: true, len: Some(len) }, buffer: 0 };
            self.fold_if_due();
            // SAFETY: the span is inside K, and barriers separate the uses of the one buffer.
            unsafe {
                self.a.request(0, request);
                self.b.request(0, request);
                self.a.exchange(0, 0, None);
                self.b.exchange(0, 0, None);
                arch::barrier();
                faint.lift([self.a.place(0), self.b.place(0)]);
                let restarts = self.promote_if_due();
                self.multiply(self.operands(0), restarts);
                self.multiply(self.operands(1), false);
            }
            arch::keep_order();
            arch::barrier();
            self.tile += 1;
        }
    }

    /// Multiplies one tile. `phase` is a constant: the tile's number modulo the unrolling.
    #[inline(always)]
    unsafe fn step(&mut self, phase: usize, requests: bool) {
        let Policy { buffers, .. } = D.policy;
        if const { D.policy.unroll.is_multiple_of(D.policy.buffers) } {
            self.buffer = phase as u32 % buffers;
        }
        let (stage, landing) = ((phase + 1) % P, self.buffer_ahead(1));
        let next = if requests { Some(self.ahead(P as u32 + 1)) } else { None };
        #[cfg(processor = "sm_80")]
        if const { D.reads_ahead } {
            // SAFETY: as the caller promises.
            return unsafe { self.step_by_slices(stage, next) };
        }

        // SAFETY: past the last barrier, this tile is whole in LDS, and every wave is done with the
        // buffers that are filled here. A single buffer has a second barrier for that.
        unsafe {
            if const { D.loads_to_lds } {
                self.a.exchange(stage, landing, next);
                self.b.exchange(stage, landing, next);
            }
            let halves = [self.operands(0), self.operands(1)];
            let restarts = self.promote_if_due();
            self.blocks.advance(stage);
            self.request_blocks(stage, next);
            if const { D.loads_to_lds } {
                self.multiply(halves[0], restarts);
                self.multiply(halves[1], false);
                matrix::interleave::<Self>(Traffic { reads: true, chunks: 0 });
            } else if const {
                matches!(D.policy.scheduler, Scheduler::Intrawave)
                    && (D.policy.buffers > 1 || matrix::HOLDS_OPERANDS)
            } {
                self.multiply(halves[0], restarts);
                let (early, late) = halves[1].split::<Self>();
                if let Some(early) = early {
                    self.multiply(early, false);
                }
                if buffers == 1 {
                    matrix::interleave::<Self>(Traffic { reads: true, chunks: 0 });
                    arch::barrier();
                    arch::keep_order();
                }
                self.a.exchange(stage, landing, next);
                self.multiply(late, false);
                self.b.exchange(stage, landing, next);
                let chunks = const {
                    D.policy.buffer_bytes() / ROW_BYTES * ROW_CHUNKS / D.policy.threads(TARGET)
                };
                matrix::interleave::<Self>(Traffic { reads: buffers > 1, chunks });
            } else if const { matches!(D.policy.scheduler, Scheduler::Interwave) } {
                self.a.exchange(stage, landing, next);
                self.b.exchange(stage, landing, next);
                arch::raise_priority(true);
                self.multiply(halves[0], restarts);
                self.multiply(halves[1], false);
                arch::raise_priority(false);
            } else {
                self.multiply(halves[0], restarts);
                self.multiply(halves[1], false);
                if buffers == 1 {
                    arch::barrier();
                }
                self.a.exchange(stage, landing, next);
                self.b.exchange(stage, landing, next);
            }
        }
        Self::close_group();
        matrix::release_previous();
        Self::land();
        self.buffer = landing;
        self.tile += 1;
    }

    /// Multiplies each slice of a tile while the next is read. The barrier comes before the last one's
    /// product, which then hides it, and the reads of the next tile's first.
    #[cfg(processor = "sm_80")]
    #[inline(always)]
    unsafe fn step_by_slices(&mut self, stage: usize, next: Option<Request>) {
        let landing = self.buffer_ahead(1);
        if self.promote_if_due() {
            self.live = [[0; 4]; Q];
            arch::keep_branch(self.tile);
        }
        // SAFETY: every wave read its last slice of the buffer that is filled before the last barrier.
        // After the last tile a slice is read and not used, from a buffer that no copy is bound for.
        unrolled!(number below 4 => unsafe {
            if number == 3 {
                Self::close_group();
                Self::land();
                self.buffer = landing;
            }
            let slice = self.slice;
            self.slice = matrix::Slice::read::<Self>(self.starts(), (number as u32 + 1) % 4);
            slice.multiply::<Q, Self>(&mut self.live);
            match number {
                0 => self.a.exchange(stage, landing, next),
                1 => self.b.exchange(stage, landing, next),
                _ => {}
            }
        });
        self.tile += 1;
    }

    #[inline(always)]
    unsafe fn request_blocks(&mut self, stage: usize, request: Option<Request>) {
        if let (true, Some(Request { span, .. })) = (D.summing.has_blocks(), request) {
            // SAFETY: as the caller promises, the span suits `a` and `b`.
            unsafe { self.blocks.request(stage, span) };
        }
    }

    /// Where this team's rows of `a` and `b` start in the current tile.
    #[inline(always)]
    fn starts(&self) -> [u32; 2] {
        let (buffer, [row, column]) = (self.buffer_ahead(0), self.team);
        [self.a.place(buffer) + row * ROW_BYTES, self.b.place(buffer) + column * ROW_BYTES]
    }

    /// This team's operands for one half, along K, of the current tile.
    #[inline(always)]
    unsafe fn operands(&self, half: u32) -> Operands {
        // SAFETY: as the caller promises, the tile is there.
        unsafe { Operands::read::<Self>(self.starts(), half) }
    }

    #[inline(always)]
    unsafe fn multiply(&mut self, operands: Operands, restarts: bool) {
        // SAFETY: the sums are touched only after `matrix::finish`.
        unsafe { matrix::multiply::<Q, Self>(&mut self.live, operands, restarts) }
    }

    /// The request for the tile `distance` after the current one.
    #[inline(always)]
    fn ahead(&self, distance: u32) -> Request {
        let tile = self.tile + distance;
        let first = self.start + tile * D.input.tile_len() - self.lag;
        let span = Span { first, open: tile < self.tiles, len: None };
        Request { span, buffer: if A::IS_DIRECT { self.buffer_ahead(distance) } else { 0 } }
    }

    /// The number of the buffer for the tile `distance` after the current one, at most a lap.
    #[inline(always)]
    fn buffer_ahead(&self, distance: u32) -> u32 {
        let (number, buffers) = (self.buffer + distance, D.policy.buffers);
        if number >= buffers { number - buffers } else { number }
    }

    /// Ends one tile's direct copies.
    #[inline(always)]
    fn close_group() {
        if const { A::IS_DIRECT } {
            arch::close_copies();
        }
    }

    /// Waits until the next tile is whole in LDS.
    #[inline(always)]
    fn land() {
        #[cfg(processor = "gfx950")]
        if const { D.loads_to_lds } {
            arch::await_loads();
        }
        if const { A::IS_DIRECT } {
            arch::await_copies::<P>();
        }
        matrix::publish_writes();
        arch::barrier();
    }
}
