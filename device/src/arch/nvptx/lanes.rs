//! Data exchange between the threads of a workgroup: shuffles within a warp, and shared memory
//! between warps.

use core::arch::{asm, global_asm, nvptx};
use core::simd::u32x4;

// The tensor cores swizzle by address, in a pattern that repeats every 1024 bytes.
global_asm!(".extern .shared .align 1024 .b8 lds[];");

/// Another lane's `$word`, chosen by `$mode` and `$operand`, and not from beyond lane `$limit`.
macro_rules! shuffle {
    ($mode:literal, $word:expr, $operand:expr, $limit:literal) => {{
        let (mut word, operand): (u32, u32) = ($word, $operand);
        // SAFETY: it only moves registers, and the whole warp takes part.
        unsafe {
            asm!(
                concat!("shfl.sync.", $mode, ".b32 {0}, {0}, {1}, ", $limit, ", -1;"),
                inout(reg32) word,
                in(reg32) operand,
                options(nomem, nostack)
            );
        }
        word
    }};
}

/// Merges over each aligned group of `lanes` lanes, rounded up to a power of two. The whole warp
/// must call it with one `lanes`. Every lane of a group gets the result, with the same bits if
/// `merge` commutes.
#[inline(always)]
pub fn merge_lanes<const K: usize>(
    mut value: [u32; K],
    lanes: u32,
    merge: impl Fn([u32; K], [u32; K]) -> [u32; K],
) -> [u32; K] {
    // The usual case saves five branches.
    if lanes > 16 {
        unrolled!(step in 5 => {
            value = merge(value, unrolled!(index in K => exchanged(value[index], 1 << step)));
        });
    } else {
        unrolled!(step in 4 => if lanes > 1 << step {
            value = merge(value, unrolled!(index in K => exchanged(value[index], 1 << step)));
        });
    }
    value
}

#[inline(always)]
pub(super) fn exchanged(word: u32, distance: u32) -> u32 {
    shuffle!("bfly", word, distance, 31)
}

/// The `word` of the lane before this one; lane 0 gets its own. The whole warp must call it.
#[inline(always)]
pub(super) fn from_lane_below(word: u32) -> u32 {
    shuffle!("up", word, 1, 0)
}

/// The `word` of the lane after this one; lane 31 gets its own. The whole warp must call it.
#[inline(always)]
pub(super) fn from_lane_above(word: u32) -> u32 {
    shuffle!("down", word, 1, 31)
}

/// The `word` of `lane`. The whole warp must call it.
#[cfg(processor = "sm_90")]
#[inline(always)]
pub fn from_lane(word: u32, lane: u32) -> u32 {
    shuffle!("idx", word, lane, 31)
}

/// Whether it `holds` in any lane. The whole warp must call it.
#[inline(always)]
pub fn any(holds: bool) -> bool {
    let mut word = u32::from(holds);
    // SAFETY: it only compares, and the whole warp takes part.
    unsafe {
        asm!("{{ .reg .pred p; setp.ne.u32 p, {0}, 0; vote.sync.any.pred p, p, -1; selp.u32 {0}, 1, 0, p; }}",
            inout(reg32) word, options(nomem, nostack));
    }
    word != 0
}

/// Lane 0's `word`. The whole warp must call it.
#[inline(always)]
pub fn first_lane(word: u32) -> u32 {
    shuffle!("idx", word, 0, 31)
}

/// Returns `word`, which every lane holds. This target has no use for knowing that.
#[inline(always)]
pub fn uniform(word: u32) -> u32 {
    word
}

/// Waits for the whole workgroup, and makes its shared-memory writes visible.
#[inline(always)]
pub fn barrier() {
    // SAFETY: it has no operand that could be invalid.
    unsafe { nvptx::_syncthreads() }
}

/// Waits for the whole warp, and makes each lane's accesses so far visible to it.
#[inline(always)]
pub fn wave_barrier() {
    // SAFETY: the whole warp takes part.
    unsafe { asm!("bar.warp.sync -1;", options(nostack)) }
}

#[inline(always)]
pub(super) fn lds_address(offset: u32) -> u32 {
    let base: u32;
    // SAFETY: it only takes the address of the declaration above.
    unsafe { asm!("mov.u32 {}, lds;", out(reg32) base, options(pure, nomem, nostack)) };
    base + offset
}

/// Reads word `index` of shared memory.
///
/// # Safety
/// The launch allocated it, and a barrier separates this read from other warps' writes.
#[inline(always)]
pub unsafe fn lds_read(index: u32) -> u32 {
    // SAFETY: as the caller promises.
    unsafe { lds_read_at(4 * index) }
}

/// Reads the word at `offset` in shared memory.
///
/// # Safety
/// The same.
#[inline(always)]
pub unsafe fn lds_read_at(offset: u32) -> u32 {
    let word;
    // SAFETY: as the caller promises.
    unsafe {
        asm!("ld.shared.b32 {}, [{}];", out(reg32) word, in(reg32) lds_address(offset), options(nostack))
    };
    word
}

/// Writes word `index` of shared memory.
///
/// # Safety
/// The launch allocated it, and a barrier separates this write from other warps' accesses.
#[inline(always)]
pub unsafe fn lds_write(index: u32, word: u32) {
    // SAFETY: as the caller promises.
    unsafe {
        asm!("st.shared.b32 [{}], {};", in(reg32) lds_address(4 * index), in(reg32) word, options(nostack))
    };
}

/// Reads the 16 bytes at `offset` in shared memory, a multiple of 16.
///
/// # Safety
/// As for [`lds_read`].
#[inline(always)]
pub unsafe fn lds_read_16(offset: u32) -> u32x4 {
    let (a, b, c, d);
    // SAFETY: as the caller promises.
    unsafe {
        asm!("ld.shared.v4.b32 {{{}, {}, {}, {}}}, [{}];", out(reg32) a, out(reg32) b, out(reg32) c,
            out(reg32) d, in(reg32) lds_address(offset), options(nostack, readonly));
    }
    u32x4::from_array([a, b, c, d])
}

/// Writes the 16 bytes at `offset` in shared memory, a multiple of 16.
///
/// # Safety
/// As for [`lds_write`].
#[inline(always)]
pub unsafe fn lds_write_16(offset: u32, data: u32x4) {
    let [a, b, c, d] = data.to_array();
    // SAFETY: as the caller promises.
    unsafe {
        asm!("st.shared.v4.b32 [{}], {{{}, {}, {}, {}}};", in(reg32) lds_address(offset), in(reg32) a,
            in(reg32) b, in(reg32) c, in(reg32) d, options(nostack));
    }
}
