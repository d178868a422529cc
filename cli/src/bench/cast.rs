//! The cast's benchmarks.

use anyhow::{Context, Result, ensure};
use ferrotile::{Buffer, DataType, Device, Plan, TensorDesc};
use ferrotile_suite::cast::{Loss, Spec};

use super::Shape;
use super::meter::{Measurement, Meter, Traffic};
use super::pool::Pool;

/// Refuses a type or shape that the pool cannot hold.
pub fn validate(dtype: DataType, shape: Shape) -> Result<()> {
    ensure!(
        Pool::TYPES.contains(&dtype),
        "x is {dtype}, but casts are timed only from {}",
        Pool::TYPES.map(DataType::name).join(", ")
    );
    Ok(TensorDesc::packed(dtype, &[shape.rows, shape.width]).map(drop)?)
}

pub fn measure(
    meter: &mut Meter<'_>,
    pool: &Pool,
    to: DataType,
    shape: Shape,
) -> Result<Measurement> {
    let device = meter.device;
    let y = TensorDesc::packed(to, &[shape.rows, shape.width])?;
    let workload = Workload { device, pool, shape, spec: Spec::new(pool.dtype(), to), y };
    let y_bytes = workload.y.storage_bytes();
    let bytes = pool.tensor(shape, 0)?.desc().storage_bytes() + y_bytes;
    let traffic = Traffic { total: bytes, streamed: bytes };
    let mut outputs: Vec<_> =
        (0..meter.sets(traffic)).map(|_| device.zeros(y_bytes)).collect::<Result<_, _>>()?;
    workload.plan(0, &mut outputs[0])?.run()?;
    workload.check(&outputs[0]).context("the result is wrong")?;
    let plans = outputs.iter_mut().enumerate().map(|(index, y)| workload.plan(index, y));
    meter.measure(&mut plans.collect::<Result<Vec<_>>>()?, shape.rows, traffic, pool)
}

/// One cast at one shape. Its x is a view of the pool.
struct Workload<'a> {
    device: &'a Device,
    pool: &'a Pool,
    shape: Shape,
    spec: Spec,
    y: TensorDesc,
}

impl Workload<'_> {
    fn plan<'b>(&'b self, index: usize, y: &'b mut Buffer<u8>) -> Result<Plan<'b>> {
        let (x, y) = (self.pool.tensor(self.shape, index)?, y.view_mut_as(self.y.clone())?);
        Ok(self.spec.bind(x, y).plan(self.device)?)
    }

    /// Compares the checked rows of set 0, whose x starts the pool, with float64.
    fn check(&self, y: &Buffer<u8>) -> Result<()> {
        let width = self.shape.width;
        self.shape.checked_rows().into_iter().try_for_each(|row| {
            let read = |buffer: &Buffer<u8>, dtype| {
                let mut bytes = vec![0; TensorDesc::packed(dtype, &[width])?.storage_bytes()];
                buffer.read(row * bytes.len(), &mut bytes).map(|()| bytes)
            };
            let (x, y) = (read(self.pool.buffer(), self.spec.from)?, read(y, self.spec.to)?);
            let verified = self.spec.verify(&x, &y, width, &mut Loss::default());
            verified.with_context(|| format!("in row {row}"))
        })
    }
}
