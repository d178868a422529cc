//! The launches of a product with packed weights.

use super::problem::Problem;
use crate::Result;
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;

pub(super) fn workspace_bytes(_problem: &Problem, _gpu: &Gpu) -> u64 {
    todo!()
}

pub(super) fn launches(_problem: &Problem, _gpu: &Gpu, _visit: Visit<'_>) -> Result<()> {
    todo!()
}
