//! The norm's backward pass. Its switches are the forward pass's [`Traits`].
//!
//! A workgroup takes every so many of the rows, and keeps its sums over them in registers. It leaves
//! those as one row of partial gradients. How many workgroups there are depends on the shape and the
//! target alone, and so the order of every sum does.
//!
//! | Switch | Means here |
//! | --- | --- |
//! | `STORE_SUM` | The stored sum has a gradient |
//! | `BIAS` | The bias's gradient is wanted |
//! | `GIVEN_STATS` | A row's four measures are read, and a workgroup takes one piece of its rows |
//! | `TWO_PASS` | The kernel only writes those measures, for rows that no workgroup holds |

#[cfg(gpu)]
pub mod kernel;

use crate::entry::Signature;
use crate::format::DataType;
use crate::geometry;
use crate::norm::{Traits, Variant};
use crate::target::Target;

arguments! {
    norm_backward_signature;
    /// The forward pass's input.
    x: Pointer,
    /// Its residual.
    residual: Pointer,
    /// The gradient of its result.
    dy: Pointer,
    /// The gradient of its stored sum.
    dsum: Pointer,
    /// The gradient of `x`, or null.
    dx: Pointer,
    /// The same in the residual's type, or null.
    dresidual: Pointer,
    /// What was added to each column of `x`.
    x_bias: Pointer,
    /// The weight.
    weight: Pointer,
    /// The weight's partial gradients, or null: an aligned row of f32 for each workgroup.
    dweight: Pointer,
    /// The same for the bias.
    dbias: Pointer,
    /// The same for `x_bias`.
    dx_bias: Pointer,
    /// Each row's mean, or null for 0.
    mean: Pointer,
    /// Each row's inverse deviation.
    inv_std: Pointer,
    /// Each row's mean of `g`, which is `dy * weight`, or null for 0.
    mean_g: Pointer,
    /// Each row's mean of `g` times the normalised value, or null for 0.
    mean_gn: Pointer,
    /// Bytes from one row of `x` to the next.
    x_stride: U64,
    /// The same for `residual`.
    residual_stride: U64,
    /// The same for `dy`.
    dy_stride: U64,
    /// The same for `dsum`.
    dsum_stride: U64,
    /// The same for `dx`.
    dx_stride: U64,
    /// The same for `dresidual`.
    dresidual_stride: U64,
    /// The same for the partial gradients.
    partial_stride: U64,
    /// M.
    rows: U64,
    /// N.
    columns: U32,
    /// The columns in a whole piece. Pieces lie along the grid's third dimension.
    width: U32,
    /// The threads that share a row: a power of two up to a wave, or else whole waves.
    lanes: U32,
    /// The rows that a workgroup takes at once: a power of two, and 1 if they are wider than a wave.
    workgroup_rows: U32,
    /// The workgroups along the grid's first dimension.
    workgroups: U32,
    /// The [`Traits`] that are on.
    traits: U32,
    /// What is added to the variance.
    eps: F32,
    /// What is added to the weight.
    weight_offset: F32,
}

/// The most threads in a workgroup.
pub const THREADS: u32 = 512;

/// The threads that a compute unit has registers for, if each holds so many elements.
pub const fn resident_threads(per_thread: u32) -> u32 {
    if per_thread == 24 { 384 } else { THREADS }
}

/// One compiled form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Instance {
    /// The type of x.
    pub dtype: DataType,
    /// The most elements that a thread holds at once: 16, 24 or 32.
    pub per_thread: u32,
    /// Its switches.
    pub variant: Variant,
}

impl Instance {
    /// The instance with these fields.
    pub const fn new(dtype: DataType, per_thread: u32, variant: Variant) -> Self {
        Self { dtype, per_thread, variant }
    }

    /// The LDS with which it keeps the bias's sums out of registers, if it does.
    pub const fn parking(self, target: Target) -> Option<u32> {
        let bytes = geometry::summing_lds_bytes(
            THREADS,
            self.per_thread + geometry::vector_len(self.dtype),
        );
        let is_short = self.per_thread == 32 && self.variant.allows(Traits::BIAS);
        if is_short && bytes <= target.spec().lds_bytes { Some(bytes) } else { None }
    }

    /// What launching it takes.
    pub const fn signature(self, target: Target) -> Signature {
        let short = target.spec().short_rows_workgroup;
        let max_lds_bytes = if self.variant.on.contains(Traits::TWO_PASS) {
            geometry::lds_bytes(true)
        } else if let Some(bytes) = self.parking(target) {
            bytes
        } else {
            geometry::summing_lds_bytes(short, geometry::vector_len(self.dtype))
        };
        let max_workgroup = resident_threads(self.per_thread);
        Signature { arguments: KINDS, max_workgroup, max_lds_bytes }
    }
}

#[cfg(all(gpu, feature = "entry-points"))]
macro_rules! norm_backward_entry {
    ($name:expr, $instance:expr) => {
        norm_backward::norm_backward_signature!(
            $name,
            norm_backward::Args,
            norm_backward::kernel::run::<
                Form<
                    { vector_len($instance.dtype) as usize },
                    { ($instance.per_thread / vector_len($instance.dtype)) as usize },
                    { $instance.variant.on.contains(norm::Traits::RAGGED) },
                    { $instance.variant.on.contains(norm::Traits::TWO_PASS) },
                >,
                <Named<{ $instance.dtype }> as Typed>::Element,
                { $instance },
            >
        );
    };
}
#[cfg(all(gpu, feature = "entry-points"))]
pub(crate) use norm_backward_entry as entry;
