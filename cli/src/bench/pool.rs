//! Random data on the device, made once, which every benchmark of a type takes its inputs from.

use anyhow::Result;
use ferrotile::{Buffer, DataType, Device, Tensor, TensorDesc};
use ferrotile_suite::Array;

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
        for &shape in shapes {
            let pair = TensorDesc::packed(dtype, &[2, slot(shape)])?.storage_bytes();
            bytes = bytes.max(footprint.min(pair.saturating_mul(MAX_SETS))).max(pair);
        }
        let drawn = Array::normal(dtype, &[DRAWN.min(bytes)], (0.0, 1.0), 0)?;
        Ok(Self { buffer: repeat(device, &drawn.bytes, bytes)?, drawn })
    }

    pub fn dtype(&self) -> DataType {
        self.drawn.dtype
    }

    /// Tensor number `index` of this shape. After the last that fits comes the first again.
    pub fn tensor(&self, shape: Shape, index: usize) -> Result<Tensor<'_>> {
        let slots = self.buffer.len() / self.drawn.element_bytes() / slot(shape);
        let desc = TensorDesc::packed(self.dtype(), &[shape.rows, shape.width])?;
        Ok(self.buffer.view_as(desc.with_offset(index % slots * slot(shape))?)?)
    }

    /// The buffer that [`Pool::tensor`] views.
    pub fn buffer(&self) -> &Buffer<u8> {
        &self.buffer
    }

    /// A new buffer of the same random data.
    pub fn another(&self, device: &Device, bytes: usize) -> Result<Buffer<u8>> {
        repeat(device, &self.drawn.bytes, bytes)
    }
}

/// The elements that a tensor takes in the pool.
fn slot(shape: Shape) -> usize {
    shape.rows.saturating_mul(shape.width).div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT)
}

/// A buffer of `bytes` that repeats `pattern`.
pub fn repeat(device: &Device, pattern: &[u8], bytes: usize) -> Result<Buffer<u8>> {
    let mut buffer = device.zeros(bytes)?;
    for start in (0..bytes).step_by(pattern.len()) {
        buffer.write(start, &pattern[..pattern.len().min(bytes - start)])?;
    }
    Ok(buffer)
}
