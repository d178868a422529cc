//! Reorders one tile.

use super::{AXES, Args, IN_FLIGHT, INSTANCES, Instance, Step, TILED_AXES, WORKGROUP};
use crate::abi::Threads;
use crate::format::{Codec, Conversion, DataType};
use crate::tile::expert::{Elements, Thread, take_digit};
use crate::tile::kernel;

type Batch<T> = [T; IN_FLIGHT];

#[kernel(I in INSTANCES, work = Threads)]
fn reorder(thread: &mut Thread, args: Args) {
    let (tile, conversion) = (Tile::new(args, thread.workgroup), args.conversion);
    let x = Elements::new(args.x, tile.start.x, conversion.from.bits());
    let y = Elements::new(args.y, tile.start.y, conversion.to.bits());

    // A thread's number and a multiple of the workgroup's size have no bit in common, so their
    // places add up, and the second is the same for the whole workgroup.
    let own = tile.place(thread.index);
    let mut first = 0;
    while first < tile.len {
        let places =
            unrolled!(j in IN_FLIGHT => own.plus(tile.place(first + j as u32 * WORKGROUP)));
        let inside = unrolled!(j in IN_FLIGHT => tile.contains(places[j]));
        let mut codes = [0; IN_FLIGHT];
        if !args.x.is_null() {
            // SAFETY: the places inside the tile are elements of x.
            let loaded = unsafe { x.load(unrolled!(j in IN_FLIGHT => places[j].x), inside) };
            let mut indices = [0; IN_FLIGHT];
            if conversion.noise.is_some() {
                indices = unrolled!(j in IN_FLIGHT => tile.index(places[j]));
            }
            codes = convert(conversion, loaded, indices);
        }
        // SAFETY: they are elements of y too, and each is one thread's.
        unsafe { y.store(unrolled!(j in IN_FLIGHT => places[j].y), inside, codes) };
        first += IN_FLIGHT as u32 * WORKGROUP;
    }
}

/// A workgroup's tile. Its elements are numbered with a field of bits for each side.
#[derive(Clone, Copy)]
struct Tile {
    start: Step,
    sides: [Side; TILED_AXES],
    /// The numbers below this cover it.
    len: u32,
}

#[derive(Clone, Copy)]
struct Side {
    shift: u32,
    mask: u32,
    /// Less than the field can count where the axis ends.
    len: u32,
    step: Step,
}

/// Where an element is in its tile.
#[derive(Clone, Copy)]
struct Place {
    along: [u32; TILED_AXES],
    x: u32,
    y: u32,
}

impl Place {
    fn plus(self, other: Self) -> Self {
        Self {
            along: unrolled!(k in TILED_AXES => self.along[k] + other.along[k]),
            x: self.x.wrapping_add(other.x),
            y: self.y.wrapping_add(other.y),
        }
    }
}

impl Tile {
    fn new(Args { steps, lens, tile: side_bits, origin: mut start, .. }: Args, mut rest: u32) -> Self {
        let bits = move |k: usize| if k < TILED_AXES { (side_bits >> (8 * k)) & 31 } else { 0 };
        let remaining = unrolled!(k in AXES => {
            let (len, mut first) = (lens[k], 0);
            let tiles = ((len - 1) >> bits(k)) + 1;
            if tiles > 1 {
                first = take_digit(&mut rest, tiles) << bits(k);
                start = start.plus(first.into(), steps[k]);
            }
            len - first
        });
        let mut end = 0;
        let sides = unrolled!(k in TILED_AXES => {
            end += bits(k);
            // The last field takes all higher bits, which puts numbers past the tile outside it.
            let mask = if k + 1 < TILED_AXES { (1 << bits(k)) - 1 } else { u32::MAX };
            let len = remaining[k].min(1 << bits(k));
            Side { shift: end - bits(k), mask, len, step: steps[k] }
        });
        Self { start, sides, len: 1 << end }
    }

    fn place(self, number: u32) -> Place {
        let (mut x, mut y) = (0u32, 0u32);
        let along = unrolled!(k in TILED_AXES => {
            let Side { shift, mask, step, .. } = self.sides[k];
            let along = (number >> shift) & mask;
            x = x.wrapping_add(along.wrapping_mul(step.x as u32));
            y = y.wrapping_add(along.wrapping_mul(step.y as u32));
            along
        });
        Place { along, x, y }
    }

    fn contains(self, place: Place) -> bool {
        let mut inside = true;
        unrolled!(k in TILED_AXES => inside &= place.along[k] < self.sides[k].len);
        inside
    }

    fn index(self, place: Place) -> u64 {
        let mut at = self.start;
        unrolled!(k in TILED_AXES => at = at.plus(place.along[k].into(), self.sides[k].step));
        at.index
    }
}

/// Evaluates `$body` with `$known` a constant if `$codec` is a listed type's, so that those types
/// pay for no branch on their encoding.
macro_rules! specialise {
    ($known:ident = $codec:expr, [$($dtype:ident)*], $body:expr) => {
        $(if $codec.to_word() == const { Codec::of(DataType::$dtype).to_word() } {
            let $known = const { Codec::of(DataType::$dtype) };
            $body
        } else)* {
            let $known = $codec;
            $body
        }
    };
}

fn convert(conversion: Conversion, codes: Batch<u64>, indices: Batch<u64>) -> Batch<u64> {
    if conversion.from.is_wide() || conversion.noise.is_some() {
        return convert_in_turn(conversion, codes, indices);
    }
    let values = specialise!(
        from = conversion.from,
        [F32 F16 Bf16],
        unrolled!(j in IN_FLIGHT => from.decode(codes[j] as u32))
    );
    specialise!(
        to = conversion.to,
        [F32 F16 Bf16 F8E4M3 F8E4M3Fnuz],
        unrolled!(j in IN_FLIGHT => to.encode(values[j], conversion.saturate, None))
    )
}

/// The elements take turns at the front, so that this much longer code is compiled only once.
fn convert_in_turn(
    conversion: Conversion,
    mut codes: Batch<u64>,
    mut indices: Batch<u64>,
) -> Batch<u64> {
    for _ in 0..IN_FLIGHT {
        let ([code, b, c, d], [index, e, f, g]) = (codes, indices);
        (codes, indices) = ([b, c, d, conversion.apply(code, index)], [e, f, g, index]);
    }
    codes
}
