//! AMD GPUs, through the HIP runtime, for processes that have HIP streams of their own. This has
//! run on the emulated runtime and not yet on AMD hardware.

mod raw;
mod runtime;
mod system;

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

pub use runtime::Runtime;
use shared::{Function, Module, Status, Stream};
pub(super) use system::installed;

use ferrotile_device::target::Target;

use super::declare;
use super::streamed::{Vendor, raw as shared};
use crate::runtime::launch::Launch;
use crate::runtime::module::Kernel;
use crate::{Error, Result};

pub(super) struct Hip {
    runtime: Arc<Runtime>,
    device: c_int,
}

impl Vendor for Hip {
    const LOADS_WHOLE: bool = true;

    fn api(&self) -> &shared::Api {
        &self.runtime.shared
    }

    fn error(&self, status: Status, action: &str) -> Error {
        self.runtime.error(status, action)
    }

    fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let (api, mut current) = (&self.runtime.api, 0);
        // SAFETY: the runtime writes one integer.
        self.check(unsafe { (api.hipGetDevice)(&mut current) }, "hipGetDevice")?;
        if current == self.device {
            return calls();
        }
        // SAFETY: there is no precondition.
        self.check(unsafe { (api.hipSetDevice)(self.device) }, "hipSetDevice")?;
        let result = calls();
        // SAFETY: there is no precondition.
        unsafe { (api.hipSetDevice)(current) };
        result
    }

    fn load_module(&self, kernel: Kernel, target: Target, module: &mut Module) -> Result<()> {
        let elf: &'static [u8] = kernel.module.code(target)?;
        // SAFETY: the ELF is whole, so the size in its header is right, and it is never freed.
        let status = unsafe { (self.runtime.api.hipModuleLoadData)(module, elf.as_ptr().cast()) };
        self.check(status, &super::support::loading(target))
    }

    unsafe fn launch(
        &self,
        function: Function,
        launch: &Launch,
        stream: Stream,
        arguments: *mut *mut c_void,
    ) -> Status {
        let Launch { grid: [x, y, z], workgroup: [wx, wy, wz], lds_bytes, .. } = *launch;
        let (submit, extra) = (self.runtime.api.hipModuleLaunchKernel, ptr::null_mut());
        // SAFETY: as the caller promises.
        unsafe { submit(function, x, y, z, wx, wy, wz, lds_bytes, stream, arguments, extra) }
    }
}
