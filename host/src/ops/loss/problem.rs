//! Checks a loss, and cuts it into chunks of tokens, each with its products.

use ferrotile_device::kernels::tokens::score::TERMS;

use super::{LinearCrossEntropy, cpu, launches};
use crate::DataType::{self, Bf16, F16, F32};
use crate::ops::gemm::Problem as Product;
use crate::ops::matrix::{Matrix, sides};
use crate::ops::tokens::{INDICES, softmax};
use crate::plan::{self, Progress};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::{Operand, Strided, bytes};
use crate::types::error::require;
use crate::{Device, Result, Tensor};

/// The most tokens in a GPU's chunk. Each chunk reads and writes all of `dweight`, which so many products dwarf.
const MOST_TOKENS: u32 = 4096;

/// Those of the CPU's, and the fewest of a GPU's.
const FEWEST_TOKENS: u32 = 256;

/// The logits that a chunk may have, unless its fewest tokens have more.
const MOST_LOGITS: u32 = 5 << 27;

/// Products are quickest with whole tiles of the vocabulary, so the rest of it has products of its own.
const TILE: u32 = 64;

/// Keeps small probabilities in f16's range. gfx90a multiplies quickly only what is below 64.
const F16_LIFT: f32 = 32.0;

/// A loss whose shapes and types agree.
pub(super) struct Problem {
    tokens: u32,
    vocabulary: u32,
    x: Matrix,
    weight: Matrix,
    labels: Matrix,
    losses: Matrix,
    dlosses: Option<Matrix>,
    dx: Option<Matrix>,
    dweight: Option<Matrix>,
    pub(super) ignored: i64,
    pub(super) cap: f32,
    /// What the logits' gradient is multiplied by while it has 16 bits.
    pub(super) lift: f32,
    chunk_tokens: u32,
    /// Whether chunks take turns to write `dweight` and a twin of it.
    has_twin: bool,
}

/// Some of the tokens, and the scratch memory that they use.
pub(super) struct Chunk {
    pub(super) rows: u32,
    pub(super) labels: Matrix,
    pub(super) losses: Matrix,
    pub(super) dlosses: Option<Matrix>,
    /// Their logits, which become the gradient of those.
    pub(super) logits: Matrix,
    pub(super) terms: Matrix,
    pub(super) masses: Operand,
    pub(super) head: Product,
    /// What makes the gradients out of that of the logits.
    pub(super) gradients: Vec<Product>,
    /// Where the scratch memory ends.
    end: u64,
}

impl Problem {
    pub(super) fn new(loss: &LinearCrossEntropy<'_>, device: &Device) -> Result<Self> {
        let (dims @ [tokens, width], [vocabulary, _]) =
            (sides("x", &loss.x)?, sides("weight", &loss.weight)?);
        require!(vocabulary > 0, "weight has no rows, and so no token is a label");
        let x = Matrix::of("x", &loss.x, &[F16, Bf16], &dims, device)?;
        let optional = |name, tensor: &Option<Tensor<'_>>, dtype, dims: &[usize]| {
            tensor.as_ref().map(|it| Matrix::of(name, it, &[dtype], dims, device)).transpose()
        };
        let (dtype, target) = (x.start.dtype, device.backend().gpu().map(|gpu| gpu.target));
        let weight = Matrix::of("weight", &loss.weight, &[dtype], &[vocabulary, width], device)?;
        let fitting = MOST_LOGITS / vocabulary as u32 / FEWEST_TOKENS * FEWEST_TOKENS;
        let chunk_tokens = target.map_or(0, |_| fitting).clamp(FEWEST_TOKENS, MOST_TOKENS);
        Ok(Self {
            tokens: tokens as u32,
            vocabulary: vocabulary as u32,
            x,
            weight,
            labels: Matrix::of("labels", &loss.labels, INDICES, &[tokens], device)?,
            losses: Matrix::of("losses", &loss.losses, &[F32], &[tokens], device)?,
            dlosses: optional("dlosses", &loss.dlosses, F32, &[tokens])?,
            dx: optional("dx", &loss.dx, dtype, &dims)?,
            dweight: optional("dweight", &loss.dweight, F32, &[vocabulary, width])?,
            ignored: loss.ignore_index,
            cap: softmax::cap(loss.softcap)?,
            // Gradients that are given may have been scaled to fill the range.
            lift: if dtype == F16 && loss.dlosses.is_none() { F16_LIFT } else { 1.0 },
            chunk_tokens: chunk_tokens.min(tokens as u32),
            has_twin: tokens > chunk_tokens as usize && !Product::adds_in_place(dtype, target),
        })
    }

    /// With no tokens there is still one, which makes `dweight` zero.
    pub(super) fn chunks(&self) -> u32 {
        self.tokens.div_ceil(self.chunk_tokens.max(1)).max(1)
    }

    /// The one `at` a position. The `scratch` memory is aligned.
    pub(super) fn chunk(&self, at: u32, scratch: Operand) -> Chunk {
        let Self { vocabulary, weight, chunk_tokens, .. } = *self;
        let (first, rows) =
            (u64::from(at * chunk_tokens), chunk_tokens.min(self.tokens - at * chunk_tokens));
        let (x, width, mut end) = (self.x.from(first), self.x.columns, 0);
        let mut take = |dtype: DataType, [rows, columns]: [u32; 2], multiple: u32| {
            let start = Operand { dtype, ..scratch.advanced(end) };
            let stride = bytes(columns.next_multiple_of(multiple).into(), dtype);
            end += (u64::from(rows) * stride).next_multiple_of(256);
            Matrix { start, stride, columns }
        };
        let logits = take(x.start.dtype, [chunk_tokens, vocabulary], TILE);
        let terms = take(F32, [chunk_tokens, TERMS], 1);
        let masses = take(F32, [chunk_tokens, softmax::row_bytes(vocabulary) as u32 / 4], 1).start;

        let (along, across) =
            (|it: Matrix| (it.start, [it.stride, 2]), |it: Matrix| (it.start, [2, it.stride]));
        let unlift =
            Strided { operand: terms.start.advanced(4 * u64::from(TERMS - 1)), strides: [0; 3] };
        let gradient = |dims, sides, c: Matrix, earlier: Option<Matrix>| Product {
            a_scale: (self.lift != 1.0 && rows > 0).then_some(unlift),
            residual: earlier.map(|it| Strided { operand: it.start, strides: [0, it.stride, 4] }),
            ..Product::fast(dims, sides, (c.start, c.stride))
        };
        let whole = if vocabulary < TILE { vocabulary } else { vocabulary / TILE * TILE };
        let (mut gradients, rest) = (Vec::new(), vocabulary - whole);
        let rest_logits = Matrix { start: logits.start.advanced(2 * u64::from(whole)), ..logits };
        if let Some(dx) = self.dx {
            let (earlier, sides) = (
                (rest > 0).then(|| take(F32, [chunk_tokens, width], 4)),
                [along(rest_logits), across(weight.from(whole.into()))],
            );
            gradients.extend(earlier.map(|c| gradient([rows, width, rest], sides, c, None)));
            gradients.push(gradient(
                [rows, width, whole],
                [along(logits), across(weight)],
                dx.from(first),
                earlier,
            ));
        }
        if let Some(dweight) = self.dweight {
            let mut sums =
                [dweight, if self.has_twin { take(F32, [vocabulary, width], 4) } else { dweight }];
            sums.rotate_left((self.chunks() - 1 - at) as usize % 2);
            for (logits, top, len) in [(logits, 0, whole), (rest_logits, whole, rest)] {
                let [c, earlier] = sums.map(|it| it.from(top.into()));
                gradients.push(gradient(
                    [len, width, rows],
                    [across(logits), across(x)],
                    c,
                    (at > 0).then_some(earlier),
                ));
            }
        }
        Chunk {
            rows,
            labels: self.labels.from(first),
            losses: self.losses.from(first),
            dlosses: self.dlosses.map(|it| it.from(first)),
            logits,
            terms,
            masses,
            head: Product::fast(
                [rows, vocabulary, width],
                [along(x), along(weight)],
                (logits.start, logits.stride),
            ),
            gradients,
            end,
        }
    }
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        (0..self.chunks()).try_for_each(|at| {
            launches::launches(self, &self.chunk(at, Operand::WORKSPACE), gpu, visit)
        })
    }

    fn workspace_bytes(&self) -> usize {
        self.chunk(0, Operand::WORKSPACE).end as usize
    }

    unsafe fn run_on_cpu(&self, step: u64) -> Result<Progress> {
        // SAFETY: the caller's.
        unsafe { cpu::run(self, step as u32) }?;
        Ok(if step + 1 < self.chunks().into() { Progress::More } else { Progress::Done })
    }
}
