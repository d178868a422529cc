//! From codes to values.

use ferrotile::Dequantize;

use super::Quantized;
use super::reference::owners;
use crate::prelude::*;

/// Dequantising random bytes, with the types and blocks of a way to quantise.
#[derive(Clone, Debug)]
pub struct Dequantized(pub(super) Quantized);

impl Workload for Dequantized {
    fn inputs(&self) -> Result<Vec<Array>> {
        Ok(vec![Array::noise(self.0.codes, &self.0.dims, self.0.seed())?, self.0.some_scales()?])
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        Ok(vec![TensorDesc::packed(self.0.dtype, &self.0.dims)?])
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let dequantize = Dequantize::new(on.input(), on.input(), on.output());
        Ok(dequantize.block(self.0.block).plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let (scales, owner) = (inputs[1].values()?, owners(&self.0.dims, self.0.block));
        let (single, grid) = (Grid::of(F32)?, Grid::of(self.0.dtype)?);
        for (at, (code, got)) in
            inputs[0].values()?.into_iter().zip(outputs[0].values()?).enumerate()
        {
            let scale = scales[owner(at)];
            let expected = grid.round(single.round(code * scale));
            ensure!(identical(got, expected), "y[{at}] is {got:e}, but is {code} times {scale:e}");
        }
        Ok(())
    }

    fn layout(&self, tensor: usize, asked: Layout) -> Layout {
        Layout { loose: tensor == 1, ..asked }
    }
}
