//! The backward passes. A gradient that is not wanted is None.

use ferrotile::{ActMulBackward, NormBackward};
use pyo3::prelude::*;

use super::quantize::activation;
use crate::arguments::{Arguments, named};
use crate::call::{Call, lend};
use crate::view::{Layout, View};

#[pyfunction]
pub(crate) fn norm_backward(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => input, gradient, residual, dsum, weight, input_bias, mean, inv_std);
    named!(args => dinput, dresidual, dweight, dbias, dinput_bias);
    named!(args => value axes, eps, rms, weight_offset, round_residual, round_before_weight);
    let x = input.view()?;
    let (mut call, dtype) = (Call::on(&x)?, x.dtype);
    let split = x.dims.len().saturating_sub(axes);
    if x.dims[split..].contains(&0) {
        return Ok(());
    }
    let (rows, row) = (Layout::Rows(split), Layout::Rows(0));
    let mut pass = NormBackward::new(call.input(x, rows)?, call.input(gradient.view()?, rows)?)
        .eps(eps)
        .rms(rms)
        .weight_offset(weight_offset)
        .round_residual(round_residual)
        .round_before_weight(round_before_weight);
    lend!(call.input(|view| View::widened(view, dtype)) => pass
        .residual(residual, rows).dsum(dsum, rows)
        .weight(weight, row).x_bias(input_bias, row)
        .mean(mean, rows).inv_std(inv_std, rows));
    lend!(call.output(Ok) => pass
        .dx(dinput, rows).dresidual(dresidual, rows)
        .dweight(dweight, row).dbias(dbias, row).dx_bias(dinput_bias, row));
    call.run(|device| pass.plan(device))
}

#[pyfunction]
pub(crate) fn act_mul_backward(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => gate, up, gradient, dgate, dup, act);
    let (gate, rows) = (gate.view()?, Layout::LastRun);
    let mut call = Call::on(&gate)?;
    let (gate, up) = (call.input(gate, rows)?, call.input(up.view()?, rows)?);
    let dy = call.input(gradient.view()?, rows)?;
    let mut pass = ActMulBackward::new(gate, up, dy).activation(activation(&act)?);
    lend!(call.output(Ok) => pass.dgate(dgate, rows).dup(dup, rows));
    call.run(|device| pass.plan(device))
}
