//! A mixture of experts: the block's workload, against float64, and its checks and its routing's.

mod checks;
mod route;

use ferrotile::{Activation, ExpertLayer, Experts, WeightFormat};

use self::route::Routed;
use crate::packed::Weights;
use crate::prelude::*;
use crate::quantize::gate::factor;

pub(crate) const OPERATION: Operation = Operation {
    name: "experts",
    checks: |_| checks::all().into_iter().chain(grouped([("route", route::checks())])).collect(),
    cover: |device, launched| {
        route::cover(device, launched).and_then(|()| checks::cover(device, launched))
    },
    benchmarks: &[
        Benchmark::on_request("route", |Size { dtype, dims: [tokens, experts], .. }| {
            Box::new(Routed { normalize: true, ..Routed::new(dtype, tokens, [experts, 8]) })
        }),
        Benchmark::on_request("experts", |Size { dtype, dims: [tokens, width], .. }| {
            Box::new(Block::new(dtype, tokens, [8, 8], [width, 3 * width / 8]))
        }),
    ],
};

/// The positions of the first inputs. Each layer's matrices, any order and any bias follow.
const X: usize = 0;
const INDICES: usize = 1;
const WEIGHTS: usize = 2;
const LAYERS: usize = 3;

/// Normal random tokens, each of which has chosen different experts.
#[derive(Clone, Copy, Debug)]
struct Block {
    dtype: DataType,
    tokens: usize,
    experts: usize,
    top_k: usize,
    /// H and I.
    widths: [usize; 2],
    index: DataType,
    weight: DataType,
    bias: Option<DataType>,
    /// The format and the group of packed experts.
    coding: Option<(WeightFormat, usize)>,
    /// Whether those permute K.
    is_ordered: bool,
    activation: Activation,
    interleaved: bool,
    limit: f32,
    alpha: Option<f32>,
}

impl Block {
    fn new(
        dtype: DataType,
        tokens: usize,
        [experts, top_k]: [usize; 2],
        widths: [usize; 2],
    ) -> Self {
        Self {
            dtype,
            tokens,
            experts,
            top_k,
            widths,
            index: S64,
            weight: F32,
            bias: None,
            coding: None,
            is_ordered: false,
            activation: Activation::Silu,
            interleaved: false,
            limit: f32::INFINITY,
            alpha: None,
        }
    }

    /// As gpt-oss has it, with a limit that many values reach.
    fn clamped(self) -> Self {
        Self { bias: Some(self.dtype), interleaved: true, limit: 1.25, alpha: Some(1.702), ..self }
    }

    /// N and K of a `layer`, and how it is packed.
    fn layer(self, layer: usize) -> ([usize; 2], Option<Weights>) {
        let ([width, inner], matrices) = (self.widths, Some(self.experts));
        let (dims, is_ordered) = ([[2 * inner, width], [width, inner]][layer], self.is_ordered);
        (dims, self.coding.map(|it| Weights { matrices, is_ordered, ..Weights::new(it, dims) }))
    }

    /// The inputs that each layer has.
    fn layer_len(self) -> usize {
        1 + usize::from(self.is_ordered) + usize::from(self.bias.is_some())
    }

    /// Indices that repeat `values`.
    fn indices(self, values: impl IntoIterator<Item = i64>) -> Result<Array> {
        let size = self.index.bits() as usize / 8;
        let bytes = values.into_iter().flat_map(|it| it.to_le_bytes().into_iter().take(size));
        Array { dtype: self.index, dims: vec![], bytes: bytes.collect() }
            .repeated(&[self.tokens, self.top_k])
    }

    /// What an expert's `layer` makes of a row, in `inputs`.
    fn linear(
        self,
        layer: usize,
        inputs: &[Array],
    ) -> Result<impl Fn(usize, &[Near]) -> Vec<Near>> {
        let (([n, k], packed), grid) = (self.layer(layer), Grid::of(self.dtype)?);
        let own = &inputs[LAYERS + layer * self.layer_len()..][..self.layer_len()];
        let (matrices, order) = match packed {
            Some(packed) => packed.read(own)?,
            None => (own[0].values()?.into_iter().map(|it| it as f32).collect(), (0..k).collect()),
        };
        let bias = self.bias.map_or(Ok(Vec::new()), |_| own[own.len() - 1].values())?;
        Ok(move |expert: usize, row: &[Near]| {
            let output = |line: usize| {
                let products =
                    order.iter().zip(&matrices[line * k..]).map(|(&at, &it)| (row[at], it.into()));
                Near::sum(products.chain(bias.get(line).map(|&it| (Near(1.0, 0.0), it))), grid)
            };
            (expert * n..(expert + 1) * n).map(output).collect()
        })
    }

    fn gated(self, gate: Near, up: Near, grid: Grid) -> Near {
        let (limit, alpha) = (f64::from(self.limit), self.alpha.map_or(1.0, f64::from));
        let a = gate.0.clamp(f64::NEG_INFINITY, limit);
        let a = a * factor(self.activation, alpha * a);
        let b = up.0.clamp(-limit, limit) + f64::from(u8::from(self.alpha.is_some()));
        // No activation is steeper than 1.2.
        let carried = 1.2 * gate.1 * (b.abs() + up.1) + a.abs() * up.1;
        Near::rounded(a * b, carried + power_of_two(-16) * (a * b).abs() + power_of_two(-60), grid)
    }
}

/// A value, and how far from it a right result may be.
#[derive(Clone, Copy)]
struct Near(f64, f64);

impl Near {
    /// What all within `slack` of `exact` rounds to.
    fn rounded(exact: f64, slack: f64, grid: Grid) -> Self {
        let [low, high] = [exact - slack, exact + slack].map(|it| grid.round(it));
        Self(low.midpoint(high), (high - low) / 2.0)
    }

    /// A sum of products, within 2^-17 of the sum of their sizes, and then rounded.
    fn sum(terms: impl Iterator<Item = (Self, f64)>, grid: Grid) -> Self {
        let (exact, slack) =
            terms.fold((0.0, 0.0), |(exact, slack), (Self(value, distance), by)| {
                (
                    exact + value * by,
                    slack + (distance + power_of_two(-17) * value.abs()) * by.abs(),
                )
            });
        Self::rounded(exact, slack, grid)
    }
}

/// The elements of an array of s32 or s64. A negative one is very large.
fn unsigned(array: &Array) -> Vec<usize> {
    let element =
        |bytes: &[u8]| bytes.iter().rev().fold(0, |all, &byte| all << 8 | usize::from(byte));
    array.bytes.chunks(array.element_bytes()).map(element).collect()
}

impl Workload for Block {
    fn inputs(&self) -> Result<Vec<Array>> {
        let Self { dtype, tokens, experts, top_k, .. } = *self;
        let (mut random, all) = (fastrand::Rng::with_seed(0), 0..experts as i64);
        let chosen = (0..tokens).flat_map(|_| {
            let mut all = Vec::from_iter(all.clone());
            random.shuffle(&mut all);
            all.into_iter().take(top_k)
        });
        // Packed weights are large, and f16 must hold what two layers make.
        let deviation = if self.coding.is_some() { 0.125 } else { 1.0 };
        let mut inputs = vec![
            Array::normal(dtype, &[tokens, self.widths[0]], (0.0, deviation), 1)?,
            self.indices(chosen)?,
            Array::normal(self.weight, &[tokens, top_k], (0.5, 0.5), 2)?,
        ];
        for (layer, seed) in [(0, 3), (1, 5)] {
            let ([n, k], packed) = self.layer(layer);
            inputs.extend(match packed {
                Some(packed) => packed.arrays(&packed.draw())?,
                None => vec![Array::normal(
                    dtype,
                    &[experts, n, k],
                    (0.0, (k as f64).powf(-0.5)),
                    seed,
                )?],
            });
            let bias =
                self.bias.map(|dtype| Array::normal(dtype, &[experts, n], (0.0, 1.0), seed + 1));
            inputs.extend(bias.transpose()?);
        }
        Ok(inputs)
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        Ok(vec![TensorDesc::packed(self.dtype, &[self.tokens, self.widths[0]])?])
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let [x, indices, weights] = [(); 3].map(|()| on.input());
        let [gate_up, down] = [0, 1].map(|layer| {
            let (matrices, order) = (on.input(), self.is_ordered.then(|| on.input()));
            let layer = match self.layer(layer).1 {
                Some(packed) => ExpertLayer::packed(matrices, packed.packing()?, order),
                None => ExpertLayer::new(matrices),
            };
            anyhow::Ok(self.bias.map(|_| on.input()).into_iter().fold(layer, ExpertLayer::bias))
        });
        let block = Experts::new(x, indices, weights, [gate_up?, down?], on.output())
            .activation(self.activation)
            .interleaved(self.interleaved)
            .limit(self.limit);
        Ok(self.alpha.into_iter().fold(block, Experts::alpha).plan(device)?)
    }

    /// Each step's results are the nearest to some values within its bound.
    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let (Self { experts, top_k, widths: [width, inner], .. }, grid) =
            (*self, Grid::of(self.dtype)?);
        let (gate_up, down) = (self.linear(0, inputs)?, self.linear(1, inputs)?);
        let x = Vec::from_iter(inputs[X].values()?.into_iter().map(|it| Near(it, 0.0)));
        let (indices, weights) = (unsigned(&inputs[INDICES]), inputs[WEIGHTS].values()?);
        for (token, got) in outputs[0].values()?.chunks(width.max(1)).enumerate() {
            let result = |expert| {
                if expert > experts {
                    return vec![Near(f64::NAN, 0.0); width];
                }
                let both = gate_up(expert, &x[token * width..]);
                let pair =
                    |at| if self.interleaved { [2 * at, 2 * at + 1] } else { [at, inner + at] };
                let gated =
                    (0..inner).map(pair).map(|[gate, up]| self.gated(both[gate], both[up], grid));
                down(expert, &Vec::from_iter(gated))
            };
            let pairs =
                (token * top_k..(token + 1) * top_k).filter(|&pair| indices[pair] != experts);
            let results = Vec::from_iter(pairs.map(|pair| (result(indices[pair]), weights[pair])));
            for (column, &got) in got.iter().enumerate() {
                let Near(value, distance) =
                    Near::sum(results.iter().map(|(row, by)| (row[column], *by)), grid);
                ensure!(
                    (got - value).abs() <= distance || got.is_nan() && value.is_nan(),
                    "y[{token}, {column}] is {got:e}, but must be within {distance:e} of {value:e}"
                );
            }
        }
        Ok(())
    }

    fn verify_drawn(&self, device: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        ensure!(outputs[0].values()?.iter().all(|it| it.is_finite()), "y is not finite");
        self.verify(device, inputs, outputs)
    }

    fn layout(&self, tensor: usize, asked: Layout) -> Layout {
        let in_layer = tensor.checked_sub(LAYERS).filter(|at| *at < 2 * self.layer_len());
        match in_layer.map(|at| at % self.layer_len()) {
            None if tensor == INDICES => asked.packed(),
            Some(at) if at > 0 || self.coding.is_some() => Weights::layout(at, asked),
            _ => asked,
        }
    }

    fn poison(&self, _: &[Array]) -> Option<u8> {
        Some(0x5a)
    }
}
