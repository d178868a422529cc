//! Back ends, which own memory and submit launches. They know no operation.

mod cuda;
mod declare;
#[cfg(feature = "emulator")]
mod emulator;
mod hip;
mod host;
mod hsa;
mod library;
mod streamed;
mod support;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "emulator")]
pub use emulator::Emulator;
use ferrotile_device::target::Target;
pub use hip::Runtime as HipRuntime;
pub use hsa::catch_page_faults;

use crate::runtime::launch::{Launch, Visit};
use crate::{DeviceId, DeviceInfo, Error, Gfx, Result, Stream};

/// What planning needs to know about a GPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gpu {
    pub(crate) target: Target,
    /// The most workgroups in each dimension of a launch.
    pub(crate) max_workgroups: [u32; 3],
    /// The most threads in each dimension of a launch.
    pub(crate) max_threads: [u64; 3],
    /// The most threads in a whole launch.
    pub(crate) max_total_threads: u64,
    /// AMD's compute units or NVIDIA's multiprocessors, as the runtime counts them.
    pub(crate) compute_units: u32,
}

/// Wave instructions that the emulator has executed, by class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Executed {
    /// Vector arithmetic, without the matrix instructions.
    pub valu: u64,
    /// Scalar arithmetic, scalar loads and program control.
    pub salu: u64,
    /// Vector loads and stores of global memory.
    pub vmem: u64,
    /// LDS instructions.
    pub lds: u64,
    /// Matrix instructions.
    pub mfma: u64,
}

impl Gpu {
    /// The largest grid of workgroups of `threads` that is at most `wanted` along x, as [x, y].
    pub(crate) fn largest_grid(&self, threads: u32, wanted: u64) -> [u64; 2] {
        let [most_x, most_y, _] = self.max_workgroups.map(u64::from);
        let total = self.max_total_threads / u64::from(threads);
        let x = wanted.min(most_x).min(self.max_threads[0] / u64::from(threads)).min(total).max(1);
        [x, most_y.min(self.max_threads[1]).min(total / x).max(1)]
    }
}

/// One device's memory and its one queue. Calls take effect in the order they are made.
pub(crate) trait Backend: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// None for the CPU, which runs operations itself and takes no launches.
    fn gpu(&self) -> Option<Gpu>;

    /// Its queue, if the runtime has a handle for that.
    fn stream(&self) -> Option<Stream> {
        None
    }

    /// The address of `bytes` zero bytes, aligned to 16 or more. `bytes` is not 0.
    fn allocate(&self, bytes: usize) -> Result<u64>;

    /// Frees an allocation once the launches in flight no longer need it.
    ///
    /// # Safety
    /// The arguments describe a live allocation of this back end, which is not used again.
    unsafe fn free(&self, address: u64, bytes: usize);

    /// Copies `data`, which is not empty, to the device.
    ///
    /// # Safety
    /// The range lies inside a live allocation that the caller holds exclusively.
    unsafe fn write(&self, address: u64, data: &[u8]) -> Result<()>;

    /// Fills `out`, which is not empty, from the device.
    ///
    /// # Safety
    /// The range lies inside a live allocation.
    unsafe fn read(&self, address: u64, out: &mut [u8]) -> Result<()>;

    /// The runtime's own copy within the device, which benchmarks measure kernels against.
    ///
    /// # Safety
    /// The ranges are not empty and lie inside different live allocations, and the caller holds
    /// `to` exclusively.
    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()>;

    /// Queues a launch, and returns without waiting for it.
    ///
    /// # Safety
    /// The arguments match the kernel's, and with this geometry it touches only live allocations
    /// of this back end, writing only those that the caller holds exclusively.
    unsafe fn launch(&self, launch: &Launch) -> Result<()>;

    /// Queues a launch on the application's stream, without waiting or allocating.
    ///
    /// # Safety
    /// As for [`Self::launch`] and [`Plan::run_on`](crate::Plan::run_on).
    unsafe fn launch_on(&self, _launch: &Launch, _stream: Stream) -> Result<()> {
        Err(Stream::refusal(self.info().id))
    }

    /// Queues a launch `count` times, with as little of this crate's own work in between as the
    /// runtime allows. Benchmarks take that for the runtime's cost.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    unsafe fn launch_repeatedly(&self, launch: &Launch, count: usize) -> Result<()> {
        // SAFETY: as the caller promises.
        (0..count).try_for_each(|_| unsafe { self.launch(launch) })
    }

    /// Loads the kernels of `launches`, which is not empty, and prepares them to run in order.
    fn record(self: Arc<Self>, launches: &[Launch]) -> Result<Box<dyn Replay>>;

    /// Loads the kernels of some `launches` now, if loading them at a launch would wait for the device.
    fn prepare(&self, _launches: &dyn Fn(Visit<'_>) -> Result<()>) -> Result<()> {
        Ok(())
    }

    fn synchronize(&self) -> Result<()>;

    /// How long the launches and copies that `work` makes take by the device's clock, `samples`
    /// times over. `work` does nothing else with the device, and may be called once and replayed.
    ///
    /// # Safety
    /// Every buffer that `work` uses stays alive until this returns.
    unsafe fn time(
        &self,
        samples: usize,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Duration>>;

    /// What the completed launches have executed, where that is counted.
    fn executed(&self) -> Option<Executed> {
        None
    }
}

/// Launches that a back end has prepared. Dropping them waits for its queue.
pub(crate) trait Replay: Send + Sync {
    /// Queues them on `stream`, or else on the back end's queue, without allocating.
    ///
    /// # Safety
    /// For each launch, as for [`Backend::launch`], or with a stream [`Backend::launch_on`].
    unsafe fn replay(&self, stream: Option<Stream>) -> Result<()>;
}

pub(crate) fn open(id: DeviceId) -> Result<Arc<dyn Backend>> {
    Ok(match id {
        DeviceId::Auto => return open(choose().0),
        DeviceId::Cpu => Arc::new(host::Host::new()),
        DeviceId::Cuda(index) => Arc::new(cuda::open(index)?),
        DeviceId::Hip(index) => Arc::new(hip::installed()?.backend(index)?),
        DeviceId::Hsa(index) => {
            Arc::new(hsa::Hsa::open(&hsa::installed()?, index, hsa::timeout()?)?)
        }
        DeviceId::Emulator => emulator::open(Gfx::Gfx942)?,
        DeviceId::Emulated(gfx) => emulator::open(gfx)?,
    })
}

/// A device's id, and what it is or why it cannot be used.
pub type Listing = (DeviceId, Result<DeviceInfo>);

/// The CPU, the emulators, and each GPU or the reason that its family has none.
pub fn devices() -> Vec<Listing> {
    let cpu = (DeviceId::Cpu, Ok(host::Host::new().info().clone()));
    let emulators = Gfx::ALL.iter().map(|&gfx| (gfx.emulator(), emulator::describe(gfx))).collect();
    [vec![cpu], emulators, amd_gpus(&hsa::installed()), hip_gpus(), nvidia_gpus()].concat()
}

/// The device that `Auto` opens, and the GPUs passed over on the way. NVIDIA's driver is not started
/// if there is a supported AMD GPU.
pub(crate) fn choose() -> (DeviceId, Vec<(DeviceId, Error)>) {
    let mut skipped = Vec::new();
    let mut first = |gpus: Vec<Listing>, is_present: bool| {
        for (id, info) in gpus {
            let Err(reason) = info else { return Some(id) };
            skipped.extend(is_present.then_some((id, reason)));
        }
        None
    };
    // A kernel driver's file shows that there is a GPU, even where no runtime lists it.
    let is_present =
        |count: Result<usize>, file| count.is_ok_and(|count| count > 0) || Path::new(file).exists();
    let hsa = hsa::installed();
    let amd_count = hsa.clone().and_then(|runtime| hsa::count(&runtime));
    let gpu = first(amd_gpus(&hsa), is_present(amd_count, "/dev/kfd"))
        .or_else(|| first(nvidia_gpus(), is_present(cuda::count(), "/dev/nvidiactl")));
    (gpu.unwrap_or(DeviceId::Cpu), skipped)
}

fn amd_gpus(runtime: &Result<Arc<hsa::Runtime>>) -> Vec<Listing> {
    let runtime = || runtime.as_ref().map_err(Error::clone);
    let describe = |index| Ok(hsa::find(runtime()?, index)?.info);
    family(DeviceId::Hsa, runtime().and_then(hsa::count), describe)
}

fn hip_gpus() -> Vec<Listing> {
    hip::installed().map_or_else(|error| vec![(DeviceId::Hip(0), Err(error))], |hip| hip.gpus())
}

fn nvidia_gpus() -> Vec<Listing> {
    family(DeviceId::Cuda, cuda::count(), |index| Ok(cuda::find(index)?.info))
}

/// A family that has no GPU lists its first, whose error says why.
fn family(
    id: fn(usize) -> DeviceId,
    count: Result<usize>,
    describe: impl Fn(usize) -> Result<DeviceInfo>,
) -> Vec<Listing> {
    (0..count.unwrap_or(0).max(1)).map(|index| (id(index), describe(index))).collect()
}

/// The value of an environment variable, if it is set and not empty.
fn setting<T>(name: &str, expected: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let wrong = || Error::InvalidArgument(format!("{name} must be {expected}, not {text:?}"));
    text.to_str().and_then(|text| parse(text.trim())).map(Some).ok_or_else(wrong)
}

#[cfg(not(feature = "emulator"))]
mod emulator {
    use super::{Arc, Backend, DeviceInfo, Error, Gfx, Result};

    fn left_out() -> Error {
        Error::Unavailable("ferrotile was built without its `emulator` feature".into())
    }

    pub(super) fn open(_: Gfx) -> Result<Arc<dyn Backend>> {
        Err(left_out())
    }

    pub(super) fn describe(_: Gfx) -> Result<DeviceInfo> {
        Err(left_out())
    }
}
