//! Joins the chunks that workgroups have shared, as one workgroup would have.

use super::Instance;
use crate::band::Pass::Join;
use crate::format::DataType::{Bf16, F16};
#[cfg(gpu)]
use {
    super::forward::Results,
    super::softmax::{Mass, joined},
    crate::band::{Bands, Design, Parts},
    crate::target::TARGET,
    crate::tile::expert::Of,
    crate::tile::matrix::band::Pair,
    crate::tile::{Half, kernel},
};

instances! {
    attention_join_f16: (F16, Join, 256),
    attention_join_bf16: (Bf16, Join, 256),
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Bands, type T = Of<{ I.dtype }>, const P: Design = I.design(TARGET))]
fn join<T: Half, const P: Design>(pair: &mut Pair<P>, results: Results) {
    let (pair, chunks) = (*pair, pair.chunks());
    let sink = pair.per_head::<T>(results.sinks, f32::NEG_INFINITY);
    // Loads that are in flight together save a long row time, and cost a short one.
    let (mass, sums) = match chunks.end - chunks.start <= 4 {
        true => in_batches::<P, 4>(pair, results.parts),
        false => in_batches::<P, 16>(pair, results.parts),
    };
    let [factor, lse] = mass.finish::<T>(!chunks.is_empty() || pair.is_spoilt(), sink);
    pair.store::<T>(results.out, sums.map(|sum| core::intrinsics::fmaf32(sum, factor, 0.0)));
    pair.store_once(results.lse, lse);
}

/// The mass of all of a row's chunks, and this thread's two sums.
#[cfg(gpu)]
fn in_batches<const P: Design, const BATCH: usize>(pair: Pair<P>, from: Parts) -> (Mass, [f32; 2]) {
    let chunks = pair.chunks();
    let (mut first, mut mass, mut sums) = (chunks.start, Mass::NONE, [0.0; 2]);
    while first < chunks.end {
        let mut parts = [[[0.0; 2]; 2]; BATCH];
        repeat!(at in BATCH => parts[at] = pair.part(from, first + at as u32));
        repeat!(at in BATCH => {
            let [later, [top, total]] = parts[at];
            let (both, factors) = mass.joined(if first + (at as u32) < chunks.end { Mass { top, total } } else { Mass::NONE });
            (mass, sums) = (both, unrolled!(side in 2 => joined(sums[side], later[side], factors)));
        });
        first += BATCH as u32;
    }
    (mass, sums)
}
