//! Products with packed weights.

mod arrange;
mod cpu;
mod launches;
mod problem;
mod widen;

pub use self::widen::Widen;
use crate::plan::{self, Operation, Role, Words, runnable};
use crate::{Device, Packing, Result, Tensor, TensorMut};

/// A linear layer whose weights stay quantised: `a` is `[M, K]` in f16 or bf16, and `c` is `[M, N]` in f32, f16 or bf16.
///
/// ```text
/// c[m, n] = (sum over k of a[m, k] * w[n, k]) + bias[n] + residual[m, n]
/// ```
///
/// Each weight has its exact value, and a row's bits depend on no other row.
#[derive(Debug)]
#[must_use = "a product does nothing until it is run"]
pub struct PackedGemm<'a> {
    a: Tensor<'a>,
    weights: Tensor<'a>,
    packing: Packing,
    c: Tensor<'a>,
    order: Option<Tensor<'a>>,
    bias: Option<Tensor<'a>>,
    residual: Option<Tensor<'a>>,
    ends: Option<Tensor<'a>>,
    tile: Option<(u32, bool)>,
}

impl<'a> PackedGemm<'a> {
    /// The product of `a` and the transpose of `weights`, written to `c`. The weights are u8, of shape
    /// `[packing.bytes()]`, and start at a multiple of 16 bytes.
    #[inline]
    pub fn new(a: Tensor<'a>, weights: Tensor<'a>, packing: Packing, c: TensorMut<'a>) -> Self {
        let c = c.into_inner();
        Self {
            a,
            weights,
            packing,
            c,
            order: None,
            bias: None,
            residual: None,
            ends: None,
            tile: None,
        }
    }

    /// The column of `a` that each column of codes multiplies, as s32 `[K]`. One that does not exist gives NaN.
    #[inline]
    pub fn order(mut self, order: Tensor<'a>) -> Self {
        self.order = order.present();
        self
    }

    /// Is added to each column. Shape `[N]`; f32, f16 or bf16.
    #[inline]
    pub fn bias(mut self, bias: Tensor<'a>) -> Self {
        self.bias = bias.present();
        self
    }

    /// Is added last, in f32. It has `c`'s shape and columns that adjoin, and is f32, f16 or bf16.
    #[inline]
    pub fn residual(mut self, residual: Tensor<'a>) -> Self {
        self.residual = residual.present();
        self
    }

    /// As [`Gemm::group_ends`](crate::Gemm::group_ends): the weights and the bias gain a first dimension of G.
    #[inline]
    pub fn group_ends(mut self, ends: Tensor<'a>) -> Self {
        self.ends = ends.present();
        self
    }
}

/// Has a GPU prefer tiles of so many rows, and K split between workgroups or not, wherever it can.
pub fn with_tile(gemm: PackedGemm<'_>, tile: (u32, bool)) -> PackedGemm<'_> {
    PackedGemm { tile: Some(tile), ..gemm }
}

runnable!(PackedGemm);

impl Operation for PackedGemm<'_> {
    const NAME: [u8; 4] = *b"pack";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        [
            Role::input("a", &self.a),
            Role::input("weights", &self.weights),
            Role::input("order", &self.order),
            Role::input("bias", &self.bias),
            Role::input("residual", &self.residual),
            Role::input("ends", &self.ends),
            Role::output("c", &self.c),
        ]
    }

    fn options(&self, words: &mut Words) {
        describe(self.packing, words);
        words.word(
            self.tile.map_or(0, |(rows, is_split)| u64::from(rows) << 1 | u64::from(is_split)),
        );
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        Ok(Box::new(problem::Problem::new(self, device)?))
    }
}

fn describe(Packing { coding, n, k }: Packing, words: &mut Words) {
    [coding.format as u32, coding.span, n, k].into_iter().for_each(|it| words.word(it.into()));
}
