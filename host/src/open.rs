//! Opening a device, with the shipped kernels ready on it.

use std::sync::Arc;

use crate::catalogue::BUILT_IN;
use crate::runtime::backend::{self, Backend, HipRuntime};
use crate::{Device, DeviceId, Result};

fn ready(backend: Arc<dyn Backend>) -> Result<Device> {
    backend.preload(&BUILT_IN)?;
    Ok(Device::from_backend(backend))
}

impl Device {
    /// Opens a device. A named device that is missing is an error; only `Auto` falls back.
    pub fn open(id: DeviceId) -> Result<Self> {
        ready(backend::open(id)?)
    }
}

impl HipRuntime {
    /// Opens the `index`th GPU.
    pub fn open(self: &Arc<Self>, index: usize) -> Result<Device> {
        ready(Arc::new(self.backend(index)?))
    }
}

#[cfg(feature = "emulator")]
impl backend::Emulator {
    /// Opens the `index`th GPU, which is lost if no launch completes for `timeout` during a wait.
    pub fn open(self: &Arc<Self>, index: usize, timeout: std::time::Duration) -> Result<Device> {
        ready(self.backend(index, timeout)?)
    }
}
