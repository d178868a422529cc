//! Runs operations on CPU tensors on an emulated GPU, which has memory of its own.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{ptr, slice};

use ferrotile::{Buffer, Device, DeviceId, Gfx};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::exception;
use crate::view::View;

struct Emulators {
    /// The target of each open `emulate` block, on any thread. The latest holds.
    blocks: Vec<usize>,
    /// Each target's device, from its first use on.
    devices: [Option<&'static Device>; Gfx::ALL.len()],
}

/// Not local to a thread, since autograd has its own. Locked only under the interpreter's lock,
/// which a fork also holds.
static EMULATORS: Mutex<Emulators> =
    Mutex::new(Emulators { blocks: Vec::new(), devices: [None; Gfx::ALL.len()] });

fn emulators(_: Python<'_>) -> MutexGuard<'static, Emulators> {
    EMULATORS.lock().unwrap_or_else(PoisonError::into_inner)
}

#[pyfunction]
pub(crate) fn enter_emulator(py: Python<'_>, target: &str) -> PyResult<()> {
    let names = Vec::from_iter(Gfx::ALL.iter().map(|gfx| gfx.name()));
    let index = names.iter().position(|&name| name == target).ok_or_else(|| {
        PyValueError::new_err(format!("cannot emulate {target:?}: the targets are {names:?}"))
    })?;
    emulators(py).blocks.push(index);
    Ok(())
}

/// Blocks on different threads may end in any order.
#[pyfunction]
pub(crate) fn leave_emulator(py: Python<'_>, target: &str) {
    let blocks = &mut emulators(py).blocks;
    if let Some(at) = blocks.iter().rposition(|&index| Gfx::ALL[index].name() == target) {
        blocks.remove(at);
    }
}

/// For the child of a fork, which has the devices but none of their threads.
#[pyfunction]
pub(crate) fn forget_emulators(py: Python<'_>) {
    emulators(py).devices.fill(None);
}

/// An empty mirror for one call, inside an `emulate` block.
pub(crate) fn mirror(py: Python<'_>) -> PyResult<Option<Mirror>> {
    let mut emulators = emulators(py);
    let Some(&target) = emulators.blocks.last() else { return Ok(None) };
    let device = match emulators.devices[target] {
        Some(device) => device,
        None => Box::leak(Box::new(
            Device::open(DeviceId::Emulated(Gfx::ALL[target])).map_err(exception)?,
        )),
    };
    emulators.devices[target] = Some(device);
    Ok(Some(Mirror { device, storages: Vec::new() }))
}

/// Copies of a call's storages on an emulator. Views of one storage share its copy, so they overlap
/// and are aligned as they would be on a GPU.
pub(crate) struct Mirror {
    pub(crate) device: &'static Device,
    storages: Vec<Storage>,
}

struct Storage {
    address: usize,
    before: Vec<u8>,
    copy: Buffer<u8>,
    is_written: bool,
}

impl Mirror {
    /// Where `view` is on the emulator.
    pub(crate) fn address(&mut self, view: &View<'_>, is_written: bool) -> PyResult<usize> {
        if view.dims.contains(&0) {
            return Ok(0);
        }
        let storage = view.object.call_method0("untyped_storage")?;
        let address: usize = storage.call_method0("data_ptr")?.extract()?;
        let len: usize = storage.call_method0("nbytes")?.extract()?;
        let known = self.storages.iter().position(|s| (s.address, s.copy.len()) == (address, len));
        let at = known.unwrap_or(self.storages.len());
        if known.is_none() {
            // SAFETY: the view holds this CPU storage, which is not empty.
            let bytes =
                unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), len) };
            let before = bytes.to_vec();
            let copy = self.device.upload(&before).map_err(exception)?;
            self.storages.push(Storage { address, before, copy, is_written });
        }
        let storage = &mut self.storages[at];
        storage.is_written |= is_written;
        Ok(storage.copy.as_ptr().expose_provenance() + (view.address - address))
    }

    /// Waits for the launch, and writes the bytes that it changed. The rest of a storage may be
    /// another thread's to write meanwhile.
    ///
    /// # Safety
    /// The outputs are still alive.
    pub(crate) unsafe fn write_back(&self) -> ferrotile::Result<()> {
        for Storage { address, before, copy, .. } in self.storages.iter().filter(|s| s.is_written) {
            for (at, (&old, new)) in before.iter().zip(copy.to_vec()?).enumerate() {
                if old != new {
                    // SAFETY: the byte is one of an output's.
                    unsafe { ptr::with_exposed_provenance_mut::<u8>(address + at).write(new) };
                }
            }
        }
        Ok(())
    }
}
