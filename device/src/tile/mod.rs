//! The safe verbs that kernels are written in. The manual's page on writing kernels lists them.
//!
//! A kernel is a function of one [`Row`], which some threads share. Each holds its part of the row
//! as [`Values`], and the verbs move those between tensors, registers and other threads.
//!
//! Everything here is `#[inline(always)]`, for the reason that `arch` gives.

mod access;
mod codes;
mod element;
mod exchange;
mod kernel;
mod math;
mod moments;
mod quantise;
mod reduce;
mod row;
mod scales;
mod shape;
mod shared;
mod values;
pub(crate) mod vector;
mod views;

pub use element::{Code, E8M0, Element, Float, Scalar, Scale};
pub use half::{bf16, f16};
pub use math::{erf, exp, gelu, gelu_tanh, log, silu, sqrt, tanh};
pub use row::{Again, Pass, Row};
pub use scales::Scaling;
pub use shape::Shape;
pub use shared::Shared;
pub use values::Values;
pub use views::{Columns, PerGroupMut, PerRow, PerRowMut, Readable, Rows, RowsMut, Table};

pub use crate::format::{F4E2M1, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz};
pub use crate::kernel;
pub use crate::scale::ScaleRule;
pub use crate::welford::{Welford, welford_merge, welford_update};

/// What `#[kernel]` expands to. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use super::kernel::{Outcome, Parameter, start};
    pub use super::shape::Form;
    pub use crate::abi;
    pub use crate::geometry::{Geometry, lds_bytes};
}

/// What built-in kernels use beside the public verbs: choices that are made at run time, and for
/// layouts that are not rows, unchecked access.
#[cfg(feature = "built-in")]
pub(crate) mod expert {
    pub(crate) use super::access::Request;
    pub(crate) use super::codes::Coding;
    pub(crate) use super::element::{Named, Typed};
    pub(crate) use super::math::Hardware;
    pub(crate) use super::moments::{Division, Powers};
    pub(crate) use super::scales::Scales;
    pub(crate) use super::shape::Form;
    pub(crate) use super::views::{Place, View};
    pub(crate) use crate::arch::{
        Access, Reuse, TARGET, Window, enter, hidden, keep_order, layer, thread, uniform, workgroup,
    };
}
