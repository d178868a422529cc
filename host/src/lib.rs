//! GPU kernels in pure Rust.
