//! The emulator as a device: the HSA binding on the emulated runtime, with that runtime's reports
//! turned into errors.

use std::sync::Arc;
use std::time::Duration;

use ferrotile_emulator::Processor;
use ferrotile_emulator::hsa::{Agent, Config, Runtime, StartError};

use super::hsa::{self, Hsa};
use super::{Backend, Executed, Gpu, Listing, Replay, setting};
use crate::runtime::launch::Launch;
use crate::{DeviceId, DeviceInfo, Error, Gfx, Result, Stream};

/// How many of the emulator's reports an error quotes.
const QUOTED_REPORTS: usize = 4;

/// An emulated machine, whose GPUs can be opened as devices.
pub struct Emulator {
    // Dropped in this order: the runtime's threads call back into the binding.
    runtime: Runtime,
    binding: Arc<hsa::Runtime>,
}

impl Emulator {
    /// Builds the machine and starts the binding on it.
    pub fn new(config: Config) -> Result<Arc<Self>> {
        let runtime = Runtime::new(config).map_err(|error| match error {
            StartError::TooManyRuntimes => Error::OutOfMemory(error.to_string()),
            _ => Error::InvalidArgument(error.to_string()),
        })?;
        // SAFETY: every device keeps `runtime` alive, and it is dropped before `binding`.
        let binding = unsafe {
            hsa::Runtime::start("the emulated runtime", None, |name| runtime.symbol(name))
        }?;
        let emulator = Self { runtime, binding };
        emulator.binding.catch_page_faults()?;
        Ok(Arc::new(emulator))
    }

    /// The emulated runtime, to inspect and to inject faults into.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The machine's GPUs, as they would be listed on real hardware.
    pub fn gpus(&self) -> Vec<Listing> {
        super::amd_gpus(&Ok(Arc::clone(&self.binding)))
    }

    /// Opens the `index`th GPU, which is lost if no launch completes for `timeout` during a wait.
    pub fn open(self: &Arc<Self>, index: usize, timeout: Duration) -> Result<crate::Device> {
        self.backend(index, timeout).map(crate::Device::from_backend)
    }

    fn backend(self: &Arc<Self>, index: usize, timeout: Duration) -> Result<Arc<dyn Backend>> {
        let hsa = Arc::new(self.audit(Hsa::open(&self.binding, index, timeout))?);
        Ok(Arc::new(Emulated { info: relabel(hsa.info()), hsa, emulator: Arc::clone(self) }))
    }

    /// Adds the reports to an error. Any report at all turns success into one.
    fn audit<T>(&self, result: Result<T>) -> Result<T> {
        let reports = self.runtime.reports();
        if reports.is_empty() {
            return result;
        }
        let mut message = result.err().map_or("the GPU is lost".into(), |error| error.to_string());
        for report in reports.iter().take(QUOTED_REPORTS) {
            message += &format!("\nthe emulator reports: {report}");
        }
        if reports.len() > QUOTED_REPORTS {
            message += &format!("\nand {} more", reports.len() - QUOTED_REPORTS);
        }
        Err(Error::DeviceLost(message))
    }
}

fn from_environment(gfx: Gfx) -> Result<Arc<Emulator>> {
    let processor = Processor::named(gfx.name())
        .ok_or_else(|| Error::Unavailable(format!("{} is not emulated", gfx.name())))?;
    let mut config = Config::default();
    config.agents = vec![Agent::Cpu, Agent::Emulated(processor)];
    let seed = setting("FERROTILE_EMULATOR_SEED", "a whole number", |text| text.parse().ok())?;
    config.seed = seed.unwrap_or(config.seed);
    Emulator::new(config)
}

/// Opens the one GPU of a new machine.
pub(super) fn open(gfx: Gfx) -> Result<Arc<dyn Backend>> {
    from_environment(gfx)?.backend(0, hsa::timeout()?)
}

pub(super) fn describe(gfx: Gfx) -> Result<DeviceInfo> {
    let emulator = from_environment(gfx)?;
    Ok(relabel(&hsa::find(&emulator.binding, 0)?.info))
}

/// Nobody should take the emulator's results for a GPU's.
fn relabel(info: &DeviceInfo) -> DeviceInfo {
    DeviceInfo {
        id: Gfx::named(&info.architecture).map_or(DeviceId::Emulator, Gfx::emulator),
        name: format!("{} emulator", info.architecture),
        runtime: format!("emulated {}", info.runtime),
        ..info.clone()
    }
}

struct Emulated {
    info: DeviceInfo,
    // Dropped in this order: the binding calls the runtime as it closes.
    hsa: Arc<Hsa>,
    emulator: Arc<Emulator>,
}

struct Recorded {
    // Dropped in this order, as in `Emulated`.
    hsa: Box<dyn Replay>,
    emulator: Arc<Emulator>,
}

impl Replay for Recorded {
    unsafe fn replay(&self, stream: Option<Stream>) -> Result<()> {
        // SAFETY: the contract is the same.
        self.emulator.audit(unsafe { self.hsa.replay(stream) })
    }
}

impl Backend for Emulated {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn gpu(&self) -> Option<Gpu> {
        self.hsa.gpu()
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        // Auditing a success would drop the address, so earlier reports are looked at first.
        self.emulator.audit(Ok(()))?;
        self.hsa.allocate(bytes).or_else(|error| self.emulator.audit(Err(error)))
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        // SAFETY: the contract is the same.
        unsafe { self.hsa.free(address, bytes) }
    }

    unsafe fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        // SAFETY: the contract is the same.
        self.emulator.audit(unsafe { self.hsa.write(address, data) })
    }

    unsafe fn read(&self, address: u64, out: &mut [u8]) -> Result<()> {
        // SAFETY: the contract is the same.
        self.emulator.audit(unsafe { self.hsa.read(address, out) })
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the contract is the same.
        self.emulator.audit(unsafe { self.hsa.copy(to, from, bytes) })
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        // SAFETY: the contract is the same.
        self.emulator.audit(unsafe { self.hsa.launch(launch) })
    }

    fn record(self: Arc<Self>, launches: &[Launch]) -> Result<Box<dyn Replay>> {
        let hsa = self.emulator.audit(Arc::clone(&self.hsa).record(launches))?;
        Ok(Box::new(Recorded { hsa, emulator: Arc::clone(&self.emulator) }))
    }

    fn synchronize(&self) -> Result<()> {
        self.emulator.audit(self.hsa.synchronize())
    }

    unsafe fn time(
        &self,
        samples: usize,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Duration>> {
        // SAFETY: the contract is the same.
        self.emulator.audit(unsafe { self.hsa.time(samples, work) })
    }

    fn executed(&self) -> Option<Executed> {
        let counts = self.emulator.runtime.executed();
        Some(Executed {
            valu: counts.valu,
            salu: counts.salu,
            vmem: counts.vmem,
            lds: counts.lds,
            mfma: counts.mfma,
        })
    }
}
