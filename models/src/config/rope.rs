//! The angles of rotary embedding, with their scalings.

use std::f64::consts::TAU;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use super::{LARGEST, size};
use crate::files::{CONFIG, Json};

#[derive(Clone)]
pub(crate) struct Rotation {
    /// The angle from one position to the next, for each pair of a head.
    frequencies: Vec<f32>,
    /// What the cosines and sines are multiplied by.
    gain: f64,
    /// The positions that it is meant for.
    pub(super) context: usize,
}

impl Rotation {
    /// One for all layers, or in Gemma 3 a second for those that have a window.
    pub(super) fn all(json: &Json, head_width: usize) -> Result<Vec<Self>> {
        let [newer, older] = ["rope_parameters", "rope_scaling"].map(|key| json.part(key));
        let new = |own: Json, usual| {
            let base = own.value("rope_theta")?.map_or_else(|| json.need(usual), Ok)?;
            Self::new(&json.clone().merged(own), base, head_width)
        };
        if !json.has("rope_local_base_freq") {
            return Ok(vec![new(
                if json.has("rope_scaling") { older } else { newer },
                "rope_theta",
            )?]);
        }
        Ok(vec![
            new(newer.part("full_attention").merged(older), "rope_theta")?,
            new(newer.part("sliding_attention"), "rope_local_base_freq")?,
        ])
    }

    fn new(json: &Json, base: f64, head_width: usize) -> Result<Self> {
        let share = json.value("partial_rotary_factor")?.unwrap_or(1.0);
        ensure!(
            share == 1.0,
            "{CONFIG} has partial_rotary_factor = {share}, but only 1 is implemented"
        );
        let (pairs, mut gain) = (head_width / 2, 1.0);
        let mut context = json.need::<usize>("max_position_embeddings")?;
        let original = size(json, &["original_max_position_embeddings", "max_position_embeddings"])
            .map(|it| it as f64);
        let plain = |pair: usize| base.powf(-(pair as f64) / pairs as f64);
        let kind =
            json.value("rope_type")?.or(json.value("type")?).unwrap_or(String::from("default"));

        // Each scaling divides a share of each frequency by its factor.
        let (factor, slowed): (f64, Box<dyn Fn(usize) -> f64>) = match &*kind {
            // A dynamic one changes nothing within the context.
            "default" | "dynamic" => (1.0, Box::new(|_| 0.0)),
            "linear" => (json.need("factor")?, Box::new(|_| 1.0)),
            "llama3" => {
                let [low, high]: [f64; 2] =
                    [json.need("low_freq_factor")?, json.need("high_freq_factor")?];
                let original = original?;
                (
                    json.need("factor")?,
                    Box::new(move |pair| (high - original * plain(pair) / TAU) / (high - low)),
                )
            }
            "yarn" => {
                let original = original?;
                let factor = json.value("factor")?.unwrap_or(context as f64 / original);
                let given = |key| anyhow::Ok(json.value::<f64>(key)?.filter(|&it| it != 0.0));
                let grown = |by: f64| 1.0 + 0.1 * by * factor.max(1.0).ln();
                let usual = given("mscale")?.zip(given("mscale_all_dim")?);
                let usual = usual.map_or(grown(1.0), |(by, all)| grown(by) / grown(all));
                gain = json.value("attention_factor")?.unwrap_or(usual);
                context = context.max((factor * original) as usize);
                // The pair that makes so many turns in the original context.
                let pair = |turns: f64| pairs as f64 * (original / (turns * TAU)).ln() / base.ln();
                let mut ends =
                    [given("beta_fast")?.unwrap_or(32.0), given("beta_slow")?.unwrap_or(1.0)]
                        .map(pair);
                if json.value("truncate")?.unwrap_or(true) {
                    ends = [ends[0].floor(), ends[1].ceil()];
                }
                let (low, high) = (ends[0].max(0.0), ends[1].min(head_width as f64 - 1.0));
                let span = if high == low { 1e-3 } else { high - low };
                (factor, Box::new(move |pair| (pair as f64 - low) / span))
            }
            _ => bail!(
                "{CONFIG} has rope_type = {kind:?}, but only default, linear, dynamic, llama3 and yarn are implemented"
            ),
        };
        let frequency = |pair| {
            (plain(pair) * (1.0 + slowed(pair).clamp(0.0, 1.0) * (factor.recip() - 1.0))) as f32
        };
        let frequencies = Vec::from_iter((0..pairs).map(frequency));
        ensure!(
            frequencies.iter().all(|it| it.is_finite()),
            "{CONFIG} has a rope_theta of {base} and a factor of {factor}, which give no angles"
        );
        Ok(Self { frequencies, gain, context: context.min(LARGEST) })
    }

    /// The cosines and the sines for so many `positions`. An angle is rounded to f32, as it was in training.
    pub fn tables(&self, positions: usize) -> [Vec<f32>; 2] {
        let pairs = self.frequencies.len();
        let turn = |at: usize| {
            let (sin, cos) =
                f64::from((at / pairs) as f32 * self.frequencies[at % pairs]).sin_cos();
            ((cos * self.gain) as f32, (sin * self.gain) as f32)
        };
        let (cosines, sines) = (0..positions * pairs).into_par_iter().map(turn).unzip();
        [cosines, sines]
    }
}
