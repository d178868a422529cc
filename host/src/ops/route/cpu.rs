//! Routing on the host's processors.

use std::ops::Range;

use ferrotile_device::kernels::experts::route::{LEAST_SUM, Rule};

use super::problem::Problem;
use crate::DataType;
use crate::cpu::simd::{Isa, Kernel, Vector};
use crate::cpu::span::{Span, pointer};
use crate::cpu::threads::share;

/// An expert takes about as long as so many elements of a norm, which is how threads count work.
const EXPERT_WORK: u64 = 32;

/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(super) unsafe fn route(problem: &Problem) {
    // SAFETY: the caller's, and each token goes to one thread.
    let work = |tokens| unsafe { Isa::best().run(Tokens { problem, tokens }) };
    share(problem.tokens.count(), EXPERT_WORK * u64::from(problem.experts), &work);
}

struct Tokens<'a> {
    problem: &'a Problem,
    tokens: Range<u64>,
}

impl Kernel for Tokens<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Problem { tensors: [from, to, indices], experts, rule, .. } = *self.problem;
        let mut logits = vec![0.0; experts as usize];
        let bias = self.problem.bias.map(|bias| {
            let mut values = logits.clone();
            // SAFETY: the caller's.
            unsafe { Span::new(bias, 0).widen::<V>(&mut values) };
            values
        });
        for token in self.tokens {
            let offsets = self.problem.tokens.offsets(token);
            // SAFETY: the caller's, and these are the token's own elements.
            unsafe {
                Span::new(from, offsets[0]).widen::<V>(&mut logits);
                let (weights, chosen) = routed(rule, &logits, bias.as_deref());
                Span::new(to, offsets[1]).narrow::<V>(&weights);
                let start = pointer(indices, offsets[2]);
                for (at, expert) in chosen.into_iter().enumerate() {
                    match indices.dtype {
                        DataType::S64 => start.cast::<i64>().add(at).write(expert as i64),
                        _ => start.cast::<i32>().add(at).write(expert as i32),
                    }
                }
            }
        }
    }
}

/// One token's weights and experts.
fn routed(rule: Rule, logits: &[f32], bias: Option<&[f32]>) -> (Vec<f32>, Vec<usize>) {
    let mut keys = logits.to_vec();
    if let Some(bias) = bias {
        keys = scores(rule, logits).iter().zip(bias).map(|(score, bias)| score + bias).collect();
    }
    let (len, mut open) = (rule.group_len as usize, Vec::from_iter(0..keys.len()));
    if rule.top_groups > 0 {
        let counted = if bias.is_some() { len.min(2) } else { 1 };
        let merit = |group: &[f32]| {
            best(group, (0..len).collect(), counted).into_iter().map(|at| group[at]).sum()
        };
        let merits = Vec::from_iter(keys.chunks(len).map(merit));
        let kept = best(&merits, (0..merits.len()).collect(), rule.top_groups as usize);
        open = kept.into_iter().flat_map(|group| group * len..(group + 1) * len).collect();
    }
    let chosen = best(&keys, open, rule.top_k as usize);

    let picked = |values: &[f32]| Vec::from_iter(chosen.iter().map(|&expert| values[expert]));
    let weights =
        if rule.normalizes { scores(rule, &picked(logits)) } else { picked(&scores(rule, logits)) };
    let total = if rule.is_sigmoid && rule.normalizes { sum(&weights) + LEAST_SUM } else { 1.0 };
    let scale = if keys.iter().any(|key| key.is_nan()) { f32::NAN } else { rule.scale };
    (weights.into_iter().map(|weight| weight / total * scale).collect(), chosen)
}

fn sum(values: &[f32]) -> f32 {
    values.iter().copied().map(f64::from).sum::<f64>() as f32
}

fn scores(rule: Rule, logits: &[f32]) -> Vec<f32> {
    if rule.is_sigmoid {
        return logits.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect();
    }
    let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let powers = Vec::from_iter(logits.iter().map(|logit| (logit - top).exp()));
    let total = sum(&powers);
    powers.into_iter().map(|power| power / total).collect()
}

/// So many of the `open` places, from 1 to all, by their `keys`. The lower of equals comes first.
fn best(keys: &[f32], mut open: Vec<usize>, count: usize) -> Vec<usize> {
    // Adding 0 makes the two zeros equal.
    let order = |a: &usize, b: &usize| (keys[*b] + 0.0).total_cmp(&(keys[*a] + 0.0)).then(a.cmp(b));
    open.select_nth_unstable_by(count - 1, order);
    open.truncate(count);
    open.sort_unstable_by(order);
    open
}
