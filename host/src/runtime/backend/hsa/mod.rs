//! AMD GPUs, through the HSA runtime. This has run on the emulated runtime and not yet on AMD
//! hardware; it cannot tell the two apart.

mod agent;
mod packet;
mod program;
mod queue;
mod raw;
mod recorded;
mod ring;
mod runtime;
mod staging;
mod system;
mod visible;

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent::Found;
pub(super) use agent::{count, find};
use packet::Arguments;
use program::Program;
use queue::{Queue, lock};
pub(super) use runtime::Runtime;
use staging::Staging;
pub use system::catch_page_faults;
pub(super) use system::{installed, no_gpu};

use super::{Backend, Gpu, Replay, declare, setting};
use crate::runtime::launch::Launch;
use crate::runtime::module::{Loaded, Module};
use crate::{DeviceInfo, Result};

const TIMEOUT: &str = "FERROTILE_TIMEOUT";

/// Long enough for a large launch on the emulator, on a busy machine.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// How long a wait may go without any launch completing.
pub(super) fn timeout() -> Result<Duration> {
    let parse = |text: &str| {
        Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|time| !time.is_zero())
    };
    Ok(setting(TIMEOUT, "a positive number of seconds", parse)?.unwrap_or(DEFAULT_TIMEOUT))
}

pub(super) struct Hsa {
    found: Found,
    pool: raw::hsa_amd_memory_pool_t,
    // What the GPU may still touch is leaked, if it never stops.
    queue: ManuallyDrop<Queue>,
    programs: ManuallyDrop<Loaded<Program>>,
    staging: ManuallyDrop<Staging>,
    /// Allocations that were given up after the device was lost.
    stranded: Mutex<Vec<u64>>,
}

fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

impl Hsa {
    /// Opens the GPU that is `index`th among the runtime's GPUs.
    pub(super) fn open(runtime: &Arc<Runtime>, index: usize, timeout: Duration) -> Result<Self> {
        runtime.check_faults()?;
        let found = find(runtime, index)?;
        let pool = found.agent.tensor_pool()?;
        let staging = Staging::new(&found.agent)?;
        let queue = ManuallyDrop::new(Queue::new(&found.agent, found.limits.target, timeout)?);
        let (programs, staging) = (ManuallyDrop::new(Loaded::new()), ManuallyDrop::new(staging));
        Ok(Self { found, pool, queue, programs, staging, stranded: Mutex::default() })
    }

    fn runtime(&self) -> &Runtime {
        &self.found.agent.runtime
    }

    fn program(&self, module: &'static Module) -> Result<&Program> {
        self.programs.get(module, || {
            // Once Linux has evicted the process's queues, loading would never return.
            self.queue.check()?;
            Program::load(&self.found.agent, module, self.found.limits.target)
        })
    }

    fn encode(&self, launch: &Launch) -> Result<(raw::hsa_kernel_dispatch_packet_t, Arguments)> {
        let (kernel, found) =
            (self.program(launch.kernel.module)?.kernel(launch.kernel)?, &self.found);
        let packet = packet::dispatch(launch, kernel, &found.limits, found.max_workgroup_size)?;
        Ok((packet, Arguments::new(launch, kernel)?))
    }

    /// # Safety
    /// The range is a new allocation.
    unsafe fn zero(&self, start: *mut c_void, bytes: usize) -> Result<()> {
        let (runtime, words, tail) = (self.runtime(), bytes / 4, bytes % 4);
        if words > 0 {
            // SAFETY: the words lie inside the allocation, which is aligned.
            let status = unsafe { (runtime.api.hsa_amd_memory_fill)(start, 0, words) };
            runtime.check(status, "zeroing memory")?;
        }
        // SAFETY: these are the allocation's last bytes.
        unsafe { self.staging.upload(start.wrapping_byte_add(bytes - tail), &[0; 3][..tail]) }
    }

    /// Frees an allocation from any pool, once the launches in flight no longer need it.
    ///
    /// # Safety
    /// The allocation is live, and is not used again.
    unsafe fn retire(&self, address: u64) {
        match self.queue.drain() {
            // SAFETY: the launches that used the allocation have completed.
            Ok(()) => unsafe { self.release(address) },
            Err(_) => lock(&self.stranded).push(address),
        }
    }

    /// # Safety
    /// The allocation is live, and neither the host nor the GPU uses it again.
    unsafe fn release(&self, address: u64) {
        // SAFETY: the caller vouches for the allocation, so this cannot fail.
        unsafe { (self.runtime().api.hsa_amd_memory_pool_free)(pointer(address)) };
    }
}

impl Backend for Hsa {
    fn info(&self) -> &DeviceInfo {
        &self.found.info
    }

    fn gpu(&self) -> Option<Gpu> {
        Some(self.found.limits)
    }

    /// The size is not rounded up, so that the emulator sees an overrun of a single byte.
    fn allocate(&self, bytes: usize) -> Result<u64> {
        self.queue.check()?;
        let (runtime, mut start) = (self.runtime(), ptr::null_mut());
        // SAFETY: the size is not 0, and the runtime writes one pointer.
        match unsafe { (runtime.api.hsa_amd_memory_pool_allocate)(self.pool, bytes, 0, &mut start) }
        {
            raw::HSA_STATUS_SUCCESS => {}
            status => return Err(runtime.error(status, &format!("allocating {bytes} bytes"))),
        }
        let address = start.expose_provenance() as u64;
        // SAFETY: nothing else knows of the allocation.
        unsafe { self.zero(start, bytes).inspect_err(|_| self.release(address)) }?;
        self.queue.touch();
        Ok(address)
    }

    unsafe fn free(&self, address: u64, _: usize) {
        // SAFETY: as the caller promises.
        unsafe { self.retire(address) }
    }

    unsafe fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, which no launch is using any more.
        self.queue.in_order(|| unsafe { self.staging.upload(pointer(address), data) })
    }

    unsafe fn read(&self, address: u64, out: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, which no launch is using any more.
        self.queue.in_order(|| unsafe { self.staging.download(pointer(address), out) })
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges, which no launch is using any more.
        self.queue.in_order(|| unsafe { self.runtime().copy(pointer(to), pointer(from), bytes) })
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let (packet, arguments) = self.encode(launch)?;
        // SAFETY: the packet is checked, the program outlives the queue, and `free` waits.
        unsafe { self.queue.dispatch(packet, arguments) }
    }

    fn record(self: Arc<Self>, launches: &[Launch]) -> Result<Box<dyn Replay>> {
        Ok(Box::new(recorded::Recorded::new(self, launches)?))
    }

    fn synchronize(&self) -> Result<()> {
        self.queue.drain()
    }

    unsafe fn time(
        &self,
        samples: usize,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Duration>> {
        (0..samples).map(|_| self.queue.time(work)).collect()
    }
}

impl Drop for Hsa {
    fn drop(&mut self) {
        if !self.queue.stop() {
            return;
        }
        // SAFETY: no field is used again. Once the queue is destroyed, the packets that a
        // fault left in it can no longer reach the code or the stranded memory.
        unsafe {
            ManuallyDrop::drop(&mut self.queue);
            ManuallyDrop::drop(&mut self.programs);
            ManuallyDrop::drop(&mut self.staging);
            lock(&self.stranded).iter().for_each(|&address| self.release(address));
        }
    }
}
