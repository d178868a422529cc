//! Modules and launches. A function's handle is the address of its kernel's descriptor.
//!
//! Only a C caller can make an [`Image`], a [`Name`] or [`Arguments`], and HIP's contract has it
//! vouch that one which is not null is valid for the call.

use std::ffi::{CStr, c_char, c_void};
use std::slice;
use std::sync::Arc;

use object::{LittleEndian as LE, elf};

use super::abi::*;
use super::device::MAX_GRID;
use super::state::{Error, OnGpu, Out, Result, State, out, require, stale};
use super::stream::Command;
use crate::Processor;
use crate::code_object::{CodeObject, Kernel, LoadError};
use crate::hsa::Report;
use crate::machine::{self, FaultKind, Options, Packet};
use crate::memory::Region;

/// An ELF, whose size only its header gives.
#[repr(transparent)]
pub struct Image(*const u8);

impl Image {
    fn bytes(&self) -> Result<&[u8]> {
        // SAFETY: any image has a magic number of four bytes.
        let is_elf = !self.0.is_null() && unsafe { *self.0.cast::<[u8; 4]>() } == elf::ELFMAG;
        require!(is_elf, hipErrorInvalidImage, "the image is not an ELF");
        // SAFETY: the caller vouches for a whole ELF, and linkers put its section table last.
        unsafe {
            let header = self.0.cast::<elf::FileHeader64<LE>>().read_unaligned();
            let table =
                usize::from(header.e_shnum.get(LE)) * usize::from(header.e_shentsize.get(LE));
            Ok(slice::from_raw_parts(self.0, header.e_shoff.get(LE) as usize + table))
        }
    }
}

#[repr(transparent)]
pub struct Name(*const c_char);

/// A pointer to each of a kernel's arguments.
#[repr(transparent)]
pub struct Arguments(*const *const u8);

impl Arguments {
    /// Copies the arguments to where the kernel's metadata places them.
    fn pack(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        let mut block = vec![0; kernel.descriptor.kernarg_size as usize];
        for (index, argument) in kernel.arguments.iter().enumerate() {
            require!(
                !argument.is_hidden(),
                hipErrorInvalidValue,
                "hidden arguments are not emulated"
            );
            // SAFETY: the caller vouches for a pointer for each argument.
            let from = (!self.0.is_null()).then(|| unsafe { *self.0.add(index) });
            let to =
                block.get_mut(argument.offset..).and_then(|rest| rest.get_mut(..argument.size));
            let (Some(to), Some(from)) = (to, from.filter(|from| !from.is_null())) else {
                let cause = format!("argument {index} of {} is missing or misplaced", kernel.name);
                return Err(Error::violation(hipErrorInvalidValue, cause));
            };
            // SAFETY: the caller vouches for a value of the argument's size.
            to.copy_from_slice(unsafe { slice::from_raw_parts(from, to.len()) });
        }
        Ok(block)
    }
}

/// A launch, with the arguments as they were during the call.
#[derive(Clone)]
pub struct Dispatch {
    code: Arc<CodeObject>,
    packet: Packet,
    arguments: Vec<u8>,
}

impl Dispatch {
    pub fn run(mut self, state: &mut State, gpu: usize) -> Result {
        let unloaded = self.code.region().is_freed();
        require!(!unloaded, hipErrorLaunchFailure, "a launch's module was unloaded before it ran");
        // A scalar load may fetch past the last argument.
        self.arguments.resize((self.arguments.len() + 1).next_multiple_of(64), 0);
        let block = Region::host_visible(self.arguments.len())
            .and_then(|block| block.write(block.address(), &self.arguments).map(|()| block))
            .map_err(|_| Error::blameless(hipErrorLaunchFailure))?;
        self.packet.kernarg_address = block.address();

        let (space, seed) = (&state.gpus[gpu].space, state.config.seed);
        let options = Options { seed, ..Options::default() };
        space.map(block);
        let outcome = machine::dispatch(space, &self.code, &self.packet, &options);
        space.unmap(self.packet.kernarg_address);
        let Err(fault) = outcome else { return Ok(()) };
        let status = match fault.kind {
            FaultKind::OutOfBounds { .. } | FaultKind::UseAfterFree { .. } => {
                hipErrorIllegalAddress
            }
            _ => hipErrorLaunchFailure,
        };
        state.report(Report::Fault(fault));
        Err(Error::blameless(status))
    }
}

pub fn load(state: &mut State, module: Out<u64>, image: Image) -> Result {
    let (module, gpu) = (out(module)?, state.current_gpu()?);
    state.begin_blocking_call()?;
    let name = &state.config.gpus[gpu];
    let absent = || Error::violation(hipErrorNoBinaryForGpu, format!("a {name} is not emulated"));
    let processor = Processor::named(name).ok_or_else(absent)?;
    let code = CodeObject::load_for(image.bytes()?, processor).map_err(|error| match error {
        LoadError::Memory(_) => Error::blameless(hipErrorOutOfMemory),
        LoadError::WrongTarget { .. } => Error::violation(hipErrorNoBinaryForGpu, error),
        _ => Error::violation(hipErrorInvalidImage, error),
    })?;
    state.gpus[gpu].space.map(Arc::clone(code.region()));
    let handle = *module.write(state.new_handle());
    state.modules.insert(handle, OnGpu { gpu, object: Arc::new(code) });
    Ok(())
}

pub fn function(state: &mut State, function: Out<u64>, module: u64, name: Name) -> Result {
    require!(!name.0.is_null(), hipErrorInvalidValue, "the name is null");
    // SAFETY: the caller vouches for a terminated string.
    let name = unsafe { CStr::from_ptr(name.0) }.to_string_lossy();
    let module = state.modules.get(&module).ok_or_else(|| stale("module", module))?;
    let address = module.object.kernel(&name).ok_or(Error::blameless(hipErrorNotFound))?.address;
    state.require_current(module.gpu, "module")?;
    out(function)?.write(address);
    Ok(())
}

pub fn unload(state: &mut State, module: u64) -> Result {
    state.begin_blocking_call()?;
    let module = state.modules.remove(&module).ok_or_else(|| stale("module", module))?;
    module.object.region().free();
    state.gpus[module.gpu].space.unmap(module.object.region().address());
    Ok(())
}

fn packet(
    processor: Processor,
    kernel: &Kernel,
    grid: [u32; 3],
    workgroup: [u32; 3],
    lds_bytes: u32,
) -> Result<Packet> {
    let product = |sizes: [u32; 3]| sizes.map(u128::from).iter().product::<u128>();
    let (name, most) = (&kernel.name, kernel.max_flat_workgroup_size.min(1024));
    require!(
        (1..=most.into()).contains(&product(workgroup)),
        hipErrorInvalidConfiguration,
        "{name} takes workgroups of 1 to {most} threads, not {workgroup:?}"
    );
    require!(
        (0..3).all(|axis| (1..=MAX_GRID[axis] as u32).contains(&grid[axis]))
            && product(grid) * product(workgroup) <= u32::MAX.into(),
        hipErrorInvalidConfiguration,
        "a grid of {grid:?} workgroups of {workgroup:?} is empty or too large"
    );
    let group_segment_size = kernel.descriptor.group_segment_size.saturating_add(lds_bytes);
    require!(
        group_segment_size <= processor.lds_size(),
        hipErrorInvalidValue,
        "{name} would have {group_segment_size} bytes of LDS"
    );
    Ok(Packet {
        kernel_object: kernel.address,
        kernarg_address: 0,
        grid_size: std::array::from_fn(|axis| grid[axis] * workgroup[axis]),
        workgroup_size: workgroup.map(|size| size as u16),
        group_segment_size,
    })
}

#[expect(clippy::too_many_arguments, reason = "this is HIP's signature")]
pub fn launch(
    state: &mut State,
    function: u64,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    x: u32,
    y: u32,
    z: u32,
    lds_bytes: u32,
    stream: u64,
    arguments: Arguments,
    extra: *const c_void,
) -> Result {
    require!(extra.is_null(), hipErrorInvalidValue, "arguments in `extra` are not emulated");
    let mut modules = state.modules.values();
    let found = modules.find_map(|module| Some((module, module.object.kernel_at(function)?)));
    let (module, kernel) = found.ok_or_else(|| stale("function", function))?;
    let dispatch = Dispatch {
        code: Arc::clone(&module.object),
        packet: packet(
            module.object.processor(),
            kernel,
            [grid_x, grid_y, grid_z],
            [x, y, z],
            lds_bytes,
        )?,
        arguments: arguments.pack(kernel)?,
    };
    state.require_current(module.gpu, "function")?;
    state.submit(stream, Command::Launch(dispatch))
}
