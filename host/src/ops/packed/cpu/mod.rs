//! The product on the CPU.
//!
//! A step is one of [`sums`](crate::cpu::product::sums)' panels, and is added up in that order. A scale for the whole
//! step multiplies its sum, and any other its codes, which is exact.

mod turned;

use ferrotile_device::matrix::Floats;
use ferrotile_device::packing::{self, STEP};

use self::turned::{Turned, Use};
use super::problem::Problem;
use crate::DataType;
use crate::cpu::product::panel::Panel;
use crate::cpu::product::sums::{
    DEPTH, LINE_GAP, STRIP, Sums, Wide, add_scaled, add_strip, aligned, load,
};
use crate::cpu::product::{Block, Factors, Frame, multiply};
use crate::cpu::simd::Vector;
use crate::cpu::span::{Float, Span, pointer};
use crate::plan::Progress;
use crate::runtime::tensor::{Operand, Strided};

/// Computes the blocks that belong to `step`.
///
/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(super) unsafe fn run(problem: &Problem, step: u64) -> Progress {
    let &Problem { m, packing, groups, weights, bias, ends, c, residual, .. } = problem;
    let Floats { start: Some(c), stride: c_stride, .. } = c else { return Progress::Done };
    let factors = weights.advanced(packing.coding.factors_start(packing.units()));
    let factors = Operand { dtype: DataType::F32, ..factors };
    let frame = Frame {
        m: m.into(),
        n: packing.n.into(),
        k: packing.k,
        groups,
        ends,
        rows_adjoin: true,
        a_scale: None,
        b_scale: Some(Strided { operand: factors, strides: [packing.bytes() as u64, 4, 0] }),
        bias: bias.map(|operand| {
            let size = u64::from(operand.dtype.bits() / 8);
            Strided { operand, strides: [u64::from(packing.n) * size, size, 0] }
        }),
        residual: residual
            .start
            .map(|operand| Strided { operand, strides: [0, residual.stride, 0] }),
        c,
        c_stride,
    };
    // SAFETY: the caller's.
    unsafe { multiply(&frame, problem, step) }
}

impl Factors for Problem {
    #[inline(always)]
    unsafe fn sum<V: Vector>(&self, block: Block, sums: &mut Sums) {
        sums.start(block.size, 1);
        let Block { corner: [top, left], size: [rows, _], group } = block;
        let matrix = self.weights.advanced(u64::from(group) * self.packing.bytes() as u64);
        let (coding, units) = (self.packing.coding, self.packing.units());
        let unit = |strip: u32, step| {
            pointer(matrix, coding.unit_start(units, [strip.min(units[0] - 1), step])).cast_const()
        };
        let values = aligned(&mut sums.strip, DEPTH * STRIP).as_chunks_mut().0;
        let values = &mut values.as_chunks_mut().0[0];
        let mut turned = Turned::new();
        for step in 0..units[1] {
            let depth = STEP.min(self.packing.k - step * STEP) as usize;
            // SAFETY: the caller's.
            let a =
                unsafe { self.panel::<V>([top, (step * STEP).into()], [rows, depth], &mut sums.a) };
            let only_row = a.0.first_chunk().filter(|_| rows == 1 && depth == DEPTH);
            let strips = (left as u32 / packing::STRIP..).step_by(2);
            for (strip, totals) in strips.zip(sums.totals.chunks_exact_mut(rows * STRIP)) {
                let (pair, mut sum) = ([unit(strip, step), unit(strip + 1, step)], V::splat(0.0));
                let to = match only_row {
                    Some(row) => Use::Dot(row, &mut sum),
                    None => Use::Strip(values),
                };
                // SAFETY: the matrix has both units.
                let scales =
                    unsafe { turned.decode(coding, pair, unit(strip, step + 1), to) }.to_f32();
                let scale = |lane: usize| scales[lane].into();
                match only_row {
                    Some(_) => add_scaled(sum, scale, &mut totals.as_chunks_mut().0[0]),
                    None => add_strip::<V>(a, &values[..depth], |_, lane| scale(lane), totals),
                }
            }
        }
    }
}

impl Problem {
    /// Widens part of `a`, in the order of the codes. One row's elements adjoin.
    ///
    /// # Safety
    /// It lies inside `a`, and the inputs are readable.
    #[inline(always)]
    unsafe fn panel<'a, V: Vector>(
        &self,
        [top, first]: [u64; 2],
        dims: [usize; 2],
        values: &'a mut Vec<f32>,
    ) -> Wide<'a> {
        let (strides, pitch) = (self.a_strides, dims[1] + LINE_GAP);
        let Some(order) = self.order else {
            let matrix = self.a.advanced(top * strides[0] + first * strides[1]);
            // SAFETY: the caller's.
            return unsafe { load::<V>(Panel { matrix, strides, dims }, values) };
        };
        let values = aligned(values, dims[0] * pitch);
        for (row, values) in (top..).zip(values.chunks_exact_mut(pitch)) {
            // This is a NaN in both types.
            let mut codes = [0x7fff_u16; DEPTH];
            // SAFETY: the caller's, and each index is checked.
            unsafe {
                for (column, code) in (first..).zip(&mut codes[..dims[1]]) {
                    let index = pointer(order, 4 * column).cast::<u32>().read();
                    if index < self.packing.k {
                        let at = row * strides[0] + u64::from(index) * strides[1];
                        *code = pointer(self.a, at).cast::<u16>().read();
                    }
                }
                let codes =
                    Span { start: codes.as_mut_ptr().cast(), float: Float::of(self.a.dtype) };
                codes.widen::<V>(&mut values[..dims[1]]);
            }
        }
        (values, [pitch, 1])
    }
}
