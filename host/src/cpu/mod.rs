//! Operations on the host's processors.

mod norm;
mod simd;
mod span;
mod threads;

pub(crate) use norm::norm;
