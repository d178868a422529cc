//! The gate between the two products. A row is a slot.

use core::f32::consts::LOG2_E;

use super::{Instance, Step::Gate};
use crate::abi::views::*;
use crate::activation::Arithmetic;
use crate::format::DataType::{Bf16, F16};
#[cfg(gpu)]
use {
    crate::abi::Pieces,
    crate::activation::Activation,
    crate::tile::expert::{Hardware, Of, together, Shaped},
    crate::tile::{Row, Shape, gelu, gelu_tanh, kernel, vector},
    core::simd::u32x4,
};

arguments! {
    /// `activation(min(gate, limit)) * (clamp(up, -limit, limit) + offset)`. A NaN is kept.
    #[derive(Debug)]
    pub struct Formula {
        /// The [`Activation`](crate::activation::Activation).
        activation: u32,
        /// What SiLU's sigmoid has its argument multiplied by.
        alpha: f32,
        /// It may be infinite.
        limit: f32,
        /// 1 for gpt-oss.
        offset: f32,
    }
}

impl Formula {
    /// What is activated.
    #[inline(always)]
    pub fn gate(self, gate: f32) -> f32 {
        if gate > self.limit { self.limit } else { gate }
    }

    /// What that is then multiplied by.
    #[inline(always)]
    pub fn up(self, up: f32) -> f32 {
        (if up < -self.limit { -self.limit } else { self.gate(up) }) + self.offset
    }

    /// Its SiLU.
    #[inline(always)]
    pub fn silu<A: Arithmetic>(self, x: f32) -> f32 {
        x * A::recip(1.0 + A::exp2(x * (self.alpha * -LOG2_E)))
    }
}

arguments! {
    /// The kernel's arguments.
    pub struct Args<T: Float> {
        /// The gate and `up`, unless they are interleaved.
        halves: [Any<Rows<T>>; 2],
        /// Or else words that have one of each.
        words: Any<Rows<f32>>,
        /// The results.
        y: RowsMut<T>,
        /// What those are.
        formula: Formula,
    }
}

instances! {
    [gpu] "experts_" [("f16" [F16]) ("bf16" [Bf16])] [("gate" "", Gate, false) ("gate" "_ragged", Gate, true)]
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Pieces, type S = Shaped<{ I.is_ragged }>, type T = Of<{ I.dtype }>)]
fn gate<S: Shape, T: Float>(row: &mut Row<S>, args: Args<T>) {
    let formula = args.formula;
    let [gate, up] = if args.words.is_some() {
        row.load(args.words.get()).unzip(|word| {
            let [gate, up, ..] = vector::unpack([u32x4::splat(word.to_bits()); 2], T::DTYPE);
            [gate, up]
        })
    } else {
        let [gate, up] = together(unrolled!(at in 2 => row.request(args.halves[at].get())));
        [gate.values(), up.values()]
    };
    let gate = gate.map(move |gate| formula.gate(gate));
    let activated = if formula.activation == Activation::Silu as u32 {
        gate.map(move |gate| formula.silu::<Hardware>(gate))
    } else if formula.activation == Activation::Gelu as u32 {
        gate.map(gelu)
    } else {
        gate.map(gelu_tanh)
    };
    row.store(args.y, activated * up.map(move |up| formula.up(up)));
}
