//! One call of an operation: lends PyTorch's tensors to the library, and launches in order.

use std::{mem, process, ptr};

use ferrotile::internal::{self, Progress};
use ferrotile::{Device, Plan, Tensor, TensorMut};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::emulator::{self, Mirror};
use crate::torch::{Place, Torch};
use crate::view::{Layout, View};
use crate::{exception, threads};

/// Gives a builder each argument that is not None, by the method that is named before it, lent as an
/// `input` or an `output` once `prepare` has checked or converted its view.
macro_rules! lend {
    ($call:ident.$way:ident($prepare:expr) => $builder:ident$(.$set:ident($argument:ident, $layout:expr))+) => {$(
        if $argument.is_given() {
            let view: PyResult<_> = $prepare($argument.view()?);
            let tensor = $call.$way(view?, $layout)?;
            $crate::call::update(&mut $builder, |it| it.$set(tensor));
        }
    )+};
}
pub(crate) use lend;

/// `*builder = set(*builder)`. A builder has kilobytes, which that would copy twice. In a function
/// this small, the compiler writes only what changes.
#[inline(never)]
pub(crate) fn update<B>(builder: &mut B, set: impl FnOnce(B) -> B) {
    struct Abort;
    impl Drop for Abort {
        fn drop(&mut self) {
            process::abort();
        }
    }
    let on_panic = Abort;
    // SAFETY: a valid builder is written back, or else the process ends.
    unsafe { ptr::write(builder, set(ptr::read(builder))) };
    mem::forget(on_panic);
}

pub(crate) struct Call<'py> {
    py: Python<'py>,
    place: &'static Place,
    /// The name of the tensor that chose the device.
    first: &'py str,
    /// Keeps the tensors, and so any copy of one, alive until the launch.
    held: Vec<Bound<'py, PyAny>>,
    /// Present if the tensors are on the CPU and an emulator runs the operation.
    mirror: Option<Mirror>,
}

impl<'py> Call<'py> {
    /// A call on the device of `first`.
    pub(crate) fn on(first: &View<'py>) -> PyResult<Self> {
        let py = first.object.py();
        let place = Torch::get(py)?.place(first)?;
        let mirror = if place.is_cpu() { emulator::mirror(py)? } else { None };
        Ok(Self { py, place, first: first.name, held: Vec::with_capacity(8), mirror })
    }

    fn check_device(&self, view: &View<'py>) -> PyResult<()> {
        if view.device == self.place.key {
            return Ok(());
        }
        let (name, device) = (view.name, view.object.getattr("device")?);
        Err(PyValueError::new_err(format!(
            "{name} is on {device}, but {} is on {}",
            self.first, self.place.name
        )))
    }

    /// Lends `view` in `layout`, or a contiguous copy if it has no such layout.
    pub(crate) fn input(
        &mut self,
        mut view: View<'py>,
        layout: Layout,
    ) -> PyResult<Tensor<'static>> {
        self.check_device(&view)?;
        let mut desc = view.describe(layout)?;
        if desc.is_none() {
            let format = Torch::get(self.py)?.find(self.py, "contiguous_format")?;
            let options = [("memory_format", format)].into_py_dict(self.py)?;
            let copy = view.object.call_method("clone", (), Some(&options))?;
            view = View::read_as(view.name, copy, Some(view.dtype))?;
            desc = view.describe(layout)?;
        }
        let desc = desc.ok_or_else(|| view.unfit())?;
        let data = ptr::with_exposed_provenance(self.address(&view, false)?);
        self.held.push(view.object);
        // SAFETY: the tensor's elements are inside its storage, on the device that was
        // checked. `held` holds it until the launch, and PyTorch frees in the stream's order.
        // A mirror holds its copy as long.
        unsafe { Tensor::from_raw(self.device(), data, desc) }.map_err(exception)
    }

    /// Lends `view` to be written in `layout`.
    pub(crate) fn output(
        &mut self,
        view: View<'py>,
        layout: Layout,
    ) -> PyResult<TensorMut<'static>> {
        self.check_device(&view)?;
        let desc = view.describe(layout)?.ok_or_else(|| view.unfit())?;
        let data = ptr::with_exposed_provenance_mut(self.address(&view, true)?);
        self.held.push(view.object);
        // SAFETY: as for an input. Planning refuses an output that overlaps another tensor.
        unsafe { TensorMut::from_raw(self.device(), data, desc) }.map_err(exception)
    }

    /// Plans with the interpreter's lock held, so that no fork finds the plan cache locked, and
    /// runs without it. Ctrl-C stops long work on the CPU.
    pub(crate) fn run(
        self,
        plan: impl FnOnce(&'static Device) -> ferrotile::Result<Plan<'static>>,
    ) -> PyResult<()> {
        let mut plan = plan(self.device()).map_err(exception)?;
        let _workspace = self.lend_workspace(&mut plan)?;
        if let Some(mirror) = &self.mirror {
            // SAFETY: the tensors are held, as for any launch.
            let run = || plan.run().and_then(|()| unsafe { mirror.write_back() });
            return self.py.detach(run).map_err(exception);
        }
        let result = match self.place.stream(self.py)? {
            // SAFETY: the stream is the current one of the tensors' GPU, which is how PyTorch
            // orders work on them, and the device is never closed.
            Some(stream) => self.py.detach(|| unsafe { plan.run_on(stream) }),
            None => {
                let mut step = 0;
                while threads::run(self.py, || internal::run_step(&mut plan, step))?
                    .map_err(exception)?
                    == Progress::More
                {
                    self.py.check_signals()?;
                    step += 1;
                }
                Ok(())
            }
        };
        result.map_err(exception)
    }

    /// Lends `plan` the workspace that it needs on a GPU, from PyTorch's allocator.
    fn lend_workspace(&self, plan: &mut Plan<'static>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let bytes = plan.workspace_bytes();
        if bytes == 0 || self.place.is_cpu() {
            return Ok(None);
        }
        let torch = Torch::get(self.py)?;
        let options = [("dtype", &torch.find(self.py, "uint8")?), ("device", &self.place.name)];
        let empty = torch.find(self.py, "empty")?;
        let view = View::read(
            "the workspace",
            empty.bind(self.py).call((bytes,), Some(&options.into_py_dict(self.py)?))?,
        )?;
        let desc = view.describe(Layout::Packed)?.ok_or_else(|| view.unfit())?;
        // SAFETY: as for an input, since the caller holds it until the launch.
        let memory = unsafe {
            TensorMut::from_raw(self.device(), ptr::with_exposed_provenance_mut(view.address), desc)
        };
        memory.and_then(|memory| plan.lend_workspace(memory)).map_err(exception)?;
        Ok(Some(view.object))
    }

    /// Where the call's device finds `view`.
    fn address(&mut self, view: &View<'py>, is_written: bool) -> PyResult<usize> {
        self.mirror.as_mut().map_or(Ok(view.address), |mirror| mirror.address(view, is_written))
    }

    fn device(&self) -> &'static Device {
        self.mirror.as_ref().map_or(&self.place.device, |mirror| mirror.device)
    }
}
