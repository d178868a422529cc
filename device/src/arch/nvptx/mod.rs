//! Hopper.

pub mod bulk;
mod lanes;
mod math;
pub mod matrix;
mod memory;

use core::arch::{asm, nvptx};

pub use lanes::*;
pub use math::*;
pub use memory::*;

use crate::target::Target;

/// The GPU being compiled for.
pub const TARGET: Target = Target::Sm90;

/// What every kernel does before it loads or stores. The host lets a kernel start while the one
/// before it drains, so it waits here for that one's writes, and then lets the next one start.
#[inline(always)]
pub fn enter() {
    // SAFETY: it has no operand, and the compiler moves no access across it.
    unsafe { asm!("griddepcontrol.wait; griddepcontrol.launch_dependents;", options(nostack)) }
}

/// This thread's index in its one-dimensional workgroup.
#[inline(always)]
pub fn thread() -> u32 {
    // SAFETY: it reads a special register.
    unsafe { nvptx::_thread_idx_x() }
}

/// This workgroup's position in the grid.
#[inline(always)]
pub fn workgroup() -> [u32; 2] {
    // SAFETY: they read special registers.
    unsafe { [nvptx::_block_idx_x(), nvptx::_block_idx_y()] }
}

/// This workgroup's position along the grid's third dimension.
#[inline(always)]
pub fn layer() -> u32 {
    // SAFETY: it reads a special register.
    unsafe { nvptx::_block_idx_z() }
}

/// Does nothing: the driver's compiler does the scheduling.
#[inline(always)]
pub fn keep_order() {}

/// `value`, computed by this point. LLVM would move the work past later branches to its first use,
/// and keep all its operands in registers until then.
#[inline(always)]
pub fn computed(mut value: f32) -> f32 {
    // SAFETY: it is a comment.
    unsafe { asm!("// {}", inout(reg32) value, options(nomem, nostack)) };
    value
}
