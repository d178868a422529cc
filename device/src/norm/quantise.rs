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

/// More than the four roundings between a peak and its scaled value can add.
const FOUR_ULPS_LESS: f32 = 1.0 - 4.0 * f32::EPSILON;

/// The most columns in a group.
const MAX_GROUP: u32 = 128;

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

    /// The bits of the row's largest magnitude, whose scale it stores. Every thread of the
    /// workgroup calls this once, with its own largest magnitude.
    #[inline(always)]
    pub(super) fn row_peak(&self, magnitude: u32) -> u32 {
        let magnitude = within_wave(magnitude, self.args.lanes, u32::max);
        // SAFETY: nothing else uses round 1.
        let peak = unsafe { across_waves(magnitude, self.args.lanes, 1, u32::max) };
        self.store_for_row(self.args.scale, self.scale_for(peak));
        peak
    }

    /// NaN for infinity or NaN, and otherwise large enough to have a reciprocal.
    #[inline(always)]
    fn scale_for(&self, magnitude: u32) -> f32 {
        let scale = self.divide(f32::from_bits(magnitude), self.args.quant_max);
        if magnitude < f32::INFINITY.to_bits() { scale.max(f32::MIN_POSITIVE) } else { f32::NAN }
    }

    /// The scale for a peak, and the factor that stands in for dividing by it.
    #[inline(always)]
    fn dynamic_scale(&self, peak: u32) -> [f32; 2] {
        let scale = self.scale_for(peak);
        let factor = arch::recip(scale);
        // Rounding may carry the peak just past Q, where AMD's guide allows fp8 to become NaN.
        let overshoots = f32::from_bits(peak) * factor > self.args.quant_max;
        [scale, if overshoots { factor * FOUR_ULPS_LESS } else { factor }]
    }

    /// Quantises and stores `v`. `row_peak` matters only if the thread [`Self::scales_by_row`].
    #[inline(always)]
    pub(super) fn store_quantised(&self, v: &[Vector<E>; V], row_peak: u32) {
        let (y, is_static) = (self.y(), has!(self, STATIC_SCALE));
        let row = if is_static {
            // It may be any number, and the hardware's reciprocal flushes denormals.
            let scale = self.static_scale();
            [scale, 1.0 / scale]
        } else {
            self.dynamic_scale(row_peak)
        };
        unrolled!(j in V => {
            let [mut scale, mut factor] = row;
            if has!(self, GROUP_SCALES) {
                let lanes = self.args.group.min(MAX_GROUP) / E as u32;
                let peak = within_wave(self.tile.max_magnitude(j, v[j]), lanes, u32::max);
                [scale, factor] = self.dynamic_scale(peak);
                self.store_group_scale(j, scale);
            }
            let is_fast = has!(self, FAST_FDIV);
            let scaled = if is_fast { v[j] * Vector::splat(factor) } else { v[j] / Vector::splat(scale) };
            let scaled = if is_static || !is_fast { self.clamped(scaled) } else { scaled };
            y.store::<1>(j, self.codes(scaled, scale));
        });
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
