//! Which of a checkpoint's tensors are quantised.
//!
//! A checkpoint does not say which matrices belong to linear layers. Their names suggest some, and
//! the model's [`Family`] says which of those its loader would misread.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use ferrotile::checkpoint::Layout;
use ferrotile_models::files::Entry;
use safetensors::Dtype;

use super::family::Family;
use super::model::Model;
use super::names::{Ignored, Pattern, experts_of, is_numbered, module_of};
use super::scheme::Scheme;
use super::stacks::{Stacks, Weight, layer_of, sides};
use crate::console;

/// Linear layers' own names, beside those with "proj" in them.
const LINEAR: &str = "c_attn c_fc dense dense_4h_to_h dense_h_to_4h fc1 fc2 fc_in fc_out k key o q \
    query query_key_value v value w1 w2 w3 wi wi_0 wi_1 wo wqkv w_pack";

/// A layer with one of these in its name is left, since servers build it unquantised.
const KEPT: &str = "embed head router classifier pooler vision visual projector tower \
    mtp eh_proj input_proj";

/// Layers that vLLM joins into one, and so cannot load unless all or none are quantised.
const JOINED: [&[&str]; 4] = [
    &["q_proj", "k_proj", "v_proj"],
    &["gate_proj", "up_proj"],
    &["w1", "w3"],
    &["q_a_proj", "kv_a_proj_with_mqa"],
];

pub struct Layers {
    chosen: BTreeSet<String>,
    stacks: Stacks,
    pub ignored: Ignored,
    pub layout: Layout,
}

impl Layers {
    /// Says which linear layers are left and why, and fails if the loader would not take the result.
    pub fn choose(
        model: &Model,
        family: &Family,
        scheme: Scheme,
        skips: &[String],
    ) -> Result<Self> {
        let weights: Vec<_> = model.entries().flat_map(|it| family.stacks.weights(it)).collect();
        let all: BTreeMap<_, _> =
            weights.iter().map(|it| (layer_of(&it.entry), &it.entry)).collect();
        ensure!(all.len() == weights.len(), "the model has experts both stacked and one by one");
        let is_blocks = family.stacks == Stacks::Blocks;
        let mut chosen = all.clone();
        chosen
            .retain(|name, entry| is_linear(name, entry) && is_blocks == (entry.shape.len() == 3));
        // What lies outside the numbered blocks is a head, whatever its name.
        if chosen.keys().any(|name| is_numbered(name)) {
            chosen.retain(|name, _| is_numbered(name));
        }

        let mut warnings = BTreeSet::new();
        let kind = &family.name;
        for text in &family.left {
            let pattern = Pattern::new(text);
            if chosen.extract_if(.., |name, _| pattern.matches(name)).count() > 0 {
                warnings.insert(format!(
                    "the layers named {text} are left: transformers misreads them as {scheme} in {kind}"
                ));
            }
        }
        let is_stack = |it: &Entry| {
            it.shape.len() == 3 && ["expert", "moe"].iter().any(|part| it.name.contains(part))
        };
        if family.stacks == Stacks::Left && model.entries().any(is_stack) {
            warnings.insert(format!(
                "the stacked experts are left: transformers is not known to load them as {scheme} in {kind}"
            ));
        }
        // Any loader but Llama 4's takes a stack that is left.
        let stored: BTreeSet<_> = model.entries().map(layer_of).collect();
        let mut usual: Vec<_> = chosen.keys().copied().collect();
        usual.retain(|name| family.stacks == Stacks::Transposed || stored.contains(name));
        for skip in skips {
            let pattern = Pattern::new(skip);
            ensure!(all.keys().any(|name| pattern.matches(name)), "--skip {skip} matches no layer");
            chosen.retain(|name, _| !pattern.matches(name));
        }

        let [rows, columns] = scheme.multiples();
        let fits = |[_, n, k]: [usize; 3]| n.is_multiple_of(rows) && k.is_multiple_of(columns);
        let mut hint = String::new();
        for (name, entry) in chosen.extract_if(.., |_, entry| !fits(sides(entry))) {
            let (name, shape) = (module_of(name), &sides(entry)[1..]);
            let why = format!(
                "has shape {shape:?}, and loaders of {scheme} need a multiple of [{rows}, {columns}]"
            );
            warnings.insert(format!("{name} is left as it is: it {why}"));
            hint = format!(". {name}, for one, {why}. --scheme fp8 takes any shape");
        }
        let left = all.keys().filter(|name| !chosen.contains_key(*name));
        let split: BTreeSet<_> = left.filter_map(|name| group(name)).collect();
        let is_split = |name: &str| group(name).is_some_and(|it| split.contains(&it));
        warnings.extend(chosen.extract_if(.., |name, _| is_split(name)).map(|(name, _)| {
            format!("{} is left too, since loaders join it to a layer that is", module_of(name))
        }));

        ensure!(!chosen.is_empty(), "no linear layer is left to quantise{hint}");
        for pattern in family.fixed.iter().map(|text| Pattern::new(text)) {
            if let Some(name) =
                usual.iter().find(|it| !chosen.contains_key(*it) && pattern.matches(it))
            {
                bail!(
                    "{} cannot be left: transformers loads {kind} as {scheme} only with it \
                     quantised{hint}",
                    module_of(name)
                );
            }
        }
        warnings.iter().for_each(console::warn);

        let modules: BTreeSet<_> = chosen.keys().map(|name| module_of(name)).collect();
        let stacks = model.entries().filter_map(|entry| experts_of(&entry.name));
        // A head that is tied has no tensor.
        let left = all.keys().map(|name| module_of(name)).chain(stacks).chain(["lm_head"]);
        let left = left.filter(|name| !modules.contains(name)).collect();
        let ignored = Ignored::new(&left, &modules, &family.left);
        let widths: Vec<_> = chosen.values().map(|entry| sides(entry)[2]).collect();
        let layout = if is_blocks { Layout::GPT_OSS } else { scheme.layout(&widths)? };
        let chosen = chosen.into_keys().map(String::from).collect();
        Ok(Self { chosen, stacks: family.stacks, ignored, layout })
    }

    /// The weights in `entry` that are quantised, which are all of it or none.
    pub fn weights(&self, entry: &Entry) -> Vec<Weight> {
        let mut weights = self.stacks.weights(entry);
        weights.retain(|weight| self.chosen.contains(layer_of(&weight.entry)));
        weights
    }
}

fn is_linear(name: &str, weight: &Entry) -> bool {
    let name = name.to_lowercase();
    let own = name.rsplit('.').next().unwrap_or_default();
    matches!(weight.dtype, Dtype::F32 | Dtype::BF16 | Dtype::F16)
        && weight.elements() > 0
        && (own.contains("proj") || LINEAR.split(' ').any(|known| known == own))
        && !KEPT.split(' ').any(|kept| name.contains(kept))
}

/// What the layers that a loader joins have in common.
fn group(name: &str) -> Option<(&str, &str)> {
    let (parent, own) = name.rsplit_once('.')?;
    let joined = || Some((parent, JOINED.into_iter().find(|group| group.contains(&own))?[0]));
    experts_of(name).map(|module| (module, "")).or_else(joined)
}
