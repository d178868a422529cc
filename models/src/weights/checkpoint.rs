//! Weights from safetensors files.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};
use ferrotile::DataType::{Bf16, F16, F32};
use ferrotile::checkpoint::{Layout, Part};
use ferrotile::{Cast, DataType, Device, DeviceId, Quantized, Tensor, TensorDesc, TensorMut};
use rayon::prelude::*;

use super::Source;
use crate::files::{Entry, cannot_read};
use crate::{Config, Folder};

const EMBEDDINGS: &str = "embed_tokens.weight";

/// The ends of the names of tensors that change nothing here: an old table, and scales for an 8-bit KV cache.
const UNUSED: [&str; 5] =
    ["rotary_emb.inv_freq", ".q_scale", ".k_scale", ".v_scale", ".prob_scale"];

/// The bytes that one thread reads at once.
const PIECE: usize = 4 << 20;

pub(super) struct Checkpoint {
    tensors: BTreeMap<String, Stored>,
    prefix: String,
    head: Option<String>,
    layout: Option<Layout>,
}

struct Stored {
    path: PathBuf,
    entry: Entry,
    is_read: AtomicBool,
}

impl Stored {
    fn dtype(&self) -> Result<DataType> {
        let Entry { name, dtype, .. } = &self.entry;
        dtype
            .to_string()
            .parse()
            .ok()
            .with_context(|| format!("{name} has type {dtype}, which is not implemented"))
    }

    fn read(&self) -> Result<Vec<u8>> {
        self.is_read.store(true, Ordering::Relaxed);
        let mut bytes = vec![0; self.entry.bytes() as usize];
        let read = File::open(&self.path).and_then(|file| {
            let pieces = bytes.par_chunks_mut(PIECE).enumerate();
            pieces.try_for_each(|(at, piece)| {
                file.read_exact_at(piece, self.entry.position + (at * PIECE) as u64)
            })
        });
        read.map(|()| bytes).with_context(|| cannot_read(&self.path))
    }
}

impl Checkpoint {
    pub fn open(folder: &Folder, config: &Config) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for (shard, header) in folder.shards()? {
            let stored =
                |entry| Stored { path: folder.path().join(&shard), entry, is_read: false.into() };
            tensors.extend(
                header.entries.into_iter().map(|entry| (entry.name.clone(), stored(entry))),
            );
        }
        let prefix = tensors.keys().find_map(|name| name.strip_suffix(EMBEDDINGS));
        let prefix = prefix.with_context(|| format!("the checkpoint has no {EMBEDDINGS}"))?.into();
        let head = tensors
            .keys()
            .find_map(|name| Some(format!("{}lm_head", name.split_once("lm_head.")?.0)));
        Ok(Self { tensors, prefix, head, layout: config.layout })
    }

    /// The tensors whose names have this `start`, with the rest of those.
    fn within(&self, start: String) -> impl Iterator<Item = (&str, &Stored)> {
        let later = self.tensors.range(start.clone()..);
        later.map_while(move |(name, stored)| Some((name.strip_prefix(&start)?, stored)))
    }
}

impl Source for Checkpoint {
    fn prefix(&self) -> &str {
        &self.prefix
    }

    fn head(&self) -> Option<&str> {
        self.head.as_deref()
    }

    fn dtype(&self) -> DataType {
        self.tensors[&format!("{}{EMBEDDINGS}", self.prefix)].dtype().unwrap_or(Bf16)
    }

    fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name) || self.within(format!("{name}.")).next().is_some()
    }

    fn floats(&self, name: &str, dims: &[usize], dtype: DataType) -> Result<Vec<u8>> {
        let stored =
            self.tensors.get(name).with_context(|| format!("the checkpoint has no {name}"))?;
        let (own, shape) = (stored.dtype()?, &stored.entry.shape);
        ensure!(
            matches!(own, F32 | F16 | Bf16),
            "{name} is {own}, but is not quantised as a quantization_config describes"
        );
        ensure!(shape == dims, "{name} has shape {shape:?}, but the configuration needs {dims:?}");
        let bytes = stored.read()?;
        if own == dtype {
            return Ok(bytes);
        }
        let mut narrow = vec![0; 2 * stored.entry.elements()];
        let from = Tensor::from_slice_as(&bytes, TensorDesc::packed(own, dims)?)?;
        let to = TensorMut::from_slice_as(&mut narrow, TensorDesc::packed(dtype, dims)?)?;
        Cast::new(from, to).saturate(false).run(&Device::open(DeviceId::Cpu)?)?;
        Ok(narrow)
    }

    fn quantized(&self, layer: &str, _: [usize; 3]) -> Result<Option<Quantized>> {
        let Some(layout) = self.layout else { return Ok(None) };
        let start = format!("{layer}{}", layout.separator());
        let codes = self.tensors.get(&format!("{start}{}", layout.parts()[0]));
        if matches!(codes.map(Stored::dtype).transpose()?, None | Some(F32 | F16 | Bf16)) {
            return Ok(None);
        }
        let mut parts = Vec::new();
        for (name, stored) in self.within(start).filter(|it| it.0 != "bias") {
            let (dtype, dims) = (stored.dtype()?, stored.entry.shape.clone());
            parts.push(Part { name, dtype, dims, bytes: stored.read()?.into() });
        }
        layout.read(&parts).map(Some).with_context(|| format!("cannot read {layer}"))
    }

    fn finish(&self, module: &str) -> Result<()> {
        for (name, stored) in self.within(format!("{module}.")) {
            if !stored.is_read.load(Ordering::Relaxed)
                && !UNUSED.iter().any(|end| name.ends_with(end))
            {
                bail!("the checkpoint has {module}.{name}, which its family has no use for");
            }
        }
        Ok(())
    }
}
