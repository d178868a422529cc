//! HIP's C functions in front of the machine, stricter than the real runtime.
//!
//! Work on a stream runs only when something waits for it, so a caller that launches on the wrong
//! stream, or forgets to wait, sees stale data every time.
//!
//! ```
//! use ferrotile_emulator::hip::{Config, Runtime};
//!
//! let runtime = Runtime::new(Config::default())?;
//! let (address, mut count) = (runtime.symbol("hipGetDeviceCount").unwrap(), 0);
//! // SAFETY: this is the function's signature in hip_runtime_api.h.
//! let get_count: extern "C" fn(&mut i32) -> u32 = unsafe { std::mem::transmute(address) };
//! assert_eq!((get_count(&mut count), count), (0, 1));
//! # Ok::<(), ferrotile_emulator::hsa::StartError>(())
//! ```

mod abi;
mod capture;
mod device;
mod exports;
mod memory;
mod module;
mod state;
mod stream;

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex};

pub use abi::header_assertions;
use state::{SLOTS, State, lock};

use crate::hsa::{Report, StartError};

/// What a runtime presents. The default is one gfx942.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Each GPU's processor. Only one that names a [`Processor`](crate::Processor) loads code.
    pub gpus: Vec<String>,
    /// The bytes that each GPU holds.
    pub memory_size: usize,
    /// Chooses the order of waves and workgroups, and the errors of approximate instructions.
    pub seed: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self { gpus: vec!["gfx942".into()], memory_size: 32 << 30, seed: 0 }
    }
}

/// One emulated system. Runtimes in one process are independent.
///
/// Dropping it frees its memory and invalidates its symbols.
pub struct Runtime {
    state: Arc<Mutex<State>>,
    slot: usize,
}

impl Runtime {
    /// Builds a system.
    pub fn new(config: Config) -> Result<Self, StartError> {
        let state = Arc::new(Mutex::new(State::new(config)));
        let slot = SLOTS.claim(&state).ok_or(StartError::TooManyRuntimes)?;
        Ok(Self { state, slot })
    }

    /// The name of every function.
    pub fn functions() -> impl Iterator<Item = &'static str> {
        exports::SIGNATURES.iter().flat_map(|signature| signature.names).copied()
    }

    /// The address of a HIP function of this runtime, as `dlsym` would give it.
    pub fn symbol(&self, name: &str) -> Option<*const c_void> {
        exports::symbol(self.slot, name)
    }

    /// The faults and broken rules so far, oldest first, up to 10,000.
    pub fn reports(&self) -> Vec<Report> {
        lock(&self.state).reports.clone()
    }

    /// How many allocations, streams, events, modules and graphs exist, null streams apart.
    pub fn live(&self) -> usize {
        lock(&self.state).live()
    }

    /// How many launches, copies and other commands are queued and have not run.
    pub fn pending(&self) -> usize {
        lock(&self.state).streams.values().map(|stream| stream.queued.len()).sum()
    }

    /// How many calls have allocated, freed, loaded, unloaded or waited, or tried to.
    pub fn blocking_calls(&self) -> u64 {
        lock(&self.state).blocking_calls
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("slot", &self.slot).finish_non_exhaustive()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        SLOTS.vacate(self.slot);
    }
}
