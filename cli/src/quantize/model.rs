//! A model's folder: its configuration, the headers of its shards, and its other files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::console;
use crate::header::{Entry, Header};
use crate::input::{Input, cannot_read};

pub const CONFIG: &str = "config.json";
pub const INDEX: &str = "model.safetensors.index.json";
const ONLY_SHARD: &str = "model.safetensors";

/// Parts of the names of files that hold weights, or are their index. A loader might take such a copy.
const WEIGHTS: [&str; 13] = [
    "safetensors",
    "bin",
    "pt",
    "pth",
    "ckpt",
    "gguf",
    "h5",
    "msgpack",
    "onnx",
    "onnx_data",
    "ot",
    "tflite",
    "mlpackage",
];

pub struct Model {
    path: PathBuf,
    /// Each value keeps its text, and so every digit.
    pub config: BTreeMap<String, Box<RawValue>>,
    pub has_index: bool,
    pub shards: BTreeMap<String, Header>,
    /// The files to copy, from `path` on.
    others: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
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
        let config = read_json(&path.join(CONFIG))?;
        // As in transformers, a single file comes before an index that was left behind.
        let has_index = !path.join(ONLY_SHARD).exists();
        let index = if has_index {
            ensure!(
                path.join(INDEX).exists(),
                "{shown} has neither {ONLY_SHARD} nor {INDEX}: save it with save_pretrained"
            );
            read_json(&path.join(INDEX))?
        } else {
            Index { weight_map: BTreeMap::new() }
        };
        let names = index.weight_map.values().map(String::as_str);
        let names: BTreeSet<_> = names.chain((!has_index).then_some(ONLY_SHARD)).collect();
        let shard = |name: &str| {
            ensure!(!name.contains('/'), "{INDEX} names {name}, which is not in its own folder");
            Ok((name.to_owned(), Input::open(&path.join(name))?.1))
        };
        let shards = names.into_iter().map(shard).collect::<Result<_>>()?;
        let mut model = Self { path: path.into(), config, has_index, shards, others: Vec::new() };
        model.check(&index)?;
        model.list(Path::new("")).with_context(|| cannot_read(path))?;
        Ok(model)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.shards.values().flat_map(|header| &header.entries)
    }

    /// A value of the configuration, or null.
    pub fn setting(&self, key: &str) -> Value {
        self.config.get(key).and_then(|raw| raw.get().parse().ok()).unwrap_or_default()
    }

    fn check(&self, index: &Index) -> Result<()> {
        let (shown, key) = (self.path.display(), "quantization_config");
        ensure!(
            self.setting(key).is_null() && self.setting("text_config")[key].is_null(),
            "{shown} is already quantised: its {CONFIG} has a {key}"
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
        if let Some((name, shard)) = index.weight_map.iter().find(|(name, _)| !names.contains(name))
        {
            bail!("{INDEX} puts {name} in {shard}, which does not have it");
        }
        Ok(())
    }

    /// Finds the other files in `folder`, and in the top one's own folders.
    fn list(&mut self, folder: &Path) -> io::Result<()> {
        for entry in fs::read_dir(self.path.join(folder))? {
            let name = entry?.file_name();
            let (path, text) = (folder.join(&name), name.to_string_lossy());
            let is_top = folder.as_os_str().is_empty();
            let is_written = [CONFIG, INDEX].contains(&&*text) || self.shards.contains_key(&*text);
            if text.starts_with('.') || is_top && is_written {
                continue;
            }
            let is_folder = self.path.join(&path).is_dir();
            if text.split('.').skip(1).any(|part| WEIGHTS.contains(&part)) || is_folder && !is_top {
                console::note(format_args!("{} is not copied", path.display()));
            } else if is_folder {
                self.list(&path)?;
            } else {
                self.others.push(path);
            }
        }
        Ok(())
    }

    /// Copies the contents of the tokenizer's files and their like, and never a link.
    pub fn copy_other_files(&self, to: &Path) -> Result<()> {
        self.others.iter().try_for_each(|name| {
            let (from, copy) = (self.path.join(name), to.join(name));
            // Not `create_dir_all`, which would make `to` again after a signal removed it.
            let folder = copy.parent().filter(|folder| *folder != to && !folder.exists());
            folder
                .map_or(Ok(()), fs::create_dir)
                .and_then(|()| io::copy(&mut File::open(&from)?, &mut File::create_new(&copy)?))
                .map(drop)
                .with_context(|| format!("cannot copy {}", from.display()))
        })
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || {
        let text = fs::read_to_string(path)?;
        anyhow::Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)
    };
    read().with_context(|| cannot_read(path))
}
