//! From a wave's sums to its part of `c`.
//!
//! A wave has 16 rows of `x`. A thread's quad is two adjacent rows of `y`, for two rows of `x` that
//! are 8 apart.

use core::intrinsics::fmaf32;

use super::stages::height;
use super::sums::{reclaim_wave_lds, wave_lds};
use super::{Instance, WAVE, WAVE_ROWS, split};
use crate::arch::{self, Access, Quads, Reuse, Window, bulk, matrix};
use crate::format::DataType;
use crate::gemm::Args;
use crate::gemm::finish::{Floats, element_bytes, scaled, widened};
use crate::gemm::place::Place;

/// Two scales between this and its reciprocal have a normal product.
const MODEST: f32 = (1u64 << 60) as f32;

/// One tile's place, and its scales and biases, which load while it is multiplied.
#[derive(Clone, Copy)]
pub struct Epilogue<const I: Instance> {
    args: Args,
    /// The wave's first row of `x`, and the end of the tile's.
    x_rows: [u32; 2],
    /// The tile's first row of `y`, and the end of those that it may have.
    y_rows: [u32; 2],
    is_spoilt: bool,
    /// For this thread's two rows of `x`.
    x_scales: [f32; 2],
    /// For every 32nd row of `y`, from this thread's lane on.
    y_scales: [f32; 8],
    /// As whichever of those goes with `b`.
    biases: [f32; 8],
}

#[inline(always)]
fn lane() -> u32 {
    arch::thread() % WAVE
}

impl<const I: Instance> Epilogue<I> {
    /// # Safety
    /// As for the kernel. The tile at `place` is this workgroup's alone.
    #[inline(always)]
    pub unsafe fn new(args: Args, place: Place) -> Self {
        let a = (place.corner[0], place.bottom, Floats::a_scales(args, place));
        let b = (place.corner[1], args.columns, Floats::b_scales(args, place));
        let ((top, x_end, x), (y_first, y_end, y)) = if I.is_swapped { (b, a) } else { (a, b) };
        let end = if split::finishes(args) { x_end.min(top + height::<I>(args)) } else { 0 };
        let x_rows = [top + arch::thread() / WAVE * WAVE_ROWS, end];
        let xs = unrolled!(at in 2 => (x_rows[0] + lane() / 4 + 8 * at as u32).min(x_end - 1));
        let ys = unrolled!(at in 8 => (y_first + lane() + WAVE * at as u32).min(y_end - 1));
        let columns = if I.is_swapped { unrolled!(at in 8 => xs[at % 2]) } else { ys };
        // SAFETY: these rows exist.
        unsafe {
            let row = x_rows[0] + lane();
            if !I.is_swapped
                && !args.residual.is_null()
                && lane() < WAVE_ROWS
                && row < x_rows[1]
                && y_first < y_end
            {
                let bytes = I.width.min(y_end - y_first) * element_bytes(args.residual_type);
                Window::new(Floats::residuals(args, [row, y_first]).start, 0).prefetch(0, bytes);
            }
            let (x_scales, y_scales, biases) =
                (x.at(xs), y.at(ys), Floats::biases(args, place).at(columns));
            Self {
                args,
                x_rows,
                y_rows: [y_first, y_end],
                is_spoilt: place.is_spoilt(),
                x_scales,
                y_scales,
                biases,
            }
        }
    }

    /// Scales the bits of f32 `sums`, adds the bias and the residual, and stores them.
    #[inline(always)]
    pub fn store<const Q: usize>(self, mut sums: Quads<Q>) {
        let Args { a_scale, b_scale, bias, residual, residual_type, c_type, .. } = self.args;
        if !(a_scale.is_null() && b_scale.is_null() && bias.is_null()) || self.is_spoilt {
            let is_extreme = |scale: f32| u32::from(!(1.0 / MODEST..MODEST).contains(&scale.abs()));
            let mut extremes = is_extreme(self.x_scales[0]) | is_extreme(self.x_scales[1]);
            unrolled!(at below I.width.div_ceil(WAVE) as usize => extremes |= is_extreme(self.y_scales[at]));
            if arch::merge_lanes([extremes], WAVE, |[a], [b]| [a | b]) == [0] {
                self.apply(&mut sums, |sum, a, b, bias| fmaf32(sum, a * b, bias));
            } else {
                self.apply(&mut sums, scaled);
            }
        }
        if residual.is_null() {
        } else if I.is_swapped {
            self.add_transposed(&mut sums);
        } else if residual_type == DataType::F32 as u32 {
            self.add_rows(&mut sums, 4, |words| words.map(f32::from_bits));
        } else {
            self.add_rows(&mut sums, 2, move |[pair, _]| {
                [widened(pair, residual_type), widened(pair >> 16, residual_type)]
            });
        }
        if I.is_swapped {
            self.store_transposed(sums);
        } else if c_type == DataType::F16 as u32 {
            self.store_rows(sums, arch::pack_f16);
        } else {
            self.store_rows(sums, |pair| arch::pack_bf16(pair, true));
        }
    }

    /// Replaces each sum with `finish` of it, its two scales and its bias.
    #[inline(always)]
    fn apply<const Q: usize>(
        self,
        sums: &mut Quads<Q>,
        finish: impl Fn(f32, f32, f32, f32) -> f32,
    ) {
        repeat!(quad in Q => repeat!(column in 2 => {
            let holder = quad as u32 % 4 * 8 + lane() % 4 * 2 + column as u32;
            let held = move |values: [f32; 8]| f32::from_bits(arch::from_lane(values[quad / 4].to_bits(), holder));
            let (y_scale, y_bias) = (held(self.y_scales), if I.is_swapped { 0.0 } else { held(self.biases) });
            repeat!(row in 2 => {
                let (sum, x_scale) = (f32::from_bits(sums[quad][2 * row + column]), self.x_scales[row]);
                let (a, b, bias) = if I.is_swapped { (y_scale, x_scale, self.biases[row]) } else { (x_scale, y_scale, y_bias) };
                sums[quad][2 * row + column] = finish(sum, a, b, bias).to_bits();
            });
        }));
    }

    /// The rows of `x` and `y` of the sum `at` in a `quad`.
    #[inline(always)]
    fn rows_of(self, quad: usize, at: usize) -> [u32; 2] {
        let [x, y] = matrix::sum_offset([0; 2], quad, at);
        [self.x_rows[0] + lane() / 4 + x, self.y_rows[0] + lane() % 4 * 2 + y]
    }

    /// Adds a residual whose elements have `size` bytes, and lie in aligned pairs.
    #[inline(always)]
    fn add_rows<const Q: usize>(
        self,
        sums: &mut Quads<Q>,
        size: u32,
        values: impl Fn([u32; 2]) -> [f32; 2],
    ) {
        repeat!(half in 2 => {
            let [row, column] = self.rows_of(0, 2 * half);
            let window = Window::new(Floats::residuals(self.args, [row, column]).start, 0);
            repeat!(quad in Q => {
                let exists = row < self.x_rows[1] && self.y_rows[0] + 8 * (quad as u32) < self.y_rows[1];
                let access = Access { aligned: true, reuse: Reuse::Once };
                // SAFETY: an active pair exists.
                let words = unsafe { window.load(2 * size, 8 * quad as u32 * size, exists, access) };
                let pair = values([words[0], words[1]]);
                repeat!(at in 2 => {
                    sums[quad][2 * half + at] = (f32::from_bits(sums[quad][2 * half + at]) + pair[at]).to_bits();
                });
            });
        });
    }

    #[inline(always)]
    fn add_transposed<const Q: usize>(self, sums: &mut Quads<Q>) {
        let columns =
            unrolled!(half in 2 => self.rows_of(0, 2 * half)[0].min(self.args.columns - 1));
        repeat!(quad in Q => repeat!(at in 2 => {
            let row = self.rows_of(quad, at)[1].min(self.y_rows[1] - 1);
            // SAFETY: the row and the columns exist.
            let pair = unsafe { Floats::residuals(self.args, [row, 0]).at(columns) };
            repeat!(half in 2 => {
                sums[quad][2 * half + at] = (f32::from_bits(sums[quad][2 * half + at]) + pair[half]).to_bits();
            });
        }));
    }

    /// Rows of `x` are columns of `c`, which has so few rows that single elements will do.
    #[inline(always)]
    fn store_transposed<const Q: usize>(self, sums: Quads<Q>) {
        let Args { c, c_stride, c_type, .. } = self.args;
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

    /// Lays the wave's rows out in LDS, and leaves them to the copy engine.
    #[inline(always)]
    fn store_rows<const Q: usize>(self, sums: Quads<Q>, pack: impl Fn([f32; 2]) -> u32) {
        let (Args { c, c_stride, .. }, [y_first, y_len]) = (self.args, self.y_rows);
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
