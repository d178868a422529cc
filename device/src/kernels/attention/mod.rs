//! Attention, and its gradients. The kernels are the same on every target, and `tile::matrix::band` feeds them.

pub mod backward;
pub mod forward;
pub mod join;
#[cfg(gpu)]
mod softmax;
pub mod statistics;

use crate::band::{Design, Pass};
use crate::format::DataType;
use crate::target::Target;
#[cfg(not(gpu))]
use crate::{
    abi::Maps,
    band::Bands,
    entry::{Argument, Launched},
    family::{Compiled, Signature, Table},
};

/// The family's kernels.
#[cfg(not(gpu))]
pub const TABLES: &[&dyn Table] =
    &[&forward::INSTANCES, &join::INSTANCES, &statistics::INSTANCES, &backward::INSTANCES];

arguments! {
    /// What makes the product of a query and a key into the power of two that weighs the key.
    pub struct Scaling {
        /// Whether the product is first replaced by the tanh of it times `squeeze`.
        is_capped: bool,
        /// The scale over the cap.
        squeeze: f32,
        /// What it is then multiplied by, which is positive.
        factor: f32,
    }
}

/// One compiled form of one of the kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The type of the heads.
    pub dtype: DataType,
    /// What it makes.
    pub pass: Pass,
    /// The most elements in a head.
    pub depth: u32,
}

impl Instance {
    /// The instance with these fields.
    pub const fn new(dtype: DataType, pass: Pass, depth: u32) -> Self {
        Self { dtype, pass, depth }
    }

    /// All that the verbs need to know of it on `target`.
    pub const fn design(self, target: Target) -> Design {
        Design::new(self.pass, self.depth, target)
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, target: Target) -> Option<Signature> {
        fn mapped<A: Argument>(target: Target) -> fn(u32, u32) -> Option<Signature> {
            if target.spec().has_copy_engine { Signature::of::<Launched<Maps, A>, Bands> } else { Signature::of::<A, Bands> }
        }

        let widest_of_both = match target {
            Target::Gfx11 | Target::Gfx12 => 0,
            _ => 2 * target.spec().wave_size,
        };
        let (design, has_room_for_both) = (self.design(target), self.depth <= widest_of_both);
        let of = match self.pass {
            Pass::Keys | Pass::Values if has_room_for_both => return None,
            Pass::KeysAndValues if !has_room_for_both => return None,
            Pass::Forward => mapped::<forward::Args>(target),
            Pass::Join => Signature::of::<forward::Results, Bands>,
            Pass::Statistics => Signature::of::<statistics::Args, Bands>,
            _ => mapped::<backward::Args>(target),
        };
        of(design.threads(target), design.lds_bytes(target))
    }
}
