//! Executes a dispatch.

mod banks;
mod counters;
mod fault;
mod global;
mod indexing;
mod launch;
mod lds;
mod matrix;
mod races;
mod registers;
mod salu;
mod schedule;
mod source;
mod staging;
mod taint;
mod valu;
mod wmma;
mod worker;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use fault::{Fault, FaultKind, Site};

use launch::Launch;

use crate::code_object::CodeObject;
use crate::memory::AddressSpace;

/// The fields of a kernel dispatch packet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet {
    /// The address of the kernel's descriptor.
    pub kernel_object: u64,
    /// The address of its arguments.
    pub kernarg_address: u64,
    /// The grid, in work-items.
    pub grid_size: [u32; 3],
    /// The workgroup, in work-items.
    pub workgroup_size: [u16; 3],
    /// Static and dynamic LDS, in bytes a workgroup.
    pub group_segment_size: u32,
}

/// How to run a dispatch.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Chooses the order of waves and workgroups, and the errors of approximate instructions.
    /// `v_fma_mixlo_f16` and `v_fma_mixhi_f16` round once if it is even, and twice if it is odd.
    pub seed: u64,
    /// Whether to report what the chip would let pass. On by default.
    pub strict: bool,
    /// Once set, the dispatch soon ends with [`FaultKind::Cancelled`].
    pub cancel: Arc<AtomicBool>,
}

impl Default for Options {
    fn default() -> Self {
        Self { seed: 0, strict: true, cancel: Arc::default() }
    }
}

/// Wave instructions executed, by class.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Vector arithmetic, without the matrix instructions.
    pub valu: u64,
    /// Scalar arithmetic, scalar loads and program control.
    pub salu: u64,
    /// Vector loads and stores.
    pub vmem: u64,
    /// LDS accesses and permutes.
    pub lds: u64,
    /// Matrix instructions.
    pub mfma: u64,
    /// The extra cycles that LDS accesses spent on bank conflicts.
    pub lds_bank_conflicts: u64,
    /// The writes among `lds`.
    pub lds_writes: u64,
    /// The `s_waitcnt`, `s_nop`, `s_setprio` and other hints among `salu`.
    pub waits: u64,
    /// The `s_barrier` among `salu`.
    pub barriers: u64,
}

impl Counts {
    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            valu: operation(self.valu, other.valu),
            salu: operation(self.salu, other.salu),
            vmem: operation(self.vmem, other.vmem),
            lds: operation(self.lds, other.lds),
            mfma: operation(self.mfma, other.mfma),
            lds_bank_conflicts: operation(self.lds_bank_conflicts, other.lds_bank_conflicts),
            lds_writes: operation(self.lds_writes, other.lds_writes),
            waits: operation(self.waits, other.waits),
            barriers: operation(self.barriers, other.barriers),
        }
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

/// What one run executed beyond another, or zero where it executed less.
impl std::ops::Sub for Counts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

/// Runs every workgroup of a packet, in parallel, and returns when all have ended.
pub fn dispatch(
    space: &AddressSpace,
    code: &CodeObject,
    packet: &Packet,
    options: &Options,
) -> Result<Counts, Fault> {
    let refuse = |kernel: &str, kind| Fault { kind, kernel: kernel.to_owned(), site: None };
    let kernel = code.kernel_at(packet.kernel_object);
    let kernel =
        kernel.ok_or_else(|| refuse("", FaultKind::UnknownKernel(packet.kernel_object)))?;
    let launch = Launch::new(space, code, kernel, packet, options);
    schedule::run(&launch.map_err(|kind| refuse(&kernel.name, kind))?)
}
