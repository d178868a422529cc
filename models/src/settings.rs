//! How a model is meant to generate.

use anyhow::{Context, Result, bail};
use ferrotile::Sampling;
use serde_json::Value;

use crate::Folder;
use crate::files::Json;

const FILE: &str = "generation_config.json";

/// transformers' other ways to change the tokens, each with a number that turns it off, as null does.
const OTHERS: [(&str, f64); 20] = [
    ("num_beams", 1.0),
    ("penalty_alpha", 0.0),
    ("guidance_scale", 1.0),
    ("typical_p", 1.0),
    ("top_h", 0.0),
    ("epsilon_cutoff", 0.0),
    ("eta_cutoff", 0.0),
    ("min_length", 0.0),
    ("min_new_tokens", 0.0),
    ("no_repeat_ngram_size", 0.0),
    ("encoder_repetition_penalty", 1.0),
    ("exponential_decay_length_penalty", f64::NAN),
    ("bad_words_ids", f64::NAN),
    ("sequence_bias", f64::NAN),
    ("suppress_tokens", f64::NAN),
    ("begin_suppress_tokens", f64::NAN),
    ("forced_bos_token_id", f64::NAN),
    ("forced_eos_token_id", f64::NAN),
    ("stop_strings", f64::NAN),
    ("watermarking_config", f64::NAN),
];

/// How tokens are drawn, and when that ends. The default is greedy, until the context is full.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// How a token is chosen.
    pub sampling: Sampling,
    /// The most new tokens for each prompt.
    pub max_tokens: usize,
    /// A reply ends with the first of these that it has.
    pub stop: Vec<u32>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { sampling: Sampling::default(), max_tokens: usize::MAX, stop: Vec::new() }
    }
}

impl Settings {
    /// A model's own, from its generation_config.json. One that is not implemented, such as beams, is refused by name.
    pub fn of(folder: &Folder) -> Result<Self> {
        let json = described(folder)?;
        let read = || {
            for (key, neutral) in OTHERS {
                let is_off = |it: &Value| {
                    it.as_f64() == Some(neutral) || it.as_array().is_some_and(Vec::is_empty)
                };
                if let Some(value) = json.value::<Value>(key)?.filter(|it| !is_off(it)) {
                    bail!("it has {key} = {value}, which is not implemented");
                }
            }
            let (usual, draws) = (Sampling::default(), json.value("do_sample")?.unwrap_or(false));
            let sampling = Sampling {
                repetition_penalty: json
                    .value("repetition_penalty")?
                    .unwrap_or(usual.repetition_penalty),
                temperature: if draws { json.value("temperature")?.unwrap_or(1.0) } else { 0.0 },
                top_k: json.value::<isize>("top_k")?.map_or(usual.top_k, |it| it.max(0) as usize),
                top_p: json.value("top_p")?.unwrap_or(usual.top_p),
                min_p: json.value("min_p")?.unwrap_or(usual.min_p),
            };
            let max_tokens = json.value("max_new_tokens")?.unwrap_or(usize::MAX);
            Ok(Self { sampling, max_tokens, stop: stop(&json)? })
        };
        read().with_context(|| format!("cannot follow the {FILE} of {folder}"))
    }

    /// The default, but for the tokens with which the model ends a reply.
    pub fn plain(folder: &Folder) -> Result<Self> {
        Ok(Self { stop: stop(&described(folder)?)?, ..Self::default() })
    }
}

/// Older models have their settings in their configuration.
fn described(folder: &Folder) -> Result<Json> {
    let config = folder.config()?;
    Ok(folder.json(FILE)?.unwrap_or_else(|| config.part("text_config").merged(config)))
}

fn stop(json: &Json) -> Result<Vec<u32>> {
    const KEY: &str = "eos_token_id";
    json.get(KEY).map_or_else(|| Ok(json.value(KEY)?.unwrap_or_default()), |one| Ok(vec![one]))
}
