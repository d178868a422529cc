//! The verbs that GPU kernels are written in, ferrotile's own kernels, and the arithmetic that they
//! share with the host.
//!
//! Applications depend on the `ferrotile` crate, which embeds these kernels already built. To write
//! one more, they use `ferrotile-build`, which compiles it for each GPU against the module `tile`.
//! That module exists only in such a build. It, [`format`] and [`welford`] are this crate's stable
//! interface.
//!
//! Everything that is not behind `cfg(gpu)` also compiles for the host, on stable Rust.
#![no_std]
#![cfg_attr(
    gpu,
    feature(
        abi_gpu_kernel,
        adt_const_params,
        core_intrinsics,
        f16,
        const_eval_select,
        macro_attr,
        macro_metavar_expr,
        portable_simd,
        repr_simd
    )
)]
#![cfg_attr(gpu, allow(internal_features), deny(improper_gpu_kernel_arg))]
// Some of the verbs serve only some of the built-in kernels, all of which Hopper has.
#![cfg_attr(
    all(gpu, not(all(family = "all", processor = "sm_90"))),
    allow(dead_code, unused_features, unused_imports, unused_macros)
)]
#![cfg_attr(
    target_arch = "amdgpu",
    feature(abi_unadjusted, link_llvm_intrinsics, simd_ffi, stdarch_amdgpu)
)]
#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch, stdarch_nvptx))]

#[cfg(not(gpu))]
extern crate std;

#[doc(hidden)]
#[macro_use]
pub mod entry;
#[cfg(gpu)]
#[macro_use]
mod unroll;
#[doc(hidden)]
#[macro_use]
pub mod family;

#[doc(hidden)]
pub mod abi;
#[doc(hidden)]
pub mod activation;
#[cfg(gpu)]
mod arch;
#[cfg(any(not(gpu), family = "attention", family = "all"))]
#[doc(hidden)]
pub mod band;
#[cfg(not(gpu))]
#[doc(hidden)]
pub mod bundle;
pub mod format;
#[doc(hidden)]
pub mod geometry;
#[doc(hidden)]
#[cfg_attr(gpu, allow(private_interfaces, reason = "nothing outside names them on a GPU"))]
pub mod kernels;
#[doc(hidden)]
pub mod matrix;
#[doc(hidden)]
pub mod packing;
#[doc(hidden)]
pub mod parameter;
#[cfg(not(gpu))]
#[doc(hidden)]
pub mod ptx;
#[doc(hidden)]
pub mod scale;
#[doc(hidden)]
pub mod swizzle;
#[doc(hidden)]
pub mod target;
#[cfg(gpu)]
pub mod tile;
pub mod welford;

/// Identifies this version of the verbs. An application's kernels run only with the same.
#[doc(hidden)]
pub const FINGERPRINT: &str = env!("FERROTILE_FINGERPRINT_VERBS");

/// Where this crate's source is, for the build of an application's kernels.
#[doc(hidden)]
pub const FOLDER: &str = env!("CARGO_MANIFEST_DIR");

#[cfg(built_in)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    core::intrinsics::abort()
}
