//! Tensors laid out in device memory, with every byte around them watched.

use std::fmt;
use std::ops::Range;

use anyhow::{Result, bail};
use ferrotile::{Buffer, DataType, Device, Tensor, TensorDesc, TensorMut};

use crate::Array;
use crate::array::element_bytes;

/// The bytes before and after a tensor. A multiple of 16, so that it changes no alignment.
const MARGIN: usize = 256;

/// Where a tensor's elements lie in its buffer, in elements, or pairs of 4-bit ones. The default is packed and aligned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// From an aligned address to the first element.
    pub offset: usize,
    /// From the end of a row to the start of the next.
    pub row_gap: usize,
    /// The further gap after each outer dimension, which keeps it from merging with the next.
    pub outer_gap: usize,
    /// The dimensions before the last are nested in reverse order.
    pub transposed: bool,
    /// The buffer ends with the last element, so that a device that checks addresses catches a read
    /// past it.
    pub flush: bool,
}

impl Layout {
    /// Packed, `offset` elements past an aligned address.
    pub fn shifted(offset: usize) -> Self {
        Self { offset, ..Self::default() }
    }

    /// Aligned, with `row_gap` elements between rows.
    pub fn padded(row_gap: usize) -> Self {
        Self { row_gap, ..Self::default() }
    }

    fn desc(self, dtype: DataType, dims: &[usize]) -> Result<TensorDesc> {
        let (mut strides, unit) = (vec![1; dims.len()], 8 / dtype.bits().min(8) as usize);
        if let Some((width, leading)) = dims.split_last() {
            let mut stride = width + unit * self.row_gap;
            for step in 0..leading.len() {
                let axis = if self.transposed { step } else { leading.len() - 1 - step };
                strides[axis] = stride;
                stride = stride * dims[axis] + unit * self.outer_gap;
            }
        }
        let offset = unit * (MARGIN / element_bytes(dtype) + self.offset);
        Ok(TensorDesc::strided(dtype, dims, &strides)?.with_offset(offset)?)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { offset, row_gap, outer_gap, transposed, flush } = *self;
        write!(f, "offset {offset}, gaps {row_gap} and {outer_gap}")?;
        let flags = [(transposed, "transposed"), (flush, "flush")];
        flags.into_iter().filter(|(set, _)| *set).try_for_each(|(_, name)| write!(f, ", {name}"))
    }
}

/// A tensor on a device, with a copy of what its whole buffer held at first.
pub(crate) struct Placed {
    buffer: Buffer<u8>,
    desc: TensorDesc,
    image: Vec<u8>,
}

impl Placed {
    /// A buffer full of `filler`, but for the elements of `contents` if there are any.
    pub(crate) fn new(
        device: &Device,
        shape: &TensorDesc,
        layout: Layout,
        filler: u8,
        contents: Option<&Array>,
    ) -> Result<Self> {
        let desc = layout.desc(shape.dtype(), shape.dims())?;
        let mut image = vec![filler; desc.storage_bytes() + if layout.flush { 0 } else { MARGIN }];
        if let Some(contents) = contents {
            for (index, row) in rows(&desc).enumerate() {
                let len = row.len();
                image[row].copy_from_slice(&contents.bytes[index * len..][..len]);
            }
        }
        Ok(Self { buffer: device.upload(&image)?, desc, image })
    }

    pub(crate) fn view(&self) -> Result<Tensor<'_>> {
        Ok(self.buffer.view_as(self.desc.clone())?)
    }

    /// A view with only these dimensions, in this order.
    pub(crate) fn view_axes(&self, axes: &[usize]) -> Result<Tensor<'_>> {
        Ok(self.buffer.view_as(self.picked(axes)?)?)
    }

    pub(crate) fn view_axes_mut(&mut self, axes: &[usize]) -> Result<TensorMut<'_>> {
        Ok(self.buffer.view_mut_as(self.picked(axes)?)?)
    }

    fn picked(&self, axes: &[usize]) -> Result<TensorDesc> {
        let pick = |values: &[usize]| axes.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
        let (dims, strides) = (pick(self.desc.dims()), pick(self.desc.strides()));
        let desc = TensorDesc::strided(self.desc.dtype(), &dims, &strides)?;
        Ok(desc.with_offset(self.desc.offset())?)
    }

    pub(crate) fn view_mut(&mut self) -> Result<TensorMut<'_>> {
        Ok(self.buffer.view_mut_as(self.desc.clone())?)
    }

    /// Reads an output's elements, and fails if any other byte has changed.
    pub(crate) fn collect(mut self) -> Result<Array> {
        let now = self.buffer.to_vec()?;
        let mut bytes = Vec::new();
        for row in rows(&self.desc) {
            bytes.extend_from_slice(&now[row.clone()]);
            self.image[row.clone()].copy_from_slice(&now[row]);
        }
        self.compare(&now)?;
        Ok(Array { dtype: self.desc.dtype(), dims: self.desc.dims().to_vec(), bytes })
    }

    /// Fails if any byte of an input's buffer has changed.
    pub(crate) fn ensure_untouched(&self) -> Result<()> {
        self.compare(&self.buffer.to_vec()?)
    }

    fn compare(&self, now: &[u8]) -> Result<()> {
        if now == self.image {
            return Ok(());
        }
        let at = now.iter().zip(&self.image).take_while(|(now, was)| now == was).count();
        bail!(
            "a stray write changed the byte at {} from its first element, from {:#04x} to {:#04x}",
            at as i64 - (self.desc.offset() * self.desc.dtype().bits() as usize / 8) as i64,
            self.image[at],
            now[at]
        )
    }
}

/// The bytes of each row, in row-major order.
fn rows(desc: &TensorDesc) -> impl Iterator<Item = Range<usize>> {
    let bits = desc.dtype().bits() as usize;
    let (&width, leading) = desc.dims().split_last().unwrap_or((&1, &[]));
    (0..desc.elements() / width.max(1)).map(move |mut index| {
        let mut start = desc.offset();
        for (len, stride) in leading.iter().zip(desc.strides()).rev() {
            start += index % len * stride;
            index /= len;
        }
        start * bits / 8..(start + width) * bits / 8
    })
}

#[cfg(test)]
mod tests {
    use ferrotile::DeviceId;

    use super::*;

    #[test]
    fn a_write_before_between_or_after_the_rows_is_caught() {
        let device = Device::open(DeviceId::Cpu).unwrap();
        let shape = TensorDesc::packed(DataType::U8, &[2, 3]).unwrap();
        for (at, stray) in [(-1, true), (2, false), (3, true), (4, false), (7, true)] {
            let mut placed = Placed::new(&device, &shape, Layout::padded(1), 0xFF, None).unwrap();
            placed.buffer.write(MARGIN.wrapping_add_signed(at), &[0]).unwrap();
            assert!(placed.ensure_untouched().is_err());
            assert_eq!(placed.collect().is_err(), stray, "byte {at}");
        }
    }
}
