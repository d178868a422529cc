//! What matrix instructions multiply, and what the host needs to plan a product.

mod args;
#[cfg(any(not(gpu), family = "packed", family = "all"))]
pub mod decoding;
mod design;
mod names;
pub mod order;

pub use args::{Floats, Panels, Terms, Tiling};
pub use design::{BLOCK, Design, HALF_STEP, NEVER, Policy, Summing, Way};
pub use names::{GemmPipelineScheduler, ParsePipelineError, TailNumber};

use crate::format::DataType;
use crate::target::Target;

/// What `a` and `b` hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Input {
    /// f16.
    F16,
    /// bf16.
    Bf16,
    /// s8, which is summed in s32.
    S8,
    /// The target's own fp8 with four bits of exponent.
    E4M3,
    /// The target's own fp8 with five.
    E5M2,
}

impl Input {
    /// Every input.
    pub const ALL: [Self; 5] = [Self::F16, Self::Bf16, Self::S8, Self::E4M3, Self::E5M2];

    /// The type that it is on `target`.
    pub const fn dtype(self, target: Target) -> DataType {
        match self {
            Self::F16 => DataType::F16,
            Self::Bf16 => DataType::Bf16,
            Self::S8 => DataType::S8,
            Self::E4M3 => target.spec().native_fp8[0],
            Self::E5M2 => target.spec().native_fp8[1],
        }
    }

    /// Whether it is one of the two.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::E4M3 | Self::E5M2)
    }

    /// Whether `target` converts it to f16 before multiplying.
    pub const fn is_converted(self, target: Target) -> bool {
        self.is_fp8() && !target.spec().has_fp8_unit
    }

    /// Whether `target`'s matrix instructions lose so much of a sum that it must soon be moved aside.
    pub const fn is_promoted(self, target: Target) -> bool {
        target.spec().truncates_sums || self.is_converted(target)
    }

    /// The bytes of an element.
    pub const fn size(self) -> u32 {
        if matches!(self, Self::F16 | Self::Bf16) { 2 } else { 1 }
    }

    /// The elements of a tile along K.
    pub const fn tile_len(self) -> u32 {
        crate::swizzle::ROW_BYTES / self.size()
    }
}

/// One team's part of a matrix product.
pub trait Atom {
    /// What it multiplies.
    const INPUT: Input;
    /// The rows and columns of its sums.
    const PART: [u32; 2];
    /// Whether `a` runs along M in LDS, which it does only if `b` runs along N, and whether `b` does.
    const KEEPS_COLUMNS: [bool; 2];
    /// Whether f16 has been scaled clear of the subnormals that the matrix unit would get wrong.
    const IS_LIFTED: bool = false;
}
