//! Sampling.

mod cpu;

use ferrotile_device::kernels::tokens::sample::{Args, INSTANCES, Rule};
use ferrotile_device::kernels::tokens::{Instance, Step};

use super::{FLOATS, INDICES, softmax};
use crate::DataType::{F32, S32, S64};
use crate::ops::matrix::{Matrix, in_rows, sides};
use crate::plan::{self, Operation, Progress, Role, Words, runnable};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{Device, Result, Tensor, TensorMut, catalogue};

/// How a token is chosen. The settings apply in the order of these fields, and the default is greedy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// Divides the logit of each token that has been [seen](Sample::seen), or multiplies it if it is negative.
    pub repetition_penalty: f32,
    /// Divides the logits. With 0 the best token is taken, and of equals the lowest.
    pub temperature: f32,
    /// Allows only so many of the best tokens, or with 0 all. A tie adds none.
    pub top_k: usize,
    /// Allows only the fewest of the best that have this share of what is left.
    pub top_p: f32,
    /// Allows only those that have this share of the best one's probability.
    pub min_p: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { repetition_penalty: 1.0, temperature: 0.0, top_k: 0, top_p: 1.0, min_p: 0.0 }
    }
}

impl Sampling {
    /// Fails if a setting is out of its range.
    pub fn check(self) -> Result<()> {
        let Self { repetition_penalty: penalty, temperature, top_p, min_p, .. } = self;
        require!(
            penalty.is_normal() && penalty > 0.0,
            "repetition_penalty is {penalty}, but must be positive and finite"
        );
        require!(
            (0.0..f32::INFINITY).contains(&temperature),
            "temperature is {temperature}, but must be finite and not negative"
        );
        for (name, share) in [("top_p", top_p), ("min_p", min_p)] {
            require!((0.0..=1.0).contains(&share), "{name} is {share}, but must be from 0 to 1");
        }
        Ok(())
    }
}

/// Draws a token from each row of logits, and gives its log-probability.
///
/// `logits` is `[B, V]` in f32, f16 or bf16. `tokens` is `[B]` in s32 or s64, and `logprobs` is `[B]` in f32. Those are
/// of the logits' own softmax, before any [`Sampling`]. A row that has a NaN, +∞ or only -∞ gives the token -1 and NaN.
/// On a GPU the plan needs a small [workspace](crate::Plan::workspace_bytes).
///
/// ```
/// use ferrotile::{Device, DeviceId, Sample, Sampling, Tensor, TensorMut};
///
/// let (mut token, mut logprob) = ([0i32], [0f32]);
/// let logits = Tensor::from_slice(&[-9.0f32, 1.0, 1.0], &[1, 3])?;
/// Sample::new(logits, TensorMut::from_slice(&mut token, &[1])?, TensorMut::from_slice(&mut logprob, &[1])?)
///     .sampling(Sampling { temperature: 0.7, top_k: 2, ..Sampling::default() })
///     .seeds(Tensor::from_slice(&[42i64], &[1])?, Tensor::from_slice(&[0i32], &[1])?)
///     .run(&Device::open(DeviceId::Cpu)?)?;
/// assert!(token[0] > 0 && (logprob[0].exp() - 0.5).abs() < 1e-4);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Sample<'a> {
    logits: Tensor<'a>,
    tokens: Tensor<'a>,
    logprobs: Tensor<'a>,
    seeds: Option<Tensor<'a>>,
    positions: Option<Tensor<'a>>,
    seen: Option<Tensor<'a>>,
    sampling: Sampling,
    softcap: Option<f32>,
}

impl<'a> Sample<'a> {
    /// Greedy.
    pub fn new(logits: Tensor<'a>, tokens: TensorMut<'a>, logprobs: TensorMut<'a>) -> Self {
        let (tokens, logprobs, sampling) =
            (tokens.into_inner(), logprobs.into_inner(), Sampling::default());
        Self {
            logits,
            tokens,
            logprobs,
            seeds: None,
            positions: None,
            seen: None,
            sampling,
            softcap: None,
        }
    }

    /// A temperature needs [`seeds`](Self::seeds), and a penalty needs [`seen`](Self::seen).
    pub fn sampling(mut self, sampling: Sampling) -> Self {
        self.sampling = sampling;
        self
    }

    /// Each row's seed as s64 `[B]`, and the position that it draws for as s32 `[B]`. Its random numbers depend on
    /// those two alone.
    pub fn seeds(mut self, seeds: Tensor<'a>, positions: Tensor<'a>) -> Self {
        (self.seeds, self.positions) = (Some(seeds), Some(positions));
        self
    }

    /// The tokens that each row has had, as s32 `[B, ceil(V / 32)]`. Token t is bit `t % 32` of word `t / 32`. The one
    /// that is drawn gets its bit set.
    pub fn seen(mut self, seen: TensorMut<'a>) -> Self {
        self.seen = Some(seen.into_inner());
        self
    }

    /// First turns each logit x into `cap * tanh(x / cap)`, as Gemma 2 does.
    pub fn softcap(mut self, cap: f32) -> Self {
        self.softcap = Some(cap);
        self
    }

    fn rule(&self, vocabulary: usize) -> Result<Rule> {
        let Sampling { repetition_penalty: penalty, temperature, top_k, top_p, min_p } =
            self.sampling;
        self.sampling.check()?;
        require!(temperature == 0.0 || self.seeds.is_some(), "a temperature needs seeds");
        require!(penalty == 1.0 || self.seen.is_some(), "a repetition penalty needs seen");
        Ok(Rule {
            penalty,
            is_greedy: temperature == 0.0 || top_k == 1 || top_p == 0.0,
            rate: temperature.recip().min(f32::MAX),
            top_k: if top_k < vocabulary { top_k as u32 } else { 0 },
            // Tokens that have just this share, but for rounding, suffice.
            top_p: if top_p < 1.0 { top_p * (1.0 - 2f32.powi(-16)) } else { f32::INFINITY },
            reach: if min_p > 0.0 { -min_p.ln() * temperature } else { f32::INFINITY },
        })
    }
}

runnable!(Sample);

impl Operation for Sample<'_> {
    const NAME: [u8; 4] = *b"smpl";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        [
            Role::input("logits", &self.logits),
            Role::input("seeds", &self.seeds),
            Role::input("positions", &self.positions),
            Role::output("tokens", &self.tokens),
            Role::output("logprobs", &self.logprobs),
            Role::output("seen", &self.seen),
        ]
    }

    fn options(&self, words: &mut Words) {
        let Sampling { repetition_penalty, temperature, top_k, top_p, min_p } = self.sampling;
        words.word(top_k as u64);
        words.flags([self.softcap.is_some()]);
        for value in [repetition_penalty, temperature, top_p, min_p, self.softcap.unwrap_or(0.0)] {
            words.float(value);
        }
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        let dims @ [rows, vocabulary] = sides("logits", &self.logits)?;
        require!(vocabulary > 0, "logits has shape {dims:?}, and so no token to draw");
        let optional = |name, tensor: &Option<Tensor<'_>>, dtype, dims: &[usize]| {
            tensor.as_ref().map(|it| Matrix::of(name, it, &[dtype], dims, device)).transpose()
        };
        Ok(Box::new(Problem {
            logits: Matrix::of("logits", &self.logits, FLOATS, &dims, device)?,
            tokens: Matrix::of("tokens", &self.tokens, INDICES, &[rows], device)?,
            logprobs: Matrix::of("logprobs", &self.logprobs, &[F32], &[rows], device)?,
            seeds: optional("seeds", &self.seeds, S64, &[rows])?,
            positions: optional("positions", &self.positions, S32, &[rows])?,
            seen: optional("seen", &self.seen, S32, &[rows, vocabulary.div_ceil(32)])?,
            rows: rows as u32,
            cap: softmax::cap(self.softcap)?,
            rule: self.rule(vocabulary)?,
        }))
    }
}

struct Problem {
    logits: Matrix,
    tokens: Matrix,
    logprobs: Matrix,
    seeds: Option<Matrix>,
    positions: Option<Matrix>,
    seen: Option<Matrix>,
    rows: u32,
    cap: f32,
    rule: Rule,
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let Self { logits, tokens, logprobs, seeds, positions, seen, rows, cap, rule } = *self;
        let measured = softmax::measure((logits, rows), cap, Operand::WORKSPACE, gpu, visit)?;
        let instance = Instance::new(logits.start.dtype, Step::Sample, false);
        let kernel = (catalogue::kernel(INSTANCES, instance)?, Step::Sample.threads());
        in_rows(gpu, kernel, [rows, logits.columns], visit, |first| Args {
            logits: Matrix::spans(logits, first, instance.dtype),
            measured: measured(first),
            seen: Matrix::spans(seen, first, S32),
            marks: Matrix::spans(seen, first, S32),
            seeds: Matrix::spans(seeds, first, S64),
            positions: Matrix::spans(positions, first, S32),
            tokens: Matrix::spans(tokens, first, S32),
            logprobs: logprobs.place(first),
            rule,
        })
    }

    fn workspace_bytes(&self) -> usize {
        (u64::from(self.rows) * softmax::row_bytes(self.logits.columns)) as usize
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<Progress> {
        // SAFETY: the caller's.
        unsafe { cpu::sample(self) };
        Ok(Progress::Done)
    }
}
