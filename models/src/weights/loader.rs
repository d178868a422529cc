//! Which tensor goes where.

use anyhow::{Context, Result, ensure};
use ferrotile::checkpoint::Layout;
use ferrotile::{Cast, DataType, Device, DeviceId, Quantized, Tensor, TensorDesc, TensorMut};
use rayon::prelude::*;

use super::linear::{Rows, Weights};
use super::{Layer, Linear, Matrix, Mlp, Model, Progress, Source};
use crate::Config;
use crate::array::Array;
use crate::config::{Kind, Mixture};
use crate::files::size;

/// What the weights take at least.
fn least_bytes(config: &Config) -> f64 {
    let Config { vocabulary, width, inner, heads, head_width, mixture, layout, .. } = *config;
    let packed = layout.map_or(2.0, |it| f64::from(it.format().bits()) / 8.0);
    let plain = if layout == Some(Layout::GPT_OSS) { 2.0 } else { packed };
    let attention = (2 * (heads[0] + heads[1]) * head_width) as f64 * plain;
    let mlp = |kind: &Kind| match kind.has_experts {
        true => (3 * mixture.experts * mixture.inner) as f64 * packed,
        false => (3 * inner) as f64 * plain,
    };
    let ends = vocabulary as f64 * if config.is_tied { 2.0 } else { 4.0 };
    width as f64 * (ends + config.layers.iter().map(|kind| attention + mlp(kind)).sum::<f64>())
}

fn sizes(config: &Config, device: &Device) -> String {
    let (needed, info) = (size(least_bytes(config)), device.info());
    format!(
        "the model's weights take at least {needed}, and {} has {}",
        info.id,
        size(info.memory_bytes as f64)
    )
}

pub(super) fn check_fit(config: &Config, device: &Device) -> Result<()> {
    ensure!(
        least_bytes(config) < device.info().memory_bytes as f64,
        "{}: take a smaller model, or a quantised one",
        sizes(config, device)
    );
    Ok(())
}

pub(super) struct Loader<'a> {
    config: &'a Config,
    source: &'a dyn Source,
    device: &'a Device,
    dtype: DataType,
}

impl<'a> Loader<'a> {
    pub fn new(config: &'a Config, source: &'a dyn Source, device: &'a Device) -> Self {
        let is_half = config.dtype.unwrap_or(source.dtype()) == DataType::F16;
        Self { config, source, device, dtype: if is_half { DataType::F16 } else { DataType::Bf16 } }
    }

    pub fn model(&self, progress: Progress<'_>) -> Result<Model> {
        self.all(progress).map_err(|error| match error.downcast_ref() {
            Some(ferrotile::Error::OutOfMemory(_)) => error.context(format!(
                "{}, but too little of that is free",
                sizes(self.config, self.device)
            )),
            _ => error,
        })
    }

    fn all(&self, progress: Progress<'_>) -> Result<Model> {
        let (&Config { vocabulary, width, is_tied, .. }, prefix) =
            (self.config, self.source.prefix());
        let layer = |(at, &kind)| {
            progress([at, self.config.layers.len()]);
            self.layer(&format!("{prefix}layers.{at}"), kind)
        };
        let head = self.source.head();
        ensure!(
            is_tied || head.is_some(),
            "the checkpoint has no lm_head, and its embeddings are not tied"
        );
        Ok(Model {
            config: self.config.clone(),
            device: self.device.clone(),
            dtype: self.dtype,
            embeddings: self
                .array(&format!("{prefix}embed_tokens.weight"), &[vocabulary, width])?,
            layers: self.config.layers.iter().enumerate().map(layer).collect::<Result<_>>()?,
            norm: self.array(&format!("{prefix}norm.weight"), &[width])?,
            head: head.map(|name| self.linear("", &[(name, vocabulary)], width)).transpose()?,
        })
    }

    fn layer(&self, name: &str, kind: Kind) -> Result<Layer> {
        let Config { family, width, inner, heads, head_width, .. } = *self.config;
        let norm = |own: &str, len| self.array(&format!("{name}.{own}norm.weight"), &[len]);
        let norm_if = |has: bool, own, len| has.then(|| norm(own, len)).transpose();
        let (attention, mlp) = (format!("{name}.self_attn."), format!("{name}.mlp."));
        let [queries, keys] = heads.map(|count| count * head_width);
        let second = if family.is_gemma { "pre_feedforward_layer" } else { "post_attention_layer" };
        let layer = Layer {
            kind,
            before: [norm("input_layer", width)?, norm(second, width)?],
            after: [
                norm_if(family.is_gemma, "post_attention_layer", width)?,
                norm_if(family.is_gemma, "post_feedforward_layer", width)?,
            ],
            qkv: self.linear(
                &attention,
                &[("q_proj", queries), ("k_proj", keys), ("v_proj", keys)],
                width,
            )?,
            head_norms: [
                norm_if(family.has_head_norms, "self_attn.q_", head_width)?,
                norm_if(family.has_head_norms, "self_attn.k_", head_width)?,
            ],
            sinks: family
                .has_sinks
                .then(|| self.array(&format!("{attention}sinks"), &heads[..1]))
                .transpose()?,
            out: self.linear(&attention, &[("o_proj", width)], queries)?,
            mlp: match kind.has_experts {
                true => self.mixture(name)?,
                false => Mlp::Dense([
                    self.linear(&mlp, &[("gate_proj", inner), ("up_proj", inner)], width)?,
                    self.linear(&mlp, &[("down_proj", width)], inner)?,
                ]),
            },
        };
        self.source.finish(name).map(|()| layer)
    }

    fn mixture(&self, layer: &str) -> Result<Mlp> {
        let Config { width, mixture: Mixture { experts, inner, swiglu, .. }, .. } = *self.config;
        let older = format!("{layer}.block_sparse_moe");
        let (block, [gate, up, down]) = match self.source.has(&older) {
            true => (older, ["w1", "w3", "w2"]),
            false => (format!("{layer}.mlp"), ["gate_proj", "up_proj", "down_proj"]),
        };
        let matrix = |stacked, parts: &[&str], outputs: usize, inputs| {
            let rows = if self.source.has(&format!("{block}.experts.0")) {
                let each = (0..experts * parts.len()).into_par_iter().map(|at| {
                    let name =
                        format!("{block}.experts.{}.{}", at / parts.len(), parts[at % parts.len()]);
                    self.rows(&name, &[outputs, inputs])
                });
                let joined = Rows::joined(each.collect::<Result<_>>()?);
                let [rows] = joined.try_into().ok().with_context(|| {
                    format!("the experts of {block} differ in how they are quantised, or in their order of K (desc_act)")
                })?;
                rows
            } else {
                self.rows(
                    &format!("{block}.experts.{stacked}"),
                    &[experts, parts.len() * outputs, inputs],
                )?
            };
            Matrix::upload(self.device, self.dtype, rows, &[experts], inputs)
        };
        let router = if swiglu.is_some() { ".router" } else { ".gate" };
        Ok(Mlp::Mixture(
            self.linear(&block, &[(router, experts)], width)?,
            [
                matrix("gate_up_proj", &[gate, up], inner, width)?,
                matrix("down_proj", &[down], width, inner)?,
            ]
            .into(),
        ))
    }

    /// The layers that have these ends to their names, and so many outputs, as one.
    fn linear(&self, start: &str, layers: &[(&str, usize)], inputs: usize) -> Result<Linear> {
        let each = layers
            .par_iter()
            .map(|&(end, outputs)| self.rows(&format!("{start}{end}"), &[outputs, inputs]));
        let upload = |rows| Matrix::upload(self.device, self.dtype, rows, &[], inputs);
        Rows::joined(each.collect::<Result<_>>()?)
            .into_iter()
            .map(upload)
            .collect::<Result<_>>()
            .map(Linear)
    }

    /// Those of a `layer` of `[N, K]`, or of a stack of `[E, N, K]`.
    fn rows(&self, layer: &str, dims: &[usize]) -> Result<Rows> {
        let (shape, weight, bias) = match *dims {
            [g, n, k] => ([g, n, k], layer.into(), format!("{layer}_bias")),
            _ => ([1, dims[0], dims[1]], format!("{layer}.weight"), format!("{layer}.bias")),
        };
        let ([g, n, k], floats) =
            (shape, |name, dims: &[usize]| self.source.floats(name, dims, self.dtype));
        let weights = match self.source.quantized(layer, shape)? {
            Some(codes) => {
                ensure!(
                    codes.shape == shape,
                    "{layer} has {:?} weights, but the configuration needs {shape:?}",
                    codes.shape
                );
                Weights::Codes(Quantized { shape: [1, g * n, k], ..codes })
            }
            None if dims.len() == 3 && self.config.mixture.swiglu.is_some() => {
                Weights::Floats(vec![self.transposed(&floats(&weight, &[g, k, n])?, shape)?])
            }
            None => Weights::Floats(vec![floats(&weight, dims)?]),
        };
        let bias = match self.source.has(&bias) {
            true => floats(&bias, &dims[..dims.len() - 1])?,
            false => vec![0; 2 * g * n],
        };
        Ok(Rows { weights, bias })
    }

    /// `[E, N, K]`, from the `bytes` of `[E, K, N]`.
    fn transposed(&self, bytes: &[u8], dims: [usize; 3]) -> Result<Vec<u8>> {
        let mut turned = vec![0; bytes.len()];
        let from = Tensor::from_slice_as(bytes, TensorDesc::tagged(self.dtype, &dims, "acb")?)?;
        let to = TensorMut::from_slice_as(&mut turned, TensorDesc::packed(self.dtype, &dims)?)?;
        Cast::new(from, to).run(&Device::open(DeviceId::Cpu)?)?;
        Ok(turned)
    }

    fn array(&self, name: &str, dims: &[usize]) -> Result<Array> {
        Array::joined(
            self.device,
            self.dtype,
            dims,
            [&*self.source.floats(name, dims, self.dtype)?],
        )
    }
}
