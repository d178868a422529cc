//! Which of a folder's other files are copied, and who may read what is written.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ferrotile_models::files::{CONFIG, INDEX, cannot_read, read_text};
use wildmatch::WildMatch;

use super::model::Model;
use crate::console;
use crate::output::cannot_write;

/// What loaders and model cards need, in the model's folder or one of its `FOLDERS`.
const NEEDED: &str = "README* LICEN?E* NOTICE* USE_POLICY* COPYING* modelcard.json \
    config.json generation_config.json *processor_config.json *tokenizer_config.json *.jinja \
    chat_template.json tokenizer.json tokenizer.model* special_tokens_map.json added_tokens.json \
    vocab.* vocab-???.json *_vocab.json merges.txt normalizer.json tekken.json *tiktoken* *.spm \
    sentencepiece*.model spiece.model spm*.model bpe.codes dict.txt byte_maps.json emoji.json \
    prophetnet.tokenizer word_pronunciation.json word_shape.json \
    modules.json sentence_*_config.json config_sentence_transformers.json model.safetensors";

/// Those of chat templates, of a processor's tokenizers, and of sentence-transformers' modules.
const FOLDERS: &str = "*templates *_tokenizer ?_Pooling ?_Dense ?_Normalize ?_LayerNorm";

/// The model's folder, and the one that is being filled from it.
pub struct Folders<'a> {
    pub from: &'a Path,
    pub to: &'a Path,
}

impl Folders<'_> {
    /// Makes a file that nobody can read who cannot read the model's file of that name.
    pub fn create(&self, name: impl AsRef<Path>) -> Result<File> {
        let (from, to) = (self.from.join(&name), self.to.join(&name));
        let mode = |path: &Path| fs::metadata(path).map(|it| it.mode());
        let create = || {
            // An OUT_DIR that exists may be open to those whom the model's folder keeps out.
            let admitted = (mode(self.from)? & 0o111) * 6;
            File::options().write(true).create_new(true).mode(mode(&from)? & admitted).open(&to)
        };
        create().with_context(|| cannot_write(&to))
    }

    /// Copies the contents of the tokenizer's files and their like, and lists the rest.
    pub fn copy_others(&self, model: &Model) -> Result<()> {
        let mut rest = self.list(Path::new(""))?;
        let mut code = self.remote_code(&rest);
        let written = [CONFIG, INDEX].into_iter().chain(model.shards.keys().map(String::as_str));
        for name in written {
            rest.remove(Path::new(name));
        }
        while let Some(name) = rest.pop_first() {
            let (from, to) = (self.from.join(&name), self.to.join(&name));
            let cannot_copy = || format!("cannot copy {}", from.display());
            let own = name.file_name().unwrap_or_default().to_string_lossy();
            let is_among = |names: &str| {
                names.split(' ').any(|it| WildMatch::new_case_insensitive(it).matches(&own))
            };
            if from.is_file() && (is_among(NEEDED) || code.remove(&name)) {
                let mut source = File::open(&from).with_context(cannot_copy)?;
                io::copy(&mut source, &mut self.create(&name)?).with_context(cannot_copy)?;
            } else if from.is_dir() && name.iter().count() == 1 && is_among(FOLDERS) {
                let mode = folder_mode(&from)?;
                DirBuilder::new().mode(mode).create(to).with_context(cannot_copy)?;
                rest.extend(self.list(&name)?);
            } else {
                console::note(format_args!("{} is not copied", name.display()));
            }
        }
        Ok(())
    }

    /// What one of the model's folders holds, but for hidden files.
    fn list(&self, folder: &Path) -> Result<BTreeSet<PathBuf>> {
        let path = self.from.join(folder);
        let list = || -> io::Result<Vec<_>> {
            fs::read_dir(&path)?.map(|entry| Ok(entry?.file_name())).collect()
        };
        let names = list().with_context(|| cannot_read(&path))?.into_iter();
        let shown = names.filter(|name| !name.as_encoded_bytes().starts_with(b"."));
        Ok(shown.map(|name| folder.join(name)).collect())
    }

    /// The Python files that an `auto_map` names, and those that they import.
    fn remote_code(&self, names: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        let read = |name: &Path| read_text(&self.from.join(name)).unwrap_or_default();
        let configs = names.iter().filter(|name| name.to_string_lossy().ends_with(CONFIG));
        let mut texts: Vec<_> = configs.map(|name| read(name)).collect();
        texts.retain(|text| text.contains("\"auto_map\""));
        let mut code = BTreeSet::new();
        while let Some(text) = texts.pop() {
            for name in names {
                let Some(module) = name.to_str().and_then(|it| it.strip_suffix(".py")) else {
                    continue;
                };
                let uses = [format!("\"{module}."), format!("from .{module} import")];
                if uses.iter().any(|it| text.contains(it)) && code.insert(name.clone()) {
                    texts.push(read(name));
                }
            }
        }
        code
    }
}

/// The permissions for a copy of `folder`, which its owner must be able to fill.
pub fn folder_mode(folder: &Path) -> Result<u32> {
    Ok(fs::metadata(folder).with_context(|| cannot_read(folder))?.mode() & 0o777 | 0o700)
}
