//! Finding a GPU, and owning its context and the objects in it.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use super::driver::{self, Api, Handle, Status, call};
use crate::backend::{Gpu, library};
use crate::kernels::Target;
use crate::{DeviceId, DeviceInfo, Error, Result};

/// The number of GPUs, supported or not.
pub(in crate::backend) fn count() -> Result<usize> {
    let (api, mut count) = (Api::get()?, 0);
    // SAFETY: the driver writes one integer.
    unsafe { call!(api, cuDeviceGetCount(&mut count)) }?;
    Ok(count as usize)
}

/// A supported GPU. Finding one creates no context.
pub(in crate::backend) struct Found {
    pub(in crate::backend) info: DeviceInfo,
    pub(super) gpu: Gpu,
    pub(super) max_shared_bytes: c_int,
    device: c_int,
}

pub(in crate::backend) fn find(index: usize) -> Result<Found> {
    let (api, count, id) = (Api::get()?, count()?, DeviceId::Cuda(index));
    if index >= count {
        return Err(Error::Unavailable(format!("no {id}: the number of NVIDIA GPUs is {count}")));
    }
    let (mut device, mut version, mut name) = (0, 0, [0; 256]);
    // SAFETY: the driver writes two integers, and no more of the name than fits.
    unsafe {
        call!(api, cuDeviceGet(&mut device, index as c_int))?;
        call!(api, cuDriverGetVersion(&mut version))?;
        call!(api, cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int, device))?;
    }
    let attribute = |attribute: c_uint| {
        let mut value = 0;
        // SAFETY: the driver writes one integer.
        unsafe { call!(api, cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
    };
    let name = library::text(&name);
    let [major, minor] = driver::COMPUTE_CAPABILITY.map(attribute);
    let (major, minor) = (major?, minor?);
    if major < 9 {
        return Err(Error::Unavailable(format!(
            "{id} ({name}) has compute capability {major}.{minor}, and the kernels need 9.0 or later"
        )));
    }
    let [x, y, z] = driver::MAX_GRID_DIMS.map(attribute);
    Ok(Found {
        info: DeviceInfo {
            id,
            name,
            architecture: format!("sm_{major}{minor}"),
            runtime: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
            compute_units: attribute(driver::MULTIPROCESSOR_COUNT)? as usize,
        },
        // CUDA limits workgroups, and not threads.
        gpu: Gpu {
            target: Target::Sm90,
            max_workgroups: [x? as u32, y? as u32, z? as u32],
            max_threads: [u64::MAX; 3],
            max_total_threads: u64::MAX,
        },
        max_shared_bytes: attribute(driver::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        device,
    })
}

/// A reference to a GPU's primary context, which every library in the process shares.
pub(super) struct Context {
    api: &'static Api,
    device: c_int,
    handle: Handle,
}

impl Context {
    pub(super) fn retain(found: &Found) -> Result<Arc<Self>> {
        let (api, mut handle) = (Api::get()?, Handle::NULL);
        // SAFETY: the driver gave out this device, and writes one handle.
        unsafe { call!(api, cuDevicePrimaryCtxRetain(&mut handle, found.device)) }?;
        Ok(Arc::new(Self { api, device: found.device, handle }))
    }

    /// Runs `calls` with this context current, then gives the thread its own back.
    pub(super) fn enter<T>(&self, calls: impl FnOnce(&Api) -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained.
        unsafe { call!(self.api, cuCtxPushCurrent_v2(self.handle)) }?;
        let (result, mut popped) = (calls(self.api), Handle::NULL);
        // SAFETY: this pops what was pushed above.
        unsafe { (self.api.cuCtxPopCurrent_v2)(&mut popped) };
        result
    }

    /// Takes ownership of the object that `create` makes in this context.
    ///
    /// # Safety
    /// `destroy` is the destructor for the handle that `create` stores when it succeeds.
    pub(super) unsafe fn own(
        self: &Arc<Self>,
        destroy: Destructor,
        create: impl FnOnce(&mut Handle) -> Result<()>,
    ) -> Result<Owned> {
        let mut handle = Handle::NULL;
        self.enter(|_| create(&mut handle))?;
        Ok(Owned { context: Arc::clone(self), handle, destroy })
    }

    /// A stream that does not wait for the application's default stream.
    pub(super) fn stream(self: &Arc<Self>) -> Result<Owned> {
        let api = self.api;
        // SAFETY: the two functions are a pair.
        unsafe {
            self.own(api.cuStreamDestroy_v2, |stream| {
                call!(api, cuStreamCreate(stream, driver::STREAM_NON_BLOCKING))
            })
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes `retain`, and every object in the context held `self` alive.
        unsafe { (self.api.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

type Destructor = unsafe extern "C" fn(Handle) -> Status;

/// A stream, module, graph or event, which keeps its context alive.
pub(super) struct Owned {
    context: Arc<Context>,
    pub(super) handle: Handle,
    destroy: Destructor,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // A failure means that the context is lost, and the object goes with it.
        // SAFETY: `Context::own` paired the handle with its destructor.
        let _ = self.context.enter(|_| Ok(unsafe { (self.destroy)(self.handle) }));
    }
}
