//! Data exchange between the threads of a workgroup: DPP within a wave, and LDS between waves.

use core::arch::amdgpu;
use core::simd::u32x4;
use core::sync::atomic::{Ordering, compiler_fence};

use crate::arch::{TARGET, WAVE};
use crate::target::Target;

const SWAP_NEIGHBOURS: u32 = 0xb1;
const SWAP_PAIRS: u32 = 0x4e;
const HALF_ROW_MIRROR: u32 = 0x141;
const ROW_MIRROR: u32 = 0x140;
const ROW_BROADCAST_15: u32 = 0x142;
const ROW_BROADCAST_31: u32 = 0x143;
/// `ds_swizzle`'s pattern that swaps the rows of each half wave, which DPP cannot do.
const SWAP_ROWS: u32 = 0x401f;
/// `s_waitcnt`'s operand that waits for LDS and scalar accesses only.
const LGKMCNT_0: u32 = if WAVE == 64 { 0xc07f } else { 0xfc07 };

unsafe extern "unadjusted" {
    #[link_name = "llvm.amdgcn.ds.swizzle"]
    safe fn ds_swizzle(value: u32, pattern: u32) -> u32;
    #[link_name = "llvm.amdgcn.s.waitcnt"]
    pub(super) safe fn s_waitcnt(counters: u32);
    #[link_name = "llvm.amdgcn.s.wait.dscnt"]
    safe fn s_wait_dscnt(count: u16);
    #[link_name = "llvm.amdgcn.is.shared"]
    safe fn is_shared(pointer: *const u8) -> bool;
}

#[inline(always)]
fn permuted<const PATTERN: u32, const K: usize>(words: [u32; K]) -> [u32; K] {
    unrolled!(index in K => match PATTERN {
        SWAP_ROWS if WAVE == 64 => ds_swizzle(words[index], SWAP_ROWS),
        // SAFETY: RDNA has it, and each lane names its own place in the other row.
        SWAP_ROWS => unsafe { amdgpu::permlanex16_u32::<false, true>(0, words[index], 0x7654_3210, 0xfedc_ba98) },
        // SAFETY: only waves of 64 broadcast rows, and a lane with no source reads 0.
        _ => unsafe { amdgpu::update_dpp::<PATTERN, 0xf, 0xf, true>(0, words[index]) },
    })
}

/// `word`, in a way that keeps what is computed from it inside a loop, and so out of registers.
#[inline(always)]
pub(super) fn anchored(word: u32) -> u32 {
    const OWN_LANE: u32 = 0b11_10_01_00;
    permuted::<OWN_LANE, 1>([word])[0]
}

/// Merges over each aligned group of `lanes` lanes, rounded up to a power of two. The whole wave
/// must call it with one `lanes`. Every lane of a group gets the result, with the same bits if
/// `merge` commutes.
#[inline(always)]
pub fn merge_lanes<const K: usize>(
    mut value: [u32; K],
    lanes: u32,
    merge: impl Fn([u32; K], [u32; K]) -> [u32; K],
) -> [u32; K] {
    // As an `else` of the last step, LLVM would leave out a wait state on one path between the two.
    if lanes > 16 && (lanes <= 32 || WAVE == 32) {
        value = merge(value, permuted::<SWAP_ROWS, K>(value));
    }
    if lanes > 1 {
        value = merge(value, permuted::<SWAP_NEIGHBOURS, K>(value));
    }
    if lanes > 2 {
        value = merge(value, permuted::<SWAP_PAIRS, K>(value));
    }
    if lanes > 4 {
        value = merge(value, permuted::<HALF_ROW_MIRROR, K>(value));
    }
    if lanes > 8 {
        value = merge(value, permuted::<ROW_MIRROR, K>(value));
    }
    if WAVE == 64 && lanes > 32 {
        value = merge(value, permuted::<ROW_BROADCAST_15, K>(value));
        value = merge(value, permuted::<ROW_BROADCAST_31, K>(value));
        // SAFETY: the lane is a constant inside the wave.
        value = unrolled!(index in K => unsafe { amdgpu::readlane_u32(value[index], 63) });
    }
    value
}

/// The `word` of the lane that is 16 away in the same 32. The whole wave must call it.
#[inline(always)]
pub(super) fn from_other_row(word: u32) -> u32 {
    permuted::<SWAP_ROWS, 1>([word])[0]
}

/// The `word` of the lane that is 32 away in a wave of 64, all of which must call it.
#[inline(always)]
pub(super) fn from_other_half(word: u32) -> u32 {
    // SAFETY: the lane is inside the wave.
    unsafe { amdgpu::ds_bpermute(4 * ((super::thread() % 64) ^ 32), word) }
}

/// Whether it `holds` in any lane. The whole wave must call it.
#[inline(always)]
pub fn any(holds: bool) -> bool {
    amdgpu::ballot(holds) != 0
}

/// Lane 0's `word`. The whole wave must call it.
#[inline(always)]
pub fn first_lane(word: u32) -> u32 {
    amdgpu::readfirstlane_u32(word)
}

/// Tells the compiler that every lane holds the same `word`, so that it can use scalar registers.
#[inline(always)]
pub fn uniform(word: u32) -> u32 {
    amdgpu::readfirstlane_u32(word)
}

/// Waits for the whole workgroup, and makes its LDS writes visible.
#[inline(always)]
pub fn barrier() {
    // `s_barrier` alone is no fence, and an atomic fence would also flush L2.
    compiler_fence(Ordering::SeqCst);
    if let Target::Gfx12 = TARGET {
        s_wait_dscnt(0)
    } else {
        s_waitcnt(LGKMCNT_0)
    }
    amdgpu::s_barrier();
    compiler_fence(Ordering::SeqCst);
}

/// Makes each lane's accesses so far visible to its wave, which here runs in step anyway.
#[inline(always)]
pub fn wave_barrier() {
    compiler_fence(Ordering::SeqCst);
    amdgpu::wave_barrier();
    compiler_fence(Ordering::SeqCst);
}

/// Rust cannot name LDS, but LLVM turns accesses through a pointer that it may assume to be shared
/// into `ds_*` instructions at its low half. A constant high half would be folded into `flat_*`
/// accesses, which the audit refuses.
#[inline(always)]
fn lds() -> *mut u32 {
    let pointer = ((amdgpu::workgroup_id_x() as usize | 1) << 32) as *mut u8;
    // SAFETY: the assumption only selects instructions; the high half never reaches one.
    unsafe { core::hint::assert_unchecked(is_shared(pointer)) };
    pointer.cast()
}

/// Reads word `index` of LDS.
///
/// # Safety
/// The launch allocated it, and a barrier separates this read from other waves' writes.
#[inline(always)]
pub unsafe fn lds_read(index: u32) -> u32 {
    // SAFETY: as the caller promises.
    unsafe { lds().add(index as usize).read() }
}

/// Writes word `index` of LDS.
///
/// # Safety
/// The launch allocated it, and a barrier separates this write from other waves' accesses.
#[inline(always)]
pub unsafe fn lds_write(index: u32, word: u32) {
    // SAFETY: as the caller promises.
    unsafe { lds().add(index as usize).write(word) }
}

/// Reads the 16 bytes at `offset` in LDS, a multiple of 16.
///
/// # Safety
/// As for [`lds_read`].
#[inline(always)]
pub unsafe fn lds_read_16(offset: u32) -> u32x4 {
    // SAFETY: as the caller promises.
    unsafe { lds().byte_add(offset as usize).cast::<u32x4>().read() }
}

/// Writes the 16 bytes at `offset` in LDS, a multiple of 16.
///
/// # Safety
/// As for [`lds_write`].
#[inline(always)]
pub unsafe fn lds_write_16(offset: u32, data: u32x4) {
    // SAFETY: as the caller promises.
    unsafe { lds().byte_add(offset as usize).cast::<u32x4>().write(data) }
}

/// Reads four 16-bit elements at `offset` in LDS, a multiple of 8. Each 16 lanes take theirs for four rows
/// of 16, and a lane gets its column. The whole wave must call it.
///
/// # Safety
/// As for [`lds_read`].
#[cfg(processor = "gfx950")]
#[inline(always)]
pub(super) unsafe fn lds_read_transposed(offset: u32) -> [u32; 2] {
    // SAFETY: as the caller promises. The odd offset marks a stand-in, which the build makes into the real one.
    unsafe {
        lds().byte_add(offset as usize + 1).cast::<core::simd::u32x2>().read_unaligned().to_array()
    }
}
