//! One block of a product on RDNA's matrix units.
//!
//! `b` is the instruction's first operand, so that a lane's sums lie along a row of `c`.

use core::mem::transmute;
use core::simd::num::SimdFloat;
use core::simd::{Simd, f32x8, u32x2, u32x4, u32x8};

use super::{lds_read_16, lds_write_16, thread};
use crate::arch::{Quads, TARGET};
use crate::matrix::{Atom, Input};
use crate::swizzle;
use crate::target::Target;

/// RDNA 3 wants all of a row in a lane, and the same in both halves of the wave. On RDNA 4 each
/// half has its own part of the row.
const REPEATS: bool = matches!(TARGET, Target::Gfx11);
const WORDS: usize = if REPEATS { 8 } else { 4 };

/// What a row of sums in LDS is lengthened by, so that [`write_quad`] meets in no bank.
pub const ROW_PADDING: u32 = 16;

/// A lane's share of two chunks of 16 rows.
pub type Fragment = [u32; WORDS];

type Bytes = Simd<u32, { WORDS / 2 }>;
type F16s = crate::arch::F16s<{ 2 * WORDS }>;
type Bf16s = Simd<u16, { 2 * WORDS }>;

#[expect(improper_ctypes, reason = "these are LLVM intrinsics, not C functions")]
unsafe extern "unadjusted" {
    #[cfg_attr(
        processor = "gfx11-generic",
        link_name = "llvm.amdgcn.wmma.f32.16x16x16.f16.v8f32.v16f16"
    )]
    #[cfg_attr(
        processor = "gfx12-generic",
        link_name = "llvm.amdgcn.wmma.f32.16x16x16.f16.v8f32.v8f16"
    )]
    safe fn wmma_f16(a: F16s, b: F16s, c: f32x8) -> f32x8;
    #[cfg_attr(
        processor = "gfx11-generic",
        link_name = "llvm.amdgcn.wmma.f32.16x16x16.bf16.v8f32.v16i16"
    )]
    #[cfg_attr(
        processor = "gfx12-generic",
        link_name = "llvm.amdgcn.wmma.f32.16x16x16.bf16.v8f32.v8i16"
    )]
    safe fn wmma_bf16(a: Bf16s, b: Bf16s, c: f32x8) -> f32x8;
    #[cfg_attr(
        processor = "gfx11-generic",
        link_name = "llvm.amdgcn.wmma.i32.16x16x16.iu8.v8i32.v4i32"
    )]
    #[cfg_attr(
        processor = "gfx12-generic",
        link_name = "llvm.amdgcn.wmma.i32.16x16x16.iu8.v8i32.v2i32"
    )]
    safe fn wmma_s8(
        a_signed: bool,
        a: Bytes,
        b_signed: bool,
        b: Bytes,
        c: u32x8,
        clamp: bool,
    ) -> u32x8;
    #[link_name = "llvm.amdgcn.wmma.f32.16x16x16.fp8.fp8.v8f32.v2i32"]
    safe fn wmma_e4m3(a: u32x2, b: u32x2, c: f32x8) -> f32x8;
    #[link_name = "llvm.amdgcn.wmma.f32.16x16x16.bf8.bf8.v8f32.v2i32"]
    safe fn wmma_e5m2(a: u32x2, b: u32x2, c: f32x8) -> f32x8;
}

/// The row of a block that this lane holds, and its half of the wave.
#[inline(always)]
fn place() -> (u32, u32) {
    (thread() % 16, thread() % 32 / 16)
}

/// The row of a block that this lane reads. `side` is 0 for `a`.
#[inline(always)]
fn row_read(side: usize) -> u32 {
    // RDNA 3 deals its results to the halves in turn. With `b` in this order, each gets runs of four.
    let row = place().0;
    if REPEATS && side == 1 { row & 8 | (row % 2 * 4) | (row % 8 / 2) } else { row }
}

/// Reads `chunk` and the next of a row, given the `offset` of each.
#[inline(always)]
unsafe fn read_chunks(chunk: u32, offset: impl Fn(u32) -> u32) -> Fragment {
    // SAFETY: as the caller promises, and the words are the same.
    unsafe {
        let chunks = unrolled!(at in WORDS / 4 => lds_read_16(offset(chunk + if REPEATS { at as u32 } else { place().1 })));
        transmute::<[u32x4; WORDS / 4], Fragment>(chunks)
    }
}

/// Reads `chunk` and the next of the block at offset `start` in LDS. `side` is 0 for `a`.
///
/// # Safety
/// A barrier has published it.
#[inline(always)]
#[expect(clippy::extra_unused_type_parameters, reason = "other targets read by atom")]
pub unsafe fn read<A: Atom>(side: usize, start: u32, chunk: u32) -> Fragment {
    // SAFETY: as the caller promises.
    unsafe { read_chunks(chunk, move |chunk| start + swizzle::offset(row_read(side), chunk)) }
}

/// Adds the product of `half` of a team's rows, which lie at the LDS offsets `starts`, to `sums` that leave
/// no room for a whole slice. Each block of `a` is read while the one before it is multiplied.
///
/// # Safety
/// As for [`read`], and the whole wave calls it.
#[inline(always)]
pub unsafe fn multiply_by_rows<const Q: usize, A: Atom>(
    sums: &mut Quads<Q>,
    starts: [u32; 2],
    half: u32,
) {
    let [down, across] = const { [A::PART[0] as usize / 16, A::PART[1] as usize / 16] };
    // Beside the most sums, RDNA 3 has no registers to keep each chunk's offset either.
    let firsts = unrolled!(side in 2 => {
        let first = starts[side] + swizzle::offset(row_read(side), 0);
        if REPEATS && Q > 8 { super::lanes::anchored(first) } else { first }
    });
    repeat!(slice in 2 => {
        // SAFETY: as the caller promises.
        let read = move |side: usize, at: usize| unsafe {
            read_chunks(4 * half + 2 * slice as u32, move |chunk| {
                (firsts[side] ^ (chunk * swizzle::CHUNK_BYTES)) + at as u32 * 16 * swizzle::ROW_BYTES
            })
        };
        let (mut next, mut b) = (read(0, 0), [Fragment::default(); 8]);
        repeat!(at in across => b[at] = read(1, at));
        repeat!(row in down => {
            let a = next;
            if row + 1 < down {
                next = read(0, row + 1);
            }
            repeat!(column in across => {
                let at = 2 * (row * across + column);
                [sums[at], sums[at + 1]] = multiply::<A>(a, b[column], [sums[at], sums[at + 1]]);
            });
            super::keep_order();
        });
    });
}

/// The fragment of `a` of which each lane has an `octet`. The whole wave must call it.
#[inline(always)]
pub fn of_octet(octet: u32x4) -> Fragment {
    let other =
        unrolled!(at in 4 => if REPEATS { super::lanes::from_other_row(octet[at]) } else { 0 });
    unrolled!(at in WORDS => if !REPEATS || place().1 == at as u32 / 4 { octet[at % 4] } else { other[at % 4] })
}

/// `sums` plus the product of two fragments, which hold f16 if the input is converted. The whole wave must call it.
#[inline(always)]
pub fn multiply<A: Atom>(a: Fragment, b: Fragment, sums: Quads<2>) -> Quads<2> {
    // SAFETY: all of these types are plain bits of the same sizes.
    unsafe {
        let sums = transmute::<Quads<2>, u32x8>(sums);
        let ([a16, b16], floats) =
            (transmute::<[Fragment; 2], [F16s; 2]>([a, b]), f32x8::from_bits(sums));
        let [a_bf16, b_bf16] = transmute::<[Fragment; 2], [Bf16s; 2]>([a, b]);
        let [[a0, a1], [b0, b1]] = transmute::<[Fragment; 2], [[Bytes; 2]; 2]>([a, b]);
        let [c0, c1, d0, d1] = [a0, a1, b0, b1].map(|bytes| bytes.resize(0));
        transmute::<u32x8, Quads<2>>(match A::INPUT {
            Input::F16 => wmma_f16(b16, a16, floats).to_bits(),
            _ if A::INPUT.is_converted(TARGET) => wmma_f16(b16, a16, floats).to_bits(),
            Input::Bf16 => wmma_bf16(b_bf16, a_bf16, floats).to_bits(),
            Input::S8 => {
                wmma_s8(true, b1, true, a1, wmma_s8(true, b0, true, a0, sums, false), false)
            }
            Input::E4M3 => wmma_e4m3(d1, c1, wmma_e4m3(d0, c0, floats)).to_bits(),
            Input::E5M2 => wmma_e5m2(d1, c1, wmma_e5m2(d0, c0, floats)).to_bits(),
        })
    }
}

/// The row and column, in a block, of this thread's first sum.
#[inline(always)]
pub fn first_sum() -> [u32; 2] {
    [place().0, place().1 * if REPEATS { 4 } else { 8 }]
}

/// The rows and columns from there to the sum `at` in one of its two quads.
#[inline(always)]
pub fn sum_offset(quad: u32, at: u32) -> [u32; 2] {
    [0, quad * if REPEATS { 8 } else { 4 } + at]
}

/// Writes a quad whose first sum goes to `offset` in LDS.
///
/// # Safety
/// As for [`lds_write_16`].
#[inline(always)]
pub unsafe fn write_quad(offset: u32, _pitch: u32, sums: [u32; 4]) {
    // SAFETY: as the caller promises.
    unsafe { lds_write_16(offset, u32x4::from_array(sums)) }
}
