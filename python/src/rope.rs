//! Rotary position embedding.

use ferrotile::Rope;
use pyo3::prelude::*;

use crate::call::Call;
use crate::view::{Layout, View};

type Object<'py> = Bound<'py, PyAny>;
type Optional<'py> = Option<Object<'py>>;

/// q, k, cos, sin, positions, q_weight, k_weight.
type Inputs<'py> = (
    Object<'py>,
    Object<'py>,
    Object<'py>,
    Object<'py>,
    Optional<'py>,
    Optional<'py>,
    Optional<'py>,
);

/// Writes `outputs`, which the package has just allocated, or else overwrites q and k.
#[pyfunction]
pub(crate) fn rope<'py>(
    inputs: Inputs<'py>,
    outputs: Option<(Object<'py>, Object<'py>)>,
    options: (bool, f32, f32, bool),
) -> PyResult<()> {
    let (
        (q, k, cos, sin, positions, q_weight, k_weight),
        (interleaved, eps, weight_offset, inverse),
    ) = (inputs, options);
    let q = View::read("q", q)?;
    let mut call = Call::on(&q)?;
    let (dtype, k) = (q.dtype, call.view("k", k)?);
    let mut floats =
        |name, tensor| call.input(call.view(name, tensor)?.widened(dtype)?, Layout::LastRun);
    let (cos, sin) = (floats("cos", cos)?, floats("sin", sin)?);
    let q_weight = q_weight.map(|weight| floats("q_weight", weight)).transpose()?;
    let k_weight = k_weight.map(|weight| floats("k_weight", weight)).transpose()?;
    let mut rope = match outputs {
        Some((q_out, k_out)) => {
            let q_out = call.output(&call.view("q's result", q_out)?, Layout::LastRun)?;
            let k_out = call.output(&call.view("k's result", k_out)?, Layout::LastRun)?;
            Rope::new(call.input(q, Layout::LastRun)?, q_out, cos, sin)
                .k(call.input(k, Layout::LastRun)?, k_out)
        }
        None => Rope::in_place(call.output(&q, Layout::LastRun)?, cos, sin)
            .k_in_place(call.output(&k, Layout::LastRun)?),
    };
    if let Some(positions) = positions {
        let (positions, is_wide) = call.integers("positions", positions)?;
        let set = if is_wide { Rope::positions_64 } else { Rope::positions };
        rope = set(rope, call.input(positions, Layout::Strided)?);
    }
    if let Some(weight) = q_weight {
        rope = rope.q_weight(weight);
    }
    if let Some(weight) = k_weight {
        rope = rope.k_weight(weight);
    }
    call.run(|device| {
        rope.interleaved(interleaved)
            .inverse(inverse)
            .eps(eps)
            .weight_offset(weight_offset)
            .plan(device)
    })
}
