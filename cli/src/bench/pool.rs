//! Random data on the device, made once, which every benchmark of a type takes its inputs from.

use anyhow::Result;
use ferrotile::{Buffer, DataType, Device, Tensor, TensorDesc};
use ferrotile_suite::{Array, repeat};

use super::Shape;
use super::meter::MAX_SETS;

/// How many values are drawn before they repeat. Caches go by address, so repeats do not help them.
const DRAWN: usize = 4_000_037;

/// Tensors start at a multiple of this many elements, as if each had been allocated.
const ALIGNMENT: usize = 256;

pub struct Pool {
    drawn: Array,
    buffer: Buffer<u8>,
}

impl Pool {
    /// The types that it can draw.
    pub const TYPES: [DataType; 8] = {
        use DataType::*;
        [F32, F16, Bf16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, S8]
    };

    /// Enough to rotate through `footprint` bytes, and for two tensors of any of `shapes`.
    pub fn new(
        device: &Device,
        dtype: DataType,
        shapes: &[Shape],
        footprint: usize,
    ) -> Result<Self> {
        let mut bytes = 0;
        for &Shape(shape) in shapes {
            let pair = TensorDesc::packed(dtype, &[2, slot(shape)])?.storage_bytes();
            bytes = bytes.max(footprint.min(pair.saturating_mul(MAX_SETS))).max(pair);
        }
        let drawn = Array::normal(dtype, &[DRAWN.min(bytes)], (0.0, 1.0), 0)?;
        Ok(Self { buffer: repeat(device, &drawn.bytes, bytes)?, drawn })
    }

    /// Tensor number `index` of this shape. After the last that fits comes the first again.
    pub fn tensor(&self, shape: [usize; 2], index: usize) -> Result<Tensor<'_>> {
        let slots = self.buffer.len() / self.drawn.element_bytes() / slot(shape);
        let desc = TensorDesc::packed(self.drawn.dtype, &shape)?;
        Ok(self.buffer.view_as(desc.with_offset(index % slots * slot(shape))?)?)
    }

    /// Copies a row of that tensor into `bytes`.
    pub fn read_row(
        &self,
        shape: [usize; 2],
        index: usize,
        row: usize,
        bytes: &mut [u8],
    ) -> Result<()> {
        let start = self.tensor(shape, index)?.desc().offset() + row * shape[1];
        Ok(self.buffer.read(start * self.drawn.element_bytes(), bytes)?)
    }

    /// A new buffer of the same random data.
    pub fn another(&self, device: &Device, bytes: usize) -> Result<Buffer<u8>> {
        repeat(device, &self.drawn.bytes, bytes)
    }
}

/// The elements that a tensor takes in the pool.
fn slot([rows, width]: [usize; 2]) -> usize {
    rows.saturating_mul(width).div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT)
}
