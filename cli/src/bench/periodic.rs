//! Benchmarks whose inputs repeat a few rows that the workload draws. Each set has its own.

use anyhow::{Context, Result};
use ferrotile::{Device, Plan, TensorDesc};
use ferrotile_suite::{Array, Recipe, Resident, Size, Tensors, Workload, repeat};

use super::meter::{Measurement, Meter, Traffic};
use super::pool::Pool;
use super::with_rows;

/// The rows that are drawn. Later ones repeat them, and their last repeat is checked.
const PERIOD: usize = 5;

pub fn measure(
    meter: &mut Meter<'_>,
    pool: &Pool,
    recipe: Recipe,
    size: Size,
) -> Result<Measurement> {
    let (device, rows) = (meter.device, size.dims[0]);
    let (whole, period) = (recipe(size), recipe(with_rows(size, rows.min(PERIOD))));
    let (drawn, outputs) = (period.inputs()?, whole.outputs()?);
    let longer = recipe(with_rows(size, PERIOD + 1)).input_descs()?;
    let grown = drawn.iter().zip(longer).map(|(array, longer)| {
        let first = if array.dims == longer.dims() { array.dims[0] } else { rows };
        TensorDesc::packed(array.dtype, &[&[first], &array.dims[1..]].concat())
    });
    let inputs: Vec<_> = grown.collect::<Result<_, _>>()?;
    let total = inputs.iter().chain(&outputs).map(TensorDesc::storage_bytes).sum();
    let traffic = Traffic { total, streamed: total };

    let allocate = |_| {
        let inputs = drawn.iter().zip(&inputs).map(|(array, desc)| repeating(device, array, desc));
        let outputs = outputs.iter().map(|desc| Resident::zeros(device, desc));
        Ok(Tensors {
            inputs: inputs.collect::<Result<_>>()?,
            outputs: outputs.collect::<Result<_>>()?,
        })
    };
    let mut sets: Vec<_> = (0..meter.sets(traffic)).map(allocate).collect::<Result<_>>()?;
    sets[0].run(device, &*whole)?;
    let results = last_period(&sets[0], &*period, rows)?;
    period.verify(device, &drawn, &results).context("the result is wrong")?;
    let mut plans: Vec<_> =
        sets.iter_mut().map(|set| set.plan(device, &*whole)).collect::<Result<_>>()?;
    // A plan's first run may allocate its workspace.
    plans.iter_mut().filter(|plan| plan.workspace_bytes() > 0).try_for_each(Plan::run)?;
    meter.measure(&mut plans, rows, traffic, pool)
}

fn repeating(device: &Device, array: &Array, desc: &TensorDesc) -> Result<Resident> {
    if array.bytes.is_empty() {
        return Resident::zeros(device, desc);
    }
    let repeats = (desc.storage_bytes().min(1 << 24) / array.bytes.len()).max(1);
    let buffer = repeat(device, &array.bytes.repeat(repeats), desc.storage_bytes())?;
    Ok(Resident { buffer, desc: desc.clone() })
}

/// The outputs' last whole repeat. Sums over the rows come last, and are not the period's.
fn last_period(set: &Tensors, period: &dyn Workload, rows: usize) -> Result<Vec<Array>> {
    let read = |(whole, desc): (&Resident, TensorDesc)| {
        let mut array = Array::zeros(desc.dtype(), desc.dims())?;
        whole
            .buffer
            .read((rows / PERIOD).saturating_sub(1) * array.bytes.len(), &mut array.bytes)?;
        Ok(array)
    };
    let outputs = set.outputs.iter().zip(period.outputs()?);
    outputs.take_while(|(whole, desc)| rows <= PERIOD || whole.desc != *desc).map(read).collect()
}
