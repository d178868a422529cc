//! From a wave's sums to its columns of the result. They are transposed in LDS, by that wave alone.

use core::simd::Simd;

use super::seat::wave;
use super::{Stored, Tile, Totals};
use crate::arch::{self, TARGET, WAVE, matrix};
use crate::matrix::decoding::Design;
use crate::packing::STRIP;
use crate::tile::matrix::place::Place;
use crate::tile::matrix::store::{ROWS_AT_ONCE, Summed, read, store_summed};
use crate::tile::matrix::{Epilogue, Output};

/// Room in LDS for a wave's sums. There are as many as waves, and this is its number.
#[derive(Clone, Copy)]
pub(super) struct Spot<const D: Design>(pub(super) u32);

impl<const D: Design> Spot<D> {
    /// The word of LDS that has a sum. Neither its writes nor its reads meet in a bank.
    #[inline(always)]
    pub(super) fn word(self, [row, column]: [u32; 2]) -> u32 {
        let within = (row % 2 * STRIP + column) ^ (row / 2 % 4 * 8);
        (self.0 * D.rows + row / 2 * 2) * STRIP + within + const { D.sums_start(TARGET) / 4 }
    }
}

impl<const D: Design> Summed for Spot<D> {
    const COLUMNS: u32 = STRIP;
    const THREADS: u32 = WAVE;

    #[inline(always)]
    unsafe fn read<const E: usize>(
        self,
        rows: [u32; ROWS_AT_ONCE],
        column: u32,
    ) -> [Simd<f32, E>; ROWS_AT_ONCE] {
        // SAFETY: as the caller promises.
        unrolled!(at in ROWS_AT_ONCE => unsafe { read::<E>(4 * self.word([rows[at], column])) })
    }
}

impl<const D: Design> Tile<D> {
    /// Stores the `epilogue` of its `totals` as its tile of `result`. In a cluster, each workgroup gathers and stores
    /// some of the strips.
    #[inline(always)]
    pub(crate) fn store<const Q: usize>(
        self,
        result: Output,
        mut totals: Totals<Q>,
        epilogue: impl Epilogue,
    ) -> Stored<D> {
        let (seat, [column, row]) = (self.seat, matrix::first_sum());
        let (tiling, top, left) =
            (seat.shares.tiling, seat.place.corner[0], seat.place.corner[1] + wave() * STRIP);
        if let Some(spot) = self.feed.join(seat, &mut totals)
            && left < tiling.columns
        {
            let place = Place { corner: [top, left], ..seat.place };
            let size = [seat.rows(), (tiling.columns - left).min(STRIP)];
            // SAFETY: the spot is free, and a barrier parts its writes from its reads. What is stored exists.
            unsafe {
                repeat!(quad in Q => repeat!(at in 4 => {
                    let [along, down] = matrix::sum_offset([STRIP, D.rows], quad, at);
                    let word = spot.word([row + down % 8, column % STRIP + along]) + down / 8 * 8 * STRIP;
                    arch::lds_write(word, totals.0[quad][at].to_bits());
                }));
                arch::wave_barrier();
                store_summed(tiling, place, size, spot, result.of_own_part(tiling), epilogue);
            }
        }
        Stored(self.feed)
    }
}
