//! The product on the CPU.

use super::problem::Problem;
use crate::plan::Progress;

pub(super) unsafe fn run(_problem: &Problem, _step: u64) -> Progress {
    todo!()
}
