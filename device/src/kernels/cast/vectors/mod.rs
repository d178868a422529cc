//! The kernels for whole, aligned vectors of f32, f16 and bf16, among themselves and to and from fp8.

#[cfg(gpu)]
mod kernel;

use crate::abi::Run;
use crate::abi::views::*;
use crate::format::Conversion;
use crate::format::DataType::{self, Bf16, F16, F32};
#[cfg(not(gpu))]
use crate::{family::Compiled, family::Signature, target::Target};

arguments! {
    /// The kernel's arguments.
    pub struct Args<X: Element, Y: Element> {
        /// The elements that are read.
        x: Rows<X>,
        /// The elements that are written.
        y: RowsMut<Y>,
        /// The index of the first element, for stochastic rounding.
        first_index: u64,
        /// What to do to each.
        conversion: Conversion,
        /// What to add to a word of x's magnitudes so that any which is too large for the hardware's
        /// conversion carries into its sign.
        headroom: u32,
    }
}

/// The vectors that a thread has in flight.
pub const VECTORS: usize = 4;

/// The type that stands for all four fp8 types in an [`Instance`].
pub const FP8: DataType = DataType::F8E4M3;

/// One compiled form. Each of its types is f32, f16, bf16 or [`FP8`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    /// x's type.
    pub from: DataType,
    /// y's type.
    pub to: DataType,
}

impl Instance {
    /// The instance with these fields.
    pub const fn new(from: DataType, to: DataType) -> Self {
        Self { from, to }
    }

    /// The neighbouring elements that a thread takes together: 16 bytes of the wider type.
    pub const fn vector_len(self) -> u32 {
        128 / if self.from.bits() > self.to.bits() { self.from } else { self.to }.bits()
    }

    /// The elements that a workgroup takes.
    pub const fn span(self) -> u32 {
        Run::THREADS * self.vector_len() * VECTORS as u32
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, _: Target) -> Option<Signature> {
        Signature::of::<Args, Run>(Run::THREADS, 0)
    }
}

/// A word that holds `code` for each element of `dtype` that fits.
pub const fn repeated(code: u32, dtype: DataType) -> u32 {
    code * (u32::MAX / (u32::MAX >> (32 - dtype.bits())))
}

instances! {
    [gpu] "cast" [("f32" [F32]) ("f16" [F16]) ("bf16" [Bf16])] [
        ("" "_f32", F32) ("" "_f16", F16) ("" "_bf16", Bf16) ("" "_fp8", FP8)
    ]
    [gpu] "cast" [("fp8" [FP8])] [("" "_f32", F32) ("" "_f16", F16) ("" "_bf16", Bf16)]
}
