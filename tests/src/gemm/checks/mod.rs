//! The matrix product's checks, by subject.

mod blocks;
mod choices;
mod errors;
mod groups;
mod invariance;
mod large;
mod layouts;
mod pipelines;
mod property;
mod shapes;
mod split;
mod subnormals;
mod values;

use ferrotile::GemmPipelineScheduler;
pub(crate) use pipelines::cover;

use super::case::{Class, Scale};
use super::placement::{Placement, Strides};
use super::{Case, NAMES, native_type};
use crate::prelude::*;

/// A GPU takes its own form of each fp8 type.
const INPUTS: [DataType; 5] = [F16, Bf16, S8, F8E4M3, F8E5M2];

const OUTPUTS: [DataType; 3] = [F32, F16, Bf16];

const SCHEDULERS: &[GemmPipelineScheduler] = GemmPipelineScheduler::ALL;

/// The bytes of a row in one K tile, and in one aligned load.
const TILE_BYTES: usize = 128;
const VECTOR_BYTES: usize = 16;

pub(crate) fn all(device: DeviceId) -> Vec<Check> {
    grouped([
        ("errors", errors::checks()),
        ("shapes", shapes::checks()),
        ("pipelines", pipelines::checks()),
        ("choices", choices::checks()),
        ("split", split::checks()),
        ("blocks", blocks::checks()),
        ("groups", groups::checks()),
        ("layouts", layouts::checks()),
        ("values", values::checks()),
        ("subnormals", subnormals::checks()),
        ("invariance", invariance::checks()),
        ("property", property::checks()),
        ("large", large::checks(device)),
    ])
}

/// A check for each of `dtypes`. Its body is given the device's form of the type.
fn for_types(
    name: &str,
    tier: Tier,
    dtypes: &[DataType],
    body: impl Fn(&Device, DataType) -> Result<()> + Copy + Send + Sync + 'static,
) -> Vec<Check> {
    for_each_type(name, tier, dtypes, move |device, dtype| body(device, native_type(device, dtype)))
}

/// `case` under each scheduler.
fn scheduled(case: Case) -> impl Iterator<Item = Case> {
    SCHEDULERS.iter().map(move |&scheduler| case.scheduler(scheduler))
}

/// `case` for each kernel of its type, if N suits [`Class::width`] and K fills whole vectors.
fn on_each_kernel(case: Case) -> impl Iterator<Item = Case> {
    Class::ALL.into_iter().flat_map(move |class| scheduled(case.class(class)))
}

/// Checks `case`, and that every kernel gives its bits.
fn check_each_kernel(device: &Device, case: Case) -> Result<Vec<Array>> {
    let (inputs, expected) = (case.inputs()?, case.check(device)?);
    on_each_kernel(case).try_for_each(|other| other.ensure_gives(device, &inputs, &expected))?;
    Ok(expected)
}

fn is_real_gpu(device: &Device) -> bool {
    device.info().id != DeviceId::Cpu && !device.info().id.is_emulator()
}

/// The K that fills `tiles` tiles and `vectors` more vectors.
fn depth(dtype: DataType, tiles: usize, vectors: usize) -> usize {
    (tiles * TILE_BYTES + vectors * VECTOR_BYTES) * 8 / dtype.bits() as usize
}
