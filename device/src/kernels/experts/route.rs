//! From a token's logits to its experts and their weights. A row is a token, and each thread is an expert, whose
//! vector has one value throughout. It finds its rank by counting, which takes less time than `top_k` maxima do.

use super::{Instance, Lds, Step::Route};
use crate::abi::views::*;
use crate::format::DataType::{Bf16, F16, F32};
#[cfg(gpu)]
use {
    super::MAX_EXPERTS,
    crate::abi::Numbered,
    crate::geometry::VECTOR_LEN,
    crate::tile::expert::{Of, Shaped, ordered},
    crate::tile::{Pass, Row, Shape, Values, exp, kernel},
};

/// Is added to a sum of sigmoids, all of which may be 0.
pub const LEAST_SUM: f32 = 1e-20;

arguments! {
    /// How experts are chosen and weighed.
    #[derive(Debug)]
    pub struct Rule {
        /// The experts that a token chooses.
        top_k: u32,
        /// The experts in a group.
        group_len: u32,
        /// The groups that they are chosen from, or 0 for all. Those have `top_k` experts or more.
        top_groups: u32,
        /// Whether a score is its logit's sigmoid, or else its share of the softmax.
        is_sigmoid: bool,
        /// Whether the chosen scores are divided by their sum.
        normalizes: bool,
        /// What they are then multiplied by.
        scale: f32,
    }
}

arguments! {
    /// The kernel's arguments.
    pub struct Args<T: Float> {
        /// Each token's logits.
        logits: Spans<T>,
        /// What is added to the scores, only to choose by, unless it is empty.
        bias: Table<T>,
        /// Likewise.
        wide_bias: Table<f32>,
        /// Whether there is either.
        has_bias: bool,
        /// The weights of a token's choices.
        weights: SpansMut<f32>,
        /// Their experts, unless this has no columns.
        indices: SpansMut<i32>,
        /// Likewise.
        wide_indices: SpansMut<i64>,
        /// How they are found.
        rule: Rule,
        /// With a float for each thread.
        lds: Lds,
    }
}

instances! {
    [gpu] "experts_" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [("route" "", Route, false)]
}

/// The experts that are ranked among themselves first. Only the best of those are ranked among all.
#[cfg(gpu)]
const HEAT: u32 = 32;

/// The merit of what cannot be chosen.
#[cfg(gpu)]
const BARRED: u32 = 0;

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Numbered, type S = Shaped<{ I.is_ragged }>, type T = Of<{ I.dtype }>)]
fn route<S: Shape, T: Float>(row: &mut Row<S>, args: Args<T>) -> Pass {
    let (Args { has_bias, lds: Lds { columns: lds, .. }, .. }, experts) =
        (args, args.logits.width());
    let Rule { top_k, group_len, top_groups, is_sigmoid, normalizes, scale } = args.rule;
    let expert = row.column(0).unwrap_or(0) / VECTOR_LEN;
    let logit = row.table(args.logits).get(expert).unwrap_or(f32::NEG_INFINITY);
    let bias = args.bias.get(expert).unwrap_or(0.0) + args.wide_bias.get(expert).unwrap_or(0.0);
    // Logits are in the order of their scores, and are not rounded.
    let key = if has_bias { score(row, logit, is_sigmoid)? + bias } else { logit };

    let mut is_open = expert < experts;
    if top_groups > 0 {
        // Here each of the first threads is a group.
        let (mut at, end) = (expert * group_len, experts.min((expert + 1) * group_len));
        let (is_group, mut best, mut second) = (at < end, f32::NEG_INFINITY, f32::NEG_INFINITY);
        publish(row, lds, Some(expert), key.to_bits());
        while at < end {
            (best, second, at) = (best.max(lds.get(at)), second.max(best.min(lds.get(at))), at + 1);
        }
        let merit = merit(if has_bias && group_len > 1 { best + second } else { best }, is_group);
        publish(row, lds, Some(expert), merit);
        publish(row, lds, Some(expert), rank(lds, [0, experts / group_len.max(1)], expert, merit));
        is_open &= lds.get(expert / group_len.max(1)).to_bits() < top_groups;
    }

    let (merit, heat, kept) =
        (merit(key, is_open), expert / HEAT, top_k.next_multiple_of(8).min(HEAT));
    publish(row, lds, Some(expert), merit);
    let in_heat = rank(lds, [heat * HEAT, (heat + 1) * HEAT], expert, merit);
    let (place, is_kept) = (heat * kept + in_heat, in_heat < kept);
    publish(row, lds, is_kept.then_some(place), merit);
    let rank = rank(lds, [0, experts.div_ceil(HEAT) * kept], place, merit);
    let is_chosen = is_open && is_kept && rank < top_k;

    let counted = if normalizes && !is_chosen { f32::NEG_INFINITY } else { logit };
    let mut weight = score(row, if key.is_nan() { key } else { counted }, is_sigmoid)?;
    if is_sigmoid {
        let total = row.sum_threads(weight)?;
        weight /= if normalizes || total.is_nan() { total + LEAST_SUM } else { 1.0 };
    }
    let once = move |column: u32| is_chosen && column.is_multiple_of(VECTOR_LEN);
    let all = Values::splat(weight * scale);
    row.scatter(args.weights, all, move |column, weight| once(column).then_some((rank, weight)));
    row.scatter(args.indices, all, move |column, _| {
        once(column).then_some((rank, expert.cast_signed()))
    });
    row.scatter(args.wide_indices, all, move |column, _| {
        once(column).then_some((rank, expert.into()))
    });
    Ok(())
}

#[cfg(gpu)]
#[inline(always)]
fn score<S: Shape>(row: &mut Row<S>, logit: f32, is_sigmoid: bool) -> Pass<f32> {
    if is_sigmoid {
        return Ok(1.0 / (1.0 + exp(-logit)));
    }
    let power = exp(logit - row.max(Values::splat(logit))?);
    Ok(power / row.sum_threads(power)?)
}

/// An integer that is ordered as `key` is, if that `is_open`. It is never the largest.
#[cfg(gpu)]
#[inline(always)]
fn merit(key: f32, is_open: bool) -> u32 {
    // Adding 0 makes the two zeros equal.
    if is_open { ordered(if key.is_nan() { f32::INFINITY } else { key + 0.0 }) } else { BARRED }
}

/// Lets all threads read each one's `word` at its `place`, once they have read what was there.
#[cfg(gpu)]
#[inline(always)]
fn publish<S: Shape, const LEN: u32>(
    row: &mut Row<S>,
    lds: Shared<LEN>,
    place: Option<u32>,
    word: u32,
) {
    row.barrier();
    if let Some(place) = place {
        lds.set(place, f32::from_bits(word));
    }
    row.barrier();
}

/// How many of the merits from `start` to `end`, in whole eights, come before the `merit` at `place`. Of equals,
/// the earlier does.
#[cfg(gpu)]
#[inline(always)]
fn rank<const LEN: u32>(
    lds: Shared<LEN>,
    [mut start, end]: [u32; 2],
    place: u32,
    merit: u32,
) -> u32 {
    let mut rank = 0;
    while start < end {
        // This shows the compiler that they all exist.
        let first = start & (MAX_EXPERTS - 8);
        let others = unrolled!(at in 8 => lds.get(first + at as u32).to_bits());
        unrolled!(at below 8 => rank += u32::from(others[at] + u32::from(first + (at as u32) < place) > merit));
        start += 8;
    }
    rank
}
