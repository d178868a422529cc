//! The end of a product that is split along K: it adds the parts' sums, and finishes them.

use super::{Finish, GemmPipelineScheduler, Input, Policy, Summing, Tiling};
use crate::abi::views::*;
#[cfg(not(gpu))]
use crate::family::{Compiled, Signature};
use crate::matrix::Design;
#[cfg(not(gpu))]
use crate::target::Target;
#[cfg(gpu)]
use crate::tile::{kernel, matrix::Product};

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// Each part's sums, one below another.
        parts: Addend,
        /// The result.
        c: Output,
        /// What becomes of the sums.
        finish: Finish,
    }
}

/// The kernel's one form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Instance;

instances! {
    gemm_gather: (),
}

impl Instance {
    const fn new() -> Self {
        Self
    }

    /// Its tile and its threads. It multiplies nothing.
    pub const fn design(self) -> Design {
        let scheduler = GemmPipelineScheduler::Default;
        Design {
            input: Input::Bf16,
            summing: Summing::Plain,
            policy: Policy { scheduler, tile: [16, 128], teams: [1, 4], prefetch: 0, buffers: 0, unroll: 1 },
            keeps_columns: [false; 2],
            reads_ahead: false,
            always_promotes: false,
            has_parts: false,
            loads_to_lds: false,
        }
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, target: Target) -> Option<Signature> {
        Signature::of::<Args, Tiling>(self.design().policy.threads(target), 0).filter(|_| target != Target::Sm90)
    }
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Tiling, const D: Design = I.design())]
fn gather<const D: Design>(tile: &mut Product<D>, args: Args) {
    tile.gather(args.parts, args.c, args.finish);
}
