//! Tensors laid out in device memory, with every byte around them watched.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use ferrotile::{DataType, Device, TensorDesc};

use crate::array::element_bytes;
use crate::number::invalid_byte;
use crate::workload::Layouts;
use crate::{Array, Resident, Tensors, Workload};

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
    /// The buffer has no margin before the offset, so that a read before it is caught likewise.
    pub flush_start: bool,
    /// Each element counts as a row, so that the last dimension has gaps and is nested too.
    pub loose: bool,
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

    /// The same start and end, with no gaps between.
    pub(crate) fn packed(self) -> Self {
        Self { row_gap: 0, outer_gap: 0, transposed: false, ..self }
    }

    fn desc(self, dtype: DataType, dims: &[usize]) -> Result<TensorDesc> {
        let dims = &[dims, if self.loose { &[1] } else { &[] }].concat();
        let (mut strides, unit) = (vec![1; dims.len()], 8 / dtype.bits().min(8) as usize);
        if let Some((width, leading)) = dims.split_last() {
            let mut stride = width + unit * self.row_gap;
            for step in 0..leading.len() {
                let axis = if self.transposed { step } else { leading.len() - 1 - step };
                strides[axis] = stride;
                stride = stride * dims[axis] + unit * self.outer_gap;
            }
        }
        let margin = if self.flush_start { 0 } else { MARGIN / element_bytes(dtype) };
        let offset = unit * (margin + self.offset);
        Ok(TensorDesc::strided(dtype, dims, &strides)?.with_offset(offset)?)
    }
}

/// A workload's tensors, with poison in the outputs, NaN around the inputs and every other byte
/// watched.
pub(crate) struct Staged {
    pub(crate) tensors: Tensors,
    /// Of the inputs that are only read, and then of the outputs.
    images: Vec<Image>,
}

impl Staged {
    pub(crate) fn new(
        device: &Device,
        workload: &dyn Workload,
        inputs: &[Array],
        layouts: Layouts<'_>,
    ) -> Result<Self> {
        let (mut tensors, mut images) = (Tensors::default(), Vec::new());
        let (outputs, poison) = (workload.outputs()?, workload.poison(inputs));
        let mut place = |tensor: usize| {
            let asked = layouts.get(tensor % layouts.len().max(1)).copied().unwrap_or_default();
            let layout = workload.layout(tensor, asked);
            let image = match inputs.get(tensor) {
                Some(array) => Image::new(tensor, array.desc()?, layout, None)?.filled(array),
                None => Image::new(tensor, outputs[tensor - inputs.len()].clone(), layout, poison)?,
            };
            let desc = workload.view(tensor, image.view()?)?;
            let buffer = device.upload(&image.bytes)?;
            images.push(image);
            anyhow::Ok(Resident { buffer, desc })
        };
        let written = |output| workload.overwritten(output).unwrap_or(inputs.len() + output);
        let written = Vec::from_iter((0..outputs.len()).map(written));
        let read = (0..inputs.len()).filter(|tensor| !written.contains(tensor));
        tensors.inputs = read.map(&mut place).collect::<Result<_>>()?;
        tensors.outputs = written.into_iter().map(place).collect::<Result<_>>()?;
        Ok(Self { tensors, images })
    }

    /// The outputs, if nothing else was written.
    pub(crate) fn collect(mut self) -> Result<Vec<Array>> {
        let (Tensors { inputs, outputs }, mut arrays) = (&self.tensors, Vec::new());
        for (at, (tensor, image)) in inputs.iter().chain(outputs).zip(&mut self.images).enumerate()
        {
            let now = tensor.buffer.to_vec()?;
            arrays.extend((at >= inputs.len()).then(|| image.take(&now)));
            image.compare(&now).with_context(|| format!("in tensor {}'s buffer", image.tensor))?;
        }
        Ok(arrays)
    }
}

/// What a tensor's whole buffer should hold.
struct Image {
    tensor: usize,
    shape: TensorDesc,
    /// With a further dimension if the layout is loose.
    desc: TensorDesc,
    bytes: Vec<u8>,
}

impl Image {
    /// Full of `filler`, or else of NaN.
    fn new(tensor: usize, shape: TensorDesc, layout: Layout, filler: Option<u8>) -> Result<Self> {
        let desc = layout.desc(shape.dtype(), shape.dims())?;
        let len = desc.storage_bytes() + if layout.flush { 0 } else { MARGIN };
        let bytes = vec![filler.unwrap_or(invalid_byte(shape.dtype())); len];
        Ok(Self { tensor, shape, desc, bytes })
    }

    fn filled(mut self, contents: &Array) -> Self {
        for (index, row) in rows(&self.desc).enumerate() {
            let len = row.len();
            self.bytes[row].copy_from_slice(&contents.bytes[index * len..][..len]);
        }
        self
    }

    fn view(&self) -> Result<TensorDesc> {
        let dims = self.shape.dims();
        let desc =
            TensorDesc::strided(self.desc.dtype(), dims, &self.desc.strides()[..dims.len()])?;
        Ok(desc.with_offset(self.desc.offset())?)
    }

    /// Reads the elements from `now`, and accepts them as what the buffer should hold.
    fn take(&mut self, now: &[u8]) -> Array {
        let mut bytes = Vec::new();
        for row in rows(&self.desc) {
            bytes.extend_from_slice(&now[row.clone()]);
            self.bytes[row.clone()].copy_from_slice(&now[row]);
        }
        Array { dtype: self.shape.dtype(), dims: self.shape.dims().to_vec(), bytes }
    }

    fn compare(&self, now: &[u8]) -> Result<()> {
        if now == self.bytes {
            return Ok(());
        }
        let at = now.iter().zip(&self.bytes).take_while(|(now, was)| now == was).count();
        bail!(
            "a stray write changed the byte at {} from its first element, from {:#04x} to {:#04x}",
            at as i64 - (self.desc.offset() * self.desc.dtype().bits() as usize / 8) as i64,
            self.bytes[at],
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
        start * bits / 8..((start + width) * bits).div_ceil(8)
    })
}

#[cfg(test)]
mod tests {
    use ferrotile::DeviceId;

    use super::*;
    use crate::norm::Case;

    #[test]
    fn a_write_to_an_input_or_beside_an_outputs_rows_is_caught() -> Result<()> {
        let (device, case) = (Device::open(DeviceId::Cpu)?, Case::bare(DataType::F16, &[2, 3]));
        for (at, is_stray) in [(-1, true), (5, false), (6, true), (8, false), (14, true)] {
            for is_input in [false, true] {
                let mut staged =
                    Staged::new(&device, &case, &case.inputs()?, &[Layout::padded(1)])?;
                let Tensors { inputs, outputs } = &mut staged.tensors;
                let buffer = &mut if is_input { inputs } else { outputs }[0].buffer;
                let at = MARGIN.wrapping_add_signed(at);
                buffer.write(at, &[!buffer.to_vec()?[at]])?;
                assert_eq!(staged.collect().is_err(), is_stray || is_input, "byte {at}");
            }
        }
        Ok(())
    }
}
