//! Layernorm and RMSNorm. `pipeline` is the algorithm; the rest of this module is what the host
//! needs to choose and launch an instance of it.

/// Whether a launch has a switch on. Where the instance rules that out, rustc drops the
/// guarded code before LLVM sees it, which shortens the build.
#[cfg(gpu)]
macro_rules! has {
    ($norm:expr, $switch:ident) => {
        (const { I.variant.allows(Traits::$switch) } && $norm.has(Traits::$switch))
    };
}

#[cfg(gpu)]
mod pipeline;
#[cfg(gpu)]
mod tensors;
mod traits;

#[cfg(gpu)]
pub use tensors::Norm;
pub use traits::{Traits, Variant};

use crate::entry::Signature;
use crate::format::DataType;
use crate::geometry::{self, vector_len};
use crate::target::{MAX_WORKGROUP, Target};

arguments! {
    norm_signature;
    /// The input rows.
    x: Pointer,
    /// The output rows, which may be `x`.
    y: Pointer,
    /// Null unless `ADD`. Each of the following is likewise null without its switch.
    residual: Pointer,
    /// Where the sum goes, which may be `residual`.
    residual_out: Pointer,
    /// One for each column.
    x_bias: Pointer,
    /// One for each column.
    weight: Pointer,
    /// One for each column.
    bias: Pointer,
    /// One for each column.
    smooth_scale: Pointer,
    /// The static scale, or where the dynamic ones go.
    scale: Pointer,
    /// One for each row.
    mean: Pointer,
    /// One for each row.
    inv_std: Pointer,
    /// Bytes from one row of `x` to the next. Rows lie along the grid's first dimension.
    x_stride: U64,
    /// The same for `y`.
    y_stride: U64,
    /// The same for `residual`.
    residual_stride: U64,
    /// The same for `residual_out`.
    residual_out_stride: U64,
    /// The same for `mean` and `inv_std`. Scales have a quarter of this times their bytes in a row.
    stats_stride: U64,
    /// Bytes from one batch of `x` to the next. Batches lie along the grid's second dimension.
    x_batch_stride: U64,
    /// The same for `y`.
    y_batch_stride: U64,
    /// The same for `residual`.
    residual_batch_stride: U64,
    /// The same for `residual_out`.
    residual_out_batch_stride: U64,
    /// The same for `mean` and `inv_std`.
    stats_batch_stride: U64,
    /// The rows in a batch.
    rows: U32,
    /// The columns in a row, N.
    width: U32,
    /// The threads that share a row: a power of two up to a wave, or else whole waves.
    lanes: U32,
    /// The rows that a workgroup takes, which is 1 if they are wider than a wave.
    workgroup_rows: U32,
    /// The [`Traits`] that are on.
    traits: U32,
    /// The columns that share a scale with `GROUP_SCALES`: a power of two that `lanes` cover.
    group: U32,
    /// The [`Scaler`](crate::scale::Scaler) for `POWER_SCALES`.
    scaler: U32,
    /// How many rows ahead a workgroup prefetches, or 0 for none. It has one row if it does.
    prefetch_rows: U32,
    /// What is added to the variance.
    eps: F32,
    /// What is added to the weight.
    weight_offset: F32,
    /// The largest quantised magnitude, Q.
    quant_max: F32,
}

/// One compiled form of the pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Instance {
    /// The type of x.
    pub dtype: DataType,
    /// The most elements that a thread holds at once, a whole number of vectors.
    pub per_thread: u32,
    /// Its switches.
    pub variant: Variant,
}

impl Instance {
    /// The instance with these fields.
    pub const fn new(dtype: DataType, per_thread: u32, variant: Variant) -> Self {
        assert!(per_thread.is_multiple_of(vector_len(dtype)), "a thread holds whole vectors");
        assert!(
            !variant.open.contains(Traits::RAGGED) && !variant.open.contains(Traits::TWO_PASS),
            "RAGGED and TWO_PASS are fixed at compile time"
        );
        Self { dtype, per_thread, variant }
    }

    /// What launching it takes.
    pub const fn signature(self, _: Target) -> Signature {
        let max_lds_bytes = geometry::lds_bytes(self.variant.on.contains(Traits::TWO_PASS));
        Signature { arguments: KINDS, max_workgroup: MAX_WORKGROUP, max_lds_bytes }
    }
}

#[cfg(all(gpu, feature = "entry-points"))]
macro_rules! norm_entry {
    ($name:expr, $instance:expr) => {
        norm::norm_signature!(
            $name,
            norm::Args,
            norm::Norm::<<Named<{ $instance.dtype }> as Typed>::Element, { $instance }>::run::<
                Form<
                    { vector_len($instance.dtype) as usize },
                    { ($instance.per_thread / vector_len($instance.dtype)) as usize },
                    { $instance.variant.on.contains(norm::Traits::RAGGED) },
                    { $instance.variant.on.contains(norm::Traits::TWO_PASS) },
                >,
            >
        );
    };
}
#[cfg(all(gpu, feature = "entry-points"))]
pub(crate) use norm_entry as entry;
