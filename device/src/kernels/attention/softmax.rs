//! The arithmetic of softmax that every kernel shares, so that they all give the same bits.

use core::f32::consts::{LN_2, LOG2_E};
use core::hint::cold_path;
use core::intrinsics::fmaf32;

use super::Scaling;
use crate::activation::Arithmetic;
use crate::band::STEP;
use crate::format::DataType;
use crate::tile::expert::Hardware;
use crate::tile::{ByRow, Half, Sums, exp2, log};

/// A row's greatest weight starts at this power of two, which keeps small ones normal in f16.
const LIFT: f32 = 6.0;

/// Its weights are scaled down only once one would pass this power, which is seldom.
const CEILING: f32 = 14.0;

impl Scaling {
    /// The tanh of each of the `products`, squeezed, to 2^-18 of itself.
    pub(super) fn capped(self, products: Sums<STEP>) -> Sums<STEP> {
        cold_path();
        products.map(move |product| {
            let x = product * self.squeeze;
            let far = fmaf32(
                -2.0,
                Hardware::recip(exp2(product * (2.0 * LOG2_E * self.squeeze)) + 1.0),
                1.0,
            );
            if x.abs() < 0.0625 { fmaf32(x * x, x * (-1.0 / 3.0), x) } else { far }
        })
    }

    /// The weights of `scores` as multiples of 2^top, each row's `top`, which rises if it must, and whether any in this
    /// wave has.
    pub(super) fn weigh(self, scores: Sums<STEP>, mut top: ByRow) -> (Sums<STEP>, ByRow, bool) {
        let is_over = move |peak: f32, top: f32| fmaf32(peak, self.factor, -top) > CEILING;
        let peaks = scores.own_reduce(f32::max);
        let has_risen = peaks.zip(top, is_over).any_in_wave();
        if has_risen {
            cold_path();
            let raise = move |peak, top| {
                if is_over(peak, top) { fmaf32(peak, self.factor, -LIFT) } else { top }
            };
            top = peaks.across_threads(f32::max).zip(top, raise);
        }
        (scores.mul_add(self.factor, top.map(|top| -top)).map(exp2), top, has_risen)
    }
}

/// The sum of some of a row's weights, which is `total` times 2^`top`.
#[derive(Clone, Copy)]
pub(super) struct Mass {
    pub(super) top: f32,
    pub(super) total: f32,
}

/// `earlier` and `later` sums in the units of their [joined](Mass::joined) masses.
pub(super) fn joined(earlier: f32, later: f32, [keep, take]: [f32; 2]) -> f32 {
    fmaf32(later, take, earlier * keep)
}

impl Mass {
    /// Of no weights. Joining it changes no bit.
    pub(super) const NONE: Self = Self { top: f32::MIN, total: 0.0 };

    /// With a `later` one, and what the sums of each are then multiplied by.
    pub(super) fn joined(self, later: Self) -> (Self, [f32; 2]) {
        let top = self.top.max(later.top);
        let factors = [exp2(self.top - top), exp2(later.top - top)];
        (Self { top, total: joined(self.total, later.total, factors) }, factors)
    }

    /// For a whole row, which `sees_any` key or none: what its sums are multiplied by, and its log-sum-exp.
    pub(super) fn finish<T: Half>(self, sees_any: bool, sink: f32) -> [f32; 2] {
        // Past this, the rounding of a top could take every weight out of `T`'s range.
        let highest = (1u32 << if matches!(T::DTYPE, DataType::F16) { 25 } else { 30 }) as f32;
        let own = Self {
            total: if self.top.abs() < highest || !sees_any { self.total } else { f32::NAN },
            ..self
        };
        let (Self { top, total }, [keep, _]) = own.joined(Self { top: sink * LOG2_E, total: 1.0 });
        [if sees_any { keep * Hardware::recip(total) } else { 0.0 }, fmaf32(top, LN_2, log(total))]
    }
}
