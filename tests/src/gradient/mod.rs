//! The backward passes: their workloads, against float64, and their checks.

mod checks;
mod gate;
mod given;
mod norm;

use ferrotile::Activation;
pub use gate::GateGradients;
pub use norm::NormGradients;

use crate::prelude::*;
use crate::quantize::Gated;

pub(crate) const OPERATION: Operation = Operation {
    name: "gradient",
    checks: |_| checks::all(),
    cover: checks::cover,
    benchmarks: &[
        Benchmark::new("layernorm-backward", |at| {
            Box::new(NormGradients::new(at.dtype, &at.dims, false))
        }),
        Benchmark::new("rmsnorm-backward", |at| {
            Box::new(NormGradients::new(at.dtype, &at.dims, true))
        }),
        Benchmark::new("silu-mul-backward", |at| {
            Box::new(GateGradients::new(Gated::sized(at, Activation::Silu)))
        }),
    ],
};
