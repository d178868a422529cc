//! The sums of one block of `c`.
//!
//! Every eighth product of a panel makes a run. Each run is added up in f32, then the eight in order,
//! and the panel's sum goes into f64. So no term meets more than 23 roundings, which proves the error
//! bound, and sums of s8 are exact. Strips and dot products both keep to that order, so a row's bits
//! ignore the other rows and the layout.

use ferrotile_device::kernels::gemm::BLOCK;

use super::decode::{OCTET, with_decoder};
use super::dots::{self, BAND, FEW_ROWS, Rows};
use super::panel::Panel;
use super::{Block, MAX_SIDE};
use crate::cpu::simd::{LANES, LINE, Vector};
use crate::ops::gemm::Problem;

/// A panel's length along K.
pub(super) const DEPTH: usize = BLOCK as usize;

/// The rows of `b` that are multiplied together. Their panel stays in the first-level cache.
pub(super) const STRIP: usize = LANES;

/// The most rows of `a` that are.
const MOST_ROWS: usize = 4;

/// How much of a row of `a` is widened at once for dot products.
const STRETCH: usize = 32 * DEPTH;

/// After each line of a panel, so that a walk across the lines does not keep to one cache set.
const LINE_GAP: usize = 16;

/// A thread's memory.
#[derive(Default)]
pub(super) struct Sums {
    /// For each strip and each `height` rows of `a`, the strip's columns, each with those rows.
    totals: Vec<f64>,
    a: Vec<f32>,
    /// A strip of `b`, with its rows adjacent.
    strip: Vec<f32>,
    /// The block's rows, up to a multiple of `height`.
    rows: usize,
    height: usize,
}

impl Sums {
    /// A row's totals in the strip that starts at `column`.
    #[inline(always)]
    pub(super) fn strip_at(&self, row: usize, column: usize) -> [f64; STRIP] {
        let down = row & (self.height - 1);
        let totals = &self.totals[column * self.rows + (row - down) * STRIP + down..];
        match self.height {
            1 => totals.as_chunks().0[0],
            height => std::array::from_fn(|at| totals[at * height]),
        }
    }

    /// # Safety
    /// The block lies inside the product, whose inputs are readable, and starts with a strip.
    #[inline(always)]
    pub(super) unsafe fn compute<V: Vector>(&mut self, problem: &Problem, block: Block) {
        let Block { corner: [top, left], size: [rows, columns], group } = block;
        let by_dots =
            rows <= FEW_ROWS && 8 * problem.b_strides[1] == u64::from(problem.b.dtype.bits());
        self.height = if by_dots { dots::height(rows) } else { 1 };
        self.rows = rows.next_multiple_of(self.height);
        self.totals.clear();
        self.totals.resize(columns.div_ceil(STRIP) * self.rows * STRIP, 0.0);
        if group >= problem.groups {
            return;
        }
        let (strides, k) = (problem.a_strides, problem.k as usize);
        let a = Panel { matrix: problem.a.advanced(top * strides[0]), strides, dims: [rows, k] };
        let strides = problem.b_strides;
        let matrix =
            problem.b.advanced(u64::from(group) * problem.b_group_stride + left * strides[0]);
        let b = Panel { matrix, strides, dims: [columns, k] };
        // SAFETY: the caller's.
        unsafe {
            match by_dots {
                true => self.add_dots::<V>(problem, block, a, b),
                false => self.add_strips::<V>(problem, block, a, b),
            }
        }
    }

    /// # Safety
    /// As for [`Self::compute`], with the block's rows of `a` and `b`. `b`'s codes adjoin along K.
    #[inline(always)]
    unsafe fn add_dots<V: Vector>(&mut self, problem: &Problem, block: Block, a: Panel, b: Panel) {
        let ([rows, k], count) = (a.dims, self.rows);
        let has_scales = problem.a_blocks.is_some() || problem.b_blocks.is_some();
        for first in (0..k).step_by(STRETCH) {
            let a = a.part([0, first], [rows, STRETCH]);
            let pitch = a.dims[1].next_multiple_of(OCTET) + LINE_GAP;
            let values = aligned(&mut self.a, count * pitch);
            // SAFETY: the caller's.
            unsafe { a.widen::<V>(1, values, pitch) };
            values.chunks_exact_mut(pitch).for_each(|row| row[a.dims[1]..].fill(0.0));
            let a = Rows { octets: values.as_chunks().0, pitch: pitch / OCTET, count };
            for column in (0..b.dims[0]).step_by(BAND) {
                let scale = has_scales.then_some(|row: usize, panel: usize| {
                    let along = first / DEPTH + panel;
                    // SAFETY: the caller's.
                    unsafe {
                        block.a_scale(problem, row.min(rows - 1), along)
                            * block.b_scale(problem, column, along)
                    }
                });
                let b = b.part([column, first], [BAND, STRETCH]);
                let totals = &mut self.totals
                    [column / STRIP * count * STRIP + column % STRIP * self.height..];
                // SAFETY: the caller's.
                with_decoder!(b.matrix.dtype, |decoder| unsafe {
                    match self.height {
                        1 => dots::add::<V, _, 1>(a, (b, decoder), scale, totals),
                        2 => dots::add::<V, _, 2>(a, (b, decoder), scale, totals),
                        _ => dots::add::<V, _, 4>(a, (b, decoder), scale, totals),
                    }
                });
            }
        }
    }

    /// A vector's lanes are rows of `b`.
    ///
    /// # Safety
    /// As for [`Self::compute`], with the block's rows of `a` and `b`.
    #[inline(always)]
    unsafe fn add_strips<V: Vector>(
        &mut self,
        problem: &Problem,
        block: Block,
        a: Panel,
        b: Panel,
    ) {
        let ([rows, k], mut a_scales) = (a.dims, [1.0; MAX_SIDE]);
        let values = aligned(&mut self.strip, DEPTH * STRIP);
        for (along, first) in (0..k).step_by(DEPTH).enumerate() {
            // SAFETY: the caller's.
            let (a, a_steps) = unsafe { load::<V>(a.part([0, first], [rows, DEPTH]), &mut self.a) };
            for (row, scale) in a_scales[..rows].iter_mut().enumerate() {
                // SAFETY: the caller's.
                *scale = unsafe { block.a_scale(problem, row, along) };
            }
            for (strip, totals) in self.totals.chunks_exact_mut(rows * STRIP).enumerate() {
                let b = b.part([strip * STRIP, first], [STRIP, DEPTH]);
                // SAFETY: the caller's, and the strip has one block scale.
                let b_scale = unsafe {
                    b.widen::<V>(0, values, STRIP);
                    block.b_scale(problem, strip * STRIP, along)
                };
                let (mut row, strip) = (0, &values.as_chunks().0[..b.dims[1]]);
                while row < rows {
                    let a = (&a[row * a_steps[0]..], a_steps);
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

/// So many of `values`, from the start of a cache line.
#[inline(always)]
fn aligned(values: &mut Vec<f32>, len: usize) -> &mut [f32] {
    values.resize(values.len().max(len + LINE / 4), 0.0);
    let skipped = values.as_ptr().addr().wrapping_neg() % LINE / 4;
    &mut values[skipped..][..len]
}

/// Widens `panel` into `values`, and gives them with the steps between its rows and along K.
#[inline(always)]
unsafe fn load<V: Vector>(panel: Panel, values: &mut Vec<f32>) -> (&[f32], [usize; 2]) {
    let inner = panel.inner_axis();
    let pitch = panel.dims[inner] + LINE_GAP;
    let values = aligned(values, panel.dims[1 - inner] * pitch);
    // SAFETY: as the caller promises.
    unsafe { panel.widen::<V>(inner, values, pitch) };
    (values, if inner == 1 { [pitch, 1] } else { [1, pitch] })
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
    for mut along in 0..OCTET {
        let mut sums = [V::splat(0.0); MOST_ROWS];
        while let Some(&b) = strip.get(along) {
            let b = V::from_f32(b);
            for (row, sum) in sums[..rows].iter_mut().enumerate() {
                // SAFETY: the length was checked.
                let a = unsafe { *a.get_unchecked(row * steps[0] + along * steps[1]) };
                *sum = b.mul_add(V::splat(a), *sum);
            }
            along += OCTET;
        }
        for (total, sum) in totals[..rows].iter_mut().zip(sums) {
            *total = *total + sum;
        }
    }
    totals
}
