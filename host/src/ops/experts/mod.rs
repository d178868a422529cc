//! The experts of a mixture: a gather, two grouped products with a gate between, and a weighted sum.

mod cpu;
mod launches;
mod problem;

use crate::plan::{self, Operation, Role, Words, runnable};
use crate::{Activation, Device, Packing, Result, Tensor, TensorMut};

/// One linear layer of each of E experts, from K inputs to N outputs.
#[derive(Clone, Debug)]
#[must_use]
pub struct ExpertLayer<'a> {
    matrices: Tensor<'a>,
    packing: Option<Packing>,
    order: Option<Tensor<'a>>,
    bias: Option<Tensor<'a>>,
}

impl<'a> ExpertLayer<'a> {
    /// `matrices` is `[E, N, K]`, in x's type. It may have any strides, and so be a view of `[E, K, N]`.
    pub fn new(matrices: Tensor<'a>) -> Self {
        Self { matrices, packing: None, order: None, bias: None }
    }

    /// `matrices` is u8 `[E, packing.bytes()]`. It and any `order` are as a [`PackedGemm`](crate::PackedGemm)
    /// takes them.
    pub fn packed(matrices: Tensor<'a>, packing: Packing, order: Option<Tensor<'a>>) -> Self {
        let order = order.and_then(Tensor::present);
        Self { packing: Some(packing), order, ..Self::new(matrices) }
    }

    /// Is added to the outputs. It is packed, `[E, N]`, in f32, f16 or bf16.
    pub fn bias(mut self, bias: Tensor<'a>) -> Self {
        self.bias = bias.present();
        self
    }
}

/// What each of the two layers' matrices, order and bias are called.
const NAMES: [[&str; 3]; 2] =
    [["gate_up", "gate_up_order", "gate_up_bias"], ["down", "down_order", "down_bias"]];

/// Sends each token through the experts that it has chosen, and adds up the results. Nothing waits for the host.
///
/// ```text
/// gate, up = gate_up[e](x[t])
/// y[t] = sum over j of weights[t, j] * down[e](activation(gate) * up),   where e = indices[t, j]
/// ```
///
/// `x` and `y` are `[T, H]`, in f16 or bf16. `indices` is packed s32 or s64, and `weights` is f32 or has x's type.
/// Both are `[T, k]`, as [`Route`](crate::Route) writes them. `gate_up` has 2 I outputs, the gate's first.
///
/// An index of E chooses no expert. Any other that is no expert's makes its token NaN. A token's bits depend on no
/// other token. On a GPU the plan needs a [workspace](crate::Plan::workspace_bytes).
///
/// ```
/// use ferrotile::{Device, DeviceId, ExpertLayer, Experts, bf16};
///
/// // One token of one column, and two experts. SiLU leaves 32 as it is.
/// let device = Device::open(DeviceId::Auto)?;
/// let upload = |values: &[f32]| device.upload(&Vec::from_iter(values.iter().map(|&x| bf16::from_f32(x))));
/// let (x, gate_up, down) = (upload(&[1.0])?, upload(&[32.0, 1.0, 32.0, 2.0])?, upload(&[1.0, 3.0])?);
/// let (indices, weights) = (device.upload(&[1i32, 0])?, device.upload(&[0.5f32, 0.25])?);
/// let layers = [gate_up.view(&[2, 2, 1])?, down.view(&[2, 1, 1])?].map(ExpertLayer::new);
/// let mut y = device.zeros::<bf16>(1)?;
/// Experts::new(x.view(&[1, 1])?, indices.view(&[1, 2])?, weights.view(&[1, 2])?, layers, y.view_mut(&[1, 1])?)
///     .run(&device)?;
/// assert_eq!(y.to_vec()?[0].to_f32(), 0.5 * 192.0 + 0.25 * 32.0);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Experts<'a> {
    x: Tensor<'a>,
    indices: Tensor<'a>,
    weights: Tensor<'a>,
    layers: [ExpertLayer<'a>; 2],
    y: Tensor<'a>,
    activation: Activation,
    interleaved: bool,
    limit: f32,
    alpha: Option<f32>,
}

impl<'a> Experts<'a> {
    /// With SiLU. The `layers` are `gate_up` and `down`.
    pub fn new(
        x: Tensor<'a>,
        indices: Tensor<'a>,
        weights: Tensor<'a>,
        layers: [ExpertLayer<'a>; 2],
        y: TensorMut<'a>,
    ) -> Self {
        Self {
            x,
            indices,
            weights,
            layers,
            y: y.into_inner(),
            activation: Activation::default(),
            interleaved: false,
            limit: f32::INFINITY,
            alpha: None,
        }
    }

    /// What the gate goes through.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.activation = activation;
        self
    }

    /// On, the gate is the even outputs of `gate_up`, and `up` the odd ones.
    pub fn interleaved(mut self, interleaved: bool) -> Self {
        self.interleaved = interleaved;
        self
    }

    /// First clamps the gate to at most `limit`, and `up` to within that of 0.
    pub fn limit(mut self, limit: f32) -> Self {
        self.limit = limit;
        self
    }

    /// Takes gpt-oss's form of SiLU's gate: `gate * sigmoid(alpha * gate) * (up + 1)`.
    pub fn alpha(mut self, alpha: f32) -> Self {
        self.alpha = Some(alpha);
        self
    }
}

runnable!(Experts);

impl Operation for Experts<'_> {
    const NAME: [u8; 4] = *b"moes";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        let [[a, b, c], [d, e, f]] = [0, 1].map(|at| {
            let (ExpertLayer { matrices, order, bias, .. }, names) = (&self.layers[at], NAMES[at]);
            [
                Role::input(names[0], matrices),
                Role::input(names[1], order),
                Role::input(names[2], bias),
            ]
        });
        let (x, y) = (Role::input("x", &self.x), Role::output("y", &self.y));
        let (indices, weights) =
            (Role::input("indices", &self.indices), Role::input("weights", &self.weights));
        [x, indices, weights, a, b, c, d, e, f, y]
    }

    fn options(&self, words: &mut Words) {
        let Self {
            x: _,
            indices: _,
            weights: _,
            y: _,
            layers,
            activation,
            interleaved,
            limit,
            alpha,
        } = self;
        words.word(*activation as u64);
        words.flags([
            *interleaved,
            alpha.is_some(),
            layers[0].packing.is_some(),
            layers[1].packing.is_some(),
        ]);
        words.float(*limit);
        words.float(alpha.unwrap_or(1.0));
        for Packing { coding, n, k } in layers.iter().filter_map(|layer| layer.packing) {
            [coding.format as u32, coding.span, n, k]
                .into_iter()
                .for_each(|it| words.word(it.into()));
        }
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        Ok(Box::new(problem::Problem::new(self, device)?))
    }
}
