//! The cast of a packed tensor.

use super::inputs::repeated;
use super::reference::code;
use super::{Loss, Spec};
use crate::prelude::*;

/// Not a NaN or an extreme of any type, so that no special case gives it by chance.
pub(super) const POISON: u8 = 0xA5;

/// Casting awkward codes.
#[derive(Debug)]
pub(super) struct Packed {
    pub(super) spec: Spec,
    pub(super) dims: Vec<usize>,
}

impl Spec {
    pub(super) fn of_len(self, len: usize) -> Packed {
        Packed { spec: self, dims: vec![len] }
    }

    /// The verified results for `codes`.
    pub(super) fn check(self, device: &Device, codes: &[u64]) -> Result<Vec<u64>> {
        let case = self.of_len(codes.len());
        let y = case.check_inputs(device, &case.holding(codes))?;
        Ok((0..codes.len()).map(|at| code(self.to, &y[0].bytes, at)).collect())
    }
}

impl Packed {
    /// The inputs that have these `codes`.
    pub(super) fn holding(&self, codes: &[u64]) -> Vec<Array> {
        let (dtype, dims) = (self.spec.from, self.dims.clone());
        vec![Array { dtype, dims, bytes: pack(dtype, codes) }]
    }
}

impl Workload for Packed {
    fn inputs(&self) -> Result<Vec<Array>> {
        Ok(self.holding(&repeated(self.spec.from, self.spec.to, self.dims.iter().product())))
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        Ok(vec![TensorDesc::packed(self.spec.to, &self.dims)?])
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        Ok(self.spec.bind(on.input(), on.output()).plan(device)?)
    }

    /// The results agree with the reference, and with the CPU's.
    fn verify(&self, device: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let (len, y) = (self.dims.iter().product(), &outputs[0].bytes);
        self.spec.verify(&inputs[0].bytes, y, len, &mut Loss::default())?;
        if self.spec.to.bits() == 4 && len % 2 == 1 {
            ensure!(y[len / 2] >> 4 == POISON >> 4, "the half byte after y was written");
        }
        if device.info().id == DeviceId::Cpu {
            return Ok(());
        }
        self.ensure_gives(&Device::open(DeviceId::Cpu)?, inputs, outputs).context("on the CPU")
    }

    fn input_descs(&self) -> Result<Vec<TensorDesc>> {
        Ok(vec![TensorDesc::packed(self.spec.from, &self.dims)?])
    }

    fn layout(&self, tensor: usize, asked: Layout) -> Layout {
        Layout { flush: tensor == 0, ..asked }
    }

    fn poison(&self, _: &[Array]) -> Option<u8> {
        Some(POISON)
    }
}

/// The bytes of a tensor that holds `codes`.
pub(super) fn pack(dtype: DataType, codes: &[u64]) -> Vec<u8> {
    match dtype.bits() as usize / 8 {
        0 => {
            codes.chunks(2).map(|pair| (pair[0] | pair.get(1).unwrap_or(&0xF) << 4) as u8).collect()
        }
        size => codes.iter().flat_map(|code| code.to_le_bytes().into_iter().take(size)).collect(),
    }
}
