//! Quantising, the gated activations, and the ways back from codes.

use ferrotile::{ActMul, Activation, Block, ConvertFp8, Dequantize, Quantize, ScaleRule};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::Call;
use crate::view::{Layout, View};

type Object<'py> = Bound<'py, PyAny>;

/// A block's rows and columns, where 0 stands for all of them.
fn block(sides: [usize; 2]) -> Block {
    match sides {
        [0, 0] => Block::Tensor,
        [1, 0] => Block::Row,
        [rows, columns] => Block::Tile(rows, columns),
    }
}

/// The choice that `name` stands for, as the argument `what`.
fn choose<T: Copy>(what: &str, name: &str, choices: [(&str, T); 3]) -> PyResult<T> {
    let found = choices.iter().find(|(known, _)| *known == name).map(|&(_, choice)| choice);
    let names = choices.map(|(known, _)| known);
    found.ok_or_else(|| {
        PyValueError::new_err(format!("{what} is {name:?}, but must be one of {names:?}"))
    })
}

pub(crate) fn scale_rule(name: &str) -> PyResult<ScaleRule> {
    let rules =
        [("floor", ScaleRule::Floor), ("round_up", ScaleRule::RoundUp), ("even", ScaleRule::Even)];
    choose("scale_rule", name, rules)
}

pub(crate) fn activation(name: &str) -> PyResult<Activation> {
    let all = [
        ("silu", Activation::Silu),
        ("gelu", Activation::Gelu),
        ("gelu_tanh", Activation::GeluTanh),
    ];
    choose("act", name, all)
}

/// Quantises `x`, or applies `act` to it and multiplies by `up`, or both.
#[pyfunction]
pub(crate) fn quantize<'py>(
    inputs: (Object<'py>, Option<Object<'py>>, Option<Object<'py>>),
    outputs: (Object<'py>, Option<Object<'py>>),
    options: (Object<'py>, [usize; 2], Object<'py>, Option<f32>),
) -> PyResult<()> {
    let ((x, up, static_scale), (y, scale_out), (act, sides, rule, max)) =
        (inputs, outputs, options);
    let x = View::read(if up.is_some() { "gate" } else { "x" }, x)?;
    let mut call = Call::on(&x)?;
    let y = call.output(&call.view("the result", y)?, Layout::LastRun)?;
    let x = call.input(x, Layout::LastRun)?;
    let static_scale = call.optional("static_scale", static_scale, Layout::Strided)?;
    let scale_out = scale_out.map(|scale| call.view("scale_out", scale)).transpose()?;
    let scale_out = scale_out.map(|scale| call.output(&scale, Layout::Strided)).transpose()?;
    macro_rules! run {
        ($builder:expr) => {{
            let mut builder = $builder.block(block(sides)).scale_rule(scale_rule(rule.extract()?)?);
            if let Some(scale) = static_scale {
                builder = builder.static_scale(scale);
            }
            if let Some(scale) = scale_out {
                builder = builder.scale_out(scale);
            }
            if let Some(max) = max {
                builder = builder.quant_max(max);
            }
            call.run(|device| builder.plan(device))
        }};
    }
    match call.optional("up", up, Layout::LastRun)? {
        Some(up) => run!(ActMul::new(x, up, y).activation(activation(act.extract()?)?)),
        None => run!(Quantize::new(x, y)),
    }
}

#[pyfunction]
pub(crate) fn dequantize<'py>(
    codes: Object<'py>,
    scale: Object<'py>,
    y: Object<'py>,
    sides: [usize; 2],
) -> PyResult<()> {
    let codes = View::read("codes", codes)?;
    let mut call = Call::on(&codes)?;
    let y = call.output(&call.view("the result", y)?, Layout::LastRun)?;
    let scale = call.input(call.view("scale", scale)?, Layout::Strided)?;
    let dequantize = Dequantize::new(call.input(codes, Layout::LastRun)?, scale, y);
    call.run(|device| dequantize.block(block(sides)).plan(device))
}

#[pyfunction]
pub(crate) fn convert_fp8<'py>(
    codes: Object<'py>,
    scale: Object<'py>,
    new_codes: Object<'py>,
    new_scale: Object<'py>,
) -> PyResult<()> {
    let codes = View::read("codes", codes)?;
    let mut call = Call::on(&codes)?;
    let from = (
        call.input(codes, Layout::LastRun)?,
        call.input(call.view("scale", scale)?, Layout::Strided)?,
    );
    let to = (
        call.output(&call.view("the result", new_codes)?, Layout::LastRun)?,
        call.output(&call.view("its scale", new_scale)?, Layout::Strided)?,
    );
    call.run(|device| ConvertFp8::new(from, to).plan(device))
}
