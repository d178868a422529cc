//! The system that a runtime presents.

use std::time::Duration;

use crate::Processor;

/// A processor that `hsa_iterate_agents` lists.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Agent {
    /// A CPU, which owns the host pools.
    Cpu,
    /// An emulated gfx942.
    Gfx942,
    /// An emulated GPU with any processor.
    Emulated(Processor),
    /// A GPU with this processor name, such as `gfx1030`. It loads no code object.
    OtherGpu(String),
    /// A neural processor: neither a CPU nor a GPU.
    Npu,
}

impl Agent {
    pub(super) fn is_gpu(&self) -> bool {
        matches!(self, Self::Gfx942 | Self::Emulated(_) | Self::OtherGpu(_))
    }

    /// The processor that runs its code.
    pub(super) fn processor(&self) -> Option<Processor> {
        match *self {
            Self::Gfx942 => Some(Processor::Gfx942),
            Self::Emulated(processor) => Some(processor),
            _ => None,
        }
    }

    /// The processor whose limits it reports, if it is a GPU.
    pub(super) fn model(&self) -> Processor {
        self.processor().unwrap_or(Processor::Gfx942)
    }
}

/// What a runtime presents. The default is a CPU, then one gfx942 with the real limits.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The agents, in order. A GPU's nearest CPU is the last before it, or else the first.
    pub agents: Vec<Agent>,
    /// Whether `hsa_init` fails, as it does with no kernel driver.
    pub driver_missing: bool,
    /// Whether agents do not know their nearest CPU, as before ROCm 6.0.
    pub before_rocm_6: bool,
    /// Whether `hsa_memory_copy` fails to pin ordinary host memory, as it does for read-only pages.
    pub pinning_fails: bool,
    /// Chooses the order of waves and workgroups, and the errors of approximate instructions.
    pub seed: u64,
    /// Whether the machine reports what the chip would let pass. HSA's rules hold either way.
    pub strict: bool,
    /// The smallest queue, in packets: a power of two.
    pub queue_min_size: u32,
    /// The largest queue, in packets: a power of two.
    pub queue_max_size: u32,
    /// The most work-items along each axis of a grid.
    pub grid_max_dim: [u32; 3],
    /// The most work-items in a grid.
    pub grid_max_size: u32,
    /// The bytes that each agent's pools hold between them.
    pub memory_size: usize,
    /// The positions in `agents` of those whose pools are empty.
    pub without_memory: Vec<usize>,
    /// The number of compute units that each GPU claims, in place of a whole card's.
    pub compute_units: Option<u32>,
    /// Work that the host neither waits for nor polls starts after one to two times this long.
    pub start_delay: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            agents: vec![Agent::Cpu, Agent::Gfx942],
            driver_missing: false,
            before_rocm_6: false,
            pinning_fails: false,
            seed: 0,
            strict: true,
            queue_min_size: 64,
            queue_max_size: 1 << 17,
            grid_max_dim: [i32::MAX as u32, 65535, 65535],
            grid_max_size: u32::MAX,
            memory_size: 32 << 30,
            without_memory: Vec::new(),
            compute_units: None,
            start_delay: Duration::from_millis(200),
        }
    }
}

/// Why a runtime could not be built.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The configuration describes no possible system.
    #[error("bad emulator configuration: {0}")]
    BadConfig(&'static str),
    /// Every set of C functions is taken.
    #[error("a process can hold at most {} emulated runtimes at once", crate::c_api::SLOT_COUNT)]
    TooManyRuntimes,
}

impl Config {
    pub(super) fn validate(&self) -> Result<(), StartError> {
        let require = |holds: bool, rule| holds.then_some(()).ok_or(StartError::BadConfig(rule));
        let (min, max) = (self.queue_min_size, self.queue_max_size);
        require(self.agents.contains(&Agent::Cpu), "the agents must include a CPU")?;
        require(
            min.is_power_of_two() && max.is_power_of_two() && 2 <= min && min <= max,
            "the queue sizes must be powers of two from 2 up, in order",
        )?;
        require(max <= 1 << 17, "the largest queue has at most 131072 packets")?;
        require(
            self.grid_max_size > 0 && !self.grid_max_dim.contains(&0),
            "the grid limits must be positive",
        )?;
        require(!self.start_delay.is_zero(), "the start delay must be positive")
    }
}
