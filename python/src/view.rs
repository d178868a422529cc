//! A PyTorch tensor's layout, and how it folds into one that an operation takes.

use ferrotile::{DataType, TensorDesc};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;

use crate::exception;
use crate::shim::{Axes, DeviceKey, Memory};
use crate::torch::Torch;

/// The most dimensions that the library takes.
const MAX_RANK: usize = 8;

/// What an operation asks of a tensor.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// Its own shape and strides.
    Exact,
    /// Any strides. Past the limit on dimensions, they all fold into one.
    Strided,
    /// No gaps.
    Packed,
    /// The dimensions from this one on fold into a row with no gaps. Those before it keep their
    /// strides, or fold into one if there are too many.
    Rows(usize),
    /// The last dimension has no gaps, and none folds.
    LastRun,
    /// All dimensions but the last fold into one.
    Matrix,
    /// They do, and the last has no gaps.
    RowMatrix,
    /// They do, and there are no gaps at all.
    PackedMatrix,
}

/// A tensor whose elements are inside its storage.
pub(crate) struct View<'py> {
    pub(crate) object: Bound<'py, PyAny>,
    pub(crate) name: &'py str,
    pub(crate) dtype: DataType,
    pub(crate) dims: Axes,
    strides: Axes,
    pub(crate) address: usize,
    pub(crate) device: DeviceKey,
}

impl<'py> View<'py> {
    pub(crate) fn read(name: &'py str, object: Bound<'py, PyAny>) -> PyResult<Self> {
        Self::read_as(name, object, None)
    }

    /// The same, for int64 too, which only an application's kernels take as it is.
    pub(crate) fn read_any(name: &'py str, object: Bound<'py, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let is_long = object
            .getattr_opt(intern!(py, "dtype"))?
            .is_some_and(|it| Torch::get(py).is_ok_and(|torch| it.is(&torch.int64)));
        Self::read_as(name, object, is_long.then_some(DataType::S64))
    }

    /// Reads int32, or else int64 as a last dimension of two int32, and says which.
    pub(crate) fn read_integers(
        name: &'py str,
        object: Bound<'py, PyAny>,
    ) -> PyResult<(Self, bool)> {
        let view = Self::read_any(name, object)?;
        if view.dtype != DataType::S64 {
            return Ok((view, false));
        }
        let dims = Axes::new(&[&view.dims[..], &[2]].concat());
        let strides = Vec::from_iter(view.strides.iter().map(|stride| 2 * stride).chain([1]));
        Ok((Self { dtype: DataType::S32, dims, strides: Axes::Many(strides), ..view }, true))
    }

    /// The kernels read weights and tables of the input's type or f32, which holds the other 16-bit type.
    pub(crate) fn widened(self, input: DataType) -> PyResult<Self> {
        if self.dtype != input && matches!(self.dtype, DataType::F16 | DataType::Bf16) {
            return Self::read(self.name, self.object.call_method0("float")?);
        }
        Ok(self)
    }

    /// The same, with no check of its type if that is given.
    pub(crate) fn read_as(
        name: &'py str,
        object: Bound<'py, PyAny>,
        dtype: Option<DataType>,
    ) -> PyResult<Self> {
        let torch = Torch::get(object.py())?;
        let Memory { dtype: number, device, address, dims, strides, offset, storage_bytes } =
            torch.shim.read(name, &object)?;
        let dtype = dtype.map_or_else(|| torch.dtype(name, &object, number), Ok)?;
        let view = Self { object, name, dtype, dims, strides, address, device };
        view.check_storage(offset, storage_bytes)?;
        Ok(view)
    }

    /// A storage can be shrunk or freed under its views, which keep their shapes.
    fn check_storage(&self, first: usize, held: usize) -> PyResult<()> {
        if self.dims.contains(&0) {
            return Ok(());
        }
        let last =
            self.dims.iter().zip(&*self.strides).fold(first, |at, (len, &stride)| {
                at.saturating_add((len - 1).saturating_mul(stride))
            });
        let needed = last.saturating_add(1).saturating_mul(self.element_bytes());
        if needed <= held {
            return Ok(());
        }
        Err(PyValueError::new_err(format!(
            "{} needs {needed} bytes of storage, but has {held}: its storage was freed or shrunk",
            self.name
        )))
    }

    /// The size of what PyTorch counts as an element.
    fn element_bytes(&self) -> usize {
        self.dtype.bits().div_ceil(8) as usize
    }

    /// The values in such an element.
    pub(crate) fn per_element(&self) -> usize {
        if self.dtype.bits() == 4 { 2 } else { 1 }
    }

    /// This view, if its shape is `dims`, which is that of `model`.
    pub(crate) fn shaped(self, dims: &[usize], model: &str) -> PyResult<Self> {
        if *self.dims == *dims {
            return Ok(self);
        }
        Err(PyValueError::new_err(format!(
            "{} has shape {:?}, but {model} is {dims:?}",
            self.name, self.dims
        )))
    }

    /// The descriptor of this memory in `layout`, if it has one.
    pub(crate) fn describe(&self, layout: Layout) -> PyResult<Option<TensorDesc>> {
        let (dtype, rank) = (self.dtype, self.dims.len());
        if !self.address.is_multiple_of(self.element_bytes()) {
            return Ok(None);
        }
        let desc = match layout {
            Layout::Exact if dtype.bits() == 4 && rank > 0 => {
                return self.describe(Layout::Rows(rank - 1));
            }
            Layout::Exact => Some(TensorDesc::strided(dtype, &self.dims, &self.strides)),
            Layout::Strided | Layout::Packed if rank > MAX_RANK => {
                self.run(0).map(|len| self.packed(&[len]))
            }
            Layout::Strided if dtype.bits() >= 8 => {
                Some(TensorDesc::strided(dtype, &self.dims, &self.strides))
            }
            Layout::Strided | Layout::Packed => self.run(0).map(|_| self.packed(&self.dims)),
            Layout::Rows(split) if split > rank => None,
            Layout::Rows(split) if split < MAX_RANK => self.run(split).map(|width| {
                let per_element = self.per_element();
                let (mut dims, mut strides) = ([width * per_element; MAX_RANK], [1; MAX_RANK]);
                for dim in 0..split {
                    (dims[dim], strides[dim]) = (self.dims[dim], self.strides[dim] * per_element);
                }
                TensorDesc::strided(dtype, &dims[..=split], &strides[..=split])
            }),
            Layout::LastRun if (1..=MAX_RANK).contains(&rank) => {
                return self.describe(Layout::Rows(rank - 1));
            }
            Layout::LastRun => Some(TensorDesc::strided(dtype, &self.dims, &self.strides)),
            Layout::Rows(split) => self.run(split).and_then(|_| self.matrix(split)),
            Layout::RowMatrix if self.run(rank.saturating_sub(1)).is_none() => None,
            Layout::PackedMatrix if self.run(0).is_none() => None,
            Layout::Matrix | Layout::RowMatrix | Layout::PackedMatrix => {
                self.matrix(rank.saturating_sub(1))
            }
        };
        desc.transpose().map_err(exception)
    }

    /// PyTorch counts 4-bit elements in pairs along the last dimension.
    fn packed(&self, dims: &[usize]) -> ferrotile::Result<TensorDesc> {
        match dims.split_last() {
            Some((pairs, leading)) if self.dtype.bits() == 4 => {
                TensorDesc::packed(self.dtype, &[leading, &[2 * pairs]].concat())
            }
            _ => TensorDesc::packed(self.dtype, dims),
        }
    }

    fn matrix(&self, split: usize) -> Option<ferrotile::Result<TensorDesc>> {
        let (rows, columns) = (self.fold(0, split)?, self.fold(split, self.dims.len())?);
        let (dims, row_stride) =
            ([rows.0, columns.0 * self.per_element()], rows.1 * self.per_element());
        Some(TensorDesc::strided(self.dtype, &dims, &[row_stride, columns.1]))
    }

    /// The number of elements in the dimensions from `start` on, if there are no gaps between them.
    fn run(&self, start: usize) -> Option<usize> {
        self.fold(start, self.dims.len()).and_then(|(len, stride)| (stride == 1).then_some(len))
    }

    /// The length and stride of one dimension that walks as those from `start` to `end` do.
    fn fold(&self, start: usize, end: usize) -> Option<(usize, usize)> {
        let (dims, strides) = (&self.dims[start..end], &self.strides[start..end]);
        if self.dims.contains(&0) {
            return Some((dims.iter().fold(1, |all, &len| len.saturating_mul(all)), 1));
        }
        let mut axes = dims.iter().copied().zip(strides.iter().copied()).filter(|axis| axis.0 > 1);
        let innermost = axes.next_back().unwrap_or((1, 1));
        axes.try_rfold(innermost, |(all, step), (len, stride)| {
            (stride == all * step).then_some((all * len, step))
        })
    }

    /// The error for an output that does not have the layout asked of it.
    pub(crate) fn unfit(&self) -> PyErr {
        PyValueError::new_err(format!(
            "{} has shape {:?} and strides {:?}, which cannot be written: pass a contiguous tensor",
            self.name, self.dims, self.strides
        ))
    }
}
