//! Casts.

use ferrotile::Cast;
use pyo3::prelude::*;

use crate::arguments::{Arguments, named};
use crate::call::Call;
use crate::view::Layout;

/// PyTorch's integers are signed, so the seed and the index arrive as their two's complement.
#[pyfunction]
pub(crate) fn cast(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => input, out);
    named!(args => value saturate, seed, first_index);
    let input = input.view()?;
    let mut call = Call::on(&input)?;
    let out = call.output(out.view()?, Layout::Packed)?;
    let mut cast = Cast::new(call.input(input, Layout::Strided)?, out)
        .saturate(saturate)
        .first_index(i64::cast_unsigned(first_index));
    if let Some(seed) = seed {
        cast = cast.stochastic(i64::cast_unsigned(seed));
    }
    call.run(|device| cast.plan(device))
}
