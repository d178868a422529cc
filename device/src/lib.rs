//! GPU kernels, and the arithmetic that they share with the host.
#![no_std]
