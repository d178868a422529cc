//! Finding a supported GPU, its limits and its memory pools.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use bytemuck::Zeroable;

use super::declare::Attribute;
use super::raw::*;
use super::runtime::Owned;
use super::{Runtime, system};
use crate::runtime::backend::{Gpu, library, support};
use crate::{DeviceId, DeviceInfo, Error, Result};

/// A CPU, GPU or other processor.
#[derive(Clone)]
pub(super) struct Agent {
    pub(super) runtime: Arc<Runtime>,
    pub(super) handle: hsa_agent_t,
}

impl Agent {
    pub(super) fn info<T: Zeroable>(&self, attribute: Attribute<hsa_agent_info_t, T>) -> Result<T> {
        // SAFETY: an agent lives as long as its runtime.
        unsafe { self.runtime.info(self.runtime.api.hsa_agent_get_info, self.handle, attribute) }
    }

    /// The agent's own target, such as `amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-`.
    fn target(&self) -> Result<String> {
        let (runtime, get_info) = (&self.runtime, self.runtime.api.hsa_isa_get_info_alt);
        // SAFETY: the agent is live.
        let isas = runtime.collect("listing instruction sets", |visit, data| unsafe {
            (runtime.api.hsa_agent_iterate_isas)(self.handle, visit, data)
        })?;
        // Generic targets follow the exact one.
        let Some(&isa) = isas.first() else { return Ok("unknown".into()) };
        // SAFETY: the name has room for a NUL, which the header and the runtime count differently.
        unsafe {
            let mut name =
                vec![0; runtime.info(get_info, isa, HSA_ISA_INFO_NAME_LENGTH)? as usize + 1];
            let status = get_info(isa, HSA_ISA_INFO_NAME.0, name.as_mut_ptr().cast());
            runtime.check(status, "naming an instruction set").map(|()| library::text(&name))
        }
    }

    /// `GPU-` and 16 hexadecimal digits.
    fn uuid(&self) -> Result<String> {
        let attribute = Attribute(hsa_agent_info_t(HSA_AMD_AGENT_INFO_UUID.0), PhantomData);
        Ok(library::text(&self.info::<[u8; 21]>(attribute)?))
    }

    /// The first pool of global memory that has `flag` and can be allocated from.
    fn pool(&self, flag: hsa_amd_memory_pool_global_flag_t) -> Result<hsa_amd_memory_pool_t> {
        let (runtime, get) = (&self.runtime, self.runtime.api.hsa_amd_memory_pool_get_info);
        // SAFETY: the agent is live.
        let pools = runtime.collect("listing memory pools", |visit, data| unsafe {
            (runtime.api.hsa_amd_agent_iterate_memory_pools)(self.handle, visit, data)
        })?;
        for pool in pools {
            // SAFETY: a pool lives as long as its runtime.
            let suits = unsafe {
                runtime.info(get, pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT)? == HSA_AMD_SEGMENT_GLOBAL
                    && runtime.info(get, pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED)? != 0
                    && runtime.info(get, pool, HSA_AMD_MEMORY_POOL_INFO_SIZE)? != 0
                    && runtime.info(get, pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS)? & flag.0 != 0
            };
            if suits {
                return Ok(pool);
            }
        }
        Err(Error::Unavailable(format!("the HSA runtime has no memory pool with flag {}", flag.0)))
    }

    /// This GPU's own memory.
    pub(super) fn tensor_pool(&self) -> Result<hsa_amd_memory_pool_t> {
        self.pool(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED)
    }

    /// Coherent host memory that can hold kernel arguments. It is the nearest CPU's, unless that
    /// CPU is a NUMA node with no memory.
    fn host_pool(&self) -> Result<hsa_amd_memory_pool_t> {
        let pool = |cpu: &Self| cpu.pool(HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT);
        let nearest = Self { handle: self.info(HSA_AMD_AGENT_INFO_NEAREST_CPU)?, ..self.clone() };
        pool(&nearest).or_else(|error| {
            let cpus = agents(&self.runtime, HSA_DEVICE_TYPE_CPU)?;
            cpus.iter().find_map(|cpu| pool(cpu).ok()).ok_or(error)
        })
    }

    /// Allocates host memory that this GPU may access.
    pub(super) fn host_memory(&self, bytes: usize, action: &str) -> Result<Owned<*mut c_void>> {
        let (runtime, api, pool) = (&self.runtime, &self.runtime.api, self.host_pool()?);
        // SAFETY: the two functions are a pair.
        let memory = unsafe {
            runtime.own(action, api.hsa_amd_memory_pool_free, |address| {
                (api.hsa_amd_memory_pool_allocate)(pool, bytes, 0, address)
            })
        }?;
        // Host pools are closed to GPUs, whatever they report.
        // SAFETY: the list has one agent, the flags must be null, and the allocation is live.
        let allowed = unsafe {
            (api.hsa_amd_agents_allow_access)(1, &self.handle, ptr::null(), memory.handle)
        };
        runtime.check(allowed, action).map(|()| memory)
    }
}

/// Every agent of one kind, supported or not, in the runtime's order.
fn agents(runtime: &Arc<Runtime>, kind: hsa_device_type_t) -> Result<Vec<Agent>> {
    // SAFETY: the runtime is started.
    let handles = runtime.collect("listing agents", |visit, data| unsafe {
        (runtime.api.hsa_iterate_agents)(visit, data)
    })?;
    let mut agents = Vec::new();
    for handle in handles {
        let agent = Agent { runtime: Arc::clone(runtime), handle };
        if agent.info(HSA_AGENT_INFO_DEVICE)? == kind {
            agents.push(agent);
        }
    }
    Ok(agents)
}

/// The GPUs that the process may use, supported or not, numbered as HIP would. There is at least one.
fn gpus(runtime: &Arc<Runtime>) -> Result<Vec<Agent>> {
    let all = agents(runtime, HSA_DEVICE_TYPE_GPU)?;
    if all.is_empty() {
        return Err(system::no_gpu(&format!("{} lists none", runtime.path)));
    }
    let Some(filter) = &runtime.filter else { return Ok(all) };
    let visible = filter.select(&all.iter().map(Agent::uuid).collect::<Result<Vec<_>>>()?);
    if visible.is_empty() {
        return Err(Error::Unavailable(format!("no AMD GPU: {filter} hides every one")));
    }
    Ok(visible.into_iter().map(|index| all[index].clone()).collect())
}

pub(in crate::runtime::backend) fn count(runtime: &Arc<Runtime>) -> Result<usize> {
    Ok(gpus(runtime)?.len())
}

/// A supported GPU. Finding one creates no queue and loads no code.
pub(in crate::runtime::backend) struct Found {
    pub(in crate::runtime::backend) info: DeviceInfo,
    pub(super) agent: Agent,
    pub(super) limits: Gpu,
    pub(super) max_workgroup_size: u32,
}

pub(in crate::runtime::backend) fn find(runtime: &Arc<Runtime>, index: usize) -> Result<Found> {
    let (gpus, id) = (gpus(runtime)?, DeviceId::Hsa(index));
    let agent = gpus.get(index).cloned().ok_or_else(|| {
        let filter =
            runtime.filter.as_ref().map(|filter| format!(", with {filter}")).unwrap_or_default();
        Error::Unavailable(format!("no {id}: the number of AMD GPUs is {}{filter}", gpus.len()))
    })?;
    let name = library::text(&agent.info(HSA_AMD_AGENT_INFO_PRODUCT_NAME)?);
    let (architecture, target) = support::amd(id, &name, &agent.target()?)?;
    // The version below is HSA's and not ROCm's, so an attribute that came with 6.0 tells the age.
    if agent.info(HSA_AMD_AGENT_INFO_NEAREST_CPU).is_err() {
        return Err(library::too_old(&runtime.path, "it predates ROCm 6.0", system::INSTALL));
    }
    let major = runtime.system_info(HSA_SYSTEM_INFO_VERSION_MAJOR)?;
    let minor = runtime.system_info(HSA_SYSTEM_INFO_VERSION_MINOR)?;
    // HSA limits a grid's work-items, and its workgroups only through them.
    let max_grid = agent.info(HSA_AGENT_INFO_GRID_MAX_DIM)?;
    let units = agent.info(HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT)?;
    let limits = Gpu {
        target,
        max_workgroups: max_grid,
        max_threads: max_grid.map(u64::from),
        max_total_threads: agent.info(HSA_AGENT_INFO_GRID_MAX_SIZE)?.into(),
        compute_units: if target.spec().pairs_units { units.div_ceil(2) } else { units },
    };
    let (get, pool) = (runtime.api.hsa_amd_memory_pool_get_info, agent.tensor_pool()?);
    // SAFETY: a pool lives as long as its runtime.
    let memory_bytes = unsafe { runtime.info(get, pool, HSA_AMD_MEMORY_POOL_INFO_SIZE) }?;
    Ok(Found {
        info: DeviceInfo {
            id,
            name,
            architecture,
            target: Some(target.spec().name),
            runtime: format!("HSA {major}.{minor}"),
            compute_units: limits.compute_units as usize,
            memory_bytes,
        },
        limits,
        max_workgroup_size: agent.info(HSA_AGENT_INFO_WORKGROUP_MAX_SIZE)?,
        agent,
    })
}
