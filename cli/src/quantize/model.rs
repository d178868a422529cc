//! A model's folder: its configuration and the headers of its shards.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use safetensors::Dtype;

use super::config::Config;
use crate::header::{Entry, Header};
use crate::input::{Input, cannot_read};

pub const CONFIG: &str = "config.json";
pub const INDEX: &str = "model.safetensors.index.json";
pub const QUANTIZATION: &str = "quantization_config";
const ONLY_SHARD: &str = "model.safetensors";
const ADAPTER: &str = "adapter_config.json";

pub struct Model {
    pub config: Config,
    pub has_index: bool,
    pub shards: BTreeMap<String, Header>,
}

impl Model {
    /// Reads all but the tensors' data, and refuses a model that is damaged or already quantised.
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let is_folder = fs::metadata(path).with_context(|| cannot_read(path))?.is_dir();
        ensure!(is_folder, "{shown} is a file: give the model's folder");
        ensure!(
            !path.join("snapshots").is_dir(),
            "{shown} holds a cache's revisions: give one of the folders in its snapshots"
        );
        ensure!(
            !path.join(ADAPTER).exists(),
            "{shown} holds an adapter, which transformers adds to the model: merge it with PEFT's \
             merge_and_unload, or move {ADAPTER} away to quantise the model without it"
        );
        let config = Config::read(&path.join(CONFIG))?;
        // As in transformers, a single file comes before an index that was left behind, and an
        // index only says which files to read.
        let has_index = !path.join(ONLY_SHARD).exists();
        ensure!(
            !has_index || path.join(INDEX).exists(),
            "{shown} has neither {ONLY_SHARD} nor {INDEX}: save it with save_pretrained"
        );
        let names: BTreeSet<String> = if has_index {
            let places = Config::read(&path.join(INDEX))?.get::<BTreeMap<String, _>>("weight_map");
            places.with_context(|| format!("{INDEX} has no weight_map"))?.into_values().collect()
        } else {
            [ONLY_SHARD.into()].into()
        };
        let shard = |name: String| {
            ensure!(!name.contains('/'), "{INDEX} names {name}, which is not in its own folder");
            let path = path.join(&name);
            ensure!(path.is_file(), "{}: there is no such regular file", cannot_read(&path));
            Ok((name, Input::open(&path)?.1))
        };
        let shards = names.into_iter().map(shard).collect::<Result<_>>()?;
        let model = Self { config, has_index, shards };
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
        let mut names = BTreeSet::new();
        for Entry { name, dtype, .. } in self.entries() {
            ensure!(names.insert(name), "{name} is in two shards of {shown}");
            let is_code = name.ends_with(".weight") && dtype.bitsize() <= 8;
            ensure!(
                !is_code && !name.contains(".weight_scale") && !name.ends_with(".qweight"),
                "{shown} is already quantised: it has {name}, of type {dtype}"
            );
        }
        Ok(())
    }
}
