//! An open device.

use std::fmt;
use std::sync::Arc;

use crate::runtime::backend::{Backend, Replay};
use crate::runtime::cache::Cache;
use crate::runtime::launch::Launch;
use crate::{Buffer, DataType, DeviceId, Element, PlanCacheInfo, Result, Stream};

/// What an open device is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The id that opens it; never [`DeviceId::Auto`].
    pub id: DeviceId,
    /// The product's name.
    pub name: String,
    /// The instruction set, such as `gfx942` or `sm_90`.
    pub architecture: String,
    /// The build of the kernels that it runs, such as `gfx11-generic` or `sm_80`. The CPU has none.
    pub target: Option<&'static str>,
    /// The runtime and its version.
    pub runtime: String,
    /// Compute units, or on RDNA pairs of them as in HIP; multiprocessors; or threads.
    pub compute_units: usize,
    /// All its memory, whether or not that is free.
    pub memory_bytes: usize,
}

/// An open device with one queue, on which work runs asynchronously and in order.
///
/// Clones share the queue, the buffers and the plan cache, and may be used from any thread. Opening a GPU again
/// gives a separate queue, which cannot use the first one's buffers.
///
/// ```
/// use ferrotile::{Device, DeviceId};
///
/// let device = Device::open(DeviceId::Auto)?;
/// println!("{} ({})", device.info().name, device.info().architecture);
/// assert_eq!(device.upload(&[1u8, 2, 3])?.to_vec()?, [1, 2, 3]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    backend: Arc<dyn Backend>,
    cache: Arc<Cache>,
}

impl Device {
    /// Opens a device. A named device that is missing is an error; only `Auto` falls back.
    pub fn open(id: DeviceId) -> Result<Self> {
        super::backend::open(id).map(Self::from_backend)
    }

    /// What this device is.
    pub fn info(&self) -> &DeviceInfo {
        self.backend.info()
    }

    /// The form of e4m3 that it multiplies: FNUZ on gfx942, and OCP's elsewhere.
    pub fn native_e4m3(&self) -> DataType {
        self.backend().gpu().map_or(DataType::F8E4M3, |gpu| gpu.target.spec().native_fp8[0])
    }

    /// Allocates `len` elements whose bytes are all zero.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::zeros(self, len)
    }

    /// Allocates a copy of `data`.
    pub fn upload<T: Element>(&self, data: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.zeros(data.len())?;
        buffer.write(0, data)?;
        Ok(buffer)
    }

    /// Waits for all the work launched so far, and reports any fault in it.
    pub fn synchronize(&self) -> Result<()> {
        self.backend.synchronize()
    }

    /// The stream that this device's work goes to, on which another library's work is ordered with
    /// it. Only `hip` and `cuda` devices have one. It lives as long as the device.
    pub fn stream(&self) -> Option<Stream> {
        self.backend.stream()
    }

    /// The state of the plan cache. A GPU remembers the launches of each operation, by its
    /// [descriptor](crate::OperationDesc) and the alignment of its tensors, so a repeat on other
    /// memory skips validation and planning. The CPU has no launches, and keeps nothing.
    ///
    /// ```
    /// # #[cfg(feature = "emulator")] {
    /// use ferrotile::{Device, DeviceId, Norm};
    ///
    /// let device = Device::open(DeviceId::Emulator)?;
    /// let mut x = device.zeros::<f32>(64)?;
    /// for _ in 0..3 {
    ///     Norm::in_place(x.view_mut(&[64])?).run(&device)?;
    /// }
    /// let cache = device.plan_cache();
    /// assert_eq!((cache.len, cache.misses, cache.hits), (1, 1, 2));
    /// device.set_plan_cache_capacity(0);
    /// assert_eq!(device.plan_cache().len, 0);
    /// # }
    /// # Ok::<(), ferrotile::Error>(())
    /// ```
    pub fn plan_cache(&self) -> PlanCacheInfo {
        self.cache.info()
    }

    /// Sets how many plans the cache keeps, dropping those that have gone unused for longest. The
    /// default is 1024, and 0 turns it off. A [`Plan`](crate::Plan) that is alive stays valid.
    pub fn set_plan_cache_capacity(&self, plans: usize) {
        self.cache.set_capacity(plans);
    }

    pub(super) fn from_backend(backend: Arc<dyn Backend>) -> Self {
        Self { backend, cache: Arc::new(Cache::new()) }
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.cache
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub(crate) fn record(&self, launches: &[Launch]) -> Result<Box<dyn Replay>> {
        Arc::clone(&self.backend).record(launches)
    }

    pub(crate) fn is_cpu(&self) -> bool {
        self.backend.gpu().is_none()
    }

    /// Whether work on one is ordered with the other's reads, writes and frees.
    pub(crate) fn shares_memory_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.backend, &other.backend) || (self.is_cpu() && other.is_cpu())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().fmt(f)
    }
}
