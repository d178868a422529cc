//! The kernel. A head has three parts, which each thread holds a vector of: the two halves of what
//! turns, and the rest. Interleaved pairs all lie in the first.

use core::intrinsics::fmaf32;

use super::{Args, Instance, Reach, WIDE_K_WEIGHT, WIDE_POSITIONS, WIDE_Q_WEIGHT, WIDE_TABLES};
use crate::tile::expert::{Division, Place, View, keep_order, layer, uniform, workgroup};
use crate::tile::*;

/// Runs instance `I`, whose shape is `S` and whose heads are `T`.
///
/// # Safety
/// The arguments describe tensors that suit `I`, and an output overlaps nothing but its own input.
/// The lanes cover each part, and a workgroup's heads are as `Row::among` requires.
#[inline(always)]
pub unsafe fn run<S: Shape, T: Float, const I: Instance>(args: Args) {
    let head = Heads::new(args);
    // SAFETY: as the caller promises. The kernel branches only on what a workgroup agrees on.
    let row = unsafe { Row::<S>::among(head.count, args.lanes, args.width) };
    row.run(
        #[inline(always)]
        move |row| _ = head.rotate::<S, T, I>(row),
    );
}

/// This workgroup's heads.
#[derive(Clone, Copy)]
struct Heads {
    args: Args,
    count: u32,
    x: Place,
    y: Place,
    weight: *mut u8,
    has_wide_weight: bool,
}

/// How far this workgroup's token is along `strides`.
#[inline(always)]
fn token(strides: [u64; 2]) -> u64 {
    u64::from(workgroup()[0]) * strides[0] + u64::from(workgroup()[1]) * strides[1]
}

/// The tensor at `place`, from `column` on. It holds f32 if it `is_wide`.
#[inline(always)]
fn view<T: Element>(place: Place, column: u32, is_wide: bool) -> View<T> {
    let is_wide = T::BYTES == 2 && is_wide;
    let start = place.start.wrapping_add((column * if is_wide { 4 } else { T::BYTES }) as usize);
    // SAFETY: `run` requires tensors that match the arguments, and callers keep to their parts.
    unsafe { View::new(Place { start, ..place }).wide_if(is_wide) }
}

impl Heads {
    #[inline(always)]
    fn new(args: Args) -> Self {
        let layer = args.first_layer + layer();
        let is_k = layer >= args.q_layers;
        macro_rules! either {
            ($q:ident, $k:ident) => {
                if is_k { args.$k } else { args.$q }
            };
        }
        let first = (layer - if is_k { args.q_layers } else { 0 }) * args.workgroup_heads;
        let place = move |start: *mut u8, head: u64, strides: [u64; 2]| Place {
            start: start.wrapping_add((token(strides) + u64::from(first) * head) as usize),
            steps: [head, 0],
        };
        let x_strides = [either!(q_stride, k_stride), either!(q_batch_stride, k_batch_stride)];
        let y_strides =
            [either!(q_out_stride, k_out_stride), either!(q_out_batch_stride, k_out_batch_stride)];
        Self {
            args,
            count: (either!(q_heads, k_heads) - first).min(args.workgroup_heads),
            x: place(either!(q, k), either!(q_head_stride, k_head_stride), x_strides),
            y: place(
                either!(q_out, k_out),
                either!(q_out_head_stride, k_out_head_stride),
                y_strides,
            ),
            weight: either!(q_weight, k_weight),
            has_wide_weight: args.flags & if is_k { WIDE_K_WEIGHT } else { WIDE_Q_WEIGHT } != 0,
        }
    }

    /// The token's position, and whether the tables have it.
    #[inline(always)]
    fn position(self) -> (u32, bool) {
        let Args { positions, first_place, place_stride, place_batch_stride, flags, .. } =
            self.args;
        let place = first_place + token([place_stride, place_batch_stride]);
        if positions.is_null() {
            return (place as u32, true);
        }
        let place = Place { start: positions.wrapping_add(4 * place as usize), steps: [0; 2] };
        let len = if flags & WIDE_POSITIONS != 0 { 2 } else { 1 };
        let words = Table::<i32> { view: view(place, 0, false), len };
        let [low, high] = unrolled!(at in 2 => words.get(at as u32).unwrap_or(0).cast_unsigned());
        let (low, high) = (uniform(low), uniform(high));
        (low, high == 0 && low < self.args.table_rows)
    }

    #[inline(always)]
    fn rotate<S: Shape, T: Float, const I: Instance>(self, row: &mut Row<S>) -> Pass {
        let Args { cos, sin, cos_stride, sin_stride, width, pairs, flags, .. } = self.args;
        let is_plain = const { matches!(I.reach, Reach::Plain) };
        let (starts, rest) = ([0, pairs, 2 * pairs], width - 2 * pairs);
        let widths = if I.interleaved { [2 * pairs, 0, rest] } else { [pairs, pairs, rest] };
        let exists = [true, !I.interleaved, !is_plain && rest > 0];
        let x = unrolled!(at in 3 => if at == 0 || (at == 1 && !I.interleaved) || (at == 2 && !is_plain) {
            Some(row.first(widths[at]).request(Rows::<T>(view(self.x, starts[at], false))))
        } else {
            None
        });

        let ((position, is_inside), turning) = (self.position(), row.first(widths[0]));
        let tables = unrolled!(at in 2 => {
            let start = [cos, sin][at].wrapping_add(position as usize * [cos_stride, sin_stride][at] as usize);
            let place = Place { start, steps: [0; 2] };
            Columns::<T>(view(place, 0, flags & WIDE_TABLES != 0).only_if(is_inside))
        });
        let [cos, sin] = if I.interleaved {
            let requests = unrolled!(at in 2 => turning.pairs().request(tables[at]));
            keep_order();
            unrolled!(at in 2 => Values::of_pairs(requests[at].values()))
        } else {
            let requests = unrolled!(at in 2 => turning.request(tables[at]));
            keep_order();
            unrolled!(at in 2 => requests[at].values())
        };

        let mut parts = unrolled!(at in 3 => match x[at] {
            Some(request) => request.values(),
            None => Values::splat(0.0),
        });
        if !is_plain && !self.weight.is_null() {
            let squares =
                parts[0].mul_add(parts[0], parts[1].mul_add(parts[1], parts[2] * parts[2]));
            let division = Division { is_fast: true };
            let square = division.divide(row.sum(squares)?, width as f32) + self.args.eps;
            // A head that is too large to measure becomes NaN, as infinity times zero does.
            let inv_std = division.inverse_root(fmaf32(square, 0.0, square));
            unrolled!(at below 3 => if exists[at] {
                let place = Place { start: self.weight, steps: [0; 2] };
                let weight = Columns::<T>(view(place, starts[at], self.has_wide_weight));
                let weight = row.first(widths[at]).load(weight) + self.args.weight_offset;
                parts[at] = parts[at] * inv_std * weight;
            });
        }

        let [a, b, rest] = parts;
        let mut turned = if I.interleaved {
            [a.mul_add(cos, a.map_pairs(|[a, b]| [-b, a]) * sin), b, rest]
        } else {
            [a.mul_add(cos, -b * sin), b.mul_add(cos, a * sin), rest]
        };
        if !is_inside {
            turned = [Values::splat(f32::NAN); 3];
        }
        unrolled!(at below 3 => if exists[at] {
            row.first(widths[at]).store(RowsMut::<T>(view(self.y, starts[at], false)), turned[at]);
        });
        Ok(())
    }
}
