//! Tiles whose weights are decoded in registers: the verbs that products with packed weights are written in.
//!
//! A code becomes a 16-bit float with no rounding. The matrix unit sums a span of those, and the span's scale is applied
//! as that sum joins the others in f32.

mod codes;
#[cfg_attr(processor = "sm_90", path = "ring.rs")]
#[cfg_attr(not(processor = "sm_90"), path = "relay.rs")]
mod feed;
mod seat;
mod store;

use core::intrinsics::fmaf32;
use core::marker::PhantomData;
use core::ops::{Add, Range};
use core::simd::u32x4;

use self::codes::{BLOCK, Unit};
use self::feed::Feed;
use self::seat::Seat;
pub(crate) use super::flight::Maps;
use super::sums::input;
use crate::arch::{OCTETS, Quads, SQUARE, matrix, strip};
use crate::matrix::decoding::{Design, Shares, Sides};
use crate::matrix::{Atom, Input};
use crate::packing::{STEP, STRIP};
use crate::swizzle::ROW_BYTES;
use crate::tile::Half;
use crate::tile::entry::Unstarted;

/// Those of a step.
const BLOCKS: usize = (STEP / BLOCK) as usize;

/// The product of a wave's strip with a tile's rows of `a`.
struct Sheet<T, const D: Design>(PhantomData<T>);

impl<T: Half, const D: Design> Atom for Sheet<T, D> {
    const INPUT: Input = input::<T>();
    const PART: [u32; 2] = [STRIP, D.rows];
    const KEEPS_COLUMNS: [bool; 2] = [false; 2];
}

/// A thread's sums.
#[derive(Clone, Copy)]
pub(crate) struct Totals<const Q: usize>([[f32; 4]; Q]);

impl<const Q: usize> Totals<Q> {
    /// Adding these changes no bit.
    pub(crate) const NONE: Self = Self([[-0.0; 4]; Q]);
}

impl<const Q: usize> Add for Totals<Q> {
    type Output = Self;

    #[inline(always)]
    fn add(mut self, later: Self) -> Self {
        repeat!(quad in Q => repeat!(at in 4 => self.0[quad][at] += later.0[quad][at]));
        self
    }
}

/// The waves that multiply one tile.
pub(crate) struct Tile<const D: Design> {
    seat: Seat<D>,
    feed: Feed<D>,
    /// Those of this thread's rows of weights.
    factors: [f32; strip::ROWS],
}

/// What a kernel gives back once it has stored its tile.
pub(crate) struct Stored<const D: Design>(Feed<D>);

impl Unstarted<Shares> {
    /// Runs `body` on each of this workgroup's tiles.
    #[inline(always)]
    pub(crate) fn each<const D: Design>(
        &self,
        maps: Maps,
        sides: Sides,
        body: impl Fn(Tile<D>) -> Stored<D>,
    ) {
        // SAFETY: the host has checked the tensors against the work, and launches as the design says.
        unsafe { feed::each(self.0, maps, sides, body) }
    }
}

impl<const D: Design> Tile<D> {
    /// Whether each 8 rows of `a` are multiplied apart.
    const IS_NARROW: bool = cfg!(target_arch = "nvptx64") && D.rows == 16;

    #[inline(always)]
    fn new(seat: Seat<D>, feed: Feed<D>) -> Self {
        Self { seat, feed, factors: seat.factors() }
    }

    /// The parts of K that this workgroup sums.
    #[inline(always)]
    pub(crate) fn parts(&self) -> Range<u32> {
        self.seat.parts()
    }

    /// The steps of a `part`. Each must be added, in their order.
    #[inline(always)]
    pub(crate) fn steps(&self, part: u32) -> Range<u32> {
        self.seat.steps(part..part + 1)
    }

    /// `totals`, plus the products of the next step.
    #[inline(always)]
    pub(crate) fn add_step<T: Half, const Q: usize>(&mut self, totals: Totals<Q>) -> Totals<Q> {
        if Self::IS_NARROW && self.seat.rows() <= 8 {
            self.add::<T, Q>(totals, 1)
        } else {
            self.add::<T, Q>(totals, Q)
        }
    }

    /// The same, for the first `quads` alone.
    #[inline(always)]
    fn add<T: Half, const Q: usize>(&mut self, mut totals: Totals<Q>, quads: usize) -> Totals<Q> {
        let (unit, start) = self.feed.take(self.seat);
        let blocks = const { (Unit::<D>::span::<T>() / BLOCK) as usize };
        let mut sums = [[0; 4]; Q];
        unrolled!(block below BLOCKS => {
            let (start, restarts) = (start + block as u32 * BLOCK / SQUARE * D.rows * ROW_BYTES, block.is_multiple_of(blocks));
            let octets = unit.decoded::<T>(block);
            self.feed.open(&mut sums, restarts);
            // SAFETY: the whole team is here, and the step stays in LDS until it is released.
            unsafe { Self::multiply::<T, Q>(&mut sums, quads, octets, start, block as u32 % 2, restarts) };
            self.feed.close((block + 1).is_multiple_of(blocks));
            if block + 1 == BLOCKS {
                self.feed.release();
            }
            if (block + 1).is_multiple_of(blocks) {
                let scales = unrolled!(row in strip::ROWS => unit.scale::<T>(row, block / blocks) * self.factors[row]);
                repeat!(quad in quads => repeat!(at in 4 => {
                    let row = usize::from(matrix::sum_offset([STRIP, D.rows], quad, at)[0] > 0);
                    totals.0[quad][at] = fmaf32(f32::from_bits(strip::settled(sums[quad][at])), scales[row], totals.0[quad][at]);
                }));
            }
            // There LLVM would scale all four blocks' sums at the step's end, and spill them meanwhile.
            #[cfg(processor = "gfx11-generic")]
            if D.rows > 16 && blocks == 1 && block + 1 < BLOCKS {
                let mut all = 0;
                repeat!(quad in Q => repeat!(at in 4 => all ^= totals.0[quad][at].to_bits()));
                crate::arch::end_products(&[[all; 4]; 2]);
            }
        });
        totals
    }

    /// Adds the product of a block's `octets` and this `half` of the square at offset `start` to `sums`, or to zero if
    /// it `restarts`.
    #[inline(always)]
    unsafe fn multiply<T: Half, const Q: usize>(
        sums: &mut Quads<Q>,
        _quads: usize,
        octets: [u32x4; OCTETS / 2],
        start: u32,
        half: u32,
        restarts: bool,
    ) {
        #[cfg(target_arch = "nvptx64")]
        if const { Self::IS_NARROW } {
            // SAFETY: as the caller promises.
            return repeat!(quad in _quads => sums[quad] = unsafe {
                let earlier = if restarts { [0; 4] } else { sums[quad] };
                crate::arch::narrow::multiply_held(input::<T>(), earlier, octets, start + quad as u32 * 8 * ROW_BYTES, half)
            });
        }
        // SAFETY: as the caller promises.
        unrolled!(at below OCTETS / 2 => unsafe {
            let number = half * OCTETS as u32 / 2 + at as u32;
            matrix::multiply_octet::<Q, Sheet<T, D>>(sums, octets[at], start, number, restarts && at == 0);
        });
    }
}
