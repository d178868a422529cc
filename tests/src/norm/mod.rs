//! The norm: its workload, its float64 reference, and the checks built on both.

mod case;
mod checks;
mod options;
mod reference;
mod verify;
mod workload;

pub use case::Case;
use ferrotile::ScaleRule;
pub use options::{Options, Role};
pub use verify::Report;

use crate::prelude::*;

pub(crate) const OPERATION: Operation = Operation {
    name: "norm",
    checks: |_| checks::all(),
    cover: checks::cover,
    benchmarks: &[
        Benchmark::pooled("layernorm", |at| Box::new(layer(at))),
        Benchmark::pooled("rmsnorm", |at| Box::new(rms(at))),
        Benchmark::pooled("add-layernorm", |at| Box::new(layer(at).add())),
        Benchmark::pooled("add-rmsnorm", |at| Box::new(rms(at).add())),
        Benchmark::pooled("add-rmsnorm-fp8", |at| Box::new(rms(at).add().quant(at.fp8))),
        Benchmark::pooled("add-layernorm-smooth-s8", |at| {
            Box::new(layer(at).add().with_type(Role::SmoothScale, F32).quant(S8))
        }),
        Benchmark::pooled("add-rmsnorm-mxfp8", |at| {
            Box::new(rms(at).add().mx(F8E4M3, ScaleRule::RoundUp))
        }),
    ],
};

fn layer(at: Size) -> Case {
    Case::layernorm(at.dtype, &at.dims)
}

fn rms(at: Size) -> Case {
    Case::rmsnorm(at.dtype, &at.dims)
}
