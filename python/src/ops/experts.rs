//! A mixture of experts, and its routing.

use ferrotile::{ExpertLayer, Experts, Route, Scoring};
use pyo3::prelude::*;

use super::quantize::{self, choose};
use crate::arguments::{Argument, Arguments, named};
use crate::call::{Call, lend, update};
use crate::view::{Layout, View};
use crate::weights::packing;

#[pyfunction]
pub(crate) fn route_tokens(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => logits, weights, indices, bias, scoring);
    named!(args => value normalize, groups, top_groups, scale);
    let (logits, rows) = (logits.view()?, Layout::RowMatrix);
    let (mut call, dtype) = (Call::on(&logits)?, logits.dtype);
    let (logits, weights) = (call.input(logits, rows)?, call.output(weights.view()?, rows)?);
    let indices = call.output(View::read_any(indices.name, indices.object)?, rows)?;
    let scorings = [("softmax", Scoring::Softmax), ("sigmoid", Scoring::Sigmoid)];
    let mut route = Route::new(logits, weights, indices)
        .scoring(choose(&scoring, scorings)?)
        .normalize(normalize)
        .groups(groups, top_groups)
        .scale(scale);
    lend!(call.input(|view| View::widened(view, dtype)) => route.bias(bias, Layout::Packed));
    call.run(|device| route.plan(device))
}

#[pyfunction]
pub(crate) fn experts(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => x, indices, weights, out, activation, limit, alpha);
    named!(args => gate_up, gate_up_order, gate_up_format, gate_up_packing, gate_up_bias);
    named!(args => down, down_order, down_format, down_packing, down_bias);
    named!(args => value interleaved);
    let (x, rows) = (x.view()?, Layout::RowMatrix);
    let (mut call, dtype) = (Call::on(&x)?, x.dtype);
    let (x, y) = (call.input(x, rows)?, call.output(out.view()?, rows)?);
    let indices =
        call.input(View::read_any(indices.name, indices.object)?, Layout::PackedMatrix)?;
    let weights = call.input(weights.view()?.widened(dtype)?, rows)?;
    let layers = [
        layer(&mut call, [gate_up, gate_up_order, gate_up_format, gate_up_packing, gate_up_bias])?,
        layer(&mut call, [down, down_order, down_format, down_packing, down_bias])?,
    ];
    let mut block = Experts::new(x, indices, weights, layers, y);
    let (activation, limit, alpha) = (
        quantize::activation(&activation)?,
        limit.get::<Option<f32>>()?,
        alpha.get::<Option<f32>>()?,
    );
    update(&mut block, |it| {
        let it = it.activation(activation).interleaved(interleaved);
        alpha.into_iter().fold(limit.into_iter().fold(it, Experts::limit), Experts::alpha)
    });
    call.run(|device| block.plan(device))
}

/// Its format is empty unless it is packed.
fn layer<'py>(
    call: &mut Call<'py>,
    [matrices, order, format, numbers, bias]: [Argument<'py>; 5],
) -> PyResult<ExpertLayer<'static>> {
    let mut layer = match format.get()? {
        "" => ExpertLayer::new(call.input(matrices.view()?, Layout::Strided)?),
        format => {
            let [group, n, k] = numbers.get()?;
            let order = order.is_given().then(|| call.input(order.view()?, Layout::Packed));
            let matrices = call.input(matrices.view()?, Layout::Packed)?;
            ExpertLayer::packed(matrices, packing(format, group, [n, k])?, order.transpose()?)
        }
    };
    lend!(call.input(Ok) => layer.bias(bias, Layout::Packed));
    Ok(layer)
}
