//! A model's files. The `ferrotile` command shares what is public here, and only [`Folder`] is stable.

mod header;
mod hub;
mod json;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};

pub use self::header::{Entry, Header, require_length};
use self::hub::Hub;
pub use self::json::{Json, read_text};

pub const CONFIG: &str = "config.json";
pub const INDEX: &str = "model.safetensors.index.json";
pub const ONLY_SHARD: &str = "model.safetensors";
pub const QUANTIZATION: &str = "quantization_config";
const ADAPTER: &str = "adapter_config.json";

/// A model as transformers saves it, on the disk or on Hugging Face.
pub struct Folder {
    name: String,
    path: PathBuf,
    hub: Option<Hub>,
}

impl Folder {
    /// A folder, or else a model of that name on Hugging Face, whose files are downloaded as they are needed.
    ///
    /// It shares the cache and the token of Hugging Face's own library, and heeds `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN`,
    /// `HF_ENDPOINT` and `HF_HUB_OFFLINE`. A model that is in the cache is not updated.
    pub fn find(name: impl AsRef<Path>) -> Result<Self> {
        let Some(name) = hub::name_of(name.as_ref()) else { return Self::local(name) };
        let hub = Hub::open(name)?;
        Self { name: name.into(), path: hub.folder(), hub: Some(hub) }.checked()
    }

    /// A folder on the disk. Nothing is downloaded.
    pub fn local(path: impl AsRef<Path>) -> Result<Self> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        let is_folder = fs::metadata(path).with_context(|| cannot_read(path))?.is_dir();
        ensure!(is_folder, "{name} is a file: give the model's folder");
        ensure!(
            !path.join("snapshots").is_dir(),
            "{name} holds a cache's revisions: give one of the folders in its snapshots"
        );
        Self { name, path: path.into(), hub: None }.checked()
    }

    fn checked(self) -> Result<Self> {
        ensure!(
            self.file(ADAPTER)?.is_none(),
            "{self} holds an adapter, which transformers adds to the model: merge it with PEFT's \
             merge_and_unload, or move {ADAPTER} away to take the model without it"
        );
        Ok(self)
    }

    /// Where one of its files is, if it has that.
    pub(crate) fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let path = self.path.join(name);
        let exists = path.exists() || self.hub.as_ref().map_or(Ok(false), |hub| hub.fetch(name))?;
        Ok(exists.then_some(path))
    }

    pub(crate) fn json(&self, name: &str) -> Result<Option<Json>> {
        self.file(name)?.map(|path| Json::read(&path)).transpose()
    }

    #[doc(hidden)]
    pub fn config(&self) -> Result<Json> {
        Json::read(&self.file(CONFIG)?.unwrap_or_else(|| self.path.join(CONFIG)))
    }

    /// The header of each file of weights, by that file's name.
    #[doc(hidden)]
    pub fn shards(&self) -> Result<BTreeMap<String, Header>> {
        // As in transformers, a single file comes before an index that was left behind, and an
        // index only says which files to read.
        let names: BTreeSet<String> = if self.file(ONLY_SHARD)?.is_some() {
            [ONLY_SHARD.into()].into()
        } else {
            let index = self.json(INDEX)?.with_context(|| {
                format!("{self} has neither {ONLY_SHARD} nor {INDEX}: save it with save_pretrained")
            })?;
            let places = index.get::<BTreeMap<String, _>>("weight_map");
            places.with_context(|| format!("{INDEX} has no weight_map"))?.into_values().collect()
        };
        let shard = |name: String| {
            ensure!(!name.contains('/'), "{INDEX} names {name}, which is not in its own folder");
            let path = self.file(&name)?.unwrap_or_else(|| self.path.join(&name));
            ensure!(path.is_file(), "{}: there is no such regular file", cannot_read(&path));
            Ok((name, Header::of_file(&path).with_context(|| cannot_read(&path))?))
        };
        let shards: BTreeMap<_, _> = names.into_iter().map(shard).collect::<Result<_>>()?;
        let mut seen = BTreeSet::new();
        for Entry { name, .. } in shards.values().flat_map(|header| &header.entries) {
            ensure!(seen.insert(name), "{name} is in two shards of {self}");
        }
        Ok(shards)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// So many `bytes`, for people.
pub(crate) fn size(bytes: f64) -> String {
    indicatif::HumanBytes(bytes as u64).to_string()
}
