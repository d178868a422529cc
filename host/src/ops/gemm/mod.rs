//! The matrix product, with scales, a bias and a residual.

mod arguments;
mod choice;
mod cost;
mod cpu;
mod operation;
mod pipeline;
mod problem;
mod ring;
mod shapes;

pub use choice::{gemm_choices, with_choice};
pub use pipeline::GemmPipeline;
pub(crate) use problem::Problem;

use crate::plan::runnable;
use crate::{Device, GemmPipelineScheduler, Result, Tensor, TensorMut};

/// A matrix product as in a linear layer: `a` is `[M, K]`, `b` is `[N, K]` and `c` is `[M, N]`.
///
/// ```text
/// c[m, n] = (sum over k of a[m, k] * b[n, k]) * a_scale[m] * b_scale[n] + bias[n] + residual[m, n]
/// ```
///
/// `a` and `b` have one type: f16, bf16, s8 or fp8. The CPU takes every fp8 form, and a GPU the two
/// that its matrix cores read. `c` is f32, f16 or bf16, and what it held before does not matter. The
/// other tensors are optional, and one that is [absent](crate::TensorDesc::ABSENT) counts as not
/// given. Sums of s8 are exact, and a row's bits depend on no other row.
///
/// `a` and `b` may have any strides, and the rows of `c` any distance. M, N and K may be 0. K is at
/// most 2^31 - 1, and for s8 at most 131071, so that no sum overflows s32.
///
/// ```
/// use ferrotile::{Device, DeviceId, Gemm};
///
/// // Two quantised tokens, each with its scale, through a layer of three outputs.
/// let device = Device::open(DeviceId::Auto)?;
/// let a = device.upload(&[1i8, 2, 3, 4])?;
/// let b = device.upload(&[1i8, 0, 0, 1, 1, 1])?;
/// let (a_scale, bias) = (device.upload(&[1.0f32, 0.5])?, device.upload(&[0.0f32, 0.0, 10.0])?);
/// let mut c = device.zeros::<f32>(6)?;
/// Gemm::new(a.view(&[2, 2])?, b.view(&[3, 2])?, c.view_mut(&[2, 3])?)
///     .a_scale(a_scale.view(&[2])?)
///     .bias(bias.view(&[3])?)
///     .run(&device)?;
/// assert_eq!(c.to_vec()?, [1.0, 2.0, 13.0, 1.5, 2.0, 13.5]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a product does nothing until it is run"]
pub struct Gemm<'a> {
    a: Tensor<'a>,
    b: Tensor<'a>,
    c: Tensor<'a>,
    bias: Option<Tensor<'a>>,
    a_scale: Option<Tensor<'a>>,
    b_scale: Option<Tensor<'a>>,
    a_block_scale: Option<Tensor<'a>>,
    b_block_scale: Option<Tensor<'a>>,
    residual: Option<Tensor<'a>>,
    ends: Option<Tensor<'a>>,
    transpose_b: bool,
    fast_accum: bool,
    split_k: bool,
    scheduler: Option<GemmPipelineScheduler>,
    /// Which of [`gemm_choices`] to take in place of the planner's.
    choice: Option<usize>,
}

impl<'a> Gemm<'a> {
    /// The product of `a` and the transpose of `b`, written to `c`.
    #[inline]
    pub fn new(a: Tensor<'a>, b: Tensor<'a>, c: TensorMut<'a>) -> Self {
        Self {
            a,
            b,
            c: c.into_inner(),
            bias: None,
            a_scale: None,
            b_scale: None,
            a_block_scale: None,
            b_block_scale: None,
            residual: None,
            ends: None,
            transpose_b: true,
            fast_accum: false,
            split_k: false,
            scheduler: None,
            choice: None,
        }
    }

    /// Is added to each column after the scales. Shape `[N]`; f32, f16 or bf16.
    #[inline]
    pub fn bias(mut self, bias: Tensor<'a>) -> Self {
        self.bias = bias.present();
        self
    }

    /// Multiplies each row's sums. It is f32, f16 or bf16, of shape `[M]` or `[M, 1]`, or one element
    /// for all.
    #[inline]
    pub fn a_scale(mut self, a_scale: Tensor<'a>) -> Self {
        self.a_scale = a_scale.present();
        self
    }

    /// Multiplies each column's sums. It is f32, f16 or bf16, of shape `[N]`, `[N, 1]` or `[1, N]`, or
    /// one element for all.
    #[inline]
    pub fn b_scale(mut self, b_scale: Tensor<'a>) -> Self {
        self.b_scale = b_scale.present();
        self
    }

    /// Multiplies each 128 elements of each row of an 8-bit `a`, as [`Norm::quant_group`] writes them.
    /// It is f32, of shape `[M, ceil(K / 128)]` and any strides.
    ///
    /// [`Norm::quant_group`]: crate::Norm::quant_group
    #[inline]
    pub fn a_block_scale(mut self, scale: Tensor<'a>) -> Self {
        self.a_block_scale = scale.present();
        self
    }

    /// Multiplies each block of 128 x 128 elements of an 8-bit `b`. It is f32, of any strides, and has
    /// shape `[ceil(N / 128), ceil(K / 128)]` whichever way `b` is given.
    #[inline]
    pub fn b_block_scale(mut self, scale: Tensor<'a>) -> Self {
        self.b_block_scale = scale.present();
        self
    }

    /// Is added last, in f32. It has `c`'s shape and columns that adjoin, and is f32, f16 or bf16.
    #[inline]
    pub fn residual(mut self, residual: Tensor<'a>) -> Self {
        self.residual = residual.present();
        self
    }

    /// Gives each of G groups of rows a `b` of its own, as in a mixture of experts. `ends` is s32, of
    /// shape `[G]`, and says where each group's rows end. Only the device reads it.
    ///
    /// `b`, `b_scale`, `b_block_scale` and `bias` then have a first dimension of G. A group may be
    /// empty. Rows after the last end are multiplied by nothing: they are zero, or the residual. If an
    /// end is less than the one before it or more than M, all rows from that one on are NaN.
    #[inline]
    pub fn group_ends(mut self, ends: Tensor<'a>) -> Self {
        self.ends = ends.present();
        self
    }

    /// Off, `b` has shape `[K, N]`. On by default: `b` has shape `[N, K]`.
    #[inline]
    pub fn transpose_b(mut self, transpose: bool) -> Self {
        self.transpose_b = transpose;
        self
    }

    /// Leaves each float sum in the matrix unit from start to end, as vendors' libraries do. That
    /// is faster, but the error then grows with K on one-signed or cancelling data, and may pass
    /// the stated bound. Off by default. It changes nothing for s8, with block scales or on the CPU.
    #[inline]
    pub fn fast_accum(mut self, fast: bool) -> Self {
        self.fast_accum = fast;
        self
    }

    /// Lets compute units that would be idle share a long K, where M and N are small and the inputs have
    /// 16 bits. The results are the same. The plan may then need a [workspace](crate::Plan::workspace_bytes), so
    /// this is off by default, and is for a plan that is kept, recorded or lent one.
    #[inline]
    pub fn split_k(mut self, split: bool) -> Self {
        self.split_k = split;
        self
    }

    /// Overrides the planner, which chooses by shape. The results are the same, and the CPU
    /// ignores it. `Default` stands in for one that has no kernel, as with block scales.
    #[inline]
    pub fn scheduler(mut self, scheduler: GemmPipelineScheduler) -> Self {
        self.scheduler = Some(scheduler);
        self
    }

    /// Validates the product for `device`, and says which pipeline would run it: none on the CPU.
    pub fn pipeline(&self, device: &Device) -> Result<Option<GemmPipeline>> {
        let problem = Problem::new(self, device)?;
        device
            .backend()
            .gpu()
            .map(|gpu| Ok(choice::choose(&problem, &gpu)?.pipeline(&problem)))
            .transpose()
    }
}

runnable!(Gemm);
