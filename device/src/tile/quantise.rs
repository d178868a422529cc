//! Quantising a row: its peaks, their scales, and then its codes.

use core::simd::u32x4;

use super::codes::{Coding, fp4_codes, quotients};
use super::exchange::within_wave;
use super::vector::{self, Vector};
use super::{Code, Pass, Row, RowsMut, Scaling, Shape, Values};
use crate::arch::{self, Reuse};
use crate::geometry::MAX_GROUP;
use crate::scale::Scaler;

/// A scale as it is stored, and its value. Unless it `divides`, `factor` is its reciprocal.
#[derive(Clone, Copy)]
struct Divisor {
    code: u32,
    scale: f32,
    factor: f32,
}

/// Whether values are divided by a scale, or else multiplied by its reciprocal.
#[inline(always)]
fn divides(scaler: Scaler, coding: Coding) -> bool {
    !scaler.is_power() && (!coding.division.is_fast || scaler != Scaler::F32)
}

impl Divisor {
    #[inline(always)]
    fn of_code(code: u32, scaler: Scaler) -> Self {
        let scale = scaler.value(code);
        Self { code, scale, factor: Scaler::inverse_power(code) }
    }

    #[inline(always)]
    fn of_peak(peak: u32, scaler: Scaler, coding: Coding) -> Self {
        if scaler.is_power() || divides(scaler, coding) {
            return Self::of_code(scaler.code(peak, coding.max), scaler);
        }
        let [scale, factor] = coding.fast_scale(peak);
        Self { code: scale.to_bits(), scale, factor }
    }

    /// `values` over the scale, within ±Q. With a NaN scale that was computed, they are anything.
    #[inline(always)]
    fn apply<S: Shape>(self, values: Vector, scaling: Scaling, coding: Coding) -> Vector {
        let scaler = scaling.scales.scaler;
        let (scaled, estimate) = if divides(scaler, coding) {
            quotients::<S>(values, self.scale).into()
        } else if scaler.is_power() || !scaling.is_given {
            [vector::times::<S>(values, self.factor); 2].into()
        } else {
            // It may be any number, and the hardware's reciprocal flushes denormals.
            [vector::times::<S>(values, 1.0 / self.scale); 2].into()
        };
        if scaling.is_given {
            let best =
                unrolled!(at in 8 => if scaled[at].is_nan() { estimate[at] } else { scaled[at] });
            coding.limited::<S>(best, estimate)
        } else if !coding.saturates() && (scaler.is_power() || divides(scaler, coding)) {
            vector::map::<S>(scaled, move |value| arch::limited(value, coding.max))
        } else {
            scaled
        }
    }
}

impl<S: Shape> Row<S> {
    /// Stores the code that is nearest to each of `values / scale`, as the row of `tensor`.
    ///
    /// A float scale that is computed is the largest magnitude over `T`'s largest value, and at least
    /// the least normal number. It is NaN where there is a NaN or an infinity. Codes saturate.
    #[inline(always)]
    pub fn quantise<T: Code>(
        &mut self,
        tensor: RowsMut<T>,
        values: Values<S>,
        scaling: impl Into<Scaling>,
    ) -> Pass {
        let mut scaling: Scaling = scaling.into();
        (scaling.scales, self.has_stored) = (scaling.scales_for::<T>(), true);
        self.quantise_with(tensor, values, scaling, const { Coding::of::<T>() })
    }

    /// As [`Self::quantise`], for a `tensor` of any type that `coding` names.
    #[inline(always)]
    pub(crate) fn quantise_with<T: Code>(
        &mut self,
        RowsMut(view): RowsMut<T>,
        values: Values<S>,
        scaling: Scaling,
        coding: Coding,
    ) -> Pass {
        let (scales, scaler) = (scaling.scales, scaling.scales.scaler);
        let mut of_row = Divisor { code: 0, scale: 0.0, factor: 0.0 };
        if !scaling.is_given && !scales.is_grouped {
            let peak = match scaling.peak {
                Some(peak) => peak,
                None => self.peak(values, scaling.sharers),
            };
            self.proceed(())?;
            of_row = Divisor::of_peak(peak, scaler, coding);
            if self.is_storing() && self.stream.start == 0 {
                self.store_scale(scales, 0, scaling.sharers > 0, of_row.code);
            }
        }
        if !self.is_storing() {
            return Ok(());
        }
        let line = self.line(view, Reuse::Once);
        // All the exchanges come first, so that they wait together.
        let mut peaks = [0; 8];
        if !scaling.is_given && scales.is_grouped {
            let lanes = scales.group.min(MAX_GROUP) / S::LEN as u32;
            unrolled!(j below S::VECTORS => {
                peaks[j] = within_wave(self.tile.max_magnitude(j, values.vector(j)), lanes, u32::max);
            });
        }
        unrolled!(j below S::VECTORS => {
            let (mut divisor, vector) = (of_row, values.vector(j));
            if scaling.is_given {
                divisor = Divisor::of_code(scaling.given[j], scaler);
            } else if scales.is_grouped {
                divisor = Divisor::of_peak(peaks[j], scaler, coding);
                self.store_scale(scales, j, false, divisor.code);
            }
            if view.is_present || !scaling.may_lack_codes {
                let (scaled, is_nan) = (divisor.apply::<S>(vector, scaling, coding), divisor.scale.is_nan());
                let or_nans = move |codes: u32x4| if is_nan { u32x4::splat(coding.nans()) } else { codes };
                if coding.is_fp4 {
                    line.store(j, 4, [or_nans(fp4_codes::<S>(scaled)[0]); 2]);
                } else {
                    line.store(j, 8, [or_nans(coding.codes::<S>(scaled)[0]); 2]);
                }
            }
        });
        Ok(())
    }

    /// The bits of the largest magnitude among the `values` that this thread holds.
    #[inline(always)]
    pub(crate) fn own_peak(&self, values: Values<S>) -> u32 {
        let mut max = 0;
        unrolled!(j below S::VECTORS => max = self.tile.max_magnitude(j, values.vector(j)).max(max));
        max
    }

    /// The bits of the largest magnitude in the row's `values`, or in all that `sharers` hold.
    #[inline(always)]
    fn peak(&mut self, values: Values<S>, sharers: u32) -> u32 {
        if self.is_known() {
            return self.recall();
        }
        let lanes = self.geometry.lanes;
        self.geometry.lanes = lanes.max(sharers);
        let peak = self.merge_threads(self.own_peak(values), u32::max);
        self.geometry.lanes = lanes;
        peak
    }
}
