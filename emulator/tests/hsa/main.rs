//! Drives the emulated runtime's C functions directly, and breaks each of its rules.

#[macro_use]
mod host;

mod discovery;
mod faults;
mod loading;
mod memory;
mod packets;
mod processors;
mod scheduling;
