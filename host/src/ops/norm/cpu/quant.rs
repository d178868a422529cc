//! Scales a row's outputs and encodes them as s8, fp8 or fp4.

use super::row::Row;
use super::statistics::Statistics;
use crate::cpu::codes::{peak, write_code};
use crate::cpu::simd::{LANES, Vector};
use crate::cpu::span::{for_each_vector, pointer};
use crate::ops::norm::{Offsets, Problem, Quant, Scaling};
use crate::runtime::tensor::bytes;

/// The outputs that are kept at once: a multiple of every group. A longer row with one scale is
/// computed twice.
const KEPT: usize = 8192;

pub(super) struct Quantiser<'a> {
    problem: &'a Problem,
    quant: Quant,
    static_scale: f32,
    outputs: Vec<[f32; LANES]>,
}

impl<'a> Quantiser<'a> {
    /// # Safety
    /// A static scale is live.
    #[inline(always)]
    pub(super) unsafe fn new(problem: &'a Problem, quant: Quant) -> Self {
        let static_scale = match quant.scaling {
            // SAFETY: the caller's.
            Scaling::Static => unsafe { pointer(quant.scale, 0).cast::<f32>().read() },
            _ => f32::NAN,
        };
        let outputs = vec![[0.0; LANES]; KEPT.min(problem.width as usize).div_ceil(LANES)];
        Self { problem, quant, static_scale, outputs }
    }

    /// # Safety
    /// `row` is the problem's row at `offsets`, whose scales are held exclusively.
    #[inline(always)]
    pub(super) unsafe fn write<V: Vector>(&mut self, row: &Row, of: Statistics, offsets: Offsets) {
        let Quant { coding, scaling, scale: scales } = self.quant;
        let group = if let Scaling::PerGroup(group) = scaling { group as usize } else { KEPT };
        let first_scale = offsets.row * u64::from(self.problem.scales_per_row());
        let y = pointer(self.problem.y, offsets.y);

        // A row too long to keep is first read only for its largest magnitude.
        let mut largest = 0;
        let searches = usize::from(scaling == Scaling::PerRow && row.width > KEPT);
        for last in (0..=searches).map(|reading| reading == searches) {
            for start in (0..row.width).step_by(KEPT) {
                let end = row.width.min(start + KEPT);
                for_each_vector(
                    start,
                    end,
                    #[inline(always)]
                    |at| {
                        // SAFETY: the columns are within the row.
                        let output = unsafe { row.output(at, of, row.affine::<V>(at), last) };
                        self.outputs[(at.start - start) / LANES] = output.to_f32();
                    },
                );
                let outputs = &self.outputs.as_flattened()[..end - start];
                if scaling == Scaling::PerRow && (!last || searches == 0) {
                    largest = largest.max(peak(outputs));
                }
                if !last {
                    continue;
                }
                for (index, outputs) in (start / group..).zip(outputs.chunks(group)) {
                    let mut scale = self.static_scale;
                    if scaling != Scaling::Static {
                        let (slot, peak) = if scaling == Scaling::PerRow {
                            (0, largest)
                        } else {
                            (index, peak(outputs))
                        };
                        let (code, size) =
                            (coding.scaler.code(peak, coding.max), coding.scaler.bytes());
                        let to = pointer(scales, u64::from(size) * (first_scale + slot as u64));
                        // SAFETY: the slot is one of the row's.
                        unsafe { write_code(to, size, code) };
                        scale = coding.scaler.value(code);
                    }
                    let skipped = bytes((index * group) as u64, coding.dtype) as usize;
                    // SAFETY: the columns are within the row, and a quantised y is no input.
                    unsafe { coding.encode(outputs, scale, y.add(skipped)) };
                }
            }
        }
    }
}
