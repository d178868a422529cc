//! A gated activation's gradients, on a GPU and on the host's processors.

use std::ops::Range;

use ferrotile_device::abi::Place;
use ferrotile_device::activation::{gelu_and_slope, gelu_tanh_and_slope, silu_and_slope};
use ferrotile_device::geometry::vector_len;
use ferrotile_device::kernels::quantize::gate_backward::{
    Args, INSTANCES, Instance, THREADS, VECTORS,
};

use crate::cpu::arithmetic::Host;
use crate::cpu::simd::{Isa, Kernel, Vector};
use crate::cpu::span::Span;
use crate::cpu::threads;
use crate::ops::staging::{Bind, Pass};
use crate::plan::{Each, Progress, Rows};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit};
use crate::runtime::tensor::{Operand, bytes};
use crate::{Activation, DataType, Result, catalogue};

/// The columns that the host takes at once.
const PIECE: u64 = 1024;

/// Its tensors have contiguous rows, and the outputs overlap nothing.
pub(super) struct Gradients {
    /// gate, up, dy, dgate and dup.
    pub(super) tensors: [Option<Operand>; 5],
    pub(super) rows: Rows<[u64; 5]>,
    pub(super) dtype: DataType,
    pub(super) width: u64,
    pub(super) activation: Activation,
}

impl Pass for Gradients {
    fn launches(&self, gpu: &Gpu, _: Operand, visit: Visit<'_>) -> Result<()> {
        if self.width == 0 {
            return Ok(());
        }
        let (len, wave) = (vector_len(self.dtype), gpu.target.spec().wave_size);
        let mut tensors = self.tensors.into_iter().zip(self.rows.step_bits());
        let is_whole = self.width.is_multiple_of(len.into())
            && tensors.all(|(tensor, steps)| tensor.is_none_or(|it| it.has_vectors(len, steps)));
        let kernel = catalogue::kernel(INSTANCES, Instance::new(self.dtype, !is_whole))?;
        let pieces = self.width.div_ceil((THREADS * VECTORS * len).into());
        let width = (self.width.div_ceil(pieces) as u32).next_multiple_of(wave * len);
        let lanes = match (self.width.min(width.into()) as u32).div_ceil(VECTORS * len) {
            lanes if lanes <= wave => lanes.next_power_of_two(),
            lanes => lanes.next_multiple_of(wave),
        };
        let each = Each { width, lanes, column_bytes: 0, together: None };
        let reach = |steps: [u64; 5]| steps.into_iter().fold(0, u64::max);
        self.rows.cover_layers(
            gpu,
            each,
            self.width.div_ceil(width.into()),
            reach,
            |batch, first_piece, count| {
                let left = bytes(first_piece * u64::from(width), self.dtype);
                let place = |at: usize| {
                    batch.place::<Place>(self.tensors[at].map(|it| it.advanced(left)), |bytes| {
                        bytes[at]
                    })
                };
                let (inputs, gradients) = ([0, 1, 2].map(place), [3, 4].map(|at| place(at).into()));
                let args = (
                    Args { inputs, gradients, activation: self.activation as u32 },
                    batch.pieces(self.width, first_piece),
                );
                visit(&Launch::new(kernel, batch.grid, batch.threads, 0, args).layered(count))
            },
        )
    }

    unsafe fn run_on_cpu(&self, bind: Bind<'_>, _step: u64) -> Progress {
        let tensors = self.tensors.map(|tensor| tensor.map(bind));
        // SAFETY: the caller's, and each piece goes to one thread.
        let work = |pieces| unsafe { Isa::best().run(Task { pass: self, tensors, pieces }) };
        threads::share(
            self.rows.count() * self.width.div_ceil(PIECE),
            self.width.min(PIECE),
            &work,
        );
        Progress::Done
    }
}

/// Some pieces of rows. To run it, their memory must be live, and held exclusively where it is written.
struct Task<'a> {
    pass: &'a Gradients,
    tensors: [Option<Operand>; 5],
    pieces: Range<u64>,
}

impl Kernel for Task<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Gradients { rows, dtype, width, activation, .. } = self.pass;
        let (across, mut buffers) =
            (width.div_ceil(PIECE), [(); 3].map(|()| vec![0.0; PIECE as usize]));
        for piece in self.pieces {
            let (offsets, left) = (rows.offsets(piece / across), piece % across * PIECE);
            let span = |at: usize| {
                self.tensors[at].map(|it| Span::new(it, offsets[at] + bytes(left, *dtype)))
            };
            let mut parts =
                buffers.each_mut().map(|it| &mut it[..PIECE.min(width - left) as usize]);
            for (at, part) in parts.iter_mut().enumerate() {
                // SAFETY: the piece is within the row.
                unsafe { span(at).expect("it is an input").widen::<V>(part) };
            }
            match activation {
                Activation::Gelu => differentiate(&mut parts, gelu_and_slope::<Host>),
                Activation::GeluTanh => differentiate(&mut parts, gelu_tanh_and_slope::<Host>),
                _ => differentiate(&mut parts, silu_and_slope::<Host>),
            }
            for (at, part) in parts.iter().enumerate().take(2) {
                if let Some(span) = span(3 + at) {
                    // SAFETY: as above.
                    unsafe { span.narrow::<V>(part) };
                }
            }
        }
    }
}

/// Puts their gradients in place of the gate and `up`.
#[inline(always)]
fn differentiate([gate, up, dy]: &mut [&mut [f32]; 3], function: impl Fn(f32) -> [f32; 2]) {
    for ((gate, up), &dy) in gate.iter_mut().zip(up.iter_mut()).zip(dy.iter()) {
        let [value, slope] = function(*gate);
        (*gate, *up) = (slope * *up * dy, value * dy);
    }
}
