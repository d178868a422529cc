//! The back end for runtimes that have streams and modules: CUDA and HIP.

mod graph;
pub(super) mod raw;
mod timing;
mod vendor;

use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use raw::{Address, Function, Module, Stream};
pub(super) use vendor::{Names, Vendor};
use vendor::{Owned, call};

use super::{Backend, Gpu, Replay, declare};
use crate::runtime::launch::{Launch, MAX_ARGS, Visit};
use crate::runtime::module::{Kernel, Loaded};
use crate::{DeviceInfo, Result};

pub(super) struct Streamed<V: Vendor> {
    info: DeviceInfo,
    gpu: Gpu,
    vendor: Arc<V>,
    stream: Owned<V, Stream>,
    programs: Loaded<Program<V>>,
}

/// What is loaded of one of our modules, in the order of its kernels.
struct Program<V: Vendor> {
    functions: Box<[OnceLock<Function>]>,
    /// Only the first, if the vendor [loads it whole](Vendor::LOADS_WHOLE).
    modules: Box<[OnceLock<Owned<V, Module>>]>,
}

impl<V: Vendor> Streamed<V> {
    pub(super) fn open(vendor: V, info: DeviceInfo, gpu: Gpu) -> Result<Self> {
        let vendor = Arc::new(vendor);
        let stream = Owned::stream(&vendor)?;
        Ok(Self { info, gpu, vendor, stream, programs: Loaded::new() })
    }

    fn function(&self, id: Kernel) -> Result<Function> {
        let empty = || Ok(Program { functions: id.module.slots(), modules: id.module.slots() });
        let program = self.programs.get(id.module, empty)?;
        let slot = &program.functions[id.index];
        match slot.get() {
            Some(&function) => Ok(function),
            None => self.load(program, id).map(|function| *slot.get_or_init(|| function)),
        }
    }

    #[cold]
    fn load(&self, program: &Program<V>, id: Kernel) -> Result<Function> {
        let (vendor, slot) =
            (&self.vendor, &program.modules[if V::LOADS_WHOLE { 0 } else { id.index }]);
        let module = match slot.get() {
            Some(loaded) => loaded.handle,
            None => {
                let load = |module: &mut Module| vendor.load_module(id, self.gpu.target, module);
                // SAFETY: `load` makes a module.
                let loaded = unsafe { Owned::new(vendor, vendor.api().unload_module, load) }?;
                slot.get_or_init(|| loaded).handle
            }
        };
        let (name, mut function) = (CString::new(id.name()).unwrap_or_default(), Function(0));
        // SAFETY: the module is loaded, and the name ends in a NUL.
        vendor.enter_relaxed(|| unsafe {
            let status = (vendor.api().find_function)(&mut function, module, name.as_ptr());
            vendor.check(status, &format!("finding the kernel {}", id.name()))?;
            vendor.prepare(function)
        })?;
        Ok(function)
    }

    /// # Safety
    /// As for [`Backend::launch_on`].
    unsafe fn submit(&self, launch: &Launch, stream: Stream, count: usize) -> Result<()> {
        // The runtime reads each argument's own size, which on a little-endian host is the low bytes.
        let mut values = [0u64; MAX_ARGS];
        let mut pointers = [ptr::null_mut::<c_void>(); MAX_ARGS];
        for ((arg, value), pointer) in launch.args.iter().zip(&mut values).zip(&mut pointers) {
            *value = arg.encode().0;
            *pointer = ptr::from_mut(value).cast();
        }
        let (vendor, function) = (&self.vendor, self.function(launch.kernel)?);
        let arguments = pointers.as_mut_ptr();
        // SAFETY: the caller vouches for the launch, and the runtime copies the arguments.
        let submit = |_| match unsafe { vendor.launch(function, launch, stream, arguments) } {
            raw::SUCCESS => Ok(()),
            status => Err(vendor.error(status, &format!("launching {}", launch.kernel.name()))),
        };
        vendor.enter(|| (0..count).try_for_each(submit))
    }

    /// Queues whatever `calls` puts on the device's stream, and waits for it.
    fn finish(&self, calls: impl FnOnce(&V, Stream) -> Result<()>) -> Result<()> {
        self.vendor.enter_relaxed(|| {
            calls(&self.vendor, self.stream.handle)?;
            // SAFETY: the stream is alive.
            unsafe { call!(self.vendor, synchronize_stream(self.stream.handle)) }
        })
    }
}

impl<V: Vendor> Backend for Streamed<V> {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn gpu(&self) -> Option<Gpu> {
        Some(self.gpu)
    }

    fn stream(&self) -> Option<crate::Stream> {
        Some(crate::Stream::from_raw(ptr::with_exposed_provenance_mut(self.stream.handle.0)))
    }

    /// Each buffer is an allocation of its exact size, so that a sanitiser sees an overrun.
    fn allocate(&self, bytes: usize) -> Result<u64> {
        let (vendor, mut address) = (&self.vendor, Address(0));
        vendor.enter_relaxed(|| {
            // SAFETY: the runtime writes one address.
            match unsafe { (vendor.api().allocate)(&mut address, bytes) } {
                raw::SUCCESS => {}
                status => return Err(vendor.error(status, &format!("allocating {bytes} bytes"))),
            }
            // SAFETY: the range is the new allocation, which nothing else knows of.
            unsafe {
                call!(vendor, fill(address, 0, bytes, self.stream.handle))
                    .inspect_err(|_| _ = (vendor.api().free_memory)(address))?;
            }
            Ok(address.0)
        })
    }

    unsafe fn free(&self, address: u64, _: usize) {
        // SAFETY: the work that used the allocation has completed by the time that this is called.
        let free = || unsafe { call!(self.vendor, free_memory(Address(address))) };
        // A failure means that the GPU is lost, which the next call reports.
        let _ = self.synchronize().and_then(|()| self.vendor.enter_relaxed(free));
    }

    unsafe fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, and `data` outlives the copy.
        self.finish(|vendor, stream| unsafe {
            call!(vendor, upload(Address(address), data.as_ptr().cast(), data.len(), stream))
        })
    }

    unsafe fn read(&self, address: u64, out: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, and `out` outlives the copy.
        self.finish(|vendor, stream| unsafe {
            call!(vendor, download(out.as_mut_ptr().cast(), Address(address), out.len(), stream))
        })
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        self.vendor.enter(|| unsafe {
            call!(self.vendor, copy(Address(to), Address(from), bytes, self.work_stream()))
        })
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.submit(launch, self.work_stream(), 1) }
    }

    unsafe fn launch_on(&self, launch: &Launch, stream: crate::Stream) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.submit(launch, Stream(stream.handle()), 1) }
    }

    unsafe fn launch_repeatedly(&self, launch: &Launch, count: usize) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.submit(launch, self.work_stream(), count) }
    }

    fn record(self: Arc<Self>, launches: &[Launch]) -> Result<Box<dyn Replay>> {
        Ok(Box::new(graph::Recorded::new(self, launches)?))
    }

    fn prepare(&self, launches: &dyn Fn(Visit<'_>) -> Result<()>) -> Result<()> {
        if !V::LOADS_WHOLE {
            return Ok(());
        }
        launches(&mut |launch| self.function(launch.kernel).map(drop))
    }

    fn synchronize(&self) -> Result<()> {
        self.finish(|_, _| Ok(()))
    }

    unsafe fn time(
        &self,
        samples: usize,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Duration>> {
        // A plain run first, so that a fault in the work is not blamed on the graph.
        work()?;
        self.synchronize()?;
        let graph = self.capture(|stream| self.divert(stream, work))?;
        // SAFETY: the caller keeps the graph's buffers alive.
        unsafe { self.time_graph(graph.handle, samples) }
    }
}

impl<V: Vendor> Drop for Streamed<V> {
    fn drop(&mut self) {
        // The modules must outlive the launches in flight.
        let _ = self.synchronize();
    }
}
