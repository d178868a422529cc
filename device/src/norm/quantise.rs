//! Scales, and the 8-bit codes of a normalised row.

use super::thread::Thread;
use super::{Instance, Traits};
use crate::arch::{self, TARGET};
use crate::format::Format;
use crate::reduce::{across_waves, within_wave};
use crate::target::Target;
use crate::vector::{self, Packed, Vector};

/// Adding 1.5 * 2^23 leaves a small number's nearest integer in the low bits.
const ROUND_TO_INTEGER: f32 = 12_582_912.0;

/// The e4m3 and e5m2 forms that the hardware lacks.
const FOREIGN: [Format; 2] = match TARGET {
    Target::Gfx942 => [Format::E4M3, Format::E5M2],
    Target::Sm90 => [Format::E4M3_FNUZ, Format::E5M2_FNUZ],
};

impl<const E: usize, const V: usize, const RAGGED: bool, const I: Instance>
    Thread<E, V, RAGGED, I>
{
    /// Whether nothing can be quantised until the whole row's largest magnitude is known.
    #[inline(always)]
    pub(super) fn scales_by_row(&self) -> bool {
        !has!(self, STATIC_SCALE) && !has!(self, GROUP_SCALES)
    }

    /// The bits of the largest magnitude that this thread holds.
    #[inline(always)]
    pub(super) fn max_magnitude(&self, v: &[Vector<E>; V]) -> u32 {
        let mut max = 0;
        unrolled!(j in V => max = self.tile.max_magnitude(j, v[j]).max(max));
        max
    }

    /// The row's scale, stored too. Every thread of the workgroup calls this once, with its own
    /// largest magnitude.
    #[inline(always)]
    pub(super) fn row_scale(&self, magnitude: u32) -> f32 {
        let magnitude = within_wave(magnitude, self.args.lanes, u32::max);
        // SAFETY: nothing else uses round 1.
        let scale =
            self.scale_for(unsafe { across_waves(magnitude, self.args.lanes, 1, u32::max) });
        self.store_for_row(self.args.scale, scale);
        scale
    }

    /// NaN for infinity or NaN, and otherwise large enough to have a reciprocal.
    #[inline(always)]
    fn scale_for(&self, magnitude: u32) -> f32 {
        let scale = self.divide(f32::from_bits(magnitude), self.args.quant_max);
        if magnitude < f32::INFINITY.to_bits() { scale.max(f32::MIN_POSITIVE) } else { f32::NAN }
    }

    /// Quantises and stores `v`. `row_scale` matters only if the thread [`Self::scales_by_row`].
    #[inline(always)]
    pub(super) fn store_quantised(&self, v: &[Vector<E>; V], row_scale: f32) {
        let is_static = has!(self, STATIC_SCALE);
        let row_scale = if is_static { self.static_scale() } else { row_scale };
        let y = self.y();
        unrolled!(j in V => {
            let (values, mut scale) = (v[j], row_scale);
            if has!(self, GROUP_SCALES) {
                let lanes = (self.args.group / E as u32).min(128 / E as u32);
                scale = self.scale_for(within_wave(self.tile.max_magnitude(j, values), lanes, u32::max));
                self.store_group_scale(j, scale);
            }
            let scaled = if has!(self, FAST_FDIV) {
                values * Vector::splat(self.reciprocal(scale))
            } else {
                values / Vector::splat(scale)
            };
            // A dynamic scale leaves nothing that rounds past Q.
            let scaled = if is_static { self.clamped(scaled) } else { scaled };
            y.store::<1>(j, self.codes(scaled, scale));
        });
    }

    /// Dynamic scales are normal numbers, but a static one can be any, and the hardware's
    /// reciprocal flushes denormals on the way in and out.
    #[inline(always)]
    fn reciprocal(&self, scale: f32) -> f32 {
        if has!(self, STATIC_SCALE) { 1.0 / scale } else { arch::recip(scale) }
    }

    /// Limits to ±Q. NaN stays NaN for fp8, and is 0 for s8.
    #[inline(always)]
    fn clamped(&self, scaled: Vector<E>) -> Vector<E> {
        let max = self.args.quant_max;
        let nan = if has!(self, FP8) { f32::NAN } else { 0.0 };
        let clamp = move |value: f32| if value.is_nan() { nan } else { value.max(-max).min(max) };
        Vector::from_array(unrolled!(index in E => clamp(scaled[index])))
    }

    #[inline(always)]
    fn codes(&self, scaled: Vector<E>, scale: f32) -> Packed {
        if has!(self, FOREIGN_FP8) {
            let format = if has!(self, E5M2) { FOREIGN[1] } else { FOREIGN[0] };
            let values = scaled.to_array();
            let codes =
                unrolled!(index in E => f32::from_bits(format.encode(values[index], true).into()));
            vector::pack_bytes(Vector::from_array(codes), |four| {
                arch::pack_low_bytes(four.map(f32::to_bits))
            })
        } else if has!(self, E5M2) {
            vector::pack_bytes(scaled, |four| arch::pack_fp8(four, true))
        } else if has!(self, FP8) {
            vector::pack_bytes(scaled, |four| arch::pack_fp8(four, false))
        } else {
            // A NaN's payload would be taken for a code, and a NaN here means a NaN scale.
            let keep = if scale.is_nan() { 0 } else { u32::MAX };
            let rounded = scaled + Vector::splat(ROUND_TO_INTEGER);
            vector::pack_bytes(rounded, move |four| {
                arch::pack_low_bytes(four.map(f32::to_bits)) & keep
            })
        }
    }
}
