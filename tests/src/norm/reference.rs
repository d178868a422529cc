//! The norm in float64, and how far a device may stray from it.
//!
//! The promise is that y is within one ulp plus
//! `2^-19 * (|weight + offset| * (1 + |n| + |mean| * inv_std) + |bias|)` of the exact result from
//! the f32 sum. Every other tolerance here follows from that one.

use super::{Case, Options, Role};
use crate::prelude::*;

const TOLERANCE: f64 = power_of_two(-19);

/// An exact value, and the range in which f32 arithmetic may leave it before it is narrowed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Expected {
    pub(super) exact: f64,
    pub(super) low: f64,
    pub(super) high: f64,
}

impl Expected {
    fn around(exact: f64, error: f64) -> Self {
        Self::between(exact, [exact; 2], error)
    }

    fn between(exact: f64, [a, b]: [f64; 2], error: f64) -> Self {
        if exact.is_finite() {
            Self { exact, low: a.min(b) - error, high: a.max(b) + error }
        } else {
            Self { exact, low: exact, high: exact }
        }
    }
}

/// Reads the elements of an [`Array`].
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub(super) grid: Grid,
    bytes: &'a [u8],
}

impl<'a> Reader<'a> {
    pub(super) fn new(array: &'a Array) -> Result<Self> {
        Ok(Self { grid: Grid::of(array.dtype)?, bytes: &array.bytes })
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> f64 {
        self.grid.at(self.bytes, index)
    }
}

/// A norm, ready to be evaluated one row at a time.
pub(super) struct Reference<'a> {
    pub(super) width: usize,
    options: Options,
    x: Reader<'a>,
    x_bias: Option<Reader<'a>>,
    residual: Option<Reader<'a>>,
    residual_grid: Grid,
    weight: Option<Vec<f64>>,
    bias: Option<Vec<f64>>,
    smooth_scale: Option<Vec<f64>>,
}

impl<'a> Reference<'a> {
    /// The shapes of `inputs` must agree, as they do if a device has accepted them.
    pub(super) fn new(case: &Case, inputs: &'a [Array]) -> Result<Self> {
        let (x, options) = (&inputs[0], case.options);
        let reader = |role| case.find(role).map(|at| Reader::new(&inputs[at])).transpose();
        let column = |role| case.find(role).map(|at| inputs[at].values()).transpose();
        let residual_type = case.types.get(&Role::Residual).copied();
        Ok(Self {
            width: x.dims.last().copied().unwrap_or(1),
            options,
            x: Reader::new(x)?,
            x_bias: reader(Role::XBias)?,
            residual: reader(Role::Residual)?,
            residual_grid: Grid::of(residual_type.or(options.residual_out).unwrap_or(x.dtype))?,
            weight: column(Role::Weight)?,
            bias: column(Role::Bias)?,
            smooth_scale: column(Role::SmoothScale)?,
        })
    }

    pub(super) fn row(&self, index: usize) -> Row<'_> {
        let sums: Vec<_> = (0..self.width).map(|column| self.sum(index, column)).collect();
        let average = |term: &dyn Fn(f64) -> f64| {
            sums.iter().map(|&sum| term(sum.into())).sum::<f64>() / self.width as f64
        };
        let mean = if self.options.rms { 0.0 } else { average(&|sum| sum) };
        let variance = average(&|sum| (sum - mean) * (sum - mean));
        let square = variance + f64::from(self.options.eps);
        let fits =
            [variance * sums.len() as f64, mean * mean + square].map(|x| x <= f32::MAX.into());
        let inv_std = if fits == [true; 2] { square.sqrt().recip() } else { f64::NAN };
        let is_zero = variance == 0.0 && mean == 0.0;
        Row { reference: self, sums, mean, inv_std, is_zero }
    }

    /// The value that is normalised. The promise starts from this f32 sum.
    fn sum(&self, row: usize, column: usize) -> f32 {
        let at = row * self.width + column;
        let mut sum = self.x.get(at) as f32;
        if let Some(x_bias) = &self.x_bias {
            sum += x_bias.get(column) as f32;
        }
        if let Some(residual) = &self.residual {
            sum += residual.get(at) as f32;
        }
        if self.options.round_residual { self.residual_grid.round(sum.into()) as f32 } else { sum }
    }
}

/// One row's exact results.
pub(super) struct Row<'a> {
    reference: &'a Reference<'a>,
    sums: Vec<f32>,
    mean: f64,
    inv_std: f64,
    is_zero: bool,
}

impl Row<'_> {
    /// Whether the bound is infinite, as it is for a constant row other than zero when eps is 0.
    pub(super) fn is_unbounded(&self) -> bool {
        self.conditioning().is_infinite()
    }

    /// How much larger the mean is than the deviation.
    fn conditioning(&self) -> f64 {
        if self.mean == 0.0 { 0.0 } else { self.mean.abs() * self.inv_std }
    }

    pub(super) fn residual_out(&self, column: usize) -> f64 {
        self.reference.residual_grid.round(self.sums[column].into())
    }

    /// An error in the mean moves n by that error times `inv_std`, and the bound holds at n = 0.
    pub(super) fn mean(&self) -> Expected {
        let is_exact = self.reference.options.rms || self.is_zero;
        let size = if is_exact { 0.0 } else { self.inv_std.recip() + self.mean.abs() };
        Expected::around(self.mean, TOLERANCE * size)
    }

    /// A relative error in `inv_std` is the same relative error in n, and the bound holds at n = 1.
    pub(super) fn inv_std(&self) -> Expected {
        Expected::around(self.inv_std, TOLERANCE * (2.0 + self.conditioning()) * self.inv_std)
    }

    /// The value v that y is narrowed or quantised from.
    #[inline]
    pub(super) fn value(&self, column: usize) -> Expected {
        let Reference { options, x, weight, bias, smooth_scale, .. } = self.reference;
        let at = |values: &Option<Vec<f64>>, absent| values.as_ref().map_or(absent, |v| v[column]);
        let weight = at(weight, 1.0) + f64::from(options.weight_offset);
        let (bias, smooth) = (at(bias, 0.0), at(smooth_scale, 1.0));
        let affine = |n: f64| (n * weight + bias) * smooth;
        let error = |n_size: f64| TOLERANCE * (weight.abs() * n_size + bias.abs()) * smooth.abs();

        let n = (f64::from(self.sums[column]) - self.mean) * self.inv_std;
        // A zero row must give zero codes, so its n has no tolerance at all.
        let n_size = if self.is_zero { 0.0 } else { 1.0 + n.abs() + self.conditioning() };
        if options.round_before_weight {
            // The two ends round alike unless n is within its own bound of a tie.
            let ends = [-TOLERANCE, TOLERANCE].map(|step| x.grid.round(n + step * n_size));
            let largest = ends[0].abs().max(ends[1].abs());
            Expected::between(affine(x.grid.round(n)), ends.map(affine), error(largest))
        } else {
            Expected::around(affine(n), error(n_size))
        }
    }
}
