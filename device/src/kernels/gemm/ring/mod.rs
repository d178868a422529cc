//! Matrix products for a GPU with a copy engine, which so far is Hopper.
//!
//! One thread keeps a ring of stages in LDS full, and teams multiply out of it. Workgroups stay for
//! tile after tile, so the next one's loads overlap this one's stores. The bits are those of
//! `pipeline`.
//!
//! The matrix instruction has 64 rows, which come from `x`, and `width` columns, from `y`. Those are
//! `a` and `b`, or for a product with few rows the other way round. A tile of `c` may take fewer
//! rows of `x`: a multiple of 8, of which the last team has some.

#[cfg(gpu)]
mod blocks;
#[cfg(gpu)]
mod epilogue;
mod instances;
#[cfg(gpu)]
mod main_loop;
#[cfg(gpu)]
mod split;
#[cfg(gpu)]
mod stages;
#[cfg(gpu)]
mod sums;

pub use instances::INSTANCES;

use super::{Input, Layout, Rest, Summing, Tiling};
#[cfg(not(gpu))]
use crate::family::{Compiled, Signature};
use crate::swizzle::ROW_BYTES;
use crate::target::Target;

/// `a` and `b`, as maps of a tile's bytes, rows and tiles along K, which are all whole. A map's
/// box is a stage's part of it, or a slice of that. For a swapped `a` it is one tile of no more rows than
/// there are, since the copy engine is slow to make zeros. The groups of `b` adjoin. A matrix that runs
/// along M or N is a map of 64 such elements, K, and those 64s. Its box is a tile, which no cluster shares.
pub use crate::abi::Maps;

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// They come first, where the host's back end puts their descriptions.
        maps: Maps,
        /// The rest.
        rest: Rest,
    }
}

arguments! {
    /// How workgroups share the tiles, and their loads.
    pub struct Ring {
        /// The tiles.
        tiling: Tiling,
        /// The ring's stages, from 2 to [the most](Instance::stages).
        stages: u32,
        /// The workgroups that share one side, 1 or 2. They are a cluster, and each loads a slice for all.
        sharers: u32,
        /// 1 if that side is `a`, and 0 if it is `b`.
        shares_a: u32,
        /// 1 if a cluster instead shares one tile of `c`, and no more, and each takes a half of K.
        is_split: u32,
    }
}

/// The stages that have barriers.
const MAX_STAGES: u32 = 31;

/// The tiles along K whose block scales are loaded together.
const BATCH_TILES: u32 = 8;

/// The blocks of `b` whose scales a tile of `c` gets, which is at least as many as it touches.
const B_BLOCKS: u32 = 4;

/// The tiles along K between promotions of the sums.
pub const PROMOTE_TILES: u32 = 2;

/// The rows of `x` that a team multiplies.
pub const TEAM_ROWS: u32 = 64;

const TEAM: u32 = Target::Sm90.spec().team_size;
const WAVE: u32 = Target::Sm90.spec().wave_size;
const WAVE_ROWS: u32 = TEAM_ROWS * WAVE / TEAM;

/// Two for each stage and a spare one, at the start of LDS.
const BARRIER_BYTES: u32 = 2 * 8 * (MAX_STAGES + 1);

/// One compiled form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Instance {
    /// What it multiplies.
    pub input: Input,
    /// How it sums.
    pub summing: Summing,
    /// How `a` and `b` run. Columns are 16-bit and not swapped, and come in whole 64s.
    pub layout: Layout,
    /// Whether `x` is `b`. If not, `c` is 16-bit or [wide](Self::stores_wide), and its rows are whole, aligned 16 bytes.
    pub is_swapped: bool,
    /// The teams that multiply.
    pub teams: u32,
    /// The rows of `y` in a tile.
    pub width: u32,
    /// The tiles along K in a stage: 1, 2, 4 or 8.
    pub depth: u32,
}

impl Instance {
    /// The instance with these fields.
    pub const fn new(
        input: Input,
        summing: Summing,
        layout: Layout,
        is_swapped: bool,
        teams: u32,
        width: u32,
        depth: u32,
    ) -> Self {
        assert!(depth * width >= TEAM_ROWS, "a team that reads past x must stay in its stage");
        Self { input, summing, layout, is_swapped, teams, width, depth }
    }

    /// The tiles along K between promotions, if there are any.
    pub const fn promote_tiles(self) -> u32 {
        if matches!(self.summing, Summing::Folded) { PROMOTE_TILES } else { 1 }
    }

    /// The tiles along K that a team starts to multiply together. With block scales each needs an
    /// accumulator, and a wide tile has registers for only one.
    pub const fn step(self) -> u32 {
        let has_room = !self.summing.has_blocks() || self.width <= 128;
        if self.summing.folds() && self.depth == 1 && has_room { 2 } else { self.depth }
    }

    /// The accumulators that those go to, if there are promotions.
    pub const fn accumulators(self) -> u32 {
        if self.summing.folds() { self.step() / self.promote_tiles() } else { 1 }
    }

    /// The registers that a thread's sums take, with or without those of a first half.
    const fn sum_registers(self, holds_half: bool) -> u32 {
        self.width / 2 * (self.accumulators() + self.summing.folds() as u32 + holds_half as u32)
    }

    /// Whether registers hold the sums of a first half of K. Otherwise they wait in memory.
    pub const fn holds_half(self) -> bool {
        self.sum_registers(true) <= if self.summing.folds() { 192 } else { 160 }
    }

    /// Whether `c` may be f32 although it is not swapped, as the sum of a weight's gradient is.
    pub const fn stores_wide(self) -> bool {
        matches!(self.layout, Layout::Transposed) && !self.summing.folds()
    }

    /// The most rows of `a` in a tile.
    const fn a_rows(self) -> u32 {
        if self.is_swapped { self.width } else { self.teams * TEAM_ROWS }
    }

    /// The tiles along K whose block scales LDS holds.
    const fn slots(self) -> u32 {
        match self.a_rows() {
            _ if !self.summing.has_blocks() => 0,
            0..=32 => 64,
            33..=64 => 32,
            _ => 16,
        }
    }

    /// The size of one such: a scale for each row of `a`, and then for the blocks of `b`.
    const fn slot_bytes(self) -> u32 {
        4 * (self.a_rows() + B_BLOCKS)
    }

    /// The threads of a workgroup. Registers move between whole teams, so two need a third.
    pub const fn threads(self) -> u32 {
        self.teams * TEAM + if self.teams > 1 || self.summing.has_blocks() { TEAM } else { WAVE }
    }

    /// The columns of `c` that pass through LDS at once. The widest tiles have room for only half.
    const fn staged_width(self) -> u32 {
        if self.width > 192 { self.width / 2 } else { self.width }
    }

    /// The bytes of a staged row, which is padded so that eight of them meet in no bank.
    const fn pitch(self) -> u32 {
        2 * self.staged_width() + 16
    }

    /// The LDS that a wave has to itself: for its settled sums, and then for its rows of `c`.
    const fn wave_bytes(self) -> u32 {
        if self.summing.folds() || !self.is_swapped { WAVE_ROWS * self.pitch() } else { 0 }
    }

    const fn slots_start(self) -> u32 {
        BARRIER_BYTES + self.teams * TEAM / WAVE * self.wave_bytes()
    }

    /// Where the ring starts in LDS.
    pub const fn ring_start(self) -> u32 {
        (self.slots_start() + self.slots() * self.slot_bytes()).next_multiple_of(8 * ROW_BYTES)
    }

    /// The size of a stage: the tiles of `x`, which have this `height`, and then those of `y`.
    pub const fn stage_bytes(self, height: u32) -> u32 {
        self.depth * (height + self.width) * ROW_BYTES
    }

    /// The most stages of that `height` on `target`.
    pub fn stages(self, height: u32, target: Target) -> u32 {
        let most = if self.summing.has_blocks() {
            (self.slots() - BATCH_TILES) / self.depth + 1
        } else {
            MAX_STAGES
        };
        most.min((target.spec().lds_bytes - self.ring_start()) / self.stage_bytes(height))
    }

    /// The rows and the tiles in each workgroup's slice of a shared side that has `rows`.
    pub const fn slice(self, rows: u32, cluster: u32) -> [u32; 2] {
        let shift = cluster.trailing_zeros();
        if self.depth == 1 { [rows >> shift, 1] } else { [rows, self.depth >> shift] }
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, target: Target) -> Option<Signature> {
        Signature::of::<Args, Ring>(self.threads(), target.spec().lds_bytes).filter(|_| target.spec().has_copy_engine)
    }
}
