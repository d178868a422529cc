//! Memory pools, and the calls that allocate, open, lock and free.

use std::sync::Arc;

use super::abi::*;
use super::allocations::{Allocation, Origin, POISON};
use super::config::Agent;
use super::pointers::{Address, Handles, Info, Out, Visitor};
use super::report::{Error, Result, require};
use super::state::{Shared, State, new_handle, out_of_resources};
use crate::memory::{AddressSpace, Region};

const GRANULE: usize = 4096;

pub struct Pool {
    handle: u64,
    segment: u32,
    flags: u32,
    size: usize,
    allocatable: bool,
}

impl Pool {
    /// An agent's pools. The right one for a job is never the first or the last, and a GPU also
    /// lists coarse-grained pools that cannot be used.
    pub fn all_of(agent: &Agent, size: usize) -> Vec<Self> {
        const FINE: u32 = AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
        const COARSE: u32 = AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
        const EXTENDED: u32 = AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED;
        const KERNARG: u32 = AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT;
        let segment = AMD_SEGMENT_GLOBAL;
        let view = |flags| Self { handle: new_handle(), segment, flags, size, allocatable: true };
        let closed = |flags| Self { allocatable: false, ..view(flags) };
        match agent {
            Agent::Cpu => [COARSE, KERNARG | FINE, FINE, EXTENDED].map(view).into(),
            Agent::Npu => vec![closed(COARSE)],
            Agent::Gfx942 | Agent::Emulated(_) | Agent::OtherGpu(_) => vec![
                Self {
                    segment: AMD_SEGMENT_GROUP,
                    size: agent.model().lds_size() as usize,
                    ..closed(0)
                },
                closed(COARSE),
                view(FINE),
                view(COARSE),
                view(EXTENDED),
                Self { size: 0, ..view(COARSE) },
            ],
        }
    }
}

impl Shared {
    /// A pool and its owner's index.
    fn pool(&self, handle: u64) -> Result<(usize, &Pool)> {
        let mut owners = self.nodes.iter().enumerate();
        owners
            .find_map(|(i, node)| Some((i, node.pools.iter().find(|pool| pool.handle == handle)?)))
            .ok_or_else(|| Error::stale(STATUS_ERROR_INVALID_MEMORY_POOL, "memory pool", handle))
    }

    fn gpus_among(&self, agents: impl Iterator<Item = usize>) -> Vec<(usize, Arc<AddressSpace>)> {
        let gpus = agents.filter(|&agent| self.nodes[agent].kind.is_gpu());
        gpus.map(|gpu| (gpu, Arc::clone(&self.nodes[gpu].space))).collect()
    }

    pub fn nodes_in(&self, agents: &Handles, count: u32) -> Result<Vec<usize>> {
        agents.read(count)?.into_iter().map(|agent| self.node(agent)).collect()
    }
}

impl State {
    fn add_allocation(&mut self, allocation: Allocation) -> Address {
        let address = Address::new(allocation.region.address());
        self.live.allocations += 1;
        self.live.bytes += allocation.region.size();
        self.allocations.insert(allocation);
        address
    }

    fn remove_allocation(&mut self, address: u64) {
        if let Some(size) = self.allocations.remove(address) {
            self.live.allocations -= 1;
            self.live.bytes -= size;
            self.fences.forget(address);
        }
    }
}

fn not_allocated(address: Address) -> Error {
    Error::stale(STATUS_ERROR_INVALID_ARGUMENT, "pool allocation", address.get())
}

pub fn iterate(shared: &Shared, agent: u64, visitor: Visitor, data: Address) -> Result {
    shared.check_initialised()?;
    visitor.visit(shared.nodes[shared.node(agent)?].pools.iter().map(|pool| pool.handle), data)
}

pub fn get_info(shared: &Shared, pool: u64, attribute: u32, value: Info) -> Result {
    shared.check_initialised()?;
    let (owner, pool) = shared.pool(pool)?;
    let if_allocatable = |bytes: usize| if pool.allocatable { bytes } else { 0 };
    match attribute {
        AMD_MEMORY_POOL_INFO_SEGMENT => value.put(pool.segment),
        AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS => value.put(pool.flags),
        AMD_MEMORY_POOL_INFO_SIZE => value.put(pool.size),
        AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED => value.put(pool.allocatable),
        AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE
        | AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALIGNMENT => value.put(if_allocatable(GRANULE)),
        AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE => value.put(if_allocatable(pool.size)),
        AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL => value.put(shared.nodes[owner].kind == Agent::Cpu),
        _ => Err(Error::unknown_attribute(attribute)),
    }
}

pub fn access_info(shared: &Shared, agent: u64, pool: u64, attribute: u32, value: Info) -> Result {
    shared.check_initialised()?;
    let (agent, (owner, _)) = (shared.node(agent)?, shared.pool(pool)?);
    if attribute != AMD_AGENT_MEMORY_POOL_INFO_ACCESS {
        return Err(Error::unknown_attribute(attribute));
    }
    value.put(match (&shared.nodes[agent].kind, &shared.nodes[owner].kind) {
        _ if agent == owner => AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT,
        (Agent::Cpu, Agent::Cpu) => AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT,
        (accessor, _) if accessor.is_gpu() => AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT,
        _ => AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED,
    })
}

pub fn allocate(shared: &Shared, pool: u64, size: usize, flags: u32, out: Out<Address>) -> Result {
    let mut state = shared.enter_to_allocate()?;
    out.check()?;
    let (owner, pool) = shared.pool(pool)?;
    require!(size > 0, STATUS_ERROR_INVALID_ARGUMENT, "the size is zero");
    require!(flags == 0, STATUS_ERROR_INVALID_ARGUMENT, "flags {flags:#x} are not emulated");
    let usable = pool.allocatable && pool.size > 0;
    require!(usable, STATUS_ERROR_INVALID_ALLOCATION, "the pool is empty or allows no allocation");
    if size > pool.size {
        return Err(Error::blameless(STATUS_ERROR_INVALID_ALLOCATION));
    }
    if size > pool.size - state.allocations.used(owner) {
        return Err(out_of_resources());
    }
    let region = if shared.nodes[owner].kind.is_gpu() {
        Region::device(size)
    } else {
        Region::host_visible(size).and_then(|region| {
            region.fill(region.address(), size, u32::from_ne_bytes([POISON; 4])).map(|()| region)
        })
    };
    let region = region.map_err(|_| out_of_resources())?;
    let mut allocation = Allocation::new(region, Origin::Pool { owner, flags: pool.flags });
    allocation.open_only_to(shared.gpus_among([owner].into_iter()));
    out.set(state.add_allocation(allocation))
}

pub fn free(shared: &Shared, address: Address) -> Result {
    let mut state = shared.enter()?;
    match state.allocations.starting_at(address.get()).map(|allocation| &allocation.origin) {
        Some(Origin::Pool { .. }) => state.remove_allocation(address.get()),
        None if address.get() == 0 => {}
        _ => return Err(not_allocated(address)),
    }
    Ok(())
}

pub fn allow_access(
    shared: &Shared,
    count: u32,
    agents: Handles,
    flags: Address,
    address: Address,
) -> Result {
    let mut state = shared.enter()?;
    require!(count > 0, STATUS_ERROR_INVALID_ARGUMENT, "no agent is named");
    require!(flags.get() == 0, STATUS_ERROR_INVALID_ARGUMENT, "flags must be null");
    let agents = shared.nodes_in(&agents, count)?;
    let allocation = state.allocations.starting_at(address.get());
    let allocation = allocation.ok_or_else(|| not_allocated(address))?;
    let Origin::Pool { owner, .. } = allocation.origin else { return Err(not_allocated(address)) };
    allocation.open_only_to(shared.gpus_among(agents.into_iter().chain([owner])));
    Ok(())
}

pub fn lock(
    shared: &Shared,
    host: Address,
    size: usize,
    agents: Handles,
    count: i32,
    out: Out<Address>,
) -> Result {
    let mut state = shared.enter_to_allocate()?;
    out.check()?;
    let host = host.get();
    let ordinary =
        state.allocations.find(host).is_none() && state.allocations.may_be_ordinary(host);
    require!(ordinary, STATUS_ERROR_INVALID_ARGUMENT, "{host:#x} is not ordinary host memory");
    require!(size > 0 && count >= 0, STATUS_ERROR_INVALID_ARGUMENT, "a size or count is too small");
    let named = shared.nodes_in(&agents, count as u32)?;
    let agents = (0..shared.nodes.len()).filter(|agent| count == 0 || named.contains(agent));
    let region = Region::device(size).map_err(|_| out_of_resources())?;
    let mut allocation = Allocation::new(region, Origin::Locked { host });
    allocation.open_only_to(shared.gpus_among(agents));
    out.set(state.add_allocation(allocation))
}

pub fn unlock(shared: &Shared, host: Address) -> Result {
    let mut state = shared.enter()?;
    let stale = || Error::stale(STATUS_ERROR_INVALID_ARGUMENT, "locked host pointer", host.get());
    let address = state.allocations.locked_at(host.get()).ok_or_else(stale)?;
    state.remove_allocation(address);
    Ok(())
}
