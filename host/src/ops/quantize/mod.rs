//! Quantising, with or without a gated activation first, and the ways back from codes.

mod block;
mod convert;
mod cpu;
mod int4;
mod launches;
mod passes;
mod problem;
mod weights;

pub use block::Block;
pub use convert::ConvertFp8;
use ferrotile_device::kernels::quantize::Step;

use crate::plan::{self, Operation, Role, Words, runnable};
use crate::{Activation, Device, Result, ScaleRule, Tensor, TensorMut};

/// Quantises f16, bf16 or f32 to s8, fp8 or fp4, with the same bits on every device.
///
/// ```text
/// scale = max|x| / Q over each block      or a power of two, if the scales are E8M0
/// y = nearest(x / scale), within ±Q
/// ```
///
/// `x` and `y` have one shape, stride 1 along the last dimension, and any other strides. It needs
/// [`scale_out`](Self::scale_out) or [`static_scale`](Self::static_scale).
///
/// ```
/// use ferrotile::{Block, Device, DeviceId, Quantize, Tensor, TensorMut};
///
/// let (x, mut y, mut scale) = ([0.5f32, -127.0, 3.0, 254.0], [0i8; 4], [0f32; 2]);
/// Quantize::new(Tensor::from_slice(&x, &[1, 4])?, TensorMut::from_slice(&mut y, &[1, 4])?)
///     .block(Block::Tile(1, 2))
///     .scale_out(TensorMut::from_slice(&mut scale, &[1, 2])?)
///     .run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!((y, scale), ([0, -127, 2, 127], [1.0, 2.0]));
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Quantize<'a>(Request<'a>);

/// `y = activation(gate) * up` in f32, as in a gated MLP.
///
/// `gate` and `up` have one shape and one type: f16, bf16 or f32. [`Tensor::split_at`] makes them of
/// one tensor. `y` has that type too, or is s8, fp8 or fp4, and is then quantised as by [`Quantize`].
///
/// ```
/// use ferrotile::{ActMul, Device, DeviceId, Tensor, TensorMut};
///
/// let (both, mut y) = ([0.0f32, 40.0, 3.0, 0.5], [0f32; 2]);
/// let (gate, up) = Tensor::from_slice(&both, &[1, 4])?.split_at(1, 2)?;
/// ActMul::new(gate, up, TensorMut::from_slice(&mut y, &[1, 2])?).run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!(y, [0.0, 20.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct ActMul<'a>(Request<'a>);

/// `y = codes * scale` in f32, rounded to f16, bf16 or f32. Tensors are laid out as for [`Quantize`].
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Dequantize<'a>(Request<'a>);

/// What the three builders collect.
#[derive(Debug)]
struct Request<'a> {
    step: Step,
    x: Tensor<'a>,
    up: Option<Tensor<'a>>,
    y: Tensor<'a>,
    scale_out: Option<Tensor<'a>>,
    static_scale: Option<Tensor<'a>>,
    block: Block,
    scale_rule: ScaleRule,
    quant_max: Option<f32>,
    activation: Activation,
}

impl<'a> Request<'a> {
    fn new(step: Step, x: Tensor<'a>, y: TensorMut<'a>) -> Self {
        Self {
            step,
            x,
            up: None,
            y: y.into_inner(),
            scale_out: None,
            static_scale: None,
            block: Block::default(),
            scale_rule: ScaleRule::default(),
            quant_max: None,
            activation: Activation::default(),
        }
    }

    /// What x and a scale that is read are called.
    fn names(&self) -> [&'static str; 2] {
        match self.step {
            Step::Gate => ["gate", "static_scale"],
            Step::Dequantize => ["codes", "scale"],
            _ => ["x", "static_scale"],
        }
    }
}

impl<'a> Quantize<'a> {
    /// From `x` to the codes `y`.
    pub fn new(x: Tensor<'a>, y: TensorMut<'a>) -> Self {
        Self(Request::new(Step::Quantize, x, y))
    }
}

impl<'a> ActMul<'a> {
    /// With SiLU.
    pub fn new(gate: Tensor<'a>, up: Tensor<'a>, y: TensorMut<'a>) -> Self {
        Self(Request { up: Some(up), ..Request::new(Step::Gate, gate, y) })
    }

    /// What the gate goes through.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.0.activation = activation;
        self
    }
}

impl<'a> Dequantize<'a> {
    /// From s8, fp8 or fp4 `codes` and their `scale`, to `y`.
    pub fn new(codes: Tensor<'a>, scale: Tensor<'a>, y: TensorMut<'a>) -> Self {
        Self(Request { static_scale: scale.present(), ..Request::new(Step::Dequantize, codes, y) })
    }
}

macro_rules! quantising {
    ($($builder:ident)*) => {$(
        impl<'a> $builder<'a> {
            /// Computes a scale for each [block](Self::block), and receives them: f32, bf16, f16 or
            /// E8M0, with any strides.
            pub fn scale_out(mut self, scale: TensorMut<'a>) -> Self {
                self.0.scale_out = scale.into_inner().present();
                self
            }

            /// Divides by these scales in place of computing any. Codes saturate.
            pub fn static_scale(mut self, scale: Tensor<'a>) -> Self {
                self.0.static_scale = scale.present();
                self
            }

            /// How an E8M0 scale is chosen.
            pub fn scale_rule(mut self, rule: ScaleRule) -> Self {
                self.0.scale_rule = rule;
                self
            }

            /// Q, the largest quantised magnitude: a value of `y`'s type from 1 up, by default its
            /// largest.
            pub fn quant_max(mut self, max: f32) -> Self {
                self.0.quant_max = Some(max);
                self
            }
        }
    )*};
}
quantising!(Quantize ActMul);

macro_rules! blocked {
    ($($builder:ident)*) => {$(
        impl<'a> $builder<'a> {
            /// Which elements share a scale. By default a row does.
            pub fn block(mut self, block: Block) -> Self {
                self.0.block = block;
                self
            }
        }

        runnable!($builder.0);
    )*};
}
blocked!(Quantize ActMul Dequantize);

impl Operation for Request<'_> {
    const NAME: [u8; 4] = *b"quan";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        let [x, static_scale] = self.names();
        [
            Role::input(x, &self.x),
            Role::input("up", &self.up),
            Role::input(static_scale, &self.static_scale),
            Role::output("y", &self.y),
            Role::output("scale", &self.scale_out),
        ]
    }

    fn options(&self, words: &mut Words) {
        let Self {
            step,
            x: _,
            up: _,
            y: _,
            scale_out: _,
            static_scale: _,
            block,
            scale_rule,
            quant_max,
            activation,
        } = *self;
        let (kind, rows, columns) = match block {
            Block::Row => (0, 0, 0),
            Block::Tensor => (1, 0, 0),
            Block::Tile(rows, columns) => (2, rows, columns),
        };
        let choices =
            [step as u8, kind, scale_rule as u8, activation as u8, quant_max.is_some().into()];
        words.word(choices.into_iter().fold(0, |word, choice| word << 8 | u64::from(choice)));
        words.word(rows as u64);
        words.word(columns as u64);
        words.float(quant_max.unwrap_or(0.0));
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        Ok(Box::new(problem::Parts::new(self, device)?))
    }
}
