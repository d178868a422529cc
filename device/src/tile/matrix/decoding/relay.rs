//! The feed of a GPU with no copy engine. While a step is multiplied, the next is on its way to registers. Its weights
//! stay there, and its part of `a` goes on to the other of two slots of LDS.

use core::ops::Range;
use core::simd::u32x4;

use super::codes::Unit;
use super::seat::{Seat, wave};
use super::store::Spot;
use super::{Maps, Stored, Tile, Totals};
use crate::arch::{self, Access, Quads, Reuse, TARGET, WAVE, Window};
use crate::matrix::decoding::{Design, Shares, Sides, WAVES};
use crate::matrix::order;
use crate::packing::{BAND, STEP};
use crate::swizzle::{self, CHUNK_BYTES, ROW_BYTES, ROW_CHUNKS};
use crate::target::Vendor;
use crate::tile::matrix::place::Walk;

/// The rows of a square that the workgroup loads at once.
const AT_ONCE: u32 = WAVES * WAVE / ROW_CHUNKS;

pub(super) struct Feed<const D: Design> {
    /// The step that is on its way, and all after it.
    steps: Range<u32>,
    unit: Unit<D>,
    chunks: [u32x4; 4],
}

impl<const D: Design> Feed<D> {
    const TURNS: usize = (2 * D.rows).div_ceil(AT_ONCE) as usize;

    /// The square, the row and the chunk that this thread brings in a `turn`. There may be no such square.
    #[inline(always)]
    fn chunk(turn: usize) -> [u32; 3] {
        let line = arch::thread() % (WAVES * WAVE) / ROW_CHUNKS + turn as u32 * AT_ONCE;
        [line / D.rows, line % D.rows, arch::thread() % ROW_CHUNKS]
    }

    /// Starts to load the first of these `steps`, if there is one.
    #[inline(always)]
    fn request(seat: Seat<D>, steps: Range<u32>) -> Self {
        let (Sides { a, stride, row_bytes, .. }, exists) = (seat.sides, steps.start < steps.end);
        let left = 2 * STEP * steps.start;
        let rows =
            a.wrapping_add((u64::from(seat.place.corner[0]) * stride) as usize + left as usize);
        let mut chunks = [u32x4::splat(0); 4];
        unrolled!(turn below Self::TURNS => {
            let [square, row, chunk] = Self::chunk(turn);
            let along = square * ROW_BYTES + chunk * CHUNK_BYTES;
            let (window, access) = (Window::new(rows, 0).only_if(exists), Access { aligned: true, reuse: Reuse::Again });
            let is_inside = square < 2 && row < seat.rows() && left + along < row_bytes;
            // SAFETY: a chunk that starts inside is whole.
            chunks[turn] = unsafe { window.load(16, row * stride as u32 + along, is_inside, access) };
        });
        let unit = seat.band(steps.start).0.wrapping_add((wave() * D.coding.unit_bytes()) as usize);
        let window = Window::new(unit, 0).only_if(exists && wave() < seat.strips());
        let access =
            Access { aligned: true, reuse: if D.rows > 16 { Reuse::Again } else { Reuse::Once } };
        // SAFETY: the unit exists.
        let unit =
            Unit::load(move |bytes, offset| unsafe { window.load(bytes, offset, true, access) });
        arch::keep_order();
        Self { steps, unit, chunks }
    }

    /// The next step's weights, and where its part of `a` is in LDS until the one after it is taken.
    #[inline(always)]
    pub(super) fn take(&mut self, seat: Seat<D>) -> (Unit<D>, u32) {
        let (unit, start) = (self.unit, self.steps.start % 2 * D.a_bytes());
        // SAFETY: a barrier has passed since any wave read this slot, and each word has one thread.
        unrolled!(turn below Self::TURNS => unsafe {
            let [square, row, chunk] = Self::chunk(turn);
            let (start, words) = (start + square * D.rows * ROW_BYTES, self.chunks[turn]);
            if square < 2 && matches!(TARGET.spec().vendor, Vendor::Nvidia) {
                arch::lds_write_16(start + swizzle::offset(row, chunk), words);
            } else if square < 2 {
                // A lane multiplies one chunk by a pair from each of four.
                repeat!(at in 4 => arch::lds_write((start + swizzle::offset(row, chunk / 4 * 4 + at as u32)) / 4 + chunk % 4, words[at]));
            }
        });
        *self = Self::request(seat, self.steps.start + 1..self.steps.end);
        arch::barrier();
        (unit, start)
    }

    /// Does nothing before a block's products.
    #[inline(always)]
    pub(super) fn open<const Q: usize>(&self, _: &mut Quads<Q>, _: bool) {}

    /// Follows them.
    #[inline(always)]
    pub(super) fn close(&self, _: bool) {
        // Otherwise LLVM reads and decodes so far ahead that registers spill.
        arch::keep_order();
    }

    /// Does nothing: the next barrier frees the slot.
    #[inline(always)]
    pub(super) fn release(&mut self) {}

    /// Gives a free spot. These are the tile's totals already.
    #[inline(always)]
    pub(super) fn join<const Q: usize>(&self, _: Seat<D>, _: &mut Totals<Q>) -> Option<Spot<D>> {
        arch::barrier();
        Some(Spot(wave()))
    }
}

/// Runs `body` on this workgroup's tile.
///
/// # Safety
/// The launch is as `shares` and the design say, and the `sides` suit it.
#[inline(always)]
pub(super) unsafe fn each<const D: Design>(
    shares: Shares,
    _: Maps,
    sides: Sides,
    body: impl Fn(Tile<D>) -> Stored<D>,
) {
    let number =
        order::number_of(arch::workgroup()[0], shares.tiling.workgroups, TARGET.spec().dies);
    arch::enter();
    // SAFETY: as the caller promises.
    let seat = unsafe {
        let mut walk = Walk::only(shares.tiling, number, [D.rows, BAND]);
        Seat::seek(shares, sides, &mut walk, [number, arch::workgroup()[1]])
    };
    if let Some(seat) = seat {
        body(Tile::new(seat, Feed::request(seat, seat.steps(seat.parts()))));
    }
}
