//! Layernorm and RMSNorm. `kernel` is the algorithm; the rest of this module is what the host
//! needs to choose and launch an instance of it.

/// Whether some launch of instance `I` can have a switch on. Where none can, rustc drops the guarded code
/// before LLVM sees it, which shortens the build.
#[cfg(gpu)]
macro_rules! allows {
    ($switch:ident) => {
        const { I.variant.allows(Traits::$switch) }
    };
}

/// Whether a launch with these arguments has it on: a constant, unless the instance leaves it open.
#[cfg(gpu)]
macro_rules! has {
    ($args:expr, $switch:ident) => {
        (allows!($switch) && (const { I.variant.on.contains(Traits::$switch) } || $args.traits.contains(Traits::$switch)))
    };
}

/// One of the arguments' optional tensors, which a switch says is there, and another that it is f32.
#[cfg(gpu)]
macro_rules! optional {
    ($args:ident.$tensor:ident, $present:ident, $wide:ident) => {
        $args.$tensor.wide_if(has!($args, $wide)).only_if(allows!($present))
    };
}

pub mod backward;
pub mod column_sums;
mod instances;
#[cfg(gpu)]
mod kernel;
pub mod probe;
#[cfg(gpu)]
mod steps;
mod traits;

pub use instances::INSTANCES;
pub use traits::{Traits, Variant};

use crate::abi::views::*;
use crate::format::DataType;
use crate::geometry::vector_len;
#[cfg(not(gpu))]
use crate::{family::Compiled, family::Signature, geometry, target::MAX_WORKGROUP, target::Target};

/// The family's kernels.
#[cfg(not(gpu))]
pub const TABLES: &[&dyn crate::family::Table] = &[&INSTANCES, &backward::INSTANCES, &column_sums::INSTANCES, &probe::INSTANCES];

arguments! {
    /// The kernel's arguments. Those that a launch has no switch for are missing.
    pub struct Args<T: Float> {
        /// The input rows.
        x: Rows<T>,
        /// The output rows, which may be `x`.
        y: Any<RowsMut<T>>,
        /// The factor for each column.
        weight: Any<Columns<T>>,
        /// What is added to that product.
        bias: Any<Columns<T>>,
        /// The switches that are on.
        traits: Traits,
        /// What is added to the variance.
        eps: f32,
        /// What is added to the weight.
        weight_offset: f32,
        /// The largest quantised magnitude, Q.
        quant_max: f32,
        /// What is added to `x`.
        residual: Any<Rows<T>>,
        /// Where the sum goes, which may be `residual`.
        residual_out: Any<RowsMut<T>>,
        /// The static scale, or where the dynamic ones go.
        scales: Scales,
        /// The mean and the inverse deviation.
        statistics: [Any<PerRowMut<f32>>; 2],
        /// What is added to each column of `x`.
        x_bias: Any<Columns<T>>,
        /// The last factor for each column.
        smooth_scale: Any<Columns<T>>,
    }
}

/// One compiled form of the kernel.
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
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, target: Target) -> Option<Signature> {
        let Variant { on, is_roomy, .. } = self.variant;
        let (threads, lds_bytes) = (MAX_WORKGROUP >> u32::from(is_roomy), geometry::lds_bytes(on.contains(Traits::TWO_PASS)));
        Signature::of::<Args, geometry::Geometry>(threads, lds_bytes).filter(|_| !is_roomy || target == Target::Sm90)
    }
}
