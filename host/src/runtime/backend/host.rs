//! The CPU's memory and clock. Each operation has its own code for it.

use std::alloc::{self, Layout};
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Backend, Gpu, Replay};
use crate::runtime::launch::Launch;
use crate::{DeviceId, DeviceInfo, Error, Result};

/// The most that the system allocator gives without writing the zeros itself.
const ALIGNMENT: usize = 16;

pub(super) struct Host {
    info: DeviceInfo,
}

impl Host {
    pub(super) fn new() -> Self {
        let info = DeviceInfo {
            target: None,
            id: DeviceId::Cpu,
            name: "host CPU".into(),
            architecture: std::env::consts::ARCH.into(),
            runtime: "rayon".into(),
            compute_units: rayon::current_num_threads(),
            memory_bytes: memory_bytes(),
        };
        Self { info }
    }
}

#[cfg(target_os = "linux")]
fn memory_bytes() -> usize {
    // SAFETY: it takes any number.
    let [pages, size] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    (pages as usize).saturating_mul(size as usize)
}

#[cfg(not(target_os = "linux"))]
fn memory_bytes() -> usize {
    usize::MAX
}

fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

fn refusal(launch: &Launch) -> Error {
    Error::InvalidArgument(format!("the CPU cannot launch the GPU kernel {}", launch.kernel.name()))
}

impl Backend for Host {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn gpu(&self) -> Option<Gpu> {
        None
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        Layout::from_size_align(bytes, ALIGNMENT)
            .ok()
            // SAFETY: `bytes` is not 0.
            .map(|layout| unsafe { alloc::alloc_zeroed(layout) }.expose_provenance() as u64)
            .filter(|&address| address != 0)
            .ok_or_else(|| Error::OutOfMemory(format!("no host memory for {bytes} bytes")))
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        // SAFETY: `allocate` made this block with this layout.
        unsafe {
            alloc::dealloc(pointer(address), Layout::from_size_align_unchecked(bytes, ALIGNMENT));
        }
    }

    unsafe fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        // SAFETY: the caller holds the range exclusively.
        unsafe { ptr::copy_nonoverlapping(data.as_ptr(), pointer(address), data.len()) };
        Ok(())
    }

    unsafe fn read(&self, address: u64, out: &mut [u8]) -> Result<()> {
        // SAFETY: the range is live, and `out` is borrowed exclusively.
        unsafe { ptr::copy_nonoverlapping(pointer(address), out.as_mut_ptr(), out.len()) };
        Ok(())
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the ranges are live and apart.
        unsafe { ptr::copy_nonoverlapping(pointer(from), pointer(to), bytes) };
        Ok(())
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        Err(refusal(launch))
    }

    fn record(self: Arc<Self>, launches: &[Launch]) -> Result<Box<dyn Replay>> {
        Err(refusal(&launches[0]))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    unsafe fn time(
        &self,
        samples: usize,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Duration>> {
        let mut sample = || {
            let start = Instant::now();
            work().map(|()| start.elapsed())
        };
        (0..samples).map(|_| sample()).collect()
    }
}
