//! Brings weights into L2 while the kernels before it leave the memory idle.

use super::{Instance, Step::Prefetch};
use crate::abi::views::*;
use crate::format::DataType::U8;
#[cfg(gpu)]
use {
    crate::abi::Paced,
    crate::tile::{expert::Pace, kernel},
};

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// In the order in which they are wanted.
        tensors: [Spread; 2],
    }
}

instances! {
    tokens_prefetch: (U8, Prefetch, false),
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Paced)]
fn prefetch(pace: &mut Pace, args: Args) {
    unrolled!(at below 2 => pace.prefetch(args.tensors[at]));
}
