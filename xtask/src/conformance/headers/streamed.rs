//! Checks the HIP binding, the functions that it shares with the CUDA one, and the emulated HIP
//! runtime against the vendors' headers.

/// The bindings' own files, read through [`declare`].
#[allow(dead_code)]
#[path = "../../../../host/src/runtime/backend/hip/raw.rs"]
mod hip;
#[allow(dead_code)]
#[path = "../../../../host/src/runtime/backend/streamed/raw.rs"]
mod shared;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::declare::{self, Claim};
use super::refute_after;
use crate::conformance::tools::python_package;
use crate::conformance::triton;

/// The binding's names for types and constants, then CUDA's and HIP's.
const NAMES: &[[&str; 3]] = &[
    ["Status", "CUresult", "hipError_t"],
    ["CaptureMode", "CUstreamCaptureMode", "hipStreamCaptureMode"],
    ["Address", "CUdeviceptr", "hipDeviceptr_t"],
    ["Stream", "CUstream", "hipStream_t"],
    ["Module", "CUmodule", "hipModule_t"],
    ["Function", "CUfunction", "hipFunction_t"],
    ["Graph", "CUgraph", "hipGraph_t"],
    ["Executable", "CUgraphExec", "hipGraphExec_t"],
    ["Event", "CUevent", "hipEvent_t"],
    ["GraphFlags", "unsigned long long", "unsigned long long"],
    ["SUCCESS", "CUDA_SUCCESS", "hipSuccess"],
    ["OUT_OF_MEMORY", "CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory"],
    [
        "CAPTURE_THREAD_LOCAL",
        "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL",
        "hipStreamCaptureModeThreadLocal",
    ],
    ["CAPTURE_RELAXED", "CU_STREAM_CAPTURE_MODE_RELAXED", "hipStreamCaptureModeRelaxed"],
    ["STREAM_NON_BLOCKING", "CU_STREAM_NON_BLOCKING", "hipStreamNonBlocking"],
];
const CUDA: usize = 1;
const HIP: usize = 2;

const CUDA_PRELUDE: &str = "#include <cuda.h>\n";

/// HIP's versions differ over which pointers are `const`, which no call can tell.
const HIP_PRELUDE: &str =
    "#define const\n#define __HIP_PLATFORM_AMD__\n#include <hip/hip_runtime_api.h>\n";

/// Every HIP function that the binding looks up.
pub fn hip_functions() -> impl Iterator<Item = &'static str> {
    hip::FUNCTIONS.iter().copied().chain(shared::NAMES.iter().map(|names| names[HIP]))
}

fn shared_claims() -> Vec<Claim> {
    let flag = declare::has_value("STREAM_NON_BLOCKING", shared::STREAM_NON_BLOCKING);
    let groups = [shared::enum_claims(), shared::handle_claims(), shared::function_claims()];
    groups.into_iter().flatten().chain([flag]).collect()
}

/// Checks `claims`, and one planted mistake, with the binding's names standing for a vendor's.
fn hold(sh: &Shell, include: &Path, vendor: usize, mut claims: Vec<Claim>) -> Result<usize> {
    const PLANTED: &str = "CAPTURE_RELAXED + 1";
    let mut prelude = if vendor == HIP { HIP_PRELUDE } else { CUDA_PRELUDE }.to_owned();
    prelude += "#include <stddef.h>\n";
    for names in NAMES.iter().chain(shared::NAMES) {
        prelude += &format!("#define {} {}\n", names[0], names[vendor]);
    }
    let count = claims.len();
    claims.push(declare::has_value(PLANTED, 2));
    let mut wrong = refute_after(sh, include, prelude, "", claims.into_iter())?;
    ensure!(wrong.pop_if(|(item, _)| *item == PLANTED).is_some(), "the check is broken");
    ensure!(wrong.is_empty(), "the binding disagrees with {}: {wrong:#?}", include.display());
    Ok(count)
}

/// `sh` is in the workspace's root. Triton's package has a copy of both vendors' headers, where
/// conda-forge's HIP has none and Debian's predates ROCm 6.
pub fn check(sh: &Shell) -> Result<()> {
    let backends = python_package(sh, "triton", triton::VERSION)?.join("triton/backends");
    let [amd, nvidia] = ["amd", "nvidia"].map(|vendor| backends.join(vendor).join("include"));

    let claims =
        [shared_claims(), hip::enum_claims(), hip::struct_claims(), hip::function_claims()];
    let count = hold(sh, &amd, HIP, claims.into_iter().flatten().collect())?;
    println!("HIP headers: {count} assertions about the binding hold");
    let count = hold(sh, &nvidia, CUDA, shared_claims())?;
    println!("CUDA headers: {count} assertions about the functions shared with HIP hold");

    let compile = cmd!(sh, "c++ -std=c++17 -w -fsyntax-only -I {amd} -x c++ -");
    let compiled = compile.stdin(ferrotile_emulator::hip::header_assertions()).quiet().run();
    compiled.context("the emulated HIP runtime disagrees with AMD's headers")?;
    println!("HIP headers: the emulated runtime agrees with them too");
    Ok(())
}
