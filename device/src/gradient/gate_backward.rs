//! The gradients of a gated activation.
//!
//! A workgroup takes one piece of its rows. Pieces lie along the grid's third dimension.

use crate::entry::Signature;
use crate::format::DataType;
use crate::target::Target;

arguments! {
    gate_backward_signature;
    /// The gate.
    gate: Pointer,
    /// What the activated gate was multiplied by.
    up: Pointer,
    /// The result's gradient.
    dy: Pointer,
    /// The gate's gradient, or null.
    dgate: Pointer,
    /// That of `up`, or null.
    dup: Pointer,
    /// Bytes from one row of `gate` to the next. Rows lie along the grid's first dimension.
    gate_stride: U64,
    /// The same for `up`.
    up_stride: U64,
    /// The same for `dy`.
    dy_stride: U64,
    /// The same for `dgate`.
    dgate_stride: U64,
    /// The same for `dup`.
    dup_stride: U64,
    /// Bytes from one batch of `gate` to the next. Batches lie along the grid's second dimension.
    gate_batch_stride: U64,
    /// The same for `up`.
    up_batch_stride: U64,
    /// The same for `dy`.
    dy_batch_stride: U64,
    /// The same for `dgate`.
    dgate_batch_stride: U64,
    /// The same for `dup`.
    dup_batch_stride: U64,
    /// The columns of a row.
    columns: U64,
    /// The pieces before the launch's first.
    first_piece: U64,
    /// The rows in a batch.
    rows: U32,
    /// The columns in a whole piece.
    width: U32,
    /// The threads that share a row: a power of two, or if there is one row, whole waves.
    lanes: U32,
    /// The rows that a workgroup takes.
    workgroup_rows: U32,
    /// The [`Activation`](crate::activation::Activation).
    activation: U32,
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

    /// What launching it takes.
    pub const fn signature(self, _: Target) -> Signature {
        Signature { arguments: KINDS, max_workgroup: THREADS, max_lds_bytes: 0 }
    }
}

/// The kernel.
///
/// # Safety
/// The arguments describe tensors of `T` that suit `S`, and the outputs overlap nothing. The launch is
/// as `Row::new` requires.
#[cfg(gpu)]
#[inline(always)]
pub unsafe fn run<S: crate::tile::Shape, T: crate::tile::Float>(args: Args) {
    use crate::activation::{Activation, gelu_and_slope, gelu_tanh_and_slope, silu_and_slope};
    use crate::geometry::Geometry;
    use crate::tile::expert::{Hardware, keep_order, layer};
    use crate::tile::{Row, Rows, RowsMut};

    let Args { rows, lanes, workgroup_rows, activation, .. } = args;
    let left = (args.first_piece + u64::from(layer())) * u64::from(args.width);
    let width = (args.columns - left).min(args.width.into()) as u32;
    let geometry = Geometry { rows, width, lanes, workgroup_rows, prefetch_rows: 0 };
    // SAFETY: as the caller promises.
    let view =
        move |start, steps| unsafe { super::view::<T>(start, left * u64::from(T::BYTES), steps) };
    // SAFETY: as the caller promises. The kernel branches only on what a workgroup agrees on.
    unsafe { Row::<S>::new(geometry, true, 0) }.run(
        #[inline(always)]
        move |row| {
            let gate =
                row.request(Rows(view(args.gate, [args.gate_stride, args.gate_batch_stride])));
            let up = row.request(Rows(view(args.up, [args.up_stride, args.up_batch_stride])));
            let dy = row.request(Rows(view(args.dy, [args.dy_stride, args.dy_batch_stride])));
            keep_order();
            let dgate = view(args.dgate, [args.dgate_stride, args.dgate_batch_stride]);
            let dup = view(args.dup, [args.dup_stride, args.dup_batch_stride]);
            unrolled!(j below S::VECTORS => {
                let (gate, dy) = (gate.part(j).values(), dy.part(j).values());
                let [value, slope] = if activation == Activation::Silu as u32 {
                    gate.unzip(silu_and_slope::<Hardware>)
                } else if activation == Activation::Gelu as u32 {
                    gate.unzip(gelu_and_slope::<Hardware>)
                } else {
                    gate.unzip(gelu_tanh_and_slope::<Hardware>)
                };
                let gradient = slope * up.part(j).values() * dy;
                row.part(j).store(RowsMut(dgate.only_if(!args.dgate.is_null())), gradient);
                row.part(j).store(RowsMut(dup.only_if(!args.dup.is_null())), value * dy);
            });
        },
    );
}

#[cfg(all(gpu, feature = "entry-points"))]
macro_rules! gate_backward_entry {
    ($name:expr, $instance:expr) => {
        gate_backward::gate_backward_signature!(
            $name,
            gate_backward::Args,
            gate_backward::run::<
                Form<
                    { vector_len($instance.dtype) as usize },
                    { gate_backward::VECTORS as usize },
                    { $instance.is_ragged },
                    false,
                >,
                <Named<{ $instance.dtype }> as Typed>::Element,
            >
        );
    };
}
#[cfg(all(gpu, feature = "entry-points"))]
pub(crate) use gate_backward_entry as entry;
