//! Hopper's tensor cores, through `wgmma`. A team is four warps, and its part of a tile has 64 rows.
//!
//! The instructions read their operands from shared memory themselves, and run in the background.

use core::arch::asm;
use core::ops::Range;
use core::simd::u32x4;

use super::lanes::lds_address;
pub use super::sums::ROW_PADDING;
use super::{computed, sums, thread};
use crate::arch::{OCTETS, Quads, Traffic};
use crate::matrix::{Atom, Input};
use crate::swizzle::{CHUNK_BYTES, ROW_BYTES};

/// The bytes along K that one instruction takes.
const DEPTH: u32 = 32;

/// The high word of every descriptor: the 128-byte swizzle, and groups of eight rows that adjoin.
const SHAPE: u32 = 1 << 30 | (8 * ROW_BYTES / CHUNK_BYTES);

/// The low word of a descriptor for offset `start` in LDS, which grows by one for each chunk. If a block
/// runs along N, its 64s of rows adjoin.
#[inline(always)]
pub fn descriptor(start: u32) -> u32 {
    // Only the low 18 bits of an address are its place in this workgroup's memory.
    (64 * ROW_BYTES / CHUNK_BYTES) << 16 | ((lds_address(start) & 0x3ffff) / CHUNK_BYTES)
}

/// Whether [`Operands`] are registers, so that LDS is free once they are read.
pub const HOLDS_OPERANDS: bool = false;

/// Half of a tile along K, for one team: the low words of descriptors of `a` and `b` for each of two instructions.
#[derive(Clone, Copy)]
pub struct Operands {
    descriptors: [[u32; 2]; 2],
    half: u32,
}

impl Operands {
    /// Describes `half` of a team's rows of `a` and `b`, which lie at the LDS offsets `starts`.
    ///
    /// # Safety
    /// A barrier has published them.
    #[inline(always)]
    pub unsafe fn read<A: Atom>(starts: [u32; 2], half: u32) -> Self {
        // SAFETY: as the caller promises.
        unsafe { Self::at::<A>([descriptor(starts[0]), descriptor(starts[1])], half) }
    }

    /// As [`Self::read`], for the [`descriptor`] of each start.
    ///
    /// # Safety
    /// The same.
    #[inline(always)]
    pub unsafe fn at<A: Atom>(starts: [u32; 2], half: u32) -> Self {
        let descriptors = unrolled!(turn in 2 => unrolled!(side in 2 => {
            let step = if A::KEEPS_COLUMNS[side] { DEPTH / 2 * ROW_BYTES } else { DEPTH };
            let bytes = (2 * half + turn as u32) * step;
            starts[side] + bytes / CHUNK_BYTES
        }));
        Self { descriptors, half }
    }

    /// Nothing, and all of it: no registers hold operands here.
    #[inline(always)]
    #[expect(clippy::extra_unused_type_parameters, reason = "other targets split by atom")]
    pub fn split<A: Atom>(self) -> (Option<Self>, Self) {
        (None, self)
    }
}

/// One `wgmma` of `$width` columns on the quads of `$sums` that are listed.
macro_rules! wgmma {
    ($atom:ident, $width:literal, $($rest:tt)*) => {
        // The flags scale neither operand, and say whether `a` and `b` are transposed.
        match const { ($atom::INPUT, $atom::KEEPS_COLUMNS) } {
            (Input::F16, [_, false]) => wgmma!(@ $width, "k16.f32.f16.f16", ", 1, 1, 0, 0", $($rest)*),
            (Input::F16, [false, true]) => wgmma!(@ $width, "k16.f32.f16.f16", ", 1, 1, 0, 1", $($rest)*),
            (Input::F16, [true, true]) => wgmma!(@ $width, "k16.f32.f16.f16", ", 1, 1, 1, 1", $($rest)*),
            (Input::Bf16, [_, false]) => wgmma!(@ $width, "k16.f32.bf16.bf16", ", 1, 1, 0, 0", $($rest)*),
            (Input::Bf16, [false, true]) => wgmma!(@ $width, "k16.f32.bf16.bf16", ", 1, 1, 0, 1", $($rest)*),
            (Input::Bf16, [true, true]) => wgmma!(@ $width, "k16.f32.bf16.bf16", ", 1, 1, 1, 1", $($rest)*),
            (Input::S8, _) => wgmma!(@ $width, "k32.s32.s8.s8", "", $($rest)*),
            (Input::E4M3, _) => wgmma!(@ $width, "k32.f32.e4m3.e4m3", ", 1, 1", $($rest)*),
            (Input::E5M2, _) => wgmma!(@ $width, "k32.f32.e5m2.e5m2", ", 1, 1", $($rest)*),
        }
    };
    (@ $width:literal, $types:literal, $flags:literal, $sums:ident, $a:ident, $b:ident,
        $adds:ident, $first:literal $($quad:literal)*) => {
        asm!(
            concat!(
                "{{ .reg .pred p; .reg .b64 a, b; setp.ne.u32 p, {adds}, 0; ",
                "mov.b64 a, {{{a}, {shape}}}; mov.b64 b, {{{b}, {shape}}}; ",
                "wgmma.mma_async.sync.aligned.m64n", $width, $types, " {{{}, {}, {}, {}",
                $(wgmma!(@registers $quad),)* "}}, a, b, p", $flags, "; }}"
            ),
            inout(reg32) $sums[$first][0], inout(reg32) $sums[$first][1],
            inout(reg32) $sums[$first][2], inout(reg32) $sums[$first][3],
            $(inout(reg32) $sums[$quad][0], inout(reg32) $sums[$quad][1],
              inout(reg32) $sums[$quad][2], inout(reg32) $sums[$quad][3],)*
            a = in(reg32) $a,
            b = in(reg32) $b,
            shape = const SHAPE,
            adds = in(reg32) u32::from($adds),
            options(nostack)
        )
    };
    (@registers $quad:literal) => { ", {}, {}, {}, {}" };
}

/// `$emit`s the instruction for `$quads` quads. Each width is followed by the quads that the one before it lacks.
macro_rules! by_width {
    ($emit:ident, $quads:tt, $atom:ident, ($($operands:tt)*) [$($before:literal)*] $width:literal [$($more:literal)*] $($rest:tt)*) => {
        if const { $quads * 8 == $width } {
            $emit!($atom, $width, $($operands)* $($before)* $($more)*)
        } else {
            by_width!($emit, $quads, $atom, ($($operands)*) [$($before)* $($more)*] $($rest)*)
        }
    };
    ($emit:ident, $quads:tt, $atom:ident, $operands:tt $all:tt) => {
        unreachable!()
    };
}

/// Starts to add the product of `operands` to a team's `sums`, or to zero if it `restarts`.
///
/// # Safety
/// The whole team calls it, for each half in turn, and nothing else touches the sums before
/// [`finish`]. The operands stay in LDS until that, or until the next tile's [`release_previous`].
#[inline(always)]
pub unsafe fn multiply<const Q: usize, A: Atom>(
    sums: &mut Quads<Q>,
    operands: Operands,
    restarts: bool,
) {
    let Operands { descriptors, half } = operands;
    // SAFETY: as the caller promises.
    unsafe {
        if half == 0 {
            open();
        }
        repeat!(turn in 2 => {
            let ([a, b], adds) = (descriptors[turn], turn > 0 || !restarts);
            by_width!(wgmma, Q, A, (sums, a, b, adds,) [] 16 [0 1] 32 [2 3] 48 [4 5] 64 [6 7] 80 [8 9] 96 [10 11]
                112 [12 13] 128 [14 15] 144 [16 17] 160 [18 19] 176 [20 21] 192 [22 23]
                224 [24 25 26 27] 256 [28 29 30 31]);
        });
        if half == 1 {
            close();
        }
    }
}

/// Lets the products that follow see what has been written to registers. The whole team calls it.
#[inline(always)]
pub fn open() {
    // SAFETY: it only orders accesses.
    unsafe { asm!("wgmma.fence.sync.aligned;", options(nostack)) }
}

/// Makes a batch of the products since the last one, which is waited for as a tile's are.
#[inline(always)]
pub fn close() {
    // SAFETY: it has no operand.
    unsafe { asm!("wgmma.commit_group.sync.aligned;", options(nostack)) }
}

/// As `wgmma!`, where registers hold `a`.
macro_rules! held {
    ($atom:ident, $width:literal, $($rest:tt)*) => {
        match const { ($atom::INPUT, $atom::KEEPS_COLUMNS[1]) } {
            (Input::F16, false) => held!(@ $width, ".f16.f16", 0, $($rest)*),
            (Input::F16, true) => held!(@ $width, ".f16.f16", 1, $($rest)*),
            (_, false) => held!(@ $width, ".bf16.bf16", 0, $($rest)*),
            (_, true) => held!(@ $width, ".bf16.bf16", 1, $($rest)*),
        }
    };
    (@ $width:literal, $types:literal, $transposes:literal, $sums:ident, $a:ident, $b:ident, $adds:ident,
        $first:literal $($quad:literal)*) => {
        asm!(
            concat!(
                "{{ .reg .pred p; .reg .b64 b; setp.ne.u32 p, {adds}, 0; mov.b64 b, {{{b}, {shape}}}; ",
                "wgmma.mma_async.sync.aligned.m64n", $width, "k16.f32", $types, " {{{}, {}, {}, {}",
                $(wgmma!(@registers $quad),)* "}}, {{{}, {}, {}, {}}}, b, p, 1, 1, ", $transposes, "; }}"
            ),
            inout(reg32) $sums[$first][0], inout(reg32) $sums[$first][1],
            inout(reg32) $sums[$first][2], inout(reg32) $sums[$first][3],
            $(inout(reg32) $sums[$quad][0], inout(reg32) $sums[$quad][1],
              inout(reg32) $sums[$quad][2], inout(reg32) $sums[$quad][3],)*
            in(reg32) $a[0], in(reg32) $a[1], in(reg32) $a[2], in(reg32) $a[3],
            b = in(reg32) $b,
            shape = const SHAPE,
            adds = in(reg32) u32::from($adds),
            options(nostack)
        )
    };
}

/// Starts to add the product of this wave's rows of a square, which are a [strip](super::strip), and the `N` columns
/// of `b` at offset `start` in LDS to `sums`, or to zero if it `restarts`.
///
/// # Safety
/// As for [`Operands::read`] and [`multiply`], and it comes between [`open`] and [`close`].
#[inline(always)]
pub unsafe fn multiply_held<A: Atom, const N: u32>(
    sums: &mut Quads<32>,
    a: [u32x4; OCTETS],
    start: u32,
    restarts: bool,
) {
    // SAFETY: as the caller promises.
    repeat!(turn in OCTETS => unsafe {
        let [_, b] = Operands::at::<A>([descriptor(0) + start / CHUNK_BYTES; 2], turn as u32 / 2).descriptors[turn % 2];
        let (a, adds) = (a[turn].to_array(), turn > 0 || !restarts);
        by_width!(held, (N / 8), A, (sums, a, b, adds,) [] 64 [0 1 2 3 4 5 6 7] 128 [8 9 10 11 12 13 14 15]
            192 [16 17 18 19 20 21 22 23] 256 [24 25 26 27 28 29 30 31]);
    });
}

/// As [`multiply_held`], for the octet of `a` with this `number`, and as many rows of `b` as the sums have columns.
///
/// # Safety
/// The same.
#[inline(always)]
pub unsafe fn multiply_octet<const Q: usize, A: Atom>(
    sums: &mut Quads<Q>,
    a: u32x4,
    start: u32,
    number: u32,
    restarts: bool,
) {
    let (a, b, adds) = (
        a.to_array(),
        descriptor(0) + start / CHUNK_BYTES + number * (DEPTH / CHUNK_BYTES),
        !restarts,
    );
    // SAFETY: as the caller promises.
    unsafe {
        by_width!(held, Q, A, (sums, a, b, adds,) [] 64 [0 1 2 3 4 5 6 7] 96 [8 9 10 11] 128 [12 13 14 15]);
    }
}

/// Reads an `octet` that [`multiply_held`] takes. If a loop has no other use of one and none follows, the driver's
/// compiler can overwrite it in the first turn, as those of CUDA 12.1 to 13.0 do.
#[inline(always)]
pub fn keep(octet: u32x4) {
    let [a, b, c, d] = octet.to_array();
    // SAFETY: no GPU has so many multiprocessors, so nothing is stored.
    unsafe {
        asm!("{{ .reg .pred p; .reg .b32 n; mov.u32 n, %nsmid; setp.eq.u32 p, n, -16; @p st.shared.v4.b32 [n], {{{}, {}, {}, {}}}; }}",
            in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d, options(nostack));
    }
}

/// Sums that are fit only to be replaced, and take no time to make.
#[inline(always)]
pub fn unset<const Q: usize>() -> Quads<Q> {
    let mut sums = [[0; 4]; Q];
    // SAFETY: it is a comment.
    repeat!(quad in Q => repeat!(at in 4 => unsafe { asm!("// {}", out(reg32) sums[quad][at], options(nomem, nostack)) }));
    sums
}

/// Lets the tensor cores see this thread's writes to LDS, once a barrier has passed.
#[inline(always)]
pub fn publish_writes() {
    // SAFETY: it only orders accesses.
    unsafe { asm!("fence.proxy.async.shared::cta;", options(nostack)) }
}

/// Waits until the tile before the one just multiplied is no longer read.
#[inline(always)]
pub fn release_previous() {
    await_tiles(1);
}

/// Waits for all of this warp's products but those of the last `tiles`, which is a constant.
#[inline(always)]
pub fn await_tiles(tiles: u32) {
    macro_rules! wait {
        ($($count:literal)*) => {
            // The hardware counts no further.
            match tiles.min(7) {
                // SAFETY: it only waits.
                $($count => unsafe { asm!(concat!("wgmma.wait_group.sync.aligned ", $count, ";"), options(nostack)) },)*
                _ => {}
            }
        };
    }
    wait!(0 1 2 3 4 5 6 7);
}

/// As [`await_tiles`], before sums are read.
#[inline(always)]
pub fn await_sums(tiles: u32) {
    // The driver's compiler can move reads of the sums ahead of a wait in the same basic block,
    // as CUDA 13.0's does. So the wait is a loop, which nearly always runs once.
    let mut clock = 0u32;
    while clock == 0 {
        // SAFETY: it reads a special register.
        unsafe { asm!("mov.u32 {}, %clock;", out(reg32) clock, options(nostack)) };
        await_tiles(tiles);
    }
}

/// Waits until `sums` hold every product.
#[inline(always)]
pub fn finish<const Q: usize>(sums: &mut Quads<Q>) {
    finish_before(sums, 0);
}

/// As [`finish`], while so many later `tiles` are added to other sums.
#[inline(always)]
pub fn finish_before<const Q: usize>(sums: &mut Quads<Q>, tiles: u32) {
    await_sums(tiles);
    // LLVM must not use the registers before the wait.
    repeat!(quad in Q => repeat!(at in 4 => sums[quad][at] = computed(f32::from_bits(sums[quad][at])).to_bits()));
}

/// Does nothing: copies and matrix instructions keep the order of the source.
#[inline(always)]
pub fn interleave<A: Atom>(_traffic: Traffic) {}

/// The row and column, in its team's part, of this thread's first sum.
#[inline(always)]
pub fn first_sum() -> [u32; 2] {
    [thread() % 128 / 32 * 16 + thread() % 32 / 4, thread() % 4 * 2]
}

/// The rows and columns from there to the sum `at` in a `quad`.
#[inline(always)]
pub fn sum_offset(_part: [u32; 2], quad: usize, at: usize) -> [u32; 2] {
    sums::sum_offset(quad as u32, at as u32)
}

/// Writes the sums of a team's `part`, which must all lie in these `_rows`, to LDS. There they have
/// `pitch` bytes each, from offset `start` on.
///
/// # Safety
/// A barrier separates this from other warps' accesses there.
#[inline(always)]
pub unsafe fn write_sums<const Q: usize>(
    part: [u32; 2],
    sums: Quads<Q>,
    _rows: Range<u32>,
    start: u32,
    pitch: u32,
) {
    let start = start + first_sum()[0] * pitch + 4 * first_sum()[1];
    // SAFETY: as the caller promises.
    repeat!(quad in Q => unsafe {
        sums::write_quad(start + 4 * sum_offset(part, quad, 0)[1], pitch, sums[quad]);
    });
}
