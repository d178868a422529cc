//! An emulator of AMD GPUs behind the C interfaces of HSA and HIP.

mod c_api;
pub mod code_object;
pub mod hip;
pub mod hsa;
mod isa;
pub mod machine;
pub mod memory;
mod processor;

pub use processor::Processor;
