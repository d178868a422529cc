//! The quantisers, the gates and the ways back.

use core::simd::u32x4;

use super::twins::{Twins, rescaled};
use super::{Args, Choices, INSTANCES, Instance, Recipe, Step};
use crate::abi::Pieces;
use crate::activation::Activation;
use crate::format::{Codec, DataType};
use crate::scale::Codes;
use crate::target::TARGET;
use crate::tile::expert::{Coding, Division, Form, Of, together};
use crate::tile::vector::NATIVE_IS_FNUZ;
use crate::tile::*;

#[kernel(I in INSTANCES, work = Pieces, ahead = prefetched::<T, I>,
    type S = Form<{ I.vector_len() as usize }, { I.vectors as usize }, { matches!(I.recipe, Recipe::Ragged) }, false>,
    type T = Of<{ if I.dtype.bits() < 16 { DataType::F16 } else { I.dtype } }>, const I)]
fn step<S: Shape, T: Float, const I: Instance>(row: &mut Row<S>, args: Args<T>) -> Pass {
    if const { matches!(I.step, Step::Quantize | Step::GateAndQuantize) } {
        return quantize::<S, T, I>(row, args);
    } else if const { matches!(I.step, Step::Gate) } {
        gate(row, args);
    } else if const { matches!(I.step, Step::Dequantize) } {
        dequantize(row, args);
    } else if const { matches!(I.step, Step::Rescale) } {
        rescale(row, args);
    } else if const { I.dtype.bits() == 16 } {
        recode::<S, T, T>(row, args);
    } else {
        recode::<S, T, i8>(row, args);
    }
    Ok(())
}

/// `args`, with only the input that the step prefetches. A gate's two keep memory busy by themselves.
fn prefetched<T: Float, const I: Instance>(args: Args<T>) -> Args<T> {
    let x = match const { I.step } {
        Step::Gate | Step::GateAndQuantize => args.x.only_of(0),
        Step::Quantize => args.x.only_of(T::BITS),
        _ => args.x,
    };
    Args { x, up: args.up.only_of(0), ..args }
}

/// `y = nearest(x / scale)`, where x may be a gate's result.
fn quantize<S: Shape, T: Float, const I: Instance>(row: &mut Row<S>, args: Args<T>) -> Pass {
    let asked = Choices {
        codes: Codes(args.codes),
        max: args.max,
        scaler: args.scales.scaler,
        group: args.scales.group(),
        is_given: args.is_given,
        has_sharers: args.sharers != 0,
        has_y: args.y.is_some(),
    };
    let Choices { codes, max, scaler, group, is_given, has_sharers, .. } = I.recipe.imposed(TARGET, asked);
    let (is_gated, is_general) = const { (!matches!(I.step, Step::Quantize), matches!(I.recipe, Recipe::Any | Recipe::Ragged)) };
    let (x, up) = (row.request(args.x.get()), row.expect(args.up.get(), is_gated));
    let mut scaling = Scaling::to(args.scales.known(scaler, group > 0, group));
    (scaling.is_given, scaling.may_lack_codes) = (is_given, is_general);
    scaling.sharers = if has_sharers { args.sharers } else { 0 };
    if is_given {
        scaling.given = row.request_scales(scaling.scales);
    }
    let (x, up) = together((x, up));

    let values = row.map_parts(move |part| {
        let x = part.of(x).values();
        if is_gated { activated(x, args.activation) * part.of(up).values() } else { x }
    });
    let coding = Coding { is_full: !is_general, ..Coding::new(codes, max, Division { is_fast: false }) };
    row.quantise_with(args.y.codes(coding.is_fp4), values, scaling, coding)
}

/// `y = activation(x) * up`.
fn gate<S: Shape, T: Float>(row: &Row<S>, args: Args<T>) {
    let (x, up) = together((row.request(args.x.get()), row.request(args.up.get())));
    row.each_part(move |mut part| {
        let y = activated(part.of(x).values(), args.activation) * part.of(up).values();
        part.store(args.y.get(), y);
    });
}

fn activated<S: Shape>(gate: Values<S>, activation: u32) -> Values<S> {
    if activation == Activation::Silu as u32 {
        gate.map(silu)
    } else if activation == Activation::Gelu as u32 {
        gate.map(gelu)
    } else {
        gate.map(gelu_tanh)
    }
}

/// `y = x * scale`.
fn dequantize<S: Shape, T: Float>(row: &Row<S>, Args { x, y, scales, codes, .. }: Args<T>) {
    let (codes, given) = (Codes(codes), row.request_scales(scales));
    let is_fnuz = codes.has(Codes::FOREIGN) != NATIVE_IS_FNUZ;
    let values = match (codes.has(Codes::FP8), codes.has(Codes::E5M2), is_fnuz) {
        (true, false, false) => row.load(x.of::<F8E4M3>()),
        (true, false, true) => row.load(x.of::<F8E4M3Fnuz>()),
        (true, true, false) => row.load(x.of::<F8E5M2>()),
        (true, true, true) => row.load(x.of::<F8E5M2Fnuz>()),
        _ if codes.has(Codes::FP4) => row.load(x.of::<F4E2M1>()),
        _ => row.load(x.of::<i8>()),
    };
    row.each_part(move |mut part| {
        let values = part.of(values) * scales.scaler.value(part.of(given));
        part.store(y.get(), values);
    });
}

/// `y` is the twins of `x`, which are taken as `E`.
fn recode<S: Shape, T: Float, E: Element<Value = f32>>(row: &mut Row<S>, args: Args<T>) {
    let (x, twins) = (together(row.request(args.x.of::<E>())), Twins(args.codes));
    unrolled!(j below S::VECTORS => {
        let [codes, _] = x.packed(j, E::BITS);
        row.store_codes(args.y.of::<E>(), j, u32x4::from_array(unrolled!(at in 4 => twins.of(codes[at]))));
    });
}

/// `y` is the twins' scale. Only one of the three sizes finds the tensors.
fn rescale<S: Shape, T: Float>(row: &mut Row<S>, Args { x, y, codes, max, .. }: Args<T>) {
    let old = row.request(x.of::<f32>()).packed(0, 32)[0] | row.request(x.of::<f16>()).packed(0, 16)[0] | row.request(x.of::<i8>()).packed(0, 8)[0];
    let new = u32x4::splat(rescaled(Codec::from_word(codes), old[0], max));
    row.store_codes(y.of::<f32>(), 0, new);
    row.store_codes(y.of::<f16>(), 0, new);
    row.store_codes(y.of::<i8>(), 0, new);
}
