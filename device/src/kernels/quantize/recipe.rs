//! The usual ways to quantise, which have kernels of their own.

use crate::format::DataType;
use crate::scale::{Codes, Scaler};
use crate::target::Target;

/// Which of a launch's [`Choices`] a kernel has compiled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Recipe {
    /// The hardware's e4m3, with an f32 scale for each row.
    Rows,
    /// The same, with a scale for each 128 columns.
    Groups,
    /// The same, with a scale that is given.
    Given,
    /// MXFP8 in e4m3, by any rule.
    Mx8,
    /// MXFP4, by any rule.
    Mx4,
    /// None of them.
    Any,
    /// None, and rows may start at any element and end inside a vector.
    Ragged,
}

/// What a launch asks for. Each is as in its [`Args`](super::Args).
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the arguments of the same names have the text")]
pub struct Choices {
    pub codes: Codes,
    pub max: f32,
    pub scaler: Scaler,
    pub group: u32,
    pub is_given: bool,
    pub has_sharers: bool,
    pub has_y: bool,
}

impl Recipe {
    /// What its kernels do when `asked`. They suit a launch if that is no change.
    #[inline(always)]
    pub fn imposed(self, target: Target, asked: Choices) -> Choices {
        let (native, power) = (target.spec().native_fp8[0], asked.scaler.known_power());
        let (dtype, scaler, group) = match self {
            Self::Rows | Self::Given => (native, Scaler::F32, 0),
            Self::Groups => (native, Scaler::F32, 128),
            Self::Mx8 => (DataType::F8E4M3, power, 32),
            Self::Mx4 => (DataType::F4E2M1, power, 32),
            Self::Any | Self::Ragged => return asked,
        };
        let (codes, max, is_given) =
            (Codes::of(dtype, target), dtype.max_f32(), self == Self::Given);
        Choices { codes, max, scaler, group, is_given, has_sharers: false, has_y: true }
    }
}
