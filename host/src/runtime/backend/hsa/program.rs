//! A module's code object, loaded on one GPU.

use std::ffi::CString;
use std::ptr;
use std::sync::OnceLock;

use ferrotile_device::target::Target;

use super::agent::Agent;
use super::raw::*;
use super::runtime::Owned;
use crate::runtime::backend::support;
use crate::runtime::module::{self, Module};
use crate::{Error, Result};

pub(super) struct Program {
    gpu: Agent,
    /// In the module's order, each looked up when it is first launched.
    kernels: Box<[OnceLock<Kernel>]>,
    // Dropped in this order: the reader must outlive the executable.
    executable: Owned<hsa_executable_t>,
    _reader: Owned<hsa_code_object_reader_t>,
}

/// What a dispatch needs to know about its kernel.
pub(super) struct Kernel {
    /// The address of the kernel's descriptor.
    pub(super) object: u64,
    pub(super) argument_bytes: u32,
    pub(super) static_lds_bytes: u32,
    pub(super) private_bytes: u32,
}

impl Program {
    pub(super) fn load(gpu: &Agent, module: &'static Module, target: Target) -> Result<Self> {
        let action = &support::loading(target);
        let (runtime, api) = (&gpu.runtime, &gpu.runtime.api);
        let elf: &'static [u8] = module.code(target)?;
        // SAFETY: the two functions are a pair, and the bytes, which are not copied, are static.
        let reader = unsafe {
            runtime.own(action, api.hsa_code_object_reader_destroy, |reader| {
                (api.hsa_code_object_reader_create_from_memory)(
                    elf.as_ptr().cast(),
                    elf.len(),
                    reader,
                )
            })
        }?;
        // The header suggests other values for a discrete card, but these are what HIP passes.
        let (profile, rounding) = (HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT);
        // SAFETY: the two functions are a pair, and the options may be null.
        let executable = unsafe {
            runtime.own(action, api.hsa_executable_destroy, |executable| {
                (api.hsa_executable_create_alt)(profile, rounding, ptr::null(), executable)
            })
        }?;
        // SAFETY: the handles are live, and the options and the loaded object may be null.
        unsafe {
            let status = (api.hsa_executable_load_agent_code_object)(
                executable.handle,
                gpu.handle,
                reader.handle,
                ptr::null(),
                ptr::null_mut(),
            );
            runtime.check(status, action)?;
            runtime.check((api.hsa_executable_freeze)(executable.handle, ptr::null()), action)?;
        }
        Ok(Self { gpu: gpu.clone(), kernels: module.slots(), executable, _reader: reader })
    }

    pub(super) fn kernel(&self, id: module::Kernel) -> Result<&Kernel> {
        let slot = &self.kernels[id.index];
        match slot.get() {
            Some(kernel) => Ok(kernel),
            None => self.look_up(id.name()).map(|kernel| slot.get_or_init(|| kernel)),
        }
    }

    #[cold]
    fn look_up(&self, name: &str) -> Result<Kernel> {
        let (runtime, executable) = (&self.gpu.runtime, self.executable.handle);
        let find = runtime.api.hsa_executable_get_symbol_by_name;
        let get = runtime.api.hsa_executable_symbol_get_info;
        let descriptor = CString::new(format!("{name}.kd")).unwrap_or_default();
        // SAFETY: the executable is frozen, and the name ends in a NUL.
        let symbol = runtime.output(&format!("finding the kernel {name}"), |symbol| unsafe {
            find(executable, descriptor.as_ptr(), &self.gpu.handle, symbol)
        })?;
        // SAFETY: the symbol lives as long as its executable.
        unsafe {
            if runtime.info(get, symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK)? != 0
            {
                return Err(Error::Runtime(format!("{name} needs a stack of unknown size")));
            }
            let size = |attribute| runtime.info(get, symbol, attribute);
            Ok(Kernel {
                object: runtime.info(get, symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT)?,
                argument_bytes: size(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE)?,
                static_lds_bytes: size(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE)?,
                private_bytes: size(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE)?,
            })
        }
    }
}
