//! Packed tensors in host memory.

use anyhow::{Result, ensure};
use ferrotile::{DataType, TensorDesc};
use rayon::prelude::*;

use crate::number::Grid;

/// Elements that one thread fills at a time, from one stream of random numbers.
const CHUNK: usize = 1 << 14;

/// A row-major tensor, as little-endian bytes that need no alignment.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The type of the elements.
    pub dtype: DataType,
    /// The length of each dimension, outermost first.
    pub dims: Vec<usize>,
    /// The elements.
    pub bytes: Vec<u8>,
}

impl Array {
    /// A tensor whose bytes are all zero.
    pub fn zeros(dtype: DataType, dims: &[usize]) -> Result<Self> {
        let bytes = vec![0; TensorDesc::packed(dtype, dims)?.storage_bytes()];
        Ok(Self { dtype, dims: dims.to_vec(), bytes })
    }

    /// A tensor of the values nearest to `value(index)`.
    pub fn from_fn(dtype: DataType, dims: &[usize], value: impl Fn(usize) -> f64) -> Result<Self> {
        let (mut array, grid) = (Self::zeros(dtype, dims)?, Grid::of(dtype)?);
        let size = array.element_bytes();
        for (index, element) in array.bytes.chunks_mut(size).enumerate() {
            grid.encode(value(index), element);
        }
        Ok(array)
    }

    /// A tensor that repeats `values` until it is full.
    pub fn cycling(dtype: DataType, dims: &[usize], values: &[f64]) -> Result<Self> {
        let period = Self::from_fn(dtype, &[values.len()], |index| values[index])?;
        period.repeated(dims)
    }

    /// A tensor of shape `dims` that repeats this one's elements until it is full.
    pub fn repeated(&self, dims: &[usize]) -> Result<Self> {
        let mut array = Self::zeros(self.dtype, dims)?;
        for piece in array.bytes.chunks_mut(self.bytes.len().max(1)) {
            piece.copy_from_slice(&self.bytes[..piece.len()]);
        }
        Ok(array)
    }

    /// Normal random values, which depend only on the arguments.
    pub fn normal(
        dtype: DataType,
        dims: &[usize],
        (mean, deviation): (f64, f64),
        seed: u64,
    ) -> Result<Self> {
        let (mut array, grid) = (Self::zeros(dtype, dims)?, Grid::of(dtype)?);
        let size = array.element_bytes();
        let base = fastrand::Rng::with_seed(seed).u64(..);
        array.bytes.par_chunks_mut(CHUNK * size).enumerate().for_each(|(index, chunk)| {
            let mut random = fastrand::Rng::with_seed(base ^ index as u64).fork();
            for pair in chunk.chunks_mut(2 * size) {
                for (element, draw) in pair.chunks_mut(size).zip(box_muller(&mut random)) {
                    grid.encode(mean + deviation * f64::from(draw), element);
                }
            }
        });
        Ok(array)
    }

    /// A tensor whose bytes are random.
    pub(crate) fn noise(dtype: DataType, dims: &[usize], seed: u64) -> Result<Self> {
        let mut array = Self::zeros(dtype, dims)?;
        fastrand::Rng::with_seed(seed).fill(&mut array.bytes);
        Ok(array)
    }

    /// Its shape and type.
    pub fn desc(&self) -> Result<TensorDesc> {
        Ok(TensorDesc::packed(self.dtype, &self.dims)?)
    }

    /// Every element's value.
    pub fn values(&self) -> Result<Vec<f64>> {
        let grid = Grid::of(self.dtype)?;
        let len = self.bytes.len() * 8 / self.dtype.bits() as usize;
        Ok((0..len).map(|index| grid.at(&self.bytes, index)).collect())
    }

    /// Replaces the elements from `start` on with the values nearest to `values`.
    pub fn set(&mut self, start: usize, values: &[f64]) -> Result<()> {
        let patch = Self::cycling(self.dtype, &[values.len()], values)?.bytes;
        let start = start * self.element_bytes();
        ensure!(start + patch.len() <= self.bytes.len(), "the values run past the tensor's end");
        self.bytes[start..][..patch.len()].copy_from_slice(&patch);
        Ok(())
    }

    /// Replaces each element with the value nearest to `change(element)`.
    pub fn map(&mut self, change: impl Fn(f64) -> f64) -> Result<()> {
        let values = self.values()?;
        *self = Self::from_fn(self.dtype, &self.dims, |index| change(values[index]))?;
        Ok(())
    }

    /// The bytes of entry `index` of the outermost dimension.
    pub fn row(&self, index: usize) -> &[u8] {
        let size = self.bytes.len() / self.dims[0];
        &self.bytes[index * size..][..size]
    }

    /// The tensor of these entries of the outermost dimension.
    pub fn pick_rows(&self, rows: &[usize]) -> Self {
        let bytes = rows.iter().flat_map(|&row| self.row(row)).copied().collect();
        Self { dtype: self.dtype, dims: [&[rows.len()], &self.dims[1..]].concat(), bytes }
    }

    /// The transpose of a matrix.
    pub(crate) fn transposed(&self) -> Self {
        let (size, rows, columns) = (self.element_bytes(), self.dims[0], self.dims[1]);
        let element = |index: usize| &self.row(index % rows)[index / rows * size..][..size];
        let bytes = (0..rows * columns).flat_map(element).copied().collect();
        Self { dtype: self.dtype, dims: vec![columns, rows], bytes }
    }

    /// The size of an element, for types of whole bytes.
    pub fn element_bytes(&self) -> usize {
        element_bytes(self.dtype)
    }
}

pub(crate) fn element_bytes(dtype: DataType) -> usize {
    dtype.bits().div_ceil(8) as usize
}

/// Two independent standard normal values.
fn box_muller(random: &mut fastrand::Rng) -> [f32; 2] {
    let radius = (-2.0 * (1.0 - random.f32()).ln()).sqrt();
    let (sin, cos) = (std::f32::consts::TAU * random.f32()).sin_cos();
    [radius * sin, radius * cos]
}
