//! The library's layouts of checkpoints. A part crosses as its name, type, shape and bytes.

use ferrotile::DataType;
use ferrotile::checkpoint::{self, Part};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::weights::{self, Held};
use crate::{exception, threads};

type Crossing<'py> = (String, String, Vec<usize>, Bound<'py, PyAny>);

#[pyclass(frozen, eq)]
#[derive(PartialEq)]
pub(crate) struct Layout(checkpoint::Layout);

#[pymethods]
impl Layout {
    #[new]
    fn new(config: &str) -> PyResult<Self> {
        checkpoint::Layout::new(config).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn of(format: &str, group: Option<isize>, zeros: bool, order: bool) -> PyResult<Self> {
        let length = |group| {
            if group == -1 { Ok(checkpoint::Layout::WHOLE) } else { usize::try_from(group) }
        };
        let layout =
            checkpoint::Layout::of(weights::format(format)?, group.map(length).transpose()?);
        layout.and_then(|it| it.with(zeros, order)).map(Self).map_err(exception)
    }

    fn parts(&self) -> Vec<&'static str> {
        self.0.parts()
    }

    fn separator(&self) -> char {
        self.0.separator()
    }

    fn config(&self, ignore: Vec<String>) -> PyResult<String> {
        self.0.config(&Vec::from_iter(ignore.iter().map(String::as_str)), &[]).map_err(exception)
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        given: Vec<Crossing<'py>>,
        is_stacked: bool,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let held = given.iter().map(|part| Held::new("a part", part.3.clone()));
        let held = held.collect::<PyResult<Vec<_>>>()?;
        let mut parts = Vec::new();
        for ((name, dtype, dims, _), held) in given.iter().zip(&held) {
            parts.push(Part::new(name, data_type(name, dtype)?, dims, held.bytes()));
        }
        let plain = threads::run(py, || self.0.read(&parts))?.map_err(exception)?;
        weights::to_python(py, &plain, is_stacked)
    }

    fn write<'py>(&self, plain: &Bound<'py, PyAny>, float: &str) -> PyResult<Vec<Crossing<'py>>> {
        let (py, plain, float) =
            (plain.py(), weights::from_python(plain)?, data_type("dtype", float)?);
        let parts = py.detach(|| self.0.write(&plain, float)).map_err(exception)?;
        let crossing = |Part { name, dtype, dims, bytes }| {
            Ok((name.into(), dtype.to_string(), dims, weights::tensor(py, &bytes, &[bytes.len()])?))
        };
        parts.into_iter().map(crossing).collect()
    }
}

fn data_type(name: &str, text: &str) -> PyResult<DataType> {
    text.parse().map_err(|error| PyValueError::new_err(format!("{name}: {error}")))
}
