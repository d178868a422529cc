//! Quantising, the gated activations, and the ways back from codes.

use ferrotile::{ActMul, Activation, Block, ConvertFp8, Dequantize, Quantize, ScaleRule};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arguments::{Argument, Arguments, named};
use crate::call::{Call, lend};
use crate::view::Layout;

/// A block's rows and columns, where 0 stands for all of them.
fn block_of(sides: [usize; 2]) -> Block {
    match sides {
        [0, 0] => Block::Tensor,
        [1, 0] => Block::Row,
        [rows, columns] => Block::Tile(rows, columns),
    }
}

/// The choice that `argument` names.
pub(super) fn choose<T: Copy, const N: usize>(
    argument: &Argument<'_>,
    choices: [(&str, T); N],
) -> PyResult<T> {
    let (what, name) = (argument.name, argument.get::<&str>()?);
    let found = choices.iter().find(|(known, _)| *known == name).map(|&(_, choice)| choice);
    let names = choices.map(|(known, _)| known);
    found.ok_or_else(|| {
        PyValueError::new_err(format!("{what} is {name:?}, but must be one of {names:?}"))
    })
}

pub(super) fn rule(name: &Argument<'_>) -> PyResult<ScaleRule> {
    let rules =
        [("floor", ScaleRule::Floor), ("round_up", ScaleRule::RoundUp), ("even", ScaleRule::Even)];
    choose(name, rules)
}

pub(super) fn activation(name: &Argument<'_>) -> PyResult<Activation> {
    let all = [
        ("silu", Activation::Silu),
        ("gelu", Activation::Gelu),
        ("gelu_tanh", Activation::GeluTanh),
    ];
    choose(name, all)
}

#[pyfunction]
pub(crate) fn act_mul(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => gate, up, out, act);
    let (gate, rows) = (gate.view()?, Layout::LastRun);
    let mut call = Call::on(&gate)?;
    let (gate, up) = (call.input(gate, rows)?, call.input(up.view()?, rows)?);
    let pass = ActMul::new(gate, up, call.output(out.view()?, rows)?).activation(activation(&act)?);
    call.run(|device| pass.plan(device))
}

/// Quantises `x`, or with `up` the result of [`act_mul`].
#[pyfunction]
pub(crate) fn quantize(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => x, up, static_scale, out, scale, act, block, scale_rule, quant_max);
    let (x, rows) = (if up.is_given() { x.called("gate") } else { x }.view()?, Layout::LastRun);
    let mut call = Call::on(&x)?;
    let (x, out) = (call.input(x, rows)?, call.output(out.view()?, rows)?);
    let (block, scale_rule) = (block_of(block.get()?), rule(&scale_rule)?);
    let scale = scale.called("scale_out");
    macro_rules! run {
        ($pass:expr) => {{
            let mut pass = $pass.block(block).scale_rule(scale_rule);
            lend!(call.input(Ok) => pass.static_scale(static_scale, Layout::Strided));
            lend!(call.output(Ok) => pass.scale_out(scale, Layout::Strided));
            if let Some(max) = quant_max.get()? {
                pass = pass.quant_max(max);
            }
            call.run(|device| pass.plan(device))
        }};
    }
    if !up.is_given() {
        return run!(Quantize::new(x, out));
    }
    run!(ActMul::new(x, call.input(up.view()?, rows)?, out).activation(activation(&act)?))
}

#[pyfunction]
pub(crate) fn dequantize(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => codes, scale, out, block);
    let (codes, rows) = (codes.view()?, Layout::LastRun);
    let mut call = Call::on(&codes)?;
    let (codes, out) = (call.input(codes, rows)?, call.output(out.view()?, rows)?);
    let pass = Dequantize::new(codes, call.input(scale.view()?, Layout::Strided)?, out)
        .block(block_of(block.get()?));
    call.run(|device| pass.plan(device))
}

#[pyfunction]
pub(crate) fn convert_fp8(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => codes, scale, out, scale_out);
    let (codes, rows, any) = (codes.view()?, Layout::LastRun, Layout::Strided);
    let mut call = Call::on(&codes)?;
    let from = (call.input(codes, rows)?, call.input(scale.view()?, any)?);
    let to = (call.output(out.view()?, rows)?, call.output(scale_out.view()?, any)?);
    call.run(|device| ConvertFp8::new(from, to).plan(device))
}
