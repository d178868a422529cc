//! ferrotile's kernel suite: named checks that run on any device, and the float64 references that
//! they compare with.
//!
//! One list, [`checks`], serves both `cargo test` and `ferrotile selftest`. The references share no
//! arithmetic with the kernels.

mod array;
mod cache;
pub mod cast;
mod check;
mod coverage;
mod draw;
pub mod file;
mod foreign;
pub mod gemm;
pub mod gradient;
pub mod norm;
pub mod number;
mod placed;
pub mod quantize;
mod recording;
pub mod rope;
mod welford;
mod workload;

pub use array::Array;
pub use check::{Check, Runner, Tier};
use ferrotile::DeviceId;
pub use placed::Layout;
pub use workload::{Workload, solve};

/// The name of the check that launches and verifies every kernel.
pub const COVERAGE: &str = "every_kernel_is_launched";

/// Every check that applies to `device`.
pub fn checks(device: DeviceId) -> Vec<Check> {
    let mut checks = welford::checks();
    checks.extend(norm::checks());
    checks.extend(cast::checks());
    checks.extend(quantize::checks());
    checks.extend(rope::checks());
    checks.extend(gradient::checks());
    checks.extend(gemm::checks(device));
    checks.extend(recording::checks());
    if device != DeviceId::Cpu {
        checks.extend(cache::checks());
        checks.push(Check::new(COVERAGE, Tier::Standard, coverage::check));
    }
    checks
}
