//! What is asked of PyTorch: its types, its devices, and whether a call needs its dispatcher.

use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError};

use ferrotile::{DataType, Device, DeviceId, Stream};
use pyo3::exceptions::{PyKeyError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::{MutexExt, PyOnceLock};
use pyo3::types::PyTuple;

use crate::arguments::Arguments;
use crate::shim::{DeviceKey, Shim};
use crate::view::View;
use crate::{emulator, exception, threads};

/// While one of these functions of `torch._C` is true, something has to see every operation.
const OBSERVERS: [&str; 6] = [
    "_are_functorch_transforms_active",
    "_autograd._profiler_enabled",
    "_is_any_autocast_enabled",
    "_is_torch_function_mode_enabled",
    "_is_tracing",
    "_len_torch_dispatch_stack",
];

/// Objects of the `torch` module, looked up once.
pub(crate) struct Torch {
    module: Py<PyModule>,
    pub(crate) shim: Shim,
    dtypes: Vec<(Py<PyAny>, DataType)>,
    /// Those that have been seen, by PyTorch's number for each.
    numbered: [OnceLock<DataType>; 256],
    pub(crate) int64: Py<PyAny>,
    plain_types: [Py<PyAny>; 2],
    /// None if this PyTorch lacks one, and then no call is plain.
    observers: Option<Vec<Py<PyAny>>>,
    forward_ad: Py<PyAny>,
    is_grad_enabled: Py<PyAny>,
    get_num_threads: Py<PyAny>,
    /// Each `torch.device` that has been used. They stay open, since captured graphs hold their
    /// kernels.
    places: Mutex<Vec<&'static Place>>,
}

/// An open device, under PyTorch's name for it.
pub(crate) struct Place {
    pub(crate) name: Py<PyAny>,
    pub(crate) key: DeviceKey,
    pub(crate) device: Device,
    /// On a GPU, the function from its index to its current stream, and that index.
    streams: Option<(Py<PyAny>, usize)>,
}

impl Torch {
    pub(crate) fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || Self::import(py))
    }

    fn import(py: Python<'_>) -> PyResult<Self> {
        let module = py.import("torch")?;
        let mut dtypes = Vec::new();
        for name in DTYPES {
            let dtype = name.parse().expect("the library knows PyTorch's names");
            dtypes.push((find(&module, name)?, dtype));
        }
        let observers = OBSERVERS.iter().map(|name| find(&module, &format!("_C.{name}")).ok());
        Ok(Self {
            shim: Shim::load(&module)?,
            dtypes,
            numbered: [const { OnceLock::new() }; _],
            int64: find(&module, "int64")?,
            plain_types: [find(&module, "Tensor")?, find(&module, "nn.Parameter")?],
            observers: observers.collect(),
            forward_ad: find(&module, "autograd.forward_ad")?,
            is_grad_enabled: find(&module, "is_grad_enabled")?,
            get_num_threads: find(&module, "get_num_threads")?,
            places: Mutex::default(),
            module: module.unbind(),
        })
    }

    pub(crate) fn find(&self, py: Python<'_>, path: &str) -> PyResult<Py<PyAny>> {
        find(self.module.bind(py), path)
    }

    /// The type of `tensor`, which has that `number`.
    pub(crate) fn dtype(
        &self,
        name: &str,
        tensor: &Bound<'_, PyAny>,
        number: usize,
    ) -> PyResult<DataType> {
        if let Some(&dtype) = self.numbered[number].get() {
            return Ok(dtype);
        }
        let dtype = tensor.getattr("dtype")?;
        let found = self.dtypes.iter().find(|(known, _)| known.is(&dtype)).ok_or_else(|| {
            PyValueError::new_err(format!("{name} is {dtype}, a type that ferrotile does not have"))
        })?;
        Ok(*self.numbered[number].get_or_init(|| found.1))
    }

    pub(crate) fn threads(&self, py: Python<'_>) -> PyResult<usize> {
        self.get_num_threads.bind(py).call0()?.extract()
    }

    /// The device that `view` is on, opened on first use.
    pub(crate) fn place(&self, view: &View<'_>) -> PyResult<&'static Place> {
        let mut places =
            self.places.lock_py_attached(view.object.py()).unwrap_or_else(PoisonError::into_inner);
        if let Some(place) = places.iter().find(|place| place.key == view.device) {
            return Ok(place);
        }
        let place = Box::leak(Box::new(self.open(&view.object.getattr("device")?, view.device)?));
        places.push(place);
        Ok(place)
    }

    fn gpu(&self, py: Python<'_>, index: usize) -> PyResult<DeviceId> {
        let is_rocm = !self.find(py, "version.hip")?.is_none(py);
        Ok(if is_rocm { DeviceId::Hip(index) } else { DeviceId::Cuda(index) })
    }

    #[cold]
    fn open(&self, name: &Bound<'_, PyAny>, key: DeviceKey) -> PyResult<Place> {
        let py = name.py();
        let (id, streams) = match name.getattr("type")?.extract::<String>()?.as_str() {
            "cpu" => {
                // Opening the CPU would make rayon's global pool, at a size of rayon's choosing.
                threads::pool(py)?;
                (DeviceId::Cpu, None)
            }
            "cuda" => {
                let index = name.getattr("index")?.extract()?;
                (
                    self.gpu(py, index)?,
                    Some((self.find(py, "_C._cuda_getCurrentRawStream")?, index)),
                )
            }
            _ => {
                return Err(PyValueError::new_err(format!(
                    "a tensor is on {name}, but ferrotile takes only CPU, CUDA and ROCm tensors"
                )));
            }
        };
        let device = Device::open(id).map_err(exception)?;
        Ok(Place { name: name.clone().unbind(), key, device, streams })
    }
}

impl Place {
    pub(crate) fn is_cpu(&self) -> bool {
        self.streams.is_none()
    }

    /// The calling thread's current stream on this GPU; none on the CPU.
    pub(crate) fn stream(&self, py: Python<'_>) -> PyResult<Option<Stream>> {
        let Some((current, index)) = &self.streams else { return Ok(None) };
        let handle = current.bind(py).call1((index,))?.extract()?;
        Ok(Some(Stream::from_raw(ptr::with_exposed_provenance_mut(handle))))
    }
}

const DTYPES: [&str; 14] = [
    "bfloat16",
    "float16",
    "float32",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "int8",
    "uint8",
    "int32",
    "float64",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
    "bool",
];

fn find(module: &Bound<'_, PyModule>, path: &str) -> PyResult<Py<PyAny>> {
    let root = module.clone().into_any();
    Ok(path.split('.').try_fold(root, |parent, name| parent.getattr(name))?.unbind())
}

/// Whether that GPU, or else what runs calls on CPU tensors, multiplies FNUZ fp8 and not OCP's. It
/// opens the GPU, and so fails for one that has no kernels.
#[pyfunction]
pub(crate) fn is_fnuz(py: Python<'_>, gpu: Option<usize>) -> PyResult<bool> {
    let native = match gpu {
        Some(index) => {
            Some(Device::open(Torch::get(py)?.gpu(py, index)?).map_err(exception)?.native_e4m3())
        }
        None => emulator::mirror(py)?.map(|mirror| mirror.device.native_e4m3()),
    };
    Ok(native == Some(DataType::F8E4M3Fnuz))
}

/// The ways to run an operation, as the package's `_dispatch/operation.py` numbers them.
const DISPATCHED: usize = 0;
const PLAIN: usize = 1;
const TRACKED: usize = 2;

/// Which way a call takes, whose tensors have these `names`. It skips the dispatcher where that
/// would only call the kernel, or first have autograd track it. Any but the first may be None.
#[pyfunction]
pub(crate) fn route(args: &Arguments<'_>, names: &Bound<'_, PyTuple>) -> PyResult<usize> {
    let py = args.py();
    let torch = Torch::get(py)?;
    let Some(observers) = &torch.observers else { return Ok(DISPATCHED) };
    for observer in observers {
        if observer.bind(py).call0()?.is_truthy()? {
            return Ok(DISPATCHED);
        }
    }
    if torch.forward_ad.bind(py).getattr(intern!(py, "_current_level"))?.extract::<i64>()? >= 0 {
        return Ok(DISPATCHED);
    }
    let (records_gradients, mut route) =
        (torch.is_grad_enabled.bind(py).call0()?.is_truthy()?, PLAIN);
    let mut first = None;
    for name in names.iter_borrowed() {
        let tensor = args.get_item(name)?.ok_or_else(|| PyKeyError::new_err(name.to_string()))?;
        if tensor.is_none() && first.is_some() {
            continue;
        }
        let class = tensor.get_type();
        if !torch.plain_types.iter().any(|plain| plain.is(&class))
            || tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()?
        {
            return Ok(DISPATCHED);
        }
        if records_gradients && tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()? {
            route = TRACKED;
        }
        first.get_or_insert(tensor);
    }
    let Some(first) = first else { return Ok(DISPATCHED) };
    let is = |flag| first.getattr(flag)?.is_truthy();
    let is_ours = (is(intern!(py, "is_cuda"))? || is(intern!(py, "is_cpu"))?)
        && !is(intern!(py, "is_nested"))?;
    Ok(if is_ours { route } else { DISPATCHED })
}
