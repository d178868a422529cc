//! The backward pass of a gated activation.

mod pass;

use crate::ops::staging::Staging;
use crate::plan::{Operation, Problem, Role, Rows, Words, runnable};
use crate::types::error::require;
use crate::{Activation, DataType, Device, Result, Tensor, TensorDesc, TensorMut};

/// The gradients of an [`ActMul`](crate::ActMul) that is not quantised, in one pass.
///
/// ```text
/// dgate = activation'(gate) * up * dy          dup = activation(gate) * dy
/// ```
///
/// All tensors have one shape, one type and any strides. Either gradient may be left out.
///
/// ```
/// use ferrotile::{ActMulBackward, Device, DeviceId, Tensor, TensorMut};
///
/// let ([gate, up, dy], mut dgate) = ([[0.0f32], [3.0], [4.0]], [0f32]);
/// let view = |values| Tensor::from_slice(values, &[1]);
/// ActMulBackward::new(view(&gate)?, view(&up)?, view(&dy)?)
///     .dgate(TensorMut::from_slice(&mut dgate, &[1])?)
///     .run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!(dgate, [6.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct ActMulBackward<'a> {
    tensors: [Option<Tensor<'a>>; 5],
    activation: Activation,
}

const NAMES: [&str; 5] = ["gate", "up", "dy", "dgate", "dup"];
const INPUTS: usize = 3;

impl<'a> ActMulBackward<'a> {
    /// With SiLU, from the forward pass's inputs and the gradient of its result.
    pub fn new(gate: Tensor<'a>, up: Tensor<'a>, dy: Tensor<'a>) -> Self {
        Self {
            tensors: [Some(gate), Some(up), Some(dy), None, None],
            activation: Activation::default(),
        }
    }

    /// What the gate went through.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.activation = activation;
        self
    }

    /// Receives the gate's gradient.
    pub fn dgate(mut self, dgate: TensorMut<'a>) -> Self {
        self.tensors[3] = dgate.into_inner().present();
        self
    }

    /// Receives that of `up`.
    pub fn dup(mut self, dup: TensorMut<'a>) -> Self {
        self.tensors[4] = dup.into_inner().present();
        self
    }
}

runnable!(ActMulBackward);

impl Operation for ActMulBackward<'_> {
    const NAME: [u8; 4] = *b"dgat";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        std::array::from_fn::<_, 5, _>(|at| {
            let role = if at < INPUTS { Role::input } else { Role::output };
            role(NAMES[at], &self.tensors[at])
        })
    }

    fn options(&self, words: &mut Words) {
        let Self { tensors: _, activation } = *self;
        words.word(activation as u64);
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn Problem>> {
        let gate = self.tensors[0].as_ref().expect("it has a gate");
        let (dtype, dims) = (gate.desc().dtype(), gate.desc().dims());
        require!(
            matches!(dtype, DataType::F16 | DataType::Bf16 | DataType::F32),
            "gate is {dtype}, but must be f16, bf16 or f32"
        );
        require!(!dims.is_empty(), "gate is a scalar, but needs a last dimension");
        let (last, mut staging, mut placed) =
            (dims.len() - 1, Staging::default(), [const { None }; 5]);
        for (at, tensor) in self.tensors.iter().enumerate() {
            let (name, Some(tensor)) = (NAMES[at], tensor) else { continue };
            let found = tensor.desc().dtype();
            require!(found == dtype, "{name} is {found}, but gate is {dtype}");
            let suits = |desc: &TensorDesc| desc.is_packed_from(last);
            placed[at] =
                Some(staging.place((name, tensor, at >= INPUTS), ("gate", gate), suits, device)?);
        }
        let step = |dim: usize, (_, desc): &(_, TensorDesc)| {
            crate::runtime::tensor::bytes(desc.strides()[dim] as u64, dtype)
        };
        let pass = pass::Gradients {
            rows: Rows::new(&dims[..last], |dim, _| {
                placed.each_ref().map(|it| it.as_ref().map_or(0, |it| step(dim, it)))
            }),
            tensors: placed.map(|it| it.map(|(operand, _)| operand)),
            dtype,
            width: dims[last] as u64,
            activation: self.activation,
        };
        Ok(staging.around(pass, device))
    }
}
