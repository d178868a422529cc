//! The checks of casts and number formats, and the casts' float64 reference.

mod checks;
mod inputs;
mod layouts;
mod oracles;
mod packed;
mod reference;
mod stochastic;

use ferrotile::{Cast, Tensor, TensorMut};
pub use reference::Loss;

use self::packed::Packed;
use crate::prelude::*;

pub(crate) const OPERATION: Operation = Operation {
    name: "cast",
    checks: |_| checks::all(),
    cover: checks::cover,
    benchmarks: &[
        Benchmark::pooled("cast-f32", |at| to(F32, at)),
        Benchmark::pooled("cast-f16", |at| to(F16, at)),
        Benchmark::pooled("cast-bf16", |at| to(Bf16, at)),
        Benchmark::pooled("cast-fp8", |at| to(at.fp8, at)),
    ],
};

fn to(dtype: DataType, at: Size) -> Box<dyn Workload> {
    Box::new(Packed { spec: Spec::new(at.dtype, dtype), dims: at.dims.into() })
}

/// A cast's types and options.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// The type that is read.
    pub from: DataType,
    /// The type that is written.
    pub to: DataType,
    /// Whether finite values stay finite.
    pub saturate: bool,
    /// The seed of stochastic rounding.
    pub seed: Option<u64>,
    /// The index that stochastic rounding gives the first element.
    pub first_index: u64,
}

impl Spec {
    /// A cast with the default options.
    pub fn new(from: DataType, to: DataType) -> Self {
        Self { from, to, saturate: true, seed: None, first_index: 0 }
    }

    /// The cast from `x` to `y` with these options.
    pub fn bind<'a>(self, x: Tensor<'a>, y: TensorMut<'a>) -> Cast<'a> {
        let cast = Cast::new(x, y).saturate(self.saturate).first_index(self.first_index);
        self.seed.into_iter().fold(cast, Cast::stochastic)
    }

    fn seeded(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// These types with every choice of options.
    fn variants(self) -> [Self; 4] {
        let overflowing = Self { saturate: false, ..self };
        [self, overflowing, self.seeded(1), overflowing.seeded(u64::MAX)]
    }
}
