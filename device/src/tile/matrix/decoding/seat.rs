//! A workgroup's tile of the result, and its share of K.

use core::ops::Range;

use crate::arch::{self, WAVE, Window, strip};
use crate::matrix::decoding::{Design, Shares, Sides, WAVES};
use crate::packing::{BAND, STRIP};
use crate::tile::matrix::place::{Place, Walk};
use crate::tile::views::load_element;

#[derive(Clone, Copy)]
pub(super) struct Seat<const D: Design> {
    pub(super) shares: Shares,
    pub(super) sides: Sides,
    pub(super) place: Place,
    /// Its number among the workgroups that share the tile.
    pub(super) rank: u32,
}

/// This wave's number, which is that of its strip within the band.
#[inline(always)]
pub(super) fn wave() -> u32 {
    arch::first_lane(arch::thread() / WAVE)
}

impl<const D: Design> Seat<D> {
    /// The one with this `number` and `rank`, if there is one.
    ///
    /// # Safety
    /// As for [`Walk::seek`].
    #[inline(always)]
    pub(super) unsafe fn seek(
        shares: Shares,
        sides: Sides,
        walk: &mut Walk,
        [number, rank]: [u32; 2],
    ) -> Option<Self> {
        // SAFETY: as the caller promises.
        let place = unsafe { walk.seek(shares.tiling, number, [D.rows, BAND]) }?;
        Some(Self { shares, sides, place, rank })
    }

    /// Its rows of `a`.
    #[inline(always)]
    pub(super) fn rows(self) -> u32 {
        (self.place.bottom - self.place.corner[0]).min(D.rows)
    }

    /// Those of a matrix.
    #[inline(always)]
    fn units(self) -> [u32; 2] {
        [self.shares.tiling.columns.div_ceil(STRIP), self.shares.tiling.tiles]
    }

    /// The strips of its band.
    #[inline(always)]
    pub(super) fn strips(self) -> u32 {
        (self.units()[0] - self.place.corner[1] / STRIP).min(WAVES)
    }

    #[inline(always)]
    pub(super) fn parts(self) -> Range<u32> {
        self.rank..self.rank + if self.shares.sharers > 1 { 1 } else { self.shares.parts }
    }

    /// The steps of these `parts`. There are none if its group has no weights.
    #[inline(always)]
    pub(super) fn steps(self, parts: Range<u32>) -> Range<u32> {
        let Shares { tiling, part_steps, .. } = self.shares;
        let steps = if self.place.has_product(tiling) { tiling.tiles } else { 0 };
        (parts.start * part_steps).min(steps)..(parts.end * part_steps).min(steps)
    }

    #[inline(always)]
    fn matrix(self) -> *mut u8 {
        self.place.part_of(self.sides.weights, D.coding.matrix_bytes(self.units()))
    }

    /// Where its band's units of a `step` start, and their bytes. Those of the next step follow.
    #[inline(always)]
    pub(super) fn band(self, step: u32) -> (*mut u8, u32) {
        let start = D.coding.unit_start(self.units(), [self.place.corner[1] / STRIP, step]);
        (self.matrix().wrapping_add(start as usize), self.strips() * D.coding.unit_bytes())
    }

    /// Those of this thread's rows of weights.
    #[inline(always)]
    pub(super) fn factors(self) -> [f32; strip::ROWS] {
        let start = self.matrix().wrapping_add(D.coding.factors_start(self.units()) as usize);
        let window =
            Window::new(start, 4 * (self.place.corner[1] + wave() * STRIP + strip::origin()[0]));
        let exists = self.place.has_product(self.shares.tiling) && wave() < self.strips();
        // SAFETY: each row of a strip has one.
        unrolled!(row in strip::ROWS => unsafe { load_element::<f32>(window, 4 * strip::offset(2 * row)[0], exists) })
    }
}
