//! A rotation on the host's processors, a token to a thread. A head is read whole before it is written.

use std::ops::Range;
use std::ptr;

use super::caching::Caching;
use super::problem::Problem;
use crate::cpu::codes::read_code;
use crate::cpu::simd::{Isa, Kernel, Vector};
use crate::cpu::span::{Span, pointer};
use crate::cpu::threads;

/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(super) unsafe fn rotate(problem: &Problem) {
    let elements = u64::from(problem.counts[0] + problem.counts[1]) * u64::from(problem.width);
    // SAFETY: the caller's, and each token goes to one thread.
    let work = |tokens| unsafe { Isa::best().run(Task { problem, tokens }) };
    threads::share(problem.tokens.count(), elements, &work);
    if let Some(caching) = problem.caching {
        // SAFETY: the caller's.
        unsafe { fill(problem, caching) };
    }
}

/// Copies k's results and v to their slots. One thread does it, since tokens may share a slot.
///
/// # Safety
/// As for [`rotate`].
unsafe fn fill(problem: &Problem, Caching { v, caches, slots, counts }: Caching) {
    let ([page_size, count], k) = (counts.map(u64::from), problem.heads[3].expect("it has k"));
    let bytes = (problem.width * problem.dtype.bits() / 8) as usize;
    for offsets in (0..problem.tokens.count()).map(|token| problem.tokens.offsets(token)) {
        // SAFETY: each token has a slot, and only one of 64 bits has a second word.
        let word =
            |at: u64| u64::from(unsafe { read_code(pointer(slots, offsets[6] + 4 * at), 4) });
        let slot = word(0) | if slots.dtype.bits() == 64 { word(1) << 32 } else { 0 };
        if slot >= count {
            continue;
        }
        let sources = [(k, offsets[3], problem.head_steps[3]), (v.0, offsets[5], v.1)];
        for ((source, start, head_step), (cache, steps)) in sources.into_iter().zip(caches) {
            for head in 0..u64::from(problem.counts[1]) {
                let to =
                    slot / page_size * steps[0] + slot % page_size * steps[1] + head * steps[2];
                let from = pointer(source, start + head * head_step);
                // SAFETY: the cache has that slot, and overlaps no other tensor.
                unsafe { ptr::copy_nonoverlapping(from, pointer(cache, to), bytes) };
            }
        }
    }
}

/// Some tokens of a problem. To run it, their memory must be live, and held exclusively where it is
/// written.
struct Task<'a> {
    problem: &'a Problem,
    tokens: Range<u64>,
}

impl Kernel for Task<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Problem { heads, head_steps, tables, table_steps, options, .. } = *self.problem;
        let (width, pairs) = (self.problem.width as usize, self.problem.pairs as usize);
        let (mut head, mut angles) = (vec![0.0; width], [vec![0.0; pairs], vec![0.0; pairs]]);
        let mut weights = [None, None];
        for (values, weight) in weights.iter_mut().zip(self.problem.weights) {
            if let Some(weight) = weight {
                // SAFETY: a weight has a head's width.
                unsafe { Span::new(weight, 0).widen::<V>(values.insert(vec![0.0; width])) };
            }
        }
        for token in self.tokens.clone() {
            let offsets = self.problem.tokens.offsets(token);
            // SAFETY: the token is one of the task's, and its position one of the tables'.
            unsafe {
                let position = self.position(offsets[4]);
                for (at, angles) in angles.iter_mut().enumerate() {
                    if let Some(position) = position {
                        Span::new(tables[at], position * table_steps[at]).widen::<V>(angles);
                    }
                }
                if options.inverse {
                    angles[1].iter_mut().for_each(|sin| *sin = -*sin);
                }
                for (side, weight) in weights.iter().enumerate() {
                    for index in 0..u64::from(self.problem.counts[side]) {
                        let [x, y] = [2 * side, 2 * side + 1].map(|at| {
                            Span::new(
                                heads[at].expect("it has heads"),
                                offsets[at] + index * head_steps[at],
                            )
                        });
                        x.widen::<V>(&mut head);
                        if let Some(weight) = weight {
                            normalise(&mut head, weight, [options.eps, options.weight_offset]);
                        }
                        turn(&mut head, &angles, options.interleaved);
                        for value in &mut head {
                            *value =
                                if position.is_none() | value.is_nan() { f32::NAN } else { *value };
                        }
                        y.narrow::<V>(&head);
                    }
                }
            }
        }
    }
}

impl Task<'_> {
    /// The position of the token at `place`, if the tables have it.
    ///
    /// # Safety
    /// The token is one of the problem's.
    #[inline(always)]
    unsafe fn position(&self, place: u64) -> Option<u64> {
        let Some(positions) = self.problem.positions else { return Some(place) };
        // SAFETY: the caller's.
        let word = |at| unsafe { read_code(pointer(positions, 4 * (place + at)), 4) };
        let is_small = !self.problem.options.has_wide_positions || word(1) == 0;
        Some(word(0)).filter(|&low| is_small && low < self.problem.table_rows).map(u64::from)
    }
}

#[inline(always)]
fn normalise(head: &mut [f32], weight: &[f32], [eps, offset]: [f32; 2]) {
    let mut sums = [0f64; 8];
    for values in head.chunks(8) {
        for (sum, &value) in sums.iter_mut().zip(values) {
            *sum += f64::from(value).powi(2);
        }
    }
    let square = sums.iter().sum::<f64>() as f32 / head.len() as f32 + eps;
    let inv_std = if square.is_finite() { square.sqrt().recip() } else { f32::NAN };
    for (value, weight) in head.iter_mut().zip(weight) {
        *value = *value * inv_std * (weight + offset);
    }
}

#[inline(always)]
fn turn(head: &mut [f32], [cos, sin]: &[Vec<f32>; 2], interleaved: bool) {
    let angles = cos.iter().zip(sin);
    if interleaved {
        for ([a, b], (&cos, &sin)) in head.as_chunks_mut().0.iter_mut().zip(angles) {
            (*a, *b) = (a.mul_add(cos, -*b * sin), b.mul_add(cos, *a * sin));
        }
    } else {
        let (first, second) = head.split_at_mut(cos.len());
        for ((a, b), (&cos, &sin)) in first.iter_mut().zip(second).zip(angles) {
            (*a, *b) = (a.mul_add(cos, -*b * sin), b.mul_add(cos, *a * sin));
        }
    }
}
