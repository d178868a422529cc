//! Quantising, with or without a gated activation first, and the ways back from codes.
//!
//! A workgroup takes one piece of its rows. Pieces lie along the grid's third dimension.

#[cfg(gpu)]
pub mod kernels;
mod recipe;
pub mod twins;

pub use recipe::{Choices, Recipe};

use crate::entry::Signature;
use crate::format::DataType;
use crate::geometry::{self, vector_len};
use crate::target::{MAX_WORKGROUP, Target};

arguments! {
    quantize_signature;
    /// The input rows, or the gate. Null stands for zeros.
    x: Pointer,
    /// What the activated gate is multiplied by.
    up: Pointer,
    /// The output rows, or null if only scales are wanted.
    y: Pointer,
    /// The scales.
    scale: Pointer,
    /// Bytes from one row of `x` to the next. Rows lie along the grid's first dimension.
    x_stride: U64,
    /// The same for `up`.
    up_stride: U64,
    /// The same for `y`.
    y_stride: U64,
    /// The same for `scale`.
    scale_stride: U64,
    /// Bytes from one batch of `x` to the next. Batches lie along the grid's second dimension.
    x_batch_stride: U64,
    /// The same for `up`.
    up_batch_stride: U64,
    /// The same for `y`.
    y_batch_stride: U64,
    /// The same for `scale`.
    scale_batch_stride: U64,
    /// Bytes from one piece's scales to the next's.
    scale_piece_stride: U64,
    /// Bytes from one group's scale to the next.
    scale_group_stride: U32,
    /// The rows in a batch.
    rows: U32,
    /// The columns in a piece.
    width: U32,
    /// The piece that is shorter, if the launch has it.
    last_piece: U32,
    /// The columns in that one.
    last_width: U32,
    /// The threads that share a row: a power of two, or if there is one row, whole waves.
    lanes: U32,
    /// The rows that a workgroup takes.
    workgroup_rows: U32,
    /// How many rows ahead a workgroup prefetches, or 0 for none. It has one row if it does.
    prefetch_rows: U32,
    /// The columns that share a scale: a power of two that `lanes` cover, or 0 for all of a piece.
    group: U32,
    /// 0, or the workgroup's threads if all its rows share a scale.
    sharers: U32,
    /// 1 if the scales are read, and 0 if they are written.
    is_given: U32,
    /// The [`Activation`](crate::activation::Activation).
    activation: U32,
    /// The type of the [`Codes`](crate::scale::Codes); for a kernel of [`twins`], its own word.
    codes: U32,
    /// The [`Scaler`](crate::scale::Scaler).
    scaler: U32,
    /// The largest quantised magnitude, Q; for [`Step::Rescale`], the factor.
    max: F32,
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

    /// What launching it takes.
    pub const fn signature(self, _: Target) -> Signature {
        let max_lds_bytes = geometry::lds_bytes(false);
        Signature { arguments: KINDS, max_workgroup: MAX_WORKGROUP, max_lds_bytes }
    }
}

#[cfg(all(gpu, feature = "entry-points"))]
macro_rules! quantize_entry {
    ($name:expr, $instance:expr) => {
        quantize::quantize_signature!($name, quantize::Args, |args| {
            use crate::format::DataType;

            const FLOAT: DataType =
                if $instance.dtype.bits() < 16 { DataType::F16 } else { $instance.dtype };
            quantize::kernels::run::<
                Form<
                    { $instance.vector_len() as usize },
                    { $instance.vectors as usize },
                    { matches!($instance.recipe, quantize::Recipe::Ragged) },
                    false,
                >,
                <Named<FLOAT> as Typed>::Element,
                { $instance },
            >(args)
        });
    };
}
#[cfg(all(gpu, feature = "entry-points"))]
pub(crate) use quantize_entry as entry;
