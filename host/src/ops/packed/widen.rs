//! Packed weights as floats.

use std::ops::Range;

use ferrotile_device::kernels::unpack::OCTET;
use ferrotile_device::kernels::unpack::widen::{Args, INSTANCES, Instance, Matrix};

use super::arrange::{listed, sweep};
use super::problem::{list, packed};
use crate::cpu::simd::{Isa, Kernel, Vector};
use crate::cpu::span::{Span, pointer};
use crate::cpu::threads::share;
use crate::ops::checks::check_float;
use crate::plan::{self, Operation, Progress, Role, Words, runnable};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{DataType, Device, Packing, Result, Tensor, TensorMut, catalogue};

/// Writes the weights that [`PackedGemm`](crate::PackedGemm) multiplies by, in f32, f16 or bf16. Each is one of
/// [`Quantized::values`](crate::Quantized::values), rounded to nearest even.
#[derive(Debug)]
#[must_use = "widening does nothing until it is run"]
pub struct Widen<'a> {
    weights: Tensor<'a>,
    packing: Packing,
    out: Tensor<'a>,
    order: Option<Tensor<'a>>,
    first_row: Option<usize>,
}

impl<'a> Widen<'a> {
    /// From u8 `weights` of shape `[packing.bytes()]` to `out` of `[N, K]`, whose columns adjoin. Both may have a
    /// first dimension of G. The weights start at a multiple of 16 bytes.
    #[inline]
    pub fn new(weights: Tensor<'a>, packing: Packing, out: TensorMut<'a>) -> Self {
        Self { weights, packing, out: out.into_inner(), order: None, first_row: None }
    }

    /// The column of `out` for each column of codes, as s32 `[K]`. A column that it never names is NaN.
    #[inline]
    pub fn order(mut self, order: Tensor<'a>) -> Self {
        self.order = order.present();
        self
    }

    /// Takes each matrix's rows from `first` on, and only as many as `out` has.
    #[inline]
    pub fn first_row(mut self, first: usize) -> Self {
        self.first_row = Some(first);
        self
    }
}

runnable!(Widen);

impl Operation for Widen<'_> {
    const NAME: [u8; 4] = *b"wide";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        [
            Role::input("weights", &self.weights),
            Role::input("order", &self.order),
            Role::output("out", &self.out),
        ]
    }

    fn options(&self, words: &mut Words) {
        let Self { packing, first_row, weights: _, out: _, order: _ } = self;
        super::describe(*packing, words);
        words.flags([first_row.is_some()]);
        words.word(first_row.unwrap_or(0) as u64);
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        let (desc, packing, top) = (self.out.desc(), self.packing, self.first_row.unwrap_or(0));
        let ([n, k], dims) = ([packing.n, packing.k].map(|len| len as usize), desc.dims());
        check_float("out", desc.dtype())?;
        let fits =
            |rows| if self.first_row.is_some() { top <= n && rows <= n - top } else { rows == n };
        require!(
            matches!(*dims, [rows, width] | [_, rows, width] if fits(rows) && width == k),
            "out has shape {dims:?}, but the weights are {n} x {k}, from row {top} on"
        );
        let (group, rows) = (&dims[..dims.len() - 2], dims[dims.len() - 2]);
        let all_rows = group.iter().product::<usize>().saturating_mul(rows);
        require!(
            all_rows <= u32::MAX as usize,
            "out has {all_rows} rows, and the limit is {}",
            u32::MAX
        );
        let stride = |from_last: usize| {
            let axis = dims.len().checked_sub(from_last).filter(|&axis| dims[axis] > 1);
            axis.map_or(0, |axis| self.out.byte_stride(axis))
        };
        Ok(Box::new(Problem {
            weights: packed(&self.weights, packing, group, device)?,
            packing,
            slab: [top as u32, rows as u32],
            all_rows: all_rows as u32,
            order: list("order", self.order.as_ref(), &[k], Some(DataType::S32), device)?,
            out: self.out.rows_like("out", ("out", &self.out), device)?,
            strides: [stride(3), stride(2)],
        }))
    }
}

/// Its fields are as in [`Args`].
struct Problem {
    weights: Operand,
    packing: Packing,
    slab: [u32; 2],
    all_rows: u32,
    order: Option<Operand>,
    out: Operand,
    strides: [u64; 2],
}

impl Problem {
    fn matrix(&self) -> Matrix {
        let (coding, units) = (self.packing.coding, self.packing.units());
        Matrix { format: coding.format as u32, span_bits: coding.span.ilog2(), units }
    }
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let &Self { weights, packing, slab, all_rows, order, out, strides } = self;
        let kernel = catalogue::kernel(INSTANCES, Instance { dtype: out.dtype })?;
        let (matrix, matrix_bytes) = (self.matrix(), packing.bytes() as u64);
        let is_aligned = out.has_vectors(OCTET, strides[0] | strides[1]).into();
        // A bad order leaves columns out, so those are made NaN first.
        let mut passes = order.map(|_| (None, None)).into_iter().chain([(Some(weights), order)]);
        passes.try_for_each(|(weights, order)| {
            let out = Some(out);
            let args = |sweep| Args {
                weights,
                matrix_bytes,
                matrix,
                slab,
                order: listed(order, packing.k),
                out,
                strides,
                is_aligned,
                sweep,
            };
            sweep(kernel, [all_rows, packing.k], args, gpu, visit)
        })
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<Progress> {
        let isa = Isa::best();
        // SAFETY: the caller's, and `share` gives out each row once.
        share(self.all_rows.into(), self.packing.k.into(), &|rows| unsafe {
            isa.run(Rows(self, rows))
        });
        Ok(Progress::Done)
    }
}

/// Running it requires what [`plan::Problem::run_on_cpu`] does, for these rows.
struct Rows<'a>(&'a Problem, Range<u64>);

impl Kernel for Rows<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self(&Problem { weights, packing, slab: [top, rows], order, out, strides, .. }, _) =
            self;
        let (matrix, k) = (self.0.matrix(), packing.k as usize);
        let mut octets = vec![[0.0; OCTET as usize]; packing.k.div_ceil(OCTET) as usize];
        let mut moved = vec![f32::NAN; order.map_or(0, |_| k)];
        for at in self.1 {
            let (index, row) = (at / u64::from(rows), at % u64::from(rows));
            let start = pointer(weights, index * packing.bytes() as u64);
            for (octet, values) in (0..).zip(&mut octets) {
                // SAFETY: the matrix has this row.
                *values = matrix.octet([top + row as u32, octet * OCTET], |byte| unsafe {
                    start.add(byte).cast::<u32>().read()
                });
            }
            let mut values = &octets.as_flattened()[..k];
            if let Some(order) = order {
                for (column, &value) in (0..).zip(values) {
                    // SAFETY: there is an index for each column.
                    let index = unsafe { pointer(order, 4 * column).cast::<u32>().read() };
                    moved.get_mut(index as usize).into_iter().for_each(|to| *to = value);
                }
                values = &moved;
            }
            // SAFETY: this is one of the output's rows.
            unsafe { Span::new(out, index * strides[0] + row * strides[1]).narrow::<V>(values) };
        }
    }
}
