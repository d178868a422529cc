//! The backward passes. The Python side allocates the gradients that are wanted.

use ferrotile::{ActMulBackward, NormBackward, Tensor, TensorMut};
use pyo3::prelude::*;

use crate::call::Call;
use crate::quantize::activation;
use crate::view::{Layout, View};

type Object<'py> = Bound<'py, PyAny>;
type Builder = NormBackward<'static>;
type SetInput = fn(Builder, Tensor<'static>) -> Builder;

/// The optional inputs, in the order in which they come.
const INPUTS: [(&str, SetInput); 6] = [
    ("residual", Builder::residual),
    ("the residual's gradient", Builder::dsum),
    ("weight", Builder::weight),
    ("input_bias", Builder::x_bias),
    ("mean", Builder::mean),
    ("inv_std", Builder::inv_std),
];

const OUTPUTS: [fn(Builder, TensorMut<'static>) -> Builder; 5] =
    [Builder::dx, Builder::dresidual, Builder::dweight, Builder::dbias, Builder::dx_bias];

/// The options are axes, eps, rms, weight_offset, round_residual and round_before_weight.
#[pyfunction]
pub(crate) fn norm_backward<'py>(
    x: Object<'py>,
    dy: Object<'py>,
    inputs: [Option<Object<'py>>; INPUTS.len()],
    outputs: [Option<Object<'py>>; OUTPUTS.len()],
    options: (usize, f32, bool, f32, bool, bool),
) -> PyResult<()> {
    let (axes, eps, rms, weight_offset, round_residual, round_before_weight) = options;
    let x = View::read("input", x)?;
    let (mut call, dtype, split) = (Call::on(&x)?, x.dtype, x.dims.len().saturating_sub(axes));
    if x.dims[split..].contains(&0) {
        return Ok(());
    }
    let layouts = [Layout::Rows(split), Layout::Rows(0), Layout::Rows(split)];
    let dy = call.input(call.view("the gradient", dy)?, Layout::Rows(split))?;
    let mut pass = NormBackward::new(call.input(x, Layout::Rows(split))?, dy);
    for (at, ((name, set), object)) in INPUTS.into_iter().zip(inputs).enumerate() {
        let Some(object) = object else { continue };
        pass = set(pass, call.input(call.view(name, object)?.widened(dtype)?, layouts[at / 2])?);
    }
    for (at, (set, object)) in OUTPUTS.into_iter().zip(outputs).enumerate() {
        let Some(object) = object else { continue };
        pass = set(pass, call.output(&call.view("a gradient", object)?, layouts[at.min(2) / 2])?);
    }
    let pass = pass.eps(eps).rms(rms).weight_offset(weight_offset).round_residual(round_residual);
    call.run(|device| pass.round_before_weight(round_before_weight).plan(device))
}

#[pyfunction]
pub(crate) fn act_mul_backward<'py>(
    inputs: [Object<'py>; 3],
    outputs: [Option<Object<'py>>; 2],
    act: &str,
) -> PyResult<()> {
    let [gate, up, dy] = inputs;
    let gate = View::read("gate", gate)?;
    let mut call = Call::on(&gate)?;
    let up = call.input(call.view("up", up)?, Layout::LastRun)?;
    let dy = call.input(call.view("the gradient", dy)?, Layout::LastRun)?;
    let mut pass = ActMulBackward::new(call.input(gate, Layout::LastRun)?, up, dy);
    for (set, object) in [ActMulBackward::dgate, ActMulBackward::dup].into_iter().zip(outputs) {
        let Some(object) = object else { continue };
        pass = set(pass, call.output(&call.view("a gradient", object)?, Layout::LastRun)?);
    }
    let pass = pass.activation(activation(act)?);
    call.run(|device| pass.plan(device))
}
