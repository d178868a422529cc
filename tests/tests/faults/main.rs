//! The HSA and HIP bindings under faults and load, through the public interface, on the emulated
//! runtimes.

mod agents;
mod fixture;
mod hip;
mod injected;
#[cfg(target_os = "linux")]
mod installed;
mod load;
mod memory;
mod recordings;
