//! CUDA's driver, and the part of its interface that has no twin in HIP's.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use arrayvec::ArrayVec;
use ferrotile_device::target::Target;

use crate::runtime::backend::declare::{functions, handles};
use crate::runtime::backend::library;
use crate::runtime::backend::streamed::Names;
use crate::runtime::backend::streamed::raw::{self, Function, Module, Status, Stream};
use crate::runtime::launch::TensorMap;
use crate::{Error, Result};

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

handles! {
    Context: usize,
}

/// `CUlaunchAttribute`, whose value is a union of 64 bytes.
#[repr(C)]
pub(super) struct LaunchAttribute {
    id: c_uint,
    value: [u64; 8],
}

/// The attributes of a launch in clusters of this size, on a driver of this CUDA version.
pub(super) fn launch_attributes(
    target: Target,
    version: c_int,
    cluster: u32,
) -> ArrayVec<LaunchAttribute, 2> {
    // Programmatic stream serialisation: a kernel may start before the one ahead of it has ended, and
    // must itself wait before it touches memory. The audit checks that each of ours does. Any launch
    // may be captured, and a graph can express this only from CUDA 12.3, which is driver 545.
    let start_early = LaunchAttribute { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };
    let clusters =
        LaunchAttribute { id: 4, value: [1 << 32 | u64::from(cluster), 1, 0, 0, 0, 0, 0, 0] };
    (target.spec().starts_early && version >= 12_030)
        .then_some(start_early)
        .into_iter()
        .chain((cluster > 1).then_some(clusters))
        .collect()
}

/// `CUtensorMap`.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct EncodedMap([u64; 16]);

/// `CUlaunchConfig`.
#[repr(C)]
pub(super) struct LaunchConfig {
    pub(super) grid: [c_uint; 3],
    pub(super) block: [c_uint; 3],
    pub(super) shared_bytes: c_uint,
    pub(super) stream: Stream,
    pub(super) attributes: *const LaunchAttribute,
    pub(super) attribute_count: c_uint,
}

pub(super) const MAX_GRID_DIMS: [c_uint; 3] = [5, 6, 7];
pub(super) const MULTIPROCESSOR_COUNT: c_uint = 16;
pub(super) const COMPUTE_CAPABILITY: [c_uint; 2] = [75, 76];
pub(super) const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: c_uint = 97;
pub(super) const FUNCTION_STATIC_SHARED_SIZE: c_uint = 1;
pub(super) const FUNCTION_MAX_DYNAMIC_SHARED_SIZE: c_uint = 8;
pub(super) const JIT_ERROR_LOG_BUFFER_AND_SIZE: [c_uint; 2] = [5, 6];

functions! {
    fn cuInit(flags: c_uint) -> Status;
    fn cuDriverGetVersion(version: *mut c_int) -> Status;
    fn cuGetErrorString(status: Status, text: *mut *const c_char) -> Status;

    fn cuDeviceGetCount(count: *mut c_int) -> Status;
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int) -> Status;
    fn cuDeviceGetName(name: *mut u8, len: c_int, device: c_int) -> Status;
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int) -> Status;
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int) -> Status;
    fn cuDevicePrimaryCtxRetain(context: *mut Context, device: c_int) -> Status;
    fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> Status;
    fn cuCtxGetCurrent(context: *mut Context) -> Status;
    fn cuCtxPushCurrent_v2(context: Context) -> Status;
    fn cuCtxPopCurrent_v2(context: *mut Context) -> Status;

    fn cuModuleLoadDataEx(
        module: *mut Module,
        image: *const c_char,
        option_count: c_uint,
        options: *mut c_uint,
        option_values: *mut *mut c_void,
    ) -> Status;
    fn cuFuncGetAttribute(value: *mut c_int, attribute: c_uint, function: Function) -> Status;
    fn cuFuncSetAttribute(function: Function, attribute: c_uint, value: c_int) -> Status;
    fn cuTensorMapEncodeTiled(
        map: *mut EncodedMap,
        element_type: c_uint,
        rank: c_uint,
        address: u64,
        dims: *const u64,
        strides: *const u64,
        box_dims: *const u32,
        element_strides: *const u32,
        interleave: c_uint,
        swizzle: c_uint,
        l2_promotion: c_uint,
        fill: c_uint,
    ) -> Status;
    fn cuLaunchKernelEx(
        config: *const LaunchConfig,
        function: Function,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Status;
}

/// Calls a function of the driver, and turns its status into a `Result` that names it.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $driver.check(($driver.api.$name)($($argument),*), stringify!($name))
    };
}
pub(super) use call;

pub(super) struct Driver {
    pub(super) api: Api,
    pub(super) shared: raw::Api,
}

impl Driver {
    /// The driver, which is started once and stays for the rest of the process.
    pub(super) fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
        DRIVER.get_or_init(Self::start).as_ref().map_err(|why| Error::Unavailable(why.clone()))
    }

    fn start() -> Result<Self, String> {
        // SAFETY: this is NVIDIA's driver.
        let library = unsafe { library::open(LIBRARY.as_ref()) }.map_err(|error| {
            format!("NVIDIA's driver is missing: install version 530 or later ({error})")
        })?;
        let lookup = library::symbols(library);
        let lacks = |name| {
            format!("{LIBRARY} lacks {name}: install version 530 or later of NVIDIA's driver")
        };
        // SAFETY: the tables follow cuda.h, and the library is never closed.
        let (api, shared) = unsafe { (Api::load(&lookup), Names::Cuda.load(&lookup)) };
        let driver = Self { api: api.map_err(lacks)?, shared: shared.map_err(lacks)? };
        // SAFETY: the flags must be 0.
        unsafe { call!(driver, cuInit(0)) }.map_err(|error| format!("no NVIDIA GPU: {error}"))?;
        Ok(driver)
    }

    /// Describes the tensor at `address` to the copy engine.
    pub(super) fn encode(&self, map: &TensorMap, address: u64, encoded: &mut EncodedMap) -> Status {
        const BYTES: c_uint = 0;
        const SWIZZLE_128: c_uint = 3;
        const FETCH_256: c_uint = 3;
        let (dims, encode) = (map.dims.map(u64::from), self.api.cuTensorMapEncodeTiled);
        let (strides, part) = (map.strides.as_ptr(), map.part.as_ptr());
        // SAFETY: the arrays suit a rank of 3. It reads no tensor, and the zeros ask for no
        // interleaving, and for zeros outside the tensor.
        unsafe {
            encode(
                encoded,
                BYTES,
                3,
                address,
                dims.as_ptr(),
                strides,
                part,
                [1; 3].as_ptr(),
                0,
                SWIZZLE_128,
                FETCH_256,
                0,
            )
        }
    }

    pub(super) fn check(&self, status: Status, function: &str) -> Result<()> {
        if status == raw::SUCCESS { Ok(()) } else { Err(self.error(status, function)) }
    }

    #[cold]
    pub(super) fn error(&self, status: Status, action: &str) -> Error {
        let mut text = ptr::null();
        // SAFETY: the driver stores a static C string, or null for a status that it does not know.
        let text = unsafe {
            (self.api.cuGetErrorString)(status, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        let message =
            format!("{action} failed: {} (CUDA error {})", text.to_string_lossy(), status.0);
        match status.0 {
            _ if status == raw::OUT_OF_MEMORY => Error::OutOfMemory(message),
            // Uncorrectable memory errors and faults in a kernel, after which the driver fails
            // every call in the context.
            214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 => Error::DeviceLost(message),
            _ => Error::Runtime(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Target, launch_attributes};

    #[test]
    fn kernels_start_early_only_where_a_graph_can_say_so() {
        let count = |version| launch_attributes(Target::Sm90, version, 1).len();
        assert_eq!([12_010, 12_020, 12_030, 13_000].map(count), [0, 0, 1, 1]);
    }

    #[test]
    fn kernels_that_do_not_wait_never_start_early() {
        assert!(launch_attributes(Target::Sm80, 13_000, 1).is_empty());
    }
}
