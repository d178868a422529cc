//! Which of a checkpoint's tensors are quantised.
//!
//! A checkpoint does not say which matrices belong to linear layers, and a loader misreads any other
//! that is quantised. So only names that are known for linear layers are taken.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use safetensors::Dtype;
use wildmatch::WildMatch;

use super::model::Model;
use super::scheme::Scheme;
use crate::console;
use crate::header::Entry;

/// Linear layers' own names, beside those with "proj" in them.
const LINEAR: &str = "c_attn c_fc dense dense_4h_to_h dense_h_to_4h fc1 fc2 fc_in fc_out k key o q \
    query query_key_value v value w1 w2 w3 wi wi_0 wi_1 wo wqkv w_pack";

/// A layer inside one of these is left, whatever its own name.
const KEPT: [&str; 8] =
    ["embed", "head", "router", "classifier", "pooler", "vision", "visual", "projector"];

/// Layers that vLLM joins into one, and so cannot load unless all or none are quantised.
const JOINED: [&[&str]; 4] = [
    &["q_proj", "k_proj", "v_proj"],
    &["gate_proj", "up_proj"],
    &["w1", "w3"],
    &["q_a_proj", "kv_a_proj_with_mqa"],
];

/// Their layers have linear ones' names, but are transformers' `Conv1D`, which is transposed.
const TRANSPOSED: [&str; 3] = ["gpt2", "openai-gpt", "imagegpt"];

pub struct Layers {
    chosen: BTreeSet<String>,
    /// Every other layer that has a matrix, and the head, which has none if it is tied.
    pub left: BTreeSet<String>,
}

impl Layers {
    /// Says which linear layers do not suit `scheme`, and fails if none is left to quantise.
    pub fn choose(model: &Model, scheme: Scheme, skips: &[String]) -> Result<Self> {
        let kind = model.setting("model_type");
        ensure!(
            !TRANSPOSED.iter().any(|&transposed| kind == transposed),
            "a {kind} model has Conv1D layers in place of linear ones, which no loader takes quantised"
        );
        let matrices = model.entries().filter(|entry| entry.shape.len() == 2);
        let all: BTreeMap<_, _> = matrices.filter_map(|it| Some((layer_of(it)?, it))).collect();
        let mut chosen = all.clone();
        chosen.retain(|name, entry| is_linear(name, entry));

        for skip in skips {
            let pattern = WildMatch::new(&format!("*.{}.*", skip.trim_matches('.')));
            let matches = |name: &&str| pattern.matches(&format!(".{name}.weight."));
            ensure!(all.keys().any(matches), "--skip {skip} matches no layer");
            chosen.retain(|name, _| !matches(name));
        }
        if let Some(name) = chosen.keys().find(|name| {
            joined(name).any(|other| all.contains_key(&*other) && !chosen.contains_key(&*other))
        }) {
            console::warn(format_args!(
                "vLLM cannot load this: it joins {name} to a layer that is skipped, so skip both"
            ));
        }

        let [rows, columns] = scheme.multiples();
        let fits =
            |shape: &[usize]| shape[0].is_multiple_of(rows) && shape[1].is_multiple_of(columns);
        let unfit: Vec<_> = chosen.extract_if(.., |_, entry| !fits(&entry.shape)).collect();
        let why = |shape| {
            format!(
                "has shape {shape:?}, and loaders of {scheme} need a multiple of [{rows}, {columns}]"
            )
        };
        let mut warnings = Vec::new();
        for (name, entry) in &unfit {
            warnings.push(format!("{name} is left as it is: it {}", why(&entry.shape)));
            let others = joined(name).filter(|other| chosen.remove(&**other).is_some());
            warnings.extend(others.map(|it| format!("{it} is left too, since vLLM joins the two")));
        }
        let hint = unfit.first().map_or(String::new(), |(name, entry)| {
            format!(": {name}, for one, {}. --scheme fp8 takes any shape", why(&entry.shape))
        });
        ensure!(!chosen.is_empty(), "no linear layer is left to quantise{hint}");
        warnings.iter().for_each(console::warn);
        let left = all.into_keys().filter(|name| !chosen.contains_key(name)).chain(["lm_head"]);
        let left = left.map(String::from).collect();
        Ok(Self { chosen: chosen.into_keys().map(String::from).collect(), left })
    }

    pub fn has(&self, entry: &Entry) -> bool {
        layer_of(entry).is_some_and(|name| self.chosen.contains(name))
    }
}

fn layer_of(entry: &Entry) -> Option<&str> {
    entry.name.strip_suffix(".weight")
}

fn is_linear(name: &str, weight: &Entry) -> bool {
    let name = name.to_lowercase();
    let own = name.rsplit('.').next().unwrap_or_default();
    matches!(weight.dtype, Dtype::F32 | Dtype::BF16 | Dtype::F16)
        && weight.elements() > 0
        && (own.contains("proj") || LINEAR.split(' ').any(|known| known == own))
        && !KEPT.iter().any(|kept| name.contains(kept))
}

/// The names of the layers that `name` is joined to, and its own.
fn joined(name: &str) -> impl Iterator<Item = String> {
    let (parent, own) = name.rsplit_once('.').unwrap_or_default();
    let group = JOINED.into_iter().filter(move |group| group.contains(&own));
    group.flatten().map(move |other| format!("{parent}.{other}"))
}
