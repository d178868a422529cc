//! What a row's gradient needs to know of all its columns.

use core::intrinsics::fmaf32;

use super::{Args, Instance, Traits};
use crate::tile::expert::{Division, Part, Pending, Powers, Wrapper};
use crate::tile::*;

const FAST: Division = Division { is_fast: true };

/// A row's mean and inverse deviation, and the means of `g` and of `g * n`.
type Measures = [f32; 4];

/// The row's means, from each thread's `own` sums.
fn means<S: Shape, const K: usize>(row: &mut Row<S>, own: [f32; K]) -> [f32; K] {
    let (sums, width) = (row.sums(own), row.width() as f32);
    unrolled!(at in K => FAST.divide(sums[at], width))
}

/// A row that is being worked on.
#[derive(Clone, Copy)]
pub(super) struct Line<S, T: Float, const I: Instance> {
    args: Args<T>,
    x: Pending<S, Rows<T>>,
    /// What the forward pass normalised.
    pub(super) s: Values<S>,
    pub(super) dy: Pending<S, Rows<T>>,
    weight: Pending<S, Columns<T>>,
}

impl<S: Shape, T: Float, const I: Instance> Line<S, T, I> {
    pub(super) fn new(row: &Row<S>, args: Args<T>, [x, dy]: [Pending<S, Rows<T>>; 2], weight: Pending<S, Columns<T>>) -> Self {
        let residual = row.expect(optional!(args.residual, ADD, WIDE_RESIDUAL), I.per_thread < 32);
        let s = row.fold_parts(Values::splat(0.0), move |part, mut all| {
            let mut sum = part.of(x).values();
            if has!(args, X_BIAS) {
                sum += part.request(optional!(args.x_bias, X_BIAS, WIDE_X_BIAS)).values();
            }
            if has!(args, ADD) {
                sum += part.of(residual).values();
            }
            part.set(&mut all, if has!(args, ROUND_SUM) { sum.rounded::<T>() } else { sum });
            all
        });
        Self { args, x, s, dy, weight }
    }

    /// The same row. Where registers are short, it is unpacked again in place of being kept as floats. Each
    /// place that does so has its own `turn`.
    pub(super) fn again(mut self, row: &Row<S>, turn: u32) -> Self {
        let is_large = I.per_thread == 32;
        if T::BYTES == 2 && (is_large || allows!(BIAS) || allows!(STORE_SUM)) {
            self.dy = row.again(self.dy, turn);
        }
        if is_large && !allows!(ADD) {
            self.s = Self::new(row, self.args, [row.again(self.x, turn), self.dy], self.weight).s;
        }
        self
    }

    /// One `part` of the weight, with its offset.
    pub(super) fn factor(self, part: &Part<S>) -> Values<S::Part> {
        let weight = part.of(self.weight).values();
        if has!(self.args, OFFSET) { weight + self.args.weight_offset } else { weight }
    }

    pub(super) fn centred(self, values: Values<S::Part>, mean: f32) -> Values<S::Part> {
        if const { I.variant.on.contains(Traits::RMS) } { values } else { values - mean }
    }

    /// Those that are given, or else measured. A row that does not exist has zeros, and so adds no NaN.
    pub(super) fn measures(self, row: &mut Row<S>) -> Measures {
        let measures = if has!(self.args, GIVEN_STATS) {
            unrolled!(at in 4 => row.load_once(self.args.measures[at].get().readable()))
        } else {
            self.measure(row)
        };
        unrolled!(at in 4 => if row.exists() { measures[at] } else { 0.0 })
    }

    /// Measures a row. A streamed one's result is nonsense until `Row::proceed` says otherwise.
    ///
    /// Plain sums take one reduction, and serve unless the mean is larger than the deviation. Then the
    /// row is summed again, about that mean.
    pub(super) fn measure(self, row: &mut Row<S>) -> Measures {
        let [sum, squares, sum_g, products] = self.own_sums(row, None);
        if has!(self.args, RMS) {
            let [square, product] = means(row, [squares, products]);
            return self.of_moments(0.0, square, 0.0, product);
        }
        let ([mean, mean_g], plain, serves) = if S::STREAMS {
            (means(row, [sum, sum_g]), [0.0; 4], false)
        } else {
            let [mean, square, mean_g, product] = means(row, [sum, squares, sum_g, products]);
            let variance = fmaf32(-mean, mean, square);
            let plain = self.of_moments(mean, variance, mean_g, fmaf32(-mean, mean_g, product));
            ([mean, mean_g], plain, mean * mean <= variance && square.is_finite())
        };
        if !S::STREAMS && row.all_in_wave(serves) {
            return plain;
        }
        let [sum, squares, _, products] = self.again(row, 1).own_sums(row, Some(mean));
        let [rest, square, product] = means(row, [sum, squares, products]);
        // `max` would drop a NaN.
        let variance = fmaf32(-rest, rest, square);
        let variance = if variance < 0.0 { 0.0 } else { variance };
        let centred = self.of_moments(mean + rest, variance, mean_g, fmaf32(-rest, mean_g, product));
        unrolled!(at in 4 => if serves { plain[at] } else { centred[at] })
    }

    /// This thread's sums of `d`, `d * d`, `g` and `g * d`, where `d` is `s` less any `pivot`. The
    /// padding of dy is zero, and so that of `g` is.
    fn own_sums(self, row: &Row<S>, pivot: Option<f32>) -> [f32; 4] {
        let (of_d, of_g) = row.fold_parts((Powers::NONE, Powers::NONE), move |part, (of_d, of_g)| {
            let (mut d, dy) = (part.of(self.s), part.of(self.dy).values());
            if let Some(pivot) = pivot {
                d = part.padded_with(d - pivot, 0.0);
            }
            (of_d.and(d), of_g.and_products(dy * self.factor(&part), d))
        });
        [of_d.sum(), of_d.squares(), of_g.sum(), of_g.squares()]
    }

    /// `product` is the mean of `g * (s - mean)`.
    fn of_moments(self, mean: f32, variance: f32, mean_g: f32, product: f32) -> Measures {
        // As in the forward pass, a row that is too large to measure becomes NaN.
        let square = variance + self.args.eps;
        let inv_std = FAST.inverse_root(fmaf32(fmaf32(mean, mean, square), 0.0, square));
        [mean, inv_std, mean_g, product * inv_std]
    }
}
