//! The softmax of rows of logits, which sampling and the loss share.

use std::f32::consts::LOG2_E;

use ferrotile_device::activation::Arithmetic;
use ferrotile_device::kernels::tokens::measure::{Args, INSTANCES, Measured, PIECE};
use ferrotile_device::kernels::tokens::{Instance, Step};

use super::piecewise;
use crate::DataType::F32;
use crate::Result;
use crate::cpu::arithmetic::Host;
use crate::ops::matrix::{Matrix, in_pieces};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::Operand;
use crate::types::error::require;

/// A logit takes about as long as so many elements of a norm, which is how threads count work.
pub(in crate::ops) const LOGIT_WORK: u64 = 4;

/// The cap that kernels take, which is 0 for none.
pub(in crate::ops) fn cap(softcap: Option<f32>) -> Result<f32> {
    let Some(cap) = softcap else { return Ok(0.0) };
    require!(cap.is_normal() && cap > 0.0, "softcap is {cap}, but must be positive and finite");
    Ok(cap)
}

/// The scratch memory that measuring takes for each row of so many `columns`.
pub(in crate::ops) fn row_bytes(columns: u32) -> u64 {
    8 * u64::from(columns.div_ceil(PIECE))
}

/// Launches the measuring of so many `rows`. The function gives them to a later launch, from its first row on.
pub(in crate::ops) fn measure(
    (logits, rows): (Matrix, u32),
    cap: f32,
    scratch: Operand,
    gpu: &Gpu,
    visit: Visit<'_>,
) -> Result<impl Fn(u64) -> Measured + use<>> {
    let (dtype, stride, columns) =
        (logits.start.dtype, row_bytes(logits.columns), logits.columns.div_ceil(PIECE));
    let masses = move |first| {
        [0, stride / 2].map(|at| {
            Matrix::spans(Matrix { start: scratch.advanced(at), stride, columns }, first, F32)
        })
    };
    let kernel = piecewise(INSTANCES, Instance::new(dtype, Step::Measure, logits.is_ragged()))?;
    in_pieces(gpu, kernel, [rows, logits.columns], visit, |first| Args {
        logits: logits.place(first),
        cap,
        masses: masses(first),
    })?;
    Ok(move |first| Measured { cap, masses: masses(first) })
}

/// One row's, on the CPU.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Softmax {
    top: f32,
    /// Of the weights. It is not positive if a logit is NaN or infinite, or all are -∞.
    pub(in crate::ops) sum: f32,
}

impl Softmax {
    /// The `logits` are left capped.
    #[inline(always)]
    pub(in crate::ops) fn of(logits: &mut [f32], cap: f32) -> Self {
        /// So many sums apart can be a vector.
        const LANES: usize = 16;

        if cap > 0.0 {
            logits.iter_mut().for_each(|logit| *logit = cap * (*logit / cap).tanh());
        }
        let (whole, rest) = logits.as_chunks::<LANES>();
        let mut last = [f32::NEG_INFINITY; LANES];
        last[..rest.len()].copy_from_slice(rest);
        let (mut tops, mut sums) = ([f32::MIN; LANES], [0.0; LANES]);
        for lanes in [whole, &[last]] {
            for logits in lanes {
                tops.iter_mut().zip(logits).for_each(|(top, &logit)| *top = top.max(logit));
            }
        }
        let softmax = Self { top: tops.into_iter().fold(f32::MIN, f32::max), sum: 0.0 };
        for lanes in [whole, &[last]] {
            for logits in lanes {
                sums.iter_mut()
                    .zip(logits)
                    .for_each(|(sum, &logit)| *sum += f64::from(softmax.weight(logit)));
            }
        }
        Self { sum: sums.iter().sum::<f64>() as f32, ..softmax }
    }

    /// That of a `logit`, where the greatest one's is 1.
    #[inline(always)]
    pub(in crate::ops) fn weight(self, logit: f32) -> f32 {
        Host::exp2((logit - self.top) * LOG2_E)
    }

    pub(in crate::ops) fn log_probability(self, logit: f32) -> f32 {
        logit - self.top - self.sum.ln()
    }
}
