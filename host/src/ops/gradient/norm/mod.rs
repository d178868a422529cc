//! The backward pass of layernorm and RMSNorm.

mod cpu;
mod launches;
mod problem;

use crate::plan::{self, Operation, Role, Words, runnable};
use crate::{Device, Result, Tensor, TensorMut};

/// The gradients of a [`Norm`](crate::Norm) that is neither quantised nor smoothed.
///
/// ```text
/// n = (s - mean) * inv_std            g = dy * (weight + weight_offset)
/// dx = inv_std * (g - mean(g) - n * mean(g * n)) + dsum          RMS: mean = mean(g) = 0
/// dweight, dbias, dx_bias = the sums over rows of dy * n, dy, dx
/// ```
///
/// Give it the forward pass's inputs and options, and whichever gradients are wanted. It computes the
/// statistics again. Tensors of `x`'s shape may have any strides, and the others are packed. The bits
/// of the sums depend on the shape and the kind of device, and not on its size, the layouts or the run.
///
/// ```
/// use ferrotile::{Device, DeviceId, NormBackward, Tensor, TensorMut};
///
/// let ([x, dy, weight], mut dx, mut dweight) = ([[2.0f32, 2.0], [1.0, 0.0], [4.0, 5.0]], [0f32; 2], [0f32; 2]);
/// let view = |values| Tensor::from_slice(values, &[2]);
/// NormBackward::new(view(&x)?, view(&dy)?)
///     .rms(true)
///     .eps(0.0)
///     .weight(view(&weight)?)
///     .dx(TensorMut::from_slice(&mut dx, &[2])?)
///     .dweight(TensorMut::from_slice(&mut dweight, &[2])?)
///     .run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!((dx, dweight), ([1.0, -1.0], [1.0, 0.0]));
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct NormBackward<'a> {
    /// In the order of [`NAMES`].
    tensors: [Option<Tensor<'a>>; NAMES.len()],
    options: Options,
}

/// Those of `x`'s shape, those of a row's, and the statistics.
const NAMES: [&str; 13] = [
    "x",
    "residual",
    "dy",
    "dsum",
    "dx",
    "dresidual",
    "x_bias",
    "weight",
    "dweight",
    "dbias",
    "dx_bias",
    "mean",
    "inv_std",
];

fn is_written(at: usize) -> bool {
    matches!(at, 4 | 5 | 8..=10)
}

/// The choices that need no tensor.
#[derive(Clone, Copy, Debug)]
struct Options {
    axes: usize,
    rms: bool,
    eps: f32,
    weight_offset: f32,
    round_residual: bool,
    round_before_weight: bool,
}

macro_rules! tensors {
    ($($(#[$doc:meta])* $name:ident($type:ident $(, $inner:ident)?) = $at:literal;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(mut self, $name: $type<'a>) -> Self {
            self.tensors[$at] = $name$(.$inner())?.present();
            self
        }
    )*};
}

macro_rules! options {
    ($($name:ident: $type:ty),*) => {$(
        #[doc = concat!("As [in the forward pass](crate::Norm::", stringify!($name), ").")]
        #[inline]
        pub fn $name(mut self, $name: $type) -> Self {
            self.options.$name = $name;
            self
        }
    )*};
}

impl<'a> NormBackward<'a> {
    /// Of layernorm, from its input and the gradient of its result, which have one shape and type.
    #[inline]
    pub fn new(x: Tensor<'a>, dy: Tensor<'a>) -> Self {
        let mut tensors = [const { None }; NAMES.len()];
        (tensors[0], tensors[2]) = (Some(x), Some(dy));
        let options = Options {
            axes: 1,
            rms: false,
            eps: 1e-5,
            weight_offset: 0.0,
            round_residual: false,
            round_before_weight: false,
        };
        Self { tensors, options }
    }

    options!(axes: usize, rms: bool, eps: f32, weight_offset: f32, round_residual: bool, round_before_weight: bool);

    tensors! {
        /// The forward pass's residual. If that pass normalised the sum as it stored it, it is quicker
        /// to give that sum as `x`, with no residual and no `x_bias`.
        residual(Tensor) = 1;
        /// The gradient of the stored sum, in that sum's type.
        dsum(Tensor) = 3;
        /// Receives the gradient of `x`, in its type.
        dx(TensorMut, into_inner) = 4;
        /// Receives the same values in the residual's type.
        dresidual(TensorMut, into_inner) = 5;
        /// The forward pass's `x_bias`.
        x_bias(Tensor) = 6;
        /// The forward pass's weight.
        weight(Tensor) = 7;
        /// Receives the weight's gradient, in f16, bf16 or f32.
        dweight(TensorMut, into_inner) = 8;
        /// Likewise, the bias's.
        dbias(TensorMut, into_inner) = 9;
        /// Likewise, that of `x_bias`.
        dx_bias(TensorMut, into_inner) = 10;
        /// The mean that the forward pass [was given](crate::Norm::mean), and not one that it saved.
        mean(Tensor) = 11;
        /// Likewise, its `inv_std`. Given statistics are constants, so `dx` is `inv_std * g + dsum`.
        inv_std(Tensor) = 12;
    }
}

runnable!(NormBackward);

impl Operation for NormBackward<'_> {
    const NAME: [u8; 4] = *b"dnor";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        std::array::from_fn::<_, { NAMES.len() }, _>(|at| {
            let role = if is_written(at) { Role::output } else { Role::input };
            role(NAMES[at], &self.tensors[at])
        })
    }

    fn options(&self, words: &mut Words) {
        let Options { axes, rms, eps, weight_offset, round_residual, round_before_weight } =
            self.options;
        words.flags([rms, round_residual, round_before_weight]);
        words.word(axes as u64);
        words.float(eps);
        words.float(weight_offset);
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        problem::validate(self, device)
    }
}
