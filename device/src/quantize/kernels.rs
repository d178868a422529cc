//! The kernels, and the typed tensors that they make of their arguments.

use core::simd::u32x4;

use super::twins::{Twins, rescaled};
use super::{Args, Choices, Instance, Recipe, Step};
use crate::activation::Activation;
use crate::format::Codec;
use crate::geometry::Geometry;
use crate::scale::{Codes, Scaler};
use crate::tile::expert::{Coding, Division, Place, Scales, TARGET, View, keep_order, layer};
use crate::tile::vector::NATIVE_IS_FNUZ;
use crate::tile::*;

/// Runs instance `I`, whose shape is `S` and whose floats are `T`.
///
/// # Safety
/// The arguments describe tensors that suit `I`, of which an output overlaps no other unless it is
/// a twin in place. The launch is as `Row::new` requires.
#[inline(always)]
pub unsafe fn run<S: Shape, T: Float, const I: Instance>(args: Args) {
    let Args { rows, lanes, workgroup_rows, prefetch_rows, .. } = args;
    let width = if layer() == args.last_piece { args.last_width } else { args.width };
    let geometry = Geometry { rows, width, lanes, workgroup_rows, prefetch_rows };
    let asked = Choices {
        codes: Codes(args.codes),
        max: args.max,
        scaler: Scaler(args.scaler),
        group: args.group,
        is_given: args.is_given != 0,
        has_sharers: args.sharers != 0,
        has_y: !args.y.is_null(),
    };
    let piece = Piece(args, I.recipe.imposed(TARGET, asked));
    // SAFETY: as the caller promises. The kernels branch only on what a wave agrees on.
    let row = unsafe { Row::<S>::new(geometry, true, 0) };
    let is_fp4 = piece.1.codes.has(Codes::FP4);
    match const { I.step } {
        Step::Quantize => row.prefetch(piece.x::<T>()),
        Step::Dequantize if is_fp4 => row.prefetch(piece.x::<F4E2M1>()),
        Step::Dequantize => row.prefetch(piece.x::<i8>()),
        Step::Recode if const { I.dtype.bits() == 16 } => row.prefetch(piece.x::<T>()),
        _ => {}
    }
    row.run(
        #[inline(always)]
        move |row| {
            if const { matches!(I.step, Step::Quantize | Step::Gate | Step::GateAndQuantize) } {
                _ = piece.quantize::<S, T, I>(row);
            } else if const { matches!(I.step, Step::Dequantize) } {
                piece.dequantize::<S, T>(row);
            } else if const { matches!(I.step, Step::Rescale) } {
                piece.rescale(row);
            } else if const { I.dtype.bits() == 16 } {
                piece.recode::<S, T>(row);
            } else {
                piece.recode::<S, i8>(row);
            }
        },
    );
}

/// This workgroup's piece of the tensors.
#[derive(Clone, Copy)]
struct Piece(Args, Choices);

impl Piece {
    #[inline(always)]
    fn quantize<S: Shape, T: Float, const I: Instance>(self, row: &mut Row<S>) -> Pass {
        let is_gated = const { !matches!(I.step, Step::Quantize) };
        let x = row.request(self.x::<T>());
        let up = if is_gated { Some(row.request(self.up::<T>())) } else { None };
        let mut scaling = Scaling::to(self.scales());
        scaling.is_given = self.1.is_given;
        scaling.sharers = if self.1.has_sharers { self.0.sharers } else { 0 };
        if const { !matches!(I.step, Step::Gate) } && scaling.is_given {
            scaling.given = row.request_scales(scaling.scales);
        }
        keep_order();

        let mut values = Values::splat(0.0);
        unrolled!(j below S::VECTORS => {
            let mut part = x.part(j).values();
            if let Some(up) = up {
                part = self.activated(part) * up.part(j).values();
            }
            if const { matches!(I.step, Step::Gate) } {
                row.part(j).store(self.y::<T>(T::BITS), part);
            }
            values.set_part(j, part.computed());
        });
        if const { matches!(I.step, Step::Gate) } {
            return Ok(());
        }
        let mut coding = Coding::new(self.1.codes, self.1.max, Division { is_fast: false });
        coding.is_full = const { !matches!(I.recipe, Recipe::Any | Recipe::Ragged) };
        row.quantise_with(self.y::<i8>(if coding.is_fp4 { 4 } else { 8 }), values, scaling, coding)
    }

    #[inline(always)]
    fn activated<S: Shape>(self, gate: Values<S>) -> Values<S> {
        if self.0.activation == Activation::Silu as u32 {
            gate.map(silu)
        } else if self.0.activation == Activation::Gelu as u32 {
            gate.map(gelu)
        } else {
            gate.map(gelu_tanh)
        }
    }

    #[inline(always)]
    fn dequantize<S: Shape, T: Float>(self, row: &mut Row<S>) {
        let (codes, scales) = (self.1.codes, self.scales());
        let given = row.request_scales(scales);
        let is_fnuz = codes.has(Codes::FOREIGN) != NATIVE_IS_FNUZ;
        let values = match (codes.has(Codes::FP8), codes.has(Codes::E5M2), is_fnuz) {
            (true, false, false) => row.load(self.x::<F8E4M3>()),
            (true, false, true) => row.load(self.x::<F8E4M3Fnuz>()),
            (true, true, false) => row.load(self.x::<F8E5M2>()),
            (true, true, true) => row.load(self.x::<F8E5M2Fnuz>()),
            _ if codes.has(Codes::FP4) => row.load(self.x::<F4E2M1>()),
            _ => row.load(self.x::<i8>()),
        };
        unrolled!(j below S::VECTORS => {
            row.part(j).store(self.y::<T>(T::BITS), values.part(j) * scales.scaler.value(given[j]));
        });
    }

    #[inline(always)]
    fn recode<S: Shape, E: Element<Value = f32>>(self, row: &mut Row<S>) {
        let (request, twins) = (row.request(self.x::<E>()), Twins(self.0.codes));
        keep_order();
        unrolled!(j below S::VECTORS => {
            let [codes, _] = request.packed(j, E::BITS);
            let twins = unrolled!(at in 4 => twins.of(codes[at]));
            row.store_codes(self.y::<E>(E::BITS), j, u32x4::from_array(twins));
        });
    }

    #[inline(always)]
    fn rescale<S: Shape>(self, row: &Row<S>) {
        let Args { x, y, x_stride, x_batch_stride, y_stride, y_batch_stride, .. } = self.0;
        let from = Scales { view: view(x, 0, [x_stride, x_batch_stride]), ..self.scales() };
        let to = Scales { view: view(y, 0, [y_stride, y_batch_stride]), ..from };
        let code =
            rescaled(Codec::from_word(self.0.codes), row.request_scales(from)[0], self.0.max);
        row.store_scale(to, 0, false, code);
    }

    /// The bytes before it in a row of elements of `bits`.
    #[inline(always)]
    fn skipped(self, bits: u32) -> u64 {
        u64::from(layer()) * u64::from(self.0.width * bits / 8)
    }

    #[inline(always)]
    fn x<E: Element>(self) -> Rows<E> {
        let Args { x, x_stride, x_batch_stride, .. } = self.0;
        Rows(view(x, self.skipped(E::BITS), [x_stride, x_batch_stride]).only_if(!x.is_null()))
    }

    #[inline(always)]
    fn up<E: Element>(self) -> Rows<E> {
        let Args { up, up_stride, up_batch_stride, .. } = self.0;
        Rows(view(up, self.skipped(E::BITS), [up_stride, up_batch_stride]).only_if(!up.is_null()))
    }

    #[inline(always)]
    fn y<E>(self, bits: u32) -> RowsMut<E> {
        let Args { y, y_stride, y_batch_stride, .. } = self.0;
        RowsMut(view(y, self.skipped(bits), [y_stride, y_batch_stride]).only_if(self.1.has_y))
    }

    #[inline(always)]
    fn scales(self) -> Scales {
        let Args { scale, scale_stride, scale_batch_stride, scale_piece_stride, .. } = self.0;
        let Choices { scaler, group, .. } = self.1;
        let skipped = u64::from(layer()) * scale_piece_stride;
        Scales {
            view: view(scale, skipped, [scale_stride, scale_batch_stride]),
            scaler,
            is_grouped: group > 0,
            group,
            step: self.0.scale_group_stride,
        }
    }
}

#[inline(always)]
fn view<E>(start: *mut u8, skipped: u64, steps: [u64; 2]) -> View<E> {
    // SAFETY: `run` requires tensors that match the arguments, and callers name their types.
    unsafe { View::new(Place { start: start.wrapping_add(skipped as usize), steps }) }
}
