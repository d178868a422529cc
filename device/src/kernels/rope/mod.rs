//! Rotary position embedding, after an optional RMSNorm of each head. It can fill a KV cache too.

#[cfg(gpu)]
mod kernel;

use crate::abi::views::*;
use crate::format::DataType::{self, Bf16, F16, F32};
#[cfg(not(gpu))]
use crate::{abi::Tokens, family::Compiled, family::Signature, geometry, target::MAX_WORKGROUP, target::Target};

/// The family's kernels.
#[cfg(not(gpu))]
pub const TABLES: &[&dyn crate::family::Table] = &[&INSTANCES];

arguments! {
    /// The kernel's arguments. Each pair but the tables and the caches is for q, and then for k.
    pub struct Args<T: Float> {
        /// The heads.
        x: [HeadsIn<T>; 2],
        /// Where they go, which may be `x`.
        y: [HeadsOut<T>; 2],
        /// The cosine of each pair at each position, and its sine, in one shape and type.
        tables: [Any<Lookup<T>>; 2],
        /// The tokens' positions.
        positions: Positions,
        /// The pairs that turn, R / 2.
        pairs: u32,
        /// What the sines are multiplied by: 1, or -1 to turn back.
        direction: f32,
        /// The norm's weights, which are missing for no norm.
        weights: [Any<Columns<T>>; 2],
        /// What is added to the mean square.
        eps: f32,
        /// What is added to the weights.
        weight_offset: f32,
        /// The values, which are read only if there are slots.
        v: HeadsIn<T>,
        /// Where k's results go too, and v.
        caches: [Paged<T>; 2],
        /// The tokens' slots in those.
        slots: Any<Slots>,
    }
}

/// One compiled form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Instance {
    /// The type of the heads.
    pub dtype: DataType,
    /// Whether a pair's columns adjoin. If not, they are `pairs` apart.
    pub interleaved: bool,
    /// What it takes.
    pub reach: Reach,
}

/// What a kernel takes. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Reach {
    /// Heads that turn whole, with no norm.
    Plain,
    /// The same, with a norm or none.
    Normed,
    /// Parts of heads that are whole, aligned vectors.
    Aligned,
    /// Anything.
    Ragged,
}

impl Reach {
    /// Whether all of a head turns. Then a thread has the registers for two.
    pub const fn turns_whole(self) -> bool {
        matches!(self, Self::Plain | Self::Normed)
    }
}

impl Instance {
    /// The instance with these fields.
    pub const fn new(dtype: DataType, interleaved: bool, reach: Reach) -> Self {
        Self { dtype, interleaved, reach }
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, _: Target) -> Option<Signature> {
        Signature::of::<Args, Tokens>(MAX_WORKGROUP / 2, geometry::lds_bytes(false))
    }
}

const NEOX: bool = false;
const INTERLEAVED: bool = true;

instances! {
    [gpu] "rope_" [("f16" [F16]) ("bf16" [Bf16])] [
        ("neox" "", NEOX, Reach::Plain) ("interleaved" "", INTERLEAVED, Reach::Plain)
        ("neox_normed" "", NEOX, Reach::Normed) ("interleaved_normed" "", INTERLEAVED, Reach::Normed)
    ]
    [gpu] "rope_" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [
        ("neox_any" "", NEOX, Reach::Aligned) ("interleaved_any" "", INTERLEAVED, Reach::Aligned)
        ("neox_ragged" "", NEOX, Reach::Ragged) ("interleaved_ragged" "", INTERLEAVED, Reach::Ragged)
    ]
}
