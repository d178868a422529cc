//! Attention, and its gradients.

mod cpu;
mod launches;
mod problem;

use crate::plan::{self, Operation, Role, Words, runnable};
use crate::{Device, Result, Tensor, TensorMut};

/// Scaled dot-product attention, in f16 or bf16.
///
/// ```text
/// s = q . k * scale,  or with a soft cap c:  c tanh(s / c)
/// out = (sum of exp(s) v over the keys that the query sees) / (sum of exp(s) + exp(sink))
/// ```
///
/// q and `out` are `[B, Sq, H, D]`, and k and v are `[B, Sk, Hk, D]`, where Hk divides H. D is a multiple of 8 up to
/// 256. A query that sees no key gives zeros.
///
/// A token's bits depend on its query and the keys that it sees, counted from its sequence's first. They do not depend
/// on the batch, the padding or the pages, nor on whether it is part of a prefill or is decoded alone.
///
/// ```
/// use ferrotile::{Attention, Device, DeviceId, Tensor, TensorMut, bf16};
///
/// // With equal scores, each of three tokens gets the mean of the values so far.
/// let (zeros, dims) = ([bf16::ZERO; 24], [1, 3, 1, 8]);
/// let values = [[1.0; 8], [2.0; 8], [6.0; 8]].concat().into_iter().map(bf16::from_f32).collect::<Vec<_>>();
/// let (q, v, mut out) = (Tensor::from_slice(&zeros, &dims)?, Tensor::from_slice(&values, &dims)?, zeros);
/// Attention::new(q.clone(), q, v, TensorMut::from_slice(&mut out, &dims)?)
///     .causal(true)
///     .run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!([out[0], out[8], out[16]].map(bf16::to_f32), [1.0, 1.5, 3.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Attention<'a>(Given<'a, FORWARD_ROLES>);

/// The gradients of an [`Attention`], with the same bits in every run. It takes the same options, but for pages.
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct AttentionBackward<'a>(Given<'a, { NAMES.len() }>);

#[derive(Debug)]
struct Given<'a, const ROLES: usize> {
    tensors: [Option<Tensor<'a>>; ROLES],
    options: Options,
}

/// The choices that need no tensor.
#[derive(Clone, Copy, Debug, Default)]
struct Options {
    causal: bool,
    pads_queries: bool,
    window: Option<usize>,
    softcap: Option<f32>,
    scale: Option<f32>,
}

macro_rules! roles {
    ($($role:ident $name:literal)*) => {
        /// A tensor's place among them. The last six are the backward pass's.
        #[derive(Clone, Copy, PartialEq, Eq)]
        enum At { $($role),* }

        const NAMES: [&str; 16] = [$($name),*];
    };
}

roles! {
    Q "q" K "k" V "v" Out "out" Lse "lse" Sinks "sinks" Starts "k_starts" Ends "k_ends" Packed "ends" Pages "pages"
    DOut "dout" DLse "dlse" Dq "dq" Dk "dk" Dv "dv" DSinks "dsinks"
}

const FORWARD_ROLES: usize = At::DOut as usize;

impl<'a, const ROLES: usize> Given<'a, ROLES> {
    fn new(given: impl IntoIterator<Item = (At, Tensor<'a>)>) -> Self {
        let mut tensors = [const { None }; ROLES];
        given.into_iter().for_each(|(at, tensor)| tensors[at as usize] = Some(tensor));
        Self { tensors, options: Options::default() }
    }
}

impl<'a> Attention<'a> {
    /// Every query sees every key of its sequence, unless an option says otherwise.
    pub fn new(q: Tensor<'a>, k: Tensor<'a>, v: Tensor<'a>, out: TensorMut<'a>) -> Self {
        Self(Given::new([(At::Q, q), (At::K, k), (At::V, v), (At::Out, out.into_inner())]))
    }

    /// Makes k and v a paged KV cache, `[pages, page size, Hk, D]`. This s32 `[B, P]` lists each sequence's pages, and
    /// [`k_ends`](Self::k_ends) is needed too. A page that does not exist gives NaN, if a query would see it.
    pub fn pages(mut self, pages: Tensor<'a>) -> Self {
        self.0.tensors[At::Pages as usize] = pages.present();
        self
    }

    /// Writes the natural logarithm of each denominator too, as f32 in q's shape less D.
    pub fn lse(mut self, lse: TensorMut<'a>) -> Self {
        self.0.tensors[At::Lse as usize] = lse.into_inner().present();
        self
    }
}

impl<'a> AttentionBackward<'a> {
    /// From q, k and v, the `out` and `lse` that the forward pass wrote, and `out`'s gradient, writes the gradients of
    /// the first three.
    pub fn new(
        [q, k, v]: [Tensor<'a>; 3],
        [out, lse]: [Tensor<'a>; 2],
        dout: Tensor<'a>,
        gradients: [TensorMut<'a>; 3],
    ) -> Self {
        let inputs =
            [(At::Q, q), (At::K, k), (At::V, v), (At::Out, out), (At::Lse, lse), (At::DOut, dout)];
        let outputs =
            [At::Dq, At::Dk, At::Dv].into_iter().zip(gradients.map(TensorMut::into_inner));
        Self(Given::new(inputs.into_iter().chain(outputs)))
    }

    /// The gradient of `lse`, if that was used too.
    pub fn dlse(mut self, dlse: Tensor<'a>) -> Self {
        self.0.tensors[At::DLse as usize] = dlse.present();
        self
    }

    /// Writes the gradient of the sinks too, as f32, f16 or bf16.
    pub fn dsinks(mut self, dsinks: TensorMut<'a>) -> Self {
        self.0.tensors[At::DSinks as usize] = dsinks.into_inner().present();
        self
    }
}

macro_rules! passes {
    ($($pass:ident $name:literal $written:expr;)*) => {$(
        impl<'a> $pass<'a> {
            /// A query sees only the keys up to its own. The last query is at its sequence's last key.
            pub fn causal(mut self, causal: bool) -> Self {
                self.0.options.causal = causal;
                self
            }

            /// A query sees only so many `keys`, which end with its own: a sliding window, and so a causal one.
            pub fn window(mut self, keys: usize) -> Self {
                self.0.options.window = Some(keys);
                self
            }

            /// Keeps the scores within plus or minus `cap`, which is positive.
            pub fn softcap(mut self, cap: f32) -> Self {
                self.0.options.softcap = Some(cap);
                self
            }

            /// What the products are multiplied by. The default is `1 / sqrt(D)`.
            pub fn scale(mut self, scale: f32) -> Self {
                self.0.options.scale = Some(scale + 0.0);
                self
            }

            /// A score for each head, `[H]` in f32 or q's type, that joins the denominator and has no value.
            pub fn sinks(mut self, sinks: Tensor<'a>) -> Self {
                self.0.tensors[At::Sinks as usize] = sinks.present();
                self
            }

            /// Each sequence's first key, as s32 `[B]`, for padding on the left.
            pub fn k_starts(mut self, starts: Tensor<'a>) -> Self {
                self.0.tensors[At::Starts as usize] = starts.present();
                self
            }

            /// Where each sequence's keys end, as s32 `[B]`: the length of its KV cache. A sequence whose start or end
            /// is out of order, or outside k, gives NaN.
            pub fn k_ends(mut self, ends: Tensor<'a>) -> Self {
                self.0.tensors[At::Ends as usize] = ends.present();
                self
            }

            /// The last query is at the last of all Sk keys, whatever [`k_ends`](Self::k_ends) says. That suits a batch
            /// that is padded on the right.
            pub fn pad_queries(mut self, pad: bool) -> Self {
                self.0.options.pads_queries = pad;
                self
            }

            /// Makes q `[T, H, D]`, and k and v `[T, Hk, D]`, of sequences packed together. This s32 `[B]` says where
            /// each ends. Tokens after the last end give zeros, and all from an end that falls or passes T give NaN.
            pub fn ends(mut self, ends: Tensor<'a>) -> Self {
                self.0.tensors[At::Packed as usize] = ends.present();
                self
            }
        }

        runnable!($pass);

        impl Operation for $pass<'_> {
            const NAME: [u8; 4] = *$name;

            fn roles(&self) -> impl AsRef<[Role<'_>]> {
                self.0.roles($written)
            }

            fn options(&self, words: &mut Words) {
                let Options { causal, pads_queries, window, softcap, scale } = self.0.options;
                words.flags([causal, pads_queries, window.is_some(), softcap.is_some(), scale.is_some()]);
                words.word(window.unwrap_or(0) as u64);
                words.float(softcap.unwrap_or(0.0));
                words.float(scale.unwrap_or(0.0));
            }

            fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
                problem::validate(&self.0.tensors, self.0.options, $written, device)
            }
        }
    )*};
}

passes! {
    Attention b"attn" At::Out as usize..At::Sinks as usize;
    AttentionBackward b"attb" At::Dq as usize..NAMES.len();
}

impl<const ROLES: usize> Given<'_, ROLES> {
    fn roles(&self, written: std::ops::Range<usize>) -> [Role<'_>; ROLES] {
        std::array::from_fn(|at| match written.contains(&at) {
            true => Role::output(NAMES[at], &self.tensors[at]),
            false => Role::input(NAMES[at], &self.tensors[at]),
        })
    }
}
