//! Quantising, with or without a gated activation first, and the ways back from codes.
//!
//! A workgroup takes one piece of its rows. Pieces lie along the grid's third dimension.

pub mod gate_backward;
mod instances;
#[cfg(gpu)]
mod kernel;
mod recipe;
pub mod twins;

pub use instances::INSTANCES;
pub use recipe::{Choices, Recipe};

use crate::abi::views::*;
use crate::format::DataType;
use crate::geometry::vector_len;
#[cfg(not(gpu))]
use crate::{abi::Pieces, family::Compiled, family::Signature, geometry, target::MAX_WORKGROUP, target::Target};

/// The family's kernels.
#[cfg(not(gpu))]
pub const TABLES: &[&dyn crate::family::Table] = &[&INSTANCES, &gate_backward::INSTANCES];

arguments! {
    /// The kernel's arguments.
    pub struct Args<T: Float> {
        /// The input rows, or the gate. If they are missing, they are zeros.
        x: Any<Rows<T>>,
        /// What the activated gate is multiplied by.
        up: Any<Rows<T>>,
        /// The output rows, which are missing if only scales are wanted.
        y: Any<RowsMut<T>>,
        /// The scales.
        scales: Scales,
        /// 0, or the workgroup's threads if all its rows share a scale.
        sharers: u32,
        /// Whether the scales are read, or else written.
        is_given: bool,
        /// The [`Activation`](crate::activation::Activation).
        activation: u32,
        /// The type of the [`Codes`](crate::scale::Codes); for a kernel of [`twins`], its own word.
        codes: u32,
        /// The largest quantised magnitude, Q; for [`Step::Rescale`], the factor.
        max: f32,
    }
}

/// What a kernel does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Step {
    /// From floats to codes.
    Quantize,
    /// From a gate and `up` to floats.
    Gate,
    /// From a gate and `up` to codes.
    GateAndQuantize,
    /// From codes to floats.
    Dequantize,
    /// From fp8 codes to their [`twins`]. Its type is s8, or f16 to take them in pairs.
    Recode,
    /// From scales to those of the twins. Each row of `x` and `y` is one scale.
    Rescale,
}

/// One compiled form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Instance {
    /// What it does.
    pub step: Step,
    /// The type of the floats.
    pub dtype: DataType,
    /// The vectors that a thread holds.
    pub vectors: u32,
    /// What it takes.
    pub recipe: Recipe,
}

impl Instance {
    /// The instance with these fields.
    pub const fn new(dtype: DataType, step: Step, vectors: u32, recipe: Recipe) -> Self {
        Self { step, dtype, vectors, recipe }
    }

    /// The elements in one of its vectors.
    pub const fn vector_len(self) -> u32 {
        if self.dtype.bits() < 16 { 8 } else { vector_len(self.dtype) }
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, _: Target) -> Option<Signature> {
        Signature::of::<Args, Pieces>(MAX_WORKGROUP, geometry::lds_bytes(false))
    }
}
