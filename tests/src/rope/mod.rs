//! Rotary position embedding: its workload, against float64, and its checks.

mod caching;
mod checks;

use ferrotile::{Rope, Tensor};

use crate::prelude::*;

pub(crate) const OPERATION: Operation = Operation {
    name: "rope",
    checks: |_| {
        checks::all().into_iter().chain(grouped([("caching", caching::checks())])).collect()
    },
    cover: checks::cover,
    benchmarks: &[
        Benchmark::new("rope", |at| Box::new(heads(at))),
        Benchmark::new("norm-rope", |at| Box::new(heads(at).normed())),
    ],
};

/// Heads of 128 columns, a fifth of which are keys.
fn heads(Size { dtype, dims: [rows, width], .. }: Size) -> Rotated {
    let heads = width.div_ceil(128);
    Rotated::new(dtype, &[rows], [heads - heads / 5, heads / 5], width.min(128))
}

/// The positions that the tables have.
const TABLE_ROWS: usize = 23;

const EPS: f32 = 1e-3;

/// Rotating normal random heads. Its inputs are q, k, cos and sin, and then those that it has of the
/// positions and the two weights.
#[derive(Clone, Debug)]
pub struct Rotated {
    /// The type of the heads.
    pub dtype: DataType,
    /// The dimensions before them.
    pub tokens: Vec<usize>,
    /// How many q and k have.
    pub heads: [usize; 2],
    /// D.
    pub width: usize,
    /// R / 2.
    pub pairs: usize,
    /// Whether a pair's columns adjoin.
    pub interleaved: bool,
    /// Whether they turn back.
    pub inverse: bool,
    /// The type of the tables.
    pub table: DataType,
    /// The words in a position, or 0 for none.
    pub position_words: usize,
    /// How many of the first dimensions the positions lack.
    pub broadcast: usize,
    /// The types of the weights.
    pub weights: [Option<DataType>; 2],
    /// What is added to those.
    pub weight_offset: f32,
}

impl Rotated {
    /// Whole heads, in NeoX's pairs, with 32-bit positions.
    pub fn new(dtype: DataType, tokens: &[usize], heads: [usize; 2], width: usize) -> Self {
        Self {
            dtype,
            tokens: tokens.into(),
            heads,
            width,
            pairs: width / 2,
            interleaved: false,
            inverse: false,
            table: dtype,
            position_words: 1,
            broadcast: 0,
            weights: [None; 2],
            weight_offset: 0.0,
        }
    }

    /// With both norms.
    pub fn normed(self) -> Self {
        Self { weights: [Some(self.dtype); 2], ..self }
    }

    fn dims(&self, side: usize) -> Vec<usize> {
        [&self.tokens[..], &[self.heads[side], self.width]].concat()
    }

    /// Positions that repeat `values`.
    fn positions(&self, values: &[i64]) -> Result<Array> {
        let size = 4 * self.position_words;
        let bytes =
            values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect();
        let dims = [&self.tokens[self.broadcast..], &[2][..self.position_words - 1]].concat();
        Array { dtype: S32, dims: vec![], bytes }.repeated(&dims)
    }

    /// The position of each token, if the tables have it.
    fn position(&self, token: usize, inputs: &[Array]) -> Option<usize> {
        if self.position_words == 0 {
            return Some(token % self.tokens.last().unwrap_or(&1));
        }
        let mut positions = inputs[4].bytes.chunks(4 * self.position_words);
        let bytes = positions.nth(token % positions.len())?;
        let position = bytes.iter().rev().fold(0, |all, &byte| all << 8 | usize::from(byte));
        (position < TABLE_ROWS).then_some(position)
    }

    /// The rotation, which takes the first two outputs.
    fn rope<'a>(&self, on: &mut Views<'a>) -> Rope<'a> {
        let [q, k, cos, sin] = std::array::from_fn(|at| on.inputs[at].clone());
        let rope = Rope::new(q, on.output(), cos, sin).k(k, on.output());
        self.finish(rope, &on.inputs[4..])
    }

    /// Its options and the tensors after the tables, on `rope`.
    fn finish<'a>(&self, mut rope: Rope<'a>, rest: &[Tensor<'a>]) -> Rope<'a> {
        let setters = [Rope::positions, Rope::positions_64, Rope::q_weight, Rope::k_weight];
        let [q, k] = self.weights.map(|weight| weight.is_some());
        let given =
            setters.into_iter().zip([self.position_words == 1, self.position_words == 2, q, k]);
        for ((set, _), tensor) in given.filter(|&(_, is_given)| is_given).zip(rest) {
            rope = set(rope, tensor.clone());
        }
        rope.interleaved(self.interleaved)
            .inverse(self.inverse)
            .eps(EPS)
            .weight_offset(self.weight_offset)
    }
}

impl Workload for Rotated {
    fn inputs(&self) -> Result<Vec<Array>> {
        let angle =
            |at: usize| (at / self.pairs) as f64 * 0.9f64.powi((at % self.pairs % 40) as i32);
        let heads =
            (0..2).map(|side| Array::normal(self.dtype, &self.dims(side), (0.1, 2.0), side as u64));
        let tables = [f64::cos, f64::sin].map(|function| {
            Array::from_fn(self.table, &[TABLE_ROWS, self.pairs], |at| function(angle(at)))
        });
        let positions = (self.position_words > 0).then(|| self.positions(&[22, 3, 0, 17, 9]));
        let weights = self.weights.into_iter().zip(2..).filter_map(|(dtype, seed)| {
            Some(Array::normal(dtype?, &[self.width], (1.0, 0.5), seed))
        });
        heads.chain(tables).chain(positions).chain(weights).collect()
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        (0..2).map(|side| Ok(TensorDesc::packed(self.dtype, &self.dims(side))?)).collect()
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        Ok(self.rope(&mut on).plan(device)?)
    }

    /// Each result is the nearest to some value within the bound.
    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let (grid, cos, sin) = (Grid::of(self.dtype)?, inputs[2].values()?, inputs[3].values()?);
        let mut weights = inputs[4 + usize::from(self.position_words > 0)..].iter();
        for side in 0..2 {
            let weight =
                self.weights[side].and_then(|_| weights.next()).map(Array::values).transpose()?;
            let (mut heads, results) = (inputs[side].values()?, outputs[side].values()?);
            for (index, (n, got)) in
                heads.chunks_mut(self.width).zip(results.chunks(self.width)).enumerate()
            {
                if let Some(weight) = &weight {
                    let squares = n.iter().map(|x| x * x).sum::<f64>();
                    let squares = if (squares as f32).is_finite() { squares } else { f64::NAN };
                    let root = (squares / self.width as f64 + f64::from(EPS)).sqrt();
                    for (x, weight) in n.iter_mut().zip(weight) {
                        *x *= (weight + f64::from(self.weight_offset)) / root;
                    }
                }
                let position = self.position(index / self.heads[side], inputs);
                for (column, &got) in got.iter().enumerate() {
                    let (pair, is_second, distance) = if self.interleaved {
                        (column / 2, column % 2 == 1, 1)
                    } else {
                        (column % self.pairs, column >= self.pairs, self.pairs)
                    };
                    let [own, other] = match position.map(|position| position * self.pairs + pair) {
                        None => [f64::NAN; 2],
                        _ if column >= 2 * self.pairs => [n[column], 0.0],
                        Some(at) if is_second => {
                            [n[column] * cos[at], n[column - distance] * sin[at]]
                        }
                        Some(at) => [n[column] * cos[at], -n[column + distance] * sin[at]],
                    };
                    let other = if self.inverse { -other } else { other };
                    let relative = power_of_two(if weight.is_some() { -19 } else { -23 });
                    let (exact, slack) = (own + other, relative * (own.abs() + other.abs()));
                    let near = grid.round(exact - slack)..=grid.round(exact + slack);
                    ensure!(
                        near.contains(&got) || got == exact || got.is_nan() && exact.is_nan(),
                        "column {column} of head {index} of output {side} is {got:e}, not {exact:e}"
                    );
                }
            }
        }
        Ok(())
    }
}
