//! Matrix products, and packed weights as floats.

use ferrotile::{Gemm, PackedGemm, Widen};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arguments::{Arguments, named};
use crate::call::{Call, lend};
use crate::view::{Layout, View};
use crate::weights::packing;

#[pyfunction]
pub(crate) fn gemm(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => a, b, out, bias, a_scale, b_scale, residual, a_block_scale, b_block_scale);
    named!(args => ends, scheduler);
    named!(args => value transpose_b, fast_accum);
    let a = a.view()?;
    let (mut call, dims) = (Call::on(&a)?, a.dims.clone());
    let checked = |view| check_rows(&view, &dims[..dims.len().saturating_sub(1)]).map(|()| view);
    let (a, b) = (call.input(a, Layout::Matrix)?, call.input(b.view()?, Layout::Strided)?);
    let c = call.output(out.view()?, Layout::Matrix)?;
    let mut gemm = Gemm::new(a, b, c).transpose_b(transpose_b).fast_accum(fast_accum).split_k(true);
    lend!(call.input(checked) => gemm
        .bias(bias, Layout::Packed)
        .a_scale(a_scale, Layout::Rows(0))
        .b_scale(b_scale, Layout::Packed)
        .residual(residual, Layout::RowMatrix)
        .a_block_scale(a_block_scale, Layout::Matrix)
        .b_block_scale(b_block_scale, Layout::Strided)
        .group_ends(ends, Layout::Packed));
    if let Some(name) = scheduler.get::<Option<&str>>()? {
        let unknown = |error| PyValueError::new_err(format!("scheduler is {name:?}: {error}"));
        gemm = gemm.scheduler(name.parse().map_err(unknown)?);
    }
    call.run(|device| gemm.plan(device))
}

#[pyfunction]
pub(crate) fn packed_gemm(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => a, weights, out, order, bias, residual, ends);
    named!(args => value format, group, size);
    let (a, weights) = (a.view()?, weights.called("b").view()?);
    let (mut call, dims) = (Call::on(&a)?, a.dims.clone());
    let checked = |view| check_rows(&view, &dims[..dims.len().saturating_sub(1)]).map(|()| view);
    let (a, weights) = (call.input(a, Layout::Matrix)?, call.input(weights, Layout::Packed)?);
    let c = call.output(out.view()?, Layout::Matrix)?;
    let mut gemm = PackedGemm::new(a, weights, packing(format, group, size)?, c);
    lend!(call.input(checked) => gemm
        .order(order, Layout::Packed)
        .bias(bias, Layout::Packed)
        .residual(residual, Layout::RowMatrix)
        .group_ends(ends, Layout::Packed));
    call.run(|device| gemm.plan(device))
}

#[pyfunction]
pub(crate) fn widen(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => weights, out, order);
    named!(args => value format, group, size, first_row);
    let weights = weights.view()?;
    let mut call = Call::on(&weights)?;
    let (weights, out) =
        (call.input(weights, Layout::Packed)?, call.output(out.view()?, Layout::Packed)?);
    let mut widen = Widen::new(weights, packing(format, group, size)?, out).first_row(first_row);
    lend!(call.input(Ok) => widen.order(order, Layout::Packed));
    call.run(|device| widen.plan(device))
}

/// Checks the leading dimensions of what goes with `a`, which are lost when they are folded.
fn check_rows(View { name, dims, .. }: &View<'_>, rows: &[usize]) -> PyResult<()> {
    let has_rows = dims.split_last().is_some_and(|(_, leading)| leading == rows);
    let rule = match *name {
        "a_scale"
            if **dims == *rows
                || has_rows && dims.ends_with(&[1])
                || dims.iter().all(|&len| len == 1) =>
        {
            return Ok(());
        }
        "a_scale" => format!(
            "have shape {rows:?}, that with a 1 after it, or one element; scales for blocks go in a_block_scale"
        ),
        "residual" | "a_block_scale" if !has_rows => {
            format!("have a's leading dimensions, {rows:?}, and one more")
        }
        _ => return Ok(()),
    };
    Err(PyValueError::new_err(format!("{name} has shape {dims:?}, but must {rule}")))
}
