//! Code object readers, executables and their symbols. A symbol's handle is the complement of its
//! kernel object, so that neither passes for the other.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use super::abi::*;
use super::engine::Work;
use super::pointers::{Address, Handles, HostBytes, Info, Out, Text};
use super::report::{Error, Result, require};
use super::state::{Shared, State, new_handle, out_of_resources, tolerate};
use crate::code_object::{CodeObject, Kernel, LoadError};
use crate::memory::AddressSpace;

pub const KERNARG_ALIGNMENT: u32 = 16;

/// Like the real one, it does not copy the bytes.
pub struct Reader {
    bytes: HostBytes,
    digest: u64,
}

fn digest(bytes: &HostBytes) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes.bytes());
    hasher.finish()
}

impl Reader {
    fn check_bytes(&self, status: u32) -> Result {
        let intact = digest(&self.bytes) == self.digest;
        require!(intact, status, "the code object's bytes changed or were freed under its reader");
        Ok(())
    }
}

#[derive(Default)]
pub struct Executable {
    frozen: bool,
    loaded: Vec<Loaded>,
}

/// A code object on one GPU.
pub struct Loaded {
    pub gpu: usize,
    pub code: Arc<CodeObject>,
    reader: u64,
    space: Arc<AddressSpace>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.code.region().free();
        self.space.unmap(self.code.region().address());
    }
}

impl State {
    fn executable(&mut self, handle: u64) -> Result<&mut Executable> {
        let stale = || Error::stale(STATUS_ERROR_INVALID_EXECUTABLE, "executable", handle);
        self.executables.get_mut(&handle).ok_or_else(stale)
    }

    fn unfrozen(&mut self, handle: u64) -> Result<&mut Executable> {
        let executable = self.executable(handle)?;
        require!(!executable.frozen, STATUS_ERROR_FROZEN_EXECUTABLE, "the executable is frozen");
        Ok(executable)
    }

    fn reader(&self, handle: u64) -> Result<&Reader> {
        let stale = || Error::stale(STATUS_ERROR_INVALID_CODE_OBJECT_READER, "reader", handle);
        self.readers.get(&handle).ok_or_else(stale)
    }

    /// The kernel of a frozen executable whose descriptor is at `address`.
    pub fn kernel(&self, address: u64) -> Option<(&Loaded, &Kernel)> {
        let frozen = self.executables.values().filter(|executable| executable.frozen);
        let mut loaded = frozen.flat_map(|executable| &executable.loaded);
        loaded.find_map(|loaded| Some((loaded, loaded.code.kernel_at(address)?)))
    }
}

pub fn create_reader(shared: &Shared, bytes: Address, size: usize, out: Out<u64>) -> Result {
    let mut state = shared.enter_to_allocate()?;
    out.check()?;
    let address = bytes.get();
    require!(address != 0 && size > 0, STATUS_ERROR_INVALID_ARGUMENT, "there are no bytes");
    // SAFETY: HSA's caller keeps the bytes as they are until the reader is destroyed.
    let bytes = unsafe { HostBytes::new(address, size) };
    let handle = new_handle();
    state.readers.insert(handle, Reader { bytes, digest: digest(&bytes) });
    state.live.readers += 1;
    out.set(handle)?;
    tolerate(!address.is_multiple_of(8), "the code object is not 8-byte aligned")
}

pub fn destroy_reader(shared: &Shared, handle: u64) -> Result {
    let mut state = shared.enter()?;
    let intact = state.reader(handle)?.check_bytes(STATUS_SUCCESS);
    state.readers.remove(&handle);
    state.live.readers -= 1;
    let mut loaded = state.executables.values().flat_map(|executable| &executable.loaded);
    let in_use = loaded.any(|loaded| loaded.reader == handle);
    tolerate(in_use, "the reader must outlive the executable that loaded from it").and(intact)
}

pub fn create(shared: &Shared, profile: u32, rounding: u32, _: Text, out: Out<u64>) -> Result {
    let mut state = shared.enter_to_allocate()?;
    out.check()?;
    require!(
        profile <= PROFILE_FULL && rounding <= DEFAULT_FLOAT_ROUNDING_MODE_NEAR,
        STATUS_ERROR_INVALID_ARGUMENT,
        "profile {profile} or rounding mode {rounding} does not exist"
    );
    let handle = new_handle();
    state.executables.insert(handle, Executable::default());
    state.live.executables += 1;
    out.set(handle)
}

pub fn destroy(shared: &Shared, handle: u64) -> Result {
    let mut state = shared.enter()?;
    state.executable(handle)?;
    state.executables.remove(&handle);
    state.live.executables -= 1;
    let mut jobs = state.engines.values().flat_map(|engine| &engine.jobs);
    let in_use = jobs.any(
        |job| matches!(&job.work, Work::Dispatch(dispatch) if dispatch.code.region().is_freed()),
    );
    tolerate(in_use, "the executable must outlive its dispatches")
}

fn refusal(error: LoadError) -> Error {
    let status = match error {
        LoadError::Memory(_) => return out_of_resources(),
        LoadError::WrongTarget { .. } => STATUS_ERROR_INCOMPATIBLE_ARGUMENTS,
        LoadError::UndefinedSymbol(_) => STATUS_ERROR_VARIABLE_UNDEFINED,
        LoadError::Malformed(_) => STATUS_ERROR_INVALID_CODE_OBJECT,
    };
    Error::violation(status, error)
}

pub fn load(
    shared: &Shared,
    executable: u64,
    agent: u64,
    reader: u64,
    _: Text,
    out: Out<u64>,
) -> Result {
    let mut state = shared.enter()?;
    state.unfrozen(executable)?;
    let gpu = shared.node(agent)?;
    state.reader(reader)?.check_bytes(STATUS_ERROR_INVALID_CODE_OBJECT)?;
    if std::mem::take(&mut state.injected.reject_code_object) {
        return Err(Error::blameless(STATUS_ERROR_INVALID_CODE_OBJECT));
    }
    let node = &shared.nodes[gpu];
    let Some(processor) = node.kind.processor() else {
        let cause = format!("{:?} is not emulated", node.kind);
        return Err(Error::violation(STATUS_ERROR_INCOMPATIBLE_ARGUMENTS, cause));
    };
    let code = CodeObject::load_for(state.reader(reader)?.bytes.bytes(), processor);
    let code = Arc::new(code.map_err(refusal)?);
    node.space.map(Arc::clone(code.region()));
    let loaded = Loaded { gpu, code, reader, space: Arc::clone(&node.space) };
    state.executable(executable)?.loaded.push(loaded);
    if out.is_null() { Ok(()) } else { out.set(new_handle()) }
}

pub fn freeze(shared: &Shared, executable: u64, _: Text) -> Result {
    let mut state = shared.enter()?;
    state.require_queues()?;
    state.unfrozen(executable)?.frozen = true;
    Ok(())
}

pub fn symbol_by_name(
    shared: &Shared,
    executable: u64,
    name: Text,
    agent: Handles,
    out: Out<u64>,
) -> Result {
    const NO_SYMBOL: u32 = STATUS_ERROR_INVALID_SYMBOL_NAME;
    let mut state = shared.enter()?;
    let (executable, name) = (state.executable(executable)?, name.read()?);
    require!(!agent.is_null(), NO_SYMBOL, "a kernel is found only with a pointer to its agent");
    require!(executable.frozen, STATUS_ERROR_INVALID_EXECUTABLE, "the executable is not frozen");
    let gpu = shared.nodes_in(&agent, 1)?[0];
    let find = |name| {
        let mut on_gpu = executable.loaded.iter().filter(|loaded| loaded.gpu == gpu);
        on_gpu.find_map(|loaded| loaded.code.kernel(name))
    };
    require!(find(&name).is_none(), NO_SYMBOL, "the kernel's symbol is {name}.kd");
    let kernel = name.strip_suffix(".kd").and_then(find).ok_or(Error::blameless(NO_SYMBOL))?;
    out.set(!kernel.address)
}

pub fn symbol_info(shared: &Shared, symbol: u64, attribute: u32, value: Info) -> Result {
    let state = shared.enter()?;
    let stale = || Error::stale(STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL, "symbol", symbol);
    let (_, kernel) = state.kernel(!symbol).ok_or_else(stale)?;
    let (descriptor, name) = (&kernel.descriptor, format!("{}.kd", kernel.name));
    match attribute {
        EXECUTABLE_SYMBOL_INFO_TYPE => value.put(SYMBOL_KIND_KERNEL),
        // Unlike an ISA's name, a symbol's has no NUL.
        EXECUTABLE_SYMBOL_INFO_NAME_LENGTH => value.put(name.len() as u32),
        EXECUTABLE_SYMBOL_INFO_NAME => value.put_bytes(name.as_bytes()),
        EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT => value.put(kernel.address),
        EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE => value.put(descriptor.kernarg_size),
        EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT => value.put(KERNARG_ALIGNMENT),
        EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE => {
            value.put(descriptor.group_segment_size)
        }
        EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE => {
            value.put(descriptor.private_segment_size)
        }
        EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK => {
            value.put(descriptor.uses_dynamic_stack())
        }
        _ => Err(Error::unknown_attribute(attribute)),
    }
}
