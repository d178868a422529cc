//! The block in float64.

use crate::{
    DEPTHS, EPS, HEAD, HEADS, HIDDEN, KV_HEADS, Q_HEADS, Result, TOKENS, WIDTH, Weights, widen,
};

// Limits on the relative error. Rounding to bf16 costs about 0.002, and to e4m3 0.026.
const BF16: f64 = 0.003;
const FP8: f64 = 0.03;
const WHOLE: f64 = 0.08;

/// Each result that the device keeps, and its limit given the results before it.
pub const STEPS: [(&str, f64); 8] = [
    ("norm", FP8),
    ("QKV and RoPE", BF16),
    ("attention, quantised", FP8),
    ("projection and residual", BF16),
    ("norm", FP8),
    ("gate and up", BF16),
    ("SiLU and product", FP8),
    ("down and residual", BF16),
];

/// Prints the errors of the device's `results`, whose linear layers were `rounded`.
pub fn compare(
    x: &[f64],
    weights: &Weights,
    rounded: &[Vec<f64>],
    results: &[Vec<f64>; 8],
) -> Result<()> {
    let mut errors = Vec::new();
    block(x, weights, rounded, |exact| {
        let step = errors.len();
        errors.push((STEPS[step], relative_error(&results[step], &exact)));
        results[step].clone()
    });
    let whole = block(x, weights, &weights.linear.each_ref().map(|it| widen(it)), |exact| exact);
    errors
        .push((("the whole block, from bf16 weights", WHOLE), relative_error(&results[7], &whole)));
    for ((name, limit), error) in &errors {
        println!("  {error:.4} (limit {limit:.3})  {name}");
    }
    let is_right = errors.iter().all(|((_, limit), error)| error <= limit);
    if is_right { Ok(()) } else { Err("an error is past its limit".into()) }
}

/// It goes on from what `step` makes of each of [`STEPS`].
fn block(
    x: &[f64],
    weights: &Weights,
    layers: &[Vec<f64>],
    mut step: impl FnMut(Vec<f64>) -> Vec<f64>,
) -> Vec<f64> {
    let linear = |a: &[f64], at: usize| -> Vec<f64> {
        let row = |a| layers[at].chunks(DEPTHS[at]).map(move |b| dot(a, b));
        a.chunks(DEPTHS[at]).flat_map(row).collect()
    };
    let norm = |x: &[f64], at: usize| -> Vec<f64> {
        let row = |row: &[f64]| -> Vec<f64> {
            let rms = (dot(row, row) / WIDTH as f64 + f64::from(EPS)).sqrt();
            row.iter()
                .zip(&weights.norms[at])
                .map(|(x, weight)| x / rms * weight.to_f64())
                .collect()
        };
        x.chunks(WIDTH).flat_map(row).collect()
    };
    let add = |a: Vec<f64>, b: &[f64]| a.iter().zip(b).map(|(a, b)| a + b).collect();

    let normed = step(norm(x, 0));
    let qkv = step(turned(linear(&normed, 0)));
    let attended = step(attention(&qkv));
    let middle = step(add(linear(&attended, 1), x));
    let normed = step(norm(&middle, 1));
    let both = step(linear(&normed, 2));
    let gated = both.chunks(2 * HIDDEN).flat_map(|row| {
        row.iter().zip(&row[HIDDEN..]).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up)
    });
    let gated = step(gated.collect());
    step(add(linear(&gated, 3), &middle))
}

/// The cosines and sines, with a row for each token.
pub fn tables() -> [Vec<f32>; 2] {
    let angle = |at: usize| {
        let (token, pair) = (at / (HEAD / 2), at % (HEAD / 2));
        token as f32 * 100_000f32.powf(-2.0 * pair as f32 / HEAD as f32)
    };
    [f32::cos, f32::sin].map(|function| (0..TOKENS * HEAD / 2).map(angle).map(function).collect())
}

fn turned(mut qkv: Vec<f64>) -> Vec<f64> {
    let [cos, sin] = tables();
    for (token, heads) in qkv.chunks_mut(HEADS * HEAD).enumerate() {
        for head in heads.chunks_mut(HEAD).take(Q_HEADS + KV_HEADS) {
            for pair in 0..HEAD / 2 {
                let [cos, sin] =
                    [&cos, &sin].map(|table| f64::from(table[token * HEAD / 2 + pair]));
                let (a, b) = (head[pair], head[pair + HEAD / 2]);
                (head[pair], head[pair + HEAD / 2]) = (a * cos - b * sin, b * cos + a * sin);
            }
        }
    }
    qkv
}

/// Causal attention, in which groups of queries share a key and a value.
pub fn attention(qkv: &[f64]) -> Vec<f64> {
    let head = |token: usize, head: usize| &qkv[(token * HEADS + head) * HEAD..][..HEAD];
    let mut out = Vec::new();
    for (token, query) in (0..TOKENS * Q_HEADS).map(|at| (at / Q_HEADS, at % Q_HEADS)) {
        let key = Q_HEADS + query / (Q_HEADS / KV_HEADS);
        let score = |other| dot(head(token, query), head(other, key)) / (HEAD as f64).sqrt();
        let powers: Vec<_> = (0..=token).map(score).map(f64::exp).collect();
        let total: f64 = powers.iter().sum();
        out.extend((0..HEAD).map(|at| {
            (0..=token)
                .map(|other| powers[other] / total * head(other, key + KV_HEADS)[at])
                .sum::<f64>()
        }));
    }
    out
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The length of the error over that of `exact`.
fn relative_error(got: &[f64], exact: &[f64]) -> f64 {
    let errors: Vec<_> = got.iter().zip(exact).map(|(got, exact)| got - exact).collect();
    (dot(&errors, &errors) / dot(exact, exact)).sqrt()
}
