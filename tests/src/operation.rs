//! What an operation declares to the suite.

use anyhow::Result;
use ferrotile::{DataType, Device, DeviceId};

use crate::coverage::Launched;
use crate::{Check, Workload};

/// One operation's part in the checks, the coverage of kernels and the benchmarks.
pub(crate) struct Operation {
    /// What the names of its checks start with.
    pub(crate) name: &'static str,
    /// Those that apply to a device.
    pub(crate) checks: fn(DeviceId) -> Vec<Check>,
    /// Checks inputs until it has reached all of its kernels.
    pub(crate) cover: fn(&Device, &mut Launched) -> Result<()>,
    pub(crate) benchmarks: &'static [Benchmark],
}

/// What a benchmark is asked to run on.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// The type of x.
    pub dtype: DataType,
    /// The device's own form of e4m3.
    pub fp8: DataType,
    /// The rows and their width. Rows lie along the first dimension of the tensors that have them.
    pub dims: [usize; 2],
}

/// Makes a benchmark's workload.
pub type Recipe = fn(Size) -> Box<dyn Workload>;

/// One of the `--ops` of `ferrotile bench`.
#[derive(Clone, Copy, Debug)]
pub struct Benchmark {
    /// Its name there.
    pub name: &'static str,
    /// Its workload.
    pub recipe: Recipe,
    /// Whether its inputs of x's shape can be any normal random data, and each row checked alone.
    /// Otherwise they repeat a few rows that the workload draws.
    pub is_pooled: bool,
    /// Whether it runs unless others are named. If not, the usual shapes do not suit it.
    pub is_default: bool,
}

impl Benchmark {
    pub(crate) const fn new(name: &'static str, recipe: Recipe) -> Self {
        Self { name, recipe, is_pooled: false, is_default: true }
    }

    pub(crate) const fn pooled(name: &'static str, recipe: Recipe) -> Self {
        Self { is_pooled: true, ..Self::new(name, recipe) }
    }

    pub(crate) const fn on_request(name: &'static str, recipe: Recipe) -> Self {
        Self { is_default: false, ..Self::new(name, recipe) }
    }
}
