//! The matrix product: its workload, its float64 reference, and the checks built on both.

mod case;
mod checks;
mod placement;
mod verify;
mod workload;

pub use case::{Case, NAMES, Options, native_type};
pub use verify::Report;

use crate::prelude::*;

/// Its benchmarks have shapes and figures of their own, in `ferrotile bench gemm`.
pub(crate) const OPERATION: Operation =
    Operation { name: "gemm", checks: checks::all, cover: checks::cover, benchmarks: &[] };
