//! A started HSA runtime: its calls as `Result`s, and ownership of what they create.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::{Arc, OnceLock};

use bytemuck::Zeroable;

use super::declare::Attribute;
use super::raw::*;
use super::system;
use super::visible::Filter;
use crate::runtime::backend::library;
use crate::{Error, Result};

/// The runtime is never shut down: that would kill the handles of every other user in the process.
pub(in crate::runtime::backend) struct Runtime {
    pub(super) api: Api,
    /// What errors call the library.
    pub(super) path: String,
    pub(super) filter: Option<Filter>,
    /// Ticks a second, of time-outs and timestamps.
    pub(super) frequency: u64,
    handler: OnceLock<Result<()>>,
    /// The page fault or reset that has stopped this process's queues.
    fault: OnceLock<String>,
}

impl Runtime {
    /// # Safety
    /// `lookup` gives the functions of an HSA runtime, which stay callable for as long as anything
    /// made from the result is used. That runtime calls nothing back once the result is dropped.
    pub(in crate::runtime::backend) unsafe fn start(
        path: &str,
        filter: Option<Filter>,
        lookup: impl Fn(&str) -> Option<*const c_void>,
    ) -> Result<Arc<Self>> {
        // SAFETY: the caller vouches for the functions.
        let api = unsafe { Api::load(lookup) }
            .map_err(|name| library::too_old(path, &format!("it lacks {name}"), system::INSTALL))?;
        // The status is OUT_OF_RESOURCES whatever the cause, so it is left out.
        // SAFETY: there is no precondition.
        if unsafe { (api.hsa_init)() } != HSA_STATUS_SUCCESS {
            return Err(system::no_gpu(&format!("{path} did not start")));
        }
        let (handler, fault) = Default::default();
        let mut runtime = Self { api, path: path.into(), filter, frequency: 0, handler, fault };
        runtime.frequency = runtime.system_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY)?.max(1);
        Ok(Arc::new(runtime))
    }

    /// Records a page fault or a GPU's reset, where the runtime would abort the process.
    pub(in crate::runtime::backend) fn catch_page_faults(self: &Arc<Self>) -> Result<()> {
        unsafe extern "C" fn handle(
            event: *const hsa_amd_event_t,
            runtime: *mut c_void,
        ) -> hsa_status_t {
            // SAFETY: the event is valid during the call.
            let Some(cause) = (unsafe { cause_of(event) }) else { return HSA_STATUS_ERROR };
            // SAFETY: `runtime` is the one below.
            let _ = unsafe { &*runtime.cast::<Runtime>() }.fault.set(cause);
            HSA_STATUS_SUCCESS
        }
        let register = || {
            let data = Arc::as_ptr(self).cast_mut().cast();
            // SAFETY: `start` requires that nothing is called back after `self` is dropped.
            let status = unsafe { (self.api.hsa_amd_register_system_event_handler)(handle, data) };
            self.check(status, "installing the page fault handler")
        };
        self.handler.get_or_init(register).clone()
    }

    /// Fails, for good, after a page fault or a reset. Linux then runs none of the process's queues
    /// on that GPU, so the runtime would wait for ever to load code or to copy. The other GPUs count
    /// as lost too: a reset can take them along, and the runtime would not report a second fault.
    pub(super) fn check_faults(&self) -> Result<()> {
        let Some(cause) = self.fault.get() else { return Ok(()) };
        Err(Error::DeviceLost(format!("the GPU is lost until the process restarts: {cause}")))
    }

    pub(super) fn check(&self, status: hsa_status_t, action: &str) -> Result<()> {
        if status == HSA_STATUS_SUCCESS { Ok(()) } else { Err(self.error(status, action)) }
    }

    #[cold]
    pub(super) fn error(&self, status: hsa_status_t, action: &str) -> Error {
        let message = format!("{action} failed: {}", self.describe(status));
        match status {
            HSA_STATUS_ERROR_OUT_OF_RESOURCES | HSA_STATUS_ERROR_INVALID_ALLOCATION => {
                Error::OutOfMemory(message)
            }
            _ => Error::Runtime(message),
        }
    }

    pub(super) fn describe(&self, status: hsa_status_t) -> String {
        let mut text = ptr::null();
        // SAFETY: the runtime stores a static C string, unless it does not know the status.
        let text = unsafe {
            (self.api.hsa_status_string)(status, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        format!("{} (HSA status {:#x})", text.to_string_lossy(), status.0)
    }

    /// The value that `call` stores through its argument.
    pub(super) fn output<T: Zeroable>(
        &self,
        action: &str,
        call: impl FnOnce(*mut T) -> hsa_status_t,
    ) -> Result<T> {
        let mut value = T::zeroed();
        self.check(call(&mut value), action).map(|()| value)
    }

    pub(super) fn system_info<T: Zeroable>(
        &self,
        attribute: Attribute<hsa_system_info_t, T>,
    ) -> Result<T> {
        // SAFETY: the attribute's answer is a `T`.
        self.output("querying the HSA runtime", |value: *mut T| unsafe {
            (self.api.hsa_system_get_info)(attribute.0, value.cast())
        })
    }

    /// Asks about `object` through its `*_get_info` function.
    ///
    /// # Safety
    /// `object` is a live handle of this runtime, and the answer's size is fixed.
    pub(super) unsafe fn info<Object, Kind, T: Zeroable>(
        &self,
        get_info: unsafe extern "C" fn(Object, Kind, *mut c_void) -> hsa_status_t,
        object: Object,
        attribute: Attribute<Kind, T>,
    ) -> Result<T> {
        // SAFETY: the caller vouches for the object, and the attribute's answer is a `T`.
        self.output("querying the HSA runtime", |value: *mut T| unsafe {
            get_info(object, attribute.0, value.cast())
        })
    }

    /// Everything that `iterate` shows to the callback that it is given, with the data given.
    pub(super) fn collect<T>(
        &self,
        action: &str,
        iterate: impl FnOnce(Visitor<T>, *mut c_void) -> hsa_status_t,
    ) -> Result<Vec<T>> {
        unsafe extern "C" fn push<T>(item: T, items: *mut c_void) -> hsa_status_t {
            // SAFETY: `items` is the vector below, which nothing else uses meanwhile.
            unsafe { (*items.cast::<Vec<T>>()).push(item) };
            HSA_STATUS_SUCCESS
        }
        let mut items = Vec::new();
        self.check(iterate(push::<T>, (&raw mut items).cast()), action).map(|()| items)
    }

    /// Takes ownership of the object that `create` makes.
    ///
    /// # Safety
    /// `destroy` is the destructor for the handle that `create` stores when it succeeds.
    pub(super) unsafe fn own<H: Copy + Zeroable>(
        self: &Arc<Self>,
        action: &str,
        destroy: Destructor<H>,
        create: impl FnOnce(*mut H) -> hsa_status_t,
    ) -> Result<Owned<H>> {
        Ok(Owned { handle: self.output(action, create)?, destroy, _runtime: Arc::clone(self) })
    }

    /// Copies at once, without waiting for any queue.
    ///
    /// # Safety
    /// Each range lies inside one allocation of this runtime, and only this call uses `to`.
    pub(super) unsafe fn copy(
        &self,
        to: *mut c_void,
        from: *const c_void,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the ranges, and the copy is over when the call returns.
        self.check(unsafe { (self.api.hsa_memory_copy)(to, from, bytes) }, "copying memory")
    }

    pub(super) fn signal(self: &Arc<Self>, value: i64) -> Result<Owned<hsa_signal_t>> {
        // SAFETY: the two functions are a pair, and with no list any agent may wait.
        unsafe {
            self.own("creating a signal", self.api.hsa_signal_destroy, |signal| {
                (self.api.hsa_signal_create)(value, 0, ptr::null(), signal)
            })
        }
    }
}

/// What happened, if the event is one that stops queues.
///
/// # Safety
/// The runtime has just passed `event` to a handler.
unsafe fn cause_of(event: *const hsa_amd_event_t) -> Option<String> {
    // SAFETY: the event's type selects the member of the union, in which all start alike.
    unsafe {
        let union = &raw const (*event).memory_fault;
        match (*event).event_type {
            HSA_AMD_GPU_MEMORY_FAULT_EVENT => {
                let (address, reasons) = ((*union).virtual_address, (*union).fault_reason_mask);
                Some(format!("page fault at address {address:#x} (reasons {reasons:#x})"))
            }
            HSA_AMD_GPU_HW_EXCEPTION_EVENT => {
                let cause = match (*union.cast::<hsa_amd_gpu_hw_exception_info_t>()).reset_cause {
                    HSA_AMD_HW_EXCEPTION_CAUSE_ECC => "an ECC error",
                    _ => "a hang",
                };
                Some(format!("the driver reset it after {cause}; see dmesg"))
            }
            _ => None,
        }
    }
}

type Destructor<H> = unsafe extern "C" fn(H) -> hsa_status_t;

/// An object of the runtime. Dropping it destroys it at once, without waiting for the GPU.
pub(super) struct Owned<H: Copy> {
    pub(super) handle: H,
    destroy: Destructor<H>,
    _runtime: Arc<Runtime>,
}

// SAFETY: the runtime's objects belong to no thread, and its functions are thread-safe.
unsafe impl<H: Copy> Send for Owned<H> {}
// SAFETY: as for `Send`.
unsafe impl<H: Copy> Sync for Owned<H> {}

impl<H: Copy> Owned<H> {
    /// Leaves it to the caller to destroy the object.
    pub(super) fn into_handle(mut self) -> H {
        extern "C" fn keep<H>(_: H) -> hsa_status_t {
            HSA_STATUS_SUCCESS
        }
        self.destroy = keep;
        self.handle
    }
}

impl<H: Copy> Drop for Owned<H> {
    fn drop(&mut self) {
        // SAFETY: `Runtime::own` paired the handle with its destructor, which fails only for a
        // handle that is not live.
        unsafe { (self.destroy)(self.handle) };
    }
}
