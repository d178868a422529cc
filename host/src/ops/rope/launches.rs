//! Turns a rotation into kernel launches.

use ferrotile_device::abi::{Headed, Lines, Place, Positions, Slots, Tokens};
use ferrotile_device::geometry;
use ferrotile_device::geometry::VECTOR_LEN;
use ferrotile_device::kernels::rope::{Args, INSTANCES, Instance, Reach};
use ferrotile_device::target::MAX_WINDOW_OFFSET;

use super::caching::Caching;
use super::problem::{Offsets, Problem};
use crate::plan::{Batch, Each};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit};
use crate::runtime::tensor::Operand;
use crate::{Error, Result, catalogue};

/// Past this many threads for each compute unit, each takes two heads, which share its tables.
const FEW_THREADS: u64 = 1024;

/// The columns of the first part of a head, and of the rest that does not turn.
fn parts(&Problem { width, pairs, options, .. }: &Problem) -> [u32; 2] {
    [if options.interleaved { 2 * pairs } else { pairs }, width - 2 * pairs]
}

/// The least that a kernel must take.
fn reach(problem: &Problem) -> Reach {
    let (steps, [turning, rest]) = (problem.tokens.step_bits(), parts(problem));
    let has_vectors = |operand: Option<Operand>, steps| {
        operand.is_none_or(|operand| operand.has_vectors(VECTOR_LEN, steps))
    };
    let table_len = VECTOR_LEN * problem.pairs / turning;
    let is_cached_whole = |Caching { v: (v, head_step), caches, .. }| {
        has_vectors(Some(v), steps[5] | head_step)
            && caches.iter().all(|&(cache, [a, b, c])| has_vectors(Some(cache), a | b | c))
    };
    let is_whole = (turning | rest).is_multiple_of(VECTOR_LEN)
        && (0..4).all(|at| has_vectors(problem.heads[at], steps[at] | problem.head_steps[at]))
        && (0..2).all(|at| problem.tables[at].has_vectors(table_len, problem.table_steps[at]))
        && problem.weights.into_iter().all(|weight| has_vectors(weight, 0))
        && problem.caching.is_none_or(is_cached_whole);
    match (is_whole, rest, problem.weights) {
        (true, 0, [None, None]) => Reach::Plain,
        (true, 0, _) => Reach::Normed,
        (true, ..) => Reach::Aligned,
        _ => Reach::Ragged,
    }
}

/// What a workgroup takes.
#[derive(Clone, Copy)]
struct Share {
    /// The tokens in a run, and the most of its heads that one workgroup has.
    tokens: u32,
    heads: u32,
    /// The threads that share a head.
    lanes: u32,
    /// The workgroups that take a run's q, and its k. As many take any v.
    layers: [u32; 2],
    doubles: bool,
}

impl Share {
    fn new(problem: &Problem, reach: Reach, gpu: &Gpu) -> Self {
        let (&Problem { counts, head_steps, .. }, spec) = (problem, gpu.target.spec());
        let lanes =
            parts(problem).into_iter().fold(1, u32::max).div_ceil(VECTOR_LEN).next_power_of_two();
        let most = if lanes > spec.wave_size { 1 } else { spec.short_rows_workgroup / lanes };
        let threads = problem
            .tokens
            .count()
            .saturating_mul(u64::from(counts[0] + counts[1]) * u64::from(lanes));
        let doubles = reach.turns_whole() && threads > FEW_THREADS * u64::from(gpu.compute_units);
        let counts = counts.map(|count| count.div_ceil(1 + u32::from(doubles)));
        let fewest = counts.into_iter().filter(|&count| count > 0).min().unwrap_or(most);
        let (largest, head_step) =
            (counts[0].max(counts[1]), head_steps.into_iter().fold(1, u64::max));
        let head_step =
            problem.caching.map_or(head_step, |Caching { v, caches: [k, other], .. }| {
                [v.1, k.1[2], other.1[2]].into_iter().fold(head_step, u64::max)
            });
        // A wave's misaligned stores must be near each other, and its tokens' slots need not be.
        let has_runs = reach < Reach::Ragged || problem.caching.is_none();
        let run = problem.tokens.0.first().filter(|_| has_runs).and_then(|axis| {
            // Enough tokens to fill a workgroup with the fewer heads, if their rows are near enough.
            let tokens = axis.len.min(most.div_ceil(fewest).into());
            let steps = axis.step.into_iter().fold(4 * axis.step[4], u64::max);
            let table_step = problem.table_steps[0].max(problem.table_steps[1]);
            let spans = [
                (tokens, steps),
                (largest.into(), head_step),
                (problem.table_rows.into(), table_step),
            ];
            let is_near =
                |&(count, step): &(u64, u64)| count.saturating_mul(step) <= MAX_WINDOW_OFFSET / 2;
            spans.iter().all(is_near).then_some(tokens.max(1) as u32)
        });
        let tokens = run.unwrap_or(1);
        let heads = most.min(tokens * largest).min((MAX_WINDOW_OFFSET / head_step) as u32).max(1);
        let layers = counts.map(|count| (tokens * count).div_ceil(heads));
        Self { tokens, heads, lanes, layers, doubles }
    }
}

pub(super) fn launches(problem: &Problem, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
    let (wanted, spec) = ((problem.dtype, problem.options.interleaved), gpu.target.spec());
    let suits = |it: Instance| {
        ((it.dtype, it.interleaved) == wanted && it.reach >= reach(problem)).then_some(it.reach)
    };
    let (kernel, reach) = catalogue::find(INSTANCES, suits)
        .ok_or_else(|| Error::Runtime(format!("the catalogue lacks a rotation for {wanted:?}")))?;

    let share = Share::new(problem, reach, gpu);
    let Share { tokens, heads, lanes, layers: [q, k], .. } = share;
    let layers = q + k + problem.caching.map_or(0, |_| k);
    let threads = (heads * lanes).next_multiple_of(spec.wave_size);
    let each =
        Each { width: 1, lanes: threads.div_ceil(tokens), column_bytes: 0, together: Some(tokens) };
    problem.tokens.cover_layers(
        gpu,
        each,
        layers.into(),
        |_| 0,
        |batch, first, count| {
            let args = arguments(problem, &batch, share, first as u32);
            let lds_bytes = if lanes > spec.wave_size { geometry::lds_bytes(false) } else { 0 };
            visit(&Launch::new(kernel, batch.grid, threads, lds_bytes, args).layered(count))
        },
    )
}

fn arguments(
    problem: &Problem,
    batch: &Batch<Offsets>,
    share: Share,
    first_layer: u32,
) -> (Args, Tokens) {
    let Problem { heads, head_steps, tables, table_steps, table_rows, pairs, options, .. } =
        *problem;
    let headed = |at: usize| Headed {
        place: batch.place(heads[at], |bytes| bytes[at]),
        head_step: head_steps[at],
    };
    let table = |at: usize| {
        Lines { start: Some(tables[at]), stride: table_steps[at], size: [table_rows, pairs] }.into()
    };
    let places = [batch.start, batch.steps[0], batch.steps[1]].map(|offsets| offsets[4]);
    let caching = problem.caching;
    let cache = |at: usize| {
        let (start, steps) = caching.map(|it| it.caches[at]).unzip();
        let [page_step, slot_step, head_step] = steps.unwrap_or_default();
        Headed { place: Place { start, steps: [slot_step, page_step] }, head_step }
    };
    let slots = Slots {
        indices: batch.place(caching.map(|it| it.slots), |bytes| bytes[6]),
        counts: caching.map_or([0; 2], |it| it.counts),
    };
    let args = Args {
        x: [0, 2].map(headed),
        y: [1, 3].map(headed),
        tables: [0, 1].map(table),
        positions: Positions {
            words: problem.positions,
            places,
            is_wide: options.has_wide_positions,
        },
        pairs,
        direction: if options.inverse { -1.0 } else { 1.0 },
        weights: problem.weights.map(Into::into),
        eps: options.eps,
        weight_offset: options.weight_offset,
        v: Headed {
            place: batch.place(caching.map(|it| it.v.0), |bytes| bytes[5]),
            head_step: caching.map_or(0, |it| it.v.1),
        },
        caches: [0, 1].map(cache),
        slots: slots.into(),
    };
    let work = Tokens {
        tokens: batch.geometry.rows,
        run_tokens: share.tokens,
        doubles: share.doubles.into(),
        first_layer,
        layers: share.layers,
        heads: problem.counts,
        workgroup_heads: share.heads,
        lanes: share.lanes,
        width: problem.width,
    };
    (args, work)
}
