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
    let heads = Heads::new(args);
    // SAFETY: as the caller promises. The kernel branches only on what a workgroup agrees on.
    let row = unsafe { Row::<S>::among(heads.count, args.lanes, args.width) };
    row.run(
        #[inline(always)]
        move |row| {
            if heads.count > 0 {
                _ = heads.rotate::<S, T, I>(row);
            }
        },
    );
}

/// This workgroup's heads.
#[derive(Clone, Copy)]
struct Heads {
    args: Args,
    /// Which of the run's heads is the first, and how many there are.
    first: u32,
    count: u32,
    /// The heads of one token, but for those that threads take second, and then all of them.
    per_token: u32,
    all: u32,
    x: Tensor,
    y: Tensor,
    weight: *mut u8,
    has_wide_weight: bool,
}

/// q, k, or where one of them goes.
#[derive(Clone, Copy)]
struct Tensor {
    start: *mut u8,
    head_stride: u64,
    token_strides: [u64; 2],
}

/// How far this workgroup's run of `tokens` is along `strides`.
#[inline(always)]
fn run_start(tokens: u32, strides: [u64; 2]) -> u64 {
    u64::from(workgroup()[0] * tokens) * strides[0] + u64::from(workgroup()[1]) * strides[1]
}

/// `bytes` after `start`, for a row that is [`at`](Row::at) a further number of bytes.
#[inline(always)]
fn after(start: *mut u8, bytes: u64) -> Place {
    Place { start: start.wrapping_add(bytes as usize), steps: [1, 0] }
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
        let all = either!(q_heads, k_heads);
        let per_token = (all + args.doubles) >> (args.doubles & 1);
        let first = (layer - if is_k { args.q_layers } else { 0 }) * args.workgroup_heads;
        let tokens = (args.tokens - workgroup()[0] * args.run_tokens).min(args.run_tokens);
        Self {
            args,
            first,
            count: (tokens * per_token).saturating_sub(first).min(args.workgroup_heads),
            per_token,
            all,
            x: Tensor {
                start: either!(q, k),
                head_stride: either!(q_head_stride, k_head_stride),
                token_strides: [
                    either!(q_stride, k_stride),
                    either!(q_batch_stride, k_batch_stride),
                ],
            },
            y: Tensor {
                start: either!(q_out, k_out),
                head_stride: either!(q_out_head_stride, k_out_head_stride),
                token_strides: [
                    either!(q_out_stride, k_out_stride),
                    either!(q_out_batch_stride, k_out_batch_stride),
                ],
            },
            weight: either!(q_weight, k_weight),
            has_wide_weight: args.flags & if is_k { WIDE_K_WEIGHT } else { WIDE_Q_WEIGHT } != 0,
        }
    }

    /// What a workgroup with one token shares of `index`. Its rows are near that, but may be far from 0.
    #[inline(always)]
    fn shared(self, index: u32) -> u32 {
        if self.args.run_tokens == 1 { uniform(index) } else { 0 }
    }

    /// Where the workgroup's first or `second` heads are in `tensor`, and the bytes from there to one.
    #[inline(always)]
    fn locate(self, tensor: Tensor, second: usize, [token, head]: [u32; 2]) -> (Place, u32) {
        let (Tensor { start, head_stride, token_strides }, first) =
            (tensor, self.shared(self.first));
        let skipped = u64::from(first + second as u32 * self.per_token) * head_stride;
        let place = after(start, run_start(self.args.run_tokens, token_strides) + skipped);
        (place, token * token_strides[0] as u32 + (head - first) * head_stride as u32)
    }

    /// The position of one of the run's tokens, and whether the tables have it.
    #[inline(always)]
    fn position(self, token: u32) -> (u32, bool) {
        let Args { positions, first_place, place_stride, place_batch_stride, flags, .. } =
            self.args;
        let place =
            first_place + run_start(self.args.run_tokens, [place_stride, place_batch_stride]);
        let further = token * place_stride as u32;
        if positions.is_null() {
            return (place as u32 + further, true);
        }
        let len = further + if flags & WIDE_POSITIONS != 0 { 2 } else { 1 };
        let words = Table::<i32> { view: view(after(positions, 4 * place), 0, false), len };
        let [low, high] =
            unrolled!(at in 2 => words.get(further + at as u32).unwrap_or(0).cast_unsigned());
        let is_inside = high == 0 && low < self.args.table_rows;
        (if is_inside { low } else { 0 }, is_inside)
    }

    /// The cosines and sines of one of the run's tokens, for the columns of `turning`, and whether the
    /// tables have them.
    #[inline(always)]
    fn angles<S: Shape, T: Float, const I: Instance>(
        self,
        turning: Row<S>,
        token: u32,
    ) -> ([Values<S>; 2], bool) {
        let Args { cos, sin, cos_stride, sin_stride, flags, width, .. } = self.args;
        let (position, is_inside) = self.position(token);
        let (turning, shared) =
            (turning.first(if is_inside { width } else { 0 }), self.shared(position));
        let offsets =
            unrolled!(at in 2 => (position - shared) * [cos_stride, sin_stride][at] as u32);
        let tables = unrolled!(at in 2 => {
            let place = after([cos, sin][at], u64::from(shared) * [cos_stride, sin_stride][at]);
            Columns::<T>(view(place, 0, flags & WIDE_TABLES != 0))
        });
        let angles = if I.interleaved {
            let requests =
                unrolled!(at in 2 => turning.at(offsets[at]).pairs().request(tables[at]));
            keep_order();
            unrolled!(at in 2 => Values::of_pairs(requests[at].values()))
        } else {
            let requests = unrolled!(at in 2 => turning.at(offsets[at]).request(tables[at]));
            keep_order();
            unrolled!(at in 2 => requests[at].values())
        };
        ([angles[0], angles[1] * self.args.direction], is_inside)
    }

    #[inline(always)]
    fn rotate<S: Shape, T: Float, const I: Instance>(self, row: &mut Row<S>) -> Pass {
        let Args { width, pairs, doubles, .. } = self.args;
        let index = self.first + row.index_in_batch();
        let token = index.checked_div(self.per_token).unwrap_or(0);
        let head = [token, index - token * self.per_token];
        let has_rest = const { !I.reach.turns_whole() };
        let (starts, rest) = ([0, pairs, 2 * pairs], width - 2 * pairs);
        let widths = if I.interleaved { [2 * pairs, 0, rest] } else { [pairs, pairs, rest] };
        let (is_held, exists) =
            ([true, !I.interleaved, has_rest], [true, !I.interleaved, has_rest && rest > 0]);
        let ends = [width, if head[1] + self.per_token < self.all { width } else { 0 }];
        let x = unrolled!(second in 2 => {
            let (place, offset) = self.locate(self.x, second, head);
            let row = row.at(offset).first(ends[second]);
            unrolled!(at in 3 => if is_held[at] && (second == 0 || !has_rest) {
                Some(row.first(widths[at]).request(Rows::<T>(view(place, starts[at], false))))
            } else {
                None
            })
        });
        let ([cos, sin], is_inside) = self.angles::<S, T, I>(row.first(widths[0]), token);
        let has_norm = const { !matches!(I.reach, Reach::Plain) } && !self.weight.is_null();

        unrolled!(second below 2 => if second == 0 || (!has_rest && doubles != 0) {
            let mut parts = unrolled!(at in 3 => match x[second][at] {
                Some(request) => request.values(),
                None => Values::splat(0.0),
            });
            if has_norm {
                let mut squares = parts[0] * parts[0];
                unrolled!(at below 3 => if at > 0 && is_held[at] {
                    squares = parts[at].mul_add(parts[at], squares);
                });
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
                [a.mul_add(cos, -(b * sin)), b.mul_add(cos, a * sin), rest]
            };
            if !is_inside {
                turned = [Values::splat(f32::NAN); 3];
            }
            let (place, offset) = self.locate(self.y, second, head);
            unrolled!(at below 3 => if exists[at] {
                let part = RowsMut::<T>(view(place, starts[at], false));
                row.at(offset).first(ends[second]).first(widths[at]).store(part, turned[at]);
            });
        });
        Ok(())
    }
}
