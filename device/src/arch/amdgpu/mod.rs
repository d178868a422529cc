//! AMD's CDNA and RDNA.

#[cfg(any(processor = "gfx11-generic", processor = "gfx12-generic"))]
#[path = "wmma.rs"]
pub(super) mod block;
#[cfg(processor = "gfx11-generic")]
pub(super) mod faint;
mod lanes;
mod math;
#[cfg(not(any(processor = "gfx11-generic", processor = "gfx12-generic")))]
#[path = "mfma.rs"]
pub mod matrix;
mod memory;
#[cfg(not(any(processor = "gfx11-generic", processor = "gfx12-generic")))]
mod mfma_steps;
pub mod strip;

use core::arch::amdgpu;

pub use lanes::*;
pub use math::*;
pub use memory::*;

unsafe extern "unadjusted" {
    #[link_name = "llvm.amdgcn.s.setprio"]
    safe fn s_setprio(priority: u16);
    #[link_name = "llvm.amdgcn.s.ttracedata"]
    safe fn s_ttracedata(word: u32);
}

/// What every kernel does before it loads or stores. Here the packet has done the waiting.
#[inline(always)]
pub fn enter() {}

/// Does nothing: no kernel starts before the one ahead of it has ended.
#[inline(always)]
pub fn admit_next() {}

/// This thread's index in its one-dimensional workgroup.
#[inline(always)]
pub fn thread() -> u32 {
    amdgpu::workitem_id_x()
}

/// This workgroup's position in the grid.
#[inline(always)]
pub fn workgroup() -> [u32; 2] {
    [amdgpu::workgroup_id_x(), amdgpu::workgroup_id_y()]
}

/// This workgroup's position along the grid's third dimension.
#[inline(always)]
pub fn layer() -> u32 {
    amdgpu::workgroup_id_z()
}

/// Keeps the compiler from moving any instruction across this point, so that loads are all
/// issued before one is waited for.
#[inline(always)]
pub fn keep_order() {
    // SAFETY: a hint to the scheduler, which emits nothing.
    unsafe { amdgpu::sched_barrier::<0>() }
}

/// Makes the products that give these `sums` come before what follows. On RDNA, LLVM would put them off until they are
/// used, and spill their operands meanwhile. So a branch that does nothing depends on each block.
#[inline(always)]
pub fn end_products<const Q: usize>(sums: &super::Quads<Q>) {
    let mut all = 0;
    repeat!(block in Q / 2 => all ^= sums[2 * block][0]);
    if super::WAVE == 32 && first_lane(all) == 0x9e37_79b9 {
        s_setprio(0);
    }
}

/// `value`. This target has the registers to let LLVM compute it as late as it likes.
#[inline(always)]
pub fn computed(value: f32) -> f32 {
    value
}

/// Sends `word` to the thread trace, which nothing but a profiler or the emulator reads.
#[inline(always)]
pub fn trace(word: u32) {
    s_ttracedata(word);
}

/// Does nothing: no kernel starts early, so nothing is gained by computing `_word` here.
#[inline(always)]
pub fn touch(_word: u32) {}

/// Starts a kernel that may panic. For RDNA 3, LLVM 22 fails on what follows a trap that ends its block. This
/// branch is never taken but looks divergent, so LLVM leads every trap on to the kernel's end.
#[inline(always)]
pub fn allow_panics() {
    if matches!(super::TARGET, crate::target::Target::Gfx11) && lanes::anchored(0) != 0 {
        core::intrinsics::abort();
    }
}

/// Starts or ends a burst of matrix instructions, which goes before the other waves of the SIMD.
#[inline(always)]
pub fn raise_priority(raised: bool) {
    keep_order();
    if raised {
        s_setprio(1)
    } else {
        s_setprio(0)
    }
    keep_order();
}
