//! Quantised weights on the CPU, between the package's `Quantized` and the library's.

use std::{ptr, slice};

use ferrotile::{DataType, Element, Packing, Quantized, Tensor, TensorDesc, WeightFormat};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};

use crate::torch::Torch;
use crate::view::View;
use crate::{exception, threads};

const FORMATS: [(&str, WeightFormat); 5] = [
    ("int4", WeightFormat::Int4),
    ("mxfp4", WeightFormat::Mxfp4),
    ("nvfp4", WeightFormat::Nvfp4),
    ("fp8", WeightFormat::Fp8),
    ("mxfp8", WeightFormat::Mxfp8),
];

/// The format with this `name`.
pub(crate) fn format(name: &str) -> PyResult<WeightFormat> {
    FORMATS.iter().find(|it| it.0 == name).map(|it| it.1).ok_or_else(|| {
        let names = FORMATS.map(|it| it.0);
        PyValueError::new_err(format!("format is {name:?}, but must be one of {names:?}"))
    })
}

pub(crate) fn packing(name: &str, group: usize, size: [usize; 2]) -> PyResult<Packing> {
    Packing::new(format(name)?, group, size).map_err(exception)
}

/// A tensor's elements, in order and on the CPU. They are copied only if they are not so already.
pub(crate) struct Held<'py>(View<'py>);

impl<'py> Held<'py> {
    pub(crate) fn new(name: &'static str, tensor: Bound<'py, PyAny>) -> PyResult<Self> {
        let mut tensor = View::read(name, tensor)?.object;
        for method in ["cpu", "resolve_neg", "contiguous"] {
            tensor = tensor.call_method0(method)?;
        }
        View::read(name, tensor).map(Self)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        let len = self.0.dims.iter().product::<usize>() * self.0.dtype.bits().div_ceil(8) as usize;
        if len == 0 {
            return &[];
        }
        // SAFETY: the view holds a contiguous CPU tensor, whose storage it has checked.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.0.address), len) }
    }

    fn tensor(&self) -> PyResult<Tensor<'_>> {
        let desc = TensorDesc::packed(self.0.dtype, &self.0.dims);
        desc.and_then(|desc| Tensor::from_slice_as(self.bytes(), desc)).map_err(exception)
    }

    fn to_vec<T: Element>(&self) -> PyResult<Vec<T>> {
        let (View { name, dtype, .. }, wanted) = (&self.0, T::DTYPE);
        if *dtype != wanted {
            return Err(PyValueError::new_err(format!("{name} is {dtype}, but must be {wanted}")));
        }
        Ok(bytemuck::pod_collect_to_vec(self.bytes()))
    }
}

/// A new CPU tensor of those `elements`, which are u8, s32 or f32.
pub(crate) fn tensor<'py, T: Element>(
    py: Python<'py>,
    elements: &[T],
    dims: &[usize],
) -> PyResult<Bound<'py, PyAny>> {
    assert_eq!(elements.len(), dims.iter().product::<usize>());
    let dtype = match T::DTYPE {
        DataType::U8 => "uint8",
        DataType::S32 => "int32",
        _ => "float32",
    };
    let torch = Torch::get(py)?;
    let options = [("dtype", torch.find(py, dtype)?)].into_py_dict(py)?;
    options.set_item("device", "cpu")?;
    let empty = torch.find(py, "empty")?.bind(py).call((dims,), Some(&options))?;
    let view = View::read("a new tensor", empty)?;
    if !elements.is_empty() {
        let to = ptr::with_exposed_provenance_mut::<T>(view.address);
        // SAFETY: it has room for them, and nothing else has it yet.
        unsafe { to.copy_from_nonoverlapping(elements.as_ptr(), elements.len()) };
    }
    Ok(view.object)
}

/// The library's copy of the package's `plain`.
pub(crate) fn from_python(plain: &Bound<'_, PyAny>) -> PyResult<Quantized> {
    fn field<T: Element>(plain: &Bound<'_, PyAny>, name: &'static str) -> PyResult<Option<Vec<T>>> {
        let tensor = plain.getattr(name)?;
        (!tensor.is_none()).then(|| Held::new(name, tensor)?.to_vec()).transpose()
    }
    let shape = match *plain.getattr("shape")?.extract::<Vec<usize>>()? {
        [n, k] => [1, n, k],
        [matrices, n, k] => [matrices, n, k],
        ref dims => {
            return Err(PyValueError::new_err(format!(
                "shape is {dims:?}, but must be [N, K] or [G, N, K]"
            )));
        }
    };
    Ok(Quantized {
        format: format(plain.getattr("format")?.extract()?)?,
        shape,
        group: plain.getattr("group")?.extract()?,
        codes: field(plain, "codes")?.unwrap_or_default(),
        scales: field(plain, "scales")?.unwrap_or_default(),
        zeros: field(plain, "zeros")?,
        factors: field(plain, "factors")?,
        order: field(plain, "order")?,
    })
}

/// The fields of the package's copy of `plain`, in order. Unless it `is_stacked`, it has one matrix and no
/// dimension for that.
pub(crate) fn to_python<'py>(
    py: Python<'py>,
    plain: &Quantized,
    is_stacked: bool,
) -> PyResult<Bound<'py, PyTuple>> {
    let Quantized { format, shape, group, codes, scales, zeros, factors, order } = plain;
    let (first, k) = (usize::from(!is_stacked), shape[2]);
    let rows = |width: usize| [&shape[first..2], &[width]].concat();
    let groups = rows(k.div_ceil(*group));
    let fields = (
        FORMATS.iter().find(|it| it.1 == *format).map(|it| it.0),
        PyTuple::new(py, &shape[first..])?,
        group,
        tensor(py, codes, &rows((k * format.bits() as usize).div_ceil(8)))?,
        tensor(py, scales, &groups)?,
        zeros.as_ref().map(|zeros| tensor(py, zeros, &groups)).transpose()?,
        factors.as_ref().map(|factors| tensor(py, factors, &shape[first..2])).transpose()?,
        order.as_ref().map(|order| tensor(py, order, &[k])).transpose()?,
    );
    fields.into_pyobject(py)
}

/// The fields of the plain form of a `weight` of floats.
#[pyfunction]
pub(crate) fn quantize_weight<'py>(
    weight: Bound<'py, PyAny>,
    name: &str,
    group: Option<isize>,
) -> PyResult<Bound<'py, PyTuple>> {
    let (py, format) = (weight.py(), format(name)?);
    let length = |group| {
        usize::try_from(group)
            .map_err(|_| PyValueError::new_err(format!("group is {group}, but must be positive")))
    };
    let (group, held) = (group.map(length).transpose()?, Held::new("weight", weight)?);
    let weight = held.tensor()?;
    let plain = threads::run(py, || Quantized::from_values(weight, format, group))?;
    to_python(py, &plain.map_err(exception)?, held.0.dims.len() == 3)
}

/// The packed bytes of `plain`, as `[G, bytes]`.
#[pyfunction]
pub(crate) fn pack<'py>(plain: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let (py, plain) = (plain.py(), from_python(plain)?);
    let matrices = plain.shape[0];
    let (packing, bytes) = threads::run(py, move || plain.pack())?.map_err(exception)?;
    tensor(py, &bytes, &[matrices, packing.bytes()])
}

/// The fields of the plain form of `data`.
#[pyfunction]
pub(crate) fn unpack<'py>(
    data: Bound<'py, PyAny>,
    format: &str,
    group: usize,
    size: [usize; 2],
) -> PyResult<Bound<'py, PyTuple>> {
    let (py, packing, data) = (data.py(), packing(format, group, size)?, Held::new("data", data)?);
    let (bytes, dims) = (data.bytes(), &data.0.dims);
    let mut plain = threads::run(py, || Quantized::unpack(packing, bytes))?.map_err(exception)?;
    if let [matrices, 0] = **dims {
        plain.shape[0] = matrices;
    }
    to_python(py, &plain, dims.len() > 1)
}
