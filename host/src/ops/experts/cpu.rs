//! A block of experts on the host's processors.

use std::ops::Range;
use std::slice;
use std::sync::PoisonError;

use ferrotile_device::activation::{gelu, gelu_tanh};
use ferrotile_device::kernels::experts::gate::Formula;
use ferrotile_device::kernels::experts::{SPOILT, UNUSED};

use super::problem::{Problem, Scratch};
use crate::cpu::arithmetic::Host;
use crate::cpu::simd::{Isa, Kernel, Vector};
use crate::cpu::span::{Span, pointer};
use crate::cpu::threads::share;
use crate::ops::matrix::Matrix;
use crate::plan::Progress;
use crate::{Activation, DataType, Result};

/// What lasts from one step to the next.
pub(super) struct State {
    /// Its spare room is the scratch memory.
    _memory: Vec<u128>,
    /// The step at which the second product starts, once the first is complete.
    turn: Option<u64>,
}

impl State {
    pub(super) fn new(memory: Vec<u128>) -> Self {
        Self { _memory: memory, turn: None }
    }
}

/// The block's steps are those of its products.
///
/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(super) unsafe fn run(problem: &Problem, step: u64) -> Result<Progress> {
    let mut state = problem.on_cpu.lock().unwrap_or_else(PoisonError::into_inner);
    let (pairs, width) = (u64::from(problem.pairs()), u64::from(problem.x.columns));
    let each = |stage, rows, elements| {
        // SAFETY: the caller's, and each row goes to one thread.
        share(rows, elements, &|rows| unsafe { Isa::best().run(Task { problem, stage, rows }) });
    };
    // SAFETY: the caller's, and the lock holds the scratch memory.
    unsafe {
        if step == 0 {
            state.turn = None;
            order(problem);
            each(Stage::Gather, pairs, width);
        }
        let Some(turn) = state.turn else {
            if problem.products[0].run_on_cpu(step)? == Progress::Done {
                each(Stage::Gate, pairs, problem.scratch.both.columns.into());
                state.turn = Some(step + 1);
            }
            return Ok(Progress::More);
        };
        let progress = problem.products[1].run_on_cpu(step - turn)?;
        if progress == Progress::Done {
            each(Stage::Sum, problem.tokens.into(), width * u64::from(problem.weights.columns));
        }
        Ok(progress)
    }
}

/// Writes the slots and the ends, and zeros in the rows that no pair takes.
unsafe fn order(problem: &Problem) {
    let Problem { indices, experts, scratch: Scratch { ends, slots, outer, .. }, .. } = *problem;
    let (pairs, start) = (problem.pairs() as usize, pointer(indices, 0));
    // SAFETY: the caller's.
    let index = |pair| unsafe {
        match indices.dtype {
            DataType::S64 => start.cast::<u64>().add(pair).read() as usize,
            _ => start.cast::<u32>().add(pair).read() as usize,
        }
    };
    let (mut next, mut taken) = (vec![0; experts as usize], 0);
    for expert in (0..pairs).map(index).filter(|&index| index < experts as usize) {
        next[expert] += 1;
    }
    for count in &mut next {
        (*count, taken) = (taken, taken + *count);
    }
    // SAFETY: the scratch memory has room for all of these.
    unsafe {
        for pair in 0..pairs {
            let slot = match next.get_mut(index(pair)) {
                Some(next) => std::mem::replace(next, *next + 1),
                None if index(pair) == experts as usize => UNUSED,
                None => SPOILT,
            };
            pointer(slots, 0).cast::<i32>().add(pair).write(slot);
        }
        pointer(ends, 0).cast::<i32>().copy_from(next.as_ptr(), next.len());
        let rest = (pairs - taken as usize) * outer.stride as usize;
        outer.span(taken as u64).start.write_bytes(0, rest);
    }
}

#[derive(Clone, Copy)]
enum Stage {
    Gather,
    Gate,
    Sum,
}

/// Some pairs, slots or tokens. To run it, the stages before it must be complete.
struct Task<'a> {
    problem: &'a Problem,
    stage: Stage,
    rows: Range<u64>,
}

impl Kernel for Task<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Problem { x, weights, y, interleaved, formula, scratch, .. } = *self.problem;
        let Scratch { slots, outer, both, gated, .. } = scratch;
        let (top_k, buffer) =
            (weights.columns as usize, |like: Matrix| vec![0.0; like.columns as usize]);
        // SAFETY: the caller's. Each slot is one of the scratch memory's rows, and one pair's alone.
        unsafe {
            let slots = slice::from_raw_parts(
                pointer(slots, 0).cast::<i32>(),
                self.problem.pairs() as usize,
            );
            match self.stage {
                Stage::Gather => {
                    for pair in self.rows {
                        if let Ok(slot) = u64::try_from(slots[pair as usize]) {
                            let from = x.span(pair / top_k as u64).start;
                            outer.span(slot).start.copy_from(from, 2 * x.columns as usize);
                        }
                    }
                }
                Stage::Gate => {
                    let [mut inputs, mut gates, mut ups] = [both, gated, gated].map(buffer);
                    for slot in self.rows {
                        if interleaved {
                            both.span(slot).widen::<V>(&mut inputs);
                            for ((gate, up), pair) in
                                gates.iter_mut().zip(&mut ups).zip(inputs.as_chunks().0)
                            {
                                [*gate, *up] = *pair;
                            }
                        } else {
                            both.span(slot).widen::<V>(&mut gates);
                            Span::new(both.start, slot * both.stride + 2 * gates.len() as u64)
                                .widen::<V>(&mut ups);
                        }
                        if formula.activation == Activation::Gelu as u32 {
                            apply(formula, &mut gates, &ups, gelu::<Host>);
                        } else if formula.activation == Activation::GeluTanh as u32 {
                            apply(formula, &mut gates, &ups, gelu_tanh::<Host>);
                        } else {
                            apply(formula, &mut gates, &ups, |gate| formula.silu::<Host>(gate));
                        }
                        gated.span(slot).narrow::<V>(&gates);
                    }
                }
                Stage::Sum => {
                    let [mut factors, mut result, mut totals] = [weights, y, y].map(buffer);
                    for token in self.rows {
                        let slots = &slots[token as usize * top_k..][..top_k];
                        weights.span(token).widen::<V>(&mut factors);
                        totals.fill(if slots.contains(&SPOILT) { f32::NAN } else { 0.0 });
                        for (&slot, &weight) in
                            slots.iter().zip(&factors).filter(|&(&slot, _)| slot >= 0)
                        {
                            outer.span(slot as u64).widen::<V>(&mut result);
                            for (total, value) in totals.iter_mut().zip(&result) {
                                *total = value.mul_add(weight, *total);
                            }
                        }
                        y.span(token).narrow::<V>(&totals);
                    }
                }
            }
        }
    }
}

/// Puts the results in place of the `gates`.
#[inline(always)]
fn apply(formula: Formula, gates: &mut [f32], ups: &[f32], activation: impl Fn(f32) -> f32) {
    for (gate, &up) in gates.iter_mut().zip(ups) {
        *gate = activation(formula.gate(*gate)) * formula.up(up);
    }
}
