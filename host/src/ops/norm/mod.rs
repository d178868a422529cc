//! Layernorm and RMSNorm, with their fusions.

mod cpu;
mod launches;
mod offsets;
mod operation;
mod problem;
mod switches;

pub(crate) use offsets::Offsets;
pub(crate) use problem::{Check, Problem, Quant, Scaling};

use crate::plan::runnable;
use crate::{ScaleRule, Tensor, TensorMut};

/// Layernorm or RMSNorm over the last dimensions, fused with what surrounds it in a transformer.
///
/// ```text
/// s = x + x_bias + residual                              residual_out = s
/// n = (s - mean) * inv_std                               RMS: mean = 0
/// v = (n * (weight + weight_offset) + bias) * smooth_scale
/// y = v, or quantised: nearest(v / scale) within ±Q      scale = max|v| / Q, or static_scale
/// ```
///
/// Every tensor but `x` and `y` is optional. `x` is f16, bf16 or f32. `y` has the same type, or is
/// quantised by being s8, fp8 or fp4. The per-column tensors and the residual each have `x`'s type or
/// f32; statistics are f32, and scales f32 or E8M0. Arithmetic is f32, and narrowing rounds to nearest even.
///
/// A row is the last dimension, or the last [`axes`](Self::axes), and is one contiguous run of from
/// 1 to 2^24 elements. The other dimensions of `x`, `y` and the residuals may have any strides; all
/// other tensors are packed. Below, `[N]` stands for a row's shape and `[...]` for the dimensions
/// before it. An optional tensor that is [absent](crate::TensorDesc::ABSENT) counts as not given.
///
/// ```
/// use ferrotile::{Device, DeviceId, Norm, Tensor, TensorMut};
///
/// // Add the residual in place, apply RMSNorm, and quantise to s8, in one pass.
/// let (x, mut residual) = ([1.0f32, -2.0], [2.0f32, -2.0]);
/// let (mut y, mut scale) = ([0i8; 2], [0.0f32]);
/// Norm::new(Tensor::from_slice(&x, &[1, 2])?, TensorMut::from_slice(&mut y, &[1, 2])?)
///     .rms(true)
///     .residual_in_place(TensorMut::from_slice(&mut residual, &[1, 2])?)
///     .scale_out(TensorMut::from_slice(&mut scale, &[1, 1])?)
///     .run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!((residual, y), ([3.0, -4.0], [95, -127]));
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a norm does nothing until it is run"]
pub struct Norm<'a> {
    x: Tensor<'a>,
    y: Tensor<'a>,
    x_bias: Option<Tensor<'a>>,
    residual: Option<Tensor<'a>>,
    residual_out: Option<Tensor<'a>>,
    weight: Option<Tensor<'a>>,
    bias: Option<Tensor<'a>>,
    smooth_scale: Option<Tensor<'a>>,
    static_scale: Option<Tensor<'a>>,
    scale: Option<Tensor<'a>>,
    mean: Option<Tensor<'a>>,
    inv_std: Option<Tensor<'a>>,
    options: Options,
}

/// The choices that need no tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) axes: usize,
    pub(crate) rms: bool,
    pub(crate) eps: f32,
    pub(crate) weight_offset: f32,
    pub(crate) round_residual: bool,
    pub(crate) round_before_weight: bool,
    pub(crate) welford: bool,
    pub(crate) two_pass: bool,
    pub(crate) fast_div: bool,
    /// Whether the mean is read, and whether inv_std is.
    pub(crate) are_given: [bool; 2],
    quant_group: Option<usize>,
    quant_max: Option<f32>,
    scale_rule: ScaleRule,
}

impl<'a> Norm<'a> {
    /// Layernorm from `x` to `y`, which have the same shape.
    #[inline]
    pub fn new(x: Tensor<'a>, y: TensorMut<'a>) -> Self {
        Self::between(x, y.into_inner())
    }

    /// Layernorm that overwrites `x` with its result.
    pub fn in_place(x: TensorMut<'a>) -> Self {
        let x = x.into_inner();
        Self::between(x.clone(), x)
    }

    fn between(x: Tensor<'a>, y: Tensor<'a>) -> Self {
        Self {
            x,
            y,
            x_bias: None,
            residual: None,
            residual_out: None,
            weight: None,
            bias: None,
            smooth_scale: None,
            static_scale: None,
            scale: None,
            mean: None,
            inv_std: None,
            options: Options {
                axes: 1,
                rms: false,
                eps: 1e-5,
                weight_offset: 0.0,
                round_residual: false,
                round_before_weight: false,
                welford: true,
                two_pass: false,
                fast_div: true,
                are_given: [false; 2],
                quant_group: None,
                quant_max: None,
                scale_rule: ScaleRule::default(),
            },
        }
    }

    /// Normalises over the last `count` dimensions together, as PyTorch does for a
    /// `normalized_shape` of that length. The default is 1.
    ///
    /// ```
    /// use ferrotile::{Device, DeviceId, Norm, Tensor, TensorMut};
    ///
    /// let (mut x, weight, mut mean) = ([1.0f32, 1.0, 5.0, 5.0], [1.0f32, 2.0, 3.0, 4.0], [0.0f32]);
    /// Norm::in_place(TensorMut::from_slice(&mut x, &[1, 2, 2])?)
    ///     .axes(2)
    ///     .eps(0.0)
    ///     .weight(Tensor::from_slice(&weight, &[2, 2])?)
    ///     .mean_out(TensorMut::from_slice(&mut mean, &[1])?)
    ///     .run(&Device::open(DeviceId::Cpu)?)?;
    /// assert_eq!((x, mean), ([-1.0, -2.0, 3.0, 4.0], [3.0]));
    /// # Ok::<(), ferrotile::Error>(())
    /// ```
    #[inline]
    pub fn axes(mut self, count: usize) -> Self {
        self.options.axes = count;
        self
    }

    /// RMSNorm in place of layernorm: the mean is taken as 0.
    #[inline]
    pub fn rms(mut self, rms: bool) -> Self {
        self.options.rms = rms;
        self
    }

    /// What is added to the variance: finite and not negative. The default is 1e-5.
    #[inline]
    pub fn eps(mut self, eps: f32) -> Self {
        self.options.eps = eps;
        self
    }

    /// Multiplies each column after normalising. Shape `[N]`; without it the weight is 1.
    #[inline]
    pub fn weight(mut self, weight: Tensor<'a>) -> Self {
        self.weight = weight.present();
        self
    }

    /// Is added to the weight in f32. Gemma's is 1.
    #[inline]
    pub fn weight_offset(mut self, offset: f32) -> Self {
        // The two zeros have one descriptor, so they must have one result.
        self.options.weight_offset = offset + 0.0;
        self
    }

    /// Is added to each column after the weight. Shape `[N]`.
    #[inline]
    pub fn bias(mut self, bias: Tensor<'a>) -> Self {
        self.bias = bias.present();
        self
    }

    /// Is added to each column of `x` first. Shape `[N]`.
    #[inline]
    pub fn x_bias(mut self, x_bias: Tensor<'a>) -> Self {
        self.x_bias = x_bias.present();
        self
    }

    /// Is added to `x` before normalising. It has `x`'s shape.
    #[inline]
    pub fn residual(mut self, residual: Tensor<'a>) -> Self {
        self.residual = residual.present();
        self
    }

    /// Receives the sum that is normalised. It has `x`'s shape, and the residual's type.
    #[inline]
    pub fn residual_out(mut self, residual_out: TensorMut<'a>) -> Self {
        self.residual_out = residual_out.into_inner().present();
        self
    }

    /// Is added to `x` before normalising, and overwritten with the sum.
    #[inline]
    pub fn residual_in_place(mut self, residual: TensorMut<'a>) -> Self {
        self.residual_out = residual.into_inner().present();
        self.residual.clone_from(&self.residual_out);
        self
    }

    /// Normalises the sum as rounded to the residual's type (`x`'s if there is none), as separate
    /// add and norm kernels would. By default the f32 sum is normalised.
    #[inline]
    pub fn round_residual(mut self, round: bool) -> Self {
        self.options.round_residual = round;
        self
    }

    /// Rounds the normalised value to `x`'s type before the weight, as Llama does in transformers.
    #[inline]
    pub fn round_before_weight(mut self, round: bool) -> Self {
        self.options.round_before_weight = round;
        self
    }

    /// Multiplies each column last, as SmoothQuant does. Shape `[N]`.
    #[inline]
    pub fn smooth_scale(mut self, smooth_scale: Tensor<'a>) -> Self {
        self.smooth_scale = smooth_scale.present();
        self
    }

    /// Quantises dynamically, and receives the scales. Shape `[..., groups]`, or `[...]` for one
    /// scale a row.
    #[inline]
    pub fn scale_out(mut self, scale: TensorMut<'a>) -> Self {
        self.scale = scale.into_inner().present();
        self
    }

    /// Quantises by this one f32 element in place of a dynamic scale.
    #[inline]
    pub fn static_scale(mut self, static_scale: Tensor<'a>) -> Self {
        self.static_scale = static_scale.present();
        self
    }

    /// One dynamic scale for each 32, 64 or 128 columns. A row's last group may be shorter.
    #[inline]
    pub fn quant_group(mut self, columns: usize) -> Self {
        self.options.quant_group = Some(columns);
        self
    }

    /// Q, the largest quantised magnitude: a positive value of `y`'s type, by default its largest.
    #[inline]
    pub fn quant_max(mut self, max: f32) -> Self {
        self.options.quant_max = Some(max);
        self
    }

    /// How an E8M0 scale is chosen. With those, groups of 32 make MXFP8 or MXFP4.
    #[inline]
    pub fn scale_rule(mut self, rule: ScaleRule) -> Self {
        self.options.scale_rule = rule;
        self
    }

    /// Receives each row's mean. Shape `[...]`, `[..., 1]`, or `x`'s with 1 for each of the axes.
    #[inline]
    pub fn mean_out(mut self, mean: TensorMut<'a>) -> Self {
        (self.mean, self.options.are_given[0]) = (mean.into_inner().present(), false);
        self
    }

    /// Receives each row's `1 / sqrt(variance + eps)`, shaped as the mean is.
    #[inline]
    pub fn inv_std_out(mut self, inv_std: TensorMut<'a>) -> Self {
        (self.inv_std, self.options.are_given[1]) = (inv_std.into_inner().present(), false);
        self
    }

    /// Each row's mean, shaped as for [`Self::mean_out`], in place of a computed one. It goes with
    /// [`Self::inv_std`], and not with [`Self::rms`].
    #[inline]
    pub fn mean(mut self, mean: Tensor<'a>) -> Self {
        self.mean = mean.present();
        self.options.are_given[0] = self.mean.is_some();
        self
    }

    /// Each row's inverse deviation, in place of a computed one. eps is then unused.
    #[inline]
    pub fn inv_std(mut self, inv_std: Tensor<'a>) -> Self {
        self.inv_std = inv_std.present();
        self.options.are_given[1] = self.inv_std.is_some();
        self
    }

    /// Off, statistics come from a sum and a sum of squares, which is accurate only while the mean
    /// is small beside the deviation. On by default.
    #[inline]
    pub fn welford(mut self, welford: bool) -> Self {
        self.options.welford = welford;
        self
    }

    /// Reads each row again in place of keeping it on chip, as long rows always are. The results
    /// are the same.
    #[inline]
    pub fn two_pass(mut self, two_pass: bool) -> Self {
        self.options.two_pass = two_pass;
        self
    }

    /// Off, IEEE division and square root replace the GPU's reciprocals. On by default.
    #[inline]
    pub fn fast_div(mut self, fast_div: bool) -> Self {
        self.options.fast_div = fast_div;
        self
    }
}

runnable!(Norm);
