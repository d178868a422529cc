//! Rotary position embedding.

mod caching;
mod cpu;
mod launches;
mod problem;

use crate::plan::{self, Operation, Role, Words, runnable};
use crate::{Device, Result, Tensor, TensorMut};

/// Rotary position embedding of query and key heads in one launch, after an optional RMSNorm of each.
///
/// ```text
/// n = x / sqrt(mean(x^2) + eps) * (weight + weight_offset)      with a weight; otherwise n = x
/// (a, b) becomes (a cos - b sin, b cos + a sin)                 for each pair of n's first R columns
/// ```
///
/// q and k are `[..., heads, D]` in f16, bf16 or f32, with stride 1 along D, which is at most 4096.
/// They may differ in their heads and their other strides. `cos` and `sin` are `[positions, R / 2]`.
/// Those and the weights have q's type or f32. Without [`positions`](Self::positions), a token's
/// position is its index in the dimension before the heads.
///
/// ```
/// use ferrotile::{Device, DeviceId, Rope, Tensor, TensorMut};
///
/// // One token's fused QKV, with one head of each, turns by a right angle. v stays as it is.
/// let mut qkv = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
/// let (q, kv) = TensorMut::from_slice(&mut qkv, &[1, 3, 2])?.split_at(1, 1)?;
/// let (cos, sin) = (Tensor::from_slice(&[0.0f32], &[1, 1])?, Tensor::from_slice(&[1.0f32], &[1, 1])?);
/// Rope::in_place(q, cos, sin).k_in_place(kv.split_at(1, 1)?.0).run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!(qkv, [-2.0, 1.0, -4.0, 3.0, 5.0, 6.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Rope<'a> {
    /// q, q_out, k and k_out.
    heads: [Option<Tensor<'a>>; 4],
    /// cos and sin.
    tables: [Tensor<'a>; 2],
    /// Of q and of k.
    weights: [Option<Tensor<'a>>; 2],
    positions: Option<Tensor<'a>>,
    /// v, k_cache, v_cache and slots.
    caching: Option<[Tensor<'a>; 4]>,
    options: Options,
}

/// The choices that need no tensor.
#[derive(Clone, Copy, Debug)]
struct Options {
    has_wide_positions: bool,
    interleaved: bool,
    inverse: bool,
    eps: f32,
    weight_offset: f32,
}

const HEADS: [&str; 4] = ["q", "q_out", "k", "k_out"];
const TABLES: [&str; 2] = ["cos", "sin"];
const WEIGHTS: [&str; 2] = ["q_weight", "k_weight"];
const CACHING: [&str; 4] = ["v", "k_cache", "v_cache", "slots"];

impl<'a> Rope<'a> {
    /// Turns `q` into `q_out`, which has its shape and type.
    pub fn new(q: Tensor<'a>, q_out: TensorMut<'a>, cos: Tensor<'a>, sin: Tensor<'a>) -> Self {
        Self::between(q, q_out.into_inner(), [cos, sin])
    }

    /// Overwrites `q` with its result.
    pub fn in_place(q: TensorMut<'a>, cos: Tensor<'a>, sin: Tensor<'a>) -> Self {
        let q = q.into_inner();
        Self::between(q.clone(), q, [cos, sin])
    }

    fn between(q: Tensor<'a>, q_out: Tensor<'a>, tables: [Tensor<'a>; 2]) -> Self {
        Self {
            heads: [Some(q), Some(q_out), None, None],
            tables,
            weights: [None, None],
            positions: None,
            caching: None,
            options: Options {
                has_wide_positions: false,
                interleaved: false,
                inverse: false,
                eps: 1e-6,
                weight_offset: 0.0,
            },
        }
    }

    /// Turns `k` into `k_out` too.
    pub fn k(mut self, k: Tensor<'a>, k_out: TensorMut<'a>) -> Self {
        (self.heads[2], self.heads[3]) = (Some(k), Some(k_out.into_inner()));
        self
    }

    /// Overwrites `k` with its result too.
    pub fn k_in_place(mut self, k: TensorMut<'a>) -> Self {
        self.heads[2] = Some(k.into_inner());
        self.heads[3] = self.heads[2].clone();
        self
    }

    /// Also writes k's results, and `v` as it is, to each token's slot of a KV cache.
    ///
    /// `v` has k's shape and type. The caches are `[pages, page size, heads, D]`, each with its own
    /// strides. `slots` is `[...]`, in s32 or s64, and each is `page * page size + offset`. A slot that
    /// is negative or past the end writes nothing. A slot that tokens share gets any mixture of them.
    pub fn caches(
        mut self,
        v: Tensor<'a>,
        k_cache: TensorMut<'a>,
        v_cache: TensorMut<'a>,
        slots: Tensor<'a>,
    ) -> Self {
        self.caching = Some([v, k_cache.into_inner(), v_cache.into_inner(), slots]);
        self
    }

    /// Each token's row of the tables, as s32 of a shape that broadcasts to `[...]`. A token whose
    /// position is outside the tables becomes NaN.
    pub fn positions(mut self, positions: Tensor<'a>) -> Self {
        (self.positions, self.options.has_wide_positions) = (positions.present(), false);
        self
    }

    /// As [`Self::positions`], for 64-bit integers. Each is viewed as a last dimension of two s32.
    pub fn positions_64(mut self, halves: Tensor<'a>) -> Self {
        (self.positions, self.options.has_wide_positions) = (halves.present(), true);
        self
    }

    /// Pair `i` is columns `2i` and `2i + 1`, as in GPT-J. By default it is `i` and `i + R / 2`, as in
    /// GPT-NeoX and Llama.
    pub fn interleaved(mut self, interleaved: bool) -> Self {
        self.options.interleaved = interleaved;
        self
    }

    /// Turns the other way. Without a norm, that takes the results' gradients to those of q and k.
    pub fn inverse(mut self, inverse: bool) -> Self {
        self.options.inverse = inverse;
        self
    }

    /// Applies RMSNorm with this `[D]` weight to each head of q first.
    pub fn q_weight(mut self, weight: Tensor<'a>) -> Self {
        self.weights[0] = weight.present();
        self
    }

    /// Likewise for k.
    pub fn k_weight(mut self, weight: Tensor<'a>) -> Self {
        self.weights[1] = weight.present();
        self
    }

    /// What the norms add to the mean square: finite and not negative. The default is 1e-6.
    pub fn eps(mut self, eps: f32) -> Self {
        self.options.eps = eps;
        self
    }

    /// Is added to the weights in f32. Gemma's is 1.
    pub fn weight_offset(mut self, offset: f32) -> Self {
        // The two zeros have one descriptor, so they must have one result.
        self.options.weight_offset = offset + 0.0;
        self
    }
}

runnable!(Rope);

impl Operation for Rope<'_> {
    const NAME: [u8; 4] = *b"rope";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        let caching = |at: usize| self.caching.as_ref().map(|tensors| &tensors[at]);
        [
            Role::input(HEADS[0], &self.heads[0]),
            Role::input(HEADS[2], &self.heads[2]),
            Role::input(TABLES[0], &self.tables[0]),
            Role::input(TABLES[1], &self.tables[1]),
            Role::input(WEIGHTS[0], &self.weights[0]),
            Role::input(WEIGHTS[1], &self.weights[1]),
            Role::input("positions", &self.positions),
            Role::input(CACHING[0], caching(0)),
            Role::input(CACHING[3], caching(3)),
            Role::output(HEADS[1], &self.heads[1]).or_in_place_of(HEADS[0]),
            Role::output(HEADS[3], &self.heads[3]).or_in_place_of(HEADS[2]),
            Role::output(CACHING[1], caching(1)),
            Role::output(CACHING[2], caching(2)),
        ]
    }

    fn options(&self, words: &mut Words) {
        let Options { has_wide_positions, interleaved, inverse, eps, weight_offset } = self.options;
        words.flags([has_wide_positions, interleaved, inverse]);
        words.float(eps);
        words.float(weight_offset);
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        Ok(Box::new(problem::Problem::new(self, device)?))
    }
}
