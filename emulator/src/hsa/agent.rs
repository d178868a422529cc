//! Agents and their instruction sets.

use std::sync::Arc;

use super::abi::*;
use super::config::{Agent, Config};
use super::pointers::{Address, Info, Visitor};
use super::pool::Pool;
use super::report::{Error, Result};
use super::state::{Shared, new_handle};
use crate::Processor;
use crate::memory::AddressSpace;

pub const MAX_WORKGROUP_SIZE: u16 = 1024;

/// An agent of a runtime.
pub struct Node {
    pub handle: u64,
    pub kind: Agent,
    pub pools: Vec<Pool>,
    /// What it may access, if it is a GPU.
    pub space: Arc<AddressSpace>,
    /// Handles and names, the exact one first.
    isas: Vec<(u64, String)>,
}

impl Node {
    pub fn new(index: usize, config: &Config) -> Self {
        let kind = &config.agents[index];
        let bytes = if config.without_memory.contains(&index) { 0 } else { config.memory_size };
        let targets = match kind {
            Agent::Gfx942 | Agent::Emulated(_) => kind.model().isas(),
            Agent::OtherGpu(processor) => vec![processor.clone()],
            Agent::Cpu | Agent::Npu => vec![],
        };
        let isa = |target| (new_handle(), format!("amdgcn-amd-amdhsa--{target}\0"));
        Self {
            handle: new_handle(),
            kind: kind.clone(),
            pools: Pool::all_of(kind, bytes),
            space: Arc::default(),
            isas: targets.into_iter().map(isa).collect(),
        }
    }

    /// The device type, the name and the product name.
    fn identity(&self) -> (u32, &str, String) {
        match &self.kind {
            Agent::Cpu => (DEVICE_TYPE_CPU, "host", "Emulator's host CPU".into()),
            Agent::Gfx942 | Agent::Emulated(_) => {
                let name = self.kind.model().name();
                (DEVICE_TYPE_GPU, name, format!("ferrotile {name} emulator"))
            }
            Agent::OtherGpu(processor) => {
                (DEVICE_TYPE_GPU, processor, "Emulator's other GPU".into())
            }
            Agent::Npu => (DEVICE_TYPE_AIE, "aie2", "Emulator's NPU".into()),
        }
    }
}

impl Shared {
    /// An agent's index in `nodes`.
    pub fn node(&self, handle: u64) -> Result<usize> {
        let index = self.nodes.iter().position(|node| node.handle == handle);
        index.ok_or_else(|| Error::stale(STATUS_ERROR_INVALID_AGENT, "agent", handle))
    }

    fn nearest_cpu(&self, index: usize) -> u64 {
        let (before, after) = self.nodes.split_at(index + 1);
        let mut candidates = before.iter().rev().chain(after);
        candidates.find(|node| node.kind == Agent::Cpu).map_or(0, |node| node.handle)
    }
}

pub fn iterate(shared: &Shared, visitor: Visitor, data: Address) -> Result {
    shared.check_initialised()?;
    visitor.visit(shared.nodes.iter().map(|node| node.handle), data)
}

pub fn get_info(shared: &Shared, agent: u64, attribute: u32, value: Info) -> Result {
    let state = shared.enter()?;
    let index = shared.node(agent)?;
    let (node, config) = (&shared.nodes[index], &shared.config);
    let (device, name, product) = node.identity();
    let is_gpu = node.kind.is_gpu();
    let if_gpu = |number: u32| if is_gpu { number } else { 0 };
    match attribute {
        AGENT_INFO_NAME => value.put_name(name),
        AGENT_INFO_VENDOR_NAME => value.put_name("ferrotile"),
        AMD_AGENT_INFO_PRODUCT_NAME => value.put_name(&product),
        AGENT_INFO_DEVICE => value.put(device),
        AGENT_INFO_FEATURE => value.put(if_gpu(1)),
        AGENT_INFO_PROFILE => value.put(if is_gpu { PROFILE_BASE } else { PROFILE_FULL }),
        AGENT_INFO_WAVEFRONT_SIZE => value.put(if_gpu(node.kind.model().wave_size())),
        AGENT_INFO_WORKGROUP_MAX_DIM => value.put([u16::from(is_gpu) * MAX_WORKGROUP_SIZE; 3]),
        AGENT_INFO_WORKGROUP_MAX_SIZE => value.put(if_gpu(MAX_WORKGROUP_SIZE.into())),
        AGENT_INFO_GRID_MAX_DIM => value.put(config.grid_max_dim.map(if_gpu)),
        AGENT_INFO_GRID_MAX_SIZE => value.put(if_gpu(config.grid_max_size)),
        AGENT_INFO_QUEUE_MIN_SIZE => value.put(if_gpu(config.queue_min_size)),
        AGENT_INFO_QUEUE_MAX_SIZE => value.put(if_gpu(config.queue_max_size)),
        AGENT_INFO_QUEUE_TYPE => value.put(QUEUE_TYPE_MULTI),
        AGENT_INFO_NODE | AMD_AGENT_INFO_DRIVER_NODE_ID => value.put(index as u32),
        AGENT_INFO_ISA => value.put(node.isas.first().map_or(0, |isa| isa.0)),
        AGENT_INFO_VERSION_MAJOR | AGENT_INFO_VERSION_MINOR => value.put(1_u16),
        AMD_AGENT_INFO_COMPUTE_UNIT_COUNT => {
            value.put(if_gpu(config.compute_units.unwrap_or(node.kind.model().compute_units())))
        }
        AMD_AGENT_INFO_BDFID => value.put(if_gpu((index as u32) << 8)),
        AMD_AGENT_INFO_DOMAIN => value.put(0_u32),
        AMD_AGENT_INFO_NUM_XCC => {
            let has_chiplets = matches!(node.kind.model(), Processor::Gfx942 | Processor::Gfx950);
            value.put(if_gpu(if has_chiplets { 8 } else { 1 }))
        }
        AMD_AGENT_INFO_UUID if is_gpu => {
            value.put_bytes(format!("GPU-{index:02x}00000000000000\0").as_bytes())
        }
        AMD_AGENT_INFO_NEAREST_CPU if config.before_rocm_6 => {
            Err(Error::blameless(STATUS_ERROR_INVALID_ARGUMENT))
        }
        AMD_AGENT_INFO_NEAREST_CPU => value.put(shared.nearest_cpu(index)),
        // Not the system's frequency, which is the one that dispatch times are in.
        AMD_AGENT_INFO_TIMESTAMP_FREQUENCY => value.put(100_000_000_u64),
        AMD_AGENT_INFO_MEMORY_AVAIL => {
            value.put((config.memory_size - state.allocations.used(index)) as u64)
        }
        _ => Err(Error::unknown_attribute(attribute)),
    }
}

pub fn iterate_isas(shared: &Shared, agent: u64, visitor: Visitor, data: Address) -> Result {
    shared.check_initialised()?;
    visitor.visit(shared.nodes[shared.node(agent)?].isas.iter().map(|isa| isa.0), data)
}

pub fn isa_info(shared: &Shared, isa: u64, attribute: u32, value: Info) -> Result {
    shared.check_initialised()?;
    let found = shared.nodes.iter().flat_map(|node| &node.isas).find(|known| known.0 == isa);
    let (_, name) = found.ok_or_else(|| Error::stale(STATUS_ERROR_INVALID_ISA, "ISA", isa))?;
    // The NUL is counted and written, as the real runtime does against its header's word.
    match attribute {
        ISA_INFO_NAME_LENGTH => value.put(name.len() as u32),
        ISA_INFO_NAME => value.put_bytes(name.as_bytes()),
        _ => Err(Error::unknown_attribute(attribute)),
    }
}
