//! A chunk's launches.

use ferrotile_device::kernels::tokens::{Instance, Step, score, slope};

use super::problem::{Chunk, Problem};
use crate::DataType::{F32, S32};
use crate::ops::matrix::{Matrix, in_pieces, in_rows};
use crate::ops::tokens::{piecewise, softmax};
use crate::plan::Problem as _;
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::{Result, catalogue};

pub(super) fn launches(
    &Problem { ignored, cap, lift, .. }: &Problem,
    chunk: &Chunk,
    gpu: &Gpu,
    visit: Visit<'_>,
) -> Result<()> {
    let &Chunk { rows, labels, losses, dlosses, logits, terms, masses, .. } = chunk;
    let (dtype, size) = (logits.start.dtype, [rows, logits.columns]);
    chunk.head.launches(gpu, visit)?;
    let measured = softmax::measure((logits, rows), cap, masses, gpu, visit)?;
    let kernel = catalogue::kernel(score::INSTANCES, Instance::new(dtype, Step::Score, false))?;
    in_rows(gpu, (kernel, Step::Score.threads()), size, visit, |first| score::Args {
        logits: Matrix::spans(logits, first, dtype),
        measured: measured(first),
        labels: Matrix::spans(labels, first, S32),
        ignored,
        dlosses: Matrix::spans(dlosses, first, F32),
        lift,
        losses: losses.place(first),
        terms: Matrix::spans(terms, first, F32),
    })?;
    if chunk.gradients.is_empty() {
        return Ok(());
    }
    let kernel =
        piecewise(slope::INSTANCES, Instance::new(dtype, Step::Slope, logits.is_ragged()))?;
    in_pieces(gpu, kernel, size, visit, |first| slope::Args {
        logits: logits.place(first),
        cap,
        terms: Matrix::spans(terms, first, F32),
    })?;
    chunk.gradients.iter().try_for_each(|product| product.launches(gpu, visit))
}
