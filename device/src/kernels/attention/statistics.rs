//! What the backward pass needs to know of each head of each query. Here every head is a group of its own.

use super::Instance;
use crate::abi::Address;
use crate::band::{Pass::Statistics, PerHead, Sequences};
use crate::format::DataType::{Bf16, F16};
#[cfg(gpu)]
use {
    crate::band::{Bands, Design},
    crate::target::TARGET,
    crate::tile::expert::Of,
    crate::tile::matrix::band::Frame,
    crate::tile::{ByRow, Half, exp2, kernel},
    core::f32::consts::LOG2_E,
};

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// The forward pass's output, and its gradient.
        out: [Sequences; 2],
        /// Its log-sum-exp, and that one's gradient, which may be missing.
        lse: [Sequences; 2],
        /// Its sinks.
        sinks: PerHead,
        /// Gets the log-sum-exp to base 2, and the mean gradient of the weights, negated.
        statistics: Address,
        /// Gets each head's part in its sink's gradient, unless it is null.
        terms: Address,
        /// From one query's to the next's.
        terms_stride: u32,
    }
}

instances! {
    attention_statistics_f16: (F16, Statistics, 64),
    attention_statistics_bf16: (Bf16, Statistics, 64),
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Bands, type T = Of<{ I.dtype }>, const P: Design = I.design(TARGET))]
fn statistics<T: Half, const P: Design>(frame: &mut Frame<P>, args: Args) {
    let (frame, rows) = (*frame, unrolled!(at in 2 => frame.rows(args.out[at])));
    let [lse, lse_gradient] = unrolled!(at in 2 => frame.rows(args.lse[at]).load_first::<f32>());
    let (mut left, mut mean) = (0, ByRow::splat(0.0));
    while left < frame.width() {
        let [out, gradient] = unrolled!(at in 2 => rows[at].from::<T>(left).load::<T, 128>());
        (left, mean) = (left + 128, mean + (out.widen() * gradient.widen()).row_sum());
    }
    // A query that weighs nothing gets weights of 0.
    let lse = lse.map(|lse| if lse == f32::NEG_INFINITY { f32::NEG_INFINITY } else { -LOG2_E * lse });
    let (mean, [lses, means]) = (lse_gradient - mean, frame.statistics(args.statistics, true));
    lses.store_first::<f32>(lse);
    means.store_first::<f32>(mean);
    let weight = (frame.per_head::<T>(args.sinks, 0.0) * LOG2_E + lse).map(|power| exp2(power.min(0.0)));
    frame.by_head(args.terms, args.terms_stride).store_first::<f32>(weight * mean);
}
