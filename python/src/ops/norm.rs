//! Layernorm and RMSNorm.

use ferrotile::Norm;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::quantize::rule;
use crate::arguments::{Arguments, named};
use crate::call::{Call, lend};
use crate::view::{Layout, View};

#[pyfunction]
pub(crate) fn norm(args: &Arguments<'_>) -> PyResult<()> {
    run(args, false)
}

#[pyfunction]
pub(crate) fn fused_norm(args: &Arguments<'_>) -> PyResult<()> {
    run(args, true)
}

fn run<'py>(args: &Arguments<'py>, is_fused: bool) -> PyResult<()> {
    named!(args => input, out, weight, bias);
    named!(args => value axes, eps, rms);
    let (x, y) = (input.view()?, out.view()?);
    let (mut call, dtype, dims) = (Call::on(&x)?, x.dtype, x.dims.clone());
    let split = dims.len().checked_sub(axes).ok_or_else(|| {
        PyValueError::new_err(format!("input of shape {dims:?} lacks {axes} dimensions"))
    })?;
    let (rows, row) = (Layout::Rows(split), Layout::Rows(0));
    let matrix = |view: View<'py>| view.shaped(&dims, "input's shape");
    let column = |view: View<'py>| view.shaped(&dims[split..], "normalized_shape")?.widened(dtype);
    // PyTorch takes rows of no elements. They have no statistics, which the library will say.
    let mut has_results = !dims[split..].contains(&0);

    // The library checks the shape of pairs of fp4.
    let y = if y.per_element() > 1 { y } else { matrix(y)? };
    let mut norm = Norm::new(call.input(x, rows)?, call.output(y, rows)?).eps(eps).rms(rms);
    lend!(call.input(column) => norm.weight(weight, row).bias(bias, row));
    if is_fused {
        named!(args => input_bias, residual, smooth_scale, static_scale, given_mean, given_inv_std);
        named!(args => residual_out, scale, mean, inv_std, scale_rule);
        named!(args => value quant_group, quant_max, weight_offset);
        named!(args => value round_residual, round_before_weight, welford, two_pass, fast_div);
        has_results |= scale.is_given() || mean.is_given() || inv_std.is_given();
        lend!(call.input(matrix) => norm.residual(residual, rows));
        lend!(call.input(column) => norm.x_bias(input_bias, row).smooth_scale(smooth_scale, row));
        lend!(call.output(matrix) => norm.residual_out(residual_out, rows));
        lend!(call.output(Ok) => norm
            .scale_out(scale, rows).mean_out(mean, rows).inv_std_out(inv_std, rows));
        let (mean, inv_std) = (given_mean.called("mean"), given_inv_std.called("inv_std"));
        lend!(call.input(Ok) => norm
            .static_scale(static_scale, Layout::Packed).mean(mean, rows).inv_std(inv_std, rows));
        if let Some(group) = quant_group {
            norm = norm.quant_group(group);
        }
        if let Some(max) = quant_max {
            norm = norm.quant_max(max);
        }
        let scale_rule = rule(&scale_rule)?;
        norm = norm
            .scale_rule(scale_rule)
            .weight_offset(weight_offset)
            .round_residual(round_residual)
            .round_before_weight(round_before_weight)
            .welford(welford)
            .two_pass(two_pass)
            .fast_div(fast_div);
    }
    if has_results { call.run(|device| norm.plan(device)) } else { Ok(()) }
}
