//! Global memory, through buffer instructions.
//!
//! They mask a lane without a branch, take a cache policy, and accept any alignment.

use core::simd::{u32x2, u32x4};
use core::sync::atomic::{Ordering, compiler_fence, fence};

use crate::arch::{Access, Reuse, TARGET, WAVE};
use crate::target::Target;

/// A descriptor's size. The hardware drops stores, and loads zeros, at this offset and beyond.
const OUTSIDE: u32 = 1 << 31;
/// A descriptor's last word: raw 32-bit data, whose bounds RDNA must be told to check in bytes.
const RAW_DWORDS: u32 = if WAVE == 64 { 0x2_0000 } else { 0x3100_4000 };
const CACHED: u32 = 0;
const NON_TEMPORAL: u32 = if let Target::Gfx12 = TARGET { 1 } else { 2 };

#[expect(improper_ctypes, reason = "these are LLVM intrinsics, not C functions")]
unsafe extern "unadjusted" {
    #[link_name = "llvm.amdgcn.raw.buffer.load.i8"]
    fn load_1(descriptor: u32x4, offset: u32, scalar_offset: u32, policy: u32) -> u8;
    #[link_name = "llvm.amdgcn.raw.buffer.load.i16"]
    fn load_2(descriptor: u32x4, offset: u32, scalar_offset: u32, policy: u32) -> u16;
    #[link_name = "llvm.amdgcn.raw.buffer.load.i32"]
    fn load_4(descriptor: u32x4, offset: u32, scalar_offset: u32, policy: u32) -> u32;
    #[link_name = "llvm.amdgcn.raw.buffer.load.v2i32"]
    fn load_8(descriptor: u32x4, offset: u32, scalar_offset: u32, policy: u32) -> u32x2;
    #[link_name = "llvm.amdgcn.raw.buffer.load.v4i32"]
    fn load_16(descriptor: u32x4, offset: u32, scalar_offset: u32, policy: u32) -> u32x4;
    #[link_name = "llvm.amdgcn.raw.buffer.store.i8"]
    fn store_1(data: u8, descriptor: u32x4, offset: u32, scalar_offset: u32, policy: u32);
    #[link_name = "llvm.amdgcn.raw.buffer.store.i16"]
    fn store_2(data: u16, descriptor: u32x4, offset: u32, scalar_offset: u32, policy: u32);
    #[link_name = "llvm.amdgcn.raw.buffer.store.i32"]
    fn store_4(data: u32, descriptor: u32x4, offset: u32, scalar_offset: u32, policy: u32);
    #[link_name = "llvm.amdgcn.raw.buffer.store.v2i32"]
    fn store_8(data: u32x2, descriptor: u32x4, offset: u32, scalar_offset: u32, policy: u32);
    #[link_name = "llvm.amdgcn.raw.buffer.store.v4i32"]
    fn store_16(data: u32x4, descriptor: u32x4, offset: u32, scalar_offset: u32, policy: u32);
    #[link_name = "llvm.amdgcn.s.wait.storecnt"]
    safe fn s_wait_storecnt(count: u16);
}

/// Calls a buffer intrinsic with the policy for `$access`, which LLVM needs as a literal.
macro_rules! with_policy {
    ($access:expr, $intrinsic:ident($($argument:expr),*)) => {
        if $access.reuse == Reuse::Once {
            $intrinsic($($argument),*, 0, NON_TEMPORAL)
        } else {
            $intrinsic($($argument),*, 0, CACHED)
        }
    };
}

/// One thread's view of global memory.
#[derive(Clone, Copy)]
pub struct Window {
    descriptor: u32x4,
    start: u32,
}

impl Window {
    /// Starts `start` bytes after `base`, which is the same for the whole workgroup. `start`, and
    /// the offsets of accesses, are below [`MAX_WINDOW_OFFSET`](crate::target::MAX_WINDOW_OFFSET).
    #[inline(always)]
    pub fn new(base: *mut u8, start: u32) -> Self {
        let base = base.expose_provenance();
        let words = [base as u32, (base >> 32) as u32 & 0xffff, OUTSIDE, RAW_DWORDS];
        Self { descriptor: u32x4::from_array(words), start }
    }

    /// The window that starts `bytes` later.
    #[inline(always)]
    pub fn advanced(self, bytes: u32) -> Self {
        Self { start: self.start.wrapping_add(bytes), ..self }
    }

    /// Masks every access unless `open`, which is the same for the whole workgroup.
    #[inline(always)]
    pub fn only_if(mut self, open: bool) -> Self {
        self.descriptor[2] = if open { self.descriptor[2] } else { 0 };
        self
    }

    #[inline(always)]
    fn offset(self, offset: u32, active: bool) -> u32 {
        self.start.wrapping_add(if active { offset } else { OUTSIDE })
    }

    /// Does nothing: no kernel starts early, so nothing is gained by computing its address here.
    #[inline(always)]
    pub fn prepare(self) {}

    /// Does nothing: no vector instruction prefetches.
    ///
    /// # Safety
    /// Unless the window is closed, the `bytes` that start `distance` after it are readable.
    #[inline(always)]
    pub unsafe fn prefetch(self, _distance: u64, _bytes: u32) {}

    /// Loads 1, 2, 4, 8 or 16 `bytes` from `offset` and extends them with zeros. Unless `active`,
    /// it touches nothing and gives zeros.
    ///
    /// # Safety
    /// An active access is to readable memory, aligned as `access` says.
    #[inline(always)]
    pub unsafe fn load(self, bytes: u32, offset: u32, active: bool, access: Access) -> u32x4 {
        let (descriptor, offset) = (self.descriptor, self.offset(offset, active));
        let word = |word: u32| u32x4::from_array([word, 0, 0, 0]);
        // SAFETY: as the caller promises.
        unsafe {
            match bytes {
                1 => word(with_policy!(access, load_1(descriptor, offset)).into()),
                2 => word(with_policy!(access, load_2(descriptor, offset)).into()),
                4 => word(with_policy!(access, load_4(descriptor, offset))),
                8 => with_policy!(access, load_8(descriptor, offset)).resize(0),
                _ => with_policy!(access, load_16(descriptor, offset)),
            }
        }
    }

    /// Copies 16 aligned bytes from `offset` to offset `lds` in LDS, or zeros unless
    /// `inside`. If they are not `wanted`, or the window is closed, LDS may hold anything there.
    ///
    /// # Safety
    /// As for [`Self::load`] and [`lds_write_16`](super::lds_write_16).
    #[inline(always)]
    pub unsafe fn copy_to_lds(self, offset: u32, wanted: bool, inside: bool, lds: u32) {
        let access = Access { aligned: true, reuse: Reuse::Again };
        // SAFETY: as the caller promises.
        unsafe { super::lds_write_16(lds, self.load(16, offset, wanted && inside, access)) }
    }

    /// Starts to load 16 bytes from `offset`, or zeros unless `active`, straight into LDS. The wave's
    /// lanes fill it in their order from offset `lds` on, which is the same for all of them.
    ///
    /// # Safety
    /// As for [`Self::load`] and [`lds_write_16`](super::lds_write_16), until [`await_loads`].
    #[cfg(processor = "gfx950")]
    #[inline(always)]
    pub unsafe fn load_to_lds(self, offset: u32, active: bool, lds: u32) {
        /// A policy that no real store has.
        const MARK: u32 = 0b1_0011;

        // Two stand-ins, which the build makes into the real one. The trace puts its word in M0, and
        // nothing else may do so before the store.
        let offset = self.offset(offset, active);
        super::trace(lds);
        // SAFETY: as the caller promises.
        unsafe { store_4(offset, self.descriptor, offset, 0, MARK) };
        super::keep_order();
    }

    /// Stores the first 1, 2, 4, 8 or 16 `bytes` of `data` at `offset`, if `active`.
    ///
    /// # Safety
    /// An active access is to memory that only this thread writes, aligned as `access` says. The
    /// whole wave makes an unaligned store together.
    #[inline(always)]
    pub unsafe fn store(self, bytes: u32, offset: u32, active: bool, access: Access, data: u32x4) {
        let access = if access.reuse == Reuse::Streamed {
            Access { reuse: Reuse::Once, ..access }
        } else {
            access
        };
        let (descriptor, offset) = (self.descriptor, self.offset(offset, active));
        // SAFETY: as the caller promises.
        unsafe {
            match bytes {
                1 => with_policy!(access, store_1(data[0] as u8, descriptor, offset)),
                2 => with_policy!(access, store_2(data[0] as u16, descriptor, offset)),
                4 => with_policy!(access, store_4(data[0], descriptor, offset)),
                8 => with_policy!(access, store_8(data.resize(0), descriptor, offset)),
                _ => with_policy!(access, store_16(data, descriptor, offset)),
            }
        }
    }
}

/// Whether [`Window::copy_to_lds`] runs in the background. No load of AMD's takes each lane to a
/// place of its own in LDS, so here it passes through registers.
pub const COPIES_TO_LDS: bool = false;

/// Does nothing: a copy to LDS is a plain write.
#[inline(always)]
pub fn close_copies() {}

/// Does nothing: a copy to LDS is a plain write.
#[inline(always)]
pub fn await_copies<const LEFT: usize>() {}

/// Makes the compiler send the loads so far before it waits for any.
#[inline(always)]
pub fn send_loads() {
    super::keep_order();
}

/// Waits for all of this wave's loads, those into LDS included.
#[cfg(processor = "gfx950")]
#[inline(always)]
pub fn await_loads() {
    const VMCNT_0: u32 = 0x0f70;

    compiler_fence(Ordering::SeqCst);
    super::lanes::s_waitcnt(VMCNT_0);
}

/// Lets the next barrier order this wave's stores before other waves'. On RDNA those may be on the other
/// compute unit of a pair.
#[inline(always)]
pub fn await_stores() {
    match TARGET {
        // This is only the wait. On RDNA 4 it would also write L2 back.
        Target::Gfx11 => fence(Ordering::Release),
        Target::Gfx12 => {
            compiler_fence(Ordering::SeqCst);
            s_wait_storecnt(0);
        }
        _ => {}
    }
}
