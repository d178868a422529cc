//! What every operation tells the planner, and the descriptor that comes of it.

use arrayvec::ArrayVec;

use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::types::desc::MAX_WORDS;
use crate::{Device, Result, Tensor};

/// The most tensors that an operation has.
pub(super) const MAX_ROLES: usize = 16;

/// Room for an operation's options, and for what the cache adds to make its key.
const MAX_OPTIONS: usize = 32;

/// To add an operation, implement this and [`Problem`]. Descriptors, overlap checks and the plan
/// cache follow from that.
///
/// Its launches may depend only on the descriptor, the GPU, which tensors are in place and the low
/// byte of each address. Addresses appear in them only as operands that are named as their roles.
pub(crate) trait Operation {
    /// Tells its descriptors from other operations'.
    const NAME: [u8; 4];

    /// Every tensor that it can have, always in the same order.
    fn roles(&self) -> impl AsRef<[Role<'_>]>;

    /// Writes every choice that is not a tensor. Take `self` apart without `..`, so that a new
    /// field cannot be forgotten.
    fn options(&self, words: &mut Words);

    /// Checks shapes, types and options.
    fn validate(&self, device: &Device) -> Result<Box<dyn Problem>>;

    /// False if the descriptor is unlikely to come again, and would only push others out, or if its
    /// problem [checks values](Problem::check_values).
    fn is_worth_caching(&self) -> bool {
        true
    }

    fn describe(&self) -> OperationDesc
    where
        Self: Sized,
    {
        let mut words = Words::default();
        words.operation(self, self.roles().as_ref());
        OperationDesc(words.as_slice().into())
    }
}

/// Gives each builder the methods that end it. It is an [`Operation`], or has one as the field that follows it.
macro_rules! runnable {
    ($($builder:ident $(.$field:tt)?),+) => {$(
        impl<'a> $builder<'a> {
            /// Everything about it but where its tensors are.
            pub fn desc(&self) -> $crate::OperationDesc {
                $crate::plan::Operation::describe(&(*self)$(.$field)?)
            }

            /// Validates it for `device`, to be run later or many times.
            pub fn plan(self, device: &'a $crate::Device) -> $crate::Result<$crate::Plan<'a>> {
                // SAFETY: `self` borrows every tensor for `'a`, and took the outputs as `TensorMut`.
                unsafe { $crate::Plan::new(device, &self$(.$field)?) }
            }

            /// Validates and launches it. On a GPU this returns before it completes, unless it needs
            /// a [workspace](crate::Plan::workspace_bytes).
            pub fn run(self, device: &'a $crate::Device) -> $crate::Result<()> {
                self.plan(device)?.run()
            }
        }
    )+};
}
pub(crate) use runnable;

/// A validated operation, as plain data.
pub(crate) trait Problem: Send + Sync {
    /// Calls `visit` on each launch that solves the problem on `gpu`, in order.
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()>;

    /// The bytes that those launches use from `Operand::WORKSPACE` on. They write before they read.
    fn workspace_bytes(&self) -> usize {
        0
    }

    /// Fails if the inputs' values have no result. It is asked before each run that may wait for the
    /// device, unless the launches were cached. A replay never asks, so such values must give NaN.
    ///
    /// # Safety
    /// Its inputs are live on `device`.
    unsafe fn check_values(&self, _device: &Device) -> Result<()> {
        Ok(())
    }

    /// Does one `step` of the work, counting from 0. What can take seconds has several.
    ///
    /// # Safety
    /// It describes live host memory, held exclusively where it is written.
    unsafe fn run_on_cpu(&self, step: u64) -> Result<Progress>;

    /// Does every step.
    ///
    /// # Safety
    /// As for [`Self::run_on_cpu`].
    unsafe fn run_all_on_cpu(&self) -> Result<()> {
        let mut step = 0;
        // SAFETY: as the caller promises.
        while unsafe { self.run_on_cpu(step) }? == Progress::More {
            step += 1;
        }
        Ok(())
    }
}

/// Whether an operation has another step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It has.
    More,
    /// It is complete.
    Done,
}

/// A tensor's part in an operation.
#[derive(Clone, Copy)]
pub(crate) struct Role<'a> {
    pub(super) name: &'static str,
    pub(super) tensor: Option<&'a Tensor<'a>>,
    pub(super) is_written: bool,
    /// The input that this output may be, element for element.
    pub(super) in_place_of: Option<&'static str>,
}

impl<'a> Role<'a> {
    pub(crate) fn input(name: &'static str, tensor: impl Into<Option<&'a Tensor<'a>>>) -> Self {
        Self { name, tensor: tensor.into(), is_written: false, in_place_of: None }
    }

    pub(crate) fn output(name: &'static str, tensor: impl Into<Option<&'a Tensor<'a>>>) -> Self {
        Self { is_written: true, ..Self::input(name, tensor) }
    }

    pub(crate) fn or_in_place_of(self, input: &'static str) -> Self {
        Self { in_place_of: Some(input), ..self }
    }
}

/// An operation's kind, options and tensor descriptors, without any address. It comes from
/// [`Norm::desc`](crate::Norm::desc) and the like, and can key an application's own tables.
///
/// Tensors compare as [`TensorDesc`](crate::TensorDesc)s do. Float options compare by value, except
/// that NaN equals NaN, so every descriptor equals itself. Equal descriptors hash alike.
///
/// ```
/// use ferrotile::{Norm, TensorMut};
///
/// let describe = |row: &mut [f32], eps| {
///     TensorMut::from_slice(row, &[2]).map(|x| Norm::in_place(x).eps(eps).desc())
/// };
/// let (mut a, mut b) = ([1.0, 2.0], [3.0, 4.0]);
/// assert_eq!(describe(&mut a, f32::NAN)?, describe(&mut b, f32::NAN)?);
/// assert_ne!(describe(&mut a, 1e-5)?, describe(&mut a, 1e-6)?);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OperationDesc(Box<[u64]>);

/// A descriptor that is being written, on the stack. Each part tells its own length, so different
/// operations never give the same words.
#[derive(Default)]
pub(crate) struct Words(ArrayVec<u64, { MAX_ROLES * MAX_WORDS + MAX_OPTIONS }>);

impl Words {
    #[inline]
    pub(crate) fn word(&mut self, word: u64) {
        self.0.push(word);
    }

    #[inline]
    pub(crate) fn flags<const N: usize>(&mut self, flags: [bool; N]) {
        const { assert!(N <= 64) };
        self.word(flags.into_iter().fold(0, |word, flag| word << 1 | u64::from(flag)));
    }

    /// All NaNs are one value, and so are the two zeros.
    #[inline]
    pub(crate) fn float(&mut self, value: f32) {
        self.word(if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits().into() });
    }

    #[inline]
    pub(super) fn operation<O: Operation>(&mut self, operation: &O, roles: &[Role<'_>]) {
        let given = roles.iter().fold(0, |word, role| word << 1 | u64::from(role.tensor.is_some()));
        self.word(given << 32 | u64::from(u32::from_le_bytes(O::NAME)));
        operation.options(self);
        for tensor in roles.iter().filter_map(|role| role.tensor) {
            tensor.desc().encode(|word| self.word(word));
        }
    }

    pub(super) fn as_slice(&self) -> &[u64] {
        &self.0
    }
}
