//! A language model's head and its cross-entropy, with both gradients, a chunk of tokens at a time.

mod cpu;
mod launches;
mod problem;

use crate::plan::{self, Operation, Role, Words, runnable};
use crate::{Device, Result, Tensor, TensorMut};

/// Each token's cross-entropy under a linear head, in memory that stops growing with the tokens.
///
/// ```text
/// logits = x[t] . weight^T, rounded to x's type
/// losses[t] = log(sum(exp(logits))) - logits[labels[t]]
/// ```
///
/// `x` is `[T, H]` and `weight` is `[V, H]`, both in f16 or bf16. `labels` is `[T]` in s32 or s64, and `losses` is `[T]` in
/// f32. The ignored label gives 0, and any other that is no token's gives NaN. The gradients are those of the sum of
/// `losses`, each times its [`dlosses`](Self::dlosses). On a GPU the plan needs a [workspace](crate::Plan::workspace_bytes).
///
/// ```
/// use ferrotile::{Device, DeviceId, LinearCrossEntropy, bf16};
///
/// // Two tokens of one column, and a head that finds both labels equally likely.
/// let device = Device::open(DeviceId::Auto)?;
/// let (x, weight) = (device.upload(&[bf16::ONE; 2])?, device.zeros::<bf16>(2)?);
/// let labels = device.upload(&[1i64, -100])?;
/// let (mut losses, mut dweight) = (device.zeros::<f32>(2)?, device.zeros::<f32>(2)?);
/// LinearCrossEntropy::new(x.view(&[2, 1])?, weight.view(&[2, 1])?, labels.view(&[2])?, losses.view_mut(&[2])?)
///     .dweight(dweight.view_mut(&[2, 1])?)
///     .run(&device)?;
/// assert!((losses.to_vec()?[0] - 2f32.ln()).abs() < 1e-6);
/// assert_eq!(dweight.to_vec()?, [0.5, -0.5]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct LinearCrossEntropy<'a> {
    x: Tensor<'a>,
    weight: Tensor<'a>,
    labels: Tensor<'a>,
    losses: Tensor<'a>,
    dlosses: Option<Tensor<'a>>,
    dx: Option<Tensor<'a>>,
    dweight: Option<Tensor<'a>>,
    ignore_index: i64,
    softcap: Option<f32>,
}

impl<'a> LinearCrossEntropy<'a> {
    /// With no gradients. It ignores the label -100.
    pub fn new(
        x: Tensor<'a>,
        weight: Tensor<'a>,
        labels: Tensor<'a>,
        losses: TensorMut<'a>,
    ) -> Self {
        Self {
            x,
            weight,
            labels,
            losses: losses.into_inner(),
            dlosses: None,
            dx: None,
            dweight: None,
            ignore_index: -100,
            softcap: None,
        }
    }

    /// The label of tokens that have no loss and no gradient.
    pub fn ignore_index(mut self, label: i64) -> Self {
        self.ignore_index = label;
        self
    }

    /// First turns each logit z into `cap * tanh(z / cap)`, as Gemma 2 does.
    pub fn softcap(mut self, cap: f32) -> Self {
        self.softcap = Some(cap);
        self
    }

    /// The gradient of each token's loss, as f32 `[T]` of any stride. Without it, each is 1.
    pub fn dlosses(mut self, dlosses: Tensor<'a>) -> Self {
        self.dlosses = dlosses.present();
        self
    }

    /// Gives the gradient of `x`, in its shape and type.
    pub fn dx(mut self, dx: TensorMut<'a>) -> Self {
        self.dx = dx.into_inner().present();
        self
    }

    /// Gives the gradient of `weight`, in its shape and in f32. It has the same bits in every run.
    pub fn dweight(mut self, dweight: TensorMut<'a>) -> Self {
        self.dweight = dweight.into_inner().present();
        self
    }
}

runnable!(LinearCrossEntropy);

impl Operation for LinearCrossEntropy<'_> {
    const NAME: [u8; 4] = *b"loss";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        [
            Role::input("x", &self.x),
            Role::input("weight", &self.weight),
            Role::input("labels", &self.labels),
            Role::input("dlosses", &self.dlosses),
            Role::output("losses", &self.losses),
            Role::output("dx", &self.dx),
            Role::output("dweight", &self.dweight),
        ]
    }

    fn options(&self, words: &mut Words) {
        let Self {
            x: _,
            weight: _,
            labels: _,
            losses: _,
            dlosses: _,
            dx: _,
            dweight: _,
            ignore_index,
            softcap,
        } = *self;
        words.word(ignore_index.cast_unsigned());
        words.flags([softcap.is_some()]);
        words.float(softcap.unwrap_or(0.0));
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        Ok(Box::new(problem::Problem::new(self, device)?))
    }
}
