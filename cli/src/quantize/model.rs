//! A model's folder: its configuration and the headers of its shards.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use ferrotile_models::files::{CONFIG, Entry, Folder, Header, Json, ONLY_SHARD, QUANTIZATION};
use safetensors::Dtype;

pub struct Model {
    pub config: Json,
    pub has_index: bool,
    pub shards: BTreeMap<String, Header>,
}

impl Model {
    /// Reads all but the tensors' data, and refuses a model that is damaged or already quantised.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Folder::local(path)?;
        let (config, shards) = (folder.config()?, folder.shards()?);
        let model = Self { config, has_index: !shards.contains_key(ONLY_SHARD), shards };
        model.check(path)?;
        Ok(model)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.shards.values().flat_map(|header| &header.entries)
    }

    /// The type that transformers gives the model, by PyTorch's name.
    pub fn float(&self) -> String {
        let other = || {
            self.entries().find_map(|entry| match entry.dtype {
                Dtype::F16 => Some("float16"),
                Dtype::F32 => Some("float32"),
                _ => None,
            })
        };
        let stated = ["dtype", "torch_dtype"].into_iter().find_map(|key| self.config.get(key));
        stated.unwrap_or_else(|| other().unwrap_or("bfloat16").into())
    }

    fn check(&self, path: &Path) -> Result<()> {
        let (shown, text) = (path.display(), self.config.part("text_config"));
        ensure!(
            !self.config.has(QUANTIZATION) && !text.has(QUANTIZATION),
            "{shown} is already quantised: its {CONFIG} has a {QUANTIZATION}"
        );
        for Entry { name, dtype, .. } in self.entries() {
            let is_code = name.ends_with(".weight") && dtype.bitsize() <= 8;
            ensure!(
                !is_code && !name.contains(".weight_scale") && !name.ends_with(".qweight"),
                "{shown} is already quantised: it has {name}, of type {dtype}"
            );
        }
        Ok(())
    }
}
