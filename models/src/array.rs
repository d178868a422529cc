//! A tensor that owns its memory.

use anyhow::Result;
use ferrotile::{Buffer, DataType, Device, Element, Tensor, TensorDesc, TensorMut};

/// It is packed, on a device.
pub(crate) struct Array {
    pub buffer: Buffer<u8>,
    pub desc: TensorDesc,
}

impl Array {
    pub fn zeros(device: &Device, dtype: DataType, dims: &[usize]) -> Result<Self> {
        let desc = TensorDesc::packed(dtype, dims)?;
        Ok(Self { buffer: device.zeros(desc.storage_bytes())?, desc })
    }

    /// One whose bytes are these `parts`, in turn.
    pub fn joined<'a>(
        device: &Device,
        dtype: DataType,
        dims: &[usize],
        parts: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Self> {
        let mut array = Self::zeros(device, dtype, dims)?;
        parts.into_iter().try_fold(0, |start, part| {
            array.buffer.write(start, part).map(|()| start + part.len())
        })?;
        Ok(array)
    }

    pub fn upload<T: Element>(device: &Device, dims: &[usize], values: &[T]) -> Result<Self> {
        Self::joined(device, T::DTYPE, dims, [bytemuck::cast_slice(values)])
    }

    /// Waits for the device.
    pub fn read<T: Element>(&self) -> Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(&self.buffer.to_vec()?))
    }

    pub fn view(&self) -> Result<Tensor<'_>> {
        Ok(self.buffer.view_as(self.desc.clone())?)
    }

    pub fn view_mut(&mut self) -> Result<TensorMut<'_>> {
        Ok(self.buffer.view_mut_as(self.desc.clone())?)
    }

    /// Packed elements of these `dims`, from the start of a `row`.
    pub fn part(&self, row: usize, dims: &[usize]) -> Result<Tensor<'_>> {
        Ok(self.buffer.view_as(self.place(row, dims)?)?)
    }

    pub fn part_mut(&mut self, row: usize, dims: &[usize]) -> Result<TensorMut<'_>> {
        Ok(self.buffer.view_mut_as(self.place(row, dims)?)?)
    }

    fn place(&self, row: usize, dims: &[usize]) -> Result<TensorDesc> {
        Ok(TensorDesc::packed(self.desc.dtype(), dims)?
            .with_offset(row * self.desc.strides()[0])?)
    }
}

/// The view of one that may be missing, which an operation then does without.
pub(crate) fn optional(array: &Option<Array>) -> Result<Tensor<'_>> {
    array
        .as_ref()
        .map_or_else(|| Ok(Tensor::from_slice_as::<u8>(&[], TensorDesc::ABSENT)?), Array::view)
}
