//! The way of block scales through LDS, and into a thread's sums.
//!
//! A row's scales for one tile would take a whole access to memory, so several tiles' come at once.
//! They pass through a ring of their own, which has a slot for each tile and is longer than the
//! stages by one such batch. So a batch may land as soon as its first tile's stage is free.

use super::{B_BLOCKS, BATCH_TILES, Instance, TEAM, WAVE};
use crate::arch::{self, bulk, matrix};
use crate::matrix::{BLOCK, Panels, Tiling};
use crate::tile::matrix::BlockScales;
use crate::tile::matrix::place::Place;

/// The threads that load them, which are the last of the workgroup. One wave would keep the teams waiting.
pub const LOADERS: u32 = TEAM - WAVE;

/// Where the slot with this running `number` starts in LDS.
fn slot_start<const I: Instance>(number: u32) -> u32 {
    number % const { I.slots() } * const { I.slot_bytes() } + const { I.slots_start() }
}

/// Has the loaders copy the batch that starts at `tile` to the slots from `slot` on. Those of a side
/// that has none are 1, those of tiles past K are 0, and those of rows that are not stored are anything.
///
/// # Safety
/// As for the kernel. No wave is reading those slots.
pub unsafe fn load<const I: Instance>(tiling: Tiling, scales: BlockScales, place: Place, tile: u32, slot: u32) {
    let ([top, left], loader) = (place.corner, arch::thread() % TEAM - WAVE);
    let (line, tile, lds) = (
        loader / BATCH_TILES,
        tile + loader % BATCH_TILES,
        slot_start::<I>(slot + loader % BATCH_TILES),
    );
    // The slots after a tile of `c`'s are the next one's.
    if tile >= tiling.tiles.next_multiple_of(I.step()) {
        return;
    }
    let find = move |Panels { start, stride, step, .. }, first: u32| {
        let offset = u64::from(first + line) * stride + u64::from(tile) * step;
        (start.wrapping_add(offset as usize), tile < tiling.tiles)
    };
    let copy = |tensor: *mut u8, from: *mut u8, exists: bool, lds: u32| {
        // SAFETY: as the caller promises.
        unsafe {
            if tensor.is_null() {
                arch::lds_write(lds / 4, 1f32.to_bits());
            } else {
                bulk::load_word(from, exists, lds);
            }
        }
    };
    let [a, b] = scales.of(place);
    let (mut from, exists) = find(a, top);
    let (mut row, lines) = (line, LOADERS / BATCH_TILES);
    // Unrolled, this would take more registers than the wave has.
    while row < place.bottom.saturating_sub(top).min(tiling.height) {
        copy(a.start, from, exists, lds + 4 * row);
        (from, row) =
            (from.wrapping_add(lines as usize * a.stride as usize), row + lines);
    }
    let (from, exists) = find(b, left / BLOCK);
    let exists = exists && left / BLOCK + line < tiling.columns.div_ceil(BLOCK);
    if line < B_BLOCKS {
        copy(b.start, from, exists, lds + 4 * (I.a_rows() + line));
    }
}

/// The scales of a thread's sums for one tile along K.
#[derive(Clone, Copy)]
pub struct Factors<const Q: usize> {
    x: [f32; 2],
    y: [[f32; 2]; Q],
}

impl<const Q: usize> Factors<Q> {
    /// Those in `slot`, for a team that starts at `first_row` of `x`, in a tile that starts at
    /// column `left` of `c`.
    ///
    /// # Safety
    /// Their stage is full.
    pub unsafe fn read<const I: Instance>(slot: u32, first_row: u32, left: u32) -> Self {
        let of_a = move |row: u32| {
            // SAFETY: as the caller promises.
            f32::from_bits(unsafe { arch::lds_read(slot_start::<I>(slot) / 4 + row) })
        };
        let of_b = move |row: u32| of_a(I.a_rows() + (left % BLOCK + row) / BLOCK);
        let ([x, y], mut factors) = (matrix::first_sum(), Self { x: [0.0; 2], y: [[0.0; 2]; Q] });
        factors.x = unrolled!(at in 2 => {
            let row = first_row + x + 8 * at as u32;
            if I.is_swapped { of_b(row) } else { of_a(row) }
        });
        // No block starts inside such a run of a tile's columns.
        let run = const { 1 << (I.width | BLOCK).trailing_zeros() };
        repeat!(quad in Q => {
            let first = 8 * quad as u32;
            factors.y[quad] = if I.is_swapped {
                [of_a(first + y), of_a(first + y + 1)]
            } else if first.is_multiple_of(run) {
                [of_b(first); 2]
            } else {
                factors.y[quad - 1]
            };
        });
        factors
    }

    /// The product of the two scales of the sum `at` in a `quad`.
    pub fn of(self, quad: usize, at: usize) -> f32 {
        self.x[at / 2] * self.y[quad][at % 2]
    }
}
