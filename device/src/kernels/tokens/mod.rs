//! What a step of generation does before and after its layers. A workgroup has one row, or one piece of it.

pub mod advance;
pub mod embed;
pub mod sample;

use crate::format::DataType;
use crate::geometry::EXCHANGE_LDS_BYTES;
use crate::target::MAX_WORKGROUP;
#[cfg(not(gpu))]
use crate::{
    abi::{Numbered, Pieces},
    family::{Compiled, Signature, Table},
    target::Target,
};

/// The family's kernels.
#[cfg(not(gpu))]
pub const TABLES: &[&dyn Table] = &[&embed::INSTANCES, &sample::INSTANCES, &advance::INSTANCES];

/// The columns that a thread holds.
pub const VECTOR_LEN: u32 = 8;

/// What reductions take.
pub const LDS_BYTES: u32 = EXCHANGE_LDS_BYTES;

/// What a kernel does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// See [`embed`].
    Embed,
    /// See [`sample`].
    Sample,
    /// See [`advance`].
    Advance,
}

impl Step {
    /// The most threads in a workgroup.
    pub const fn threads(self) -> u32 {
        match self {
            Self::Embed => 128,
            Self::Sample => MAX_WORKGROUP,
            Self::Advance => 64,
        }
    }
}

/// One compiled form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    /// What it does.
    pub step: Step,
    /// The type of its rows.
    pub dtype: DataType,
    /// Whether they may start at any element, and end inside a vector.
    pub is_ragged: bool,
}

impl Instance {
    /// The instance with these fields.
    pub const fn new(dtype: DataType, step: Step, is_ragged: bool) -> Self {
        Self { step, dtype, is_ragged }
    }
}

/// An instance's shape.
#[cfg(gpu)]
type Shaped<const RAGGED: bool> =
    crate::tile::expert::Form<{ VECTOR_LEN as usize }, 1, RAGGED, false>;

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, _: Target) -> Option<Signature> {
        let threads = self.step.threads();
        match self.step {
            Step::Embed => Signature::of::<embed::Args, Pieces>(threads, LDS_BYTES),
            Step::Sample => Signature::of::<sample::Args, Numbered>(threads, LDS_BYTES),
            Step::Advance => Signature::of::<advance::Args, Numbered>(threads, LDS_BYTES),
        }
    }
}
