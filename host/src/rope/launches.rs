//! Turns a rotation into kernel launches.

use ferrotile_device::catalogue::Operation;
use ferrotile_device::geometry;
use ferrotile_device::rope::{self, Args, Reach, VECTOR_LEN};
use ferrotile_device::target::MAX_WINDOW_OFFSET;

use super::problem::{Offsets, Problem};
use crate::backend::Gpu;
use crate::launch::{Launch, Visit};
use crate::plan::{Batch, Each};
use crate::tensor::Operand;
use crate::{Error, Result, catalogue};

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
        (true, ..) => Reach::Aligned,
        _ => Reach::Ragged,
    }
}

pub(super) fn launches(problem: &Problem, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
    let (wanted, spec) = ((problem.dtype, problem.options.interleaved), gpu.target.spec());
    let suits = |operation| {
        matches!(operation, Operation::rope(it)
            if (it.dtype, it.interleaved) == wanted && it.reach >= reach(problem))
    };
    let (kernel, ()) = catalogue::find(|operation| suits(operation).then_some(()))
        .ok_or_else(|| Error::Runtime(format!("the catalogue lacks a rotation for {wanted:?}")))?;

    let ([turning, rest], [q_heads, k_heads]) = (parts(problem), problem.counts);
    let lanes = turning.max(rest).div_ceil(VECTOR_LEN).next_power_of_two();
    let reachable = MAX_WINDOW_OFFSET / problem.head_steps.into_iter().fold(1, u64::max);
    let most = if lanes > spec.wave_size { 1 } else { spec.short_rows_workgroup / lanes };
    let together = most.min(q_heads.max(k_heads)).min(reachable as u32).max(1);
    let layers = q_heads.div_ceil(together) + k_heads.div_ceil(together);
    let each = Each { width: 1, lanes: together * lanes, column_bytes: 0, together: Some(1) };
    problem.tokens.cover_layers(
        gpu,
        each,
        layers.into(),
        |_| 0,
        |batch, first, count| {
            let args = arguments(problem, &batch, [first as u32, together, lanes]).values();
            let lds_bytes = if lanes > spec.wave_size { geometry::lds_bytes(false) } else { 0 };
            visit(&Launch::new(kernel, batch.grid, batch.threads, lds_bytes, args).layered(count))
        },
    )
}

fn arguments(
    problem: &Problem,
    &Batch { start, steps: [token, batch], .. }: &Batch<Offsets>,
    [first_layer, workgroup_heads, lanes]: [u32; 3],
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
        first_layer,
        q_layers: counts[0].div_ceil(workgroup_heads),
        q_heads: counts[0],
        k_heads: counts[1],
        workgroup_heads,
        lanes,
        width: problem.width,
        pairs: problem.pairs,
        flags: flags.into_iter().filter(|&(_, is_on)| is_on).map(|(flag, _)| flag).sum(),
        eps: options.eps,
        weight_offset: options.weight_offset,
    }
}
