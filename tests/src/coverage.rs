//! Proves that no kernel ships untested.
//!
//! The check launches and verifies every kernel itself, so it does not depend on which other checks
//! have run.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ferrotile::Device;
use ferrotile::internal::{self, Kernel, Launch};

use crate::OPERATIONS;

/// The kernels that have been launched, with their results verified.
#[derive(Default)]
pub(crate) struct Launched(BTreeSet<&'static str>);

impl Launched {
    /// Records the kernels of `launches`, and says whether any is new. If so, the caller must run
    /// and verify them.
    pub(crate) fn record_all(&mut self, launches: &[Launch]) -> bool {
        let before = self.0.len();
        launches.iter().for_each(|launch| self.record_kernel(launch.kernel));
        self.0.len() > before
    }

    /// Records a kernel that the caller goes on to run and verify.
    pub(crate) fn record_kernel(&mut self, kernel: Kernel) {
        self.0.insert(kernel.name());
    }
}

pub(crate) fn check(device: &Device) -> Result<()> {
    let mut launched = Launched::default();
    OPERATIONS.iter().try_for_each(|operation| (operation.cover)(device, &mut launched))?;
    let all = internal::target(device).into_iter().flat_map(internal::kernels_of).map(Kernel::name);
    let missed: Vec<_> = all.filter(|name| !launched.0.contains(name)).collect();
    ensure!(missed.is_empty(), "the suite never launches {}", missed.join(", "));
    Ok(())
}
