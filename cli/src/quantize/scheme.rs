//! The layouts on disk that transformers and vLLM load.

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use ferrotile::{Block, DataType, ScaleRule};
use ferrotile_suite::file;
use safetensors::Dtype;
use serde_json::{Value, json};

use super::names::Ignored;
use crate::header::Entry;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scheme {
    /// e4m3 with a scale for each output channel
    Fp8,
    /// e4m3 with a scale for each 128 x 128 block, as DeepSeek's
    Fp8Block,
    /// e4m3 with a power of two for each 32 weights
    Mxfp8,
    /// e2m1 with a power of two for each 32 weights
    Mxfp4,
}

/// How a weight is quantised.
#[derive(Clone, Copy)]
pub struct Coding {
    pub codes: DataType,
    pub scales: DataType,
    pub block: Block,
    pub rule: ScaleRule,
}

impl Scheme {
    /// For a weight of type `float`, in which loaders keep a channel's scale.
    pub fn coding(self, float: DataType) -> Coding {
        use DataType::{E8M0, F4E2M1, F8E4M3, F32};
        let (codes, scales, block, rule) = match self {
            Self::Fp8 => (F8E4M3, float, Block::Row, ScaleRule::RoundUp),
            Self::Fp8Block => (F8E4M3, F32, Block::Tile(128, 128), ScaleRule::RoundUp),
            Self::Mxfp8 => (F8E4M3, E8M0, Block::MX, ScaleRule::RoundUp),
            Self::Mxfp4 => (F4E2M1, E8M0, Block::MX, ScaleRule::Even),
        };
        Coding { codes, scales, block, rule }
    }

    /// What a weight's rows and columns must be multiples of.
    pub fn multiples(self) -> [usize; 2] {
        match self {
            Self::Fp8 => [1, 1],
            // The layout allows smaller blocks at the edges, but transformers misreads them on a CPU.
            Self::Fp8Block => [128, 128],
            Self::Mxfp8 | Self::Mxfp4 => [1, 32],
        }
    }

    /// Fails unless transformers can run a model of type `float` in this scheme.
    pub fn require_type(self, float: &str) -> Result<()> {
        ensure!(
            matches!(self, Self::Fp8 | Self::Fp8Block) || float == "bfloat16",
            "transformers runs {self} only in bfloat16, and this model is in {float}: save it in \
             bfloat16 first, or use fp8"
        );
        Ok(())
    }

    /// The codes and the scales that take the place of `weight`.
    pub fn entries(self, weight: &Entry) -> Result<[Entry; 2]> {
        let Entry { name, shape, .. } = weight;
        let coding = self.coding(file::data_type(name, weight.dtype)?);
        let codes = match self {
            Self::Mxfp4 => {
                Entry::new(&format!("{name}_packed"), Dtype::U8, &[shape[0], shape[1] / 2])
            }
            _ => Entry::new(name, Dtype::F8_E4M3, shape),
        };
        let (suffix, dtype) = match self {
            Self::Fp8 => ("scale", weight.dtype),
            Self::Fp8Block => ("scale_inv", Dtype::F32),
            Self::Mxfp8 | Self::Mxfp4 => ("scale", Dtype::U8),
        };
        let shape = coding.block.scale_dims(shape)?;
        Ok([codes, Entry::new(&format!("{name}_{suffix}"), dtype, &shape)])
    }

    /// The `quantization_config` of a model whose layers are all quantised but those `ignored`.
    pub fn config(self, ignored: &Ignored) -> Value {
        let left = |mark: &str| -> Vec<_> {
            let expressions = ignored.expressions.iter().map(|it| format!("{mark}{it}"));
            expressions.chain(ignored.names.iter().cloned()).collect()
        };
        let floats = |bits, strategy, is_dynamic| {
            json!({
                "num_bits": bits, "type": "float", "strategy": strategy, "symmetric": true,
                "dynamic": is_dynamic,
            })
        };
        let mx = |bits| {
            let mut weights = floats(bits, "group", false);
            weights["group_size"] = 32.into();
            weights["scale_dtype"] = "torch.uint8".into();
            weights
        };
        let (format, weights, activations) = match self {
            Self::Fp8Block => {
                return json!({
                    "quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic",
                    "weight_block_size": [128, 128], "modules_to_not_convert": left(""),
                });
            }
            Self::Fp8 => ("float-quantized", floats(8, "channel", false), floats(8, "token", true)),
            Self::Mxfp8 => ("mxfp8-quantized", mx(8), Value::Null),
            Self::Mxfp4 => ("mxfp4-pack-quantized", mx(4), Value::Null),
        };
        json!({
            "quant_method": "compressed-tensors", "quantization_status": "compressed",
            "format": format, "ignore": left("re:"),
            "config_groups": { "group_0": {
                "targets": ["Linear"], "format": format, "weights": weights,
                "input_activations": activations,
            } },
        })
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
