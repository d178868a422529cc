//! The tile tables, and the depth of each pipeline.

use super::{Instance, Layout, Size};
use crate::matrix::{Design, GemmPipelineScheduler as Scheduler, Input, Policy, Summing, Way};
use crate::swizzle::ROW_BYTES;
use crate::target::Target;

impl Instance {
    /// All that the verbs need to know of it on `target`.
    pub const fn design(self, target: Target) -> Design {
        Design {
            input: self.input,
            summing: self.summing,
            policy: self.policy(target),
            keeps_columns: if self.keeps_columns(target) { self.layout.columns() } else { [false; 2] },
            reads_ahead: self.reads_ahead(target),
            always_promotes: self.always_promotes(target),
            has_parts: self.has_parts(target),
            loads_to_lds: self.loads_to_lds(target),
        }
    }

    /// How it reads `a` for side 0, and `b` for side 1.
    pub const fn way(self, side: usize, target: Target) -> Way {
        match self.layout {
            Layout::Any => Way::Elements,
            _ if self.loads_to_lds(target) => {
                if self.layout.columns()[side] { Way::LoadedColumns } else { Way::LoadedRows }
            }
            _ if !self.layout.columns()[side] => Way::Rows,
            _ if self.keeps_columns(target) => Way::KeptColumns,
            _ => Way::Columns,
        }
    }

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
        let (is_other, is_short) = (matches!(size, Size::Other), matches!(self.summing, Summing::Short));
        let (tile, teams) = match (target, scheduler, layout) {
            (_, Default, _) if is_other => ([128, 64], [4, 1]),
            (_, Interwave, _) if is_other => ([16, 32], [1, 2]),
            (Sm80, Intrawave, _) if is_other => ([128, 96], [2, 2]),
            (Gfx11 | Gfx12, Intrawave, _) if is_other => ([256, 256], [4, 4]),
            (_, Intrawave, _) if is_other => ([256, 256], [2, 4]),
            (Gfx90a | Gfx942 | Gfx950, Intrawave, Rows) if !converts => ([256, 128], [4, 2]),
            // Each thread brings a pair of rows.
            (Gfx90a | Gfx942 | Gfx950, Interwave, Transposed) => ([64, 64], [2, 2]),
            (Gfx90a | Gfx942 | Gfx950, Interwave, _) => ([32, 64], [2, 2]),
            (Gfx90a, _, Any) if converts => ([64, 64], [4, 2]),
            (Gfx90a | Gfx942 | Gfx950, ..) => ([128, 128], [4, 2]),
            // Folded sums take 2.5 times the registers on all that follow.
            (Gfx11, Intrawave, Rows) if matches!(input, Input::F16) => ([128, 128], [4, 4]),
            (Gfx11 | Gfx12, Intrawave, Rows) if is_short || !folds && !converts => ([128, 128], [4, 2]),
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
            (Sm80, Default, _) if is_low => 4,
            (Sm80, Default, _) if reads_ahead => 2,
            (Sm80, Interwave, Rows) if keeps_columns => 4,
            (Sm80, Interwave, _) if reads_ahead => 6,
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
            // A turn is then a lap of the buffers, whose addresses become constants.
            Default | Interwave if reads_ahead && buffers.is_power_of_two() => buffers,
            Default if !reads_ahead => 2 * prefetch,
            Default | Intrawave => 2,
            Interwave => prefetch,
        };
        Policy { scheduler, tile, teams, prefetch, buffers, unroll }
    }
}
