//! Between OCP fp8 and FNUZ.

use ferrotile::ConvertFp8;

use crate::prelude::*;

/// Converting every code that can be kept in turn, and such scales of random bits.
#[derive(Clone, Debug)]
pub(super) struct Converted {
    pub(super) types: [DataType; 2],
    pub(super) scale: DataType,
    pub(super) dims: Vec<usize>,
}

const SCALE_DIMS: [usize; 2] = [37, 41];

impl Converted {
    /// What the codes are multiplied by, and the scales.
    fn factors(&self) -> [f64; 2] {
        let to_fnuz = matches!(self.types[1], F8E4M3Fnuz | F8E5M2Fnuz);
        if to_fnuz { [0.5, 2.0] } else { [2.0, 0.5] }
    }
}

impl Workload for Converted {
    fn inputs(&self) -> Result<Vec<Array>> {
        let codes = Array {
            dtype: self.types[0],
            dims: vec![257],
            bytes: (0..=256).map(|code| code as u8).collect(),
        };
        let mut inputs = [codes, Array::noise(self.scale, &SCALE_DIMS, 1)?];
        let types = [self.types[1], self.scale];
        for ((input, to), factor) in inputs.iter_mut().zip(types).zip(self.factors()) {
            let grid = Grid::of(to)?;
            for (at, old) in input.values()?.into_iter().enumerate() {
                let is_kept =
                    grid.round(old * factor) == old * factor && (old.is_finite() || to.bits() > 8);
                if !is_kept && !old.is_nan() {
                    input.set(at, &[1.0])?;
                }
            }
        }
        let [codes, scales] = inputs;
        Ok(vec![codes.repeated(&self.dims)?, scales])
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        Ok(vec![
            TensorDesc::packed(self.types[1], &self.dims)?,
            TensorDesc::packed(self.scale, &SCALE_DIMS)?,
        ])
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let (from, to) = ((on.input(), on.input()), (on.output(), on.output()));
        Ok(ConvertFp8::new(from, to).plan(device)?)
    }

    /// Each code and scale moves by a factor of two.
    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        for ((from, to), factor) in inputs.iter().zip(outputs).zip(self.factors()) {
            for (old, new) in from.values()?.into_iter().zip(to.values()?) {
                ensure!(
                    if old.is_nan() { new.is_nan() } else { new == old * factor },
                    "{old:e} became {new:e}"
                );
            }
        }
        Ok(())
    }

    fn layout(&self, tensor: usize, asked: Layout) -> Layout {
        Layout { loose: tensor % 2 == 1, ..asked }
    }
}
