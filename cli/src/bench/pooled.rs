//! Benchmarks whose inputs of x's shape are views of the pool. All sets share the other inputs.

use anyhow::{Context, Result};
use ferrotile::TensorDesc;
use ferrotile_suite::{Recipe, Resident, Size, Tensors, Views};

use super::meter::{Measurement, Meter, Traffic};
use super::pool::Pool;
use super::{checked_rows, with_rows};

pub fn measure(
    meter: &mut Meter<'_>,
    pool: &Pool,
    recipe: Recipe,
    size: Size,
) -> Result<Measurement> {
    let (device, dims @ [rows, width]) = (meter.device, size.dims);
    let (whole, one_row) = (recipe(size), recipe(with_rows(size, 1)));
    let mut row_inputs = one_row.inputs()?;
    let upload = |array| Resident::upload(device, array);
    let shared = row_inputs.iter().map(|array| (array.dims != [1, width]).then(|| upload(array)));
    let shared: Vec<_> = shared.map(Option::transpose).collect::<Result<_>>()?;
    let pooled = Vec::from_iter((0..shared.len()).filter(|&at| shared[at].is_none()));

    let inputs = |set: usize| {
        let mut numbers = set * pooled.len()..;
        let views = shared.iter().map(|own| match own {
            Some(tensor) => tensor.view(),
            None => pool.tensor(dims, numbers.next().unwrap_or_default()),
        });
        views.collect::<Result<_>>()
    };
    let traffic = traffic(recipe, size)?;
    let allocate = |_| Tensors::packed(device, &*whole, &[]);
    let mut sets: Vec<_> = (0..meter.sets(traffic)).map(allocate).collect::<Result<_>>()?;
    whole.plan(device, Views { inputs: inputs(0)?, ..sets[0].views()? })?.run()?;
    for row in checked_rows(rows) {
        for (number, &at) in pooled.iter().enumerate() {
            pool.read_row(dims, number, row, &mut row_inputs[at].bytes)?;
        }
        let results: Vec<_> =
            sets[0].outputs.iter().map(|it| it.read_rows(&[row])).collect::<Result<_>>()?;
        (one_row.verify(device, &row_inputs, &results))
            .with_context(|| format!("the result is wrong in row {row} alone"))?;
    }
    let plans = sets
        .iter_mut()
        .enumerate()
        .map(|(index, set)| whole.plan(device, Views { inputs: inputs(index)?, ..set.views()? }));
    meter.measure(&mut plans.collect::<Result<Vec<_>>>()?, rows, traffic, pool)
}

fn traffic(recipe: Recipe, size: Size) -> Result<Traffic> {
    let descs = |size| anyhow::Ok([recipe(size).input_descs()?, recipe(size).outputs()?].concat());
    // In rows of one column, a scale would have x's shape too.
    let (all, wide) = (descs(size)?, descs(Size { dims: [1, 256], ..size })?);
    let matrices = all.iter().zip(&wide).filter(|(_, wide)| wide.dims() == [1, 256]);
    Ok(Traffic {
        total: all.iter().map(TensorDesc::storage_bytes).sum(),
        streamed: matrices.map(|(desc, _)| desc.storage_bytes()).sum(),
    })
}
