//! Which tiles a workgroup takes, and the ring of stages through which their operands pass.

use core::ops::Range;

use super::{BATCH_TILES, Instance, TEAM, TEAM_ROWS, WAVE, blocks, split};
use crate::arch::bulk::{self, Barrier};
use crate::arch::{self, Reuse};
use crate::gemm::Args;
use crate::gemm::place::{Place, Walk};
use crate::swizzle::ROW_BYTES;

/// The places of a workgroup's tiles. Those of a cluster lie side by side, so the last may be
/// outside `c`, or outside its group.
pub struct Places {
    args: Args,
    walk: Walk,
    next: u32,
}

/// This workgroup's position among those that share a side.
#[inline(always)]
fn rank(args: Args) -> u32 {
    arch::workgroup()[0] & (args.sharers - 1)
}

/// The workgroups of a cluster.
#[inline(always)]
fn cluster(args: Args) -> u32 {
    args.sharers + args.is_split
}

/// The rows of `x` in a tile.
#[inline(always)]
pub fn height<const I: Instance>(args: Args) -> u32 {
    if I.is_swapped { args.width } else { args.height }
}

impl Places {
    /// # Safety
    /// As for the kernel, which has waited for the launch before it.
    #[inline(always)]
    pub unsafe fn new(args: Args) -> Self {
        Self { args, walk: Walk::START, next: arch::workgroup()[0] >> (cluster(args) - 1) }
    }
}

impl Iterator for Places {
    type Item = Place;

    #[inline(always)]
    fn next(&mut self) -> Option<Place> {
        let Args { height, width, sharers, shares_a, workgroups, .. } = self.args;
        let (together, [down, across]) = if shares_a == 0 {
            ([sharers * height, width], [rank(self.args) * height, 0])
        } else {
            ([height, sharers * width], [0, rank(self.args) * width])
        };
        // SAFETY: `new` vouches for the arguments, and the number only grows.
        let place = unsafe { self.walk.seek(self.args, self.next, together) }?;
        self.next += workgroups >> (cluster(self.args) - 1);
        Some(Place { corner: [place.corner[0] + down, place.corner[1] + across], ..place })
    }
}

/// A place in the ring.
#[derive(Clone, Copy)]
pub struct Stage<const I: Instance> {
    args: Args,
    index: u32,
    /// Of the laps so far.
    parity: u32,
    /// The running number of the slot for its first tile's block scales.
    pub slot: u32,
}

impl<const I: Instance> Stage<I> {
    /// The first stage of a ring that the whole cluster has seen made.
    ///
    /// # Safety
    /// As for the kernel, all of whose threads call this once.
    #[inline(always)]
    pub unsafe fn first(args: Args) -> Self {
        if arch::thread() < args.stages {
            let own = Self { args, index: arch::thread(), parity: 0, slot: 0 };
            own.filled().init(if I.summing.has_blocks() { 1 + blocks::LOADERS } else { 1 });
            let own_arrivals = if I.summing.has_blocks() { WAVE } else { 1 };
            own.emptied().init(I.teams * TEAM / WAVE * (own_arrivals + args.sharers - 1));
        }
        bulk::meet(args.sharers);
        Self { args, index: 0, parity: 0, slot: 0 }
    }

    /// This stage. `self` moves on to the next.
    #[inline(always)]
    pub fn take(&mut self) -> Self {
        let (taken, wraps) = (*self, self.index + 1 == self.args.stages);
        self.index = if wraps { 0 } else { self.index + 1 };
        self.parity ^= u32::from(wraps);
        self.slot = self.slot.wrapping_add(I.depth);
        taken
    }

    #[inline(always)]
    fn filled(self) -> Barrier {
        // SAFETY: the start of LDS has two barriers for each stage, which `first` makes.
        unsafe { Barrier::at(16 * self.index) }
    }

    #[inline(always)]
    fn emptied(self) -> Barrier {
        // SAFETY: as above.
        unsafe { Barrier::at(16 * self.index + 8) }
    }

    /// Where its `tile` of `x` and of `y` start, in rows from the start of the ring.
    #[inline(always)]
    pub fn rows(self, tile: u32) -> [u32; 2] {
        let height = height::<I>(self.args);
        let first = self.index * I.depth * (height + I.width);
        [first + tile * height, first + I.depth * height + tile * I.width]
    }

    /// The same, as offsets in LDS.
    #[inline(always)]
    fn start(self, tile: u32, side: usize) -> u32 {
        self.rows(tile)[side] * ROW_BYTES + const { I.ring_start() }
    }

    /// Has `fill` bring the tiles `along` K of all `places`, to this stage and those after it.
    #[inline(always)]
    pub fn feed(mut self, places: Places, along: Range<u32>, fill: impl Fn(Self, Place, u32)) {
        for place in places {
            let mut tile = along.start;
            while tile < along.end && place.has_product(self.args) {
                fill(self.take(), place, tile);
                tile += I.depth;
            }
        }
    }

    /// Once the whole cluster has released it, starts to fill it from `tile` on along K. One thread
    /// calls this.
    #[inline(always)]
    pub fn fill(self, place: Place, tile: u32) {
        let Args { a, b, columns, sharers, shares_a, .. } = self.args;
        let (height, corner) =
            (height::<I>(self.args), [place.corner[0], place.group * columns + place.corner[1]]);
        self.emptied().wait(self.parity ^ 1);
        let y_rows = if I.is_swapped { I.width.min(self.args.rows) } else { I.width };
        self.filled().expect(I.depth * (height + y_rows) * ROW_BYTES);
        unrolled!(side below 2 => {
            let matrix = side ^ usize::from(I.is_swapped);
            let is_shared = !I.is_swapped && (shares_a != 0) == (matrix == 0);
            let (sharers, rank) = if is_shared { (sharers, rank(self.args)) } else { (1, 0) };
            let (map, row) = ([a, b][matrix], corner[matrix]);
            if I.layout.columns()[side] || I.is_swapped && matrix == 0 {
                unrolled!(later below I.depth as usize => {
                    let tile = tile + later as u32;
                    let at = if I.is_swapped { [0, row, tile] } else { [0, self.first_of(tile), row / TEAM_ROWS] };
                    // SAFETY: as below.
                    unsafe { bulk::load_box(map, at, self.start(later as u32, side), self.filled(), 1, Reuse::Again) };
                });
            } else {
                let [rows, tiles] = I.slice([height, I.width][side], sharers);
                let at = if I.depth == 1 { [0, row + rank * rows, tile] } else { [0, row, tile + rank * tiles] };
                let lds = self.start(0, side) + rank * rows * tiles * ROW_BYTES;
                let reuse = if I.is_swapped { Reuse::Once } else { Reuse::Again };
                // SAFETY: the maps' boxes are such slices, and no wave of the cluster is reading these.
                unsafe { bulk::load_box(map, at, lds, self.filled(), sharers, reuse) };
            }
        });
    }

    /// Where a `tile` starts along K. As in the pipeline, a last tile that is short goes first.
    #[inline(always)]
    fn first_of(self, tile: u32) -> u32 {
        let (Args { tiles, last_tile_len, .. }, len) = (self.args, I.input.tile_len());
        let lags = I.layout.columns()[0] && last_tile_len < len && tile < tiles;
        len * if !lags {
            tile
        } else if tile == 0 {
            tiles - 1
        } else {
            tile - 1
        }
    }

    /// Likewise, brings its block scales. Their loaders call this.
    #[inline(always)]
    pub fn fill_scales(self, place: Place, tile: u32) {
        self.emptied().wait(self.parity ^ 1);
        if tile.is_multiple_of(BATCH_TILES) {
            // SAFETY: whoever read these slots has released this stage since.
            unsafe { blocks::load::<I>(self.args, place, tile, self.slot) };
            self.filled().expect_words();
        }
        self.filled().arrive();
    }

    #[inline(always)]
    pub fn is_full(self) -> bool {
        self.filled().has_ended(self.parity)
    }

    /// Waits until it is full.
    #[inline(always)]
    pub fn acquire(self) {
        self.filled().wait(self.parity);
    }

    /// Tells the cluster that this wave has finished with it. Each thread that has read block scales
    /// says so itself, since NVIDIA's race detector does not let one lane speak for its wave.
    #[inline(always)]
    pub fn release(self) {
        let (lane, sharers) = (arch::thread() % WAVE, self.args.sharers);
        let first = split::half(self.args);
        if I.summing.has_blocks() {
            self.emptied().arrive();
            self.emptied().arrive_in(if lane == rank(self.args) { sharers } else { lane }, sharers);
        } else {
            self.emptied().arrive_in(first + lane, first + sharers);
        }
    }
}
