//! The backward passes: their workloads, against float64, and their checks.

mod checks;
mod gate;
mod given;
mod norm;

pub(crate) use checks::{all as checks, cover};
pub use gate::GateGradients;
pub use norm::NormGradients;
