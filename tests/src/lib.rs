//! ferrotile's kernel suite: named checks that run on any device, and the float64 references that
//! they compare with.
//!
//! One table of operations serves `cargo test`, `ferrotile selftest` and `ferrotile bench`. The
//! references share no arithmetic with the kernels.

mod array;
pub mod attention;
mod cache;
pub mod cast;
mod check;
mod compare;
mod coverage;
mod draw;
pub mod experts;
pub mod file;
mod foreign;
pub mod gemm;
pub mod gradient;
mod large;
pub mod norm;
pub mod number;
mod operation;
pub mod packed;
mod placed;
mod prelude;
pub mod quantize;
mod recording;
pub mod rope;
mod tensors;
mod tokens;
mod welford;
mod workload;

pub use array::Array;
pub use check::{Check, Runner, Tier};
use ferrotile::DeviceId;
pub use operation::{Benchmark, Recipe, Size};
pub use placed::Layout;
pub use tensors::{Resident, Tensors, Views, rehearse, repeat};
pub use workload::{Workload, solve};

use self::operation::Operation;

/// Every operation, in the order in which they are checked and timed.
const OPERATIONS: &[Operation] = &[
    welford::OPERATION,
    norm::OPERATION,
    quantize::OPERATION,
    rope::OPERATION,
    gradient::OPERATION,
    cast::OPERATION,
    gemm::OPERATION,
    packed::OPERATION,
    attention::OPERATION,
    experts::OPERATION,
    tokens::OPERATION,
];

/// The name of the check that launches and verifies every kernel.
pub const COVERAGE: &str = "every_kernel_is_launched";

/// Every check that applies to `device`.
pub fn checks(device: DeviceId) -> Vec<Check> {
    let mut checks = Vec::new();
    for Operation { name, checks: own, .. } in OPERATIONS {
        checks.extend(own(device).into_iter().map(|check| check.within(name)));
    }
    checks.extend(recording::checks());
    if device != DeviceId::Cpu {
        checks.extend(cache::checks());
        checks.push(Check::new(COVERAGE, Tier::Standard, coverage::check));
    }
    checks
}

/// Every benchmark of rows.
pub fn benchmarks() -> impl Iterator<Item = &'static Benchmark> {
    OPERATIONS.iter().flat_map(|operation| operation.benchmarks)
}
