//! Rewrites one shard, in pieces that the threads read, quantise and write on their own.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use ferrotile::checkpoint::Layout;
use ferrotile::{Cast, Device, DeviceId, Quantized, Tensor, TensorDesc, TensorMut};
use ferrotile_models::files::{Entry, Header, cannot_read};
use ferrotile_suite::file;
use indicatif::ProgressBar;
use rayon::prelude::*;

use super::files::Folders;
use super::layers::Layers;
use super::stacks::{Weight, layer_of, sides};
use crate::input::data_type;
use crate::output::cannot_write;

/// The elements of a piece, unless a band of blocks has more. It stays in a core's cache.
const PIECE: usize = 1 << 17;

/// The rows in a piece of a weight that is stored by columns, each of which takes a read.
const TRANSPOSED_ROWS: usize = 1024;

/// The error is measured on one piece in so many, since that takes longer than quantising.
const SAMPLED: usize = 8;

pub struct Shard {
    layout: Layout,
    /// Each tensor, and which of `header`'s entries take its place: a copy, or the layout's parts.
    tensors: Vec<(Weight, Range<usize>)>,
    header: Header,
    preamble: Vec<u8>,
}

/// A shard and its new copy, each with its path.
struct Files<'a> {
    input: (File, &'a Path),
    output: (File, &'a Path),
    progress: &'a ProgressBar,
}

impl Shard {
    pub fn lay_out(source: &Header, layers: &Layers) -> Result<Self> {
        let mut header = Header { entries: Vec::new(), metadata: source.metadata.clone() };
        let (layout, mut tensors) = (layers.layout, Vec::new());
        for entry in &source.entries {
            let weights = layers.weights(entry);
            if weights.is_empty() {
                tensors.push((entry.into(), header.entries.len()..header.entries.len() + 1));
                header.entries.push(entry.clone());
            }
            for weight in weights {
                let (first, source) = (header.entries.len(), &weight.entry);
                for part in layout.describe(sides(source), data_type(source)?) {
                    let name = format!("{}{}{}", layer_of(source), layout.separator(), part.name);
                    header.entries.push(Entry::new(
                        &name,
                        file::stored_type(part.dtype)?,
                        &part.dims,
                    ));
                }
                tensors.push((weight, first..header.entries.len()));
            }
        }
        let preamble = header.lay_out()?;
        Ok(Self { layout, tensors, header, preamble })
    }

    pub fn targets(&self) -> &[Entry] {
        &self.header.entries
    }

    /// Gives each quantised weight, with the root mean square of its error over its own.
    pub fn write(
        &self,
        folders: &Folders<'_>,
        name: &str,
        progress: &ProgressBar,
    ) -> Result<Vec<(Entry, f64)>> {
        let (from, to) = (&*folders.from.join(name), &*folders.to.join(name));
        let input = File::open(from).with_context(|| cannot_read(from))?;
        let files = Files { input: (input, from), output: (folders.create(name)?, to), progress };
        files.write(&self.preamble, 0)?;

        let pieces = self.tensors.iter().enumerate().flat_map(
            |(at, (Weight { entry: source, pitch }, targets))| {
                // A copy goes by elements, and a weight by the rows of each matrix.
                let ([count, len], step) = if targets.len() == 1 {
                    ([1, source.elements()], 4 * PIECE)
                } else {
                    let [count, n, k] = sides(source);
                    let rows = PIECE.div_ceil(k).next_multiple_of(self.layout.block()[0]);
                    ([count, n], if pitch.is_some() { TRANSPOSED_ROWS } else { rows })
                };
                let ranges = (0..len).step_by(step).map(move |first| first..len.min(first + step));
                let pieces =
                    (0..count).flat_map(move |matrix| ranges.clone().map(move |it| (matrix, it)));
                pieces
                    .enumerate()
                    .map(move |(index, piece)| (at, piece, index.is_multiple_of(SAMPLED)))
            },
        );
        let sums = Mutex::new(vec![[0.0; 2]; self.tensors.len()]);
        pieces.par_bridge().try_for_each_init(
            Vec::new,
            |bytes, (at, (matrix, range), measures)| {
                let (weight @ Weight { entry: source, .. }, targets) = &self.tensors[at];
                let targets = &self.header.entries[targets.clone()];
                if let [copy] = targets {
                    let start = source.bytes_of(range.start);
                    bytes.resize(source.bytes_of(range.len()) as usize, 0);
                    files.read(bytes, source.position + start)?;
                    return files.write(bytes, copy.position + start);
                }
                let first = matrix * sides(source)[1] + range.start;
                let weight = files.rows(weight, matrix, range, bytes)?;
                let quantized = (self.layout.quantize(weight.clone()))
                    .with_context(|| format!("cannot quantise {}", source.name))?;
                self.store(&files, (source, targets), first, &quantized)?;
                if measures {
                    let [lost, all] = squares(weight, &quantized)?;
                    let sum = &mut sums.lock().expect("no thread panics")[at];
                    *sum = [sum[0] + lost, sum[1] + all];
                }
                Ok(())
            },
        )?;
        let tensors = self.tensors.iter().zip(sums.into_inner()?);
        let quantised = tensors.filter(|((_, targets), _)| targets.len() > 1);
        Ok(quantised
            .map(|((source, _), [lost, all])| {
                (source.entry.clone(), (lost / all.max(f64::MIN_POSITIVE)).sqrt())
            })
            .collect())
    }

    /// Writes the rows of `source` from the `first` of all its matrices'.
    fn store(
        &self,
        files: &Files<'_>,
        (source, targets): (&Entry, &[Entry]),
        first: usize,
        rows: &Quantized,
    ) -> Result<()> {
        let (shape, float) = (sides(source), data_type(source)?);
        let parts =
            self.layout.write(rows, float)?.into_iter().zip(self.layout.describe(shape, float));
        for ((part, whole), target) in parts.zip(targets) {
            if whole.bytes.is_empty() {
                let before =
                    u128::from(target.bytes()) * first as u128 / (shape[0] * shape[1]) as u128;
                files.write(&part.bytes, target.position + before as u64)?;
            } else if first == 0 {
                files.write(&whole.bytes, target.position)?;
            }
        }
        Ok(())
    }
}

impl Files<'_> {
    fn read(&self, bytes: &mut [u8], at: u64) -> Result<()> {
        self.progress.inc(bytes.len() as u64);
        self.input.0.read_exact_at(bytes, at).with_context(|| cannot_read(self.input.1))
    }

    fn write(&self, bytes: &[u8], at: u64) -> Result<()> {
        self.output.0.write_all_at(bytes, at).with_context(|| cannot_write(self.output.1))
    }

    /// Reads these `rows` of one of a weight's matrices into `bytes`.
    fn rows<'a>(
        &self,
        Weight { entry: weight, pitch }: &Weight,
        matrix: usize,
        rows: Range<usize>,
        bytes: &'a mut Vec<u8>,
    ) -> Result<Tensor<'a>> {
        let ([_, n, k], len) = (sides(weight), rows.len());
        let at = |element| weight.position + weight.bytes_of(matrix * n * k + element);
        bytes.resize(weight.bytes_of(len * k) as usize, 0);
        let strides = if let Some(pitch) = pitch {
            for (column, bytes) in bytes.chunks_mut(weight.bytes_of(len) as usize).enumerate() {
                self.read(bytes, at(column * pitch + rows.start))?;
            }
            [1, len]
        } else {
            self.read(bytes, at(rows.start * k))?;
            [k, 1]
        };
        Ok(Tensor::from_slice_as(
            bytes,
            TensorDesc::strided(data_type(weight)?, &[len, k], &strides)?,
        )?)
    }
}

/// The sums of the errors' and the weights' squares.
fn squares(weight: Tensor<'_>, quantized: &Quantized) -> Result<[f64; 2]> {
    let mut exact = vec![0f32; weight.desc().elements()];
    let widened = TensorMut::from_slice(&mut exact, &quantized.shape[1..])?;
    Cast::new(weight, widened).run(&Device::open(DeviceId::Cpu)?)?;
    let add = |[lost, all]: [f64; 2], (&exact, rounded): (&f32, f32)| {
        [lost + f64::from(rounded - exact).powi(2), all + f64::from(exact).powi(2)]
    };
    Ok(exact.iter().zip(quantized.values()?).fold([0.0; 2], add))
}
