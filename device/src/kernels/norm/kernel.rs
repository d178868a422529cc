//! The norm.
//!
//! ```text
//! s = x + x_bias + residual                              residual_out = s
//! n = (s - mean) * inv_std
//! v = (n * (weight + offset) + bias) * smooth_scale
//! y = v, or nearest(v / scale)
//! ```

use super::steps::Norm;
use super::{Args, INSTANCES, Instance, Traits};
use crate::target::TARGET;
use crate::format::DataType;
use crate::geometry::{Geometry, vector_len};
use crate::tile::expert::{Form, Of, Powers, together};
use crate::tile::*;

#[kernel(I in INSTANCES, work = Geometry,
    ahead = |args| if const { I.variant.allows(Traits::ADD) } { args } else { Args { residual: args.residual.only_of(0), ..args } },
    type S = Form<
        { vector_len(I.dtype) as usize }, { (I.per_thread / vector_len(I.dtype)) as usize },
        { I.variant.on.contains(Traits::RAGGED) }, { I.variant.on.contains(Traits::TWO_PASS) },
        { I.variant.allows(Traits::PAD_N) },
    >,
    type T = Of<{ I.dtype }>, const I)]
fn norm<S: Shape, T: Float, const I: Instance>(row: &mut Row<S>, args: Args<T>) -> Pass {
    let norm = Norm::<T, I>::new(row, args);
    if const { I.variant.on.contains(Traits::WEIGHT_FIRST) } {
        return weigh_and_quantise(row, norm);
    }
    let (x, residual) = (row.request(norm.x), row.request(norm.residual));
    let has_room = const { S::VECTORS <= 4 && !S::STREAMS && !Norm::<T, I>::HAS_WIDE_COLUMNS };
    let (weight, bias) = together((row.expect_shared(norm.weight, has_room), row.expect_shared(norm.bias, has_room)));

    let s = row.map_parts(move |mut part| norm.sum(&mut part, x, residual, !S::STREAMS));
    let [mean, inv_std] = norm.statistics(row, s);
    row.conclude(norm.scales_by_row().into())?;
    if S::STREAMS && has!(norm, STORE_SUM) {
        row.each_part(move |mut part| {
            let s = part.of(s);
            part.store_unfenced(norm.residual_out, s);
        });
    }
    norm.save(row, [mean, inv_std]);

    let columns = ([weight, bias], Norm::<T, I>::IS_PLAIN);
    let v = row.map_parts_into((norm.y.get(), !has!(norm, QUANT)), columns, move |part, [weight, bias]| {
        let (s, smooth_scale) = (part.of(s), part.request(norm.smooth_scale));
        let weight = norm.factor(weight);
        let centred = if const { I.variant.on.contains(Traits::RMS) } { s } else { s - mean };
        let mut n = centred * if has!(norm, WEIGHT_FIRST) { 1.0 } else { inv_std };
        if has!(norm, ROUND_NORMALISED) {
            n = norm.rounded(n.fenced::<T>());
        }
        let bias = if has!(norm, BIAS) { bias.values() } else { Values::nothing::<T>() };
        // Every instance rounds to f16 in the same way.
        let mut v = n.mul_add_of::<T>(weight, bias, !has!(norm, SMOOTH) && !has!(norm, QUANT));
        if has!(norm, SMOOTH) {
            let scale = smooth_scale.values();
            let is_narrowed = const { matches!(I.dtype, DataType::F16) } && !has!(norm, QUANT);
            v = if is_narrowed { v.mul_add_of::<T>(scale, Values::nothing::<T>(), true) } else { v * scale };
        }
        if has!(norm, WEIGHT_FIRST) { v * inv_std } else { v }
    });
    if has!(norm, QUANT) { norm.quantise(row, v, None) } else { Ok(()) }
}

/// The kernel where `WEIGHT_FIRST` is always on. It has one reduction, and the same bits.
fn weigh_and_quantise<S: Shape, T: Float, const I: Instance>(row: &mut Row<S>, norm: Norm<T, I>) -> Pass {
    let (x, residual) = (row.request(norm.x), row.request(norm.residual));
    let weight = together(row.expect(norm.weight, S::VECTORS <= 2 || TARGET.spec().early_columns));
    row.foresee(1);

    // A streamed row's last pass quantises each part at once, which saves it from spilling.
    let is_known = S::STREAMS && row.is_storing();
    let known = if is_known { norm.measure(row, Powers::NONE, 0) } else { [0.0; 2] };
    let nothing = (Values::splat(0.0), Powers::NONE, 0);
    let (weighed, squares, mut peak) = row.fold_parts(nothing, move |mut part, (mut weighed, mut squares, mut peak)| {
        let (weight, s) = (part.of(weight), norm.sum(&mut part, x, residual, true));
        let v = (s * norm.factor(weight)).computed();
        if is_known {
            _ = norm.quantise_weighed(&mut part, v, known);
        } else {
            squares = squares.and(s);
            if S::STREAMS {
                peak = part.own_peak(v).max(peak);
            }
        }
        part.set(&mut weighed, v);
        (weighed, squares, peak)
    });
    if is_known {
        return Ok(());
    }
    if !S::STREAMS && norm.scales_by_row() {
        peak = row.own_peak(weighed);
    }
    let measures = norm.measure(row, squares, peak);
    if S::STREAMS { row.proceed(()) } else { norm.quantise_weighed(row, weighed, measures) }
}
