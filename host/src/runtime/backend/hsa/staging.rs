//! Copies between the caller's memory and the GPU's, through a block that the runtime allocated.
//!
//! Given any other host memory, the runtime pins it for writing. That fails for read-only pages,
//! which is where constants and mapped files of weights lie.

use std::ffi::c_void;
use std::sync::Mutex;

use super::agent::Agent;
use super::queue::lock;
use super::runtime::Owned;
use crate::Result;

/// Large enough that the fixed cost of a copy is small beside that of its bytes.
const BLOCK_BYTES: usize = 2 << 20;

pub(super) struct Staging {
    gpu: Agent,
    block: Mutex<Owned<*mut c_void>>,
}

impl Staging {
    pub(super) fn new(gpu: &Agent) -> Result<Self> {
        let block = gpu.host_memory(BLOCK_BYTES, "allocating memory for copies")?;
        Ok(Self { gpu: gpu.clone(), block: Mutex::new(block) })
    }

    /// # Safety
    /// `data.len()` bytes from `to` lie inside one allocation, and nothing else is using them.
    pub(super) unsafe fn upload(&self, to: *mut c_void, data: &[u8]) -> Result<()> {
        let block = lock(&self.block);
        for (piece, offset) in data.chunks(BLOCK_BYTES).zip((0..).step_by(BLOCK_BYTES)) {
            // SAFETY: the piece fits the block, which is locked. The caller vouches for `to`.
            unsafe {
                block.handle.copy_from_nonoverlapping(piece.as_ptr().cast(), piece.len());
                self.gpu.runtime.copy(to.wrapping_byte_add(offset), block.handle, piece.len())?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// `out.len()` bytes from `from` lie inside one allocation, and nothing is writing them.
    pub(super) unsafe fn download(&self, from: *const c_void, out: &mut [u8]) -> Result<()> {
        let block = lock(&self.block);
        for (piece, offset) in out.chunks_mut(BLOCK_BYTES).zip((0..).step_by(BLOCK_BYTES)) {
            // SAFETY: the piece fits the block, which is locked. The caller vouches for `from`.
            unsafe {
                self.gpu.runtime.copy(block.handle, from.wrapping_byte_add(offset), piece.len())?;
                block.handle.copy_to_nonoverlapping(piece.as_mut_ptr().cast(), piece.len());
            }
        }
        Ok(())
    }
}
