//! The files in which compiled kernels travel from the build to the host.

use std::prelude::v1::*;

use serde::{Deserialize, Serialize};

use crate::parameter::Kernel;
use crate::target::Target;

/// One target's code for a family of built-in kernels.
#[derive(Deserialize, Serialize)]
pub struct Shipped<'a> {
    /// That of the source which it was compiled from.
    pub fingerprint: &'a str,
    /// Whether it is compressed as far as it goes.
    pub is_tight: bool,
    /// An ELF is one part. PTX has several, so that loading a kernel inflates few others.
    #[serde(borrow)]
    pub parts: Vec<Part<'a>>,
}

/// Code that is inflated as a whole.
#[derive(Deserialize, Serialize)]
pub struct Part<'a> {
    /// Its entry points.
    #[serde(borrow)]
    pub names: Vec<&'a str>,
    /// A zstd frame.
    pub code: &'a [u8],
}

/// An application's kernels, for every target.
#[derive(Deserialize, Serialize)]
pub struct Written<'a> {
    /// [That of the verbs](crate::FINGERPRINT). It comes first, so that any version can read it.
    pub fingerprint: &'a str,
    /// Each instance of each `#[kernel]`.
    #[serde(borrow)]
    pub kernels: Vec<Kernel<'a>>,
    /// In the order of [`Target::ALL`], and empty for a target that is left out.
    pub code: [&'a [u8]; Target::ALL.len()],
}

pub use postcard::{from_bytes as read, to_allocvec as write};
