//! One workgroup's tile of a matrix product.
//!
//! Step `t` multiplies tile `t` out of LDS. Meanwhile tile `t + 1` lands in LDS, and tile
//! `t + 1 + P` is requested from memory. A last tile that is short goes first, so the hot loop
//! masks nothing along K.

use core::ops::Range;

use super::blocks::Blocks;
use super::feed::{Feed, Request};
use super::finish::element_bytes;
use super::place::{Place, Walk};
use super::readers::{Columns, Elements, KeptColumns, Panel, Reader, Rows, Span};
use super::sums::{Shelf, Sums};
use super::{Args, GemmPipelineScheduler as Scheduler, Instance, Layout, Policy};
use super::{HALF_STEP, epilogue, halves, order};
use crate::arch::matrix::{self, Operands};
use crate::arch::{self, TARGET, Traffic};
use crate::matrix::{Atom, Input};
use crate::swizzle::{ROW_BYTES, ROW_CHUNKS};

/// The kernel. `Q` and `P` are the quads and the prefetch of `I`'s policy.
///
/// # Safety
/// The arguments describe tensors of `I`'s type and layout, and the launch has its policy's
/// threads and LDS, with a workgroup for each tile at least.
#[inline(always)]
pub unsafe fn run<const Q: usize, const P: usize, const I: Instance>(args: Args) {
    // SAFETY: as the caller promises.
    unsafe {
        if const { matches!(I.layout, Layout::Rows) } {
            Pipeline::<Rows, Rows, Q, P, I>::run(args);
        } else if const { I.keeps_columns(TARGET) && I.layout.columns()[0] } {
            Pipeline::<KeptColumns, KeptColumns, Q, P, I>::run(args);
        } else if const { matches!(I.layout, Layout::Transposed) } {
            Pipeline::<Columns, Columns, Q, P, I>::run(args);
        } else if const { I.keeps_columns(TARGET) } {
            Pipeline::<Rows, KeptColumns, Q, P, I>::run(args);
        } else if const { matches!(I.layout, Layout::Columns) } {
            Pipeline::<Rows, Columns, Q, P, I>::run(args);
        } else {
            Pipeline::<Elements, Elements, Q, P, I>::run(args);
        }
    }
}

struct Pipeline<A: Reader, B: Reader, const Q: usize, const P: usize, const I: Instance> {
    a: Feed<A, P>,
    b: Feed<B, P>,
    blocks: Blocks<P>,
    sums: Sums<Q, I>,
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
    /// That tile's first operands, if the instance [reads ahead](Instance::reads_ahead).
    #[cfg(processor = "sm_80")]
    slice: matrix::Slice,
}

impl<A: Reader, B: Reader, const Q: usize, const P: usize, const I: Instance> Atom
    for Pipeline<A, B, Q, P, I>
{
    const INPUT: Input = I.input;
    const PART: [u32; 2] = I.policy(TARGET).part();
    const KEEPS_COLUMNS: [bool; 2] =
        if I.keeps_columns(TARGET) { I.layout.columns() } else { [false; 2] };
}

impl<A: Reader, B: Reader, const Q: usize, const P: usize, const I: Instance>
    Pipeline<A, B, Q, P, I>
{
    const POLICY: Policy = I.policy(TARGET);
    const THREADS: u32 = Self::POLICY.threads(TARGET);

    #[inline(always)]
    unsafe fn run(args: Args) {
        let number = order::number_of(arch::workgroup()[0], args.workgroups, TARGET.spec().dies);
        arch::enter();
        // SAFETY: as the caller promises.
        unsafe {
            if let Some(place) =
                { Walk::START }.seek(args, number, [Self::POLICY.tile[0], args.width])
            {
                Self::compute(args, place);
            }
        }
    }

    #[inline(always)]
    unsafe fn compute(args: Args, place: Place) {
        let (Policy { tile, teams, .. }, [top, left]) = (Self::POLICY, place.corner);
        let size = [(place.bottom - top).min(tile[0]), (args.columns - left).min(args.width)];
        let team = arch::first_lane(arch::thread() / TARGET.spec().team_size);
        let team = [team / teams[1] * Self::PART[0], team % teams[1] * Self::PART[1]];
        let first = unrolled!(axis in 2 => team[axis] + matrix::first_sum()[axis]);
        let a = Self::panel(args.a, [args.a_stride, args.a_step], top, size[0], tile[0]);
        let b = place.part_of(args.b, args.b_group_stride);
        let b = Self::panel(b, [args.b_stride, args.b_step], left, size[1], tile[1]);
        let corner = u64::from(top) * args.c_stride
            + u64::from(left) * u64::from(element_bytes(args.c_type));
        let shelf = Shelf {
            start: args.c.wrapping_add(corner as usize),
            stride: args.c_stride as u32,
            first,
            size,
        };
        let rows = [first[0], first[0] + matrix::sum_offset(Self::PART, Q - 1, 3)[0]];

        // SAFETY: the panels are parts of `a` and `b`, and the tile is this workgroup's alone.
        let totals = halves::in_turn(
            0..args.tiles,
            args.midway,
            false,
            #[inline(always)]
            move |part: Range<u32>| unsafe {
                // Each matrix's buffers adjoin, so that one address reaches them all.
                let [a_bytes, b_bytes] = [tile[0] * ROW_BYTES, tile[1] * ROW_BYTES];
                let (tiles, tile_len) = (part.end - part.start, I.input.tile_len());
                let mut pipeline = Self {
                    a: Feed::new(A::new(a), 0, a_bytes),
                    b: Feed::new(B::new(b), Self::POLICY.buffers * a_bytes, b_bytes),
                    blocks: Blocks::new(args, place, rows),
                    sums: Sums::zero(shelf),
                    team,
                    start: part.start * tile_len,
                    tiles,
                    lag: if args.last_tile_len < tile_len { tile_len } else { 0 },
                    promote_tiles: args.promote_tiles,
                    fold_tiles: args.fold_tiles,
                    folds: 0,
                    tile: 0,
                    buffer: 0,
                    #[cfg(processor = "sm_80")]
                    slice: matrix::Slice::default(),
                };
                let first_drain = const { Self::POLICY.drain(Self::POLICY.tail(HALF_STEP)) };
                let drain = if part.end < args.tiles { first_drain } else { args.drain };
                if part.start > 0 {
                    arch::barrier();
                }
                if tiles > 0 && place.has_product(args) {
                    pipeline.fill(args.last_tile_len);
                    pipeline.hot_loop(tiles - drain);
                    pipeline.drain(drain);
                }
                pipeline.sums.totals(pipeline.blocks.factors(), pipeline.folds > 0)
            },
        );
        // SAFETY: as above.
        unsafe { epilogue::store::<Q, I>(args, place, size, team, totals) };
    }

    /// So many `rows` of a matrix, from row `first` on.
    #[inline(always)]
    fn panel(matrix: *mut u8, strides: [u64; 2], first: u32, rows: u32, tile_rows: u32) -> Panel {
        let [stride, step] = strides;
        let start = matrix.wrapping_add((u64::from(first) * stride) as usize);
        Panel { start, stride, step, rows, tile_rows, threads: Self::THREADS, input: I.input }
    }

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
        if const { I.reads_ahead(TARGET) } {
            // SAFETY: the tile has landed.
            self.slice = unsafe { matrix::Slice::read::<Self>(self.starts(), 0) };
        }
    }

    /// Multiplies tiles up to `end`, a multiple of the unrolling.
    #[inline(always)]
    unsafe fn hot_loop(&mut self, end: u32) {
        while self.tile < end {
            self.fold_if_due();
            let next_fold = (self.tile | (self.fold_tiles - 1)) + 1;
            let stop = if const { I.summing.folds() } { next_fold.min(end) } else { end };
            loop {
                unrolled!(phase below Self::POLICY.unroll => {
                    if phase > 0 && phase.is_multiple_of(2) {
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

    /// Multiplies the last `count` tiles, which have all been requested.
    #[inline(always)]
    unsafe fn drain(&mut self, count: u32) {
        unrolled!(phase below Self::POLICY.longest_drain() => {
            if phase as u32 == count {
                return;
            }
            if phase.is_multiple_of(2) {
                self.fold_if_due();
            }
            // SAFETY: the pipeline holds this tile.
            unsafe { self.step(phase, false) };
        });
    }

    /// Multiplies one tile. `phase` is a constant: the tile's number modulo the unrolling.
    #[inline(always)]
    unsafe fn step(&mut self, phase: usize, requests: bool) {
        let Policy { buffers, .. } = Self::POLICY;
        if const { Self::POLICY.unroll.is_multiple_of(Self::POLICY.buffers) } {
            self.buffer = phase as u32 % buffers;
        }
        let (stage, landing) = ((phase + 1) % P, self.buffer_ahead(1));
        let next = if requests { Some(self.ahead(P as u32 + 1)) } else { None };
        #[cfg(processor = "sm_80")]
        if const { I.reads_ahead(TARGET) } {
            // SAFETY: as the caller promises.
            return unsafe { self.step_by_slices(stage, next) };
        }

        // SAFETY: past the last barrier, this tile is whole in LDS, and every wave is done with the
        // buffers that are filled here. A single buffer has a second barrier for that.
        unsafe {
            let halves = [self.operands(0), self.operands(1)];
            let restarts = self.promote_if_due();
            self.blocks.advance(stage);
            self.request_blocks(stage, next);
            if const { matches!(I.scheduler, Scheduler::Intrawave) } {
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
                let chunks = Self::POLICY.buffer_bytes() / ROW_BYTES * ROW_CHUNKS / Self::THREADS;
                matrix::interleave::<Self>(Traffic { reads: buffers > 1, chunks });
            } else if const { matches!(I.scheduler, Scheduler::Interwave) } {
                self.a.exchange(stage, landing, next);
                self.b.exchange(stage, landing, next);
                arch::raise_priority(true);
                self.multiply(halves[0], restarts);
                self.multiply(halves[1], false);
                arch::raise_priority(false);
            } else {
                self.multiply(halves[0], restarts);
                self.multiply(halves[1], false);
                self.a.exchange(stage, landing, next);
                self.b.exchange(stage, landing, next);
            }
        }
        Self::close_group();
        matrix::release_previous();
        Self::land();
        self.buffer = self.buffer_ahead(1);
        self.tile += 1;
    }

    /// Multiplies each slice of a tile while the next is read. The barrier comes before the last one's
    /// product, which then hides it, and the reads of the next tile's first.
    #[cfg(processor = "sm_80")]
    #[inline(always)]
    unsafe fn step_by_slices(&mut self, stage: usize, next: Option<Request>) {
        let landing = self.buffer_ahead(1);
        if self.promote_if_due() {
            self.sums.live = [[0; 4]; Q];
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
            slice.multiply::<Q, Self>(&mut self.sums.live);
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
        if let (true, Some(Request { span, .. })) = (I.summing.has_blocks(), request) {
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
        unsafe { matrix::multiply::<Q, Self>(&mut self.sums.live, operands, restarts) }
    }

    /// Whether it was due, so that the accumulators must restart.
    #[inline(always)]
    fn promote_if_due(&mut self) -> bool {
        let is_due = const { I.always_promotes(TARGET) }
            || Sums::<Q, I>::PROMOTES && self.tile & (self.promote_tiles - 1) == 0;
        if is_due {
            self.sums.promote(self.blocks.factors());
        }
        is_due
    }

    #[inline(always)]
    fn fold_if_due(&mut self) {
        if const { I.summing.folds() } && self.tile > 0 && self.tile & (self.fold_tiles - 1) == 0 {
            self.sums.fold(self.folds);
            self.folds += 1;
        }
    }

    /// The request for the tile `distance` after the current one.
    #[inline(always)]
    fn ahead(&self, distance: u32) -> Request {
        let tile = self.tile + distance;
        let first = self.start + tile * I.input.tile_len() - self.lag;
        let span = Span { first, open: tile < self.tiles, len: None };
        Request { span, buffer: if A::IS_DIRECT { self.buffer_ahead(distance) } else { 0 } }
    }

    /// The number of the buffer for the tile `distance` after the current one, at most a lap.
    #[inline(always)]
    fn buffer_ahead(&self, distance: u32) -> u32 {
        let (number, buffers) = (self.buffer + distance, Self::POLICY.buffers);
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
        if const { A::IS_DIRECT } {
            arch::await_copies::<P>();
        }
        matrix::publish_writes();
        arch::barrier();
    }
}
