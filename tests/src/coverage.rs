//! Proves that no kernel ships untested.
//!
//! The check launches and verifies every kernel itself, so it does not depend on which other checks
//! have run.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ferrotile::internal::{self, Kernel};
use ferrotile::{Device, Plan};

use crate::{cast, gemm, gradient, norm, quantize, rope, welford};

/// For each operation, a function that checks inputs until it has reached all of its kernels.
const OPERATIONS: &[fn(&Device, &mut Launched) -> Result<()>] = &[
    cast::cover,
    gemm::cover,
    gradient::cover,
    norm::cover,
    quantize::cover,
    rope::cover,
    welford::cover,
];

/// The kernels that have been launched, with their results verified.
#[derive(Default)]
pub(crate) struct Launched(BTreeSet<usize>);

impl Launched {
    /// Records the kernels of `plan`, and says whether any is new. If so, the caller must run and
    /// verify it.
    pub(crate) fn record(&mut self, plan: &Plan<'_>) -> Result<bool> {
        let before = self.0.len();
        self.0.extend(internal::launches(plan)?.iter().map(|launch| launch.kernel.index));
        Ok(self.0.len() > before)
    }

    /// Records a kernel that the caller goes on to run and verify.
    pub(crate) fn record_kernel(&mut self, kernel: Kernel) {
        self.0.insert(kernel.index);
    }
}

pub(crate) fn check(device: &Device) -> Result<()> {
    let mut launched = Launched::default();
    OPERATIONS.iter().try_for_each(|cover| cover(device, &mut launched))?;
    let missed = internal::target(device)
        .into_iter()
        .flat_map(internal::kernels_of)
        .filter(|kernel| !launched.0.contains(&kernel.index));
    let missed: Vec<_> = missed.map(Kernel::name).collect();
    ensure!(missed.is_empty(), "the suite never launches {}", missed.join(", "));
    Ok(())
}
