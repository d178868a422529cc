//! gfx942.

mod lanes;
mod math;
pub mod matrix;
mod memory;

use core::arch::amdgpu;

pub use lanes::*;
pub use math::*;
pub use memory::*;

use crate::target::Target;

/// The GPU being compiled for.
pub const TARGET: Target = Target::Gfx942;

/// What every kernel does before it loads or stores. Here the packet has done the waiting.
#[inline(always)]
pub fn enter() {}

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

/// `value`. This target has the registers to let LLVM compute it as late as it likes.
#[inline(always)]
pub fn computed(value: f32) -> f32 {
    value
}
