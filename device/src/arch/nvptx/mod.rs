//! NVIDIA's GPUs.

#[cfg(processor = "sm_80")]
#[path = "mma.rs"]
pub(super) mod block;
#[cfg(processor = "sm_90")]
pub mod bulk;
mod lanes;
mod math;
#[cfg(processor = "sm_90")]
#[path = "wgmma.rs"]
pub mod matrix;
mod memory;
pub mod narrow;
mod stash;
pub mod strip;
mod sums;

use core::arch::{asm, nvptx};

pub use lanes::*;
pub use math::*;
pub use memory::*;
pub use stash::Stash;

use super::TARGET;

/// What every kernel does before it loads or stores. Where a kernel may start while the one
/// before it drains, it waits here for that one's writes, and then lets the next one start.
#[inline(always)]
pub fn enter() {
    if TARGET.spec().starts_early {
        // SAFETY: it has no operand, and the compiler moves no access across it.
        unsafe { asm!("griddepcontrol.wait; griddepcontrol.launch_dependents;", options(nostack)) }
    }
}

/// Lets the next kernel start before this one has [entered](enter).
#[inline(always)]
pub fn admit_next() {
    if TARGET.spec().starts_early {
        // SAFETY: it has no operand.
        unsafe { asm!("griddepcontrol.launch_dependents;", options(nostack)) }
    }
}

/// The low word of this compute unit's count of cycles.
#[inline(always)]
pub fn clock() -> u32 {
    let cycles;
    // SAFETY: it reads a special register.
    unsafe { asm!("mov.u32 {}, %clock;", out(reg32) cycles, options(nostack)) };
    cycles
}

/// Makes the driver's compiler compute `word` here.
#[inline(always)]
pub fn touch(word: u32) {
    // SAFETY: at worst it sleeps for no time.
    unsafe {
        asm!("{{ .reg .pred p; setp.eq.u32 p, {}, 0x9e3779b9; @p nanosleep.u32 0; }}", in(reg32) word, options(nostack));
    }
}

/// Keeps the code around it a branch. The driver's compiler would predicate it, and so spend time on it
/// when it is not wanted. It cannot do that to a loop, which never turns unless `word` is all ones.
#[cfg(processor = "sm_80")]
#[inline(always)]
#[expect(named_asm_labels, reason = "braces give each copy its own")]
pub fn keep_branch(word: u32) {
    // SAFETY: at worst it sleeps.
    unsafe {
        asm!("{{ .reg .pred p; setp.eq.u32 p, {}, -1; again: @p nanosleep.u32 0; @p bra.uni again; }}", in(reg32) word, options(nostack));
    }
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

/// Does nothing: there is no thread trace.
#[inline(always)]
pub fn trace(_word: u32) {}

/// Does nothing: any kernel may panic.
#[inline(always)]
pub fn allow_panics() {}

/// Does nothing: warps have no priorities.
#[inline(always)]
pub fn raise_priority(_raised: bool) {}
