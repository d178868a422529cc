//! The safe verbs that kernels are written in.
//!
//! A [`#[kernel]`](kernel) is a function of one [`Row`], which some threads share, or of one [`Group`],
//! which owns a tile of a matrix. Its other parameters are views of tensors, and numbers.
//!
//! | A kernel of | Takes | Holds in registers |
//! | --- | --- | --- |
//! | A [`Row`] | [`Rows`], [`RowsMut`], [`Columns`], [`Spans`], [`SpansMut`], [`RowTable`], [`RowTableMut`], [`PerGroupMut`], [`Shared`] | [`Values`] |
//! | A [`Group`] | [`Tile`], [`TileMut`], [`Tiles`] | [`Sums`], [`Operand`], [`ByRow`] |
//! | Either | [`PerRow`], [`PerRowMut`], [`Table`], an `Option` of a view, `f32`, `i32`, `u32`, `i64`, `u64`, `bool` | |
//!
//! Arithmetic is f32, and narrowing is to nearest even.

// Everything here is `#[inline(always)]`, for the reason that `arch` gives.

mod access;
mod codes;
mod element;
pub(crate) mod entry;
mod exchange;
mod heads;
mod kernel;
mod math;
pub(crate) mod matrix;
mod moments;
#[cfg(processor = "sm_90")]
mod pace;
mod pages;
mod parts;
mod quantise;
mod reduce;
mod row;
mod scales;
mod shape;
mod shared;
mod spans;
mod thread;
mod values;
pub(crate) mod vector;
mod views;
mod walk;
mod work;

pub use element::{Code, E8M0, Element, Factor, Float, Half, Scalar, Scale};
pub use half::{bf16, f16};
pub use math::{erf, exp, exp2, gelu, gelu_tanh, log, silu, sqrt, tanh};
pub use matrix::{
    ByRow, Group, Operand, Source, Staged, Stream, Strip, Sums, Tile, TileMut, TileStrip, Tiles,
};
pub use row::{Again, Pass, Row};
pub use scales::Scaling;
pub use shape::Shape;
pub use shared::Shared;
pub use spans::{RowTable, RowTableMut, Spans, SpansMut};
pub use values::Values;
pub use views::{Columns, PerGroupMut, PerRow, PerRowMut, Readable, Rows, RowsMut, Table};

pub use crate::format::{F4E2M1, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz};
pub use crate::kernel;
pub use crate::scale::ScaleRule;
pub use crate::welford::{Welford, welford_merge, welford_update};

/// What `#[kernel]` expands to. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use super::entry::{Slot, Takes, Work, is_wanted, read};
    pub use super::kernel::{Parameter, last_words, trace};
    pub use super::shape::Form;
    pub use crate::{read_as, read_next};
}

/// What built-in kernels use beside the public verbs: types and options that are chosen at run time, and
/// other ways to share out rows.
pub(crate) mod expert {
    pub(crate) use super::access::Request;
    pub(crate) use super::codes::Coding;
    pub(crate) use super::element::Of;
    pub(crate) use super::heads::{Heads, HeadsIn, HeadsOut, Lookup, Positions, Span};
    pub(crate) use super::math::Hardware;
    pub(crate) use super::moments::{Division, Powers};
    #[cfg(processor = "sm_90")]
    pub(crate) use super::pace::{Pace, Spread};
    pub(crate) use super::pages::{Paged, Slots};
    pub(crate) use super::parts::{Part, Pending, together};
    pub(crate) use super::reduce::{ordered, unordered};
    pub(crate) use super::scales::Scales;
    pub(crate) use super::shape::{Form, Shaped};
    pub(crate) use super::thread::{Elements, Thread, take_digit};
    pub(crate) use super::views::{Any, Wrapper};
    pub(crate) use super::walk::{Inputs, Walk};
}
