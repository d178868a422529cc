//! Generation.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ferrotile::DeviceId;

use crate::batch::Batch;
use crate::cache::Cache;
use crate::decoder::Pass;
use crate::step::{LOG, Step};
use crate::{Model, Settings};

/// The most tokens in one pass of a prefill, on the CPU and on a GPU.
const CHUNK: [usize; 2] = [512, 4096];

/// The fewest steps that a recording has room for. It serves until the longest sequence has doubled.
const STRETCH: usize = 512;

/// About how long the device runs between two readings of its tokens.
const BURST: Duration = Duration::from_millis(32);

/// A sequence to continue.
#[derive(Clone, Debug)]
pub struct Prompt {
    /// At least one.
    pub tokens: Vec<u32>,
    /// A draw's random numbers depend on this and on its position alone.
    pub seed: u64,
}

/// What followed a prompt.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The new tokens, with any that stopped it.
    pub tokens: Vec<u32>,
    /// Each one's, by the model's own softmax, before any temperature, penalty or limit.
    pub logprobs: Vec<f32>,
    /// Why it ended.
    pub finish: Finish,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Finish {
    /// It has `max_tokens`.
    #[default]
    Length,
    /// Its last token is one of `stop`.
    Stop,
    /// The model's context is full.
    Context,
}

/// What [`Session::generate`] made, and how quickly.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Output {
    /// One for each prompt.
    pub replies: Vec<Reply>,
    /// The prompts' tokens that were not yet in the cache.
    pub prefilled: usize,
    /// The time until each had its first token.
    pub prefill: Duration,
    /// The time from then on.
    pub decoding: Duration,
}

/// A KV cache for a model. A prompt that starts as the last one in its place did, or as that went on, reuses it.
pub struct Session<'a> {
    model: &'a Model,
    cache: Cache,
}

impl<'a> Session<'a> {
    /// With an empty cache, which grows as it must.
    pub fn new(model: &'a Model) -> Self {
        Self { model, cache: Cache::default() }
    }

    /// Continues all the `prompts` together. A reply has the same bits alone and in any batch.
    ///
    /// `each` is given a prompt's index and a new token, soon after that is drawn. Its error ends the call.
    pub fn generate(
        &mut self,
        prompts: &[Prompt],
        settings: &Settings,
        mut each: impl FnMut(usize, u32) -> Result<()>,
    ) -> Result<Output> {
        let (start, context) = (Instant::now(), self.model.config.context);
        settings.sampling.check()?;
        prompts.iter().try_for_each(|prompt| self.check(&prompt.tokens))?;
        let mut output =
            Output { replies: vec![Reply::default(); prompts.len()], ..Output::default() };
        let mut texts = prompts.to_vec();
        let mut left = Vec::from_iter(
            prompts.iter().map(|it| settings.max_tokens.min(context - it.tokens.len())),
        );
        for (reply, &left) in output.replies.iter_mut().zip(&left) {
            reply.finish =
                if left < settings.max_tokens { Finish::Context } else { Finish::Length };
        }

        let mut burst = 1;
        while let Some(&fewest) = left.iter().filter(|&&it| it > 0).min() {
            let rows = Vec::from_iter((0..texts.len()).filter(|&at| left[at] > 0));
            let mut steps =
                fewest.min(rows.iter().map(|&at| texts[at].tokens.len()).fold(STRETCH, usize::max));
            let room = |(text, &left): (&Prompt, &usize)| {
                if left > 0 { text.tokens.len() + steps - 1 } else { 0 }
            };
            self.cache.reserve(self.model, &Vec::from_iter(texts.iter().zip(&left).map(room)))?;
            let prefilled = self.prefill(&texts, &rows)?;
            let mut step =
                Step::new(self.model, &mut self.cache, (&texts, &rows), settings.sampling, steps)?;
            let mut drawn = Vec::new();
            while steps > 0 && rows.iter().any(|&at| left[at] > 0) {
                let (count, launched) = (burst.min(steps), Instant::now());
                (0..count).try_for_each(|_| step.recording.replay())?;
                // The device is busy meanwhile.
                drawn.drain(..).try_for_each(|(at, token)| each(at, token))?;
                let log = step.read()?;
                burst = ((BURST.div_duration_f64(launched.elapsed()) * count as f64) as usize)
                    .clamp(1, LOG);
                steps -= count;
                if output.prefill.is_zero() {
                    (output.prefilled, output.prefill) = (prefilled + rows.len(), start.elapsed());
                }
                for (row, &at) in (0..count).flat_map(|_| rows.iter().enumerate()) {
                    if left[at] == 0 {
                        continue;
                    }
                    let (text, reply) = (&mut texts[at].tokens, &mut output.replies[at]);
                    let (token, logprob) = log(row, text.len());
                    let token = u32::try_from(token).ok().with_context(|| {
                        format!(
                            "the logits after {} tokens are not finite in {}",
                            text.len(),
                            self.model.dtype
                        )
                    })?;
                    self.cache.sequences[at].tokens.extend(text.last());
                    text.push(token);
                    reply.tokens.push(token);
                    reply.logprobs.push(logprob);
                    drawn.push((at, token));
                    left[at] -= 1;
                    if settings.stop.contains(&token) {
                        (left[at], reply.finish) = (0, Finish::Stop);
                    }
                }
            }
            output.decoding = start.elapsed() - output.prefill;
            drawn.into_iter().try_for_each(|(at, token)| each(at, token))?;
        }
        Ok(output)
    }

    fn check(&self, tokens: &[u32]) -> Result<()> {
        let (vocabulary, context, len) =
            (self.model.config.vocabulary, self.model.config.context, tokens.len());
        ensure!(len > 0, "a prompt has no tokens");
        ensure!(
            len < context,
            "a prompt of {len} tokens leaves no room in the model's context of {context}"
        );
        if let Some(token) = tokens.iter().find(|&&it| it as usize >= vocabulary) {
            bail!("a prompt has the token {token}, but the model's are 0 to {}", vocabulary - 1);
        }
        Ok(())
    }

    /// Makes the cache hold all but the last token of these of the `texts`, and says how many it lacked.
    ///
    /// The last goes through a step, which gives it the same bits, so a prefill needs no head.
    fn prefill(&mut self, texts: &[Prompt], rows: &[usize]) -> Result<usize> {
        let (device, mut lacking) = (&self.model.device, Vec::new());
        for &at in rows {
            let (held, wanted) = (
                &mut self.cache.sequences[at].tokens,
                &texts[at].tokens[..texts[at].tokens.len() - 1],
            );
            held.truncate(held.iter().zip(wanted).take_while(|(a, b)| a == b).count());
            lacking.push((at, &wanted[held.len()..]));
        }
        let total = lacking.iter().map(|it| it.1.len()).sum();
        loop {
            let (mut room, mut chunk) =
                (CHUNK[usize::from(device.info().id != DeviceId::Cpu)], Vec::new());
            for (at, rest) in &mut lacking {
                let taken = rest.split_off(..rest.len().min(room)).unwrap_or_default();
                room -= taken.len();
                chunk.extend((!taken.is_empty()).then_some((*at, taken)));
            }
            if chunk.is_empty() {
                return Ok(total);
            }
            let pieces = Vec::from_iter(
                chunk.iter().map(|&(at, tokens)| (&self.cache.sequences[at], tokens)),
            );
            let batch = Batch::new(device, &pieces, 0)?;
            Pass::new(self.model, &batch, &mut self.cache)?.recorder.finish()?.replay()?;
            chunk
                .into_iter()
                .for_each(|(at, tokens)| self.cache.sequences[at].tokens.extend(tokens));
        }
    }
}
