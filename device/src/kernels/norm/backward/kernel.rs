//! The kernel.
//!
//! ```text
//! n = (s - mean) * inv_std            g = dy * (weight + offset)
//! dx = inv_std * (g - mean(g) - n * mean(g * n)) + dsum        RMS: mean = mean(g) = 0
//! dweight, dbias, dx_bias = the sums over rows of dy * n, dy, dx
//! ```

use super::measures::Line;
use super::{Args, INSTANCES, Instance, Traits};
use crate::geometry::vector_len;
use crate::target::{TARGET, Target};
use crate::tile::expert::{Form, Inputs, Of, Walk, Wrapper, together};
use crate::tile::*;

#[kernel(I in INSTANCES, work = Walk<{ I.variant.allows(Traits::GIVEN_STATS) }, { I.parking(TARGET).is_some() }>,
    type S = Form<
        { vector_len(I.dtype) as usize }, { (I.per_thread / vector_len(I.dtype)) as usize },
        { I.variant.on.contains(Traits::RAGGED) }, { I.variant.on.contains(Traits::TWO_PASS) },
    >,
    type T = Of<{ I.dtype }>, const I)]
fn backward<S: Shape, T: Float, const I: Instance>(row: &mut Row<S>, args: Args<T>) -> Pass {
    if S::STREAMS {
        return write_measures::<S, T, I>(row, args);
    }
    let loads_ahead = const { T::BYTES == 2 && I.per_thread < 32 && !I.variant.allows(Traits::GIVEN_STATS) };
    let holds_dy = !(S::RAGGED && I.per_thread == 32 && TARGET == Target::Gfx90a);
    let holds_dsum = I.per_thread < 32 && !allows!(ADD) && allows!(STORE_SUM);
    let (dsum, residual) = (optional!(args.dsum, STORE_SUM, WIDE_RESIDUAL), optional!(args.residual, ADD, WIDE_RESIDUAL));
    let mut totals = [row.total(false), row.total(allows!(BIAS)), row.total(false)];
    let weight = row.expect(optional!(args.weight, WEIGHT, WIDE_WEIGHT), loads_ahead);
    let mut inputs = Inputs::new(row, [args.x, args.dy, dsum, residual], [true, holds_dy, holds_dsum, false], loads_ahead);
    loop {
        let [x, dy, dsum, _] = inputs.take(row);
        let line = Line::<S, T, I>::new(row, args, [x, dy], weight);
        let [mean, inv_std, mean_g, mean_gn] = line.measures(row);
        let line = line.again(row, 0);
        totals = row.fold_parts(totals, move |mut part, [mut dweight, mut dbias, mut dx_bias]| {
            let dy = part.of(line.dy).values();
            let n = line.centred(part.of(line.s), mean) * inv_std;
            let weighed = if has!(args, ROUND_NORMALISED) { n.rounded::<T>() } else { n };
            dweight.update(&part, move |sum| dy.mul_add(weighed, sum));
            if allows!(BIAS) {
                dbias.update(&part, move |sum| sum + dy);
            }
            let g = line.centred(dy * line.factor(&part), mean_g);
            let mut dx = n.mul_add(Values::splat(-mean_gn), g) * inv_std;
            if has!(args, STORE_SUM) {
                dx += part.of(dsum).values();
            }
            if allows!(X_BIAS) {
                dx_bias.update(&part, move |sum| sum + dx);
            }
            part.store(args.dx.get(), dx);
            if has!(args, ADD) && args.dresidual.is_some() {
                part.store(optional!(args.dresidual, ADD, WIDE_RESIDUAL), dx);
            }
            [dweight, dbias, dx_bias]
        });
        if !row.advance(1) {
            break;
        }
    }
    unrolled!(at below 3 => if [true, allows!(BIAS), allows!(X_BIAS)][at] && args.partials[at].is_some() {
        row.store_sums(args.partials[at].get().aligned_if(S::RAGGED), row.sum_rows(totals[at]));
    });
    Ok(())
}

/// The kernel for rows that are streamed.
fn write_measures<S: Shape, T: Float, const I: Instance>(row: &mut Row<S>, args: Args<T>) -> Pass {
    row.foresee(if has!(args, RMS) { 1 } else { 2 });
    let inputs = together([row.expect(args.x, true), row.expect(args.dy, true)]);
    let weight = row.expect(optional!(args.weight, WEIGHT, WIDE_WEIGHT), false);
    let measures = Line::<S, T, I>::new(row, args, inputs, weight).measure(row);
    row.proceed(())?;
    unrolled!(at below 4 => row.store_once(args.measures[at].get(), measures[at]));
    row.finish();
    Ok(())
}
