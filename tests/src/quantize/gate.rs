//! The gated activations, against float64.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use ferrotile::{ActMul, Activation};

use crate::prelude::*;

/// A gated activation of normal random data.
#[derive(Clone, Debug)]
pub struct Gated {
    /// The type of all three tensors.
    pub dtype: DataType,
    /// Their shape.
    pub dims: Vec<usize>,
    /// What the gate goes through.
    pub activation: Activation,
}

/// What `activation` multiplies `x` by.
pub(crate) fn factor(activation: Activation, x: f64) -> f64 {
    let logistic = |x: f64| 1.0 / (1.0 + (-x).exp());
    match activation {
        Activation::Gelu => libm::erfc(-x / SQRT_2) / 2.0,
        Activation::GeluTanh => logistic(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))),
        _ => logistic(x),
    }
}

impl Workload for Gated {
    fn inputs(&self) -> Result<Vec<Array>> {
        (0..2).map(|seed| Array::normal(self.dtype, &self.dims, (0.0, 2.0), seed)).collect()
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        Ok(vec![TensorDesc::packed(self.dtype, &self.dims)?])
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let gated = ActMul::new(on.input(), on.input(), on.output());
        Ok(gated.activation(self.activation).plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        self.verify_product(&inputs[0], &inputs[1], &outputs[0])
    }
}

impl Gated {
    pub(crate) fn sized(at: Size, activation: Activation) -> Self {
        Self { dtype: at.dtype, dims: at.dims.into(), activation }
    }

    /// `y` is the nearest to some value within the bound.
    pub(crate) fn verify_product(&self, gate: &Array, up: &Array, y: &Array) -> Result<()> {
        let grid = Grid::of(self.dtype)?;
        let pairs = gate.values()?.into_iter().zip(up.values()?);
        for (at, ((gate, up), got)) in pairs.zip(y.values()?).enumerate() {
            let factor = factor(self.activation, gate);
            let exact = gate * factor * up;
            let relative = power_of_two(-20) * (1.0 - factor.max(f64::MIN_POSITIVE).ln() / 4.0);
            let tiny =
                power_of_two(-125) * (gate * up).abs() + power_of_two(-149) * (1.0 + up.abs());
            let slack = relative * exact.abs() + tiny;
            ensure!(
                identical(got, exact)
                    || (grid.round(exact - slack)..=grid.round(exact + slack)).contains(&got),
                "y[{at}] is {got:e} for {gate:e} and {up:e}, but must be within {slack:e} of {exact:e}"
            );
        }
        Ok(())
    }
}
