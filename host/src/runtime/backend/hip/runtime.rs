//! A HIP library's functions, its errors and its GPUs.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Arc;

use bytemuck::Zeroable;

use super::raw::{self, hipDeviceProp_tR0600};
use super::shared::{self, Status};
use super::{Hip, system};
use crate::runtime::backend::streamed::{Names, Streamed};
use crate::runtime::backend::{Backend, Gpu, Listing, family, hsa, library, support};
use crate::{DeviceId, DeviceInfo, Error, Result};

/// What a dispatch packet holds along each axis. HIP multiplies its workgroups out into one, and
/// does not check every axis.
const MAX_THREADS: [u64; 3] = [i32::MAX as u64, 65535, 65535];

/// HIP 6.1. In 6.0, a wait spoils the application's capture even in the relaxed mode.
const OLDEST_VERSION: c_int = 60_100_000;

/// One copy of HIP.
pub struct Runtime {
    path: String,
    pub(super) api: raw::Api,
    pub(super) shared: shared::Api,
}

impl Runtime {
    /// Binds to the functions that `lookup` gives by name. Errors call the library `path`.
    ///
    /// # Safety
    /// They are HIP's, and stay callable for as long as anything made from the result is used.
    pub unsafe fn start(
        path: &str,
        lookup: impl Fn(&str) -> Option<*const c_void>,
    ) -> Result<Arc<Self>> {
        let lacks = |name| library::too_old(path, &format!("it lacks {name}"), system::INSTALL);
        // SAFETY: the caller vouches for the functions.
        let (api, shared) = unsafe { (raw::Api::load(&lookup), Names::Hip.load(&lookup)) };
        Ok(Arc::new(Self {
            path: path.into(),
            api: api.map_err(lacks)?,
            shared: shared.map_err(lacks)?,
        }))
    }

    /// Each GPU, or the reason that it cannot be used.
    pub fn gpus(&self) -> Vec<Listing> {
        family(DeviceId::Hip, self.count(), |index| Ok(self.find(index)?.0))
    }

    /// Opens the `index`th GPU.
    pub fn open(self: &Arc<Self>, index: usize) -> Result<crate::Device> {
        Ok(crate::Device::from_backend(Arc::new(self.backend(index)?)))
    }

    pub(crate) fn backend(self: &Arc<Self>, index: usize) -> Result<impl Backend + use<>> {
        let (info, gpu) = self.find(index)?;
        Streamed::open(Hip { runtime: Arc::clone(self), device: index as c_int }, info, gpu)
    }

    /// The number of GPUs, supported or not, which is not 0.
    fn count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the runtime writes one integer.
        let status = unsafe { (self.api.hipGetDeviceCount)(&mut count) };
        match self.check(status, "hipGetDeviceCount") {
            Ok(()) if count > 0 => Ok(count as usize),
            Ok(()) => Err(hsa::no_gpu("HIP lists none")),
            Err(error @ Error::DeviceLost(_)) => Err(error),
            Err(error) => Err(hsa::no_gpu(&error.to_string())),
        }
    }

    /// Describes a supported GPU. This creates no stream and loads no code.
    fn find(&self, index: usize) -> Result<(DeviceInfo, Gpu)> {
        let (count, id) = (self.count()?, DeviceId::Hip(index));
        if index >= count {
            return Err(Error::Unavailable(format!("no {id}: the number of AMD GPUs is {count}")));
        }
        let (mut properties, mut version) = (hipDeviceProp_tR0600::zeroed(), 0);
        // SAFETY: the runtime writes one structure, then one integer.
        unsafe {
            let status = (self.api.hipGetDevicePropertiesR0600)(&mut properties, index as c_int);
            self.check(status, "hipGetDeviceProperties")?;
            self.check((self.api.hipRuntimeGetVersion)(&mut version), "hipRuntimeGetVersion")?;
        }
        let runtime = format!("HIP {}.{}", version / 10_000_000, version / 100_000 % 100);
        if version < OLDEST_VERSION {
            return Err(library::too_old(&self.path, &runtime, system::INSTALL));
        }
        let text = |text: &[c_char]| library::text(bytemuck::cast_slice(text));
        let name = text(&properties.name);
        let (architecture, target) = support::amd(id, &name, &text(&properties.gcnArchName))?;
        let gpu = Gpu {
            target,
            max_workgroups: properties.maxGridSize.map(|most| most as u32),
            max_threads: MAX_THREADS,
            max_total_threads: u32::MAX.into(),
            compute_units: properties.multiProcessorCount as u32,
        };
        let info = DeviceInfo {
            id,
            architecture,
            target: Some(target.spec().name),
            name,
            runtime,
            compute_units: gpu.compute_units as usize,
            memory_bytes: properties.totalGlobalMem,
        };
        Ok((info, gpu))
    }

    pub(super) fn check(&self, status: Status, action: &str) -> Result<()> {
        if status == shared::SUCCESS { Ok(()) } else { Err(self.error(status, action)) }
    }

    #[cold]
    pub(super) fn error(&self, status: Status, action: &str) -> Error {
        // SAFETY: the runtime returns a static C string.
        let text = unsafe {
            let text = (self.api.hipGetErrorString)(status);
            // HIP keeps the status too, and the application's next check would take it for its own.
            (self.api.hipGetLastError)();
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        let message =
            format!("{action} failed: {} (HIP error {})", text.to_string_lossy(), status.0);
        match raw::hipError_t(status.0) {
            _ if status == shared::OUT_OF_MEMORY => Error::OutOfMemory(message),
            raw::hipErrorECCNotCorrectable
            | raw::hipErrorIllegalAddress
            | raw::hipErrorLaunchTimeOut
            | raw::hipErrorAssert
            | raw::hipErrorLaunchFailure => Error::DeviceLost(message),
            _ => Error::Runtime(message),
        }
    }
}
