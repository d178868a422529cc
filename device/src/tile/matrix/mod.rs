//! Matrix instructions, and the ways of their operands through LDS.
//!
//! An application's kernel takes a [`Group`], and says what to multiply. A built-in one may instead take a
//! [`Product`], which walks along K by a tuned schedule. Both read through the same [`readers`].

#[cfg(any(family = "attention", family = "all"))]
pub(crate) mod band;
mod blocks;
mod by_row;
#[cfg(any(family = "packed", family = "all"))]
pub(crate) mod decoding;
mod feed;
mod flight;
mod group;
pub(crate) mod halves;
pub(crate) mod levels;
#[cfg(processor = "gfx950")]
mod loaded;
mod own;
mod parts;
mod pipeline;
pub(crate) mod place;
mod readers;
pub(crate) mod store;
mod stream;
mod subnormals;
mod sums;
pub(crate) mod terms;

pub(crate) use blocks::BlockScales;
pub use by_row::ByRow;
pub use group::{Group, Tile, TileMut};
pub(crate) use pipeline::{Left, Product, Right};
pub(crate) use readers::{Reader, ReaderOf};
pub use stream::{Source, Staged, Stream, Strip, TileStrip, Tiles};
pub use sums::{Operand, Sums};
pub(crate) use terms::{Addend, ColumnTerms, Epilogue, Output, RowTerms};
