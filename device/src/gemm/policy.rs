//! The tile tables, and the depth of each pipeline.

use super::{GemmPipelineScheduler as Scheduler, Input, Instance, Layout, Size, TailNumber};
use crate::swizzle::ROW_BYTES;
use crate::target::Target;

/// The shape of one kernel's pipeline on one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Its schedule.
    pub scheduler: Scheduler,
    /// The rows and columns of `c` that a workgroup computes.
    pub tile: [u32; 2],
    /// How its [teams](Target::team_size) divide those rows and columns.
    pub teams: [u32; 2],
    /// The tiles along K that are in flight from memory.
    pub prefetch: u32,
    /// The tiles along K that LDS holds.
    pub buffers: u32,
    /// The tiles that one turn of the hot loop takes.
    pub unroll: u32,
}

impl Instance {
    /// Its pipeline on `target`.
    pub const fn policy(self, target: Target) -> Policy {
        use {Layout::*, Scheduler::*, Target::*};

        let (Self { scheduler, input, layout, size, .. }, folds) = (self, self.summing.folds());
        // Such columns take the same way into LDS as rows.
        let keeps_columns = self.keeps_columns(target);
        let layout = if keeps_columns { Rows } else { layout };
        // That takes registers too.
        let converts = self.input.is_converted(target);
        let (is_low, reads_ahead) = (matches!(size, Size::Low), self.reads_ahead(target));
        let (tile, teams) = match (target, scheduler, layout) {
            (_, Default, _) if matches!(size, Size::Other) => ([128, 64], [4, 1]),
            (_, Intrawave, _) if matches!(size, Size::Other) => ([256, 256], [2, 4]),
            (Gfx90a | Gfx942 | Gfx950, Intrawave, Rows) if !converts => ([256, 128], [4, 2]),
            // Each thread brings a pair of rows.
            (Gfx90a | Gfx942 | Gfx950, Interwave, Transposed) => ([64, 64], [2, 2]),
            (Gfx90a | Gfx942 | Gfx950, Interwave, _) => ([32, 64], [2, 2]),
            (Gfx90a, _, Any) if converts => ([64, 64], [4, 2]),
            (Gfx90a | Gfx942 | Gfx950, ..) => ([128, 128], [4, 2]),
            // Folded sums take 2.5 times the registers on all that follow.
            (Gfx11, Intrawave, Rows) if matches!(input, Input::F16) => ([128, 128], [4, 4]),
            (Gfx11 | Gfx12, Intrawave, Rows) if !folds && !converts => ([128, 128], [4, 2]),
            (Gfx11 | Gfx12, Interwave, Transposed) => ([64, 64], [2, 4]),
            (Gfx11 | Gfx12, Interwave, _) => ([32, 64], [2, 4]),
            (Gfx11 | Gfx12, _, Any) => ([64, 64], [4, 4]),
            (Gfx11 | Gfx12, ..) => ([128, 128], [4, 4]),
            (Sm80, Intrawave, Rows) if !folds => ([128, 128], [2, 2]),
            (Sm80, Intrawave, _) if reads_ahead => ([128, 128], [2, 4]),
            (Sm80, Default, _) if is_low => ([64, 64], [2, 2]),
            (Sm80, Default, _) if reads_ahead => ([128, 64], [2, 2]),
            (Sm80, Interwave, _) if is_low => ([64, 32], [4, 1]),
            (Sm80, Interwave, _) if keeps_columns => ([64, 64], [2, 2]),
            (Sm80, Interwave, _) => ([32, 32], [2, 2]),
            // With block scales, a thread's sums must lie in two rows.
            (Sm80, _, Any) => ([128, 64], [8, 1]),
            (Sm80, ..) if self.summing.has_blocks() => ([128, 128], [8, 1]),
            (Sm80, ..) => ([128, 128], [4, 2]),
            (Sm90, Intrawave, Rows) if !folds => ([128, 256], [2, 1]),
            (Sm90, Interwave, _) => ([64, 64], [1, 1]),
            (Sm90, _, Any) => ([128, 64], [2, 1]),
            (Sm90, ..) => ([128, 128], [2, 1]),
        };
        let prefetch = match (target, scheduler, layout) {
            _ if is_low => 4,
            (Sm80, Default, _) if reads_ahead => 2,
            (Sm80, Interwave, Rows) if keeps_columns => 4,
            (Gfx11, Interwave, Rows) if self.summing.has_blocks() => 4,
            (_, Interwave, Rows) => 8,
            // A column's bytes wait for their transposition in twice the registers.
            (_, Interwave, Columns | Transposed) => 2 * input.size(),
            (_, Interwave, Any) | (Sm90, Default, Rows) => 2,
            (Sm90, Intrawave, Rows) if folds => 2,
            _ => 1,
        };
        let buffers = match target {
            // Besides those in flight: one that has arrived, and those that are being multiplied.
            Sm80 => prefetch + 2,
            Sm90 => prefetch + 3,
            // Where two of a tile do not fit, registers hold its second half instead.
            _ if 2 * (tile[0] + tile[1]) * ROW_BYTES > target.spec().lds_bytes => 1,
            _ => 2,
        };
        let unroll = match scheduler {
            Default if !reads_ahead => 2 * prefetch,
            Default | Intrawave => 2,
            Interwave => prefetch,
        };
        Policy { scheduler, tile, teams, prefetch, buffers, unroll }
    }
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
            Full => self.prefetch,
            Odd => 1,
            Even => 2,
        }
    }

    /// The most that [`Self::drain`] gives. All of them have been requested when the hot loop ends.
    pub const fn longest_drain(self) -> u32 {
        match self.scheduler {
            Scheduler::Default => self.unroll - 1,
            _ => self.unroll,
        }
    }
}
