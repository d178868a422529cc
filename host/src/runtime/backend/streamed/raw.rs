//! The functions that CUDA's driver and HIP's runtime share in all but name.
//! `cargo xtask conformance` checks this file against both vendors' headers.

use std::ffi::{c_char, c_uint, c_void};

use super::declare::{enums, functions, handles};

enums! {
    Status {
        SUCCESS = 0,
        OUT_OF_MEMORY = 2,
    }
    CaptureMode {
        CAPTURE_THREAD_LOCAL = 1,
        CAPTURE_RELAXED = 2,
    }
}

handles! {
    Address: u64,
    Stream: usize,
    Module: usize,
    Function: usize,
    Graph: usize,
    Executable: usize,
    Event: usize,
    GraphFlags: u64,
}

pub const STREAM_NON_BLOCKING: c_uint = 1;

/// Declares the table under names of its own, and lists the vendors' names for each function.
macro_rules! twins {
    ($($cuda:ident | $hip:ident => fn $name:ident $arguments:tt;)*) => {
        functions! { $(fn $name $arguments -> Status;)* }

        /// Each function's name here, in CUDA and in HIP.
        pub const NAMES: &[[&str; 3]] =
            &[$([stringify!($name), stringify!($cuda), stringify!($hip)]),*];
    };
}

twins! {
    cuStreamCreate | hipStreamCreateWithFlags
        => fn create_stream(stream: *mut Stream, flags: c_uint);
    cuStreamSynchronize | hipStreamSynchronize => fn synchronize_stream(stream: Stream);
    cuStreamDestroy_v2 | hipStreamDestroy => fn destroy_stream(stream: Stream);

    cuMemAlloc_v2 | hipMalloc => fn allocate(address: *mut Address, bytes: usize);
    cuMemFree_v2 | hipFree => fn free_memory(address: Address);
    cuMemsetD8Async | hipMemsetD8Async
        => fn fill(to: Address, value: u8, bytes: usize, stream: Stream);
    cuMemcpyHtoDAsync_v2 | hipMemcpyHtoDAsync
        => fn upload(to: Address, from: *const c_void, bytes: usize, stream: Stream);
    cuMemcpyDtoHAsync_v2 | hipMemcpyDtoHAsync
        => fn download(to: *mut c_void, from: Address, bytes: usize, stream: Stream);
    cuMemcpyDtoDAsync_v2 | hipMemcpyDtoDAsync
        => fn copy(to: Address, from: Address, bytes: usize, stream: Stream);

    cuModuleGetFunction | hipModuleGetFunction
        => fn find_function(function: *mut Function, module: Module, name: *const c_char);
    cuModuleUnload | hipModuleUnload => fn unload_module(module: Module);

    cuThreadExchangeStreamCaptureMode | hipThreadExchangeStreamCaptureMode
        => fn exchange_capture_mode(mode: *mut CaptureMode);
    cuStreamBeginCapture_v2 | hipStreamBeginCapture
        => fn begin_capture(stream: Stream, mode: CaptureMode);
    cuStreamEndCapture | hipStreamEndCapture => fn end_capture(stream: Stream, graph: *mut Graph);
    cuGraphInstantiateWithFlags | hipGraphInstantiateWithFlags
        => fn instantiate_graph(executable: *mut Executable, graph: Graph, flags: GraphFlags);
    cuGraphLaunch | hipGraphLaunch => fn launch_graph(executable: Executable, stream: Stream);
    cuGraphExecDestroy | hipGraphExecDestroy => fn destroy_executable(executable: Executable);
    cuGraphDestroy | hipGraphDestroy => fn destroy_graph(graph: Graph);

    cuEventCreate | hipEventCreateWithFlags => fn create_event(event: *mut Event, flags: c_uint);
    cuEventRecord | hipEventRecord => fn record_event(event: Event, stream: Stream);
    cuEventElapsedTime | hipEventElapsedTime
        => fn time_between(milliseconds: *mut f32, start: Event, end: Event);
    cuEventDestroy_v2 | hipEventDestroy => fn destroy_event(event: Event);
}
