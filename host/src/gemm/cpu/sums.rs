//! The sums of one block of `c`.
//!
//! `nano-gemm` adds up runs of 26 products in f32, and five runs make a panel, whose sum goes into
//! f64. So no term meets more than 29 roundings, which proves the error bound, and sums of s8 are
//! exact. The crate takes K in order whatever the shape, so a row's bits depend on no other row.

use ferrotile_device::gemm::BLOCK;
use nano_gemm::Plan;

use super::panel::Panel;
use super::{Block, MAX_SIDE, element};
use crate::gemm::Problem;

/// A panel's length along K.
const DEPTH: usize = BLOCK as usize;
const RUN: usize = 26;

/// The rows of `a` whose f32 sums stay in the first-level cache.
const STRIP: usize = 16;

/// After each line of a panel, so that a walk across the lines does not keep to one cache set.
const LINE_GAP: usize = 16;

/// A thread's memory.
#[derive(Default)]
pub(super) struct Sums {
    /// For each strip and each column, the strip's rows.
    totals: Vec<f64>,
    runs: Vec<f32>,
    a: Vec<f32>,
    /// A strip of `a`, with its rows adjacent.
    strip: Vec<f32>,
    b: Vec<f32>,
    columns: usize,
    /// The rows of a strip.
    height: usize,
}

impl Sums {
    #[inline(always)]
    pub(super) fn at(&self, row: usize, column: usize) -> f64 {
        self.totals[(row / STRIP * self.columns + column) * self.height + row % STRIP]
    }

    /// # Safety
    /// The block lies inside the product, whose inputs are readable.
    #[inline(always)]
    pub(super) unsafe fn compute(&mut self, problem: &Problem, block: Block) {
        let (Block { corner: [top, left], size: [rows, columns], group }, k) =
            (block, problem.k as usize);
        (self.columns, self.height) = (columns, rows.min(STRIP));
        self.totals.clear();
        self.totals.resize(rows.div_ceil(STRIP) * columns * self.height, 0.0);
        self.runs.resize(columns * self.height, 0.0);
        self.strip.resize(DEPTH * STRIP, 0.0);
        if group >= problem.groups {
            return;
        }
        let b = problem.b.advanced(u64::from(group) * problem.b_group_stride);
        let mut panel_sum = PanelSum::new([self.height, columns, DEPTH]);
        for first in (0..k).step_by(DEPTH) {
            let (depth, along) = (DEPTH.min(k - first), (first / DEPTH) as u64);
            if depth < DEPTH {
                panel_sum = PanelSum::new([self.height, columns, depth]);
            }
            let panel = |matrix: crate::tensor::Operand, strides: [u64; 2], row: u64, rows| Panel {
                matrix: matrix.advanced(row * strides[0] + first as u64 * strides[1]),
                strides,
                dims: [rows, depth],
            };
            // SAFETY: these rows of `b` exist.
            let b_steps = unsafe { load(panel(b, problem.b_strides, left, columns), &mut self.b) };
            let mut b_scales = [1.0; MAX_SIDE / DEPTH + 1];
            for (index, scale) in (left / DEPTH as u64..=(left + columns as u64 - 1) / DEPTH as u64)
                .zip(&mut b_scales)
            {
                // SAFETY: so do their blocks.
                *scale = unsafe { element(problem.b_blocks, [group.into(), index, along], 1.0) };
            }
            for (strip, totals) in self.totals.chunks_exact_mut(columns * self.height).enumerate() {
                let (row, count) = (top + (strip * STRIP) as u64, STRIP.min(rows - strip * STRIP));
                // SAFETY: these rows of `a` exist.
                let a_steps =
                    unsafe { load(panel(problem.a, problem.a_strides, row, count), &mut self.a) };
                let mut a_scales = [0.0; STRIP];
                for (at, scale) in a_scales[..count].iter_mut().enumerate() {
                    // SAFETY: so do their blocks.
                    *scale = unsafe { element(problem.a_blocks, [0, row + at as u64, along], 1.0) };
                }
                // One row is a strip as it is.
                let strip = if self.height == 1 {
                    (&self.a[..], a_steps[1])
                } else {
                    for at in 0..count {
                        let line = self.a[at * a_steps[0]..].iter().step_by(a_steps[1]).take(depth);
                        self.strip
                            .chunks_exact_mut(STRIP)
                            .zip(line)
                            .for_each(|(to, &value)| to[at] = value);
                    }
                    (&self.strip[..], STRIP)
                };
                panel_sum.compute(strip, (&self.b, b_steps), &mut self.runs);
                let lines =
                    totals.chunks_exact_mut(self.height).zip(self.runs.chunks_exact(self.height));
                for (column, (totals, runs)) in (left as usize % DEPTH..).zip(lines) {
                    let b_scale = b_scales[column / DEPTH];
                    for ((total, &run), a_scale) in totals.iter_mut().zip(runs).zip(&a_scales) {
                        *total += f64::from(run) * (a_scale * b_scale);
                    }
                }
            }
        }
    }
}

/// Widens `panel` into `values`, and gives the steps there between its rows and along K.
#[inline(always)]
unsafe fn load(panel: Panel, values: &mut Vec<f32>) -> [usize; 2] {
    let inner = panel.inner_axis();
    let pitch = panel.dims[inner] + LINE_GAP;
    values.resize(values.len().max(panel.dims[1 - inner] * pitch), 0.0);
    // SAFETY: as the caller promises.
    unsafe { panel.widen(values, pitch) };
    if inner == 1 { [pitch, 1] } else { [1, pitch] }
}

/// The sums of one panel, for `m` rows of `a`, `n` of `b`, and `k` along K.
struct PanelSum {
    dims: [usize; 3],
    /// For a whole run, and for what is left. With few rows, planning takes as long as a run.
    plans: [Plan<f32>; 2],
}

impl PanelSum {
    fn new(dims @ [m, n, k]: [usize; 3]) -> Self {
        Self {
            dims,
            plans: [RUN, k % RUN].map(|len| Plan::new_colmajor_lhs_and_dst_f32(m, n, len)),
        }
    }

    /// Replaces `sums`, which have `m` for each row of `b`. The `strip` has a `pitch` along K.
    fn compute(
        &self,
        (strip, pitch): (&[f32], usize),
        (b, [row, step]): (&[f32], [usize; 2]),
        sums: &mut [f32],
    ) {
        let [m, n, k] = self.dims;
        assert!(
            strip.len() >= (k - 1) * pitch + m
                && b.len() > (n - 1) * row + (k - 1) * step
                && sums.len() == m * n
        );
        for first in (0..k).step_by(RUN) {
            let (len, kept) = (RUN.min(k - first), f32::from(first > 0));
            let (a, b) = (strip[first * pitch..].as_ptr(), b[first * step..].as_ptr());
            let [height, pitch, step, row] = [m, pitch, step, row].map(usize::cast_signed);
            // SAFETY: the strides stay inside the slices, and suit the plan.
            #[rustfmt::skip]
            unsafe {
                self.plans[usize::from(len < RUN)].execute_unchecked(
                    m, n, len, sums.as_mut_ptr(), 1, height, a, 1, pitch, b, step, row, kept, 1.0, false, false,
                );
            };
        }
    }
}
