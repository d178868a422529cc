//! Norms as plain data, their float64 reference, and the checks built on both.

mod case;
mod checks;
mod compare;
mod problem;
mod reference;
mod solve;
mod staged;
mod verify;

pub use case::Case;
pub(crate) use checks::{all as checks, cover};
pub use problem::{Arrays, Options, Problem, Role, bind};
pub use solve::solve;
pub use verify::{Report, verify};
