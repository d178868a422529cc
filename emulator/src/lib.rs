//! A gfx942 emulator behind HSA's C interface.

pub mod code_object;
pub mod hsa;
mod isa;
pub mod machine;
pub mod memory;
