//! Turns a rotation into kernel launches.

use ferrotile_device::catalogue::Operation;
use ferrotile_device::geometry;
use ferrotile_device::rope::{self, Args, Reach, VECTOR_LEN};
use ferrotile_device::target::MAX_WINDOW_OFFSET;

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
    let is_whole = (turning | rest).is_multiple_of(VECTOR_LEN)
        && (0..4).all(|at| has_vectors(problem.heads[at], steps[at] | problem.head_steps[at]))
        && (0..2).all(|at| problem.tables[at].has_vectors(table_len, problem.table_steps[at]))
        && problem.weights.into_iter().all(|weight| has_vectors(weight, 0));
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
    /// The workgroups that take a run's q, and its k.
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
        let run = problem.tokens.0.first().and_then(|axis| {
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
    let suits = |operation| match operation {
        Operation::rope(it) if (it.dtype, it.interleaved) == wanted => {
            (it.reach >= reach(problem)).then_some(it.reach)
        }
        _ => None,
    };
    let (kernel, reach) = catalogue::find(suits)
        .ok_or_else(|| Error::Runtime(format!("the catalogue lacks a rotation for {wanted:?}")))?;

    let share = Share::new(problem, reach, gpu);
    let (Share { tokens, heads, lanes, .. }, layers) = (share, share.layers[0] + share.layers[1]);
    let threads = (heads * lanes).next_multiple_of(spec.wave_size);
    let each =
        Each { width: 1, lanes: threads.div_ceil(tokens), column_bytes: 0, together: Some(tokens) };
    problem.tokens.cover_layers(
        gpu,
        each,
        layers.into(),
        |_| 0,
        |batch, first, count| {
            let args = arguments(problem, &batch, share, first as u32).values();
            let lds_bytes = if lanes > spec.wave_size { geometry::lds_bytes(false) } else { 0 };
            visit(&Launch::new(kernel, batch.grid, threads, lds_bytes, args).layered(count))
        },
    )
}

fn arguments(
    problem: &Problem,
    &Batch { geometry, start, steps: [token, batch], .. }: &Batch<Offsets>,
    share: Share,
    first_layer: u32,
) -> Args<Option<Operand>> {
    let Problem { heads, head_steps, counts, weights, tables, table_steps, options, .. } = *problem;
    let [q, q_out, k, k_out] = std::array::from_fn(|at| heads[at].map(|it| it.advanced(start[at])));
    let is_wide = |operand: Option<Operand>| operand.is_some_and(|it| it.dtype != problem.dtype);
    let flags = [
        (rope::WIDE_TABLES, is_wide(Some(tables[0]))),
        (rope::WIDE_Q_WEIGHT, is_wide(weights[0])),
        (rope::WIDE_K_WEIGHT, is_wide(weights[1])),
        (rope::WIDE_POSITIONS, options.has_wide_positions),
    ];
    Args {
        q,
        q_out,
        k,
        k_out,
        q_weight: weights[0],
        k_weight: weights[1],
        cos: Some(tables[0]),
        sin: Some(tables[1]),
        positions: problem.positions,
        q_head_stride: head_steps[0],
        q_out_head_stride: head_steps[1],
        k_head_stride: head_steps[2],
        k_out_head_stride: head_steps[3],
        q_stride: token[0],
        q_out_stride: token[1],
        k_stride: token[2],
        k_out_stride: token[3],
        place_stride: token[4],
        q_batch_stride: batch[0],
        q_out_batch_stride: batch[1],
        k_batch_stride: batch[2],
        k_out_batch_stride: batch[3],
        place_batch_stride: batch[4],
        first_place: start[4],
        cos_stride: table_steps[0],
        sin_stride: table_steps[1],
        table_rows: problem.table_rows,
        tokens: geometry.rows,
        run_tokens: share.tokens,
        doubles: share.doubles.into(),
        first_layer,
        q_layers: share.layers[0],
        q_heads: counts[0],
        k_heads: counts[1],
        workgroup_heads: share.heads,
        lanes: share.lanes,
        width: problem.width,
        pairs: problem.pairs,
        flags: flags.into_iter().filter(|&(_, is_on)| is_on).map(|(flag, _)| flag).sum(),
        direction: if options.inverse { -1.0 } else { 1.0 },
        eps: options.eps,
        weight_offset: options.weight_offset,
    }
}
