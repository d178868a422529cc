//! Compares a product with float64.

use std::fmt;

use ferrotile::internal::{self, Target};
use rayon::prelude::*;

use super::Case;
use super::case::Scale;
use crate::prelude::*;

/// Past one unit in the last place, an error may be this share of the sum of its terms' magnitudes.
const TOLERANCE: f64 = power_of_two(-19);

/// RDNA and `sm_80` keep fewer levels of sums if the inputs and the result have 16 bits.
const SHORT_TOLERANCE: f64 = power_of_two(-17);

/// Hopper's fp8 unit keeps fewer bits of a sum than f32 has. This is the measured worst, rounded up.
const SM90_FP8_TOLERANCE: f64 = power_of_two(-7);

/// The columns that share one reading of `a`.
const BLOCK: usize = 16;

/// How a product compares with float64.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The elements of c that were compared.
    pub elements: usize,
    /// The largest error.
    pub max_error: f64,
    /// The largest ratio of an error to its bound.
    pub share_of_bound: f64,
    /// The largest ratio of an error, less one unit in the last place, to the sum of its terms'
    /// magnitudes.
    pub ratio: f64,
    /// The elements that are past their bound.
    pub failures: usize,
    tolerance: f64,
    first_failure: Option<String>,
}

impl Report {
    /// Fails if any element is past its bound, and names one.
    pub fn ensure_within_bound(&self) -> Result<()> {
        let Some(first) = &self.first_failure else { return Ok(()) };
        bail!("{first} ({} of {} are past the bound; {self})", self.failures, self.elements)
    }

    fn merge(self, later: Self) -> Self {
        Self {
            elements: self.elements + later.elements,
            max_error: self.max_error.max(later.max_error),
            share_of_bound: self.share_of_bound.max(later.share_of_bound),
            ratio: self.ratio.max(later.ratio),
            failures: self.failures + later.failures,
            tolerance: self.tolerance.max(later.tolerance),
            first_failure: self.first_failure.or(later.first_failure),
        }
    }

    /// Counts an element, whose terms' magnitudes sum to `size`.
    fn measure(&mut self, at: [usize; 2], got: f64, (exact, size): (f64, f64), grid: Grid) {
        let (error, ulp, slack) = ((got - exact).abs(), grid.ulp(exact), self.tolerance * size);
        let holds = if error.is_finite() {
            self.max_error = self.max_error.max(error);
            self.share_of_bound = self.share_of_bound.max(error / (ulp + slack));
            self.ratio = self.ratio.max((error - ulp) / size);
            error <= ulp + slack
        } else if exact.is_finite() {
            got == grid.round(exact + slack.copysign(got))
        } else {
            identical(got, exact)
        };
        self.elements += 1;
        self.require(holds, at, got, exact);
    }

    fn require(&mut self, holds: bool, at: [usize; 2], got: f64, exact: f64) {
        if !holds {
            self.failures += 1;
            self.first_failure.get_or_insert_with(|| format!("c{at:?} is {got:e}, not {exact:e}"));
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { elements, max_error, share_of_bound, ratio, tolerance, .. } = self;
        if *elements == 0 {
            return write!(f, "no elements to compare");
        }
        write!(f, "max error {max_error:.3e}, at most {share_of_bound:.3} of the bound, ")?;
        if *ratio == 0.0 {
            return write!(f, "within one unit in the last place");
        }
        write!(
            f,
            "one unit in the last place plus 2^{:.1} of the terms' magnitudes (2^{} is allowed)",
            ratio.log2(),
            tolerance.log2()
        )
    }
}

impl Case {
    /// Compares every element of `c` with float64. `device` must have accepted `inputs`.
    pub fn report(&self, device: &Device, inputs: &[Array], c: &Array) -> Result<Report> {
        let [m, n, k] = self.shape;
        ensure!(
            c.dtype == self.options.output && c.dims == [m, n],
            "c is {} {:?}, which is not what the product gives",
            c.dtype,
            c.dims
        );
        if c.bytes.is_empty() {
            return Ok(Report::default());
        }
        if let Some(at) = self.find("ends") {
            return self.report_groups(device, inputs, &inputs[at], c);
        }
        let dtype = self.dtype;
        let tolerance = match (internal::target(device), dtype.bits(), c.dtype.bits()) {
            (Some(Target::Sm90), 8, _) if dtype != S8 => SM90_FP8_TOLERANCE,
            (Some(Target::Gfx11 | Target::Gfx12 | Target::Sm80), 16, 16) => SHORT_TOLERANCE,
            _ => TOLERANCE,
        };
        let (input, output) = (Grid::of(dtype)?, Grid::of(c.dtype)?);
        let values = |name| self.find(name).map_or(Ok(Vec::new()), |at| inputs[at].values());
        let (mut a, a_blocks, b_blocks) =
            (values("a")?, values("a_block_scale")?, values("b_block_scale")?);
        let epilogue = Epilogue {
            a_scale: values("a_scale")?,
            b_scale: values("b_scale")?,
            bias: values("bias")?,
            residual: values("residual")?,
        };
        let in_block = |scales: &[f64], row: usize, depth: usize| {
            scales.get(row * k.div_ceil(128) + depth / 128).copied().unwrap_or(1.0)
        };
        if !a_blocks.is_empty() {
            a.iter_mut()
                .enumerate()
                .for_each(|(at, value)| *value *= in_block(&a_blocks, at / k, at % k));
        }
        let is_exact = input.is_integer() && a_blocks.is_empty() && b_blocks.is_empty();
        let b_strides = if self.options.transpose_b { [k, 1] } else { [1, n] };
        let element = |array: &Array, grid: Grid, index: usize| {
            grid.decode(&array.bytes[index * array.element_bytes()..])
        };

        let block = |first: usize| {
            let columns = first..n.min(first + BLOCK);
            let read = |column: usize| -> Vec<f64> {
                let index = |depth| column * b_strides[0] + depth * b_strides[1];
                (0..k)
                    .map(|depth| {
                        element(&inputs[1], input, index(depth))
                            * in_block(&b_blocks, column / 128, depth)
                    })
                    .collect()
            };
            let b: Vec<_> = columns.clone().map(read).collect();
            let mut report = Report { tolerance, ..Report::default() };
            for row in 0..m {
                for (column, b) in columns.clone().zip(&b) {
                    let (at, got) = ([row, column], element(c, output, row * n + column));
                    let (sum, size) = dot(&a[row * k..][..k], b);
                    // An integer sum is exact, so only the steps after it may round.
                    let size = if is_exact { sum.abs() } else { size };
                    report.measure(
                        at,
                        got,
                        epilogue.apply(at, row * n + column, sum, size),
                        output,
                    );
                    if is_exact && epilogue.is_empty() && c.dtype == F32 {
                        report.require(got == output.round(sum), at, got, sum);
                    }
                }
            }
            report
        };
        Ok((0..n).into_par_iter().step_by(BLOCK).map(block).reduce(Report::default, Report::merge))
    }

    /// Each group is a product of its own. The rows after them are one with no K, or NaN after a bad end.
    fn report_groups(
        &self,
        device: &Device,
        inputs: &[Array],
        ends: &Array,
        c: &Array,
    ) -> Result<Report> {
        let ([m, n, _], mut top, mut report) = (self.shape, 0, Report::default());
        let mut rest =
            Self { residual: self.residual, ..Self::new(self.dtype, [m, n, 0]).output(c.dtype) };
        let mut rest_inputs =
            vec![Array::zeros(self.dtype, &[m, 0])?, Array::zeros(self.dtype, &[n, 0])?];
        for (group, &end) in ends.bytes.as_chunks().0.iter().enumerate() {
            let end = i32::from_le_bytes(end) as usize;
            if !(top..=m).contains(&end) {
                rest.scales[0] = Scale::One;
                rest_inputs.push(Array::cycling(F32, &[], &[f64::NAN])?);
                break;
            }
            let rows = Vec::from_iter(top..end);
            let (part, inputs) = self.with_group(inputs, group, &rows);
            report = report.merge(part.report(device, &inputs, &c.pick_rows(&rows))?);
            top = end;
        }
        rest_inputs.extend(self.find("residual").map(|at| inputs[at].clone()));
        let rows = Vec::from_iter(top..m);
        let (rest, inputs) = rest.with_rows(&rest_inputs, &rows);
        Ok(report.merge(rest.report(device, &inputs, &c.pick_rows(&rows))?))
    }
}

/// The sum of the products, and that of their magnitudes.
fn dot(a: &[f64], b: &[f64]) -> (f64, f64) {
    const LANES: usize = 8;
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let (mut sums, mut sizes) = ([0.0; LANES], [0.0; LANES]);
    let mut add = |lane: usize, product: f64| {
        sums[lane] += product;
        sizes[lane] += product.abs();
    };
    for (a, b) in a.iter().zip(b) {
        (0..LANES).for_each(|lane| add(lane, a[lane] * b[lane]));
    }
    a_rest.iter().zip(b_rest).for_each(|(a, b)| add(0, a * b));
    (sums.iter().sum(), sizes.iter().sum())
}

/// The scales, the bias and the residual, each empty if it is absent.
struct Epilogue {
    a_scale: Vec<f64>,
    b_scale: Vec<f64>,
    bias: Vec<f64>,
    residual: Vec<f64>,
}

impl Epilogue {
    fn is_empty(&self) -> bool {
        [&self.a_scale, &self.b_scale, &self.bias, &self.residual]
            .iter()
            .all(|values| values.is_empty())
    }

    fn apply(&self, [row, column]: [usize; 2], index: usize, sum: f64, size: f64) -> (f64, f64) {
        let pick = |values: &[f64], index: usize| values.get(index).or(values.first()).copied();
        let scale =
            pick(&self.a_scale, row).unwrap_or(1.0) * pick(&self.b_scale, column).unwrap_or(1.0);
        let bias = pick(&self.bias, column).unwrap_or(0.0);
        let residual = pick(&self.residual, index).unwrap_or(0.0);
        (sum * scale + bias + residual, size * scale.abs() + bias.abs() + residual.abs())
    }
}

#[cfg(test)]
mod tests {
    use ferrotile::DataType::{F16, F32, S8};
    use ferrotile::DeviceId;

    use super::*;
    use crate::Workload;

    /// Whether `got` passes for the product of the row `a` and the row `b`.
    fn passes(dtype: DataType, output: DataType, [a, b]: [[f64; 2]; 2], got: f64) -> bool {
        let inputs = [a, b].map(|row| Array::cycling(dtype, &[1, 2], &row).unwrap());
        let (case, c) = (Case::new(dtype, [1, 1, 2]), Array::cycling(output, &[1, 1], &[got]));
        case.output(output)
            .verify(&Device::open(DeviceId::Cpu).unwrap(), &inputs, &[c.unwrap()])
            .is_ok()
    }

    #[test]
    fn the_bound_is_where_it_is_promised() {
        let (inf, nan) = (f64::INFINITY, f64::NAN);
        let cancelling = [[1.0, 1.0], [1.0, -1.0]];
        assert!(passes(F16, F32, cancelling, power_of_two(-18)));
        for wrong in [1.01 * power_of_two(-18), inf, -inf, nan] {
            assert!(!passes(F16, F32, cancelling, wrong), "{wrong}");
        }
        let two = [[1.0, 1.0], [1.0, 1.0]];
        assert!(passes(F16, F16, two, 2.0 + power_of_two(-9)));
        assert!(!passes(F16, F16, two, 2.0 + power_of_two(-8)));
        assert!(passes(S8, F32, two, 2.0) && !passes(S8, F32, two, 2.0 + power_of_two(-22)));
        for rows in [[[300.0, 0.0], [300.0, 0.0]], [[inf, 1.0], [1.0, 1.0]]] {
            let verdicts = [inf, -inf, nan, 65504.0].map(|got| passes(F16, F16, rows, got));
            assert_eq!(verdicts, [true, false, false, false]);
        }
    }
}
