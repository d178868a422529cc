//! The norm, step by step.
//!
//! ```text
//! s = x + x_bias + residual                              residual_out = s
//! n = (s - mean) * inv_std
//! v = (n * (weight + offset) + bias) * smooth_scale
//! y = v, or nearest(v / scale)
//! ```

use core::intrinsics::fmaf32;

use super::tensors::Norm;
use super::{Instance, Traits};
use crate::format::DataType;
use crate::tile::expert::{Powers, Request, TARGET, keep_order};
use crate::tile::{Float, Pass, PerRow, Row, Shape, Values};

impl<T: Float, const I: Instance> Norm<T, I> {
    /// The kernel.
    #[inline(always)]
    pub(super) fn normalise<S: Shape>(self, row: &mut Row<S>) -> Pass {
        let (x, residual) = (row.request(self.x()), row.request(self.residual()));
        let is_early = const {
            let fits = S::VECTORS <= 4 && !I.variant.allows(Traits::WIDE_WEIGHT);
            let waits_later = S::STREAMS || I.variant.on.contains(Traits::SMOOTH);
            TARGET.spec().early_columns && fits && !waits_later
        };
        let early = if is_early {
            Some([row.request(self.weight()), row.request(self.bias())])
        } else {
            None
        };
        keep_order();

        let mut s = Values::splat(0.0);
        unrolled!(j below S::VECTORS => {
            s.set_part(j, self.sum(&mut row.part(j), x.part(j), residual.part(j), !S::STREAMS));
        });
        let [mean, inv_std] = self.statistics(row, s);
        row.proceed(())?;
        row.foresee(self.scales_by_row().into());
        if S::STREAMS && has!(self, STORE_SUM) {
            unrolled!(j below S::VECTORS => row.part(j).store_unfenced(self.residual_out(), s.part(j)));
        }
        self.save(row, [mean, inv_std]);

        // A part that is stored at once frees its registers, but holds back the loads after it.
        let (mut v, stores_parts) = (s, const { TARGET.spec().early_columns });
        unrolled!(j below S::VECTORS => {
            let mut part = row.part(j);
            let columns = match early {
                Some([weight, bias]) => [weight.part(j), bias.part(j)],
                None => [part.request(self.weight()), part.request(self.bias())],
            };
            v.set_part(j, self.affine(&part, s.part(j), [mean, inv_std], columns));
            if stores_parts && !has!(self, QUANT) {
                part.store_unfenced(self.y::<T>(), v.part(j));
            }
        });
        if has!(self, QUANT) {
            return row.quantise_with(self.y::<i8>(), v, self.scaling(), self.coding());
        }
        if !stores_parts {
            row.store_unfenced(self.y::<T>(), v);
        }
        Ok(())
    }

    /// The kernel where `WEIGHT_FIRST` is always on. It has one reduction, and the same bits.
    #[inline(always)]
    pub(super) fn weigh_and_quantise<S: Shape>(self, row: &mut Row<S>) -> Pass {
        let (x, residual) = (row.request(self.x()), row.request(self.residual()));
        let early = if const { TARGET.spec().early_columns || S::VECTORS <= 2 } {
            Some(row.request(self.weight()))
        } else {
            None
        };
        keep_order();
        row.foresee(1);

        let (mut weighed, mut squares, mut peak) = (Values::splat(0.0), Powers::NONE, 0);
        // A streamed row's last pass quantises each part at once, which saves it from spilling.
        let known = (S::STREAMS && row.is_storing()).then(
            #[inline(always)]
            || self.measure(row, squares, peak),
        );
        unrolled!(j below S::VECTORS => {
            let mut part = row.part(j);
            let weight = match early {
                Some(weight) => weight.part(j),
                None => part.request(self.weight()),
            };
            let s = self.sum(&mut part, x.part(j), residual.part(j), true);
            let v = (s * self.factor(weight)).computed();
            if let Some(measures) = known {
                _ = self.quantise(&mut part, v, measures);
            } else {
                squares = squares.and(s);
                if S::STREAMS {
                    peak = part.own_peak(v).max(peak);
                }
            }
            weighed.set_part(j, v);
        });
        if known.is_some() {
            return Ok(());
        }
        if !S::STREAMS && self.scales_by_row() {
            peak = row.own_peak(weighed);
        }
        let measures = self.measure(row, squares, peak);
        if S::STREAMS { row.proceed(()) } else { self.quantise(row, weighed, measures) }
    }

    /// From this thread's squares and peak, the row's inverse deviation and its peak.
    #[inline(always)]
    fn measure<S: Shape>(self, row: &mut Row<S>, squares: Powers, peak: u32) -> [f32; 2] {
        let (squares, peak) = row.squares_and_peak(squares, peak);
        let inv_std =
            self.inverse_deviation(0.0, self.division().divide(squares, row.width() as f32));
        self.save(row, [0.0, inv_std]);
        [inv_std, f32::from_bits(peak)]
    }

    #[inline(always)]
    fn quantise<S: Shape>(
        self,
        row: &mut Row<S>,
        weighed: Values<S>,
        [inv_std, peak]: [f32; 2],
    ) -> Pass {
        // Rounding keeps the order of magnitudes.
        let mut scaling = self.scaling();
        scaling.peak = Some((peak * inv_std).abs().to_bits());
        row.quantise_with(self.y::<i8>(), weighed * inv_std, scaling, self.coding())
    }

    #[inline(always)]
    fn save<S: Shape>(self, row: &mut Row<S>, [mean, inv_std]: [f32; 2]) {
        if has!(self, SAVE_STATS) {
            row.store_once(self.statistic(self.args.mean), mean);
            row.store_once(self.statistic(self.args.inv_std), inv_std);
        }
    }

    /// The weight, with its offset.
    #[inline(always)]
    fn factor<S: Shape>(self, weight: Request<S, T>) -> Values<S> {
        let mut weight = weight.values();
        if has!(self, OFFSET) {
            weight += self.args.weight_offset;
        }
        weight
    }

    /// `s`, which this stores too if it `stores`.
    #[inline(always)]
    fn sum<S: Shape>(
        self,
        row: &mut Row<S>,
        x: Request<S, T>,
        residual: Request<S, T>,
        stores: bool,
    ) -> Values<S> {
        let mut sum = x.values();
        if has!(self, X_BIAS) {
            sum += row.request(self.x_bias()).values();
        }
        if has!(self, ADD) {
            sum += residual.values();
        }
        if stores && has!(self, STORE_SUM) {
            row.store_unfenced(self.residual_out(), sum);
        }
        if has!(self, ROUND_SUM) { self.rounded(sum) } else { sum }.computed()
    }

    /// `v`, which every instance rounds to f16 in the same way.
    #[inline(always)]
    fn affine<S: Shape>(
        self,
        row: &Row<S>,
        s: Values<S>,
        [mean, inv_std]: [f32; 2],
        [weight, bias]: [Request<S, T>; 2],
    ) -> Values<S> {
        let smooth_scale = row.request(self.smooth_scale());
        let first = if has!(self, WEIGHT_FIRST) { 1.0 } else { inv_std };
        let mut n = if const { I.variant.on.contains(Traits::RMS) } { s } else { s - mean } * first;
        if has!(self, ROUND_NORMALISED) {
            n = self.rounded(n.fenced::<T>());
        }
        let weight = self.factor(weight);
        let bias = if has!(self, BIAS) { bias.values() } else { self.no_bias() };
        let mut v = n.mul_add_of::<T>(weight, bias, !has!(self, SMOOTH) && !has!(self, QUANT));
        if has!(self, SMOOTH) {
            let scale = smooth_scale.values();
            let is_narrowed = const { matches!(I.dtype, DataType::F16) } && !has!(self, QUANT);
            v = if is_narrowed {
                v.mul_add_of::<T>(scale, self.no_bias(), true)
            } else {
                v * scale
            };
        }
        if has!(self, WEIGHT_FIRST) {
            v *= inv_std;
        }
        v.computed()
    }

    /// The mean of `s`, and its inverse deviation.
    #[inline(always)]
    fn statistics<S: Shape>(self, row: &mut Row<S>, s: Values<S>) -> [f32; 2] {
        if has!(self, GIVEN_STATS) {
            let given = [self.args.mean, self.args.inv_std];
            return unrolled!(at in 2 => row.load_once(PerRow(self.statistic(given[at]).0)));
        }
        let (division, width) = (self.division(), row.width() as f32);
        // `max` would drop a NaN.
        let floored = |variance: f32| if variance < 0.0 { 0.0 } else { variance };
        let [mean, variance] = if has!(self, RMS) {
            [0.0, division.divide(row.squares(s), width)]
        } else if has!(self, WELFORD) {
            let are_narrow = const { S::LEN == 8 } && !has!(self, ADD) && !has!(self, X_BIAS);
            let whole = row.welford_with(s, division, are_narrow);
            [whole.mean, floored(division.divide(whole.m2, width))]
        } else {
            let [sum, squares] = row.powers(s);
            let mean = division.divide(sum, width);
            [mean, floored(division.divide(squares, width) - mean * mean)]
        };
        [mean, self.inverse_deviation(mean, variance)]
    }

    #[inline(always)]
    fn inverse_deviation(self, mean: f32, variance: f32) -> f32 {
        // A row that is too large to measure becomes NaN, as infinity times zero does. Layernorm of
        // f16 alone overflows nowhere, and makes NaN of an infinity by itself.
        let mut square = variance + self.args.eps;
        if const { I.variant.on.contains(Traits::RMS) } {
            square = fmaf32(square, 0.0, square);
        } else if const { !matches!(I.dtype, DataType::F16) || Self::SUMS_F32 } {
            square = fmaf32(fmaf32(mean, mean, square), 0.0, square);
        }
        self.division().inverse_root(square)
    }
}
