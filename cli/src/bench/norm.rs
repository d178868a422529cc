//! The norm's benchmarks.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ferrotile::{Buffer, DataType, Device, Norm, Plan, TensorDesc};
use ferrotile_suite::Array;
use ferrotile_suite::norm::{Arrays, Case, Problem, Role, bind, verify};

use super::Shape;
use super::meter::{Measurement, Meter, Traffic};
use super::pool::Pool;

type Buffers = BTreeMap<Role, Buffer<u8>>;

/// Refuses a type or width that the library would, before memory is spent on it.
pub fn validate(device: &Device, dtype: DataType, shape: Shape) -> Result<()> {
    TensorDesc::packed(dtype, &[shape.rows, shape.width])?;
    let mut nothing = device.zeros::<u8>(0)?;
    let no_rows = nothing.view_mut_as(TensorDesc::packed(dtype, &[0, shape.width])?)?;
    Ok(Norm::in_place(no_rows).plan(device).map(drop)?)
}

pub fn measure(
    meter: &mut Meter<'_>,
    pool: &Pool,
    one_row: &Case,
    shape: Shape,
) -> Result<Measurement> {
    let workload = Workload::new(meter.device, pool, one_row.problem()?, shape)?;
    let traffic = workload.traffic();
    let mut sets: Vec<_> =
        (0..meter.sets(traffic)).map(|_| workload.allocate()).collect::<Result<_>>()?;
    workload.plan(0, &mut sets[0])?.run()?;
    workload.check(&sets[0]).context("the result is wrong")?;
    let plans = sets.iter_mut().enumerate().map(|(index, set)| workload.plan(index, set));
    meter.measure(&mut plans.collect::<Result<Vec<_>>>()?, shape.rows, traffic, pool)
}

/// One operation at one shape. Its x and residual are views of the pool.
struct Workload<'a> {
    device: &'a Device,
    pool: &'a Pool,
    shape: Shape,
    /// The same norm of a single row.
    one_row: Problem,
    columns: Buffers,
    outputs: BTreeMap<Role, TensorDesc>,
}

impl<'a> Workload<'a> {
    fn new(device: &'a Device, pool: &'a Pool, one_row: Problem, shape: Shape) -> Result<Self> {
        let mut columns = Buffers::new();
        for (&role, array) in one_row.inputs.iter().filter(|(role, _)| !role.is_matrix()) {
            columns.insert(role, device.upload(&array.bytes)?);
        }
        let outputs = one_row.outputs_for(&[shape.rows, shape.width])?;
        Ok(Self { device, pool, shape, one_row, columns, outputs })
    }

    fn traffic(&self) -> Traffic {
        let read = self.one_row.inputs.iter().map(|(role, array)| {
            (role, array.bytes.len() * if role.is_matrix() { self.shape.rows } else { 1 })
        });
        let moved =
            read.chain(self.outputs.iter().map(|(role, desc)| (role, desc.storage_bytes())));
        Traffic {
            total: moved.clone().map(|(_, bytes)| bytes).sum(),
            streamed: moved.filter(|(role, _)| role.is_matrix()).map(|(_, bytes)| bytes).sum(),
        }
    }

    fn allocate(&self) -> Result<Buffers> {
        let outputs = self.outputs.iter();
        outputs.map(|(&role, desc)| Ok((role, self.device.zeros(desc.storage_bytes())?))).collect()
    }

    /// The inputs of set `index` that come from the pool, and their numbers there.
    fn pooled(&self, index: usize) -> impl Iterator<Item = (Role, usize)> {
        let roles = self.one_row.inputs.keys().copied().filter(|role| role.is_matrix());
        roles.clone().zip(index * roles.count()..)
    }

    fn plan<'b>(&'b self, index: usize, set: &'b mut Buffers) -> Result<Plan<'b>> {
        let (mut inputs, mut outputs) = (BTreeMap::new(), BTreeMap::new());
        for (role, number) in self.pooled(index) {
            inputs.insert(role, self.pool.tensor(self.shape, number)?);
        }
        for (&role, buffer) in &self.columns {
            let Array { dtype, dims, .. } = &self.one_row.inputs[&role];
            inputs.insert(role, buffer.view_as(TensorDesc::packed(*dtype, dims)?)?);
        }
        for (&role, buffer) in set {
            outputs.insert(role, buffer.view_mut_as(self.outputs[&role].clone())?);
        }
        Ok(bind(&self.one_row.options, inputs, outputs)?.plan(self.device)?)
    }

    /// Compares the checked rows of set 0 with float64.
    fn check(&self, set: &Buffers) -> Result<()> {
        let width = self.shape.width;
        let mut problem = self.one_row.clone();
        for row in self.shape.checked_rows() {
            for (role, number) in self.pooled(0) {
                let start = self.pool.tensor(self.shape, number)?.desc().offset() + row * width;
                let array = problem.input_mut(role)?;
                self.pool.buffer().read(start * array.element_bytes(), &mut array.bytes)?;
            }
            let mut results = Arrays::new();
            for (role, desc) in problem.outputs()? {
                let mut array = Array::zeros(desc.dtype(), desc.dims())?;
                set[&role].read(row * array.bytes.len(), &mut array.bytes)?;
                results.insert(role, array);
            }
            let report = verify(&problem, &results)?;
            report.ensure_within_bound().with_context(|| format!("in row {row} alone"))?;
        }
        Ok(())
    }
}
