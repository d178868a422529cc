//! A model's JSON files, read as Python reads them: with `Infinity`, `NaN` and integers of any size.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::HumanBytes;
use jiter::{Jiter, JiterError};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::input::cannot_read;

/// A few times the index of the largest mixture of experts.
const MAX_BYTES: u64 = 100_000_000;

/// A JSON object. Each value keeps its text, and so every digit.
#[derive(Default)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = read_text(path)?;
            let text = text.trim_start_matches('\u{feff}');
            Self::parse(text)
                .map_err(|error| anyhow!(error.description(&Jiter::new(text.as_bytes()))))
        };
        read().with_context(|| cannot_read(path))
    }

    fn parse(text: &str) -> Result<Self, JiterError> {
        let mut parser = Jiter::new(text.as_bytes()).with_allow_inf_nan();
        let mut values = BTreeMap::new();
        let mut next = parser.next_object()?.map(String::from);
        while let Some(key) = next {
            let start = parser.current_index();
            parser.next_skip()?;
            values.insert(key, text[start..parser.current_index()].trim().into());
            next = parser.next_key()?.map(String::from);
        }
        parser.finish()?;
        Ok(Self(values))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|text| text != "null")
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.0.get(key)?).ok()
    }

    /// A nested object, or else an empty one.
    pub fn part(&self, key: &str) -> Self {
        self.0.get(key).and_then(|text| Self::parse(text).ok()).unwrap_or_default()
    }

    /// The text of this object with `value` under `key`.
    pub fn with(&self, key: &str, value: &Value) -> String {
        let mut values = self.0.clone();
        values.insert(key.into(), format!("{value:#}").replace('\n', "\n  "));
        let lines = values.iter().map(|(key, value)| format!("  {}: {value}", json!(key)));
        format!("{{\n{}\n}}", lines.collect::<Vec<_>>().join(",\n"))
    }
}

/// Neither waits for a FIFO nor reads a huge file.
pub fn read_text(path: &Path) -> Result<String> {
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a regular file");
    let size = metadata.len();
    ensure!(size <= MAX_BYTES, "it has {}, which is far too much for its kind", HumanBytes(size));
    Ok(fs::read_to_string(path)?)
}
