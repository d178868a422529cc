//! Matrix products. `pipeline` is the algorithm, and [`ring`] its form for a copy engine. The rest
//! that is public is what the host needs to choose and launch an instance.

mod args;
#[cfg(gpu)]
mod blocks;
#[cfg(gpu)]
mod epilogue;
#[cfg(gpu)]
mod feed;
#[cfg(gpu)]
mod finish;
#[cfg(gpu)]
mod halves;
mod names;
pub mod order;
#[cfg(gpu)]
pub mod pipeline;
#[cfg(gpu)]
mod place;
mod policy;
#[cfg(gpu)]
mod readers;
pub mod ring;
#[cfg(gpu)]
mod sums;

pub use args::Args;
#[cfg(all(gpu, feature = "entry-points"))]
pub(crate) use args::gemm_signature;
pub use names::{GemmPipelineScheduler, ParsePipelineError, TailNumber};
pub use policy::Policy;

use crate::entry::Signature;
pub use crate::matrix::Input;
use crate::target::Target;

/// The elements along K, and the rows of `b`, that share a block scale. For 8-bit inputs that is a
/// tile along K.
pub const BLOCK: u32 = 128;

/// The first of two halves of K has a multiple of this many tiles. So it ends with a turn of every
/// hot loop, a stage of every ring, and a batch of block scales.
pub const HALF_STEP: u32 = 8;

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

/// How a kernel keeps its sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Summing {
    /// In the matrix unit alone, which may leave room for a larger tile.
    Plain,
    /// In levels, so that the error does not grow with K.
    Folded,
    /// In levels, and each tile along K has block scales.
    Blocks,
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

/// Which of a scheduler's tiles a kernel has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Size {
    /// The one that every target and layout has.
    Usual,
    /// A second, for [`Layout::Rows`] on the largest GPUs that have no [`ring`].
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
        self.layout.columns()[1] && target.multiplies_columns(self.input.size())
    }

    /// The bytes along M or N that a thread loads at once from a matrix that runs so.
    pub const fn column_run(self, target: Target) -> u32 {
        if self.keeps_columns(target) { crate::swizzle::CHUNK_BYTES } else { 2 * self.input.size() }
    }

    /// Whether its sums fill the registers, so that what folds settle waits in `c`'s own memory. N is
    /// then a multiple of 4, and a tile of `c` lies within a window.
    pub const fn settles_in_c(self) -> bool {
        matches!((self.scheduler, self.size), (GemmPipelineScheduler::Intrawave, Size::Other))
            && self.summing.folds()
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
    /// between matrix instructions. A [`Summing::Plain`] instance then serves `fast_accum`.
    pub const fn always_promotes(self, target: Target) -> bool {
        let has_twin = matches!(self.scheduler, GemmPipelineScheduler::Intrawave)
            || matches!((target, self.layout), (Target::Sm80, Layout::Rows));
        match (self.summing, target, self.layout) {
            (Summing::Blocks, ..) => true,
            (Summing::Plain, ..) | (_, Target::Sm90, _) | (.., Layout::Any) => false,
            // The others would spill.
            (_, Target::Gfx11, Layout::Rows) => has_twin && matches!(self.input, Input::Bf16),
            (_, Target::Gfx11, _) => false,
            _ => has_twin && self.input.size() == 2 && self.input.is_promoted(target),
        }
    }

    /// What launching it takes, on a target that has it.
    pub const fn signature(self, target: Target) -> Option<Signature> {
        let is_intrawave = matches!(self.scheduler, GemmPipelineScheduler::Intrawave);
        let exists = match (self.size, self.summing) {
            (Size::Other, _) => matches!(target, Target::Gfx942 | Target::Gfx950),
            (Size::Usual, Summing::Folded | Summing::Blocks) => true,
            (Size::Usual, Summing::Plain) if is_intrawave || matches!(self.input, Input::S8) => {
                true
            }
            _ => matches!(target, Target::Sm80),
        };
        if !exists {
            return None;
        }
        let policy = self.policy(target);
        Some(Signature {
            arguments: args::KINDS,
            max_workgroup: policy.threads(target),
            max_lds_bytes: policy.lds_bytes(),
        })
    }
}

#[cfg(all(gpu, feature = "entry-points"))]
macro_rules! gemm_entry {
    ($name:expr, $instance:expr) => {
        gemm::gemm_signature!(
            $name,
            gemm::Args,
            gemm::pipeline::run::<
                { $instance.policy(crate::arch::TARGET).quads(crate::arch::TARGET) },
                { $instance.policy(crate::arch::TARGET).prefetch as usize },
                { $instance },
            >
        );
    };
}
#[cfg(all(gpu, feature = "entry-points"))]
pub(crate) use gemm_entry as entry;
