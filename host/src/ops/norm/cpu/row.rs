//! One row's tensors, and the arithmetic on each column.

use super::statistics::Statistics;
use crate::cpu::simd::Vector;
use crate::cpu::span::{Columns, Float, Span};
use crate::ops::norm::{Offsets, Problem};
use crate::runtime::tensor::Operand;

/// What all rows share at some columns.
#[derive(Clone, Copy)]
pub(super) struct Affine<V> {
    weight: V,
    bias: V,
}

/// While one exists, `width` elements of each tensor are live, and the outputs are its alone.
pub(super) struct Row {
    pub(super) width: usize,
    x: Span,
    x_bias: Option<Span>,
    residual: Option<Span>,
    residual_out: Option<Span>,
    weight: Option<Span>,
    bias: Option<Span>,
    smooth_scale: Option<Span>,
    /// Unused if it is quantised.
    pub(super) y: Span,
    weight_offset: f32,
    sum_rounding: Float,
    normalised_rounding: Float,
    /// A later row's inputs, which are only prefetched and need not exist.
    next_x: Span,
    next_residual: Option<Span>,
}

impl Row {
    /// The type of every tensor, if there is one and the problem has no fusion or extra rounding.
    pub(super) fn plain_type(problem: &Problem) -> Option<Float> {
        let Problem { x, y, x_bias, residual, residual_out, smooth_scale, options, .. } = problem;
        let fused = x_bias.or(*residual).or(*residual_out).or(*smooth_scale).is_some();
        let typed = [Some(*y), problem.weight, problem.bias];
        let uniform = typed.iter().flatten().all(|operand| operand.dtype == x.dtype);
        (uniform && !fused && !options.round_before_weight).then(|| Float::of(x.dtype))
    }

    /// A constant `plain` makes the types and the absent tensors constant too.
    ///
    /// # Safety
    /// The row at `offsets` is live and its outputs are held exclusively, for as long as the result
    /// is. `plain` is `None` or the problem's [`Row::plain_type`].
    #[inline(always)]
    pub(super) unsafe fn new(
        problem: &Problem,
        offsets: Offsets,
        next: Offsets,
        plain: Option<Float>,
    ) -> Self {
        let span = |operand: Operand, bytes| {
            let span = Span::new(operand, bytes);
            Span { float: plain.unwrap_or(span.float), ..span }
        };
        let fused = |operand: Option<Operand>, bytes| {
            operand.filter(|_| plain.is_none()).map(|operand| span(operand, bytes))
        };
        let rounding =
            |wanted, dtype| if wanted && plain.is_none() { Float::of(dtype) } else { Float::F32 };
        let options = problem.options;
        Self {
            width: problem.width as usize,
            x: span(problem.x, offsets.x),
            x_bias: fused(problem.x_bias, 0),
            residual: fused(problem.residual, offsets.residual),
            residual_out: fused(problem.residual_out, offsets.residual_out),
            weight: problem.weight.map(|weight| span(weight, 0)),
            bias: problem.bias.map(|bias| span(bias, 0)),
            smooth_scale: fused(problem.smooth_scale, 0),
            y: span(problem.y, offsets.y),
            weight_offset: options.weight_offset,
            sum_rounding: rounding(options.round_residual, problem.residual_type()),
            normalised_rounding: rounding(options.round_before_weight, problem.x.dtype),
            next_x: span(problem.x, next.x),
            next_residual: fused(problem.residual, next.residual),
        }
    }

    /// s, the values that are normalised.
    ///
    /// # Safety
    /// The columns are within the row.
    #[inline(always)]
    pub(super) unsafe fn sum<V: Vector>(&self, at: Columns) -> V {
        // SAFETY: the caller's.
        unsafe {
            let mut sum: V = self.x.load(at);
            if let Some(x_bias) = self.x_bias {
                sum = sum + x_bias.load(at);
            }
            if let Some(residual) = self.residual {
                sum = sum + residual.load(at);
            }
            self.sum_rounding.round(sum)
        }
    }

    /// # Safety
    /// The columns are within the row.
    #[inline(always)]
    pub(super) unsafe fn affine<V: Vector>(&self, at: Columns) -> Affine<V> {
        // SAFETY: the caller's.
        unsafe {
            let weight =
                if let Some(weight) = self.weight { weight.load(at) } else { V::splat(1.0) };
            // Adding -0 changes nothing, not even the sign of a zero.
            let bias = if let Some(bias) = self.bias { bias.load(at) } else { V::splat(-0.0) };
            Affine { weight: weight + V::splat(self.weight_offset), bias }
        }
    }

    /// v, the outputs before narrowing. The `last` reading of the columns stores their sum.
    ///
    /// # Safety
    /// The columns are within the row.
    #[inline(always)]
    pub(super) unsafe fn output<V: Vector>(
        &self,
        at: Columns,
        of: Statistics,
        affine: Affine<V>,
        last: bool,
    ) -> V {
        self.next_x.prefetch::<V>(at);
        if let Some(residual) = self.next_residual {
            residual.prefetch::<V>(at);
        }
        // SAFETY: the caller's.
        unsafe {
            let sum: V = self.sum(at);
            if last && let Some(residual_out) = self.residual_out {
                residual_out.store(at, sum, false);
            }
            let normalised = (sum - V::splat(of.mean)) * V::splat(of.inv_std);
            let normalised = self.normalised_rounding.round(normalised);
            let output = normalised.mul_add(affine.weight, affine.bias);
            match self.smooth_scale {
                Some(smooth_scale) => output * smooth_scale.load(at),
                None => output,
            }
        }
    }
}
