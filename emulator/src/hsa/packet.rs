//! Turns a packet into a job, or into the failure that it deserves.

use std::sync::Arc;

use super::abi::*;
use super::agent::MAX_WORKGROUP_SIZE;
use super::allocations::Origin;
use super::config::Config;
use super::engine::{Dispatch, Failure, Job, Work};
use super::executable::KERNARG_ALIGNMENT;
use super::fences;
use super::report::{Error, Result, require};
use super::state::{Shared, State};
use crate::Processor;
use crate::code_object::Kernel;
use crate::machine::Packet;
use crate::memory::Region;

const BAD_FORMAT: u32 = STATUS_ERROR_INVALID_PACKET_FORMAT;

/// The bytes in a line of RDNA 4's last cache.
const RDNA4_LINE: u64 = 256;

pub type Words = [u32; 16];

#[derive(Clone, Copy)]
pub struct Header(pub u16);

impl Header {
    fn field(self, shift: u32, bits: u32) -> u32 {
        u32::from(self.0) >> shift & ((1 << bits) - 1)
    }

    pub fn kind(self) -> u32 {
        self.field(0, 8)
    }

    pub fn has_barrier(self) -> bool {
        self.field(PACKET_HEADER_BARRIER, 1) == 1
    }

    pub fn acquire(self) -> u32 {
        self.field(PACKET_HEADER_SCACQUIRE_FENCE_SCOPE, 2)
    }

    pub fn release(self) -> u32 {
        self.field(PACKET_HEADER_SCRELEASE_FENCE_SCOPE, 2)
    }
}

/// A packet whose doorbell has rung.
pub struct Arrival {
    pub key: u64,
    pub gpu: usize,
    pub index: u64,
    pub words: Words,
}

/// Names a packet in a report.
pub fn describe(index: u64, kernel: Option<&Kernel>) -> String {
    match kernel {
        Some(kernel) => format!("packet {index} (kernel {})", kernel.name),
        None => format!("packet {index}"),
    }
}

pub fn accept(shared: &Shared, state: &mut State, arrival: Arrival) -> Job {
    decode(shared, state, &arrival).unwrap_or_else(|error| {
        let packet: DispatchPacket = bytemuck::cast(arrival.words);
        let kernel = state.kernel(packet.kernel_object).map(|(_, kernel)| kernel);
        let failure = match state.record(&describe(arrival.index, kernel), error) {
            // Only the argument block is read this early.
            STATUS_ERROR_MEMORY_FAULT => Failure::PageFault(packet.kernarg_address),
            status => Failure::Queue(status),
        };
        // It keeps its signal, so that the host's wait brings the failure about.
        Job { completion: packet.completion_signal, ..Job::new(Work::Fail(failure)) }
    })
}

fn decode(shared: &Shared, state: &mut State, arrival: &Arrival) -> Result<Job> {
    let words = arrival.words;
    let header = Header(words[0] as u16);
    let valid = header.0 >> 13 == 0 && header.acquire().max(header.release()) <= FENCE_SCOPE_SYSTEM;
    require!(valid, BAD_FORMAT, "header {:#06x} has reserved bits or scopes", header.0);
    let mut job = match header.kind() {
        PACKET_TYPE_KERNEL_DISPATCH => {
            dispatch(&shared.config, state, arrival.gpu, &bytemuck::cast(words))?
        }
        PACKET_TYPE_BARRIER_AND => barrier(&bytemuck::cast(words))?,
        kind => return Err(Error::violation(BAD_FORMAT, format!("bad packet type {kind}"))),
    };
    (job.header, job.words) = (header, words);
    state.check_signals(&job)?;
    fences::check_overlap(&job, &state.engines[&arrival.key], &state.allocations)?;
    if let Work::Dispatch(_) = job.work
        && let Some(injected) = state.injected.dispatch.take()
    {
        job.work = injected;
    }
    Ok(job)
}

fn barrier(packet: &BarrierPacket) -> Result<Job> {
    let clean = packet.reserved0 == 0 && packet.reserved1 == 0 && packet.reserved2 == 0;
    require!(clean, BAD_FORMAT, "a reserved field is not zero");
    let dependencies = packet.dep_signal.into_iter().filter(|&signal| signal != 0).collect();
    Ok(Job { dependencies, completion: packet.completion_signal, ..Job::new(Work::Barrier) })
}

fn dispatch(config: &Config, state: &State, gpu: usize, packet: &DispatchPacket) -> Result<Job> {
    let clean = packet.reserved0 == 0 && packet.reserved2 == 0;
    require!(clean, BAD_FORMAT, "a reserved field is not zero");
    let object = packet.kernel_object;
    let Some((loaded, kernel)) = state.kernel(object).filter(|(loaded, _)| loaded.gpu == gpu)
    else {
        let cause = format!("{object:#x} is no kernel object of a frozen executable on this GPU");
        return Err(Error::violation(STATUS_ERROR_INVALID_CODE_OBJECT, cause));
    };
    check_grid(config, packet)?;
    check_resources(kernel, loaded.code.processor().lds_size(), packet)?;
    if loaded.code.processor() == Processor::Gfx1201 {
        check_rdna4(packet)?;
    }
    let mut arguments = vec![0; kernel.descriptor.kernarg_size as usize];
    let argument_region = (!arguments.is_empty())
        .then(|| read_arguments(state, gpu, packet.kernarg_address, &mut arguments))
        .transpose()?;
    let dispatch = Dispatch {
        packet: Packet {
            kernel_object: object,
            kernarg_address: packet.kernarg_address,
            grid_size: packet.grid_size,
            workgroup_size: packet.workgroup_size,
            group_segment_size: packet.group_segment_size,
        },
        code: Arc::clone(&loaded.code),
        arguments,
        argument_region,
    };
    Ok(Job { completion: packet.completion_signal, ..Job::new(Work::Dispatch(dispatch)) })
}

/// What HIP does there, so that a kernel reads no stale line of the host's memory.
fn check_rdna4(packet: &DispatchPacket) -> Result {
    let is_acquired = Header(packet.header).acquire() == FENCE_SCOPE_SYSTEM;
    require!(is_acquired, BAD_FORMAT, "on RDNA 4 every dispatch must acquire at system scope");
    let address = packet.kernarg_address;
    require!(
        address.is_multiple_of(RDNA4_LINE),
        BAD_FORMAT,
        "on RDNA 4 the arguments at {address:#x} must start a cache line of {RDNA4_LINE} bytes"
    );
    Ok(())
}

fn check_grid(config: &Config, packet: &DispatchPacket) -> Result {
    const BAD: u32 = STATUS_ERROR_INCOMPATIBLE_ARGUMENTS;
    let DispatchPacket { setup, grid_size: grid, workgroup_size: workgroup, .. } = *packet;
    require!((1..=3).contains(&setup), BAD, "setup is {setup}, and must be 1 to 3 dimensions");
    require!(
        (usize::from(setup)..3).all(|axis| grid[axis] == 1 && workgroup[axis] == 1),
        BAD,
        "grid {grid:?} and workgroup {workgroup:?} must be 1 past dimension {setup}"
    );
    let (axes, total) = (config.grid_max_dim, config.grid_max_size);
    require!(
        (0..3).all(|axis| (1..=axes[axis]).contains(&grid[axis]))
            && grid.map(u128::from).iter().product::<u128>() <= total.into(),
        BAD,
        "grid {grid:?} is empty, or past the limits of {axes:?} and {total} in all"
    );
    Ok(())
}

fn check_resources(kernel: &Kernel, lds_size: u32, packet: &DispatchPacket) -> Result {
    let workgroup = packet.workgroup_size;
    let limit = kernel.max_flat_workgroup_size.min(MAX_WORKGROUP_SIZE.into());
    require!(
        (1..=limit.into()).contains(&workgroup.map(u64::from).iter().product::<u64>()),
        STATUS_ERROR_INVALID_ARGUMENT,
        "workgroup {workgroup:?} must have 1 to {limit} work-items"
    );
    let (lds, fixed) = (packet.group_segment_size, kernel.descriptor.group_segment_size);
    require!(
        (fixed..=lds_size).contains(&lds),
        STATUS_ERROR_INVALID_ALLOCATION,
        "the group segment is {lds} bytes, and must be the kernel's {fixed} to {lds_size}"
    );
    let (scratch, needed) = (packet.private_segment_size, kernel.descriptor.private_segment_size);
    require!(
        scratch >= needed,
        STATUS_ERROR_INVALID_ALLOCATION,
        "the private segment is {scratch} bytes, and the kernel needs {needed}"
    );
    Ok(())
}

fn read_arguments(state: &State, gpu: usize, address: u64, out: &mut [u8]) -> Result<Arc<Region>> {
    require!(
        address.is_multiple_of(KERNARG_ALIGNMENT.into()),
        BAD_FORMAT,
        "the arguments at {address:#x} are not {KERNARG_ALIGNMENT}-byte aligned"
    );
    let fault = |cause| Error::violation(STATUS_ERROR_MEMORY_FAULT, format!("arguments: {cause}"));
    let allocation = state.allocations.find(address).filter(|found| found.is_open_to(gpu));
    let allocation = allocation.ok_or_else(|| fault(state.allocations.why_unreachable(address)))?;
    let in_kernarg_pool = matches!(allocation.origin,
        Origin::Pool { flags, .. } if flags & AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT != 0);
    require!(
        in_kernarg_pool,
        BAD_FORMAT,
        "the arguments at {address:#x} are not in a kernarg pool"
    );
    allocation.region.read(address, out).map_err(|error| fault(error.to_string()))?;
    Ok(Arc::clone(&allocation.region))
}
