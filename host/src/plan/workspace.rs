//! The scratch memory that an operation's launches pass results through.

use crate::runtime::launch::{Arg, Launch, Visit};
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{Buffer, Device, Result, Tensor};

/// What a workspace's address is a multiple of.
const ALIGNMENT: u64 = 16;

/// A plan's or a recording's workspace, and where it is once that is known.
pub(super) struct Workspace {
    pub(super) bytes: usize,
    pub(super) address: Option<u64>,
    /// What the plan allocated, since it was lent nothing.
    own: Option<Buffer<u8>>,
}

impl Workspace {
    pub(super) fn new(bytes: usize) -> Self {
        Self { bytes, address: (bytes == 0).then_some(0), own: None }
    }

    pub(super) fn lend(&mut self, memory: &Tensor<'_>, device: &Device) -> Result<()> {
        let (address, desc) = (memory.operand("the workspace", device)?.address(), memory.desc());
        let bytes = (memory.bytes().end - address) as usize;
        require!(
            desc.is_packed_from(0),
            "the workspace has strides {:?}, but must be packed",
            desc.strides()
        );
        require!(
            bytes >= self.bytes,
            "the workspace has {bytes} bytes, and this plan needs {}",
            self.bytes
        );
        require!(
            address.is_multiple_of(ALIGNMENT),
            "the workspace must start at a multiple of {ALIGNMENT} bytes, not at {address:#x}"
        );
        self.address = Some(address);
        Ok(())
    }

    pub(super) fn allocate_unless_lent(&mut self, device: &Device) -> Result<()> {
        if self.address.is_none() {
            self.address = Some(self.own.insert(device.zeros(self.bytes)?).storage().address);
        }
        Ok(())
    }

    /// Shows `visit` the `launch` with this workspace's address.
    pub(super) fn bind(&self, launch: &Launch, visit: Visit<'_>) -> Result<()> {
        if self.bytes == 0 {
            return visit(launch);
        }
        let mut launch = launch.clone();
        self.place(&mut launch);
        visit(&launch)
    }

    /// Gives `launch` this workspace's address.
    pub(super) fn place(&self, launch: &mut Launch) {
        for argument in &mut launch.args {
            if let Arg::Tensor(operand) = argument
                && operand.is_workspace()
            {
                *operand = Operand { base: self.address.unwrap_or(0), ..*operand };
            }
        }
    }
}

#[cfg(all(test, feature = "emulator"))]
mod tests;
