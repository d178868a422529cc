//! The HSA binding under faults and load, through the public interface, on the emulated runtime.

mod agents;
mod fixture;
mod injected;
mod load;
mod memory;
