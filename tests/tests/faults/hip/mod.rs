//! The HIP back end inside an application that has HIP memory, streams and graphs of its own.

mod devices;
mod graphs;
mod recordings;
mod streams;

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, RwLockReadGuard};

use ferrotile::internal::HipRuntime;
use ferrotile::{DataType, Device, Norm, Plan, Result, Stream, Tensor, TensorDesc, TensorMut, f16};
use ferrotile_emulator::hip::{Config, Runtime};

use crate::fixture::{WIDTH, share_process};

type Handle = *mut c_void;

const NULL: Handle = ptr::null_mut();
const NON_BLOCKING: u32 = 1;
const ROWS: usize = 3;
const BYTES: usize = ROWS * WIDTH * size_of::<f16>();

/// Declares a method of [`Application`] for each HIP function.
macro_rules! hip_functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        impl Application {$(
            #[must_use]
            fn $name(&self, $($argument: $type),*) -> u32 {
                type Function = extern "C" fn($($type),*) -> u32;
                let address = self.hip.symbol(stringify!($name)).unwrap();
                // SAFETY: this is the function's signature, and the tests pass live host memory.
                unsafe { std::mem::transmute::<*const c_void, Function>(address)($($argument),*) }
            }
        )*}
    };
}

hip_functions! {
    hipGetLastError();
    hipGetDevice(gpu: &mut i32);
    hipSetDevice(gpu: i32);
    hipMalloc(address: &mut Handle, bytes: usize);
    hipFree(address: Handle);
    hipMemcpyHtoDAsync(to: Handle, from: *const f16, bytes: usize, stream: Handle);
    hipMemcpyDtoHAsync(to: *mut f16, from: Handle, bytes: usize, stream: Handle);
    hipStreamCreateWithFlags(stream: &mut Handle, flags: u32);
    hipStreamSynchronize(stream: Handle);
    hipStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    hipEventCreateWithFlags(event: &mut Handle, flags: u32);
    hipEventRecord(event: Handle, stream: Handle);
    hipModuleLoadData(module: &mut Handle, image: *const u8);
    hipThreadExchangeStreamCaptureMode(mode: &mut u32);
    hipStreamBeginCapture(stream: Handle, mode: u32);
    hipStreamEndCapture(stream: Handle, graph: &mut Handle);
    hipGraphInstantiateWithFlags(executable: &mut Handle, graph: Handle, flags: u64);
    hipGraphLaunch(executable: Handle, stream: Handle);
}

/// An emulated HIP, which both the test and the library call.
struct Application {
    hip: Runtime,
    library: Arc<HipRuntime>,
    _process: RwLockReadGuard<'static, ()>,
}

/// The handle that a successful call stores.
#[track_caller]
fn create(call: impl FnOnce(&mut Handle) -> u32) -> Handle {
    let mut handle = NULL;
    assert_eq!(call(&mut handle), 0);
    handle
}

impl Application {
    fn new(change: impl FnOnce(&mut Config)) -> Result<Self> {
        let (_process, mut config) = (share_process(), Config::default());
        change(&mut config);
        let hip = Runtime::new(config).unwrap();
        // SAFETY: each test drops its devices before its application.
        let library = unsafe { HipRuntime::start("libamdhip64.so", |name| hip.symbol(name)) }?;
        Ok(Self { hip, library, _process })
    }

    fn standard() -> Result<Self> {
        Self::new(|_| {})
    }

    fn stream(&self) -> Handle {
        create(|stream| self.hipStreamCreateWithFlags(stream, NON_BLOCKING))
    }

    /// Room for an input and an output.
    fn tensors(&self) -> [Handle; 2] {
        [(); 2].map(|()| create(|address| self.hipMalloc(address, BYTES)))
    }

    /// Queues a copy of random rows, and returns them.
    fn upload(&self, to: Handle, seed: u64, stream: Handle) -> &'static [f16] {
        let mut random = fastrand::Rng::with_seed(seed);
        let rows = Vec::from_iter((0..ROWS * WIDTH).map(|_| f16::from_f32(random.f32()))).leak();
        assert_eq!(self.hipMemcpyHtoDAsync(to, rows.as_ptr(), BYTES, stream), 0);
        rows
    }

    fn download(&self, from: Handle, stream: Handle) -> Vec<f16> {
        let mut rows = vec![f16::NAN; ROWS * WIDTH];
        assert_eq!(self.hipMemcpyDtoHAsync(rows.as_mut_ptr(), from, BYTES, stream), 0);
        assert_eq!(self.hipStreamSynchronize(stream), 0, "{:?}", self.hip.reports());
        rows
    }

    #[track_caller]
    fn assert_reported(&self, words: &str) {
        let reports = self.hip.reports();
        assert!(reports.iter().any(|report| report.to_string().contains(words)), "{reports:?}");
    }
}

/// A layernorm from one of the application's allocations to another.
fn plan(device: &Device, [x, y]: [Handle; 2]) -> Result<Plan<'_>> {
    let desc = TensorDesc::packed(DataType::F16, &[ROWS, WIDTH])?;
    // SAFETY: the emulator checks every access, so a test may pass what a program must not.
    let (x, y) = unsafe {
        (Tensor::from_raw(device, x, desc.clone())?, TensorMut::from_raw(device, y, desc)?)
    };
    Norm::new(x, y).plan(device)
}

fn normalise(device: &Device, tensors: [Handle; 2], stream: Handle) -> Result<()> {
    // SAFETY: the emulator checks the stream too.
    unsafe { plan(device, tensors)?.run_on(Stream::from_raw(stream)) }
}
