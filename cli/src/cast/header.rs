//! The headers of the checkpoints that a cast reads and writes, without their data.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use ferrotile::DataType;
use ferrotile_suite::file::{data_type, stored_type};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::{Map, json};

/// The limit that safetensors itself sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// One tensor of the input.
pub struct Entry {
    pub name: String,
    pub info: TensorInfo,
    /// Where its data starts in the file.
    pub position: u64,
    pub elements: usize,
    /// Its type, unless it is to be copied as it is.
    pub cast_from: Option<DataType>,
}

impl Entry {
    pub fn bytes(&self) -> u64 {
        (self.info.data_offsets.1 - self.info.data_offsets.0) as u64
    }
}

/// What a checkpoint holds.
pub struct Header {
    /// In the order of their data.
    pub entries: Vec<Entry>,
    metadata: Option<BTreeMap<String, String>>,
}

impl Header {
    /// Reads and checks the header. With `floats_only`, other tensors are to be copied.
    pub fn read(file: &mut File, floats_only: bool) -> Result<Self> {
        let (metadata, data_start) = read_metadata(file)?;
        let entry = |name: String| {
            let info = metadata.info(&name).context("a tensor has no description")?.clone();
            let cast_from = match data_type(&name, info.dtype) {
                known if floats_only => {
                    known.ok().filter(|&dtype| !dtype.is_integral() && dtype != DataType::Boolean)
                }
                Ok(dtype) => Some(dtype),
                Err(error) => bail!("{error}; --floats-only copies such tensors as they are"),
            };
            let position = data_start + info.data_offsets.0 as u64;
            Ok(Entry { name, position, elements: info.shape.iter().product(), info, cast_from })
        };
        Ok(Self {
            entries: metadata.offset_keys().into_iter().map(entry).collect::<Result<_>>()?,
            metadata: metadata.metadata().clone().map(BTreeMap::from_iter),
        })
    }

    /// Puts the entries in the order in which they are to be written, and returns all that comes
    /// before them in the output. The same input always gives the same bytes.
    pub fn lay_out(&mut self, to: DataType) -> Result<Vec<u8>> {
        let stored = stored_type(to)?;
        let result = |entry: &Entry| entry.cast_from.map_or(entry.info.dtype, |_| stored);
        // Widest first, so that every tensor is aligned.
        self.entries.sort_by_key(|entry| Reverse(result(entry).bitsize()));

        let mut header = Map::new();
        if let Some(metadata) = &self.metadata {
            header.insert("__metadata__".into(), json!(metadata));
        }
        let mut end = 0usize;
        for entry in &self.entries {
            let (start, dtype) = (end, result(entry));
            end = start.checked_add(size(entry, dtype)?).context("the output is too large")?;
            let info =
                TensorInfo { dtype, shape: entry.info.shape.clone(), data_offsets: (start, end) };
            header.insert(entry.name.clone(), json!(info));
        }
        let mut text = serde_json::to_vec(&header)?;
        text.resize(text.len().next_multiple_of(8), b' ');
        ensure!(
            text.len() as u64 <= MAX_HEADER_BYTES,
            "safetensors cannot store a header of more than {MAX_HEADER_BYTES} bytes"
        );
        Ok([&(text.len() as u64).to_le_bytes(), &text[..]].concat())
    }
}

fn size(entry: &Entry, dtype: Dtype) -> Result<usize> {
    let Entry { name, elements, .. } = entry;
    let bits =
        elements.checked_mul(dtype.bitsize()).with_context(|| format!("{name} is too large"))?;
    ensure!(
        bits.is_multiple_of(8),
        "{name} has shape {:?}, and safetensors cannot store an odd number of 4-bit elements",
        entry.info.shape
    );
    Ok(bits / 8)
}

/// The header, and where the data starts.
fn read_metadata(file: &mut File) -> Result<(Metadata, u64)> {
    let mut read = |bytes: u64| {
        let mut read = Vec::new();
        file.take(bytes).read_to_end(&mut read)?;
        ensure!(
            read.len() as u64 == bytes,
            "it ends inside its header: it is truncated, or is not a safetensors file"
        );
        Ok(read)
    };
    let length = u64::from_le_bytes(read(8)?[..].try_into()?);
    ensure!(length <= MAX_HEADER_BYTES, "it is not a safetensors file: its header is too long");
    let metadata: Metadata =
        serde_json::from_slice(&read(length)?).context("it is not a valid safetensors file")?;

    let data_start = 8 + length;
    let expected = data_start.checked_add(metadata.data_len() as u64).context("it is too large")?;
    let actual = file.metadata()?;
    ensure!(
        !actual.is_file() || actual.len() == expected,
        "it has {} bytes, but its header says {expected}: it is truncated or damaged",
        actual.len()
    );
    Ok((metadata, data_start))
}
