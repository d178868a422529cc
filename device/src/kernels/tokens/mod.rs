//! What a model does before and after its layers. A workgroup has one row, or one piece of it.

pub mod advance;
pub mod embed;
pub mod measure;
#[cfg(any(not(gpu), processor = "sm_90"))]
pub mod prefetch;
pub mod sample;
pub mod score;
pub mod slope;

use crate::geometry::VECTOR_LEN;
use crate::target::MAX_WORKGROUP;
#[cfg(not(gpu))]
use crate::{
    abi::{Numbered, Paced, Pieces},
    family::{Compiled, Signature, Table},
    geometry::EXCHANGE_LDS_BYTES as LDS_BYTES,
    target::Target,
};

/// The family's kernels.
#[cfg(not(gpu))]
pub const TABLES: &[&dyn Table] = &[
    &embed::INSTANCES,
    &measure::INSTANCES,
    &sample::INSTANCES,
    &score::INSTANCES,
    &slope::INSTANCES,
    &advance::INSTANCES,
    &prefetch::INSTANCES,
];

/// What a kernel does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// See [`embed`].
    Embed,
    /// See [`measure`].
    Measure,
    /// See [`sample`].
    Sample,
    /// See [`score`].
    Score,
    /// See [`slope`].
    Slope,
    /// See [`advance`].
    Advance,
    /// Prefetches weights, on a GPU whose kernels start early.
    Prefetch,
}

impl Step {
    /// The vectors that a thread holds.
    pub const fn vectors(self) -> u32 {
        if matches!(self, Self::Measure | Self::Slope) { 4 } else { 1 }
    }

    /// The most threads in a workgroup.
    pub const fn threads(self) -> u32 {
        match self {
            Self::Embed => 128,
            Self::Measure | Self::Slope => measure::PIECE / VECTOR_LEN / self.vectors(),
            Self::Sample | Self::Score => MAX_WORKGROUP,
            Self::Advance => 64,
            Self::Prefetch => 32,
        }
    }
}

/// One compiled form.
pub type Instance = crate::family::Stepped<Step>;

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, target: Target) -> Option<Signature> {
        let of = match self.step {
            Step::Embed => Signature::of::<embed::Args, Pieces>,
            Step::Measure => Signature::of::<measure::Args, Pieces>,
            Step::Sample => Signature::of::<sample::Args, Numbered>,
            Step::Score => Signature::of::<score::Args, Numbered>,
            Step::Slope => Signature::of::<slope::Args, Pieces>,
            Step::Advance => Signature::of::<advance::Args, Numbered>,
            Step::Prefetch if target.spec().starts_early => Signature::of::<prefetch::Args, Paced>,
            Step::Prefetch => return None,
        };
        of(self.step.threads(), LDS_BYTES)
    }
}
