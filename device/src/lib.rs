//! GPU kernels, and the arithmetic that they share with the host.
//!
//! Applications depend on the `ferrotile` crate, which embeds these kernels already built and
//! re-exports what is meant for them. Nothing else here is a stable interface.
#![no_std]

pub mod format;
pub mod welford;
