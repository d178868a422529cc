//! The routing of a mixture of experts.

mod cpu;
mod problem;

use crate::plan::{self, Operation, Role, Words, runnable};
use crate::{Device, Result, Tensor, TensorMut};

/// How a router's logits become scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scoring {
    /// The softmax over all experts.
    #[default]
    Softmax,
    /// Each logit's sigmoid.
    Sigmoid,
}

/// Chooses each token's k best experts, and weighs them by their scores.
///
/// `logits` is `[..., E]` in f32, f16 or bf16, with E at most 1024. `weights` is f32 and `indices` is s32 or s64,
/// both `[..., k]`. The best comes first, and of equals the lower index. A token with a NaN logit has NaN
/// weights, and still k different experts.
///
/// ```
/// use ferrotile::{Device, DeviceId, Route, Tensor, TensorMut};
///
/// let (logits, mut weights, mut indices) = ([0.0f32, 2.0, 1.0, 2.0], [0f32; 2], [0i32; 2]);
/// Route::new(
///     Tensor::from_slice(&logits, &[1, 4])?,
///     TensorMut::from_slice(&mut weights, &[1, 2])?,
///     TensorMut::from_slice(&mut indices, &[1, 2])?,
/// )
/// .normalize(true)
/// .run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!((weights, indices), ([0.5, 0.5], [1, 3]));
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Route<'a> {
    logits: Tensor<'a>,
    weights: Tensor<'a>,
    indices: Tensor<'a>,
    bias: Option<Tensor<'a>>,
    scoring: Scoring,
    normalize: bool,
    /// How many there are, and how many are kept.
    groups: [usize; 2],
    scale: f32,
}

impl<'a> Route<'a> {
    /// By softmax, with no other option.
    pub fn new(logits: Tensor<'a>, weights: TensorMut<'a>, indices: TensorMut<'a>) -> Self {
        Self {
            logits,
            weights: weights.into_inner(),
            indices: indices.into_inner(),
            bias: None,
            scoring: Scoring::default(),
            normalize: false,
            groups: [1, 1],
            scale: 1.0,
        }
    }

    /// How the logits become scores.
    pub fn scoring(mut self, scoring: Scoring) -> Self {
        self.scoring = scoring;
        self
    }

    /// Divides the chosen scores by their sum, plus 10^-20 if they are sigmoids. With softmax that is the
    /// softmax of the chosen logits, as in gpt-oss.
    pub fn normalize(mut self, normalize: bool) -> Self {
        self.normalize = normalize;
        self
    }

    /// Is added to the scores to choose by, and does not enter the weights. It is `[E]`, in f32 or the logits'
    /// type.
    pub fn bias(mut self, bias: Tensor<'a>) -> Self {
        self.bias = bias.present();
        self
    }

    /// Cuts the experts into so many equal `groups`, and chooses only within the `top_groups` best. A group is as
    /// good as its best score, as in DeepSeek V2, or with a bias as the sum of its best two, as in V3.
    pub fn groups(mut self, groups: usize, top_groups: usize) -> Self {
        self.groups = [groups, top_groups];
        self
    }

    /// Multiplies the weights last.
    pub fn scale(mut self, scale: f32) -> Self {
        self.scale = scale;
        self
    }
}

runnable!(Route);

impl Operation for Route<'_> {
    const NAME: [u8; 4] = *b"rout";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        [
            Role::input("logits", &self.logits),
            Role::input("bias", &self.bias),
            Role::output("weights", &self.weights),
            Role::output("indices", &self.indices),
        ]
    }

    fn options(&self, words: &mut Words) {
        let Self { logits: _, weights: _, indices: _, bias: _, scoring, normalize, groups, scale } =
            *self;
        words.word(scoring as u64);
        words.flags([normalize]);
        groups.into_iter().for_each(|count| words.word(count as u64));
        words.float(scale);
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        Ok(Box::new(problem::Problem::new(self, device)?))
    }
}
