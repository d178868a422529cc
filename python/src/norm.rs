//! Layernorm and RMSNorm. The three tuples are in the order of the operation's schema.

use ferrotile::{Norm, Tensor, TensorMut};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::Call;
use crate::quantize::scale_rule;
use crate::view::{Layout, View};

type Object<'py> = Bound<'py, PyAny>;
type Optional<'py> = Option<Object<'py>>;

/// input, weight, bias, input_bias, residual, smooth_scale, static_scale.
type Inputs<'py> = (
    Object<'py>,
    Optional<'py>,
    Optional<'py>,
    Optional<'py>,
    Optional<'py>,
    Optional<'py>,
    Optional<'py>,
);

/// out, residual_out, scale, mean, inv_std.
type Outputs<'py> = (Object<'py>, Optional<'py>, Optional<'py>, Optional<'py>, Optional<'py>);

/// axes, quant_group, eps, rms, weight_offset, quant_max, the switches of [`with_options`], and
/// scale_rule.
type Options<'py> =
    (usize, Option<usize>, f32, bool, f32, Option<f32>, bool, bool, bool, bool, bool, Object<'py>);

type Builder = Norm<'static>;
type SetInput = fn(Builder, Tensor<'static>) -> Builder;
type SetOutput = fn(Builder, TensorMut<'static>) -> Builder;

/// `given` has the mean and inv_std to use.
#[pyfunction]
#[pyo3(signature = (inputs, outputs, options, given=None))]
pub(crate) fn norm<'py>(
    inputs: Inputs<'py>,
    outputs: Outputs<'py>,
    options: Options<'py>,
    given: Option<(Optional<'py>, Optional<'py>)>,
) -> PyResult<()> {
    let (x, weight, bias, x_bias, residual, smooth_scale, static_scale) = inputs;
    let (y, residual_out, scale, mean, inv_std) = outputs;
    let x = View::read("input", x)?;
    let mut call = Call::on(&x)?;
    let (dtype, dims) = (x.dtype, x.dims.clone());
    let split = dims.len().checked_sub(options.0).ok_or_else(|| {
        PyValueError::new_err(format!("input of shape {dims:?} lacks {} dimensions", options.0))
    })?;
    let (rows, row) = (Layout::Rows(split), &dims[split..]);
    let matrix = |view: View<'py>| view.shaped(&dims, "input's shape");

    let y = call.view("out", y)?;
    // The library checks the shape of pairs of fp4.
    let y = if y.per_element() > 1 { y } else { matrix(y)? };
    let mut norm = Norm::new(call.input(x, rows)?, call.output(&y, rows)?);
    if let Some(residual) = residual {
        norm = norm.residual(call.input(matrix(call.view("residual", residual)?)?, rows)?);
    }
    if let Some(sum) = residual_out {
        let sum = matrix(call.view("residual_out", sum)?)?;
        norm = norm.residual_out(call.output(&sum, rows)?);
    }
    if let Some(scale) = static_scale {
        norm = norm.static_scale(call.input(call.view("static_scale", scale)?, Layout::Packed)?);
    }
    let columns: [(_, _, SetInput); 4] = [
        ("weight", weight, Norm::weight),
        ("bias", bias, Norm::bias),
        ("input_bias", x_bias, Norm::x_bias),
        ("smooth_scale", smooth_scale, Norm::smooth_scale),
    ];
    for (name, column, set) in columns {
        let Some(column) = column else { continue };
        let column = call.view(name, column)?.shaped(row, "normalized_shape")?;
        norm = set(norm, call.input(column.widened(dtype)?, Layout::Rows(0))?);
    }
    // PyTorch takes rows of no elements. They have no statistics, which the library will say.
    let mut has_results = !row.contains(&0);
    let per_row: [(_, _, SetOutput); 3] = [
        ("scale", scale, Norm::scale_out),
        ("mean", mean, Norm::mean_out),
        ("inv_std", inv_std, Norm::inv_std_out),
    ];
    for (name, values, set) in per_row {
        let Some(values) = values else { continue };
        norm = set(norm, call.output(&call.view(name, values)?, rows)?);
        has_results = true;
    }
    if let Some((mean, inv_std)) = given {
        if let Some(mean) = call.optional("mean", mean, rows)? {
            norm = norm.mean(mean);
        }
        if let Some(inv_std) = call.optional("inv_std", inv_std, rows)? {
            norm = norm.inv_std(inv_std);
        }
    }
    let norm = norm.scale_rule(scale_rule(options.11.extract()?)?);
    if has_results { call.run(|device| with_options(norm, options).plan(device)) } else { Ok(()) }
}

fn with_options(mut norm: Builder, options: Options<'_>) -> Builder {
    let (_, group, eps, rms, offset, max, round_sum, round_normal, welford, two_pass, fast_div, _) =
        options;
    if let Some(group) = group {
        norm = norm.quant_group(group);
    }
    if let Some(max) = max {
        norm = norm.quant_max(max);
    }
    norm.eps(eps)
        .rms(rms)
        .weight_offset(offset)
        .round_residual(round_sum)
        .round_before_weight(round_normal)
        .welford(welford)
        .two_pass(two_pass)
        .fast_div(fast_div)
}
