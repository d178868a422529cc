//! Rewrites one shard, in pieces that the threads read, quantise and write on their own.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use ferrotile::{
    Cast, DataType, Dequantize, Device, DeviceId, Quantize, Tensor, TensorDesc, TensorMut,
};
use ferrotile_suite::file;
use indicatif::ProgressBar;
use rayon::prelude::*;

use super::files::Folders;
use super::layers::Layers;
use super::scheme::{Coding, Scheme};
use crate::header::{Entry, Header};
use crate::input::cannot_read;
use crate::output::cannot_write;

/// The elements of a piece, unless a band of blocks has more. It stays in a core's cache.
const PIECE: usize = 1 << 17;

/// The error is measured on one piece in so many, since that takes longer than quantising.
const SAMPLED: usize = 8;

pub struct Shard<'a> {
    scheme: Scheme,
    /// Each tensor, and which of `header`'s entries take its place: a copy, or codes and scales.
    tensors: Vec<(&'a Entry, Range<usize>)>,
    header: Header,
    preamble: Vec<u8>,
}

/// What a thread reuses from piece to piece.
#[derive(Default)]
struct Buffers {
    weights: Vec<u8>,
    codes: Vec<u8>,
    scales: Vec<u8>,
    exact: Vec<f32>,
    rounded: Vec<f32>,
}

impl<'a> Shard<'a> {
    pub fn lay_out(source: &'a Header, layers: &Layers, scheme: Scheme) -> Result<Self> {
        let mut header = Header { entries: Vec::new(), metadata: source.metadata.clone() };
        let mut tensors = Vec::new();
        for entry in &source.entries {
            let first = header.entries.len();
            if layers.has(entry) {
                header.entries.extend(scheme.entries(entry)?);
            } else {
                header.entries.push(Entry::new(&entry.name, entry.dtype, &entry.shape));
            }
            tensors.push((entry, first..header.entries.len()));
        }
        let preamble = header.lay_out()?;
        Ok(Self { scheme, tensors, header, preamble })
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
    ) -> Result<Vec<(&'a Entry, f64)>> {
        let (from, to) = (&folders.from.join(name), &folders.to.join(name));
        let cpu = Device::open(DeviceId::Cpu)?;
        let input = File::open(from).with_context(|| cannot_read(from))?;
        let output = folders.create(name)?;
        let write =
            |bytes: &[u8], at| output.write_all_at(bytes, at).with_context(|| cannot_write(to));
        write(&self.preamble, 0)?;

        let rewrite = |buffers: &mut Buffers,
                       (source, targets): (&Entry, &[Entry]),
                       piece: usize| {
            let first = piece * self.piece(source, targets);
            let len = self.piece(source, targets).min(source.elements() - first);
            buffers.weights.resize(source.bytes_of(len) as usize, 0);
            input
                .read_exact_at(&mut buffers.weights, source.position + source.bytes_of(first))
                .with_context(|| cannot_read(from))?;
            progress.inc(buffers.weights.len() as u64);
            let [codes, scales] = targets else {
                write(&buffers.weights, targets[0].position + source.bytes_of(first))?;
                return Ok([0.0; 2]);
            };
            let (float, width) = (file::data_type(&source.name, source.dtype)?, source.shape[1]);
            let weights = TensorDesc::packed(float, &[len / width, width])?;
            let squares = buffers
                .quantize(&cpu, weights, self.scheme.coding(float), piece.is_multiple_of(SAMPLED))
                .with_context(|| format!("cannot quantise {}", source.name))?;
            for (target, bytes) in [(codes, &buffers.codes), (scales, &buffers.scales)] {
                let top = first / width * target.shape[0] / source.shape[0];
                write(bytes, target.position + target.bytes_of(top * target.shape[1]))?;
            }
            anyhow::Ok(squares)
        };
        let pieces = self.tensors.iter().enumerate().flat_map(|(at, (source, targets))| {
            let tensor = (*source, &self.header.entries[targets.clone()]);
            let count = source.elements().div_ceil(self.piece(source, tensor.1));
            (0..count).map(move |piece| (at, tensor, piece))
        });
        let sums = Mutex::new(HashMap::<usize, [f64; 2]>::new());
        pieces.par_bridge().try_for_each_init(
            Buffers::default,
            |buffers, (at, tensor, piece)| {
                let [lost, all] = rewrite(buffers, tensor, piece)?;
                let mut sums = sums.lock().expect("no thread panics");
                let sum = sums.entry(at).or_default();
                *sum = [sum[0] + lost, sum[1] + all];
                anyhow::Ok(())
            },
        )?;
        let quantised =
            sums.into_inner()?.into_iter().filter(|&(at, _)| self.tensors[at].1.len() == 2);
        let error = |(at, [lost, all]): (usize, [f64; 2])| {
            (self.tensors[at].0, (lost / all.max(f64::MIN_POSITIVE)).sqrt())
        };
        Ok(quantised.map(error).collect())
    }

    /// The elements in a piece of `source`.
    fn piece(&self, source: &Entry, targets: &[Entry]) -> usize {
        match targets {
            [_] => 4 * PIECE,
            _ => PIECE.next_multiple_of(self.scheme.multiples()[0] * source.shape[1]),
        }
    }
}

impl Buffers {
    /// Fills `codes` and `scales`. If it `measures`, it gives the sums of the errors' and the weights'
    /// squares.
    fn quantize(
        &mut self,
        cpu: &Device,
        desc: TensorDesc,
        coding: Coding,
        measures: bool,
    ) -> Result<[f64; 2]> {
        let dims = desc.dims();
        let codes = TensorDesc::packed(coding.codes, dims)?;
        let scales = TensorDesc::packed(coding.scales, &coding.block.scale_dims(dims)?)?;
        self.codes.resize(codes.storage_bytes(), 0);
        self.scales.resize(scales.storage_bytes(), 0);
        let weights = Tensor::from_slice_as(&self.weights, desc.clone())?;
        let quantize = Quantize::new(
            weights.clone(),
            TensorMut::from_slice_as(&mut self.codes, codes.clone())?,
        )
        .block(coding.block)
        .scale_out(TensorMut::from_slice_as(&mut self.scales, scales.clone())?);
        if coding.scales == DataType::E8M0 { quantize.scale_rule(coding.rule) } else { quantize }
            .run(cpu)?;

        // The scale of a block that is not finite is NaN, or one of E8M0's largest.
        let scales = Tensor::from_slice_as(&self.scales, scales)?;
        widen(cpu, scales.clone(), &mut self.exact)?;
        ensure!(
            self.exact.iter().all(|&scale| scale < 1e35),
            "it has a NaN or an infinity, or a value that is nearly infinite"
        );
        if !measures {
            return Ok([0.0; 2]);
        }
        widen(cpu, weights, &mut self.exact)?;
        self.rounded.resize(self.exact.len(), 0.0);
        let rounded = TensorMut::from_slice(&mut self.rounded, dims)?;
        Dequantize::new(Tensor::from_slice_as(&self.codes, codes)?, scales, rounded)
            .block(coding.block)
            .run(cpu)?;
        let add = |[lost, all]: [f64; 2], (&exact, &rounded): (&f32, &f32)| {
            [lost + f64::from(rounded - exact).powi(2), all + f64::from(exact).powi(2)]
        };
        Ok(self.exact.iter().zip(&self.rounded).fold([0.0; 2], add))
    }
}

fn widen(cpu: &Device, tensor: Tensor<'_>, values: &mut Vec<f32>) -> Result<()> {
    let dims = tensor.desc().dims().to_vec();
    values.resize(dims.iter().product(), 0.0);
    Ok(Cast::new(tensor, TensorMut::from_slice(values, &dims)?).run(cpu)?)
}
