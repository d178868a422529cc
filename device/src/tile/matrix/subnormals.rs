//! Lifts f16 clear of the subnormals that two matrix units get wrong, with no test in the hot loop.
//!
//! gfx90a takes them for zero, and most tiles of real weights have some. So all elements are lifted. Those
//! from 64 on overflow, and a second launch mends the results that they spoil.
//!
//! RDNA 3 errs by as much on one as on the smallest normal number, which matters only in a row that has
//! nothing much larger. So only such faint rows are lifted.

use core::simd::u32x4;

use super::pipeline::Product;
use super::readers::{Panel, Span};
use super::terms::Output;
use crate::arch::{self, Quads, TARGET, WAVE, matrix};
use crate::matrix::Design;
use crate::swizzle::{self, ROW_CHUNKS};

/// It makes the smallest subnormal normal.
pub(super) const FACTOR: f32 = 1024.0;

/// A thread's share of a tile.
pub trait Lift: Copy {
    /// With each of its f16 times [`FACTOR`].
    #[inline(always)]
    fn lifted(self) -> Self {
        self
    }
}

impl Lift for () {}

impl Lift for Span {}

impl Lift for u32 {
    #[inline(always)]
    fn lifted(self) -> Self {
        arch::scaled_pair(self, FACTOR as f16)
    }
}

impl Lift for u32x4 {
    #[inline(always)]
    fn lifted(self) -> Self {
        Self::from_array(self.to_array().lifted())
    }
}

impl<T: Lift, const N: usize> Lift for [T; N] {
    #[inline(always)]
    fn lifted(mut self) -> Self {
        repeat!(at in N => self[at] = self[at].lifted());
        self
    }
}

/// Whether it `holds` in any of a workgroup's `threads`.
///
/// # Safety
/// They all call it, and none is using LDS.
#[inline(always)]
unsafe fn any(holds: bool, threads: u32) -> bool {
    let either = |[a]: [u32; 1], [b]: [u32; 1]| [a | b];
    let [in_wave] = arch::merge_lanes([holds.into()], WAVE, either);
    // SAFETY: each wave has a word, and barriers separate its uses.
    let of_wave = unsafe {
        if arch::thread().is_multiple_of(WAVE) {
            arch::lds_write(arch::thread() / WAVE, in_wave);
        }
        arch::barrier();
        arch::lds_read(arch::thread() % (threads / WAVE))
    };
    arch::barrier();
    arch::uniform(arch::merge_lanes([of_wave], WAVE, either)[0]) != 0
}

impl<const D: Design> Product<D> {
    /// Whether an earlier launch left anything but finite numbers in its tile of the `result`.
    #[inline(always)]
    pub(crate) fn needs_mending(&mut self, result: Output) -> bool {
        let ([height, width], threads) = const { (D.policy.tile, D.policy.threads(TARGET)) };
        let (&mut Self { place, size, .. }, thread) = (self, arch::thread());
        let column = place.corner[1] + (thread % width).min(size[1] - 1);
        let mut is_spoilt = false;
        repeat!(turn in (height * width / threads) as usize => {
            let row = place.corner[0] + ((thread + turn as u32 * threads) / width).min(size[0] - 1);
            // SAFETY: the element is in the tile.
            is_spoilt |= !unsafe { result.earlier().line([row, column]).at([0]) }[0].is_finite();
        });
        // SAFETY: nothing has used LDS.
        unsafe { any(is_spoilt, threads) }
    }
}

/// The faint rows of a workgroup's `a` and `b`. Each thread minds the row of each that has its number.
#[derive(Clone, Copy)]
pub(super) struct Faint {
    own: [bool; 2],
    pub(super) is_any: bool,
}

impl Faint {
    /// Those whose `len` elements are all under 2^-11, and not all zero.
    ///
    /// # Safety
    /// The elements lie in the panels. The whole workgroup calls it, and is not using LDS.
    #[inline(always)]
    pub(super) unsafe fn find(panels: [Panel; 2], len: u32) -> Self {
        const BRIGHT: u16 = 0x7000;
        const BATCH: usize = 16;

        let read = move |side: usize, element: u32| {
            let Panel { start, stride, step, rows, .. } = panels[side];
            let (row, element) = (arch::thread().min(rows - 1), element.min(len - 1));
            // SAFETY: as the caller promises.
            unsafe {
                start
                    .add((u64::from(row) * stride + u64::from(element) * step) as usize)
                    .cast::<u16>()
                    .read()
            }
        };
        // The first elements nearly always settle it.
        let mut seen = unrolled!(side in 2 => read(side, 0) | read(side, 1));
        let own = unrolled!(side in 2 => {
            let (mut next, exists) = (2, arch::thread() < panels[side].rows);
            while exists && seen[side] & BRIGHT == 0 && next < len {
                repeat!(at in BATCH => seen[side] |= read(side, next + at as u32));
                next += BATCH as u32;
            }
            exists && seen[side] & BRIGHT == 0 && seen[side] << 1 != 0
        });
        // SAFETY: as the caller promises.
        Self { own, is_any: unsafe { any(own[0] | own[1], panels[0].threads) } }
    }

    /// Lifts them in the tiles at these `starts` in LDS.
    ///
    /// # Safety
    /// A barrier has published the tiles, and the whole workgroup calls it.
    #[inline(always)]
    pub(super) unsafe fn lift(self, starts: [u32; 2]) {
        unrolled!(side below 2 => if self.own[side] {
            repeat!(chunk in ROW_CHUNKS as usize => {
                let offset = starts[side] + swizzle::offset(arch::thread(), chunk as u32);
                // SAFETY: the row is this thread's until the barrier.
                unsafe { arch::lds_write_16(offset, arch::lds_read_16(offset).lifted()) };
                arch::keep_order();
            });
        });
        arch::barrier();
    }

    /// The true values of a thread's `totals`, whose `team` has its `part` at this place in the `tile`.
    ///
    /// # Safety
    /// The whole workgroup calls it, and is done with LDS.
    #[inline(always)]
    pub(super) unsafe fn lowered<const Q: usize>(
        self,
        mut totals: Quads<Q>,
        tile: [u32; 2],
        part: [u32; 2],
        team: [u32; 2],
    ) -> Quads<Q> {
        unrolled!(side below 2 => if arch::thread() < tile[side] {
            let factor = if self.own[side] { 1.0 / FACTOR } else { 1.0 };
            // SAFETY: each word has one thread.
            unsafe { arch::lds_write(side as u32 * tile[0] + arch::thread(), factor.to_bits()) };
        });
        arch::barrier();
        let first =
            unrolled!(side in 2 => team[side] + arch::strip::anchored(matrix::first_sum()[side]));
        repeat!(quad in Q => repeat!(at in 4 => {
            let offset = matrix::sum_offset(part, quad, at);
            // SAFETY: the barrier has published them.
            let [row, column] = unrolled!(side in 2 => unsafe {
                f32::from_bits(arch::lds_read(side as u32 * tile[0] + first[side] + offset[side]))
            });
            totals[quad][at] = (f32::from_bits(totals[quad][at]) * row * column).to_bits();
            if quad % 4 == 3 && at == 3 {
                arch::keep_order();
            }
        }));
        totals
    }
}
