//! A norm's backward pass on the host's processors. A thread takes whole runs of rows, whose number
//! depends on the shape alone, and sums each in f32.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::problem::Problem;
use crate::cpu::simd::{Isa, Kernel, Vector};
use crate::cpu::span::{Float, Span, for_each_vector, pointer};
use crate::cpu::threads;
use crate::runtime::tensor::Operand;

/// The most runs of rows of up to [`PIECE`] columns. Wider ones have fewer.
const RUNS: u64 = 128;
const PIECE: u64 = 8192;

/// The fewest rows in a run, since each run's sums cost as much as a row.
const SHORTEST_RUN: u64 = 8;

/// A run's sums for dweight, dbias and dx_bias. One that is not wanted is empty.
type Sums = [Vec<f32>; 3];

/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(super) unsafe fn run(problem: &Problem) {
    let (width, isa) = (u64::from(problem.width), Isa::best());
    let run_rows = problem.rows.div_ceil((RUNS / width.div_ceil(PIECE)).max(1)).max(SHORTEST_RUN);
    let zeros = || problem.sums.map(|sum| vec![0.0; sum.map_or(0, |_| width as usize)]);
    let runs: Vec<_> = (0..problem.rows.div_ceil(run_rows)).map(|_| Mutex::new(zeros())).collect();
    // SAFETY: the caller's, and each run goes to one thread.
    let work = |taken| unsafe { isa.run(Task { problem, runs: &runs, taken, run_rows }) };
    threads::share(runs.len() as u64, run_rows * width, &work);
    let runs: Vec<_> = runs
        .into_iter()
        .map(|run| run.into_inner().unwrap_or_else(PoisonError::into_inner))
        .collect();
    // SAFETY: the caller's.
    unsafe { isa.run(Totals { problem, runs }) };
}

/// Some runs of a problem. To run it, their memory must be live, and held exclusively where it is written.
struct Task<'a> {
    problem: &'a Problem,
    runs: &'a [Mutex<Sums>],
    taken: Range<u64>,
    run_rows: u64,
}

impl Kernel for Task<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Problem { matrices, strides, options, .. } = *self.problem;
        let [mut weight, mut x_bias, mut s, mut dy, mut g, mut other] =
            [(); 6].map(|()| vec![0.0; self.problem.width as usize]);
        let span = |tensor: Option<Operand>, bytes| tensor.map(|tensor| Span::new(tensor, bytes));
        // SAFETY: each span is a row of one of the tensors.
        unsafe {
            read::<V>(span(self.problem.x_bias, 0), &mut x_bias);
            read::<V>(span(self.problem.weight, 0), &mut weight);
            weight.iter_mut().for_each(|weight| *weight += self.problem.offset());
            for run in self.taken {
                let mut sums =
                    self.runs[run as usize].lock().unwrap_or_else(PoisonError::into_inner);
                let [dweight, dbias, dx_bias] = &mut *sums;
                for row in (run * self.run_rows..self.problem.rows).take(self.run_rows as usize) {
                    let [x, residual, from, dsum, dx, dresidual] =
                        std::array::from_fn(|at| span(matrices[at], row * strides[at]));
                    read::<V>(x, &mut s);
                    add(&mut s, &x_bias);
                    if read::<V>(residual, &mut other) {
                        add(&mut s, &other);
                    }
                    if options.round_residual {
                        round::<V>(&mut s, Float::of(self.problem.sum_type));
                    }
                    read::<V>(from, &mut dy);
                    for ((g, dy), weight) in g.iter_mut().zip(&dy).zip(&weight) {
                        *g = dy * weight;
                    }
                    let [mean, inv_std, mean_g, mean_gn] = measure(self.problem, row, &s, &g);
                    for (s, g) in s.iter_mut().zip(&mut g) {
                        *s = (*s - mean) * inv_std;
                        *g = s.mul_add(-mean_gn, *g - mean_g) * inv_std;
                    }
                    if read::<V>(dsum, &mut other) {
                        add(&mut g, &other);
                    }
                    if options.round_before_weight {
                        round::<V>(&mut s, Float::of(self.problem.dtype));
                    }
                    for ((sum, n), dy) in dweight.iter_mut().zip(&s).zip(&dy) {
                        *sum = dy.mul_add(*n, *sum);
                    }
                    add(dbias, &dy);
                    add(dx_bias, &g);
                    for to in [dx, dresidual].into_iter().flatten() {
                        to.narrow::<V>(&g);
                    }
                }
            }
        }
    }
}

/// Reads `span` if there is one, and says whether.
///
/// # Safety
/// It has as many elements as `values`.
#[inline(always)]
unsafe fn read<V: Vector>(span: Option<Span>, values: &mut [f32]) -> bool {
    let Some(span) = span else { return false };
    // SAFETY: the caller's.
    unsafe { span.widen::<V>(values) };
    true
}

#[inline(always)]
fn add(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

#[inline(always)]
fn round<V: Vector>(values: &mut [f32], float: Float) {
    let span = Span { start: values.as_mut_ptr().cast(), float: Float::F32 };
    for_each_vector(
        0,
        values.len(),
        #[inline(always)]
        // SAFETY: the columns are among the values.
        |at| unsafe { span.store(at, float.round(span.load::<V>(at)), false) },
    );
}

/// The sum of `term` of each pair of `s` and `g`, in a fixed order.
#[inline(always)]
fn total(s: &[f32], g: &[f32], term: impl Fn(f64, f64) -> f64) -> f64 {
    let (mut sums, (s, s_rest), (g, g_rest)) =
        ([0.0; 16], s.as_chunks::<16>(), g.as_chunks::<16>());
    let mut take = |s: &[f32], g: &[f32]| {
        for ((sum, &s), &g) in sums.iter_mut().zip(s).zip(g) {
            *sum += term(s.into(), g.into());
        }
    };
    for (s, g) in s.iter().zip(g) {
        take(s, g);
    }
    take(s_rest, g_rest);
    sums.iter().sum()
}

/// A row's mean and inverse deviation, and the means of g and of g times its normalised values.
///
/// # Safety
/// The row is one of the problem's.
#[inline(always)]
unsafe fn measure(problem: &Problem, row: u64, s: &[f32], g: &[f32]) -> [f32; 4] {
    if let [mean, Some(inv_std)] = problem.given {
        // SAFETY: the caller's.
        let read = |given| unsafe { pointer(given, 4 * row).cast::<f32>().read() };
        return [mean.map_or(0.0, read), read(inv_std), 0.0, 0.0];
    }
    let width = s.len() as f64;
    let [mean, mean_g] = match problem.options.rms {
        true => [0.0; 2],
        false => [total(s, g, |s, _| s) / width, total(s, g, |_, g| g) / width],
    };
    let squares = total(s, g, |s, _| (s - mean).powi(2));
    // As in the forward pass, a row that is too large to measure becomes NaN.
    let fits = ((squares + mean * mean) as f32).is_finite();
    let inv_std = if fits {
        (squares / width + f64::from(problem.options.eps)).sqrt().recip()
    } else {
        f64::NAN
    };
    [mean, inv_std, mean_g, total(s, g, |s, g| (s - mean) * g) / width * inv_std]
        .map(|value| value as f32)
}

/// Adds up the runs, by a tree. To run it, the problem's sums must be live, and held exclusively.
struct Totals<'a> {
    problem: &'a Problem,
    runs: Vec<Sums>,
}

impl Kernel for Totals<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(mut self) {
        while self.runs.len() > 1 {
            let later = self.runs.split_off(self.runs.len().div_ceil(2));
            for (sum, term) in self.runs.iter_mut().flatten().zip(later.iter().flatten()) {
                add(sum, term);
            }
        }
        for (at, to) in self.problem.sums.into_iter().enumerate() {
            let Some(to) = to else { continue };
            let zeros = vec![0.0; self.problem.width as usize];
            // SAFETY: it has a row's elements.
            unsafe {
                Span::new(to, 0).narrow::<V>(self.runs.first().map_or(&zeros, |sums| &sums[at]))
            };
        }
    }
}
