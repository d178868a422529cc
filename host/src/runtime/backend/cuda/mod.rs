//! NVIDIA GPUs, through the CUDA driver.

mod device;
mod driver;

use std::ffi::{CString, c_int, c_void};
use std::ptr;

pub(super) use device::{count, find};
use driver::{Context, Driver, call};

use ferrotile_device::target::Target;

use super::library;
use super::streamed::raw::{self, Function, Module, Status, Stream};
use super::streamed::{Streamed, Vendor};
use crate::runtime::launch::Launch;
use crate::runtime::module::Kernel;
use crate::{Error, Result};

/// A reference to a GPU's primary context, which every library in the process shares.
pub(super) struct Cuda {
    driver: &'static Driver,
    found: device::Found,
    context: Context,
}

pub(super) fn open(index: usize) -> Result<Streamed<Cuda>> {
    let (driver, found, mut context) = (Driver::get()?, find(index)?, Context(0));
    // SAFETY: the driver gave out this device, and writes one handle.
    unsafe { call!(driver, cuDevicePrimaryCtxRetain(&mut context, found.device)) }?;
    let (info, gpu) = (found.info.clone(), found.gpu);
    Streamed::open(Cuda { driver, found, context }, info, gpu)
}

impl Vendor for Cuda {
    /// So that the driver compiles no more than is used.
    const LOADS_WHOLE: bool = false;

    fn api(&self) -> &raw::Api {
        &self.driver.shared
    }

    fn error(&self, status: Status, action: &str) -> Error {
        self.driver.error(status, action)
    }

    fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut current = Context(0);
        // SAFETY: the driver writes one handle.
        unsafe { call!(self.driver, cuCtxGetCurrent(&mut current)) }?;
        let is_foreign = current != self.context;
        if is_foreign {
            // SAFETY: the context is retained.
            unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.context)) }?;
        }
        let result = calls();
        if is_foreign {
            // SAFETY: this pops what was pushed above.
            unsafe { (self.driver.api.cuCtxPopCurrent_v2)(&mut current) };
        }
        result
    }

    fn load_module(&self, kernel: Kernel, target: Target, module: &mut Module) -> Result<()> {
        let (name, ptx) = (kernel.name(), kernel.ptx(target)?);
        let ptx = CString::new(ptx).map_err(|_| Error::Runtime(format!("{name} is corrupt")))?;
        let (mut log, mut options) = ([0u8; 4096], driver::JIT_ERROR_LOG_BUFFER_AND_SIZE);
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        let load = self.driver.api.cuModuleLoadDataEx;
        // SAFETY: the PTX ends in a NUL, and the two options describe `log`.
        let status = unsafe { load(module, ptx.as_ptr(), 2, options, values) };
        self.check(status, &format!("compiling {name} [{}]", library::text(&log)))
    }

    /// Lifts the limit of 48 KiB on dynamic shared memory. A launch still takes only what it asks.
    unsafe fn prepare(&self, function: Function) -> Result<()> {
        let (attribute, mut fixed): (_, c_int) = (driver::FUNCTION_STATIC_SHARED_SIZE, 0);
        // SAFETY: the function is loaded, and the driver writes one integer.
        unsafe { call!(self.driver, cuFuncGetAttribute(&mut fixed, attribute, function)) }?;
        // The target's own limit, so that a larger card shows what a smaller one would refuse.
        let most = self.found.max_shared_bytes.min(self.found.gpu.target.spec().lds_bytes as c_int);
        let (attribute, most) = (driver::FUNCTION_MAX_DYNAMIC_SHARED_SIZE, most - fixed);
        // SAFETY: the function is loaded.
        unsafe { call!(self.driver, cuFuncSetAttribute(function, attribute, most)) }
    }

    unsafe fn launch(
        &self,
        function: Function,
        launch: &Launch,
        stream: Stream,
        arguments: *mut *mut c_void,
    ) -> Status {
        let mut encoded = [driver::EncodedMap::default(); 2];
        for (at, (map, encoded)) in launch.maps.iter().flatten().zip(&mut encoded).enumerate() {
            let status = self.driver.encode(map, launch.args[at].encode().0, encoded);
            if status != raw::SUCCESS {
                return status;
            }
            // SAFETY: there is a pointer for each argument.
            unsafe { arguments.add(at).write(ptr::from_mut(encoded).cast()) };
        }
        let attributes =
            driver::launch_attributes(self.found.gpu.target, self.found.version, launch.cluster);
        let config = driver::LaunchConfig {
            grid: launch.grid,
            block: launch.workgroup,
            shared_bytes: launch.lds_bytes,
            stream,
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len() as _,
        };
        // SAFETY: as the caller promises.
        unsafe { (self.driver.api.cuLaunchKernelEx)(&config, function, arguments, ptr::null_mut()) }
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // SAFETY: this undoes `open`'s retain, and every object in the context held `self` alive.
        unsafe { (self.driver.api.cuDevicePrimaryCtxRelease_v2)(self.found.device) };
    }
}
