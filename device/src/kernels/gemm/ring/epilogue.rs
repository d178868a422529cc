//! From a wave's sums to its part of `c`.
//!
//! A wave has 16 rows of `x`. A thread's quad is two adjacent rows of `y`, for two rows of `x` that
//! are 8 apart.

use core::simd::u32x4;

use super::stages::height;
use super::sums::{reclaim_wave_lds, wave_lds};
use super::{Instance, Ring, WAVE, WAVE_ROWS, split};
use crate::arch::{self, Access, Quads, Reuse, Window, bulk, matrix};
use crate::format::DataType;
use crate::matrix::Floats;
use crate::tile::matrix::place::Place;
use crate::tile::matrix::terms::{element_bytes, widened};
use crate::tile::matrix::{Addend, Epilogue, Output};

const PAIR: Access = Access { aligned: true, reuse: Reuse::Once };

/// One tile's place, and the terms of its epilogue `F`, which load while it is multiplied.
#[derive(Clone, Copy)]
pub struct Stores<F, const I: Instance> {
    epilogue: F,
    c: Floats,
    columns: u32,
    /// The wave's first row of `x`, and the end of the tile's.
    x_rows: [u32; 2],
    /// The tile's first row of `y`, and the end of those that it may have.
    y_rows: [u32; 2],
    is_spoilt: bool,
    /// For this thread's two rows of `x`.
    x_terms: [f32; 2],
    /// For every 32nd row of `y`, from this thread's lane on.
    y_terms: [f32; 8],
    /// The columns' second terms, as whichever of those goes with `b`.
    seconds: [f32; 8],
}

fn lane() -> u32 {
    arch::thread() % WAVE
}

impl<F: Epilogue, const I: Instance> Stores<F, I> {
    /// # Safety
    /// As for the kernel. The tile at `place` is this workgroup's alone.
    pub unsafe fn new(ring: Ring, place: Place, c: Output, epilogue: F) -> Self {
        let (by_row, by_column, addend) = epilogue.terms();
        let a = (place.corner[0], place.bottom, by_row.of(ring.tiling, place));
        let b = (place.corner[1], ring.tiling.columns, by_column[0].of(ring.tiling, place));
        let ((top, x_end, x), (y_first, y_end, y)) = if I.is_swapped { (b, a) } else { (a, b) };
        let end = if split::finishes(ring) { x_end.min(top + height::<I>(ring)) } else { 0 };
        let x_rows = [top + arch::thread() / WAVE * WAVE_ROWS, end];
        let xs = unrolled!(at in 2 => (x_rows[0] + lane() / 4 + 8 * at as u32).min(x_end - 1));
        let ys = unrolled!(at in 8 => (y_first + lane() + WAVE * at as u32).min(y_end - 1));
        let columns = if I.is_swapped { unrolled!(at in 8 => xs[at % 2]) } else { ys };
        // SAFETY: these rows exist.
        unsafe {
            let row = x_rows[0] + lane();
            if !I.is_swapped
                && !addend.floats().start.is_null()
                && lane() < WAVE_ROWS
                && row < x_rows[1]
                && y_first < y_end
            {
                let bytes = I.width.min(y_end - y_first) * element_bytes(addend.floats().dtype);
                Window::new(addend.line([row, y_first]).0.start, 0).prefetch(0, bytes);
            }
            let (x_terms, y_terms, seconds) =
                (x.at(xs), y.at(ys), by_column[1].of(ring.tiling, place).at(columns));
            Self {
                epilogue,
                c: c.floats(),
                columns: ring.tiling.columns,
                x_rows,
                y_rows: [y_first, y_end],
                is_spoilt: place.is_spoilt(),
                x_terms,
                y_terms,
                seconds,
            }
        }
    }

    /// Stores the epilogue of `sums`, which are the bits of f32.
    pub fn store<const Q: usize>(self, mut sums: Quads<Q>) {
        let (by_row, [first, second], addend) = self.epilogue.terms();
        let Floats { start, dtype, .. } = addend.floats();
        if !(by_row.is_missing() && first.is_missing() && second.is_missing()) || self.is_spoilt {
            let is_extreme = |term: f32| u32::from(F::is_extreme(term));
            let mut extremes = is_extreme(self.x_terms[0]) | is_extreme(self.x_terms[1]);
            unrolled!(at below I.width.div_ceil(WAVE) as usize => extremes |= is_extreme(self.y_terms[at]));
            if arch::merge_lanes([extremes], WAVE, |[a], [b]| [a | b]) == [0] {
                self.apply(&mut sums, F::quickly);
            } else {
                self.apply(&mut sums, F::finish);
            }
        }
        if start.is_null() {
        } else if I.is_swapped {
            self.add_transposed(&mut sums, addend);
        } else if dtype == DataType::F32 as u32 {
            self.add_rows(&mut sums, addend, 4, |words| words.map(f32::from_bits));
        } else {
            self.add_rows(&mut sums, addend, 2, move |[pair, _]| {
                [widened(pair, dtype), widened(pair >> 16, dtype)]
            });
        }
        if I.is_swapped {
            self.store_transposed(sums);
        } else if I.stores_wide() && self.c.dtype == DataType::F32 as u32 {
            self.store_pairs(sums);
        } else if self.c.dtype == DataType::F16 as u32 {
            self.store_rows(sums, arch::pack_f16);
        } else {
            self.store_rows(sums, |pair| arch::pack_bf16(pair, true));
        }
    }

    /// Replaces each sum with `finish` of it, its row's term and its column's.
    fn apply<const Q: usize>(
        self,
        sums: &mut Quads<Q>,
        finish: impl Fn(f32, f32, [f32; 2]) -> f32,
    ) {
        repeat!(quad in Q => repeat!(column in 2 => {
            let holder = quad as u32 % 4 * 8 + lane() % 4 * 2 + column as u32;
            let held = move |values: [f32; 8]| f32::from_bits(arch::from_lane(values[quad / 4].to_bits(), holder));
            let (y_term, y_second) = (held(self.y_terms), if I.is_swapped { 0.0 } else { held(self.seconds) });
            repeat!(row in 2 => {
                let (sum, x_term) = (f32::from_bits(sums[quad][2 * row + column]), self.x_terms[row]);
                let (of_row, of_column) = if I.is_swapped { (y_term, [x_term, self.seconds[row]]) } else { (x_term, [y_term, y_second]) };
                sums[quad][2 * row + column] = finish(sum, of_row, of_column).to_bits();
            });
        }));
    }

    /// The rows of `x` and `y` of the sum `at` in a `quad`.
    fn rows_of(self, quad: usize, at: usize) -> [u32; 2] {
        let [x, y] = matrix::sum_offset([0; 2], quad, at);
        [self.x_rows[0] + lane() / 4 + x, self.y_rows[0] + lane() % 4 * 2 + y]
    }

    /// Whether `c` has this thread's pair of a `quad` in a `row`.
    fn has_pair(self, row: u32, quad: usize) -> bool {
        row < self.x_rows[1] && self.y_rows[0] + 8 * (quad as u32) < self.y_rows[1]
    }

    /// Adds an `addend` whose elements have `size` bytes, and lie in aligned pairs.
    fn add_rows<const Q: usize>(
        self,
        sums: &mut Quads<Q>,
        addend: Addend,
        size: u32,
        values: impl Fn([u32; 2]) -> [f32; 2],
    ) {
        repeat!(half in 2 => {
            let [row, column] = self.rows_of(0, 2 * half);
            let window = Window::new(addend.line([row, column]).0.start, 0);
            repeat!(quad in Q => {
                // SAFETY: an active pair exists.
                let words = unsafe { window.load(2 * size, 8 * quad as u32 * size, self.has_pair(row, quad), PAIR) };
                let pair = values([words[0], words[1]]);
                repeat!(at in 2 => {
                    sums[quad][2 * half + at] = (f32::from_bits(sums[quad][2 * half + at]) + pair[at]).to_bits();
                });
            });
        });
    }

    fn add_transposed<const Q: usize>(self, sums: &mut Quads<Q>, addend: Addend) {
        let columns =
            unrolled!(half in 2 => self.rows_of(0, 2 * half)[0].min(self.columns - 1));
        repeat!(quad in Q => repeat!(at in 2 => {
            let row = self.rows_of(quad, at)[1].min(self.y_rows[1] - 1);
            // SAFETY: the row and the columns exist.
            let pair = unsafe { addend.line([row, 0]).at(columns) };
            repeat!(half in 2 => {
                sums[quad][2 * half + at] = (f32::from_bits(sums[quad][2 * half + at]) + pair[half]).to_bits();
            });
        }));
    }

    /// Rows of `x` are columns of `c`, which has so few rows that single elements will do.
    fn store_transposed<const Q: usize>(self, sums: Quads<Q>) {
        let Floats { start: c, stride: c_stride, dtype: c_type } = self.c;
        repeat!(quad in Q => repeat!(at in 4 => {
            let [column, row] = self.rows_of(quad, at);
            let (start, pair) = (c.wrapping_add((u64::from(row) * c_stride) as usize), [f32::from_bits(sums[quad][at]); 2]);
            let narrow = if c_type == DataType::F16 as u32 { arch::pack_f16(pair) } else { arch::pack_bf16(pair, true) };
            // SAFETY: the element exists, and is this thread's.
            unsafe {
                if column >= self.x_rows[1] || row >= self.y_rows[1] {
                } else if !I.summing.folds() && c_type == DataType::F32 as u32 {
                    start.cast::<f32>().add(column as usize).write(pair[0]);
                } else {
                    start.cast::<u16>().add(column as usize).write(narrow as u16);
                }
            }
        }));
    }

    /// Stores f32 straight from registers, where four lanes make a whole sector.
    fn store_pairs<const Q: usize>(self, sums: Quads<Q>) {
        repeat!(half in 2 => {
            let [row, column] = self.rows_of(0, 2 * half);
            let window = Window::new(self.c.start.wrapping_add((u64::from(row) * self.c.stride) as usize + 4 * column as usize), 0);
            repeat!(quad in Q => {
                let pair = u32x4::from_array([sums[quad][2 * half], sums[quad][2 * half + 1], 0, 0]);
                // SAFETY: an active pair exists, and is this thread's.
                unsafe { window.store(8, 32 * quad as u32, self.has_pair(row, quad), PAIR, pair) };
            });
        });
    }

    /// Lays the wave's rows out in LDS, and leaves them to the copy engine.
    fn store_rows<const Q: usize>(self, sums: Quads<Q>, pack: impl Fn([f32; 2]) -> u32) {
        let (Floats { start: c, stride: c_stride, .. }, [y_first, y_len]) = (self.c, self.y_rows);
        let (width, pitch) = const { (I.staged_width(), I.pitch()) };
        let own_row = wave_lds::<I>() + lane() % WAVE_ROWS * pitch;
        unrolled!(part below (I.width / I.staged_width()) as usize => {
            reclaim_wave_lds();
            repeat!(pair in width as usize / 16 => {
                let words = unrolled!(block in 4 => {
                    let quad = sums[part * width as usize / 8 + 2 * pair + block / 2];
                    pack([f32::from_bits(quad[block % 2 * 2]), f32::from_bits(quad[block % 2 * 2 + 1])])
                });
                // SAFETY: the rows are in the wave's own LDS.
                unsafe { bulk::write_blocks(own_row + 32 * pair as u32 + lane() / WAVE_ROWS * 16, words) };
            });
            matrix::publish_writes();
            arch::wave_barrier();
            let first = y_first + part as u32 * width;
            let [top, bottom] = self.x_rows;
            // The copy engine takes only what the driver's compiler knows to be the same in each lane.
            let places = [top, bottom.saturating_sub(top), first, width.min(y_len.saturating_sub(first)), wave_lds::<I>()];
            let [top, rows, first, columns, lds] = unrolled!(at in 5 => arch::first_lane(places[at]));
            let to = c.wrapping_add((u64::from(top) * c_stride) as usize + 2 * first as usize);
            if columns > 0 && bulk::is_elected() {
                repeat!(row in WAVE_ROWS as usize => if (row as u32) < rows {
                    let to = to.wrapping_add(row * c_stride as usize);
                    // SAFETY: these columns of the row exist, and `reclaim_wave_lds` precedes any reuse.
                    unsafe { bulk::store_run(to, lds + row as u32 * pitch, 2 * columns) };
                });
            }
        });
    }
}
