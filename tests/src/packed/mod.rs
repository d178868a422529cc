//! Products with packed weights: their workload, against float64, and their checks.

mod checks;
mod weights;

use ferrotile::{PackedGemm, Quantized};

pub(crate) use self::weights::CODINGS;
pub use self::weights::Weights;
use crate::prelude::*;

pub(crate) const OPERATION: Operation = Operation {
    name: "packed",
    checks: |device| {
        checks::all().into_iter().chain(grouped([("weights", weights::checks(device))])).collect()
    },
    cover: |device, launched| {
        weights::cover(device, launched).and_then(|()| checks::cover(device, launched))
    },
    benchmarks: &[],
};

/// A product of normal random rows. Its inputs are the weights and any order, `a`, and then those that it has of
/// the bias, the residual and the ends.
#[derive(Clone, Debug)]
pub struct Product {
    /// With a dimension of matrices if there are `ends`.
    pub weights: Weights,
    /// The rows of `a`.
    pub m: usize,
    /// Its type.
    pub input: DataType,
    /// That of `c`.
    pub output: DataType,
    /// That of the bias.
    pub bias: Option<DataType>,
    /// That of the residual.
    pub residual: Option<DataType>,
    /// Where each group's rows end.
    pub ends: Option<Vec<i32>>,
    /// The rows of a tile, and whether K is split, in place of the planner's choice.
    pub tile: Option<(u32, bool)>,
}

impl Product {
    /// With nothing added, and a result in f32, which hides no error.
    pub fn new(weights: Weights, m: usize, input: DataType) -> Self {
        Self { weights, m, input, output: F32, bias: None, residual: None, ends: None, tile: None }
    }

    fn grouped(self, ends: &[i32]) -> Self {
        let weights = Weights { matrices: Some(ends.len()), ..self.weights };
        Self { weights, ends: Some(ends.into()), ..self }
    }

    /// The position of `a` among the inputs.
    fn a(&self) -> usize {
        1 + usize::from(self.weights.is_ordered)
    }

    /// The product that gives only these `rows`, and its inputs. It has neither a residual nor groups.
    pub fn with_rows(&self, inputs: &[Array], rows: &[usize]) -> (Self, Vec<Array>) {
        let mut inputs = inputs.to_vec();
        inputs[self.a()] = inputs[self.a()].pick_rows(rows);
        (Self { m: rows.len(), ..self.clone() }, inputs)
    }

    /// Its inputs, with these weights.
    fn inputs_with(&self, plain: &Quantized) -> Result<Vec<Array>> {
        let [n, k] = self.weights.dims;
        let floats = [
            (Some(self.input), vec![self.m, k]),
            (self.bias, self.weights.each(&[n])),
            (self.residual, vec![self.m, n]),
        ];
        let floats = floats.into_iter().zip(0..);
        let floats = floats.filter_map(|((dtype, dims), seed)| {
            Some(Array::normal(dtype?, &dims, (0.25, 1.0), seed))
        });
        let ends = self.ends.as_deref().map(weights::integers);
        self.weights.arrays(plain)?.into_iter().map(Ok).chain(floats).chain(ends.map(Ok)).collect()
    }

    /// The group of a `row`, or the number of groups after the last end. From a bad end on there is none.
    fn group(&self, row: usize) -> Option<usize> {
        let (Some(ends), mut start) = (&self.ends, 0) else { return Some(0) };
        for (group, &end) in ends.iter().enumerate() {
            start = (start..=self.m as i32).contains(&end).then_some(end)?;
            if row < end as usize {
                return Some(group);
            }
        }
        Some(ends.len())
    }
}

impl Workload for Product {
    fn inputs(&self) -> Result<Vec<Array>> {
        self.inputs_with(&self.weights.draw())
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        Ok(vec![TensorDesc::packed(self.output, &[self.m, self.weights.dims[0]])?])
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let a = on.inputs.remove(self.a());
        let mut gemm = PackedGemm::new(a, on.input(), self.weights.packing()?, on.output());
        let setters =
            [PackedGemm::order, PackedGemm::bias, PackedGemm::residual, PackedGemm::group_ends];
        let given = [
            self.weights.is_ordered,
            self.bias.is_some(),
            self.residual.is_some(),
            self.ends.is_some(),
        ];
        for (set, _) in setters.into_iter().zip(given).filter(|&(_, is_given)| is_given) {
            gemm = set(gemm, on.input());
        }
        Ok(self.tile.into_iter().fold(gemm, internal::with_tile).plan(device)?)
    }

    /// Each result is within one unit in its last place, plus 2^-17 of the sum of its terms' sizes.
    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let ((weights, order), [n, k]) = (self.weights.read(inputs)?, self.weights.dims);
        let mut floats = inputs[self.a()..].iter().map(Array::values);
        let [a, bias, residual] = [Some(self.input), self.bias, self.residual]
            .map(|dtype| dtype.and_then(|_| floats.next()).unwrap_or(Ok(Vec::new())));
        let (a, bias, residual, grid) = (a?, bias?, residual?, Grid::of(self.output)?);
        for (row, got) in outputs[0].values()?.chunks(n.max(1)).enumerate() {
            let a = Vec::from_iter(
                order.iter().map(|&at| if at < k { a[row * k + at] } else { f64::NAN }),
            );
            let group = self.group(row);
            for (column, &got) in got.iter().enumerate() {
                // Past the last group there are neither weights nor a bias.
                let line = group.unwrap_or(0) * n + column;
                let weights = weights.get(line * k..).unwrap_or_default();
                let products = a.iter().zip(weights).map(|(a, &weight)| a * f64::from(weight));
                let added = [bias.get(line), residual.get(row * n + column)].into_iter().flatten();
                let first = if group.is_some() { 0.0 } else { f64::NAN };
                let (exact, size) = (products.chain(added.copied()))
                    .fold((first, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
                let is_right = match exact.is_finite() {
                    true => (got - exact).abs() <= grid.ulp(exact) + power_of_two(-17) * size,
                    false => !got.is_finite() && (got.is_nan() || !exact.is_nan()),
                };
                ensure!(
                    is_right,
                    "c[{row}, {column}] is {got:e}, not {exact:e}, and its terms' sizes add up to {size:e}"
                );
            }
        }
        Ok(())
    }

    fn layout(&self, tensor: usize, asked: Layout) -> Layout {
        let first_matrix = self.a() + 1 + usize::from(self.bias.is_some());
        let ends = self.ends.as_ref().map(|_| first_matrix + usize::from(self.residual.is_some()));
        match tensor {
            _ if tensor == self.a() => asked,
            _ if tensor < first_matrix || Some(tensor) == ends => Weights::layout(tensor, asked),
            _ => Layout { loose: false, ..asked },
        }
    }

    fn poison(&self, _: &[Array]) -> Option<u8> {
        Some(0x5a)
    }
}
