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

mod instances;
#[cfg(gpu)]
mod kernel;
#[cfg(gpu)]
mod measures;

pub use instances::INSTANCES;

use super::{Traits, Variant};
use crate::abi::Walk;
use crate::abi::views::*;
#[cfg(not(gpu))]
use crate::family::{Compiled, Signature};
use crate::format::DataType;
use crate::geometry;
use crate::target::Target;

arguments! {
    /// The kernel's arguments. Any but `x` and `dy` may be missing.
    pub struct Args<T: Float> {
        /// The forward pass's input.
        x: Rows<T>,
        /// The gradient of its result.
        dy: Rows<T>,
        /// The gradient of `x`.
        dx: Any<RowsMut<T>>,
        /// The weight.
        weight: Any<Columns<T>>,
        /// The switches that are on.
        traits: Traits,
        /// What is added to the variance.
        eps: f32,
        /// What is added to the weight.
        weight_offset: f32,
        /// The partial gradients of the weight, the bias and `x_bias`: an aligned row for each workgroup.
        partials: [Any<RowsMut<f32>>; 3],
        /// The gradient of the stored sum.
        dsum: Any<Rows<T>>,
        /// The forward pass's residual.
        residual: Any<Rows<T>>,
        /// Its gradient.
        dresidual: Any<RowsMut<T>>,
        /// What was added to each column of `x`.
        x_bias: Any<Columns<T>>,
        /// Each row's mean and inverse deviation, and its means of `g` and of `g * n`. A missing one is 0.
        measures: [Any<PerRowMut<f32>>; 4],
    }
}

/// The most threads in a workgroup.
pub const THREADS: u32 = Walk::THREADS;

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
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, target: Target) -> Option<Signature> {
        let max_lds_bytes = if self.variant.on.contains(Traits::TWO_PASS) {
            geometry::lds_bytes(true)
        } else {
            let summing = geometry::summing_lds_bytes(target.spec().short_rows_workgroup, geometry::vector_len(self.dtype));
            self.parking(target).unwrap_or(summing)
        };
        Signature::of::<Args, Walk>(resident_threads(self.per_thread), max_lds_bytes)
    }
}
