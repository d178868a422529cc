//! The kernel that casts between any two strided layouts.
//!
//! A workgroup takes one tile, whose sides are powers of two along the first [`TILED_AXES`] axes.
//! So a thread finds its elements by shifts and masks, and only finding the tile takes divisions.

#[cfg(gpu)]
mod kernel;

use crate::abi::Address;
use crate::format::Conversion;
#[cfg(not(gpu))]
use crate::{abi::Threads, family::Compiled, family::Signature, target::Target};

/// The threads in a workgroup.
pub const WORKGROUP: u32 = 256;

/// The elements that a thread has in flight.
pub const IN_FLIGHT: usize = 4;

/// The axes of one launch.
pub const AXES: usize = 8;

/// The axes along which a tile can be longer than 1.
pub const TILED_AXES: usize = 4;

/// The longest axis.
pub const MAX_LEN: u64 = 1 << 31;

arguments! {
    /// A distance in each tensor's elements, and in the row-major index that stochastic rounding uses.
    #[derive(Debug, Default, PartialEq, Eq)]
    pub struct Step {
        /// In x.
        x: u64,
        /// In y.
        y: u64,
        /// In the index.
        index: u64,
    }
}

impl Step {
    /// `self + count * step`. Indices wrap, and so may a place that is only compared.
    #[inline(always)]
    pub fn plus(self, count: u64, step: Self) -> Self {
        Self {
            x: self.x.wrapping_add(count.wrapping_mul(step.x)),
            y: self.y.wrapping_add(count.wrapping_mul(step.y)),
            index: self.index.wrapping_add(count.wrapping_mul(step.index)),
        }
    }
}

/// A direction in which elements are evenly spaced in both tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The number of elements along it.
    pub len: u64,
    /// From each to the next.
    pub step: Step,
}

impl Axis {
    /// An axis that leads nowhere.
    pub const UNIT: Self = Self { len: 1, step: Step { x: 0, y: 0, index: 0 } };
}

arguments! {
    /// The kernel's arguments. The grid has a workgroup for each tile, which has at most 2^20 elements and
    /// spans less than a window. No two elements of y share a byte.
    pub struct Args {
        /// The byte that holds the first element that is read. If it is null, y gets zero bits.
        x: Address,
        /// The byte that holds the first element that is written.
        y: Address,
        /// The first element's index, and 1 for each tensor that starts in the high half of its byte.
        origin: Step,
        /// What to do to each element.
        conversion: Conversion,
        /// A byte for each tiled axis, lowest first: the base-2 logarithm of the tile's side.
        tile: u32,
        /// The axes' steps, innermost first.
        steps: [Step; AXES],
        /// Their lengths, from 1 to [`MAX_LEN`].
        lens: [u32; AXES],
    }
}

/// The one compiled form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instance;

impl Instance {
    /// That form.
    pub const fn new() -> Self {
        Self
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, _: Target) -> Option<Signature> {
        Signature::of::<Args, Threads>(WORKGROUP, 0)
    }
}

instances! {
    reorder_any: (),
}
