//! The kernels that cast between element types and layouts.

pub mod any;
pub mod reorder;
pub mod vectors;

/// The family's kernels.
#[cfg(not(gpu))]
pub const TABLES: &[&dyn crate::family::Table] = &[&vectors::INSTANCES, &any::INSTANCES, &reorder::INSTANCES];

/// The most elements in one launch.
pub const MAX_LEN: u32 = 1 << 31;
