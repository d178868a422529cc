//! Casts.

use ferrotile::Cast;
use pyo3::prelude::*;

use crate::call::Call;
use crate::view::{Layout, View};

/// PyTorch's integers are signed, so the seed and the index arrive as their two's complement.
#[pyfunction]
pub(crate) fn cast<'py>(
    x: Bound<'py, PyAny>,
    y: Bound<'py, PyAny>,
    saturate: bool,
    seed: Option<i64>,
    first_index: i64,
) -> PyResult<()> {
    let x = View::read("input", x)?;
    let mut call = Call::on(&x)?;
    let y = call.output(&call.view("the result", y)?, Layout::Packed)?;
    let mut cast = Cast::new(call.input(x, Layout::Strided)?, y)
        .saturate(saturate)
        .first_index(first_index.cast_unsigned());
    if let Some(seed) = seed {
        cast = cast.stochastic(seed.cast_unsigned());
    }
    call.run(|device| cast.plan(device))
}
