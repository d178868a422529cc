//! A model's weights on a device.

mod checkpoint;
mod linear;
mod loader;
mod random;

use anyhow::Result;
use ferrotile::{DataType, Device, Quantized};

use self::checkpoint::Checkpoint;
pub(crate) use self::linear::{Linear, Matrix, product};
use self::loader::Loader;
use self::random::Random;
use crate::array::Array;
use crate::config::Kind;
use crate::{Config, Folder};

/// Is told how many of a model's layers have been loaded, and how many it has.
pub type Progress<'a> = &'a dyn Fn([usize; 2]);

/// A decoder's weights on a device. Any number of [`Session`](crate::Session)s can share them.
pub struct Model {
    pub(crate) config: Config,
    pub(crate) device: Device,
    /// That of the activations, and of the weights that are not quantised.
    pub(crate) dtype: DataType,
    pub(crate) embeddings: Array,
    pub(crate) layers: Vec<Layer>,
    pub(crate) norm: Array,
    /// Without it, the embeddings serve.
    pub(crate) head: Option<Linear>,
}

pub(crate) struct Layer {
    pub kind: Kind,
    /// The weights of the norms before the attention and the MLP.
    pub before: [Array; 2],
    /// The same after them.
    pub after: [Option<Array>; 2],
    pub qkv: Linear,
    /// Of q and of k.
    pub head_norms: [Option<Array>; 2],
    pub sinks: Option<Array>,
    pub out: Linear,
    pub mlp: Mlp,
}

/// Each has `gate_up` and `down`.
pub(crate) enum Mlp {
    Dense([Linear; 2]),
    Mixture(Linear, Box<[Matrix; 2]>),
}

/// Where weights come from, by their names in transformers.
trait Source: Sync {
    /// What the names in the decoder start with.
    fn prefix(&self) -> &str;

    /// The layer that gives the logits, unless the embeddings do.
    fn head(&self) -> Option<&str>;

    /// The type that the embeddings are stored in.
    fn dtype(&self) -> DataType;

    /// Whether it has this tensor, or any within this module.
    fn has(&self, name: &str) -> bool;

    /// A tensor, which must have these `dims`, as `dtype`.
    fn floats(&self, name: &str, dims: &[usize], dtype: DataType) -> Result<Vec<u8>>;

    /// A `layer`'s weights, if they are quantised.
    fn quantized(&self, layer: &str, shape: [usize; 3]) -> Result<Option<Quantized>>;

    /// Fails if this `module` has a tensor that has not been asked for.
    fn finish(&self, module: &str) -> Result<()>;
}

impl Model {
    /// Loads a model, whose quantised weights stay so. It computes in f16 if it was saved so, and otherwise in bf16.
    ///
    /// One that is not implemented, or will not fit, is refused before its weights are downloaded or read.
    pub fn load(folder: &Folder, device: &Device, progress: Progress<'_>) -> Result<Self> {
        let config = Config::of(folder)?;
        loader::check_fit(&config, device)?;
        Loader::new(&config, &Checkpoint::open(folder, &config)?, device).model(progress)
    }

    /// A model with random weights, to be timed.
    pub fn random(config: &Config, device: &Device, progress: Progress<'_>) -> Result<Self> {
        loader::check_fit(config, device)?;
        Loader::new(config, &Random::new(config), device).model(progress)
    }

    /// Its shape and settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What its matrices take on the device.
    pub fn bytes(&self) -> usize {
        let layers = self.layers.iter().map(|layer| layer.bytes(1.0));
        self.embeddings.buffer.len()
            + self.head.as_ref().map_or(0, Linear::bytes)
            + layers.sum::<usize>()
    }

    /// What a step must read for so many `sequences` of this `length`: each weight that it needs once, and the KV cache.
    /// The experts that they need are counted as if each were as likely.
    pub fn bytes_per_step(&self, sequences: usize, length: usize) -> usize {
        let Config { mixture, heads, head_width, .. } = self.config;
        let idle = 1.0 - mixture.top_k as f64 / mixture.experts.max(1) as f64;
        let layers = self.layers.iter().map(|layer| {
            let keys = sequences * length.min(layer.kind.window.unwrap_or(length));
            layer.bytes(1.0 - idle.powf(sequences as f64)) + keys * 4 * heads[1] * head_width
        });
        self.head.as_ref().map_or(self.embeddings.buffer.len(), Linear::bytes)
            + layers.sum::<usize>()
    }
}

impl Layer {
    /// Those of its matrices, with this `share` of any experts.
    fn bytes(&self, share: f64) -> usize {
        let mlp = match &self.mlp {
            Mlp::Dense(linears) => linears.iter().map(Linear::bytes).sum(),
            Mlp::Mixture(router, experts) => {
                router.bytes()
                    + (share * experts.iter().map(Matrix::bytes).sum::<usize>() as f64) as usize
            }
        };
        self.qkv.bytes() + self.out.bytes() + mlp
    }
}
