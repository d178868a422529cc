//! The gradients of a gated activation.

use crate::abi::Pieces;
use crate::abi::views::*;
use crate::format::DataType::{self, Bf16, F16, F32};
#[cfg(gpu)]
use crate::{
    activation::{Activation, gelu_and_slope, gelu_tanh_and_slope, silu_and_slope},
    geometry::vector_len,
    tile::expert::{Form, Hardware, Of, together},
    tile::{Row, Shape, kernel},
};
#[cfg(not(gpu))]
use crate::{family::Compiled, family::Signature, target::Target};

arguments! {
    /// The kernel's arguments.
    pub struct Args<T: Float> {
        /// The gate, what it was multiplied by once activated, and the result's gradient.
        inputs: [Rows<T>; 3],
        /// The gradients of the first two, either of which may be missing.
        gradients: [Any<RowsMut<T>>; 2],
        /// The [`Activation`](crate::activation::Activation).
        activation: u32,
    }
}

/// The vectors that a thread holds.
pub const VECTORS: u32 = 2;

/// The most threads in a workgroup.
pub const THREADS: u32 = 256;

/// One compiled form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The type of all its tensors.
    pub dtype: DataType,
    /// Whether rows may start at any element, and end inside a vector.
    pub is_ragged: bool,
}

impl Instance {
    /// The instance with these fields.
    pub const fn new(dtype: DataType, is_ragged: bool) -> Self {
        Self { dtype, is_ragged }
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, _: Target) -> Option<Signature> {
        Signature::of::<Args, Pieces>(THREADS, 0)
    }
}

instances! {
    [gpu] "act_mul_backward" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [
        ("" "", false) ("" "_ragged", true)
    ]
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Pieces,
    type S = Form<{ vector_len(I.dtype) as usize }, { VECTORS as usize }, { I.is_ragged }, false>,
    type T = Of<{ I.dtype }>)]
fn gate_backward<S: Shape, T: Float>(row: &mut Row<S>, args: Args<T>) {
    let [gate, up, dy] = together(unrolled!(at in 3 => row.request(args.inputs[at])));
    row.each_part(move |mut part| {
        let (gate, dy) = (part.of(gate).values(), part.of(dy).values());
        let [value, slope] = if args.activation == Activation::Silu as u32 {
            gate.unzip(silu_and_slope::<Hardware>)
        } else if args.activation == Activation::Gelu as u32 {
            gate.unzip(gelu_and_slope::<Hardware>)
        } else {
            gate.unzip(gelu_tanh_and_slope::<Hardware>)
        };
        let dgate = slope * part.of(up).values() * dy;
        part.store(args.gradients[0].get(), dgate);
        part.store(args.gradients[1].get(), value * dy);
    });
}
