//! The sums of one block of `c`.
//!
//! Runs of 26 products are added up in f32, and five runs make a panel, whose sum goes into
//! f64. So no term meets more than 29 roundings, which proves the error bound, and sums of s8 are
//! exact. A vector's lanes are rows of `b`, and K goes in order, so a row's bits ignore the others.

use ferrotile_device::kernels::gemm::BLOCK;

use super::panel::Panel;
use super::{Block, MAX_SIDE, element};
use crate::cpu::simd::{LANES, Vector};
use crate::ops::gemm::Problem;

/// A panel's length along K.
const DEPTH: usize = BLOCK as usize;
const RUN: usize = 26;

/// The rows of `b` that are multiplied together. Their panel stays in the first-level cache.
pub(super) const STRIP: usize = LANES;

/// The most rows of `a` that are.
const MOST_ROWS: usize = 4;

/// After each line of a panel, so that a walk across the lines does not keep to one cache set.
const LINE_GAP: usize = 16;

/// A thread's memory.
#[derive(Default)]
pub(super) struct Sums {
    /// For each strip and each row of `a`, the strip's columns.
    totals: Vec<f64>,
    a: Vec<f32>,
    /// A strip of `b`, with its rows adjacent.
    strip: Vec<[f32; STRIP]>,
    rows: usize,
}

impl Sums {
    #[inline(always)]
    pub(super) fn at(&self, row: usize, column: usize) -> f64 {
        self.totals[(column / STRIP * self.rows + row) * STRIP + column % STRIP]
    }

    /// # Safety
    /// The block lies inside the product, whose inputs are readable, and starts with a strip.
    #[inline(always)]
    pub(super) unsafe fn compute<V: Vector>(&mut self, problem: &Problem, block: Block) {
        let (Block { corner: [top, left], size: [rows, columns], group }, k) =
            (block, problem.k as usize);
        self.rows = rows;
        self.totals.clear();
        self.totals.resize(columns.div_ceil(STRIP) * rows * STRIP, 0.0);
        self.strip.resize(DEPTH, [0.0; STRIP]);
        if group >= problem.groups {
            return;
        }
        let b = problem.b.advanced(u64::from(group) * problem.b_group_stride);
        let mut a_scales = [1.0; MAX_SIDE];
        for first in (0..k).step_by(DEPTH) {
            let (depth, along) = (DEPTH.min(k - first), (first / DEPTH) as u64);
            let panel = |matrix: crate::runtime::tensor::Operand,
                         strides: [u64; 2],
                         row: u64,
                         rows| Panel {
                matrix: matrix.advanced(row * strides[0] + first as u64 * strides[1]),
                strides,
                dims: [rows, depth],
            };
            // SAFETY: these rows of `a` exist.
            let a_steps =
                unsafe { load::<V>(panel(problem.a, problem.a_strides, top, rows), &mut self.a) };
            for (row, scale) in (top..).zip(&mut a_scales[..rows]) {
                // SAFETY: so do their blocks.
                *scale = unsafe { element(problem.a_blocks, [0, row, along], 1.0) };
            }
            for (strip, totals) in self.totals.chunks_exact_mut(rows * STRIP).enumerate() {
                let (column, count) =
                    (left + (strip * STRIP) as u64, STRIP.min(columns - strip * STRIP));
                // SAFETY: these rows of `b` exist, and so does the one block that they lie in.
                let b_scale = unsafe {
                    panel(b, problem.b_strides, column, count).widen::<V>(
                        0,
                        self.strip.as_flattened_mut(),
                        STRIP,
                    );
                    element(problem.b_blocks, [group.into(), column / DEPTH as u64, along], 1.0)
                };
                let (mut row, strip) = (0, &self.strip[..depth]);
                while row < rows {
                    let a = (&self.a[row * a_steps[0]..], a_steps);
                    // Each call has a constant, so that its sums are registers.
                    let (count, sums) = if rows - row >= V::IN_REGISTERS {
                        (V::IN_REGISTERS, panel_sums::<V>(strip, a, V::IN_REGISTERS))
                    } else {
                        (1, panel_sums::<V>(strip, a, 1))
                    };
                    for sums in &sums[..count] {
                        let (scale, sums) = (a_scales[row] * b_scale, sums.to_f32());
                        for (total, sum) in totals[row * STRIP..][..STRIP].iter_mut().zip(sums) {
                            *total += f64::from(sum) * scale;
                        }
                        row += 1;
                    }
                }
            }
        }
    }
}

/// Widens `panel` into `values`, and gives the steps there between its rows and along K.
#[inline(always)]
unsafe fn load<V: Vector>(panel: Panel, values: &mut Vec<f32>) -> [usize; 2] {
    let inner = panel.inner_axis();
    let pitch = panel.dims[inner] + LINE_GAP;
    values.resize(values.len().max(panel.dims[1 - inner] * pitch), 0.0);
    // SAFETY: as the caller promises.
    unsafe { panel.widen::<V>(inner, values, pitch) };
    if inner == 1 { [pitch, 1] } else { [1, pitch] }
}

/// The sums of the first `rows` of `a`, whose elements are `steps` apart, with each lane of a `strip`.
#[inline(always)]
fn panel_sums<V: Vector>(
    strip: &[[f32; STRIP]],
    (a, steps): (&[f32], [usize; 2]),
    rows: usize,
) -> [V; MOST_ROWS] {
    assert!(a.len() > (rows - 1) * steps[0] + (strip.len() - 1) * steps[1]);
    let mut totals = [V::splat(0.0); MOST_ROWS];
    for (first, run) in (0..).step_by(RUN).zip(strip.chunks(RUN)) {
        let mut sums = [V::splat(0.0); MOST_ROWS];
        for (along, &b) in (first..).zip(run) {
            let b = V::from_f32(b);
            for (row, sum) in sums[..rows].iter_mut().enumerate() {
                // SAFETY: the length was checked.
                let a = unsafe { *a.get_unchecked(row * steps[0] + along * steps[1]) };
                *sum = b.mul_add(V::splat(a), *sum);
            }
        }
        for (total, sum) in totals[..rows].iter_mut().zip(sums) {
            *total = *total + sum;
        }
    }
    totals
}
