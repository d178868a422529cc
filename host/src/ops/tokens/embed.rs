//! Embedding.

use std::ops::Range;

use ferrotile_device::kernels::tokens::embed::{Args, INSTANCES};
use ferrotile_device::kernels::tokens::{Instance, Step};

use super::{FLOATS, INDICES, piecewise, read_index};
use crate::cpu::simd::{Isa, Kernel, Vector};
use crate::cpu::threads::share;
use crate::ops::matrix::{Matrix, in_pieces, sides};
use crate::plan::{self, Operation, Progress, Role, Words, runnable};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::{DataType, Device, Result, Tensor, TensorMut};

/// Gives each token its row of a table: `y[t] = table[tokens[t]] * scale`.
///
/// `table` is `[V, H]` in f32, f16 or bf16, `tokens` is `[T]` in s32 or s64, and `y` is `[T, H]` in the table's type. A
/// token that the table lacks gives NaN.
///
/// ```
/// use ferrotile::{Device, DeviceId, Embed, Tensor, TensorMut};
///
/// let (table, mut y) = ([1.0f32, 2.0, 3.0, 4.0], [0f32; 2]);
/// let (table, tokens) = (Tensor::from_slice(&table, &[2, 2])?, Tensor::from_slice(&[1], &[1])?);
/// Embed::new(table, tokens, TensorMut::from_slice(&mut y, &[1, 2])?).run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!(y, [3.0, 4.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Embed<'a> {
    table: Tensor<'a>,
    tokens: Tensor<'a>,
    y: Tensor<'a>,
    scale: f32,
}

impl<'a> Embed<'a> {
    /// With a scale of 1.
    pub fn new(table: Tensor<'a>, tokens: Tensor<'a>, y: TensorMut<'a>) -> Self {
        Self { table, tokens, y: y.into_inner(), scale: 1.0 }
    }

    /// Multiplies the rows in f32, as Gemma does by the root of their width.
    pub fn scale(mut self, scale: f32) -> Self {
        self.scale = scale;
        self
    }
}

runnable!(Embed);

impl Operation for Embed<'_> {
    const NAME: [u8; 4] = *b"embd";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        [
            Role::input("table", &self.table),
            Role::input("tokens", &self.tokens),
            Role::output("y", &self.y),
        ]
    }

    fn options(&self, words: &mut Words) {
        words.float(self.scale);
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        let (dims @ [len, width], [rows, _]) = (sides("table", &self.table)?, sides("y", &self.y)?);
        let table = Matrix::of("table", &self.table, FLOATS, &dims, device)?;
        Ok(Box::new(Problem {
            table,
            tokens: Matrix::of("tokens", &self.tokens, INDICES, &[rows], device)?,
            y: Matrix::of("y", &self.y, &[table.start.dtype], &[rows, width], device)?,
            rows: [len, rows].map(|it| it as u32),
            // The plan cache takes the two zeros for one.
            scale: self.scale + 0.0,
        }))
    }
}

struct Problem {
    table: Matrix,
    tokens: Matrix,
    y: Matrix,
    /// Those of the table, and of `y`.
    rows: [u32; 2],
    scale: f32,
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let Self { table, tokens, y, rows: [len, rows], scale } = *self;
        let is_ragged = table.is_ragged() || y.is_ragged();
        let kernel = piecewise(INSTANCES, Instance::new(y.start.dtype, Step::Embed, is_ragged))?;
        in_pieces(gpu, kernel, [rows, y.columns], visit, |first| Args {
            table: table.lines(len),
            tokens: Matrix::spans(tokens, first, DataType::S32),
            y: y.place(first),
            scale,
        })
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<Progress> {
        // SAFETY: the caller's, and each row goes to one thread.
        let work = |rows| unsafe { Isa::best().run(Tokens(self, rows)) };
        share(self.rows[1].into(), self.y.columns.into(), &work);
        Ok(Progress::Done)
    }
}

struct Tokens<'a>(&'a Problem, Range<u64>);

impl Kernel for Tokens<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Problem { table, tokens, y, rows: [len, _], scale } = *self.0;
        let mut values = vec![0.0; y.columns as usize];
        for row in self.1 {
            // SAFETY: the caller's, and the table has any row that is read.
            unsafe {
                match read_index(tokens, row).cast_unsigned() {
                    token if token < len.into() => {
                        table.span(token).widen::<V>(&mut values);
                    }
                    _ => values.fill(f32::NAN),
                }
                values.iter_mut().for_each(|value| *value *= scale);
                y.span(row).narrow::<V>(&values);
            }
        }
    }
}
