//! Global memory, through predicated loads and stores.
//!
//! The hardware faults on a misaligned access, so those are made in aligned pieces.

use core::arch::asm;
use core::simd::u32x4;

use super::lanes::{from_lane_above, from_lane_below, lds_address};
use super::math::pick;
use crate::arch::{Access, Reuse, TARGET};

/// For [`pick`]: the high half of one word, and then the low half of the next.
const MIDDLE_HALVES: u32 = 0x5432;

/// Runs `$instruction` if `$active`. A predicate, unlike a branch, lets loads overlap.
macro_rules! predicated {
    ($active:expr, [$($instruction:literal),+], $($operands:tt)+) => {
        asm!(
            concat!("{{ .reg .pred p; setp.ne.u32 p, {active}, 0; @p ", $($instruction),+, "; }}"),
            active = in(reg32) u32::from($active),
            $($operands)+
        )
    };
}

/// A predicated load with the cache policy for `$reuse`. None is `.nc`, which the driver's compiler
/// would be free to move ahead of [`enter`](super::enter).
macro_rules! load {
    ($reuse:expr, $active:expr, $rest:literal, $($operands:tt)+) => {
        match $reuse {
            Reuse::Once | Reuse::Streamed => predicated!($active, ["ld.global.cg", $rest], $($operands)+,
                options(nostack, readonly)),
            Reuse::Again => predicated!($active, ["ld.global", $rest], $($operands)+,
                options(nostack, readonly)),
        }
    };
}

/// Replaces the first words of `old` with `bytes` from the aligned address `at`, if `active`.
#[inline(always)]
unsafe fn load_over(old: [u32; 4], bytes: u32, at: u64, active: bool, reuse: Reuse) -> [u32; 4] {
    let [mut a, mut b, mut c, mut d] = old;
    // SAFETY: the caller promises that an active address is readable.
    unsafe {
        match bytes {
            1 => load!(reuse, active, ".u8 {a}, [{at}]", a = inout(reg32) a, at = in(reg64) at),
            2 => load!(reuse, active, ".u16 {a}, [{at}]", a = inout(reg32) a, at = in(reg64) at),
            4 => load!(reuse, active, ".u32 {a}, [{at}]", a = inout(reg32) a, at = in(reg64) at),
            8 => load!(reuse, active, ".v2.u32 {{{a}, {b}}}, [{at}]",
                a = inout(reg32) a, b = inout(reg32) b, at = in(reg64) at),
            _ => load!(reuse, active, ".v4.u32 {{{a}, {b}, {c}, {d}}}, [{at}]",
                a = inout(reg32) a, b = inout(reg32) b, c = inout(reg32) c, d = inout(reg32) d,
                at = in(reg64) at),
        }
    }
    [a, b, c, d]
}

/// Loads 16 bytes from an even address, without a branch and without touching any other byte.
/// `odd` says that the address is not a multiple of 4.
#[inline(always)]
unsafe fn load_16_unaligned(at: u64, odd: bool, active: bool) -> [u32; 4] {
    // The pieces share cache lines.
    let reuse = Reuse::Again;
    // Three words lie after a first piece of 4 bytes, or of 2, when 2 more follow them.
    let rest = at + if odd { 2 } else { 4 };
    // SAFETY: each active piece is aligned, and inside the 16 bytes that the caller vouches for.
    let (words, last) = unsafe {
        let first = load_over([0; 4], 4, at, active && !odd, reuse);
        let [a, ..] = load_over(first, 2, at, active && odd, reuse);
        let [b, c, d] = unrolled!(index in 3 => load_over([0; 4], 4, rest + 4 * index as u64, active, reuse)[0]);
        ([a, b, c, d], load_over([0; 4], 2, rest + 12, active && odd, reuse)[0])
    };
    let [a, b, c, d] = words;
    let (first, others) = if odd { (0x5410, MIDDLE_HALVES) } else { (0x3210, 0x3210) };
    [pick(a, b, first), pick(b, c, others), pick(c, d, others), pick(d, last, others)]
}

/// Stores the first `bytes` of `data` at the aligned address `at`, if `active`.
#[inline(always)]
unsafe fn store_aligned(bytes: u32, at: u64, active: bool, data: [u32; 4]) {
    let [a, b, c, d] = data;
    // SAFETY: the caller promises that an active address is writable.
    unsafe {
        match bytes {
            1 => {
                predicated!(active, ["st.global.u8 [{at}], {a}"], at = in(reg64) at, a = in(reg32) a)
            }
            2 => {
                predicated!(active, ["st.global.u16 [{at}], {a}"], at = in(reg64) at, a = in(reg32) a)
            }
            4 => {
                predicated!(active, ["st.global.u32 [{at}], {a}"], at = in(reg64) at, a = in(reg32) a)
            }
            8 => predicated!(active, ["st.global.v2.u32 [{at}], {{{a}, {b}}}"],
                at = in(reg64) at, a = in(reg32) a, b = in(reg32) b),
            _ => predicated!(active, ["st.global.v4.u32 [{at}], {{{a}, {b}, {c}, {d}}}"],
                at = in(reg64) at, a = in(reg32) a, b = in(reg32) b, c = in(reg32) c, d = in(reg32) d),
        }
    }
}

/// Stores `data` from `at` on in consecutive pieces of these sizes, each aligned and at most 8.
#[inline(always)]
unsafe fn store_pieces<const N: usize>(sizes: [u32; N], at: u64, data: [u32; 4]) {
    let [a, b, c, d] = data.map(u128::from);
    let (all, mut end) = (a | b << 32 | c << 64 | d << 96, 0);
    unrolled!(index in N => {
        end += sizes[index];
        let start = end - sizes[index];
        let (at, rest) = (at + u64::from(start), all >> (8 * start));
        // SAFETY: the caller promises that the pieces are writable.
        unsafe { store_aligned(sizes[index], at, true, [rest as u32, (rest >> 32) as u32, 0, 0]) };
    });
}

/// Stores 16 bytes at an even address that is `skew` past a multiple of 16. The whole warp calls it.
///
/// Pieces of a cache sector cost as much as whole ones. So where lanes' bytes adjoin, each lane
/// stores the aligned 16 that straddle its start, and only the ends of the run go in pieces.
#[inline(always)]
unsafe fn store_16_unaligned(at: u64, skew: u32, active: bool, data: [u32; 4]) {
    // No address is odd, and a warp's addresses differ within their low halves.
    let own = if active { at as u32 } else { 1 };
    let follows = from_lane_below(own).wrapping_add(16) == own;
    let is_followed = from_lane_above(own) == own.wrapping_add(16);

    let below = unrolled!(index in 4 => from_lane_below(data[index]));
    let both = unrolled!(index in 8 => if index < 4 { below[index % 4] } else { data[index % 4] });
    let six = unrolled!(index in 6 => if skew & 8 != 0 { both[index] } else { both[index + 2] });
    let five = unrolled!(index in 5 => if skew & 4 != 0 { six[index] } else { six[index + 1] });
    let bytes = if skew & 2 != 0 { MIDDLE_HALVES } else { 0x7654 };
    let straddling = unrolled!(index in 4 => pick(five[index], five[index + 1], bytes));
    // SAFETY: these are bytes of this lane and of the one below, which the callers vouch for. Where
    // two stores overlap they carry the same data.
    unsafe {
        store_aligned(16, at - u64::from(skew), follows, straddling);
        if active && !(follows && is_followed) {
            match skew % 8 {
                0 => store_pieces([8, 8], at, data),
                2 => store_pieces([2, 4, 8, 2], at, data),
                4 => store_pieces([4, 8, 4], at, data),
                _ => store_pieces([2, 8, 4, 2], at, data),
            }
        }
    }
}

/// As [`store_16_unaligned`], for 8 bytes at any address.
#[inline(always)]
unsafe fn store_8_unaligned(at: u64, skew: u32, active: bool, data: [u32; 4]) {
    let own = at as u32 ^ u32::from(!active) << 31;
    let follows = active & (from_lane_below(own).wrapping_add(8) == own);
    let is_followed = from_lane_above(own) == own.wrapping_add(8);

    let both = [from_lane_below(data[0]), from_lane_below(data[1]), data[0], data[1]];
    let three = unrolled!(index in 3 => if skew & 4 != 0 { both[index] } else { both[index + 1] });
    let bytes = 0x7654 - (skew & 3) * 0x1111;
    let [low, high] = unrolled!(index in 2 => pick(three[index], three[index + 1], bytes));
    // SAFETY: as there.
    unsafe {
        store_aligned(8, at - u64::from(skew), follows | active & (skew == 0), [low, high, 0, 0]);
        if active && skew != 0 && !(follows && is_followed) {
            store_pieces([1; 8], at, data);
        }
    }
}

/// One thread's view of global memory.
#[derive(Clone, Copy)]
pub struct Window {
    address: u64,
    open: bool,
}

impl Window {
    /// Starts `start` bytes after `base`, which is the same for the whole workgroup. `start`, and
    /// the offsets of accesses, are below [`MAX_WINDOW_OFFSET`](crate::target::MAX_WINDOW_OFFSET).
    #[inline(always)]
    pub fn new(base: *mut u8, start: u32) -> Self {
        Self { address: base.expose_provenance() as u64 + u64::from(start), open: true }
    }

    /// The window that starts `bytes` later.
    #[inline(always)]
    pub fn advanced(self, bytes: u32) -> Self {
        Self { address: self.address + u64::from(bytes), ..self }
    }

    /// Masks every access unless `open`, which is the same for the whole workgroup.
    #[inline(always)]
    pub fn only_if(self, open: bool) -> Self {
        Self { open: self.open && open, ..self }
    }

    /// Makes the compiler compute its address by this point.
    #[inline(always)]
    pub fn prepare(self) {
        // SAFETY: it is a comment.
        unsafe { asm!("// {}", in(reg64) self.address, options(nomem, nostack)) }
    }

    /// Asks for the `bytes` that start `distance` after the window to be brought into L2. Where there
    /// is no copy engine, each thread that calls it asks for one cache line, by its own number.
    ///
    /// # Safety
    /// Unless the window is closed, they are readable.
    #[inline(always)]
    pub unsafe fn prefetch(self, distance: u64, bytes: u32) {
        let start = self.address + distance;
        if !TARGET.spec().has_copy_engine {
            let offset = 128 * super::thread();
            // SAFETY: it only reads what the caller vouches for.
            return unsafe {
                predicated!(self.open && offset < bytes, ["prefetch.global.L2 [{at}]"],
                    at = in(reg64) start + u64::from(offset), options(nostack, readonly));
            };
        }
        let first = (start + 15) & !15;
        let bytes = bytes.saturating_sub((first - start) as u32) & !15;
        // SAFETY: it only reads, and only the aligned part of what the caller vouches for.
        unsafe {
            predicated!(self.open && bytes > 0, ["cp.async.bulk.prefetch.L2.global [{at}], {bytes}"],
                at = in(reg64) first, bytes = in(reg32) bytes, options(nostack, readonly));
        }
    }

    /// Loads 1, 2, 4, 8 or 16 `bytes` from `offset` and extends them with zeros. Unless `active`,
    /// it touches nothing and gives zeros.
    ///
    /// # Safety
    /// An active access is to readable memory, aligned as `access` says.
    #[inline(always)]
    pub unsafe fn load(self, bytes: u32, offset: u32, active: bool, access: Access) -> u32x4 {
        let (at, active) = (self.address + u64::from(offset), active && self.open);
        // SAFETY: as the caller promises.
        u32x4::from_array(unsafe {
            if access.aligned {
                load_over([0; 4], bytes, at, active, access.reuse)
            } else if bytes == 16 {
                load_16_unaligned(at, !self.address.is_multiple_of(4), active)
            } else {
                let mut words = [0; 4];
                unrolled!(index in 8 => if index < bytes as usize {
                    let [byte, ..] = load_over([0; 4], 1, at + index as u64, active, Reuse::Again);
                    words[index / 4] |= byte << (index % 4 * 8);
                });
                words
            }
        })
    }

    /// Starts to copy 16 aligned bytes from `offset` to offset `lds` in LDS, or zeros unless
    /// `inside`. If they are not `wanted`, or the window is closed, LDS may hold anything there.
    ///
    /// # Safety
    /// As for [`Self::load`] and [`lds_write_16`](super::lds_write_16), until [`await_copies`].
    #[inline(always)]
    pub unsafe fn copy_to_lds(self, offset: u32, wanted: bool, inside: bool, lds: u32) {
        let (at, bytes) = (self.address + u64::from(offset), if inside { 16u32 } else { 0 });
        // SAFETY: as the caller promises.
        unsafe {
            predicated!(self.open && wanted, ["cp.async.cg.shared.global.L2::256B [{to}], [{at}], 16, {bytes}"],
                to = in(reg32) lds_address(lds), at = in(reg64) at, bytes = in(reg32) bytes,
                options(nostack));
        }
    }

    /// Stores the first 1, 2, 4, 8 or 16 `bytes` of `data` at `offset`, if `active`.
    ///
    /// # Safety
    /// An active access is to memory that only this thread writes, aligned as `access` says. The
    /// whole wave makes an unaligned store together.
    #[inline(always)]
    pub unsafe fn store(self, bytes: u32, offset: u32, active: bool, access: Access, data: u32x4) {
        let (at, active) = (self.address + u64::from(offset), active && self.open);
        let data = data.to_array();
        // SAFETY: as the caller promises, and each case's pieces are aligned and add up to `bytes`.
        unsafe {
            if !access.aligned && bytes == 16 {
                store_16_unaligned(at, self.address as u32 % 16, active, data);
            } else if !access.aligned && bytes == 8 {
                store_8_unaligned(at, self.address as u32 % 8, active, data);
            } else if bytes == 16 && access.reuse == Reuse::Streamed {
                let [a, b, c, d] = data;
                predicated!(active, ["st.global.L1::no_allocate.v4.u32 [{at}], {{{a}, {b}, {c}, {d}}}"],
                    at = in(reg64) at, a = in(reg32) a, b = in(reg32) b, c = in(reg32) c, d = in(reg32) d);
            } else if access.aligned || self.address.is_multiple_of(bytes.into()) {
                store_aligned(bytes, at, active, data);
            } else if active {
                match bytes {
                    2 => store_pieces([1; 2], at, data),
                    _ => store_pieces([1; 4], at, data),
                }
            }
        }
    }
}

/// Whether [`Window::copy_to_lds`] runs in the background.
pub const COPIES_TO_LDS: bool = true;

/// Makes a group of this thread's copies since the last one.
#[inline(always)]
pub fn close_copies() {
    // SAFETY: it has no operand.
    unsafe { asm!("cp.async.commit_group;", options(nostack)) }
}

/// Waits for all of this thread's groups of copies but the last `LEFT`.
#[inline(always)]
pub fn await_copies<const LEFT: usize>() {
    // SAFETY: it only waits.
    unsafe { asm!("cp.async.wait_group {};", const LEFT, options(nostack)) }
}

/// Makes the driver's compiler send the loads so far before it waits for any. When it is short of registers
/// it does not, but it schedules nothing across an event for the profiler.
#[inline(always)]
pub fn send_loads() {
    // SAFETY: it only counts.
    unsafe { asm!("pmevent 0;", options(nostack)) }
}

/// Does nothing: a barrier orders this thread's stores before other threads'.
#[inline(always)]
pub fn await_stores() {}
