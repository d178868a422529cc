//! The matrix product.

use ferrotile::{Gemm, Tensor};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::Call;
use crate::view::{Layout, View};

type Object<'py> = Bound<'py, PyAny>;
type Setter = fn(Gemm<'static>, Tensor<'static>) -> Gemm<'static>;

/// The optional tensors, in the order in which they come.
const OPTIONAL: [(&str, Layout, Setter); 7] = [
    ("bias", Layout::Packed, Gemm::bias),
    ("a_scale", Layout::Rows(0), Gemm::a_scale),
    ("b_scale", Layout::Packed, Gemm::b_scale),
    ("residual", Layout::RowMatrix, Gemm::residual),
    ("a_block_scale", Layout::Matrix, Gemm::a_block_scale),
    ("b_block_scale", Layout::Strided, Gemm::b_block_scale),
    ("ends", Layout::Packed, Gemm::group_ends),
];

#[pyfunction]
pub(crate) fn gemm<'py>(
    a: Object<'py>,
    b: Object<'py>,
    c: Object<'py>,
    optional: [Option<Object<'py>>; OPTIONAL.len()],
    transpose_b: bool,
    scheduler: Option<&str>,
    fast_accum: bool,
) -> PyResult<()> {
    let a = View::read("a", a)?;
    let (mut call, rows) = (Call::on(&a)?, a.dims[..a.dims.len().saturating_sub(1)].to_vec());
    let b = call.input(call.view("b", b)?, Layout::Strided)?;
    let c = call.output(&call.view("the result", c)?, Layout::Matrix)?;
    let mut gemm = Gemm::new(call.input(a, Layout::Matrix)?, b, c).transpose_b(transpose_b);
    gemm = gemm.fast_accum(fast_accum);
    for ((name, layout, set), object) in OPTIONAL.into_iter().zip(optional) {
        let Some(object) = object else { continue };
        let view = call.view(name, object)?;
        check_rows(&view, &rows)?;
        gemm = set(gemm, call.input(view, layout)?);
    }
    if let Some(name) = scheduler {
        let unknown = |error| PyValueError::new_err(format!("scheduler is {name:?}: {error}"));
        gemm = gemm.scheduler(name.parse().map_err(unknown)?);
    }
    call.run(|device| gemm.plan(device))
}

/// Checks the leading dimensions of what goes with `a`, which are lost when they are folded.
fn check_rows(View { name, dims, .. }: &View<'_>, rows: &[usize]) -> PyResult<()> {
    let has_rows = dims.split_last().is_some_and(|(_, leading)| leading == rows);
    let rule = match *name {
        "a_scale"
            if dims == rows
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
