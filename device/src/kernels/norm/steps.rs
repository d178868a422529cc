//! A norm's tensors as its switches type them, and the steps that its two forms share.

use core::intrinsics::fmaf32;

use super::{Args, Instance, Traits};
use crate::format::DataType;
use crate::scale::Scaler;
use crate::tile::expert::{Any, Coding, Division, Part, Powers, Request, Scales, Wrapper};
use crate::tile::*;

/// As `optional!`, with no test for a tensor that the instance always has.
macro_rules! given {
    ($args:ident.$tensor:ident, $present:ident, $wide:ident) => {{
        // SAFETY: the host sets each of these switches from its tensor.
        $args.$tensor = unsafe { $args.$tensor.sure_if(I.variant.on.contains(Traits::$present), has!($args, $wide)) };
        optional!($args.$tensor, $present, $wide)
    }};
}

/// A launch of instance `I`. Each field is as in its [`Args`].
#[derive(Clone, Copy)]
pub(super) struct Norm<T: Float, const I: Instance> {
    pub(super) traits: Traits,
    pub(super) x: Rows<T>,
    pub(super) y: Any<RowsMut<T>>,
    pub(super) residual: Rows<T>,
    pub(super) residual_out: RowsMut<T>,
    pub(super) weight: Columns<T>,
    pub(super) bias: Columns<T>,
    pub(super) smooth_scale: Columns<T>,
    x_bias: Columns<T>,
    scales: Scales,
    statistics: [Any<PerRowMut<f32>>; 2],
    eps: f32,
    weight_offset: f32,
    quant_max: f32,
}

impl<T: Float, const I: Instance> Norm<T, I> {
    /// Whether an f32 term can bring the sum any magnitude, and a NaN with any payload.
    const SUMS_F32: bool = I.variant.allows_any(Traits::WIDE_X_BIAS.with(Traits::WIDE_RESIDUAL));

    /// Whether its tensors with an element for each column take more registers than a weight and a bias.
    pub(super) const HAS_WIDE_COLUMNS: bool = I.variant.allows(Traits::WIDE_WEIGHT) || I.variant.on.contains(Traits::SMOOTH);

    /// Whether it always has a 16-bit weight and bias, and stores what they make.
    pub(super) const IS_PLAIN: bool =
        T::BITS == 16 && I.variant.on.contains(Traits::BIAS) && !Self::HAS_WIDE_COLUMNS && !I.variant.allows(Traits::QUANT);

    pub(super) fn new<S: Shape>(row: &Row<S>, mut args: Args<T>) -> Self {
        args.traits = Traits(row.anew(args.traits.0));
        let Args { traits, x, y, scales, statistics, eps, weight_offset, quant_max, .. } = args;
        let is_aligned = S::RAGGED && !allows!(LOOSE_COLUMNS);
        Self {
            traits,
            x,
            // SAFETY: the host always gives `y`, which has the type of x unless it is quantised.
            y: unsafe { y.sure_if(!allows!(QUANT), false) }.any_nan_if(const { I.variant.allows_any(Traits::WIDE) }),
            residual: given!(args.residual, ADD, WIDE_RESIDUAL),
            residual_out: given!(args.residual_out, STORE_SUM, WIDE_RESIDUAL).any_nan_if(Self::SUMS_F32),
            weight: given!(args.weight, WEIGHT, WIDE_WEIGHT).aligned_if(is_aligned),
            bias: given!(args.bias, BIAS, WIDE_BIAS).aligned_if(is_aligned),
            smooth_scale: given!(args.smooth_scale, SMOOTH, WIDE_SMOOTH).aligned_if(is_aligned),
            x_bias: given!(args.x_bias, X_BIAS, WIDE_X_BIAS).aligned_if(is_aligned),
            scales,
            statistics,
            eps,
            weight_offset,
            quant_max,
        }
    }

    /// One `part` of `s`, which this stores too if it `stores`.
    pub(super) fn sum<S: Shape>(self, part: &mut Part<S>, x: Request<S, T>, residual: Request<S, T>, stores: bool) -> Values<S::Part> {
        let mut sum = part.of(x).values();
        if has!(self, X_BIAS) {
            sum += part.request(self.x_bias).values();
        }
        if has!(self, ADD) {
            sum += part.of(residual).values();
        }
        if stores && has!(self, STORE_SUM) {
            part.store_unfenced(self.residual_out, sum);
        }
        if has!(self, ROUND_SUM) { self.rounded(sum) } else { sum }
    }

    /// The mean of `s`, and its inverse deviation.
    pub(super) fn statistics<S: Shape>(self, row: &mut Row<S>, s: Values<S>) -> [f32; 2] {
        if has!(self, GIVEN_STATS) {
            return unrolled!(at in 2 => row.load_once(self.statistics[at].get().readable()));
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

    pub(super) fn inverse_deviation(self, mean: f32, variance: f32) -> f32 {
        // A row that is too large to measure becomes NaN, as infinity times zero does. Layernorm of
        // f16 alone overflows nowhere, and makes NaN of an infinity by itself.
        let mut square = variance + self.eps;
        if const { I.variant.on.contains(Traits::RMS) } {
            square = fmaf32(square, 0.0, square);
        } else if const { !matches!(I.dtype, DataType::F16) || Self::SUMS_F32 } {
            square = fmaf32(fmaf32(mean, mean, square), 0.0, square);
        }
        self.division().inverse_root(square)
    }

    /// From this thread's squares and peak, the row's inverse deviation and its peak.
    pub(super) fn measure<S: Shape>(self, row: &mut Row<S>, squares: Powers, peak: u32) -> [f32; 2] {
        let (squares, peak) = row.squares_and_peak(squares, peak);
        let inv_std = self.inverse_deviation(0.0, self.division().divide(squares, row.width() as f32));
        self.save(row, [0.0, inv_std]);
        [inv_std, f32::from_bits(peak)]
    }

    pub(super) fn save<S: Shape>(self, row: &mut Row<S>, statistics: [f32; 2]) {
        if has!(self, SAVE_STATS) {
            unrolled!(at below 2 => row.store_once(self.statistics[at].get(), statistics[at]));
        }
    }

    /// The weight, with its offset.
    pub(super) fn factor<S: Shape>(self, weight: Request<S, T>) -> Values<S> {
        let mut weight = weight.values();
        if has!(self, OFFSET) {
            weight += self.weight_offset;
        }
        weight
    }

    /// `values` rounded to x's type.
    pub(super) fn rounded<S: Shape>(self, values: Values<S>) -> Values<S> {
        values.rounded_with::<T>(Self::SUMS_F32)
    }

    /// Whether nothing can be quantised until the whole row's largest magnitude is known.
    pub(super) fn scales_by_row(self) -> bool {
        has!(self, QUANT) && !has!(self, STATIC_SCALE) && !has!(self, GROUP_SCALES)
    }

    /// Stores the codes of `v`, whose `peak` may be known.
    pub(super) fn quantise<S: Shape>(self, row: &mut Row<S>, v: Values<S>, peak: Option<u32>) -> Pass {
        let scaler = if has!(self, POWER_SCALES) { self.scales.scaler.known_power() } else { Scaler::F32 };
        let scales = self.scales.known(scaler, has!(self, GROUP_SCALES), self.scales.group());
        let mut scaling = Scaling::to(scales);
        (scaling.is_given, scaling.peak) = (has!(self, STATIC_SCALE), peak);
        if scaling.is_given {
            scaling.given = row.load_scale(scales);
        }
        let coding = Coding {
            is_fp4: has!(self, FP4),
            is_fp8: has!(self, FP8),
            is_e5m2: has!(self, E5M2),
            is_foreign: has!(self, FOREIGN_FP8),
            max: self.quant_max,
            is_full: false,
            division: self.division(),
        };
        row.quantise_with(self.y.codes(coding.is_fp4), v, scaling, coding)
    }

    /// The same for what lacks only its inverse deviation. Rounding keeps the order of magnitudes.
    pub(super) fn quantise_weighed<S: Shape>(self, row: &mut Row<S>, weighed: Values<S>, [inv_std, peak]: [f32; 2]) -> Pass {
        self.quantise(row, weighed * inv_std, Some((peak * inv_std).abs().to_bits()))
    }

    fn division(self) -> Division {
        Division { is_fast: has!(self, FAST_FDIV) }
    }
}
