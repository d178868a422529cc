//! The compile-time choices of a product's walk along K.

use super::{GemmPipelineScheduler as Scheduler, Input, TailNumber};
use crate::swizzle::ROW_BYTES;
use crate::target::Target;

/// The elements along K, and the rows of `b`, that share a block scale. For 8-bit inputs that is a
/// tile along K.
pub const BLOCK: u32 = 128;

/// A part of K that is not the last has a multiple of this many tiles. So it ends with a turn of every
/// hot loop, a stage of every ring, and a batch of block scales.
pub const HALF_STEP: u32 = 8;

/// An interval, in tiles, that no K reaches.
pub const NEVER: u32 = 1 << 31;

/// All of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Design {
    /// What it multiplies.
    pub input: Input,
    /// How it sums.
    pub summing: Summing,
    /// Its tile and its depth.
    pub policy: Policy,
    /// As for an [`Atom`](super::Atom).
    pub keeps_columns: [bool; 2],
    /// Whether it reads operands from LDS a slice ahead, across the barrier too.
    pub reads_ahead: bool,
    /// Whether it promotes after every tile, whatever its arguments say.
    pub always_promotes: bool,
    /// Whether it can take the parts of K in turn.
    pub has_parts: bool,
    /// Whether gfx950's loads take its tiles straight to LDS.
    pub loads_to_lds: bool,
}

impl Design {
    /// Whether it has a level of f32 above its accumulators.
    pub const fn promotes(self, target: Target) -> bool {
        match self.summing {
            Summing::Plain => false,
            Summing::Short => matches!(target, Target::Sm80),
            Summing::Folded => self.input.is_promoted(target),
            Summing::Blocks | Summing::Mending => true,
        }
    }

    /// Whether it has a level of bf16 at the top.
    pub const fn folds(self, target: Target) -> bool {
        self.summing.folds() && !matches!((self.summing, target), (Summing::Short, Target::Sm80))
    }

    /// Whether it scales f16 clear of subnormals, on a target that needs that.
    pub const fn lifts(self) -> bool {
        matches!(self.input, Input::F16) && !matches!(self.summing, Summing::Mending)
    }

    /// Whether it does so to every element on `target`.
    pub const fn lifts_all(self, target: Target) -> bool {
        self.lifts() && matches!(target, Target::Gfx90a)
    }
}

/// How a matrix gets to LDS, named as its reader is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Way {
    /// In chunks along K.
    Rows,
    /// In pairs along M or N, which are transposed.
    Columns,
    /// In chunks along M or N, which stay so.
    KeptColumns,
    /// In chunks along K, by gfx950's loads into LDS.
    LoadedRows,
    /// In chunks along M or N likewise, which stay so.
    LoadedColumns,
    /// An element at a time.
    Elements,
}

/// How a kernel keeps its sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Summing {
    /// In the matrix unit alone, which may leave room for a larger tile.
    Plain,
    /// With one level less than `Folded` has on RDNA and `sm_80`, which is enough if the inputs and the
    /// result have 16 bits.
    Short,
    /// In levels, so that the error does not grow with K.
    Folded,
    /// In levels, and each tile along K has block scales.
    Blocks,
    /// In levels, through gfx90a's instruction for f32, and only where an earlier product is not finite.
    Mending,
}

impl Summing {
    /// Whether there are levels.
    pub const fn folds(self) -> bool {
        !matches!(self, Self::Plain)
    }

    /// Whether there are block scales.
    pub const fn has_blocks(self) -> bool {
        matches!(self, Self::Blocks)
    }
}

/// The shape of one kernel's pipeline on one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Policy {
    /// Its schedule.
    pub scheduler: Scheduler,
    /// The rows and columns of `c` that a workgroup computes.
    pub tile: [u32; 2],
    /// How its teams divide those rows and columns.
    pub teams: [u32; 2],
    /// The tiles along K that are in flight from memory.
    pub prefetch: u32,
    /// The tiles along K that LDS holds.
    pub buffers: u32,
    /// The tiles that one turn of the hot loop takes.
    pub unroll: u32,
}

impl Policy {
    /// The threads of a workgroup.
    pub const fn threads(self, target: Target) -> u32 {
        self.teams[0] * self.teams[1] * target.spec().team_size
    }

    /// The rows and columns of `c` that a team computes.
    pub const fn part(self) -> [u32; 2] {
        [self.tile[0] / self.teams[0], self.tile[1] / self.teams[1]]
    }

    /// A thread's sums, in fours.
    pub const fn quads(self, target: Target) -> usize {
        (self.tile[0] * self.tile[1] / self.threads(target) / 4) as usize
    }

    /// The size of an LDS buffer, which holds a tile of `a` and one of `b`.
    pub const fn buffer_bytes(self) -> u32 {
        (self.tile[0] + self.tile[1]) * ROW_BYTES
    }

    /// The LDS of a workgroup.
    pub const fn lds_bytes(self) -> u32 {
        self.buffers * self.buffer_bytes()
    }

    /// How the pipeline drains when there are `tiles` along K.
    pub const fn tail(self, tiles: u32) -> TailNumber {
        use TailNumber::*;

        match (self.scheduler, tiles % self.unroll) {
            _ if tiles == 0 => Empty,
            (Scheduler::Intrawave, 0) => Even,
            (Scheduler::Intrawave, _) => Odd,
            (Scheduler::Interwave, 0) => Full,
            (_, left) => [Empty, One, Two, Three, Four, Five, Six, Seven][left as usize],
        }
    }

    /// The tiles that are multiplied after the hot loop.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub const fn drain(self, tail: TailNumber) -> u32 {
        use TailNumber::*;

        match tail {
            Empty | One | Two | Three | Four | Five | Six | Seven => tail as u32,
            Full => self.unroll,
            Odd => 1,
            Even => 2,
        }
    }

    /// The most that [`Self::drain`] gives.
    pub const fn longest_drain(self) -> u32 {
        match self.scheduler {
            Scheduler::Default => self.unroll - 1,
            _ => self.unroll,
        }
    }
}
