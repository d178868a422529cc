//! Reads tensors through PyTorch's stable C interface, which is far cheaper than their attributes.

use std::ops::Deref;
use std::{array, fmt, slice};

use libloading::Library;
use pyo3::exceptions::{PyImportError, PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyType;
use pyo3::{ffi, intern};

/// Takes an `at::Tensor`, which is one pointer, and a place for the answer. Returns 0 on success.
type Getter = unsafe extern "C" fn(*const usize, *mut u64) -> i32;

/// Each is `aoti_torch_get_` and this.
const GETTERS: [&str; 9] = [
    "dtype",
    "storage_size",
    "storage_offset",
    "data_ptr",
    "dim",
    "sizes",
    "strides",
    "device_type",
    "device_index",
];

pub(crate) struct Shim {
    tensor_type: Py<PyType>,
    getters: Vec<Getter>,
    _library: Library,
}

/// PyTorch's numbers for a kind of device, and for one of that kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeviceKey([usize; 2]);

/// Where a tensor's elements are.
pub(crate) struct Memory {
    /// PyTorch's number for their type.
    pub(crate) dtype: usize,
    pub(crate) device: DeviceKey,
    pub(crate) address: usize,
    pub(crate) dims: Axes,
    pub(crate) strides: Axes,
    /// The elements before the first in its storage.
    pub(crate) offset: usize,
    pub(crate) storage_bytes: usize,
}

/// A number for each dimension. The usual few are held in place, since every call reads them.
#[derive(Clone)]
pub(crate) enum Axes {
    Few([usize; 4], usize),
    Many(Vec<usize>),
}

impl Axes {
    pub(crate) fn new(numbers: &[usize]) -> Self {
        match numbers.len() {
            len @ ..=4 => Self::Few(array::from_fn(|at| numbers.get(at).map_or(0, |&it| it)), len),
            _ => Self::Many(numbers.to_vec()),
        }
    }
}

impl Deref for Axes {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        match self {
            Self::Few(numbers, len) => &numbers[..*len],
            Self::Many(numbers) => numbers,
        }
    }
}

impl fmt::Debug for Axes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl Shim {
    pub(crate) fn load(torch: &Bound<'_, PyModule>) -> PyResult<Self> {
        let missing = |error: libloading::Error| PyImportError::new_err(error.to_string());
        let path: std::path::PathBuf = torch.getattr("_C")?.getattr("__file__")?.extract()?;
        // SAFETY: the library is loaded already, so no initialiser runs.
        let library = unsafe { Library::new(path) }.map_err(missing)?;
        let getters = GETTERS.iter().map(|name| {
            // SAFETY: each has that signature, but for an answer of at most 8 bytes.
            unsafe { library.get(format!("aoti_torch_get_{name}").as_bytes()) }.map(|get| *get)
        });
        Ok(Self {
            tensor_type: torch.getattr("Tensor")?.extract()?,
            getters: getters.collect::<Result<_, _>>().map_err(missing)?,
            _library: library,
        })
    }

    pub(crate) fn read(&self, name: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Memory> {
        // SAFETY: both are types.
        if unsafe { ffi::PyType_IsSubtype(tensor.get_type_ptr(), self.tensor_type.as_ptr().cast()) }
            == 0
        {
            return Err(PyTypeError::new_err(format!("{name} is not a tensor")));
        }
        let handle: usize = tensor.getattr(intern!(tensor.py(), "_cdata"))?.extract()?;
        let mut answers = [0; GETTERS.len()];
        for (get, answer) in self.getters.iter().zip(&mut answers) {
            // SAFETY: `tensor` keeps what the handle points to alive.
            if unsafe { get(&raw const handle, answer) } != 0 {
                return Err(PyRuntimeError::new_err(format!(
                    "{name} has no storage with strides: pass a dense tensor"
                )));
            }
        }
        let [dtype, storage_bytes, offset, address, rank, dims, strides, kind, index] =
            answers.map(|answer| answer as usize);
        let list = |start: usize| match rank {
            0 => Axes::new(&[]),
            // SAFETY: PyTorch lends that many numbers, none negative, until the tensor changes.
            _ => Axes::new(unsafe {
                slice::from_raw_parts(std::ptr::with_exposed_provenance(start), rank)
            }),
        };
        let (device, dims, strides) = (DeviceKey([kind, index]), list(dims), list(strides));
        Ok(Memory { dtype, device, address, dims, strides, offset, storage_bytes })
    }
}
