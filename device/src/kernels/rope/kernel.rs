//! The kernel. A head has three spans: the two halves of what turns, and the rest. Interleaved pairs all lie
//! in the first.

use core::intrinsics::fmaf32;

use super::{Args, INSTANCES, Instance, Reach};
use crate::geometry::VECTOR_LEN;
use crate::abi::Tokens;
use crate::tile::expert::{Division, Form, Heads, Of, Span};
use crate::tile::*;

#[kernel(I in INSTANCES, work = Tokens,
    type S = Form<{ VECTOR_LEN as usize }, 1, { matches!(I.reach, Reach::Ragged) }, false>,
    type T = Of<{ I.dtype }>, const I)]
fn rope<S: Shape, T: Float, const I: Instance>(heads: &mut Heads<S>, args: Args<T>) -> Pass {
    let (spans, weight) = (spans::<I>(args.pairs, heads.width()), heads.own(args.weights));
    let (slot, doubles) = (heads.slot(args.slots), const { I.reach.turns_whole() });
    if heads.are_third() {
        heads.copy(heads.request(args.v, spans, doubles), (args.caches[1], slot), spans);
        return Ok(());
    }
    let x = heads.request(heads.own(args.x), spans, doubles);
    let tables = unrolled!(at in 2 => args.tables[at].wide_if(args.tables[0].has(32)));
    let ([cos, sin], is_inside) = heads.look_up(tables, heads.position(args.positions), I.interleaved);
    let sin = sin * args.direction;

    heads.map(x, heads.own(args.y), (args.caches[0], slot), spans, move |head, mut x| {
        if const { !matches!(I.reach, Reach::Plain) } && weight.is_some() {
            let mut squares = x[0] * x[0];
            unrolled!(at below 3 => if at > 0 && spans[at].is_held {
                squares = x[at].mul_add(x[at], squares);
            });
            let division = Division { is_fast: true };
            let square = division.divide(head.sum(squares)?, head.width() as f32) + args.eps;
            // A head that is too large to measure becomes NaN, as infinity times zero does.
            let inv_std = division.inverse_root(fmaf32(square, 0.0, square));
            unrolled!(at below 3 => if spans[at].exists {
                let weight = head.load_span(weight.wide_if(weight.has(32)), spans[at]);
                x[at] = x[at] * inv_std * (weight + args.weight_offset);
            });
        }
        let [a, b, rest] = x;
        let turned = if I.interleaved {
            [a.mul_add(cos, a.map_pairs(|[a, b]| [-b, a]) * sin), b, rest]
        } else {
            [a.mul_add(cos, -(b * sin)), b.mul_add(cos, a * sin), rest]
        };
        Ok(if is_inside { turned } else { [Values::splat(f32::NAN); 3] })
    })
}

fn spans<const I: Instance>(pairs: u32, width: u32) -> [Span; 3] {
    let (has_rest, rest) = (const { !I.reach.turns_whole() }, width - 2 * pairs);
    [
        Span { first: 0, len: if I.interleaved { 2 * pairs } else { pairs }, is_held: true, exists: true },
        Span { first: pairs, len: pairs, is_held: !I.interleaved, exists: !I.interleaved },
        Span { first: 2 * pairs, len: rest, is_held: has_rest, exists: has_rest && rest > 0 },
    ]
}
