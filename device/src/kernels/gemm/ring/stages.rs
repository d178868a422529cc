//! Which tiles a workgroup takes, and the ring of stages through which their operands pass.

use core::ops::Range;

use super::{BATCH_TILES, Instance, MAX_STAGES, Maps, Ring, TEAM, TEAM_ROWS, WAVE, blocks, split};
use crate::arch::bulk::{self, Barrier};
use crate::arch::{self, Reuse};
use crate::tile::matrix::BlockScales;
use crate::tile::matrix::place::{Place, Walk};
use crate::matrix::Tiling;
use crate::swizzle::ROW_BYTES;

/// The places of a workgroup's tiles. Those of a cluster lie side by side, so the last may be
/// outside `c`, or outside its group.
pub struct Places {
    ring: Ring,
    walk: Walk,
    next: u32,
}

/// This workgroup's position among those that share a side.
fn rank(ring: Ring) -> u32 {
    arch::workgroup()[0] & (ring.sharers - 1)
}

/// The workgroups of a cluster.
fn cluster(ring: Ring) -> u32 {
    ring.sharers + ring.is_split
}

/// The rows of `x` in a tile.
pub fn height<const I: Instance>(ring: Ring) -> u32 {
    if I.is_swapped { ring.tiling.width } else { ring.tiling.height }
}

impl Places {
    /// # Safety
    /// As for the kernel. If there are groups, it has waited for the launch before it.
    pub unsafe fn new(ring: Ring) -> Self {
        Self { ring, walk: Walk::START, next: arch::workgroup()[0] >> (cluster(ring) - 1) }
    }
}

impl Iterator for Places {
    type Item = Place;

    fn next(&mut self) -> Option<Place> {
        let Ring { tiling: tiling @ Tiling { height, width, workgroups, .. }, sharers, shares_a, .. } = self.ring;
        let (together, [down, across]) = if shares_a == 0 {
            ([sharers * height, width], [rank(self.ring) * height, 0])
        } else {
            ([height, sharers * width], [0, rank(self.ring) * width])
        };
        // SAFETY: `new` vouches for the arguments, and the number only grows.
        let place = unsafe { self.walk.seek(tiling, self.next, together) }?;
        self.next += workgroups >> (cluster(self.ring) - 1);
        Some(Place { corner: [place.corner[0] + down, place.corner[1] + across], ..place })
    }
}

/// With few rows, the search for a `place` is a fair part of the time. So it comes before the wait for the launch ahead.
pub fn enter_at<const I: Instance>(place: Place) {
    if I.is_swapped {
        arch::touch(place.corner[0] ^ place.corner[1]);
        arch::enter();
    }
}

/// A place in the ring.
#[derive(Clone, Copy)]
pub struct Stage<const I: Instance> {
    ring: Ring,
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
    pub unsafe fn first(ring: Ring) -> Self {
        if arch::thread() < ring.stages {
            let own = Self { ring, index: arch::thread(), parity: 0, slot: 0 };
            own.filled().init(if I.summing.has_blocks() { 1 + blocks::LOADERS } else { 1 });
            let own_arrivals = if I.summing.has_blocks() { WAVE } else { 1 };
            own.emptied().init(I.teams * TEAM / WAVE * (own_arrivals + ring.sharers - 1));
        }
        if arch::thread() == MAX_STAGES {
            Self::spare().init(1);
        }
        bulk::meet(ring.sharers);
        Self { ring, index: 0, parity: 0, slot: 0 }
    }

    /// This stage. `self` moves on to the next.
    pub fn take(&mut self) -> Self {
        let (taken, wraps) = (*self, self.index + 1 == self.ring.stages);
        self.index = if wraps { 0 } else { self.index + 1 };
        self.parity ^= u32::from(wraps);
        self.slot = self.slot.wrapping_add(I.depth);
        taken
    }

    /// The barrier that follows the stages', which has one arrival.
    pub fn spare() -> Barrier {
        Self::barrier(2 * MAX_STAGES)
    }

    fn barrier(number: u32) -> Barrier {
        // SAFETY: the start of LDS has two for each stage and the spare one, which `first` makes.
        unsafe { Barrier::at(8 * number) }
    }

    fn filled(self) -> Barrier {
        Self::barrier(2 * self.index)
    }

    fn emptied(self) -> Barrier {
        Self::barrier(2 * self.index + 1)
    }

    /// Where its `tile` of `x` and of `y` start, in rows from the start of the ring.
    pub fn rows(self, tile: u32) -> [u32; 2] {
        let height = height::<I>(self.ring);
        let first = self.index * I.depth * (height + I.width);
        [first + tile * height, first + I.depth * height + tile * I.width]
    }

    /// The same, as offsets in LDS.
    fn start(self, tile: u32, side: usize) -> u32 {
        self.rows(tile)[side] * ROW_BYTES + const { I.ring_start() }
    }

    /// Has `fill` bring the tiles `along` K of all `places`, to this stage and those after it.
    pub fn feed(mut self, places: Places, along: Range<u32>, fill: impl Fn(Self, Place, u32)) {
        for place in places {
            enter_at::<I>(place);
            let mut tile = along.start;
            while tile < along.end && place.has_product(self.ring.tiling) {
                fill(self.take(), place, tile);
                tile += I.depth;
            }
        }
    }

    /// Once the whole cluster has released it, starts to fill it from `tile` on along K. One thread
    /// calls this.
    pub fn fill(self, Maps([a, b]): Maps, place: Place, tile: u32) {
        let Ring { tiling: Tiling { columns, .. }, sharers, shares_a, .. } = self.ring;
        let (height, corner) =
            (height::<I>(self.ring), [place.corner[0], place.group * columns + place.corner[1]]);
        self.emptied().wait(self.parity ^ 1);
        let y_rows = if I.is_swapped { I.width.min(self.ring.tiling.rows) } else { I.width };
        self.filled().expect(I.depth * (height + y_rows) * ROW_BYTES);
        unrolled!(side below 2 => {
            let matrix = side ^ usize::from(I.is_swapped);
            let is_shared = !I.is_swapped && (shares_a != 0) == (matrix == 0);
            let (sharers, rank) = if is_shared { (sharers, rank(self.ring)) } else { (1, 0) };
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
    fn first_of(self, tile: u32) -> u32 {
        let (Tiling { tiles, last_tile_len, .. }, len) = (self.ring.tiling, I.input.tile_len());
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
    pub fn fill_scales(self, scales: BlockScales, place: Place, tile: u32) {
        self.emptied().wait(self.parity ^ 1);
        if tile.is_multiple_of(BATCH_TILES) {
            // SAFETY: whoever read these slots has released this stage since.
            unsafe { blocks::load::<I>(self.ring.tiling, scales, place, tile, self.slot) };
            self.filled().expect_words();
        }
        self.filled().arrive();
    }

    pub fn is_full(self) -> bool {
        self.filled().has_ended(self.parity)
    }

    /// Waits until it is full.
    pub fn acquire(self) {
        self.filled().wait(self.parity);
    }

    /// Tells the cluster that this wave has finished with it. Each thread that has read block scales
    /// says so itself, since NVIDIA's race detector does not let one lane speak for its wave.
    pub fn release(self) {
        let (lane, sharers) = (arch::thread() % WAVE, self.ring.sharers);
        let first = split::half(self.ring);
        if I.summing.has_blocks() {
            self.emptied().arrive();
            self.emptied().arrive_in(if lane == rank(self.ring) { sharers } else { lane }, sharers);
        } else {
            self.emptied().arrive_in(first + lane, first + sharers);
        }
    }
}
