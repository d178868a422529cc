//! The part of HIP's interface that has no twin in CUDA's. `cargo xtask conformance` checks this
//! file against AMD's headers.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::declare::{enums, functions, structs};
use super::shared::{Function, Module, Status, Stream};

enums! {
    hipError_t {
        hipErrorECCNotCorrectable = 214,
        hipErrorIllegalAddress = 700,
        hipErrorLaunchTimeOut = 702,
        hipErrorAssert = 710,
        hipErrorLaunchFailure = 719,
    }
}

structs! {
    // The layout that HIP 6.0 introduced. A later one would come with a new symbol.
    hipDeviceProp_tR0600 {
        name: [c_char; 256],
        _identity: [u64; 4],
        totalGlobalMem: usize,
        _memory: [u64; 5],
        maxGridSize: [c_int; 3],
        _clocks: [c_int; 10],
        multiProcessorCount: c_int,
        _features: [u64; 96],
        gcnArchName: [c_char; 256],
        _extensions: [u64; 7],
    }
}

functions! {
    fn hipRuntimeGetVersion(version: *mut c_int) -> Status;
    fn hipGetErrorString(status: Status) -> *const c_char;
    fn hipGetLastError() -> Status;

    fn hipGetDeviceCount(count: *mut c_int) -> Status;
    fn hipGetDevicePropertiesR0600(properties: *mut hipDeviceProp_tR0600, device: c_int) -> Status;
    fn hipGetDevice(device: *mut c_int) -> Status;
    fn hipSetDevice(device: c_int) -> Status;

    fn hipModuleLoadData(module: *mut Module, image: *const c_void) -> Status;
    fn hipModuleLaunchKernel(
        function: Function,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        workgroup_x: c_uint,
        workgroup_y: c_uint,
        workgroup_z: c_uint,
        lds_bytes: c_uint,
        stream: Stream,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Status;
}
