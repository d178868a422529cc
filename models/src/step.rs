//! One step of generation, as a recording that can follow itself with no word from the host.

use anyhow::Result;
use ferrotile::DataType::{F32, S32};
use ferrotile::{Advance, Recording, Sample, Sampling};

use crate::array::Array;
use crate::batch::Batch;
use crate::cache::{Cache, PAGE};
use crate::decoder::Pass;
use crate::{Model, Prompt};

/// The most steps between two readings.
pub(crate) const LOG: usize = 64;

pub(crate) struct Step {
    pub recording: Recording,
    /// Each row's last tokens and their log-probabilities, by their positions.
    logs: [Array; 2],
}

impl Step {
    /// It continues these of the `texts` for up to so many `steps`. The `cache` holds all but the last token of each.
    pub fn new(
        model: &Model,
        cache: &mut Cache,
        (texts, rows): (&[Prompt], &[usize]),
        sampling: Sampling,
        steps: usize,
    ) -> Result<Self> {
        let (device, count) = (&model.device, rows.len());
        let last =
            |&at: &usize| (&cache.sequences[at], &texts[at].tokens[texts[at].tokens.len() - 1..]);
        let mut batch = Batch::new(device, &Vec::from_iter(rows.iter().map(last)), steps - 1)?;
        let mut pass = Pass::new(model, &batch, cache)?;
        let (logits, mut logprobs) = (pass.logits()?, Array::zeros(device, F32, &[count])?);

        let seeds = Array::upload(
            device,
            &[count],
            &Vec::from_iter(rows.iter().map(|&at| texts[at].seed as i64)),
        )?;
        let mut seen =
            (sampling.repetition_penalty != 1.0).then(|| seen(model, texts, rows)).transpose()?;
        let mut sample =
            Sample::new(logits.view()?, batch.tokens.view_mut()?, logprobs.view_mut()?)
                .sampling(sampling)
                .seeds(seeds.view()?, batch.positions.view()?);
        if let Some(seen) = &mut seen {
            sample = sample.seen(seen.view_mut()?);
        }
        pass.recorder
            .add(model.config.logit_cap.into_iter().fold(sample, Sample::softcap).plan(device)?)?;

        let [mut first, mut second] =
            [Array::zeros(device, S32, &[count, LOG])?, Array::zeros(device, F32, &[count, LOG])?];
        let state = [batch.ends.view_mut()?, batch.positions.view_mut()?, batch.slots.view_mut()?];
        let advance = Advance::new(state, batch.pages.view()?, PAGE)
            .log([batch.tokens.view()?, logprobs.view()?], [first.view_mut()?, second.view_mut()?]);
        pass.recorder.add(advance.plan(device)?)?;
        Ok(Self { recording: pass.recorder.finish()?, logs: [first, second] })
    }

    /// Waits for the device. The function then gives a row's token at a position, and its log-probability.
    pub fn read(&self) -> Result<impl Fn(usize, usize) -> (i32, f32) + use<>> {
        let (tokens, logprobs) = (self.logs[0].read::<i32>()?, self.logs[1].read::<f32>()?);
        Ok(move |row: usize, position: usize| {
            (tokens[row * LOG + position % LOG], logprobs[row * LOG + position % LOG])
        })
    }
}

/// A bit for each token that each row has.
fn seen(model: &Model, texts: &[Prompt], rows: &[usize]) -> Result<Array> {
    let width = model.config.vocabulary.div_ceil(32);
    let mut words = vec![0i32; rows.len() * width];
    for (words, &at) in words.chunks_mut(width).zip(rows) {
        texts[at].tokens.iter().for_each(|&token| words[token as usize / 32] |= 1 << (token % 32));
    }
    Array::upload(&model.device, &[rows.len(), width], &words)
}
