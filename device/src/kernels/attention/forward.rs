//! The forward pass, for any number of queries. A tile's rows are the heads of a group for each query in turn.

use super::{Instance, Scaling};
use crate::band::{Parts, Pass::Forward, PerHead, Sequences, Sources};
use crate::format::DataType::{Bf16, F16};
#[cfg(gpu)]
use {
    super::softmax::{Mass, joined},
    crate::band::{Bands, Design, STEP, chunk_len, chunk_of},
    crate::entry::Launched,
    crate::target::TARGET,
    crate::tile::entry::Unstarted,
    crate::tile::expert::Of,
    crate::tile::matrix::band::{Band, Maps, Shelf, Step},
    crate::tile::{ByRow, Half, Sums, exp2, kernel},
    core::hint::cold_path,
};

arguments! {
    /// Where the results go, and what else they need.
    pub struct Results {
        /// The heads.
        out: Sequences,
        /// An f32 for each, which may be missing.
        lse: Sequences,
        /// What joins each head's denominator.
        sinks: PerHead,
        /// Room for every chunk if workgroups share them, and otherwise for shelves if the design has them.
        parts: Parts,
    }
}

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// q is held, and k and v are streamed.
        sources: Sources,
        /// Of the scores.
        scaling: Scaling,
        /// The results.
        results: Results,
    }
}

instances! {
    [gpu] "attention_" [("f16" [F16]) ("bf16" [Bf16])] [
        ("forward" "_64", Forward, 64) ("forward" "_128", Forward, 128) ("forward" "_256", Forward, 256)
    ]
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Bands, type T = Of<{ I.dtype }>,
    const P: Design = I.design(TARGET), const D: u32 = P.depth, const W: u32 = P.width)]
fn forward<T: Half, const P: Design, const D: u32, const W: u32>(
    tiles: &mut Unstarted<Bands>,
    given: Launched<Maps, Args>,
) {
    let Launched(maps, Args { sources, scaling, results }) = given;
    tiles.each::<P>(maps, sources, move |mut band| {
        let ([q, _], mut step, mut chunks) =
            (band.hold::<T, D>(), band.first_step(), Chunks::<W>::NONE);
        let mut sums = Sums::<W>::ZERO;
        let products = band.scores::<0, T, D>(step, None, q);
        let products = band.land(products);
        let (weights, [mut top, mut total], _) =
            weigh(&band, step, scaling, products, ByRow::splat(Mass::NONE.top));
        let mut weights = weights.factors::<T>();
        let mut chunk_end = (step.at + 1).next_multiple_of(chunk_len(step.at));
        while let (next, true) = band.after(step) {
            let ends_chunk = next.at == chunk_end;
            let (started, products) = band.advance([step, next], (sums, weights), q);
            let from = top.map(move |top| if ends_chunk { Mass::NONE.top } else { top });
            let (new_weights, [new_top, new_total], has_risen) =
                weigh(&band, next, scaling, products, from);
            (sums, weights) = (band.land(started), new_weights.factors());
            if ends_chunk {
                cold_path();
                chunks.add::<T, P>(&mut band, results, (step, true), [top, total], sums);
                chunk_end += chunk_len(chunk_end);
            }
            // Zeros are made in the same branch, since in their own they would take registers beside the old sums.
            if has_risen | ends_chunk {
                cold_path();
                let keep =
                    (top - new_top).map(move |drop| if ends_chunk { -1.0 } else { exp2(drop) });
                let kept = |sum: f32, keep: f32| if keep < 0.0 { 0.0 } else { sum * keep };
                (sums, total) = (sums.zip(keep, kept), total.zip(keep, kept));
            }
            (step, top, total) = (next, new_top, total + new_total);
        }
        q.keep();
        let started = band.add::<2, T, W>(step, sums, weights);
        let sums = band.land(started);
        chunks.add::<T, P>(&mut band, results, (step, false), [top, total], sums);
        band.finish()
    });
}

/// A step's weights, each row's `top` and this thread's part of its sum of them, and whether a top has risen.
#[cfg(gpu)]
fn weigh<const P: Design>(
    band: &Band<P>,
    step: Step,
    scaling: Scaling,
    products: Sums<STEP>,
    top: ByRow,
) -> (Sums<STEP>, [ByRow; 2], bool) {
    let scores = if scaling.is_capped { scaling.capped(products) } else { products };
    let (weights, top, has_risen) = scaling.weigh(band.masked(step, scores, f32::NEG_INFINITY), top);
    (weights.meanwhile(), [top, weights.own_reduce(|a, b| a + b).meanwhile()], has_risen)
}

/// The chunks that a tile has ended.
#[cfg(gpu)]
struct Chunks<const W: u32> {
    mass: ByRow<Mass>,
    /// Unless the design shelves them.
    sums: Sums<W>,
}

#[cfg(gpu)]
impl<const W: u32> Chunks<W> {
    const NONE: Self = Self { mass: ByRow::splat(Mass::NONE), sums: Sums::ZERO };

    /// Adds one, which ends with `step`. Unless the tile `has_more`, the results are stored. If workgroups share
    /// the chunks, each is stored for [`join`](super::join) instead.
    fn add<T: Half, const P: Design>(
        &mut self,
        band: &mut Band<P>,
        Results { out, lse, sinks, parts }: Results,
        (step, has_more): (Step, bool),
        [top, total]: [ByRow; 2],
        sums: Sums<W>,
    ) {
        let (frame, is_spoilt) = (band.frame, band.frame.is_spoilt());
        let total = total.map(move |total| if is_spoilt { f32::NAN } else { total });
        let mass = top.zip(total.across_threads(|a, b| a + b), |top, total| Mass { top, total });
        if frame.is_split() {
            let [rows, extra] = frame.part(parts, chunk_of(step.at));
            band.suspect(sums, mass.map(|it| it.total));
            rows.store::<f32, W>(sums);
            extra.store_first::<f32>(mass.map(|it| it.top));
            extra.from::<f32>(1).store_first::<f32>(mass.map(|it| it.total));
            return;
        }
        let both = self.mass.zip(mass, Mass::joined);
        let (mass, factors) = (both.map(|it| it.0), both.map(|it| it.1));
        let sums = if P.shelves {
            Shelf::new(frame, parts, chunk_of(step.at) > chunk_of(band.first_step().at))
                .zip(sums, factors, joined)
        } else {
            sums.mul_add(factors.map(|it| it[1]), self.sums * factors.map(|it| it[0]))
        };
        if !has_more {
            band.suspect(sums, mass.map(|it| it.total));
            let sinks = frame.per_head::<T>(sinks, f32::NEG_INFINITY);
            let ends =
                (band.meets_any().zip(sinks, move |sees_any, sink| (sees_any || is_spoilt, sink)))
                    .zip(mass, |(sees_any, sink), mass| mass.finish::<T>(sees_any, sink));
            frame.store::<T, W>(out, sums.mul_add(ends.map(|it| it[0]), 0.0));
            frame.store_once(lse, ends.map(|it| it[1]));
        } else if P.shelves {
            Shelf::new(frame, parts, true).put(sums);
        } else {
            self.sums = sums;
        }
        self.mass = mass;
    }
}
