//! Either pass on the host's processors, a tile of rows to a thread. As on a GPU, a row takes its columns in steps that
//! count from its sequence's first, so its bits depend on nothing else.

mod block;
mod tile;

use std::f32::consts::{LN_2, LOG2_E};

use ferrotile_device::activation::Arithmetic;

use self::block::Block;
use self::tile::{ROWS, STEP, Sequence, Tile};
use super::At;
use super::problem::Problem;
use crate::cpu::arithmetic::Host;
use crate::cpu::simd::{Isa, Kernel, LANES, Portable, Vector};
use crate::cpu::span::Span;
use crate::cpu::threads::share;
use crate::plan::Progress;

/// A thread's multiply-adds in a step, which takes some hundredths of a second.
const STEP_WORK: u64 = 1 << 30;

/// Computes the tiles that belong to `step`.
///
/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(super) unsafe fn run(problem: &Problem, step: u64) -> Progress {
    // SAFETY: the caller's.
    let sequences = unsafe { Sequence::all(problem) };
    let sides = if problem.has(At::Dq) { &[false, true][..] } else { &[false] };
    let tiles = || {
        sides
            .iter()
            .flat_map(|&side| sequences.iter().flat_map(move |&it| Tile::all(problem, it, side)))
    };
    let longest = sequences.iter().map(|it| it.lens[0].max(it.lens[1])).max().unwrap_or(0);
    let work = (longest as u64 + 1)
        * (ROWS as u64).min(u64::from(problem.lens[0] * problem.group) + 4)
        * u64::from(2 * problem.width);
    let in_step = STEP_WORK.div_ceil(work) as usize * rayon::current_num_threads();
    let own = Vec::from_iter(tiles().skip(step as usize * in_step).take(in_step));
    share(own.len() as u64, work / 8, &|part| {
        // SAFETY: the caller's, and each tile has its own rows of the results.
        part.for_each(|at| unsafe { Isa::best().run(own[at as usize]) })
    });
    if own.len() == in_step {
        return Progress::More;
    }
    if let Some(dsinks) = problem[At::DSinks].start {
        let mut sums = vec![0.0; (problem.heads * problem.group) as usize];
        // SAFETY: the caller's.
        unsafe {
            for tile in tiles().filter(|tile| !tile.holds_keys) {
                for indices in (0..tile.rows).map(|row| tile.row(row)) {
                    let [lse, mean] = statistics::<Portable>(problem, indices);
                    sums[indices[2]] -= f64::from(Host::exp2(sink(problem, indices) - lse) * mean);
                }
            }
            Span::new(dsinks, 0)
                .narrow::<Portable>(&Vec::from_iter(sums.into_iter().map(|sum| sum as f32)));
        }
    }
    Progress::Done
}

/// Where `problem` has the head with these `indices` of a tensor.
#[inline(always)]
fn head(problem: &Problem, at: At, indices: [usize; 3]) -> Option<Span> {
    let offset =
        indices.into_iter().zip(problem[at].steps).map(|(index, step)| index as u64 * step).sum();
    Some(Span::new(problem[at].start?, offset))
}

/// The first float there.
#[inline(always)]
unsafe fn float(span: Option<Span>) -> Option<f32> {
    let mut value = [0.0];
    // SAFETY: as the caller promises.
    unsafe { span?.widen::<Portable>(&mut value) };
    Some(value[0])
}

/// A head's sink, as a power of two.
#[inline(always)]
unsafe fn sink(problem: &Problem, [.., index]: [usize; 3]) -> f32 {
    // SAFETY: as the caller promises.
    unsafe { float(head(problem, At::Sinks, [index, 0, 0])) }
        .map_or(f32::NEG_INFINITY, |sink| sink * LOG2_E)
}

/// A query's log-sum-exp to base 2, or infinity if it weighs nothing, and the mean gradient of its weights.
#[inline(always)]
unsafe fn statistics<V: Vector>(problem: &Problem, indices: [usize; 3]) -> [f32; 2] {
    let (mut heads, width) = ([[0.0; 256]; 2], problem.width as usize);
    // SAFETY: as the caller promises.
    unsafe {
        for (values, at) in heads.iter_mut().zip([At::Out, At::DOut]) {
            head(problem, at, indices)
                .expect("the backward pass has it")
                .widen::<V>(&mut values[..width]);
        }
        let mut sums = V::splat(0.0);
        for (out, gradient) in
            heads[0].as_chunks().0.iter().zip(heads[1].as_chunks().0).take(width.div_ceil(LANES))
        {
            sums = V::from_f32(*out).mul_add(V::from_f32(*gradient), sums);
        }
        let [lse, gradient] =
            [At::Lse, At::DLse].map(|at| float(head(problem, at, indices)).unwrap_or(0.0));
        [if lse == f32::NEG_INFINITY { f32::INFINITY } else { lse * LOG2_E }, sums.sum() - gradient]
    }
}

impl Kernel for Tile<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        // SAFETY: as for `run`.
        unsafe { if self.problem.has(At::Dq) { self.backward::<V>() } else { self.forward::<V>() } }
    }
}

impl Tile<'_> {
    /// Makes `products` into powers of two, and `slopes` into their slopes with respect to the products.
    #[inline(always)]
    fn score(self, products: &mut [f32], slopes: &mut [f32; STEP]) {
        let Problem { scale, softcap, .. } = *self.problem;
        slopes.fill(scale);
        let Some(cap) = softcap else {
            return products.iter_mut().for_each(|product| *product *= scale * LOG2_E);
        };
        for (product, slope) in products.iter_mut().zip(slopes) {
            let squeezed = (*product * (scale / cap)).tanh();
            (*product, *slope) = (squeezed * (cap * LOG2_E), scale * (1.0 - squeezed * squeezed));
        }
    }

    #[inline(always)]
    unsafe fn forward<V: Vector>(self) {
        let (problem, width) = (self.problem, self.problem.width as usize);
        let [mut scores, mut sums, mut terms] =
            [STEP, width, width].map(|width| Block::new(self.rows, width));
        let (mut tops, mut totals, mut keeps) = ([f32::MIN; ROWS], [0f32; ROWS], [0.0; ROWS]);
        let (mut step, mut transposed, mut is_spoilt) =
            (Block::new(STEP, width), Block::new(width, STEP), self.sequence.is_spoilt);
        // SAFETY: as the caller promises.
        unsafe {
            let q = self.load_rows::<V>(At::Q);
            for first in self.steps() {
                is_spoilt |= !self.load_step::<V>(At::K, [first, 0], &mut step);
                scores.multiply::<V>(&q, transposed.transpose::<V>(&step));
                for row in 0..self.rows {
                    let (weights, seen) = (&mut scores[row], self.seen(row, first));
                    self.score(weights, &mut [0.0; STEP]);
                    weights[..seen.start].fill(f32::NEG_INFINITY);
                    weights[seen.end..].fill(f32::NEG_INFINITY);
                    let top = weights.iter().fold(tops[row], |top, &score| top.max(score));
                    weights.iter_mut().for_each(|weight| *weight = Host::exp2(*weight - top));
                    let total = weights
                        .as_chunks()
                        .0
                        .iter()
                        .fold(V::splat(0.0), |sums, &it| sums + V::from_f32(it))
                        .sum();
                    keeps[row] = Host::exp2(tops[row] - top);
                    (tops[row], totals[row]) = (top, totals[row].mul_add(keeps[row], total));
                }
                self.load_step::<V>(At::V, [first, 0], &mut step);
                terms.multiply::<V>(&scores, &step);
                for row in 0..self.rows {
                    // A weight of 0 makes a NaN of an infinity or a NaN that the row does not see.
                    let seen = self.seen(row, first);
                    if seen.len() < STEP
                        && terms[row].iter().fold(false, |any, it| any | it.is_nan())
                    {
                        terms.multiply_row::<V>(row, &scores[row], &step, seen);
                    }
                }
                sums.add(&keeps, &terms);
            }
            for row in 0..self.rows {
                let (indices, total) =
                    (self.row(row), if is_spoilt { f32::NAN } else { totals[row] });
                let top = tops[row].max(sink(problem, indices));
                let keep = Host::exp2(tops[row] - top);
                let total = total.mul_add(keep, Host::exp2(sink(problem, indices) - top));
                let factor =
                    if self.band(row).is_empty() && !is_spoilt { 0.0 } else { keep / total };
                self.store::<V>(At::Out, row, &mut sums, [factor, 0.0]);
                if let Some(lse) = head(problem, At::Lse, indices) {
                    lse.narrow::<V>(&[top.mul_add(LN_2, total.ln())]);
                }
            }
        }
    }

    /// The gradient of q, or those of k and v, which are its transposes.
    #[inline(always)]
    unsafe fn backward<V: Vector>(self) {
        let (problem, width, mut sides) =
            (self.problem, self.problem.width as usize, [[At::Q, At::DOut], [At::K, At::V]]);
        sides.rotate_left(self.holds_keys.into());
        let [mut weights, mut changes, mut terms] =
            [STEP, STEP, width].map(|width| Block::new(self.rows, width));
        let (mut sums, mut steps) = (
            [self.rows; 2].map(|rows| Block::new(rows, width)),
            [STEP; 2].map(|rows| Block::new(rows, width)),
        );
        let (mut transposed, mut known, mut slopes) =
            (Block::new(width, STEP), [[0.0; 2]; STEP], [0.0; STEP]);
        let members = if self.holds_keys { problem.group as usize } else { 1 };
        // SAFETY: as the caller promises.
        unsafe {
            let held = [self.load_rows::<V>(sides[0][0]), self.load_rows::<V>(sides[0][1])];
            for (row, known) in
                known.iter_mut().enumerate().take(if self.holds_keys { 0 } else { self.rows })
            {
                *known = statistics::<V>(problem, self.row(row));
            }
            for (member, first) in
                (0..members).flat_map(|member| self.steps().map(move |first| (member, first)))
            {
                for (side, products) in [&mut weights, &mut changes].into_iter().enumerate() {
                    self.load_step::<V>(sides[1][side], [first, member], &mut steps[side]);
                    products.multiply::<V>(&held[side], transposed.transpose::<V>(&steps[side]));
                }
                for column in (first..first + STEP)
                    .filter(|column| self.holds_keys && self.range().contains(column))
                {
                    known[column - first] = statistics::<V>(
                        problem,
                        self.column(column, member).expect("there are no pages"),
                    );
                }
                for row in 0..self.rows {
                    let (weights, changes, seen) =
                        (&mut weights[row], &mut changes[row], self.seen(row, first));
                    self.score(weights, &mut slopes);
                    for at in 0..STEP {
                        let [lse, mean] = known[if self.holds_keys { at } else { row }];
                        let weight = Host::exp2(weights[at] - lse);
                        let change = weight * slopes[at] * (changes[at] - mean);
                        (weights[at], changes[at]) =
                            if seen.contains(&at) { (weight, change) } else { (0.0, 0.0) };
                    }
                }
                for (side, factors) in [&changes, &weights]
                    .into_iter()
                    .enumerate()
                    .take(1 + usize::from(self.holds_keys))
                {
                    terms.multiply::<V>(factors, &steps[side]);
                    sums[side].add(&[1.0; ROWS], &terms);
                }
            }
            let results = if self.holds_keys { &[At::Dk, At::Dv][..] } else { &[At::Dq] };
            for (&at, sums) in results.iter().zip(&mut sums) {
                for row in 0..self.rows {
                    self.store::<V>(
                        at,
                        row,
                        sums,
                        [1.0, if self.sequence.is_spoilt { f32::NAN } else { 0.0 }],
                    );
                }
            }
        }
    }
}
