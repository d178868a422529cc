//! One workgroup's tile of a matrix product.
//!
//! Step `t` multiplies tile `t` out of LDS. Meanwhile tile `t + 1` lands in LDS, and tile
//! `t + 1 + P` is requested from memory. A last tile that is short goes first, so the hot loop
//! masks nothing along K.

mod summing;

use core::marker::PhantomData;
use core::ops::Range;

use super::blocks::{BlockScales, Blocks};
use super::feed::{Feed, Request};
use super::halves;
use super::levels::{Levels, OwnShelf};
use super::parts::Parts;
use super::place::{Place, Walk};
use super::readers::{Panel, Reader, Span};
use super::subnormals::Faint;
use super::terms::{Output, element_bytes};
use crate::arch::matrix::{self, Operands};
use crate::arch::{self, Quads, TARGET, Traffic};
use crate::entry::Argument;
use crate::matrix::{
    Atom, Design, GemmPipelineScheduler as Scheduler, HALF_STEP, Input, Panels, Policy, Tiling,
    order,
};
use crate::swizzle::{ROW_BYTES, ROW_CHUNKS};
use crate::target::Target;
use crate::tile::entry::{Outcome, Work, given_as};

/// A product's `a`, which has the result's rows, and is laid out as the reader `R` needs.
#[derive(Clone, Copy)]
pub(crate) struct Left<R>(Panels, PhantomData<R>);

/// Its `b` likewise, which has a row for each column of each group.
#[derive(Clone, Copy)]
pub(crate) struct Right<R>(Panels, PhantomData<R>);

given_as! {
    [R: Reader] Left<R> as Panels: |panels, _| Self(panels, PhantomData);
    [R: Reader] Right<R> as Panels: |panels, _| Self(panels, PhantomData);
}

/// A workgroup that has one tile of a product, and the threads and LDS of the design `D`.
pub(crate) struct Product<const D: Design> {
    pub(super) tiling: Tiling,
    pub(super) place: Place,
    /// The tile's rows and columns, and where this thread's team starts in it.
    pub(super) size: [u32; 2],
    pub(super) team: [u32; 2],
}

/// The bits of a thread's sums over all of K, as f32. They are still lifted if the design lifts all.
pub(crate) struct Totals<const Q: usize>(pub(super) Quads<Q>);

impl<const D: Design> Work<Product<D>> for Tiling {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, _: impl Argument, body: impl Fn(&mut Product<D>) -> O) {
        let (Policy { tile, teams, .. }, part) = (D.policy, const { D.policy.part() });
        let number = order::number_of(arch::workgroup()[0], self.workgroups, TARGET.spec().dies);
        arch::enter();
        let most = [tile[0], self.width];
        // SAFETY: as the caller promises.
        if let Some(place) = unsafe { Walk::only(self, number, most).seek(self, number, most) } {
            let [top, left] = place.corner;
            let size = [(place.bottom - top).min(tile[0]), (self.columns - left).min(self.width)];
            let team = arch::first_lane(arch::thread() / TARGET.spec().team_size);
            let team = [team / teams[1] * part[0], team % teams[1] * part[1]];
            body(&mut Product { tiling: self, place, size, team });
        }
    }
}

impl<const D: Design> Product<D> {
    /// So many `rows` of a matrix, from row `first` on.
    #[inline(always)]
    fn panel(
        Panels { start, stride, step, .. }: Panels,
        first: u32,
        rows: u32,
        tile_rows: u32,
    ) -> Panel {
        let (start, threads) = (
            start.wrapping_add((u64::from(first) * stride) as usize),
            const { D.policy.threads(TARGET) },
        );
        Panel {
            start,
            stride,
            step,
            rows,
            tile_rows,
            room: tile_rows,
            threads,
            input: D.input,
            is_for_strips: false,
        }
    }

    /// The tile's sums. `Q` and `P` are the quads and the prefetch of the design's policy. If there are too
    /// many sums for registers, what is `SETTLED_IN` the tile of the `result` waits there.
    #[inline(always)]
    pub(crate) fn multiply<
        A: Reader,
        B: Reader,
        const Q: usize,
        const P: usize,
        const SETTLED_IN: bool,
    >(
        &mut self,
        Left(a, _): Left<A>,
        Right(b, _): Right<B>,
        scales: BlockScales,
        result: Output,
    ) -> Totals<Q> {
        const { assert!(Q == D.policy.quads(TARGET) && P == D.policy.prefetch as usize) };
        let &mut Self { tiling, place, size, team } = self;
        let result = result.of_own_part(tiling).floats();
        let ([top, left], tile, part) = (place.corner, D.policy.tile, const { D.policy.part() });
        let first = unrolled!(axis in 2 => team[axis] + matrix::first_sum()[axis]);
        let a = Self::panel(a, top, size[0], tile[0]);
        let b = Self::panel(
            Panels { start: place.part_of(b.start, b.group_stride), ..b },
            left,
            size[1],
            tile[1],
        );
        let corner = u64::from(top) * result.stride
            + u64::from(left) * u64::from(element_bytes(result.dtype));
        let corner = result.start.wrapping_add(corner as usize);
        let rows = [first[0], first[0] + matrix::sum_offset(part, Q - 1, 3)[0]];

        // SAFETY: the panels are parts of `a` and `b`, and the tile is this workgroup's alone.
        let sum = move |along: Range<u32>| unsafe {
            // Each matrix's buffers adjoin, so that one address reaches them all.
            let [a_bytes, b_bytes] = [tile[0] * ROW_BYTES, tile[1] * ROW_BYTES];
            let (tiles, tile_len) = (along.end - along.start, D.input.tile_len());
            let (drain, last_tile_len) = match along.end < tiling.tiles {
                true => (const { D.policy.drain(D.policy.tail(HALF_STEP)) }, tile_len),
                false => (tiling.drain, tiling.last_tile_len),
            };
            let start = along.start * tile_len;
            let mut pipeline = Pipeline::<A, B, Q, P, SETTLED_IN, D> {
                a: Feed::new(A::new(a), 0, a_bytes),
                b: Feed::new(B::new(b), D.policy.buffers * a_bytes, b_bytes),
                blocks: Blocks::new(scales, tiling, place, rows),
                parts: Parts::new(if D.has_parts { tiling.part_tiles } else { 0 }),
                live: [[0; 4]; Q],
                levels: Levels::zero(OwnShelf {
                    registers: [[0; 2]; Q],
                    start: corner,
                    stride: result.stride as u32,
                    first,
                    size,
                    part,
                }),
                team,
                start,
                tiles,
                lag: if last_tile_len < tile_len { tile_len } else { 0 },
                promote_tiles: tiling.promote_tiles,
                fold_tiles: tiling.fold_tiles,
                folds: 0,
                tile: 0,
                buffer: 0,
                #[cfg(processor = "sm_80")]
                slice: matrix::Slice::default(),
            };
            if TARGET == Target::Sm90 && along.start > 0 {
                arch::barrier();
            }
            if tiles > 0 && place.has_product(tiling) {
                if const { D.lifts() && matches!(TARGET, Target::Gfx11) } {
                    let faint =
                        Faint::find([a, b], (tiling.tiles - 1) * tile_len + tiling.last_tile_len);
                    if faint.is_any {
                        pipeline.walk_lifting(faint, last_tile_len);
                        let totals = pipeline.grand_totals();
                        return faint.lowered(totals, tile, part, team);
                    }
                }
                pipeline.fill(last_tile_len);
                pipeline.hot_loop(tiles - drain);
                pipeline.drain(drain);
            }
            pipeline.grand_totals()
        };
        let along = match TARGET {
            Target::Sm90 => 0..tiling.tiles,
            _ => {
                let start = arch::workgroup()[1] * tiling.share;
                start..tiling.tiles.min(start + tiling.share)
            }
        };
        Totals(halves::in_turn(along, tiling.part_tiles, false, sum))
    }
}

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
