//! Refuses code that a back end could not launch, or that would be slow for a hidden reason.

pub mod elf;
mod ptx;

use anyhow::{Context, Result};
use ferrotile_device::entry::Kind;
use ferrotile_device::target::{Target, Vendor};

/// An entry point, as the host will launch it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its symbol.
    pub name: String,
    /// The type of each argument, in order.
    pub arguments: Vec<Kind>,
    /// The most threads that a workgroup may have.
    pub max_workgroup: u32,
}

const WHY_MEMORY: &str = "an array is probably indexed by a value that is not a constant, or more \
                          rows are alive at once than the registers hold";
const WHY_FLAT: &str = "a pointer was probably made from an integer, or kept in memory";
const WHY_CALL: &str = "a function is probably recursive, called through a pointer, \
                        or one that GPUs lack, such as `%` on floats";

/// Checks that `code` for `target` holds exactly `entries`.
pub fn audit(target: Target, code: &[u8], entries: &[Entry]) -> Result<()> {
    match target.spec().vendor {
        Vendor::Amd => elf::audit(target, code, entries),
        Vendor::Nvidia => ptx::audit(target, str::from_utf8(code)?, entries),
    }
    .with_context(|| format!("the {} code fails its audit", target.spec().name))
}
