//! Draws a token from each row of logits.
//!
//! The draw is a race: each token gets noise from the seed, and the best of those that are allowed wins. Each thread
//! takes every so many tokens and remembers its best few, so most questions about the best tokens read no memory.

use super::measure::Measured;
use super::{Instance, Step::Sample};
use crate::abi::views::*;
use crate::format::DataType::{Bf16, F16, F32};
use crate::format::Noise;
#[cfg(gpu)]
use {
    super::measure::{PIECE, Softmax, capped},
    crate::abi::Numbered,
    crate::geometry::VECTOR_LEN,
    crate::tile::expert::{Of, Shaped, ordered, unordered},
    crate::tile::{Pass, Row, Shape, Values, exp, kernel, log},
};

/// The most tokens in a vocabulary, which f32 counts exactly.
pub const MAX_TOKENS: u32 = 1 << 24;

arguments! {
    /// Which tokens may be drawn, and how likely each is.
    #[derive(Debug)]
    pub struct Rule {
        /// What the logit of a token that has been seen is divided by, or if that is negative multiplied.
        penalty: f32,
        /// Whether the best token is taken.
        is_greedy: bool,
        /// 1 over the temperature.
        rate: f32,
        /// The best tokens that are allowed, or 0 for all.
        top_k: u32,
        /// A token is allowed if better ones have less than this share of those tokens' weight. It may be infinite.
        top_p: f32,
        /// How far below the best score an allowed one may be. It may be infinite.
        reach: f32,
    }
}

impl Rule {
    /// The score of a `logit` that has been capped. The two zeros are one.
    #[inline(always)]
    pub fn score(self, logit: f32, is_seen: bool) -> f32 {
        let factor = if logit < 0.0 { self.penalty } else { 1.0 / self.penalty };
        (if is_seen { logit * factor } else { logit }) + 0.0
    }
}

/// The random numbers of one draw.
#[derive(Clone, Copy)]
pub struct Race(u64);

impl Race {
    /// That of a sequence with this `seed`, for the token at this `position`.
    #[inline(always)]
    pub fn new(seed: i64, position: i32) -> Self {
        let sequence = Noise::new(seed.cast_unsigned()).key;
        Self(Noise::new(sequence ^ u64::from(position.cast_unsigned())).key)
    }

    /// What is added to a `token`'s logit: less the logarithm of an exponential wait, which has Gumbel's distribution.
    #[inline(always)]
    pub fn noise(self, token: u32, log: impl Fn(f32) -> f32) -> f32 {
        let bits = (Noise::new(self.0 ^ u64::from(token)).key >> 32) as u32;
        let uniform = move |bits: u32| (bits as f32 + 0.5) / 4_294_967_296.0;
        // Short waits win, and 1 - u would lose their digits.
        let u = uniform(bits);
        let short = u * (1.0 + u * (0.5 + u * (1.0 / 3.0 + u * 0.25)));
        -log(if u < 1.0 / 32.0 { short } else { -log(uniform(!bits)) })
    }
}

arguments! {
    /// The kernel's arguments.
    pub struct Args<T: Float> {
        /// Each row's logits.
        logits: Spans<T>,
        /// Their pieces.
        measured: Measured,
        /// A bit for each token that the row has seen, unless this has no columns.
        seen: Spans<i32>,
        /// The same memory.
        marks: SpansMut<i32>,
        /// Its seed, unless this has no columns.
        seeds: Spans<i64>,
        /// Likewise, the position that it draws for.
        positions: Spans<i32>,
        /// Its token, in one word or two.
        tokens: SpansMut<i32>,
        /// Its log-probability.
        logprobs: PerRowMut<f32>,
        /// How it is drawn.
        rule: Rule,
    }
}

instances! {
    [gpu] "tokens_" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [("sample" "", Sample, false)]
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Numbered, type S = Shaped<{ I.is_ragged }>, type T = Of<{ I.dtype }>)]
fn sample<S: Shape, T: Float>(row: &mut Row<S>, args: Args<T>) -> Pass {
    let (rule, softmax, has_seen) = (args.rule, args.measured.softmax(row, args.logits)?, args.seen.width() > 0);
    let (mut first, mut end) = (0, args.logits.width());
    if rule.is_greedy && rule.penalty == 1.0 {
        first = PIECE * row.min(Values::splat(softmax.best_piece.min((MAX_TOKENS / PIECE) as f32)))? as u32;
        end = end.min(first + PIECE);
    }
    let tokens = [first + softmax.thread, row.width() / VECTOR_LEN, end];
    let share = Share { softmax, seen: row.table(args.seen), has_seen, rule, tokens, kept: [Key::NONE; KEPT] };
    let kept = share.scan(share.kept, move |kept, key| key.among(kept, rule.is_greedy));
    let mut chosen = best(row, kept[0])?;
    let is_sound = softmax.sum > 0.0 && chosen.score().is_finite();

    if is_sound && !rule.is_greedy {
        let race = Race::new(
            row.table(args.seeds).get(0).unwrap_or(0),
            row.table(args.positions).get(0).unwrap_or(0),
        );
        chosen = Share { kept, ..share }.draw(row, chosen.score(), race)?;
    }

    let token = if is_sound { chosen.token() } else { u32::MAX };
    row.store_once(args.logprobs, softmax.log_probability(token));
    row.store_at(args.tokens, 0, token.cast_signed());
    row.store_at(args.tokens, 1, token.cast_signed() >> 31);
    let word = share.seen.get(if softmax.thread == 0 { token / 32 } else { u32::MAX }).unwrap_or(0);
    row.store_at(args.marks, token / 32, word | 1 << (token % 32));
    Ok(())
}

/// The best tokens that a thread remembers.
#[cfg(gpu)]
const KEPT: usize = 4;

/// A token and its score, ordered by that. Of equals, the lower token is the better.
#[cfg(gpu)]
#[derive(Clone, Copy)]
struct Key(u64);

#[cfg(gpu)]
impl Key {
    /// It is below any token's.
    const NONE: Self = Self(0);

    #[inline(always)]
    fn new(score: f32, token: u32) -> Self {
        Self(u64::from(ordered(score)) << 32 | u64::from(MAX_TOKENS - 1 - token))
    }

    #[inline(always)]
    fn merit(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    fn score(self) -> f32 {
        if self.merit() == 0 { f32::NEG_INFINITY } else { unordered(self.merit()) }
    }

    #[inline(always)]
    fn token(self) -> u32 {
        MAX_TOKENS - 1 - self.0 as u32
    }

    /// The best of it and those of some lower tokens, in order. Only the first is right if that `suffices`.
    #[inline(always)]
    fn among(self, mut kept: [Self; KEPT], suffices: bool) -> [Self; KEPT] {
        let better = move |other: Self| if self.merit() > other.merit() { self } else { other };
        if !suffices {
            unrolled!(step below KEPT - 1 => {
                let (above, at) = (kept[KEPT - 2 - step], KEPT - 1 - step);
                kept[at] = if self.merit() > above.merit() { above } else { better(kept[at]) };
            });
        }
        kept[0] = better(kept[0]);
        kept
    }
}

/// The tokens that one thread takes.
#[cfg(gpu)]
#[derive(Clone, Copy)]
struct Share<T> {
    softmax: Softmax<T>,
    seen: Table<i32>,
    has_seen: bool,
    rule: Rule,
    /// The first, the step to the next, and the end.
    tokens: [u32; 3],
    /// The best of them, in order.
    kept: [Key; KEPT],
}

#[cfg(gpu)]
impl<T: Float> Share<T> {
    /// Folds each token's key, in their order.
    #[inline(always)]
    fn scan<A: Copy>(self, mut all: A, fold: impl Fn(A, Key) -> A + Copy) -> A {
        /// The loads that are in flight together.
        const BATCH: usize = 8;

        let [mut first, step, end] = self.tokens;
        while first < end {
            let tokens = unrolled!(at in BATCH => first + at as u32 * step);
            let mut logits = unrolled!(at in BATCH => self.softmax.logits.get(tokens[at]).unwrap_or(0.0));
            let mut words = [0; BATCH];
            if self.has_seen {
                words = unrolled!(at in BATCH => self.seen.get(tokens[at] / 32).unwrap_or(0));
            }
            if self.softmax.cap > 0.0 {
                logits = unrolled!(at in BATCH => capped(logits[at], self.softmax.cap));
            }
            unrolled!(at below BATCH => if tokens[at] < end {
                let score = self.rule.score(logits[at], words[at] >> (tokens[at] % 32) & 1 != 0);
                all = fold(all, Key::new(score, tokens[at]));
            });
            first += BATCH as u32 * step;
        }
        all
    }

    /// Folds the keys that are at least `floor`, which is not [`Key::NONE`]: those that are kept, or if it
    /// `is_exact` all.
    #[inline(always)]
    fn fold<A: Copy>(self, floor: Key, is_exact: bool, mut all: A, fold: impl Fn(A, Key) -> A + Copy) -> A {
        let counted = move |all: A, key: Key| if key.0 >= floor.0 { fold(all, key) } else { all };
        if is_exact && self.kept[KEPT - 1].0 >= floor.0 {
            return self.scan(all, counted);
        }
        unrolled!(at below KEPT => all = counted(all, self.kept[at]));
        all
    }

    /// A key that just `top_k` tokens reach, found bit by bit.
    #[inline(always)]
    fn top_k<S: Shape>(self, row: &mut Row<S>) -> Pass<Key> {
        let (wanted, deepest) = (self.rule.top_k as f32, best(row, self.kept[KEPT - 1])?);
        let (mut floor, mut bit, mut is_exact) = (0, 1u64 << 63, false);
        while bit > 0 {
            let probe = Key(floor | bit);
            let count = row.sum_threads(self.fold(probe, is_exact, 0.0, |count, _| count + 1.0))?;
            // The kept keys alone can show that there are too many.
            is_exact = !is_exact && count <= wanted && probe.0 <= deepest.0;
            if !is_exact {
                floor = if count >= wanted { probe.0 } else { floor };
                let next = if bit == 1 << 32 { u64::from(MAX_TOKENS / 2) } else { bit / 2 };
                bit = if count == wanted { 0 } else { next };
            }
        }
        Ok(Key(floor))
    }

    /// The winner among the allowed tokens, whose best score is `top`.
    #[inline(always)]
    fn draw<S: Shape>(self, row: &mut Row<S>, top: f32, race: Race) -> Pass<Key> {
        let Rule { rate, top_k, top_p, reach, .. } = self.rule;
        let logit = move |key: Key| (key.score() - top) * rate;
        let least = Key::new((top - reach).max(f32::MIN), MAX_TOKENS - 1);
        let mut floor = if top_k > 0 { self.top_k(row)? } else { least };
        let (mut chosen, mut limit) = (Key::NONE, f32::INFINITY);
        // At first this weighs all that top-k allows, and then those that are better than the last winner. If they
        // have too much, they race again without it.
        loop {
            let is_first = chosen.0 == 0;
            let mut weight = 0.0;
            if top_p < f32::INFINITY {
                let from = if is_first && top_k == 0 { Key(1) } else { floor };
                weight = row.sum_threads(self.fold(from, true, 0.0, move |sum, key| sum + exp(logit(key))))?;
                limit = if is_first { top_p * weight } else { limit };
            }
            if !is_first && (weight < limit || weight == 0.0) {
                return Ok(chosen);
            }
            let (own, time) = self.fold(
                Key(floor.0.max(least.0)),
                true,
                (Key::NONE, f32::NEG_INFINITY),
                move |(own, time), key| {
                    let new = logit(key) + race.noise(key.token(), log);
                    if new > time { (key, new) } else { (own, time) }
                },
            );
            let winning = row.max(Values::splat(time))?;
            chosen = best(row, if time == winning { own } else { Key::NONE })?;
            floor = Key(chosen.0 + 1);
        }
    }
}

/// The best of each thread's `key`. If none has one, it is that of the last token that there could be.
#[cfg(gpu)]
#[inline(always)]
fn best<S: Shape>(row: &mut Row<S>, key: Key) -> Pass<Key> {
    let score = row.max(Values::splat(key.score()))?;
    let token = if key.score() == score { key.token() } else { MAX_TOKENS - 1 };
    Ok(Key::new(score, row.min(Values::splat(token as f32))? as u32))
}
