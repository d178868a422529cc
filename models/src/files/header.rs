//! The header of a safetensors file, read and written apart from the data.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::{Map, json};

/// The limit that safetensors itself sets.
const MAX_BYTES: u64 = 100_000_000;

const EXPECTED: &str = "The input must be one .safetensors file.";

/// How other files start, and what to do with each.
const OTHER_FORMATS: [(&[u8], &str); 6] = [
    (b"\x93NUMPY", "a NumPy array: convert it with safetensors.numpy.save_file"),
    (b"PK\x03\x04", "a zip, as .pt and .npz files are: convert it with safetensors' save_file"),
    (b"\x80", "a pickle, as older .pt files are: convert it with safetensors.torch.save_file"),
    (b"GGUF", "GGUF: use the safetensors checkpoint that it was made from"),
    (b"{", "JSON: if it is a checkpoint's index, give each shard that it names in turn"),
    (b"version ", "a Git LFS pointer: fetch the file itself with `git lfs pull`"),
];

/// One tensor of a file.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// Where its data starts in the file.
    pub position: u64,
}

impl Entry {
    /// A tensor that [`Header::lay_out`] is yet to place.
    pub fn new(name: &str, dtype: Dtype, shape: &[usize]) -> Self {
        Self { name: name.into(), dtype, shape: shape.into(), position: 0 }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of so many of its elements.
    pub fn bytes_of(&self, elements: usize) -> u64 {
        (elements * self.dtype.bitsize() / 8) as u64
    }

    pub fn bytes(&self) -> u64 {
        self.bytes_of(self.elements())
    }
}

/// What a file holds.
pub struct Header {
    pub entries: Vec<Entry>,
    pub metadata: Option<BTreeMap<String, String>>,
}

impl Header {
    /// Reads and checks a header, and gives its size. The entries are in the order of their data.
    pub fn read(file: &mut impl Read) -> Result<(Self, u64)> {
        let mut read = |bytes: u64| {
            let mut read = Vec::new();
            file.take(bytes).read_to_end(&mut read)?;
            ensure!(
                read.len() as u64 == bytes,
                "it ends inside its header: it is truncated, or is not a safetensors file\n\
                 {EXPECTED}"
            );
            Ok(read)
        };
        let start = read(8)?;
        let length = u64::from_le_bytes(start[..].try_into()?);
        // Only now, since a valid length may start with the same bytes as another format.
        if length > MAX_BYTES {
            let format = OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic));
            let hint =
                format.map_or(String::new(), |(_, hint)| format!(" This looks like {hint}."));
            bail!("it is not a valid safetensors file: its header is too long\n{EXPECTED}{hint}");
        }
        let metadata: Metadata = match serde_json::from_slice(&read(length)?) {
            Ok(metadata) => metadata,
            Err(error) => bail!("it is not a valid safetensors file: {error}\n{EXPECTED}"),
        };
        let size = 8 + length;
        ensure!(size.checked_add(metadata.data_len() as u64).is_some(), "it is too large");
        let entry = |name: String| {
            let info = metadata.info(&name).context("a tensor has no description")?;
            let position = size + info.data_offsets.0 as u64;
            Ok(Entry { name, dtype: info.dtype, shape: info.shape.clone(), position })
        };
        let entries = metadata.offset_keys().into_iter().map(entry).collect::<Result<_>>()?;
        Ok((Self { entries, metadata: metadata.metadata().clone().map(BTreeMap::from_iter) }, size))
    }

    /// That of a whole, regular file.
    pub(super) fn of_file(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        let (header, size) = Self::read(&mut file)?;
        require_length(size + header.data_bytes(), file.metadata()?.len())?;
        Ok(header)
    }

    pub fn data_bytes(&self) -> u64 {
        self.entries.iter().map(Entry::bytes).sum()
    }

    /// The tensors with these `names`, if there is no other for `reader` to miss.
    pub fn only<const N: usize>(
        &self,
        names: [&str; N],
        reader: &str,
    ) -> Result<[Option<&Entry>; N]> {
        if let Some(other) = self.entries.iter().find(|entry| !names.contains(&&*entry.name)) {
            bail!("unknown tensor {:?}: {reader} reads {}", other.name, names.join(", "));
        }
        Ok(names.map(|name| self.entries.iter().find(|entry| entry.name == name)))
    }

    /// Gives each entry its position, and returns all that comes before the data. The same entries
    /// always give the same bytes.
    pub fn lay_out(&mut self) -> Result<Vec<u8>> {
        let mut header = Map::new();
        if let Some(metadata) = &self.metadata {
            header.insert("__metadata__".into(), json!(metadata));
        }
        // Widest first, so that every tensor is aligned.
        let mut entries: Vec<_> = self.entries.iter_mut().collect();
        entries.sort_by_key(|entry| Reverse(entry.dtype.bitsize()));
        let mut end = 0usize;
        for entry in &mut entries {
            let start = end;
            end = start.saturating_add(stored_size(entry)?);
            let (dtype, shape) = (entry.dtype, entry.shape.clone());
            let info = TensorInfo { dtype, shape, data_offsets: (start, end) };
            header.insert(entry.name.clone(), json!(info));
            entry.position = start as u64;
        }
        ensure!(isize::try_from(end).is_ok(), "the output is too large");
        let mut text = serde_json::to_vec(&header)?;
        text.resize(text.len().next_multiple_of(8), b' ');
        let length = text.len() as u64;
        ensure!(
            length <= MAX_BYTES,
            "safetensors cannot store a header of more than {MAX_BYTES} bytes"
        );
        for entry in entries {
            entry.position += 8 + length;
        }
        Ok([&length.to_le_bytes(), &text[..]].concat())
    }
}

/// Fails unless a file has the length that its header gives it.
pub fn require_length(stated: u64, actual: u64) -> Result<()> {
    let found = if actual < stated { format!("only {actual}") } else { "more".into() };
    ensure!(
        actual == stated,
        "its header says {stated} bytes, but it has {found}: it is truncated or damaged"
    );
    Ok(())
}

fn stored_size(entry: &Entry) -> Result<usize> {
    let Entry { name, dtype, shape, .. } = entry;
    let bits = entry.elements().checked_mul(dtype.bitsize());
    let bits = bits.with_context(|| format!("{name} is too large"))?;
    ensure!(
        bits.is_multiple_of(8),
        "{name} has shape {shape:?}, and safetensors cannot store an odd number of 4-bit elements"
    );
    Ok(bits / 8)
}
