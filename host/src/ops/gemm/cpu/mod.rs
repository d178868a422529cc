//! The matrix product on the host's processors.

mod dots;

use self::dots::{BAND, FEW_ROWS, Rows};
use super::Problem;
use crate::cpu::product::decode::{OCTET, with_decoder};
use crate::cpu::product::panel::Panel;
use crate::cpu::product::sums::{DEPTH, LINE_GAP, STRIP, Sums, add_strip, aligned, load};
use crate::cpu::product::{Block, Factors, Frame, MAX_SIDE, element, multiply};
use crate::cpu::simd::Vector;
use crate::plan::Progress;

/// How much of a row of `a` is widened at once for dot products.
const STRETCH: usize = 32 * DEPTH;

/// Computes the blocks that belong to `step`.
///
/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(crate) unsafe fn gemm(problem: &Problem, step: u64) -> Progress {
    let Problem { m, n, k, groups, ends, a_scale, b_scale, bias, residual, c, c_stride, .. } =
        *problem;
    let rows_adjoin = problem.b_strides[0] < problem.b_strides[1];
    let frame =
        Frame { m, n, k, groups, ends, rows_adjoin, a_scale, b_scale, bias, residual, c, c_stride };
    // SAFETY: the caller's.
    unsafe { multiply(&frame, problem, step) }
}

impl Factors for Problem {
    #[inline(always)]
    unsafe fn sum<V: Vector>(&self, block: Block, sums: &mut Sums) {
        let Block { corner: [top, left], size: [rows, columns], group } = block;
        let by_dots = rows <= FEW_ROWS && 8 * self.b_strides[1] == u64::from(self.b.dtype.bits());
        sums.start(block.size, if by_dots { dots::height(rows) } else { 1 });
        let (strides, k) = (self.a_strides, self.k as usize);
        let a = Panel { matrix: self.a.advanced(top * strides[0]), strides, dims: [rows, k] };
        let strides = self.b_strides;
        let matrix = self.b.advanced(u64::from(group) * self.b_group_stride + left * strides[0]);
        let b = Panel { matrix, strides, dims: [columns, k] };
        // SAFETY: the caller's.
        unsafe {
            match by_dots {
                true => self.add_dots::<V>(block, a, b, sums),
                false => self.add_strips::<V>(block, a, b, sums),
            }
        }
    }
}

impl Problem {
    /// The block scale of one of a block's rows, for a panel.
    ///
    /// # Safety
    /// Those exist, and the product's inputs are readable.
    #[inline(always)]
    unsafe fn a_block_scale(&self, block: Block, row: usize, panel: usize) -> f64 {
        // SAFETY: the caller's.
        unsafe { element(self.a_blocks, [0, block.corner[0] + row as u64, panel as u64], 1.0) }
    }

    /// The same for a column.
    #[inline(always)]
    unsafe fn b_block_scale(&self, block: Block, column: usize, panel: usize) -> f64 {
        let across = (block.corner[1] + column as u64) / DEPTH as u64;
        // SAFETY: the caller's.
        unsafe { element(self.b_blocks, [block.group.into(), across, panel as u64], 1.0) }
    }

    /// # Safety
    /// As for [`Factors::sum`], with the block's rows of `a` and `b`. `b`'s codes adjoin along K.
    #[inline(always)]
    unsafe fn add_dots<V: Vector>(&self, block: Block, a: Panel, b: Panel, sums: &mut Sums) {
        let ([rows, k], count) = (a.dims, sums.rows);
        let height = dots::height(rows);
        let has_scales = self.a_blocks.is_some() || self.b_blocks.is_some();
        for first in (0..k).step_by(STRETCH) {
            let a = a.part([0, first], [rows, STRETCH]);
            let pitch = a.dims[1].next_multiple_of(OCTET) + LINE_GAP;
            let values = aligned(&mut sums.a, count * pitch);
            // SAFETY: the caller's.
            unsafe { a.widen::<V>(1, values, pitch) };
            values.chunks_exact_mut(pitch).for_each(|row| row[a.dims[1]..].fill(0.0));
            let a = Rows { octets: values.as_chunks().0, pitch: pitch / OCTET, count };
            for column in (0..b.dims[0]).step_by(BAND) {
                let scale = has_scales.then_some(|row: usize, panel: usize| {
                    let along = first / DEPTH + panel;
                    // SAFETY: the caller's.
                    unsafe {
                        self.a_block_scale(block, row.min(rows - 1), along)
                            * self.b_block_scale(block, column, along)
                    }
                });
                let b = b.part([column, first], [BAND, STRETCH]);
                let totals =
                    &mut sums.totals[column / STRIP * count * STRIP + column % STRIP * height..];
                // SAFETY: the caller's.
                with_decoder!(b.matrix.dtype, |decoder| unsafe {
                    match height {
                        1 => dots::add::<V, _, 1>(a, (b, decoder), scale, totals),
                        2 => dots::add::<V, _, 2>(a, (b, decoder), scale, totals),
                        _ => dots::add::<V, _, 4>(a, (b, decoder), scale, totals),
                    }
                });
            }
        }
    }

    /// # Safety
    /// As for [`Factors::sum`], with the block's rows of `a` and `b`.
    #[inline(always)]
    unsafe fn add_strips<V: Vector>(&self, block: Block, a: Panel, b: Panel, sums: &mut Sums) {
        let ([rows, k], mut a_scales) = (a.dims, [1.0; MAX_SIDE]);
        let values = aligned(&mut sums.strip, DEPTH * STRIP);
        for (along, first) in (0..k).step_by(DEPTH).enumerate() {
            // SAFETY: the caller's.
            let a = unsafe { load::<V>(a.part([0, first], [rows, DEPTH]), &mut sums.a) };
            for (row, scale) in a_scales[..rows].iter_mut().enumerate() {
                // SAFETY: the caller's.
                *scale = unsafe { self.a_block_scale(block, row, along) };
            }
            for (strip, totals) in sums.totals.chunks_exact_mut(rows * STRIP).enumerate() {
                let b = b.part([strip * STRIP, first], [STRIP, DEPTH]);
                // SAFETY: the caller's, and the strip has one block scale.
                let b_scale = unsafe {
                    b.widen::<V>(0, values, STRIP);
                    self.b_block_scale(block, strip * STRIP, along)
                };
                let strip = &values.as_chunks().0[..b.dims[1]];
                add_strip::<V>(a, strip, |row, _| a_scales[row] * b_scale, totals);
            }
        }
    }
}
