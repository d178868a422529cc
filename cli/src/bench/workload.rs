//! The benchmarks of the suite's workloads.

use anyhow::{Context, Result};
use ferrotile::{Buffer, Device, Plan, TensorDesc};
use ferrotile_suite::{Array, Workload};

use super::meter::{Measurement, Meter, Traffic};
use super::pool::{self, Pool};

/// The rows that are drawn. Later ones repeat them, and their last repeat is checked.
const PERIOD: usize = 5;

/// Makes a workload with that many rows, along the first dimension of the tensors that have them.
pub type Recipe = Box<dyn Fn(usize) -> Box<dyn Workload>>;

/// Refuses what the library would, before memory is spent on it.
pub fn validate(device: &Device, recipe: &Recipe) -> Result<()> {
    let tensors = Tensors::new(recipe, 0)?;
    tensors.plan(device, &mut tensors.allocate(device)?).map(drop)
}

pub fn measure(
    meter: &mut Meter<'_>,
    pool: &Pool,
    recipe: &Recipe,
    rows: usize,
) -> Result<Measurement> {
    let (device, tensors) = (meter.device, Tensors::new(recipe, rows)?);
    let total = tensors.descs.iter().map(TensorDesc::storage_bytes).sum();
    let traffic = Traffic { total, streamed: total };
    let mut sets: Vec<_> =
        (0..meter.sets(traffic)).map(|_| tensors.allocate(device)).collect::<Result<_>>()?;
    tensors.plan(device, &mut sets[0])?.run()?;
    tensors.check(device, &sets[0], rows).context("the result is wrong")?;
    let mut plans: Vec<_> =
        sets.iter_mut().map(|set| tensors.plan(device, set)).collect::<Result<_>>()?;
    // A plan's first run may allocate its workspace.
    plans.iter_mut().filter(|plan| plan.workspace_bytes() > 0).try_for_each(Plan::run)?;
    meter.measure(&mut plans, rows, traffic, pool)
}

struct Tensors {
    whole: Box<dyn Workload>,
    period: Box<dyn Workload>,
    /// The period's inputs.
    drawn: Vec<Array>,
    /// Of the whole: its inputs, and then its outputs.
    descs: Vec<TensorDesc>,
}

impl Tensors {
    fn new(recipe: &Recipe, rows: usize) -> Result<Self> {
        let (whole, period) = (recipe(rows), recipe(rows.min(PERIOD)));
        let drawn = period.inputs()?;
        let grown = drawn.iter().zip(recipe(PERIOD + 1).inputs()?).map(|(array, longer)| {
            let first = if array.dims == longer.dims { array.dims[0] } else { rows };
            TensorDesc::packed(array.dtype, &[&[first], &array.dims[1..]].concat())
        });
        let descs = [grown.collect::<Result<_, _>>()?, whole.outputs()?].concat();
        Ok(Self { whole, period, drawn, descs })
    }

    fn allocate(&self, device: &Device) -> Result<Vec<Buffer<u8>>> {
        let buffer = |(at, desc): (usize, &TensorDesc)| match self.drawn.get(at) {
            Some(array) if !array.bytes.is_empty() => {
                let repeats = (desc.storage_bytes().min(1 << 24) / array.bytes.len()).max(1);
                pool::repeat(device, &array.bytes.repeat(repeats), desc.storage_bytes())
            }
            _ => Ok(device.zeros(desc.storage_bytes())?),
        };
        self.descs.iter().enumerate().map(buffer).collect()
    }

    fn plan<'a>(&self, device: &'a Device, set: &'a mut [Buffer<u8>]) -> Result<Plan<'a>> {
        let ((read, written), mut descs) =
            (set.split_at_mut(self.drawn.len()), self.descs.iter().cloned());
        let inputs = read.iter().zip(&mut descs).map(|(buffer, desc)| buffer.view_as(desc));
        let inputs = inputs.collect::<Result<_, _>>()?;
        let outputs = written.iter_mut().zip(descs).map(|(buffer, desc)| buffer.view_mut_as(desc));
        self.whole.plan(device, inputs, outputs.collect::<Result<_, _>>()?)
    }

    fn check(&self, device: &Device, set: &[Buffer<u8>], rows: usize) -> Result<()> {
        let read = |(buffer, desc): (&Buffer<u8>, TensorDesc)| {
            let mut array = Array::zeros(desc.dtype(), desc.dims())?;
            buffer.read((rows / PERIOD).saturating_sub(1) * array.bytes.len(), &mut array.bytes)?;
            Ok(array)
        };
        // Sums over the rows come last, and are not the period's.
        let outputs =
            set.iter().zip(&self.descs).skip(self.drawn.len()).zip(self.period.outputs()?);
        let outputs = outputs.take_while(|((_, whole), desc)| rows <= PERIOD || *whole != desc);
        let outputs = outputs.map(|((buffer, _), desc)| read((buffer, desc)));
        self.period.verify(device, &self.drawn, &outputs.collect::<Result<Vec<_>>>()?)
    }
}
