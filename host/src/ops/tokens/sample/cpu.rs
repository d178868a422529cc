//! Sampling on the host's processors.

use std::ops::Range;
use std::slice;

use ferrotile_device::kernels::tokens::sample::{Race, Rule};

use super::Problem;
use crate::DataType;
use crate::cpu::simd::{Isa, Kernel, Vector};
use crate::cpu::threads::share;
use crate::ops::tokens::read_index;
use crate::ops::tokens::softmax::{LOGIT_WORK, Softmax};

/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(super) unsafe fn sample(problem: &Problem) {
    // SAFETY: the caller's, and each row goes to one thread.
    let work = |rows| unsafe { Isa::best().run(Sequences(problem, rows)) };
    share(problem.rows.into(), LOGIT_WORK * u64::from(problem.logits.columns), &work);
}

struct Sequences<'a>(&'a Problem, Range<u64>);

impl Kernel for Sequences<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Problem { logits: from, tokens, logprobs, seeds, positions, seen, cap, rule, .. } =
            *self.0;
        let mut logits = vec![0.0; from.columns as usize];
        for row in self.1 {
            // SAFETY: the caller's, and these are the row's own elements.
            unsafe {
                from.span(row).widen::<V>(&mut logits);
                let [seed, position] =
                    [seeds, positions].map(|it| it.map_or(0, |it| read_index(it, row)));
                let seen = seen.map_or(&mut [][..], |it| {
                    slice::from_raw_parts_mut(it.row(row), it.columns as usize)
                });
                let softmax = Softmax::of(&mut logits, cap);
                let drawn = drawn(rule, &logits, softmax, seen, Race::new(seed, position as i32));
                let (token, logprob) =
                    drawn.map_or((-1, f32::NAN), |(token, it)| (token as i32, it));
                logprobs.row::<f32>(row).write(logprob);
                match tokens.start.dtype {
                    DataType::S64 => tokens.row::<i64>(row).write(token.into()),
                    _ => tokens.row::<i32>(row).write(token),
                }
            }
        }
    }
}

/// One row's token and its log-probability, unless the logits have none.
fn drawn(
    rule: Rule,
    logits: &[f32],
    softmax: Softmax,
    seen: &mut [u32],
    race: Race,
) -> Option<(usize, f32)> {
    let is_seen =
        |token: usize| seen.get(token / 32).is_some_and(|word| word >> (token % 32) & 1 != 0);
    let scores = (0..logits.len()).map(|it| (rule.score(logits[it], is_seen(it)), it));
    let order = |a: &(f32, usize), b: &(f32, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    let (best, mut token) =
        scores.clone().min_by(order).filter(|it| softmax.sum > 0.0 && it.0.is_finite())?;

    if !rule.is_greedy {
        let mut allowed = Vec::from_iter(scores);
        let logit = |score: f32| (score - best) * rule.rate;
        if rule.top_k > 0 {
            allowed.select_nth_unstable_by(rule.top_k as usize, order);
            allowed.truncate(rule.top_k as usize);
        }
        let weight = |it: &(f32, usize)| f64::from(logit(it.0).exp());
        if rule.top_p < f32::INFINITY {
            let mut left = f64::from(rule.top_p) * allowed.iter().map(weight).sum::<f64>();
            allowed.sort_unstable_by(order);
            allowed.retain(|it| {
                left -= weight(it);
                left + weight(it) > 0.0 || it.1 == token
            });
        }
        let near = allowed.into_iter().filter(|it| it.0 >= best - rule.reach);
        let times = near.map(|(score, it)| (logit(score) + race.noise(it as u32, f32::ln), it));
        token = times.min_by(order)?.1;
    }
    if let Some(word) = seen.get_mut(token / 32) {
        *word |= 1 << (token % 32);
    }
    Some((token, softmax.log_probability(logits[token])))
}
