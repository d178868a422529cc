//! The gradients of q, k and v. Each is summed by the one workgroup that has its rows, so no sum needs an atomic.
//! Those of k and v are the transposes of q's: the keys are held, and the queries streamed.

use super::{Instance, Scaling};
use crate::abi::Address;
use crate::band::Pass::{Keys, KeysAndValues, Queries, Values};
use crate::band::{Sequences, Sources};
use crate::format::DataType::{Bf16, F16};
#[cfg(gpu)]
use {
    crate::band::{Bands, Design, STEP},
    crate::entry::Launched,
    crate::target::TARGET,
    crate::tile::entry::Unstarted,
    crate::tile::expert::Of,
    crate::tile::matrix::band::{Band, Maps, Step},
    crate::tile::{Half, Sums, exp2, kernel},
};

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// q and the output's gradient are one side, and k and v the other.
        sources: Sources,
        /// Of the scores.
        scaling: Scaling,
        /// What a product is multiplied by, before any cap.
        scale: f32,
        /// What [`statistics`](super::statistics) wrote.
        statistics: Address,
        /// The gradient of q or k, and that of v.
        gradients: [Sequences; 2],
    }
}

instances! {
    [gpu] "attention_" [("f16" [F16]) ("bf16" [Bf16])] [
        ("dq" "_64", Queries, 64) ("dq" "_128", Queries, 128) ("dq" "_256", Queries, 256)
        ("dk" "_256", Keys, 256) ("dv" "_256", Values, 256)
    ]
    [not(any(processor = "gfx11-generic", processor = "gfx12-generic"))] "attention_" [("f16" [F16]) ("bf16" [Bf16])] [
        ("dkv" "_64", KeysAndValues, 64)
    ]
    [any(processor = "gfx11-generic", processor = "gfx12-generic")] "attention_" [("f16" [F16]) ("bf16" [Bf16])] [
        ("dk" "_64", Keys, 64) ("dv" "_64", Values, 64)
    ]
    [any(processor = "gfx90a", processor = "gfx942", processor = "gfx950")] "attention_" [("f16" [F16]) ("bf16" [Bf16])] [
        ("dkv" "_128", KeysAndValues, 128)
    ]
    [not(any(processor = "gfx90a", processor = "gfx942", processor = "gfx950"))] "attention_" [("f16" [F16]) ("bf16" [Bf16])] [
        ("dk" "_128", Keys, 128) ("dv" "_128", Values, 128)
    ]
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Bands, type T = Of<{ I.dtype }>,
    const P: Design = I.design(TARGET), const D: u32 = P.depth, const W: u32 = P.width)]
fn backward<T: Half, const P: Design, const D: u32, const W: u32>(tiles: &mut Unstarted<Bands>, given: Launched<Maps, Args>) {
    let Launched(maps, Args { sources, scaling, scale, statistics, gradients }) = given;
    let [_, has_slopes, has_values, _] = const { P.pass.products() };
    tiles.each::<P>(maps, sources, move |mut band| {
        let (held, frame) = (band.hold::<T, D>(), band.frame);
        let rows = frame.statistics(statistics, false);
        let own = unrolled!(plane in 2 => rows[plane].only_if(!P.pass.holds_keys()).load_first::<f32>());
        let statistic = move |step: Step, plane: usize| -> Sums<STEP> {
            if P.pass.holds_keys() && P.pass.products()[plane] { frame.column_statistics(statistics, step, plane as u32) } else { own[plane].into() }
        };
        let (mut slopes, mut values) = (Sums::<W>::ZERO, Sums::<W>::ZERO);
        let (mut step, mut has_more) = (band.first_step(), true);
        let mut lse = statistic(step, 0);
        while has_more {
            let products = band.scores::<0, T, D>(step, None, held[0]);
            // Where nothing overlaps, the second product comes later and starts from the means, which saves registers.
            let early = if Band::<P>::OVERLAPS { Some(band.scores::<1, T, D>(step, None, held[1])) } else { None };
            lse = if Band::<P>::OVERLAPS { lse } else { statistic(step, 0) };
            let products = band.land(products);
            // The weights, and those times the cap's slope.
            let (weights, sloped) = if scaling.is_capped {
                let scores = scaling.capped(products);
                let weights = weigh(&band, step, scores.mul_add(scaling.factor, lse));
                (weights.factors::<T>(), weights * scores.map(|score| core::intrinsics::fmaf32(-score, score, 1.0)))
            } else {
                let weights = weigh(&band, step, products.mul_add(scaling.factor, lse));
                (weights.factors::<T>(), weights)
            };
            let (mean, sloped) = (statistic(step, 1), if has_slopes { sloped.meanwhile() } else { Sums::ZERO });
            let changes = if let Some(early) = early {
                band.land(early) + mean
            } else {
                let started = band.scores::<1, T, D>(step, Some(mean), held[1]);
                band.land(started)
            };
            let changes = sloped * changes;
            let changes = band.masked(step, changes, 0.0).factors();
            let (added, sloped) = (band.add::<2, T, W>(step, values, weights), band.add::<3, T, W>(step, slopes, changes));
            (step, has_more) = band.after(step);
            lse = statistic(step, 0);
            (values, slopes) = (band.land(added), band.land(sloped));
        }
        unrolled!(side below 2 => held[side].keep());
        let zero = if frame.is_spoilt() { f32::NAN } else { 0.0 };
        if has_slopes {
            frame.store::<T, W>(gradients[0], slopes.mul_add(scale, zero));
        }
        if has_values {
            frame.store::<T, W>(gradients[1], values + zero);
        }
        band.finish()
    });
}

/// Two to these `powers`. Only v's gradient needs them to be zeros outside the band.
#[cfg(gpu)]
fn weigh<const P: Design>(band: &Band<P>, step: Step, powers: Sums<STEP>) -> Sums<STEP> {
    if P.pass.products()[2] { band.masked(step, powers.map(exp2), 0.0) } else { powers.map(exp2) }
}
