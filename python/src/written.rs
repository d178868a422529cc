//! The kernels that an application has written.

use ferrotile::internal::bindings::{Argument, Class, Function, Kernels};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::Call;
use crate::exception;
use crate::view::{Layout, View};

/// One `#[kernel]` function.
#[pyclass(frozen)]
pub(crate) struct Kernel(&'static Function);

/// Those of a `bundle`, whose code stays for as long as the process runs.
#[pyfunction]
pub(crate) fn load_kernels(bundle: &[u8]) -> PyResult<Vec<Kernel>> {
    let kernels = Kernels::new(bundle.to_vec().leak()).map_err(exception)?;
    Ok(kernels.functions.leak().iter().map(Kernel).collect())
}

#[pymethods]
impl Kernel {
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The name of each parameter that the caller gives, and its type in a schema.
    #[getter]
    fn parameters(&self) -> Vec<(&str, String)> {
        let given =
            self.0.parameters().iter().filter(|(_, declared)| declared.class != Class::Shared);
        let described = given.enumerate().map(|(at, &(name, declared))| {
            let optional = if declared.is_optional { "?" } else { "" };
            let sort = match declared.class {
                Class::F32 => "float".into(),
                Class::Bool => "bool".into(),
                class if class.is_scalar() => "SymInt".into(),
                class if class.is_written() => format!("Tensor(a{at}!){optional}"),
                _ => format!("Tensor{optional}"),
            };
            (name, sort)
        });
        described.collect()
    }

    /// Launches it, with a value for each of those.
    fn __call__<'py>(&self, values: Vec<Bound<'py, PyAny>>) -> PyResult<()> {
        let (mut values, mut call, mut arguments) = (values.into_iter(), None, Vec::new());
        for &(name, declared) in self.0.parameters() {
            if declared.class == Class::Shared {
                arguments.push(Argument::Word(0));
                continue;
            }
            let value =
                values.next().ok_or_else(|| PyValueError::new_err(format!("{name} is missing")))?;
            let py = value.py();
            let named = |error: PyErr| {
                PyErr::from_type(error.get_type(py), format!("{name}: {}", error.value(py)))
            };
            arguments.push(match declared.class {
                Class::F32 => value.extract::<f32>().map_err(named)?.into(),
                Class::I32 => value.extract::<i32>().map_err(named)?.into(),
                Class::U32 => value.extract::<u32>().map_err(named)?.into(),
                Class::I64 => value.extract::<i64>().map_err(named)?.into(),
                Class::U64 => value.extract::<u64>().map_err(named)?.into(),
                Class::Bool => value.extract::<bool>().map_err(named)?.into(),
                _ if declared.is_optional && value.is_none() => Argument::Missing,
                class => {
                    let view = View::read_any(name, value)?;
                    let call = match &mut call {
                        Some(call) => call,
                        none => none.insert(Call::on(&view)?),
                    };
                    match class.is_written() {
                        true => call.output(view, Layout::Exact)?.into(),
                        false => call.input(view, Layout::Exact)?.into(),
                    }
                }
            });
        }
        let function = self.0;
        // SAFETY: whoever loads a bundle trusts it, as one does a module. Each argument is of its parameter's sort.
        call.expect("a kernel has a tensor")
            .run(|device| unsafe { function.call(arguments) }.plan(device))
    }
}
