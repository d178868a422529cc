//! The constants and structures of `hip_runtime_api.h`, under their own names.

#![allow(non_upper_case_globals)]

use bytemuck::{Pod, Zeroable};

use crate::c_api::{self, constants, layout};

constants! {
    hipSuccess = 0,
    hipErrorInvalidValue = 1,
    hipErrorOutOfMemory = 2,
    hipErrorNotInitialized = 3,
    hipErrorInvalidConfiguration = 9,
    hipErrorNoDevice = 100,
    hipErrorInvalidDevice = 101,
    hipErrorInvalidImage = 200,
    hipErrorNoBinaryForGpu = 209,
    hipErrorInvalidHandle = 400,
    hipErrorIllegalState = 401,
    hipErrorNotFound = 500,
    hipErrorNotReady = 600,
    hipErrorIllegalAddress = 700,
    hipErrorLaunchFailure = 719,
    hipErrorStreamCaptureUnsupported = 900,
    hipErrorStreamCaptureInvalidated = 901,
    hipErrorStreamCaptureImplicit = 906,
    hipErrorStreamCaptureWrongThread = 908,

    hipStreamNonBlocking = 1,

    hipStreamCaptureModeGlobal = 0,
    hipStreamCaptureModeThreadLocal = 1,
    hipStreamCaptureModeRelaxed = 2,
}

/// `hipDeviceProp_tR0600`, of which only the named fields are filled in.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Properties {
    pub name: [u8; 256],
    identity: [u64; 4],
    pub memory_bytes: u64,
    memory: [u64; 5],
    pub max_grid: [i32; 3],
    clocks: [i32; 10],
    pub compute_units: i32,
    features: [u64; 96],
    pub target: [u8; 256],
    extensions: [u64; 7],
}

/// C++17 source that compiles only if AMD's headers agree with the emulator on every constant,
/// the structure's layout, and the size of every function's arguments and result.
pub fn header_assertions() -> String {
    // Without the second line, C++ sees templates that overload some of the functions.
    const PRELUDE: &str = "\
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>
";
    let mut values: Vec<_> =
        CONSTANTS.iter().map(|&(name, value)| (name.to_owned(), value as usize)).collect();
    values.extend(layout!(Properties, "hipDeviceProp_tR0600":
        name, memory_bytes as "totalGlobalMem", max_grid as "maxGridSize", compute_units as "multiProcessorCount",
        target as "gcnArchName"));
    c_api::assertions(PRELUDE, &values, super::exports::SIGNATURES)
}
