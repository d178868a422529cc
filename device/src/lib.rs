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
        macro_attr,
        portable_simd,
        repr_simd
    )
)]
#![cfg_attr(gpu, allow(internal_features), deny(improper_gpu_kernel_arg))]
// Only the built-in kernels use some of the verbs.
#![cfg_attr(not(feature = "built-in"), allow(dead_code, unused_imports, unused_macros))]
#![cfg_attr(
    target_arch = "amdgpu",
    feature(abi_unadjusted, link_llvm_intrinsics, simd_ffi, stdarch_amdgpu)
)]
#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch, stdarch_nvptx))]

#[doc(hidden)]
#[macro_use]
pub mod entry;
#[cfg(gpu)]
#[macro_use]
mod unroll;

#[doc(hidden)]
pub mod abi;
#[doc(hidden)]
pub mod activation;
#[cfg(gpu)]
mod arch;
pub mod format;
#[doc(hidden)]
pub mod geometry;
#[doc(hidden)]
pub mod matrix;
#[doc(hidden)]
pub mod scale;
#[doc(hidden)]
pub mod swizzle;
#[doc(hidden)]
pub mod target;
#[cfg(gpu)]
pub mod tile;
pub mod welford;

#[cfg(feature = "built-in")]
pub mod cast;
#[cfg(feature = "built-in")]
pub mod catalogue;
#[cfg(feature = "built-in")]
pub mod gemm;
#[cfg(feature = "built-in")]
pub mod gradient;
#[cfg(feature = "built-in")]
pub mod norm;
#[cfg(feature = "built-in")]
pub mod probe;
#[cfg(feature = "built-in")]
pub mod quantize;
#[cfg(feature = "built-in")]
pub mod reorder;
#[cfg(feature = "built-in")]
pub mod rope;

/// Identifies this version of the source. A build of the kernels is filed under it.
#[doc(hidden)]
pub const FINGERPRINT: &str = env!("FERROTILE_FINGERPRINT");

/// Where this crate's source is, for the build of an application's kernels.
#[doc(hidden)]
pub const FOLDER: &str = env!("CARGO_MANIFEST_DIR");
