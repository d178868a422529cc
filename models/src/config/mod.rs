//! What a config.json says of a model's formula.

mod families;
mod rope;

use anyhow::{Context, Result, bail, ensure};
use ferrotile::checkpoint::Layout;
use ferrotile::{Activation, DataType, WeightFormat, bf16};

use self::families::{FAMILIES, Family, SETTINGS};
pub(crate) use self::rope::Rotation;
use crate::files::{CONFIG, Folder, Json, QUANTIZATION};

/// The most that any size may be.
const LARGEST: usize = 1 << 24;

/// A model's shape and settings, all of which the decoder implements.
#[derive(Clone)]
pub struct Config {
    pub(crate) family: Family,
    pub(crate) vocabulary: usize,
    pub(crate) context: usize,
    /// The width of the residual stream.
    pub(crate) width: usize,
    /// That of a dense MLP.
    pub(crate) inner: usize,
    /// The heads of q, and those of k and v.
    pub(crate) heads: [usize; 2],
    pub(crate) head_width: usize,
    pub(crate) layers: Vec<Kind>,
    /// For the layers that see every key, and then if it differs for those that have a window.
    pub(crate) rotations: Vec<Rotation>,
    pub(crate) mixture: Mixture,
    pub(crate) activation: Activation,
    pub(crate) eps: f32,
    pub(crate) embedding_scale: f32,
    pub(crate) score_scale: f32,
    pub(crate) score_cap: Option<f32>,
    pub(crate) logit_cap: Option<f32>,
    pub(crate) is_tied: bool,
    pub(crate) dtype: Option<DataType>,
    pub(crate) layout: Option<Layout>,
}

/// What one layer differs from another in.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub window: Option<usize>,
    /// Which of the rotations it takes.
    pub rotation: usize,
    pub has_experts: bool,
}

/// All is zero in a dense model.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mixture {
    pub experts: usize,
    pub top_k: usize,
    pub inner: usize,
    pub normalizes: bool,
    /// gpt-oss's alpha and limit. Its gates and ups alternate, and its 16-bit experts are stored transposed.
    pub swiglu: Option<[f32; 2]>,
}

impl Config {
    /// That of a model. A family or a setting that is not implemented is refused by name.
    pub fn of(folder: &Folder) -> Result<Self> {
        let mut config =
            Self::parse(&folder.config()?).with_context(|| format!("cannot run {folder}"))?;
        // ModelOpt's older releases have it only here.
        if let (None, Some(json)) = (config.layout, folder.json("hf_quant_config.json")?) {
            config.layout = Some(Layout::new(&json.to_string())?);
        }
        Ok(config)
    }

    /// The same, from the text of a config.json.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::parse(&text.parse()?)
    }

    /// Gives the layers of a [random](crate::Model::random) model this `format`.
    pub fn quantized(self, format: WeightFormat) -> Result<Self> {
        Ok(Self { layout: Some(Layout::of(format, None)?), ..self })
    }

    /// The number of different tokens.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// The most tokens in a sequence.
    pub fn context(&self) -> usize {
        self.context
    }

    fn parse(whole: &Json) -> Result<Self> {
        let name: String = whole.need("model_type")?;
        let nested = whole.part("text_config");
        let (name, given) =
            if name == "gemma3" { ("gemma3_text", &nested) } else { (&*name, whole) };
        let Some(&family) = FAMILIES.iter().find(|it| it.name == name) else {
            let known = FAMILIES.map(|it| it.name).join(", ");
            bail!(
                "{CONFIG} has model_type = {name:?}, but only these are implemented: {known}, gemma3"
            )
        };
        for class in whole.value::<Vec<String>>("architectures")?.unwrap_or_default() {
            ensure!(
                !class.contains("For")
                    || class.ends_with("ForCausalLM")
                    || class.ends_with("Generation"),
                "{CONFIG} has architectures = [{class:?}], which does not generate text"
            );
        }
        let json = SETTINGS.parse::<Json>()?.merged(family.settings.parse()?).updated(given);
        for (key, wanted) in [("is_causal", true), ("use_bidirectional_attention", false)] {
            let value = json.value(key)?.unwrap_or(wanted);
            ensure!(
                value == wanted,
                "{CONFIG} has {key} = {value}, but only causal attention is implemented"
            );
        }

        let (width, queries) =
            (size(&json, &["hidden_size"])?, size(&json, &["num_attention_heads"])?);
        let heads = [queries, size(&json, &["num_key_value_heads", "num_attention_heads"])?];
        ensure!(
            queries.is_multiple_of(heads[1]),
            "{CONFIG} has num_key_value_heads = {}, which does not divide its {queries} heads",
            heads[1]
        );
        let head_width = json.value("head_dim")?.unwrap_or(width / queries);
        ensure!(
            (8..=256).contains(&head_width) && head_width.is_multiple_of(8),
            "the heads have head_dim = {head_width}, but only multiples of 8 up to 256 are implemented"
        );
        let (rotations, mixture) = (Rotation::all(&json, head_width)?, mixture(&json)?);
        let stated = |key| whole.get::<String>(key).or_else(|| given.get(key))?.parse().ok();
        let dtype = stated("dtype").or_else(|| stated("torch_dtype"));
        let root = (width as f32).sqrt();
        let quantization = [whole, given].into_iter().find(|it| it.has(QUANTIZATION));
        Ok(Self {
            family,
            vocabulary: size(&json, &["vocab_size"])?,
            context: rotations[0].context,
            width,
            inner: size(&json, &["intermediate_size"])?,
            heads,
            head_width,
            layers: layers(&json, family, rotations.len(), mixture.experts > 0)?,
            rotations,
            mixture,
            activation: activation(&json)?,
            eps: json.need("rms_norm_eps")?,
            embedding_scale: match dtype {
                _ if !family.is_gemma => 1.0,
                // transformers rounds it, and the models were trained so.
                Some(DataType::Bf16) => bf16::from_f32(root).to_f32(),
                _ => root,
            },
            score_scale: json
                .value("query_pre_attn_scalar")?
                .unwrap_or(head_width as f32)
                .sqrt()
                .recip(),
            score_cap: json.value("attn_logit_softcapping")?,
            logit_cap: json.value("final_logit_softcapping")?,
            is_tied: json.need("tie_word_embeddings")?,
            dtype,
            layout: quantization
                .map(|it| Layout::new(&it.part(QUANTIZATION).to_string()))
                .transpose()?,
        })
    }
}

/// The first of these settings that is given.
fn size(json: &Json, keys: &[&str]) -> Result<usize> {
    let key = keys.iter().find(|key| json.has(key)).unwrap_or(&keys[0]);
    let size = json.need(key)?;
    ensure!(
        (1..=LARGEST).contains(&size),
        "{CONFIG} has {key} = {size}, but it must be from 1 to {LARGEST}"
    );
    Ok(size)
}

fn activation(json: &Json) -> Result<Activation> {
    let key = if json.has("hidden_activation") { "hidden_activation" } else { "hidden_act" };
    Ok(match json.value::<String>(key)?.as_deref() {
        None | Some("silu" | "swish") => Activation::Silu,
        Some("gelu") => Activation::Gelu,
        Some("gelu_pytorch_tanh" | "gelu_new") => Activation::GeluTanh,
        Some(name) => {
            bail!("{CONFIG} has {key} = {name:?}, but only SiLU and GELU are implemented")
        }
    })
}

fn mixture(json: &Json) -> Result<Mixture> {
    let counts = ["num_local_experts", "num_experts"];
    if counts.iter().find_map(|key| json.get::<usize>(key)).unwrap_or(0) == 0 {
        return Ok(Mixture::default());
    }
    Ok(Mixture {
        experts: size(json, &counts)?,
        top_k: size(json, &["num_experts_per_tok"])?,
        inner: size(json, &["moe_intermediate_size", "intermediate_size"])?,
        normalizes: json.value("norm_topk_prob")?.unwrap_or(true),
        swiglu: json.value("swiglu_alpha")?.zip(json.value("swiglu_limit")?).map(Into::into),
    })
}

fn layers(json: &Json, family: Family, rotations: usize, has_experts: bool) -> Result<Vec<Kind>> {
    let count = size(json, &["num_hidden_layers"])?;
    let has_window =
        json.has("sliding_window") && json.value("use_sliding_window")?.unwrap_or(true);
    let window = has_window.then(|| json.need("sliding_window")).transpose()?;
    let period = json.value("sliding_window_pattern")?.or(family.period).unwrap_or(0);
    let first = json.value("max_window_layers")?.unwrap_or(0);
    let types = json.value::<Vec<String>>("layer_types")?;
    let dense = json.value::<Vec<usize>>("mlp_only_layers")?.unwrap_or_default();
    let step = json.value("decoder_sparse_step")?.unwrap_or(1);
    let layer = |at: usize| {
        let slides = match types.as_ref().map(|it| it.get(at).map(String::as_str)) {
            None => at >= first && !(at + 1).is_multiple_of(period),
            Some(Some("sliding_attention")) => true,
            Some(Some("full_attention")) => false,
            Some(Some(name)) => {
                bail!("{CONFIG} has {name:?} in layer_types, which is not implemented")
            }
            Some(None) => bail!("{CONFIG} has {count} layers, but only {at} layer_types"),
        };
        Ok(Kind {
            window: window.filter(|_| slides),
            rotation: if slides { rotations - 1 } else { 0 },
            has_experts: has_experts && !dense.contains(&at) && (at + 1).is_multiple_of(step),
        })
    };
    (0..count).map(layer).collect()
}
