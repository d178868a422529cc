//! Compares a norm's outputs with the reference.

use std::fmt;
use std::ops::Range;

use ferrotile::ScaleRule;
use rayon::prelude::*;

use super::reference::{Expected, Reader, Reference, Row};
use super::{Case, Role};
use crate::prelude::*;

/// How a norm's outputs compare with float64.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The elements of y that were compared.
    pub elements: usize,
    /// Those that are the exact result, correctly rounded.
    pub correctly_rounded: usize,
    /// The largest error in y, after multiplying by the scale if it is quantised.
    pub max_error: f64,
    /// The largest ratio of an error in y to its bound.
    pub share_of_bound: f64,
    /// The values, in any output, that are past their bound.
    pub failures: usize,
    first_failure: Option<String>,
}

impl Report {
    /// Fails if any value is past its bound, and names the first.
    pub fn ensure_within_bound(&self) -> Result<()> {
        let Some(first) = &self.first_failure else { return Ok(()) };
        bail!("{first} (values past the bound: {})", self.failures)
    }

    /// Fails unless 99% of y is correctly rounded, as is promised for normal random data.
    pub fn ensure_well_rounded(&self) -> Result<()> {
        let Self { correctly_rounded, elements, .. } = *self;
        ensure!(
            correctly_rounded * 100 >= elements * 99,
            "only {correctly_rounded} of y's {elements} elements are correctly rounded"
        );
        Ok(())
    }

    /// The report on these rows and some `later` ones.
    pub fn merge(self, later: Self) -> Self {
        Self {
            elements: self.elements + later.elements,
            correctly_rounded: self.correctly_rounded + later.correctly_rounded,
            max_error: self.max_error.max(later.max_error),
            share_of_bound: self.share_of_bound.max(later.share_of_bound),
            failures: self.failures + later.failures,
            first_failure: self.first_failure.or(later.first_failure),
        }
    }

    #[inline]
    fn require(&mut self, holds: bool, describe: impl FnOnce() -> String) {
        if !holds {
            self.failures += 1;
            self.first_failure.get_or_insert_with(describe);
        }
    }

    /// Counts an element of y whose value is `got`, and which may be `rounding` outside `expected`.
    #[inline]
    fn measure(&mut self, got: f64, expected: Expected, rounding: f64, correctly_rounded: bool) {
        self.elements += 1;
        self.correctly_rounded += usize::from(correctly_rounded);
        let error = (got - expected.exact).abs();
        if error.is_finite() {
            let edge = if got > expected.exact { expected.high } else { expected.low };
            let bound = (edge - expected.exact).abs() + rounding;
            self.max_error = self.max_error.max(error);
            self.share_of_bound = self.share_of_bound.max(error / bound);
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.elements == 0 {
            return write!(f, "no elements to compare");
        }
        write!(
            f,
            "max error {:.3e}, at most {:.3} of the bound, {:.2}% of {} correctly rounded",
            self.max_error,
            self.share_of_bound,
            // Rounded down, so that 100% means all.
            (self.correctly_rounded * 10000 / self.elements) as f64 / 100.0,
            self.elements
        )
    }
}

impl Case {
    /// Compares every value of `outputs` with float64. A device must have accepted `inputs`.
    pub fn report(&self, inputs: &[Array], outputs: &[Array]) -> Result<Report> {
        let found: Vec<_> = outputs.iter().map(Array::desc).collect::<Result<_>>()?;
        ensure!(found == self.outputs()?, "the outputs are {found:?}");
        let reader = |role, arrays| {
            let arrays: &[Array] = arrays;
            self.find(role).map(|at| Reader::new(&arrays[at])).transpose()
        };
        let (y, reference) = (Reader::new(&outputs[0])?, Reference::new(self, inputs)?);
        let verifier = Verifier {
            y,
            residual_out: reader(Role::ResidualOut, outputs)?,
            mean: reader(Role::Mean, outputs)?,
            inv_std: reader(Role::InvStd, outputs)?,
            scale: reader(Role::Scale, outputs)?,
            static_scale: reader(Role::StaticScale, inputs)?.map(|scale| scale.get(0)),
            max: self.options.quant_max.map_or(y.grid.max(), f64::from),
            rule: self.options.scale_rule,
            group: self.options.quant_group.unwrap_or(reference.width),
            width: reference.width,
        };
        let rows = (0..self.dims.iter().product::<usize>() / reference.width).into_par_iter();
        let reports = rows.map(|index| verifier.row(index, &reference.row(index)));
        Ok(reports.reduce(Report::default, Report::merge))
    }
}

struct Verifier<'a> {
    y: Reader<'a>,
    residual_out: Option<Reader<'a>>,
    mean: Option<Reader<'a>>,
    inv_std: Option<Reader<'a>>,
    scale: Option<Reader<'a>>,
    static_scale: Option<f64>,
    /// Q.
    max: f64,
    rule: Option<ScaleRule>,
    /// The columns that share a dynamic scale.
    group: usize,
    width: usize,
}

impl Verifier<'_> {
    fn row(&self, index: usize, row: &Row<'_>) -> Report {
        let mut report = Report::default();
        self.residual_out(index, row, &mut report);
        if row.is_unbounded() {
            return report;
        }
        self.statistics(index, row, &mut report);
        match (&self.scale, self.static_scale) {
            (Some(scales), _) => {
                let groups = self.width.div_ceil(self.group);
                for group in 0..groups {
                    let columns = group * self.group..self.width.min((group + 1) * self.group);
                    let scale = scales.get(index * groups + group);
                    self.scale(index, row, columns.clone(), scale, &mut report);
                    self.codes(index, row, columns, scale, &mut report);
                }
            }
            (None, Some(scale)) => self.codes(index, row, 0..self.width, scale, &mut report),
            (None, None) => self.floats(index, row, &mut report),
        }
        report
    }

    fn residual_out(&self, index: usize, row: &Row<'_>, report: &mut Report) {
        let Some(stored) = &self.residual_out else { return };
        for column in 0..self.width {
            let (got, exact) = (stored.get(index * self.width + column), row.residual_out(column));
            report.require(identical(got, exact), || {
                format!("residual_out[{index}, {column}] is {got:?}, but must be {exact:?}")
            });
        }
    }

    fn statistics(&self, index: usize, row: &Row<'_>, report: &mut Report) {
        for (role, stored, expected) in
            [(Role::Mean, &self.mean, row.mean()), (Role::InvStd, &self.inv_std, row.inv_std())]
        {
            let Some(stored) = stored else { continue };
            let got = stored.get(index);
            // Welford's update subtracts an infinite mean from what follows, where a sum would not.
            let lost = role == Role::Mean && expected.exact.is_infinite() && got.is_nan();
            // A row that is too large to measure has no deviation to bound its mean by.
            let lost =
                lost || role == Role::Mean && expected.exact.is_finite() && expected.low.is_nan();
            let subnormal = stored.grid.ulp(0.0);
            report.require(lost || contains(expected, subnormal, got), || {
                format!("{role}[{index}] is {got:?}, but must be {}", describe(expected, 0.0))
            });
        }
    }

    fn floats(&self, index: usize, row: &Row<'_>, report: &mut Report) {
        let grid = self.y.grid;
        for column in 0..self.width {
            let (got, expected) = (self.y.get(index * self.width + column), row.value(column));
            let (ulp, nearest) = (grid.ulp(expected.exact), grid.round(expected.exact));
            let holds = if got.is_infinite() || nearest.is_infinite() {
                (grid.round(expected.low)..=grid.round(expected.high)).contains(&got)
            } else {
                contains(expected, ulp, got)
            };
            report.measure(got, expected, ulp, got == nearest || identical(got, nearest));
            report.require(holds, || {
                format!("y[{index}, {column}] is {got:?}, but must be {}", describe(expected, ulp))
            });
        }
    }

    /// A scale must be `max|v| / Q` for some v within the bound, or NaN if a v is not finite. An
    /// e8m0 one is what its rule gives.
    fn scale(&self, index: usize, row: &Row<'_>, columns: Range<usize>, got: f64, to: &mut Report) {
        let mut largest = Expected { exact: 0.0, low: 0.0, high: 0.0 };
        for Expected { exact, low, high } in columns.clone().map(|column| row.value(column)) {
            if !(exact as f32).is_finite() {
                largest.exact = f64::NAN;
                break;
            }
            largest.exact = largest.exact.max(exact.abs());
            largest.low = largest.low.max(low).max(-high);
            largest.high = largest.high.max(high).max(-low);
        }
        let [exact, low, high] = [largest.exact, largest.low, largest.high]
            .map(|v| self.rule.map_or(v / self.max, |rule| self.y.grid.power(v, self.max, rule)));
        // A scale needs a reciprocal, so it may stop at the smallest normal f32.
        let expected = Expected { exact, low, high: high.max(power_of_two(-126)) };
        let code = |column| self.y.get(index * self.width + column);
        let may_be_zero = low == 0.0 && !exact.is_nan();
        let is_zero = may_be_zero && got.is_finite() && columns.clone().all(|at| code(at) == 0.0);
        let holds = (got > 0.0 || got.is_nan()) && (is_zero || contains(expected, 0.0, got));
        to.require(holds, || {
            let (group, range) = (columns.start / self.group, describe(expected, 0.0));
            format!("scale[{index}, {group}] is {got:?}, but must be positive and {range}")
        });
    }

    /// A code must be the nearest, under the scale that was stored, to some v within the bound.
    fn codes(
        &self,
        index: usize,
        row: &Row<'_>,
        columns: Range<usize>,
        scale: f64,
        to: &mut Report,
    ) {
        let grid = self.y.grid;
        let nearest = |value: f64| grid.code(value / scale, self.max);
        for column in columns {
            let (got, v) = (self.y.get(index * self.width + column), row.value(column));
            let [exact, a, b] = [v.exact, v.low, v.high].map(nearest);
            let codes = Expected { exact, low: a.min(b), high: a.max(b) };
            let rounding = (grid.ulp(got) / 2.0).max((v.exact / scale).abs() - self.max);
            to.measure(
                got * scale,
                v,
                rounding * scale.abs(),
                got == exact || identical(got, exact),
            );
            to.require(contains(codes, 0.0, got), || {
                format!(
                    "y[{index}, {column}] is {got:?}, but v / scale is {:?} / {scale:?}, so it must \
                     be from {:?} to {:?}",
                    v.exact, codes.low, codes.high
                )
            });
        }
    }
}

/// Whether `got` is within `slack` of the range. NaN is expected where the exact value is NaN, and
/// nowhere else.
#[inline]
fn contains(expected: Expected, slack: f64, got: f64) -> bool {
    if expected.exact.is_nan() {
        got.is_nan()
    } else {
        (expected.low - slack..=expected.high + slack).contains(&got)
    }
}

fn describe(Expected { exact, low, high }: Expected, slack: f64) -> String {
    if exact.is_finite() {
        format!("within {:.3e} of {exact:?}", (high - exact).max(exact - low) + slack)
    } else {
        format!("{exact}")
    }
}

#[cfg(test)]
mod tests;
