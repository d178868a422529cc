//! A mixture of experts: its routing, and all that lies around its two grouped products.
//!
//! A pair is one choice of one token. Its slot is its row in the products, where each expert's pairs adjoin.
//! In every kernel a workgroup has one row, or one piece of it.

pub mod gate;
pub mod gather;
pub mod order;
pub mod route;
pub mod sum;

use crate::abi::views::*;
use crate::geometry::{EXCHANGE_LDS_BYTES, VECTOR_LEN};
use crate::target::MAX_WORKGROUP;
#[cfg(not(gpu))]
use crate::{
    abi::{Numbered, Pieces},
    family::{Compiled, Signature, Table as Instances},
    target::Target,
};

/// The family's kernels.
#[cfg(not(gpu))]
pub const TABLES: &[&dyn Instances] =
    &[&route::INSTANCES, &order::INSTANCES, &gather::INSTANCES, &gate::INSTANCES, &sum::INSTANCES];

/// The most experts: a workgroup has a thread for each.
pub const MAX_EXPERTS: u32 = MAX_WORKGROUP;

/// The most pairs, which f32 counts exactly.
pub const MAX_PAIRS: u32 = 1 << 24;

/// What stands for the slot of a pair whose index is the number of experts, and so chooses none.
pub const UNUSED: i32 = -1;

/// Likewise for any other index that is no expert's.
pub const SPOILT: i32 = -2;

arguments! {
    /// Each pair's expert.
    pub struct Choices {
        /// The words of their indices.
        words: Table<i32>,
        /// Whether an index has two.
        is_wide: bool,
        /// The number of experts.
        experts: u32,
    }
}

#[cfg(gpu)]
impl Choices {
    /// What a `pair` is ordered by: its index, or one more than the experts if that is [`SPOILT`]. Past the last
    /// pair it is infinite.
    #[inline(always)]
    fn key(self, pair: u32) -> f32 {
        let low = self.words.get(pair << u32::from(self.is_wide));
        let high = self.words.get(if self.is_wide { 2 * pair + 1 } else { u32::MAX }).unwrap_or(0);
        let index = if high == 0 { low.unwrap_or(0).cast_unsigned() } else { u32::MAX };
        if low.is_some() { index.min(self.experts + 1) as f32 } else { f32::INFINITY }
    }
}

arguments! {
    /// A kernel's LDS.
    pub struct Lds {
        /// What reductions take, from its start.
        reserved: Shared<{ EXCHANGE_LDS_BYTES / 4 }>,
        /// A float for each column. The launch need have no more than its row does.
        columns: Shared<{ order::WIDTH }>,
    }
}

#[cfg(not(gpu))]
impl Lds {
    /// What the host gives.
    pub const GIVEN: Self =
        Self { reserved: crate::abi::Threads {}, columns: crate::abi::Threads {} };

    /// Its size, with so many `columns`.
    pub const fn bytes(columns: u32) -> u32 {
        EXCHANGE_LDS_BYTES + 4 * columns
    }
}

/// What a kernel does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// See [`route`].
    Route,
    /// See [`order`].
    Order,
    /// See [`gather`].
    Gather,
    /// See [`gate`].
    Gate,
    /// See [`sum`].
    Sum,
}

impl Step {
    /// The most threads in a workgroup.
    pub const fn threads(self) -> u32 {
        match self {
            Self::Route => MAX_EXPERTS,
            Self::Order => order::WIDTH / VECTOR_LEN,
            _ => 128,
        }
    }
}

/// One compiled form.
pub type Instance = crate::family::Stepped<Step>;

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, _: Target) -> Option<Signature> {
        let (threads, all) = (self.step.threads(), Lds::bytes(order::WIDTH));
        match self.step {
            Step::Route => Signature::of::<route::Args, Numbered>(threads, all),
            Step::Order => Signature::of::<order::Args, Numbered>(threads, all),
            Step::Gather => Signature::of::<gather::Args, Pieces>(threads, Lds::bytes(0)),
            Step::Gate => Signature::of::<gate::Args, Pieces>(threads, Lds::bytes(0)),
            Step::Sum => Signature::of::<sum::Args, Pieces>(threads, Lds::bytes(0)),
        }
    }
}
