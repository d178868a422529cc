//! The block scales of a thread's sums, which travel beside the tiles of `a` and `b`.

use super::place::Place;
use super::readers::Span;
use crate::matrix::{BLOCK, Panels, Tiling};
use crate::tile::entry::given_as;

/// An f32 for each row of `a` and each tile along K, and one for each group, each [`BLOCK`] rows of `b` and each
/// tile. Either may be null, and both are unless a product has block scales.
#[derive(Clone, Copy)]
pub(crate) struct BlockScales([Panels; 2]);

given_as! {
    [] BlockScales as [Panels; 2]: |panels, _| Self(panels);
}

impl BlockScales {
    /// Those of `a`, and those of `b` for the tile at `place`.
    #[inline(always)]
    pub(crate) fn of(self, place: Place) -> [Panels; 2] {
        let [a, b] = self.0;
        [a, Panels { start: place.part_of(b.start, b.group_stride), ..b }]
    }
}

/// `P` stages, as in a [`Feed`](super::feed::Feed), for a thread whose sums lie in two rows.
pub struct Blocks<const P: usize> {
    /// Where the scales of those rows, and of the tile's columns, start along K, and their steps.
    lines: [(*mut u8, u64); 3],
    is_missing: [bool; 2],
    stages: [[f32; 3]; P],
    /// Each row's factor for the tile that was multiplied last, and for the next.
    factors: [[f32; 2]; 2],
}

impl<const P: usize> Blocks<P> {
    /// For these `rows` of the tile at `place`.
    #[inline(always)]
    pub fn new(scales: BlockScales, tiling: Tiling, place: Place, rows: [u32; 2]) -> Self {
        let [of_a, of_b] = scales.of(place);
        let (a, b) = (of_a.start, of_b.start);
        // A missing side has strides of 0, and reads the other's first scale to no effect.
        let (a_start, b_start) = (if a.is_null() { b } else { a }, if b.is_null() { a } else { b });
        let [first, second] = unrolled!(at in 2 => {
            let row = u64::from((place.corner[0] + rows[at]).min(tiling.rows - 1));
            (a_start.wrapping_add((row * of_a.stride) as usize), of_a.step)
        });
        let offset = u64::from(place.corner[1] / BLOCK) * of_b.stride;
        let lines = [first, second, (b_start.wrapping_add(offset as usize), of_b.step)];
        Self {
            lines,
            is_missing: [a.is_null(), b.is_null()],
            stages: [[0.0; 3]; P],
            factors: [[0.0; 2]; 2],
        }
    }

    /// Fills `stage`, which is a constant.
    ///
    /// # Safety
    /// The product has block scales, K is not 0, and an open span lies inside it.
    #[inline(always)]
    pub unsafe fn request(&mut self, stage: usize, span: Span) {
        let block = u64::from(if span.open { span.first / BLOCK } else { 0 });
        self.stages[stage] = unrolled!(at in 3 => {
            let (start, step) = self.lines[at];
            // SAFETY: as the caller promises.
            unsafe { start.add((block * step) as usize).cast::<f32>().read() }
        });
    }

    /// Moves on by a tile, and takes the one after it from `stage`.
    #[inline(always)]
    pub fn advance(&mut self, stage: usize) {
        let [first, second, b] = unrolled!(at in 3 => if self.is_missing[at / 2] { 1.0 } else { self.stages[stage][at] });
        self.factors = [self.factors[1], [first * b, second * b]];
    }

    /// Each row's factor for the tile that was multiplied last.
    #[inline(always)]
    pub fn factors(&self) -> [f32; 2] {
        self.factors[0]
    }
}
