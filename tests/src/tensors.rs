//! A workload's tensors in a device's memory.

use std::ffi::c_void;
use std::ptr;

use anyhow::Result;
use ferrotile::internal::{self, Launch};
use ferrotile::{Buffer, Device, Plan, Tensor, TensorDesc, TensorMut};

use crate::{Array, Workload};

/// A tensor that has a buffer to itself.
pub struct Resident {
    /// Its storage.
    pub buffer: Buffer<u8>,
    /// Where its elements lie in that.
    pub desc: TensorDesc,
}

impl Resident {
    /// A copy of `array`.
    pub fn upload(device: &Device, array: &Array) -> Result<Self> {
        Ok(Self { desc: array.desc()?, buffer: device.upload(&array.bytes)? })
    }

    /// A tensor whose bytes are all zero.
    pub fn zeros(device: &Device, desc: &TensorDesc) -> Result<Self> {
        Ok(Self { buffer: device.zeros(desc.storage_bytes())?, desc: desc.clone() })
    }

    /// To read it.
    pub fn view(&self) -> Result<Tensor<'_>> {
        Ok(self.buffer.view_as(self.desc.clone())?)
    }

    /// A copy of a packed tensor.
    pub fn read(&self) -> Result<Array> {
        let (dtype, dims) = (self.desc.dtype(), self.desc.dims().into());
        Ok(Array { dtype, dims, bytes: self.buffer.to_vec()? })
    }

    /// A copy of these entries of a packed tensor's outermost dimension.
    pub fn read_rows(&self, rows: &[usize]) -> Result<Array> {
        let dims = [&[rows.len()], &self.desc.dims()[1..]].concat();
        let mut array = Array::zeros(self.desc.dtype(), &dims)?;
        let size = self.desc.storage_bytes() / self.desc.dims()[0];
        for (at, row) in rows.iter().enumerate() {
            self.buffer.read(row * size, &mut array.bytes[at * size..][..size])?;
        }
        Ok(array)
    }
}

/// A buffer of `bytes` that repeats `pattern`.
pub fn repeat(device: &Device, pattern: &[u8], bytes: usize) -> Result<Buffer<u8>> {
    let mut buffer = device.zeros(bytes)?;
    for start in (0..bytes).step_by(pattern.len()) {
        buffer.write(start, &pattern[..pattern.len().min(bytes - start)])?;
    }
    Ok(buffer)
}

/// The views that a workload is planned on, in its order.
pub struct Views<'a> {
    /// Those that it only reads.
    pub inputs: Vec<Tensor<'a>>,
    /// Those that it writes.
    pub outputs: Vec<TensorMut<'a>>,
}

impl<'a> Views<'a> {
    /// Takes the next input.
    pub(crate) fn input(&mut self) -> Tensor<'a> {
        self.inputs.remove(0)
    }

    /// Takes the next output.
    pub(crate) fn output(&mut self) -> TensorMut<'a> {
        self.outputs.remove(0)
    }
}

/// All that one run of a workload touches.
#[derive(Default)]
pub struct Tensors {
    /// Those that it only reads.
    pub inputs: Vec<Resident>,
    /// Those that it writes.
    pub outputs: Vec<Resident>,
}

impl Tensors {
    /// Copies of `inputs`, and outputs of zeros.
    pub fn packed(device: &Device, workload: &dyn Workload, inputs: &[Array]) -> Result<Self> {
        let zeros = |desc| Resident::zeros(device, desc);
        let outputs = workload.outputs()?.iter().map(zeros).collect::<Result<_>>()?;
        let inputs = inputs.iter().map(|array| Resident::upload(device, array));
        Ok(Self { inputs: inputs.collect::<Result<_>>()?, outputs })
    }

    /// Views of them all.
    pub fn views(&mut self) -> Result<Views<'_>> {
        let inputs = self.inputs.iter().map(Resident::view).collect::<Result<_>>()?;
        let outputs = self.outputs.iter_mut().map(|it| it.buffer.view_mut_as(it.desc.clone()));
        Ok(Views { inputs, outputs: outputs.collect::<Result<_, _>>()? })
    }

    /// The plan of `workload` on these tensors.
    pub fn plan<'a>(&'a mut self, device: &'a Device, workload: &dyn Workload) -> Result<Plan<'a>> {
        workload.plan(device, self.views()?)
    }

    /// Runs `workload`, and returns its launches.
    pub fn run(&mut self, device: &Device, workload: &dyn Workload) -> Result<Vec<Launch>> {
        let mut plan = self.plan(device, workload)?;
        plan.run()?;
        Ok(internal::launches(&plan)?)
    }

    /// Copies of packed outputs.
    pub fn read(&self) -> Result<Vec<Array>> {
        self.outputs.iter().map(Resident::read).collect()
    }
}

/// Plans `workload` on aligned tensors that have no memory, and shows the plan to `inspect`. So the
/// library judges it by its types and shapes, before any data is read or drawn.
pub fn rehearse<T>(
    device: &Device,
    workload: &dyn Workload,
    inputs: Vec<TensorDesc>,
    inspect: impl FnOnce(&Plan<'_>) -> Result<T>,
) -> Result<T> {
    const ALIGNMENT: usize = 256;
    let mut next = ALIGNMENT;
    let mut address = |desc: &TensorDesc| -> *mut c_void {
        let end = next.saturating_add(desc.storage_bytes().next_multiple_of(ALIGNMENT));
        ptr::without_provenance_mut(std::mem::replace(&mut next, end))
    };
    // SAFETY: the memory is needed only while a plan runs, and a shared reference cannot run one.
    let input = |desc| unsafe { Tensor::from_raw(device, address(&desc), desc) };
    let inputs = inputs.into_iter().map(input).collect::<Result<_, _>>()?;
    // SAFETY: as for an input.
    let output = |desc| unsafe { TensorMut::from_raw(device, address(&desc), desc) };
    let outputs = workload.outputs()?.into_iter().map(output).collect::<Result<_, _>>()?;
    inspect(&workload.plan(device, Views { inputs, outputs })?)
}
