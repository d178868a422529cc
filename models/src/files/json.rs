//! A model's JSON files, read as Python reads them: with `Infinity`, `NaN` and integers of any size.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

use anyhow::{Context, Error, Result, anyhow, ensure};
use jiter::{Jiter, JiterError};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{cannot_read, size};

/// A few times the index of the largest mixture of experts.
const MAX_BYTES: u64 = 100_000_000;

/// A JSON object. Each value keeps its text, and so every digit.
#[derive(Clone, Default)]
pub struct Json(BTreeMap<String, String>);

impl Json {
    pub fn read(path: &Path) -> Result<Self> {
        read_text(path).and_then(|text| text.parse()).with_context(|| cannot_read(path))
    }

    fn split(text: &str) -> Result<Self, JiterError> {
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

    /// A value, if it has this type.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.value(key).ok()?
    }

    /// A value that may be missing or null, and otherwise must have this type.
    pub(crate) fn value<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let text = self.0.get(key).map_or("null", String::as_str);
        serde_json::from_str(text).with_context(|| format!("{key} cannot be {text:.80}"))
    }

    pub(crate) fn need<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.value(key)?.with_context(|| format!("{key} is not given"))
    }

    /// A nested object, or else an empty one.
    pub fn part(&self, key: &str) -> Self {
        self.0.get(key).and_then(|text| Self::split(text).ok()).unwrap_or_default()
    }

    /// Those of both, with `other`'s values first.
    pub(crate) fn merged(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Its own keys, with `other`'s values first.
    pub(crate) fn updated(self, other: &Self) -> Self {
        let newer = |(key, own): (String, String)| {
            let value = other.0.get(&key).cloned().unwrap_or(own);
            (key, value)
        };
        Self(self.0.into_iter().map(newer).collect())
    }

    /// The text of this object with `value` under `key`.
    pub fn with(&self, key: &str, value: &Value) -> String {
        let text = format!("{value:#}").replace('\n', "\n  ");
        self.clone().merged(Self([(key.into(), text)].into())).to_string()
    }
}

impl FromStr for Json {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        Self::split(text).map_err(|error| anyhow!(error.description(&Jiter::new(text.as_bytes()))))
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|(key, value)| format!("  {}: {value}", json!(key)));
        write!(f, "{{\n{}\n}}", Vec::from_iter(lines).join(",\n"))
    }
}

/// Neither waits for a FIFO nor reads a huge file. It drops a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a regular file");
    let bytes = metadata.len();
    ensure!(
        bytes <= MAX_BYTES,
        "it has {}, which is far too much for its kind",
        size(bytes as f64)
    );
    Ok(fs::read_to_string(path)?.trim_start_matches('\u{feff}').into())
}
