//! A layout as the `quantization_config` of a model's config.json.

use serde_json::{Value, json};

use super::{Layout, Origin};
use crate::WeightFormat::{self, Fp8, Int4, Mxfp4, Mxfp8, Nvfp4};
use crate::types::error::require;
use crate::{Error, Result};

/// What compressed-tensors calls each format, and the type of its codes.
const FORMATS: [(WeightFormat, &str, &str); 6] = [
    (Int4, "pack-quantized", "int"),
    (Mxfp4, "mxfp4-pack-quantized", "float"),
    (Nvfp4, "nvfp4-pack-quantized", "float"),
    (Mxfp8, "mxfp8-quantized", "float"),
    (Fp8, "float-quantized", "float"),
    (Fp8, "naive-quantized", "float"),
];

impl Layout {
    /// The layout that a `quantization_config`, in JSON, describes. A variant that cannot be read is
    /// refused by name. What it says of activations and of the KV cache is ignored.
    pub fn new(config: &str) -> Result<Self> {
        let config: Value = serde_json::from_str(config).map_err(|error| {
            Error::InvalidArgument(format!("quantization_config is not JSON: {error}"))
        })?;
        // ModelOpt's own file nests its settings, and its older releases name no method.
        let config = config.get("quantization").unwrap_or(&config);
        let method =
            config["quant_method"].as_str().or(config.get("quant_algo").map(|_| "modelopt"));
        match method {
            Some("gptq") => gptq(config),
            Some("awq") => awq(config),
            Some("compressed-tensors") => compressed_tensors(config),
            Some("modelopt") => modelopt(config),
            Some("fp8") => deepseek(config),
            Some("mxfp4") => Ok(Self::GPT_OSS),
            _ => Err(refusal(
                config,
                "quant_method",
                "gptq, awq, compressed-tensors, modelopt, fp8 or mxfp4",
            )),
        }?
        .checked()
    }

    /// The `quantization_config`, in JSON, of a model whose linear layers have this layout, but for
    /// those with these `names`, or that match these of Python's regular `expressions`.
    pub fn config(self, names: &[&str], expressions: &[&str]) -> Result<String> {
        self.require_writer()?;
        let left = |mark: &str| -> Vec<_> {
            let expressions = expressions.iter().map(|it| format!("{mark}{it}"));
            expressions.chain(names.iter().map(|it| it.to_string())).collect()
        };
        let config = match self.origin {
            Origin::GptOss => {
                json!({ "quant_method": "mxfp4", "modules_to_not_convert": left("") })
            }
            Origin::DeepSeek => json!({
                "quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic",
                "weight_block_size": self.block, "modules_to_not_convert": left(""),
            }),
            _ => {
                let group = self.config_group();
                json!({
                    "quant_method": "compressed-tensors", "quantization_status": "compressed",
                    "format": group["format"], "ignore": left("re:"),
                    "config_groups": { "group_0": group },
                })
            }
        };
        Ok(config.to_string())
    }

    fn config_group(self) -> Value {
        let known = FORMATS.into_iter().find(|it| it.0 == self.format);
        let (_, format, kind) = known.expect("every format is listed");
        let arguments = |strategy, is_dynamic| {
            json!({
                "num_bits": self.format.bits(), "type": kind, "strategy": strategy,
                "symmetric": !self.has_zeros, "dynamic": is_dynamic,
            })
        };
        let (strategy, size) = match self.block {
            [Self::WHOLE, Self::WHOLE] => ("tensor", None),
            [1, Self::WHOLE] => ("channel", None),
            [1, group] if self.format == Nvfp4 => {
                ("tensor_group", Some(("group_size", json!(group))))
            }
            [1, group] => ("group", Some(("group_size", json!(group)))),
            block => ("block", Some(("block_structure", json!(block)))),
        };
        let mut weights = arguments(strategy, false);
        let scales = match self.format {
            Mxfp4 | Mxfp8 => Some(("scale_dtype", json!("torch.uint8"))),
            Nvfp4 => Some(("scale_dtype", json!("torch.float8_e4m3fn"))),
            Int4 | Fp8 => None,
        };
        let order = self.has_order.then(|| ("actorder", json!("group")));
        for (key, value) in [size, scales, order].into_iter().flatten() {
            weights[key] = value;
        }
        let activations = (self.format == Fp8).then(|| arguments("token", true));
        json!({
            "targets": ["Linear"], "format": format, "weights": weights,
            "input_activations": activations,
        })
    }
}

fn gptq(config: &Value) -> Result<Layout> {
    let forms = ["gptq", "gptq_v2"];
    let [form, other] = ["checkpoint_format", "format"].map(|key| choice(config, key, &forms));
    let (form, other) = (form?, other?);
    require!(
        form.zip(other).is_none_or(|(form, other)| form == other),
        "quantization_config has a checkpoint_format and a format that differ"
    );
    let layout = integers(config, Origin::Gptq { is_first: form.or(other) != Some("gptq_v2") })?;
    layout.with(true, config["desc_act"] == true)
}

fn awq(config: &Value) -> Result<Layout> {
    for key in ["version", "format", "checkpoint_format"] {
        choice(config, key, &["gemm"])?;
    }
    if config["backend"] == "llm-awq" {
        return Err(refusal(config, "backend", "AutoAWQ's gemm"));
    }
    integers(config, Origin::Awq)?.with(true, false)
}

/// What GPTQ and AWQ have in common, since one library writes both.
fn integers(config: &Value, origin: Origin) -> Result<Layout> {
    if config["bits"] != 4 {
        return Err(refusal(config, "bits", "4"));
    }
    choice(config, "pack_dtype", &["int32"])?;
    unset(config, &["is_marlin_format", "rotation", "adapter", "activation"])?;
    // A pattern that starts with this leaves layers out, and any other changes their settings.
    let mut patterns = config["dynamic"].as_object().into_iter().flatten();
    if patterns.any(|(pattern, settings)| !pattern.starts_with("-:") && is_set(settings)) {
        return Err(refusal(config, "dynamic", "patterns that leave layers out"));
    }
    Ok(Layout::plain(origin, Int4, [1, group(config)?]))
}

fn modelopt(config: &Value) -> Result<Layout> {
    let algorithm = choice(config, "quant_algo", &["NVFP4", "W4A16_NVFP4"])?;
    algorithm.ok_or_else(|| refusal(config, "quant_algo", "NVFP4"))?;
    let group = if config["group_size"].is_null() { 16 } else { group(config)? };
    Ok(Layout::plain(Origin::ModelOpt, Nvfp4, [1, group]))
}

fn deepseek(config: &Value) -> Result<Layout> {
    choice(config, "fmt", &["e4m3"])?;
    choice(config, "format", &["e4m3", "float8_e4m3fn"])?;
    choice(config, "expert_dtype", &["fp8"])?;
    // GPTQModel's own fp8 has the same names, and divides by the scales.
    unset(config, &["weight_scale_semantics"])?;
    Ok(Layout::plain(Origin::DeepSeek, Fp8, block(config, "weight_block_size")?))
}

fn compressed_tensors(config: &Value) -> Result<Layout> {
    unset(config, &["transform_config"])?;
    if config["sparsity_config"]["format"] != "dense" {
        unset(config, &["sparsity_config"])?;
    }
    let groups = config["config_groups"].as_object().into_iter().flatten();
    let mut first = None;
    // A group with no weights concerns activations alone.
    for (name, group) in groups.filter(|(_, it)| !it.is_object() || is_set(&it["weights"])) {
        let layout = config_group(if is_set(&group["format"]) { group } else { config }, group)?;
        let (other, usual) = *first.get_or_insert((name, layout));
        require!(
            layout == usual,
            "quantization_config has config_groups whose weights differ, {other} and {name}, but \
             only one layout in a model is read"
        );
    }
    Ok(first.ok_or_else(|| refusal(config, "config_groups", "a group with weights"))?.1)
}

/// `holder` has the group's format.
fn config_group(holder: &Value, group: &Value) -> Result<Layout> {
    let names = FORMATS.map(|it| it.1);
    let (format, _, kind) = (FORMATS.into_iter().find(|it| holder["format"] == it.1))
        .ok_or_else(|| refusal(holder, "format", &names.join(" or ")))?;
    let weights = &group["weights"];
    // compressed-tensors' defaults are 8 and int.
    if weights["num_bits"].as_u64().unwrap_or(8) != u64::from(format.bits()) {
        return Err(refusal(weights, "num_bits", &format!("{} for this format", format.bits())));
    }
    if weights["type"].as_str().unwrap_or("int") != kind {
        return Err(refusal(weights, "type", &format!("{kind} for this format")));
    }
    unset(weights, &["dynamic"])?;
    let strategies = ["group", "tensor_group", "channel", "tensor", "block"];
    let strategies = &strategies[..if format == Fp8 { 5 } else { 3 }];
    let block = match choice(weights, "strategy", strategies)? {
        Some("block") => block(weights, "block_structure")?,
        Some("channel") => [1, Layout::WHOLE],
        Some("tensor") => [Layout::WHOLE; 2],
        None if format == Fp8 && weights["group_size"].is_null() => [Layout::WHOLE; 2],
        _ => [1, self::group(weights)?],
    };
    // Of these, the first two reorder only while they calibrate.
    let orders = ["weight", "static", "group", "dynamic"];
    let has_order = weights["actorder"] == true
        || choice(weights, "actorder", &orders)?.is_some_and(|it| orders[2..].contains(&it));
    Layout::plain(Origin::CompressedTensors, format, block)
        .with(weights["symmetric"] == false, has_order)
}

fn group(config: &Value) -> Result<usize> {
    let size = &config["group_size"];
    let size = if *size == -1 { Some(Layout::WHOLE) } else { length(size) };
    size.ok_or_else(|| refusal(config, "group_size", "a length or -1"))
}

fn block(config: &Value, key: &str) -> Result<[usize; 2]> {
    let sides =
        config[key].as_array().and_then(|it| it.iter().map(length).collect::<Option<Vec<_>>>());
    sides.and_then(|it| it.try_into().ok()).ok_or_else(|| refusal(config, key, "two lengths"))
}

fn length(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok().filter(|&it| it > 0)
}

fn is_set(value: &Value) -> bool {
    !(value.is_null() || *value == false || value.as_object().is_some_and(|it| it.is_empty()))
}

fn unset(config: &Value, keys: &[&str]) -> Result<()> {
    let set = keys.iter().find(|&&key| is_set(&config[key]));
    set.map_or(Ok(()), |key| Err(refusal(config, key, "a model without it")))
}

/// Which of the `known` words a setting is, in any case, if it is set.
fn choice<'a>(config: &Value, key: &str, known: &[&'a str]) -> Result<Option<&'a str>> {
    let word = config[key].as_str().unwrap_or_default();
    let found = known.iter().copied().find(|it| it.eq_ignore_ascii_case(word));
    if found.is_none() && is_set(&config[key]) {
        return Err(refusal(config, key, &known.join(" or ")));
    }
    Ok(found)
}

fn refusal(config: &Value, key: &str, known: &str) -> Error {
    let value = config[key].to_string();
    Error::InvalidArgument(format!(
        "quantization_config has {key} = {value:.100}, but ferrotile reads only {known}"
    ))
}
