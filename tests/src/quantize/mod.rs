//! Quantising, the gated activations, and the ways back from codes: workloads and their checks.

mod checks;
mod dequantize;
pub(crate) mod gate;
mod reference;
mod twins;

pub use dequantize::Dequantized;
use ferrotile::{ActMul, Activation, Block, Quantize, ScaleRule};
pub use gate::Gated;

use crate::prelude::*;

pub(crate) const OPERATION: Operation = Operation {
    name: "quantize",
    checks: |_| checks::all(),
    cover: checks::cover,
    benchmarks: &[
        Benchmark::new("quantize-fp8", |at| Box::new(to(at.fp8, at))),
        Benchmark::new("quantize-fp8-groups", |at| Box::new(groups(at))),
        Benchmark::new("quantize-mxfp8", |at| Box::new(to(F8E4M3, at).mx(ScaleRule::RoundUp))),
        Benchmark::new("quantize-mxfp4", |at| Box::new(to(F4E2M1, at).mx(ScaleRule::RoundUp))),
        Benchmark::new("dequantize-fp8-groups", |at| Box::new(groups(at).undone())),
        Benchmark::new("silu-mul", |at| Box::new(Gated::sized(at, Activation::Silu))),
        Benchmark::new("gelu-mul", |at| Box::new(Gated::sized(at, Activation::Gelu))),
        Benchmark::new("silu-mul-fp8-groups", |at| Box::new(groups(at).gated(Activation::Silu))),
    ],
};

fn to(codes: DataType, at: Size) -> Quantized {
    Quantized::new(at.dtype, &at.dims, codes)
}

fn groups(at: Size) -> Quantized {
    to(at.fp8, at).by(Block::Tile(1, 128))
}

/// Quantising normal random data, or its gated activation.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are the options of `ferrotile::Quantize`")]
pub struct Quantized {
    pub dtype: DataType,
    pub dims: Vec<usize>,
    pub codes: DataType,
    pub block: Block,
    pub scale: DataType,
    pub rule: ScaleRule,
    pub max: Option<f32>,
    pub is_given: bool,
    pub activation: Option<Activation>,
}

impl Quantized {
    /// With an f32 scale for each row.
    pub fn new(dtype: DataType, dims: &[usize], codes: DataType) -> Self {
        Self {
            dtype,
            dims: dims.into(),
            codes,
            block: Block::Row,
            scale: F32,
            rule: ScaleRule::RoundUp,
            max: None,
            is_given: false,
            activation: None,
        }
    }

    /// With a scale for each `block`.
    pub fn by(self, block: Block) -> Self {
        Self { block, ..self }
    }

    /// With MX's blocks and scales.
    pub fn mx(self, rule: ScaleRule) -> Self {
        Self { block: Block::MX, scale: E8M0, rule, ..self }
    }

    /// After an activation.
    pub fn gated(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// The way back.
    pub fn undone(self) -> Dequantized {
        Dequantized(self)
    }

    fn seed(&self) -> u64 {
        self.dims.iter().fold(7, |seed: u64, &len| seed.wrapping_mul(31) + len as u64)
    }

    fn scale_dims(&self) -> Result<Vec<usize>> {
        Ok(self.block.scale_dims(&self.dims)?)
    }

    /// Scales that differ, and are small enough that the tails are clamped.
    fn some_scales(&self) -> Result<Array> {
        let least = (1.0 / Grid::of(self.codes)?.max()).max(1e-4);
        Array::from_fn(self.scale, &self.scale_dims()?, |at| {
            least * (1.0 + (at * 7 % 11) as f64 / 3.0)
        })
    }

    fn matrices(&self) -> usize {
        1 + usize::from(self.activation.is_some())
    }
}

impl Workload for Quantized {
    fn inputs(&self) -> Result<Vec<Array>> {
        let matrix =
            |at| Array::normal(self.dtype, &self.dims, (0.0, 1.5), self.seed() + at as u64);
        (0..self.matrices()).map(matrix).chain(self.is_given.then(|| self.some_scales())).collect()
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        let scale = TensorDesc::packed(self.scale, &self.scale_dims()?)?;
        let codes = TensorDesc::packed(self.codes, &self.dims)?;
        Ok([codes].into_iter().chain((!self.is_given).then_some(scale)).collect())
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let (x, y) = (on.input(), on.output());
        macro_rules! plan {
            ($builder:expr) => {{
                let mut builder = $builder.block(self.block).scale_rule(self.rule);
                builder = match on.outputs.pop() {
                    Some(scale) => builder.scale_out(scale),
                    None => builder.static_scale(on.inputs.pop().context("there is no scale")?),
                };
                Ok(self.max.into_iter().fold(builder, |it, max| it.quant_max(max)).plan(device)?)
            }};
        }
        match self.activation {
            Some(activation) => plan!(ActMul::new(x, on.input(), y).activation(activation)),
            None => plan!(Quantize::new(x, y)),
        }
    }

    /// A fused activation must give the bits of an f32 one, quantised.
    fn verify(&self, device: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let mut values = inputs[0].values()?;
        if let Some(activation) = self.activation {
            let widened = |array: &Array| Array::cycling(F32, &self.dims, &array.values()?);
            let inputs = [widened(&inputs[0])?, widened(&inputs[1])?];
            let gated = Gated { dtype: F32, dims: self.dims.clone(), activation };
            values = gated.check_inputs(device, &inputs)?[0].values()?;
        }
        let scales = if self.is_given { &inputs[self.matrices()] } else { &outputs[1] };
        reference::verify(self, &values, &outputs[0], scales)
    }

    fn layout(&self, tensor: usize, asked: Layout) -> Layout {
        Layout { loose: tensor == self.matrices() + usize::from(!self.is_given), ..asked }
    }
}
