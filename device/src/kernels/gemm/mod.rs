//! Matrix products. `kernel` is the one that every target has, and [`ring`] its form for a copy engine. The
//! rest is what the host needs to choose and launch an instance.

#[cfg(gpu)]
mod epilogue;
#[cfg(not(processor = "sm_90"))]
pub mod gather;
mod instances;
#[cfg(gpu)]
mod kernel;
mod policy;
#[cfg(any(not(gpu), processor = "sm_90"))]
pub mod ring;

pub use instances::INSTANCES;

use crate::abi::views::*;
#[cfg(not(gpu))]
use crate::family::{Compiled, Signature};
pub use crate::matrix::{BLOCK, GemmPipelineScheduler, HALF_STEP, Input, NEVER, Policy, Summing, Tiling};
use crate::target::Target;

/// The family's kernels.
#[cfg(not(gpu))]
pub const TABLES: &[&dyn crate::family::Table] = &[&INSTANCES, &gather::INSTANCES, &ring::INSTANCES];

arguments! {
    /// The kernel's arguments.
    pub struct Args<A: Reader, B: Reader> {
        /// M rows, each along K.
        a: Left<A>,
        /// N rows for each group, each along K.
        b: Right<B>,
        /// The rest.
        rest: Rest,
    }
}

arguments! {
    /// The arguments that do not depend on how `a` and `b` are read.
    pub struct Rest {
        /// The result.
        c: Output,
        /// What becomes of the sums.
        finish: Finish,
        /// The block scales of `a` and `b`.
        blocks: BlockScales,
    }
}

arguments! {
    /// `c = sum * a_scale * b_scale + bias + residual`, any of which may be missing.
    pub struct Finish {
        /// For the rows.
        a_scale: RowTerms,
        /// For the columns of each group.
        b_scale: ColumnTerms,
        /// Likewise.
        bias: ColumnTerms,
        /// As `c`.
        residual: Addend,
    }
}

/// What a kernel needs of the strides and addresses of `a` and `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Layout {
    /// Both run along K in whole, aligned vectors of 16 bytes.
    Rows,
    /// `a` does, and `b` runs along N in whole, aligned runs of [`Instance::column_run`] bytes.
    Columns,
    /// `b` does, and `a` runs along M likewise, as for a weight's gradient.
    Transposed,
    /// Nothing: each element is loaded on its own.
    Any,
}

impl Layout {
    /// Whether `a` runs along M, and whether `b` runs along N.
    pub const fn columns(self) -> [bool; 2] {
        [matches!(self, Self::Transposed), matches!(self, Self::Columns | Self::Transposed)]
    }
}

/// Which of a scheduler's tiles a kernel has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Size {
    /// The one that every target and layout has.
    Usual,
    /// A second, for [`Layout::Rows`] on GPUs that have no [`ring`].
    Other,
    /// One of 64 rows, for [`Layout::Rows`] at middling M on `sm_80`.
    Low,
}

/// One compiled form of the pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Instance {
    /// What it multiplies.
    pub input: Input,
    /// How it sums.
    pub summing: Summing,
    /// Its schedule.
    pub scheduler: GemmPipelineScheduler,
    /// How it reads `a` and `b`.
    pub layout: Layout,
    /// Its tile.
    pub size: Size,
}

impl Instance {
    /// The instance with these fields.
    pub const fn new(
        input: Input,
        summing: Summing,
        scheduler: GemmPipelineScheduler,
        layout: Layout,
        size: Size,
    ) -> Self {
        Self { input, summing, scheduler, layout, size }
    }

    /// Whether columns stay so in LDS, since the matrix instructions can read them.
    pub const fn keeps_columns(self, target: Target) -> bool {
        self.layout.columns()[1]
            && (target.multiplies_columns(self.input.size()) || self.loads_to_lds(target))
    }

    /// Whether gfx950's loads take its tiles straight to LDS. That has room for one on its way.
    pub const fn loads_to_lds(self, target: Target) -> bool {
        matches!((target, self.scheduler), (Target::Gfx950, GemmPipelineScheduler::Intrawave))
            && (matches!(self.layout, Layout::Rows) || self.layout.columns()[1] && self.input.size() == 2)
    }

    /// Whether it can take the parts of K in turn. AMD's have only registers for the sums so far.
    pub const fn has_parts(self, target: Target) -> bool {
        match target {
            Target::Sm90 => false,
            _ if self.input.size() == 1 || matches!(self.summing, Summing::Mending) => false,
            _ => matches!(target, Target::Sm80) || self.policy(target).quads(target) <= 8,
        }
    }

    /// The bytes along M or N that a thread loads at once from a matrix that runs so.
    pub const fn column_run(self, target: Target) -> u32 {
        if self.keeps_columns(target) { crate::swizzle::CHUNK_BYTES } else { 2 * self.input.size() }
    }

    /// Whether its sums fill the registers, so that what folds settle waits in `c`'s own memory. N is
    /// then a multiple of 4, and a tile of `c` lies within a window.
    pub const fn settles_in_c(self, target: Target) -> bool {
        matches!((self.scheduler, self.size), (GemmPipelineScheduler::Intrawave, Size::Other))
            && self.design(target).folds(target)
    }

    /// Whether it reads operands from LDS a slice ahead, across the barrier too. Other forms have no
    /// registers for that.
    pub const fn reads_ahead(self, target: Target) -> bool {
        matches!(target, Target::Sm80)
            && (matches!(self.layout, Layout::Rows) || self.keeps_columns(target))
            && !self.input.is_converted(target)
            && !self.summing.has_blocks()
    }

    /// Whether it promotes after every tile whatever its arguments say, which lets the additions lie
    /// between matrix instructions. A [`Summing::Short`] instance then serves what does not.
    pub const fn always_promotes(self, target: Target) -> bool {
        let has_twin = matches!(self.scheduler, GemmPipelineScheduler::Intrawave)
            && self.input.size() == 2
            && !matches!(self.layout, Layout::Any);
        match (self.summing, target) {
            (Summing::Blocks | Summing::Mending, _) => true,
            (Summing::Folded, Target::Gfx12) => has_twin,
            // The others would spill.
            (Summing::Folded, Target::Gfx11) => has_twin && matches!((self.input, self.layout), (Input::Bf16, Layout::Rows)),
            (Summing::Folded, Target::Sm80) => self.input.size() == 2 && matches!(self.layout, Layout::Rows),
            _ => false,
        }
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, target: Target) -> Option<Signature> {
        use Target::*;

        let is_intrawave = matches!(self.scheduler, GemmPipelineScheduler::Intrawave);
        let (is_rdna, has_16_bits) = (matches!(target, Gfx11 | Gfx12), self.input.size() == 2);
        let exists = match (self.size, self.summing) {
            (_, Summing::Mending) => target == Gfx90a,
            (_, Summing::Short) if target == Sm80 => self.layout == Layout::Rows,
            (_, Summing::Short) => is_rdna && is_intrawave,
            (Size::Usual, Summing::Plain) => !(is_rdna && has_16_bits),
            (Size::Usual, _) => true,
            (Size::Other, _) => {
                matches!(target, Gfx942 | Gfx950) || target == Gfx90a && is_intrawave && has_16_bits
            }
            (Size::Low, _) => target == Sm80,
        };
        if !exists {
            return None;
        }
        let policy = self.policy(target);
        Signature::of::<Args, Tiling>(policy.threads(target), policy.lds_bytes())
    }
}
