//! The loss on the host's processors.

use std::ops::Range;

use ferrotile_device::kernels::tokens::score::TERMS;

use super::problem::{Chunk, Problem};
use crate::Result;
use crate::cpu::simd::{Isa, Kernel, Vector};
use crate::cpu::span::scratch;
use crate::cpu::threads::share;
use crate::ops::tokens::read_index;
use crate::ops::tokens::softmax::{LOGIT_WORK, Softmax};
use crate::plan::Problem as _;
use crate::runtime::tensor::Operand;

/// Does the chunk `at` a position.
///
/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(super) unsafe fn run(problem: &Problem, at: u32) -> Result<()> {
    let (_memory, base) = scratch(problem.workspace_bytes() as u64, "a chunk's logits")?;
    let chunk = problem.chunk(at, Operand { base, ..Operand::WORKSPACE });
    // SAFETY: the caller's. Each row goes to one thread, and scratch memory is written before it is read.
    unsafe {
        chunk.head.run_all_on_cpu()?;
        let work = |rows| Isa::best().run(Tokens(problem, &chunk, rows));
        share(chunk.rows.into(), LOGIT_WORK * u64::from(chunk.logits.columns), &work);
        chunk.gradients.iter().try_for_each(|product| product.run_all_on_cpu())
    }
}

struct Tokens<'a>(&'a Problem, &'a Chunk, Range<u64>);

impl Kernel for Tokens<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self(&Problem { ignored, cap, lift, .. }, chunk, rows) = self;
        let mut logits = vec![0.0; chunk.logits.columns as usize];
        for row in rows {
            // SAFETY: the caller's, and these are the row's own elements.
            unsafe {
                chunk.logits.span(row).widen::<V>(&mut logits);
                let (label, softmax) =
                    (read_index(chunk.labels, row), Softmax::of(&mut logits, cap));
                let [loss, factor] = match logits.get(label as usize) {
                    _ if label == ignored => [0.0; 2],
                    None => [f32::NAN; 2],
                    Some(&logit) => [
                        0.0 - softmax.log_probability(logit),
                        chunk.dlosses.map_or(lift, |it| it.row::<f32>(row).read()),
                    ],
                };
                chunk.losses.row::<f32>(row).write(loss);
                if !chunk.gradients.is_empty() {
                    slope(&mut logits, softmax, label as usize, [factor, cap]);
                    chunk.logits.span(row).narrow::<V>(&logits);
                    chunk.terms.row::<f32>(row).add(TERMS as usize - 1).write(lift.recip());
                }
            }
        }
    }
}

/// Replaces capped `logits` with the gradient of their loss, times the `factor`.
#[inline(always)]
fn slope(logits: &mut [f32], softmax: Softmax, label: usize, [factor, cap]: [f32; 2]) {
    if factor == 0.0 {
        return logits.fill(0.0);
    }
    let share = softmax.sum.recip();
    for (token, logit) in logits.iter_mut().enumerate() {
        let capping = if cap > 0.0 { 1.0 - (*logit / cap).powi(2) } else { 1.0 };
        *logit = (softmax.weight(*logit) * share - f32::from(token == label)) * factor * capping;
    }
}
