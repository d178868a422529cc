//! The bookkeeping between two steps of generation.

use ferrotile_device::kernels::tokens::Step;
use ferrotile_device::kernels::tokens::advance::{Args, INSTANCES, slot};

use crate::DataType::{F32, S32};
use crate::ops::matrix::{Matrix, in_rows, sides};
use crate::plan::{self, Operation, Progress, Role, Words, runnable};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::types::error::require;
use crate::{Device, Result, Tensor, TensorMut, catalogue};

/// Makes room for one more token in each of B sequences, so that a [recorded](crate::Recorder) step can follow itself with
/// no word from the host.
///
/// ```text
/// positions[b] = ends[b]
/// slots[b]     = pages[b, ends[b] / page_size] * page_size + ends[b] % page_size
/// ends[b]     += 1
/// ```
///
/// All are s32. They are what [`Rope`](crate::Rope) and [`Attention`](crate::Attention) take. A position that has no
/// page gets the slot -1, which writes nothing.
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Advance<'a> {
    /// The ends, the positions and the slots.
    state: [Tensor<'a>; 3],
    pages: Tensor<'a>,
    page_size: usize,
    /// The tokens, the log-probabilities, and a log of each.
    log: Option<[Tensor<'a>; 4]>,
}

const STATE: [&str; 3] = ["ends", "positions", "slots"];
const LOG: [&str; 4] = ["tokens", "logprobs", "token_log", "logprob_log"];

impl<'a> Advance<'a> {
    /// The first three are `[B]`, and `pages` is `[B, P]`.
    pub fn new(
        [ends, positions, slots]: [TensorMut<'a>; 3],
        pages: Tensor<'a>,
        page_size: usize,
    ) -> Self {
        let state = [ends, positions, slots].map(TensorMut::into_inner);
        Self { state, pages, page_size, log: None }
    }

    /// Also keeps what [`Sample`](crate::Sample) has drawn, as s32 and f32 `[B]`, in rings of `[B, R]`. Each goes to
    /// its position modulo R, so the host need only read once in R steps.
    pub fn log(mut self, [tokens, logprobs]: [Tensor<'a>; 2], rings: [TensorMut<'a>; 2]) -> Self {
        let [token_log, logprob_log] = rings.map(TensorMut::into_inner);
        self.log = Some([tokens, logprobs, token_log, logprob_log]);
        self
    }
}

runnable!(Advance);

impl Operation for Advance<'_> {
    const NAME: [u8; 4] = *b"advn";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        let logged = |at: usize| self.log.as_ref().map(|it| &it[at]);
        [
            Role::output(STATE[0], &self.state[0]),
            Role::output(STATE[1], &self.state[1]),
            Role::output(STATE[2], &self.state[2]),
            Role::input("pages", &self.pages),
            Role::input(LOG[0], logged(0)),
            Role::input(LOG[1], logged(1)),
            Role::output(LOG[2], logged(2)),
            Role::output(LOG[3], logged(3)),
        ]
    }

    fn options(&self, words: &mut Words) {
        words.word(self.page_size as u64);
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        let (dims @ [rows, _], size) = (sides("pages", &self.pages)?, self.page_size);
        require!(
            (1..1 << 31).contains(&size),
            "page_size is {size}, but must be from 1 to 2^31 - 1"
        );
        let state = |at: usize| Matrix::of(STATE[at], &self.state[at], &[S32], &[rows], device);
        let log = self.log.as_ref().map(|log| {
            let ring = [rows, sides(LOG[2], &log[2])?[1]];
            let part = |at: usize| {
                Matrix::of(LOG[at], &log[at], &[[S32, F32][at % 2]], &ring[..=at / 2], device)
            };
            Ok([part(0)?, part(1)?, part(2)?, part(3)?])
        });
        Ok(Box::new(Problem {
            pages: Matrix::of("pages", &self.pages, &[S32], &dims, device)?,
            state: [state(0)?, state(1)?, state(2)?],
            log: log.transpose()?,
            rows: rows as u32,
            page_size: size as u32,
        }))
    }
}

struct Problem {
    state: [Matrix; 3],
    pages: Matrix,
    log: Option<[Matrix; 4]>,
    rows: u32,
    page_size: u32,
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let Self { state, pages, log, rows, page_size } = *self;
        let kernel = (catalogue::named(INSTANCES[0].0), Step::Advance.threads());
        in_rows(gpu, kernel, [rows, 1], visit, |first| {
            let [ends, positions, slots] = state.map(|it| it.place(first));
            let [drawn, logs] = [[0, 1], [2, 3]]
                .map(|pair| pair.map(|at| Matrix::spans(log.map(|it| it[at]), first, S32)));
            let pages = Matrix::spans(pages, first, S32);
            Args { ends, positions, slots, pages, page_size, drawn, logs }
        })
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<Progress> {
        let Self { state, pages, log, rows, page_size } = *self;
        for row in 0..rows.into() {
            let [end, position, to] = state.map(|it| it.row::<i32>(row));
            // SAFETY: the caller's, and each index is below its tensor's columns.
            unsafe {
                let (at, ring) = ((*end).cast_unsigned(), log.filter(|it| it[2].columns > 0));
                let has_page = at / page_size < pages.columns;
                let page = if has_page {
                    *pages.row::<i32>(row).add((at / page_size) as usize)
                } else {
                    -1
                };
                (*position, *to, *end) =
                    (*end, slot(at, page, page_size), (*end).saturating_add(1));
                for (from, to) in ring.iter().flat_map(|it| it[..2].iter().zip(&it[2..])) {
                    *to.row::<i32>(row).add((at % to.columns) as usize) = *from.row(row);
                }
            }
        }
        Ok(Progress::Done)
    }
}
