//! A gated activation's gradients, against float64.

use ferrotile::ActMulBackward;

use crate::prelude::*;
use crate::quantize::Gated;
use crate::quantize::gate::factor;

/// The backward pass of a gated activation. Its inputs are the gate, `up` and dy.
#[derive(Clone, Debug)]
pub struct GateGradients {
    /// The forward pass.
    pub of: Gated,
    /// Whether it writes dgate, and dup.
    pub wanted: [bool; 2],
    /// Whether layouts put gaps within rows too.
    pub is_loose: bool,
}

impl GateGradients {
    /// Both gradients.
    pub fn new(of: Gated) -> Self {
        Self { of, wanted: [true; 2], is_loose: false }
    }

    /// The activation's derivative, by a central difference of its factor.
    fn slope(&self, x: f64) -> f64 {
        let (factor, step) = (|x| factor(self.of.activation, x), power_of_two(-17));
        factor(x) + x * (factor(x + step) - factor(x - step)) / (2.0 * step)
    }
}

impl Workload for GateGradients {
    fn inputs(&self) -> Result<Vec<Array>> {
        (0..3).map(|seed| Array::normal(self.of.dtype, &self.of.dims, (0.0, 3.0), seed)).collect()
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        let count = self.wanted.into_iter().filter(|&is_wanted| is_wanted).count();
        Ok(vec![TensorDesc::packed(self.of.dtype, &self.of.dims)?; count])
    }

    fn plan<'a>(&self, device: &'a Device, on: Views<'a>) -> Result<Plan<'a>> {
        let [gate, up, dy] = std::array::from_fn(|at| on.inputs[at].clone());
        let mut pass = ActMulBackward::new(gate, up, dy).activation(self.of.activation);
        let setters = [ActMulBackward::dgate, ActMulBackward::dup].into_iter().zip(self.wanted);
        for ((set, _), tensor) in setters.filter(|&(_, is_wanted)| is_wanted).zip(on.outputs) {
            pass = set(pass, tensor);
        }
        Ok(pass.plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        if self.wanted[1] {
            self.of.verify_product(&inputs[0], &inputs[2], &outputs[outputs.len() - 1])?;
        }
        if !self.wanted[0] {
            return Ok(());
        }
        let (grid, gate, up, dy) = (
            Grid::of(self.of.dtype)?,
            inputs[0].values()?,
            inputs[1].values()?,
            inputs[2].values()?,
        );
        for (at, got) in outputs[0].values()?.into_iter().enumerate() {
            let (exact, slack) = (
                self.slope(gate[at]) * up[at] * dy[at],
                power_of_two(-20) * (up[at] * dy[at]).abs(),
            );
            ensure!(
                (grid.round(exact - slack)..=grid.round(exact + slack)).contains(&got)
                    || got.is_nan() && exact.is_nan(),
                "dgate[{at}] is {got:e} for {:e}, but must be within {slack:e} of {exact:e}",
                gate[at]
            );
        }
        Ok(())
    }

    fn layout(&self, _tensor: usize, asked: Layout) -> Layout {
        Layout { loose: self.is_loose, ..asked }
    }
}
