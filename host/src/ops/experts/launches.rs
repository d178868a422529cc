//! The launches of a block of experts: five for few tokens, and otherwise six.

use ferrotile_device::abi::{Counted, Listed, Numbered, Place};
use ferrotile_device::kernels::experts::{Choices, Instance, Lds, Step, gate, gather, order, sum};
use ferrotile_device::matrix::Tiling;

use super::NAMES;
use super::problem::{ALIGNMENT, Problem, Scratch};
use crate::ops::matrix::{Matrix, alone, in_pieces};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Arg, Launch, Visit};
use crate::runtime::module::Kernel;
use crate::runtime::tensor::Operand;
use crate::{DataType, Result, catalogue};

/// A word for each row.
fn words(start: Operand) -> Matrix {
    Matrix { start, stride: 4, columns: 1 }
}

/// The same span for all rows.
fn shared(start: Operand, len: u32) -> Counted {
    Counted { place: Place { start: Some(start), steps: [0; 2] }, len }
}

pub(super) fn launches(problem: &Problem, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
    let Problem { tokens, experts, x, indices, weights, y, formula, scratch, .. } = *problem;
    let Scratch { ends, slots, outer, both, gated, .. } = scratch;
    if tokens == 0 || x.columns == 0 {
        return Ok(());
    }
    let (dtype, pairs, top_k) = (x.start.dtype, problem.pairs(), weights.columns);
    let is_wide = indices.dtype == DataType::S64;
    let listed = Listed { start: Some(indices), len: pairs << u32::from(is_wide) };
    let choices = Choices { words: listed, is_wide, experts };

    let is_linked = pairs <= gather::FEW;
    if !is_linked {
        let args = order::Args {
            choices,
            slots: shared(slots, pairs),
            ends: words(ends).place(0),
            lds: Lds::GIVEN,
        };
        let (kernel, lanes) = (catalogue::named(order::INSTANCES[0].0), Step::Order.threads());
        let work = Numbered { geometry: alone(experts, order::WIDTH, lanes), numbers: [0, 1, 0] };
        visit(&Launch::new(kernel, [experts, 1], lanes, Lds::bytes(order::WIDTH), (args, work)))?;
    }

    let instance = Instance::new(DataType::F16, Step::Gather, x.is_ragged());
    in_pieces(gpu, kernel(gather::INSTANCES, instance)?, [pairs, x.columns], visit, |first| {
        gather::Args {
            x: x.lines(tokens),
            y: outer.lines(pairs),
            choices,
            top_k,
            first: first as u32,
            slots: words(slots).place(first),
            links: shared(ends, if is_linked { pairs } else { 0 }),
        }
    })?;

    multiply(problem, 0, is_linked, gpu, visit)?;

    let up = Matrix { start: both.start.advanced(2 * u64::from(gated.columns)), ..both };
    let paired = Matrix { start: Operand { dtype: DataType::F32, ..both.start }, ..both };
    let instance = Instance::new(dtype, Step::Gate, gated.is_ragged());
    in_pieces(gpu, kernel(gate::INSTANCES, instance)?, [pairs, gated.columns], visit, |first| {
        let only_if = |is_given: bool, rows: Matrix| {
            let place = rows.place(first);
            Place { start: place.start.filter(|_| is_given), ..place }.into()
        };
        gate::Args {
            halves: [both, up].map(|half| only_if(!problem.interleaved, half)),
            words: only_if(problem.interleaved, paired),
            y: gated.place(first),
            formula,
        }
    })?;

    multiply(problem, 1, is_linked, gpu, visit)?;

    let slots = Matrix { start: slots, stride: 4 * u64::from(top_k), columns: top_k };
    let instance = Instance::new(dtype, Step::Sum, y.is_ragged());
    in_pieces(gpu, kernel(sum::INSTANCES, instance)?, [tokens, y.columns], visit, |first| {
        let span = |rows: Matrix, dtype| Counted {
            place: rows.place(first),
            len: if rows.start.dtype == dtype { top_k } else { 0 },
        };
        sum::Args {
            results: outer.lines(pairs),
            slots: span(slots, DataType::S32),
            weights: span(weights, dtype),
            wide_weights: span(weights, DataType::F32),
            y: y.place(first),
        }
    })
}

/// An `instance`'s kernel, its most threads, and their vectors.
fn kernel(instances: &[(&str, Instance)], instance: Instance) -> Result<(Kernel, [u32; 2])> {
    Ok((catalogue::kernel(instances, instance)?, [instance.step.threads(), 1]))
}

/// The launches of the product `at` a position, with their tensors under the block's names.
fn multiply(
    problem: &Problem,
    at: usize,
    is_linked: bool,
    gpu: &Gpu,
    visit: Visit<'_>,
) -> Result<()> {
    let ([matrices, order, bias], mark) =
        (NAMES[at], if is_linked { Tiling::LINKED } else { Tiling::SORTED });
    let renamed = |it: Operand| {
        let scratch = |offset| Operand { dtype: it.dtype, offset, ..Operand::WORKSPACE };
        match it.name {
            _ if it.is_workspace() => it.advanced(problem.scratch.bytes),
            "a" | "c" => scratch(it.address() - ALIGNMENT),
            "ends" => scratch(it.address() - ALIGNMENT + mark as u64),
            "order" => Operand { name: order, ..it },
            "bias" => Operand { name: bias, ..it },
            _ => Operand { name: matrices, ..it },
        }
    };
    problem.products[at].launches(gpu, &mut |launch| {
        let mut launch = launch.clone();
        for argument in &mut launch.args {
            if let Arg::Tensor(operand) = argument {
                *operand = renamed(*operand);
            }
        }
        visit(&launch)
    })
}
