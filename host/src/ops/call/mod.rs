//! Calls of the kernels that an application has written.

mod function;
mod problem;
mod tensors;

use std::fmt;

use arrayvec::ArrayVec;
use ferrotile_device::parameter::{MAX_PARAMETERS, Type};

pub use self::function::{Function, Kernels};
use self::problem::Problem;
use crate::plan::{Operation, Role, Words};
use crate::{Device, Plan, Result, Tensor, TensorMut};

/// Includes the kernels that `ferrotile_build::kernels` compiled from the file with this name, less
/// its folder and `.rs`.
///
/// It declares a function for each kernel, with the same name and parameters, which returns a
/// [`Call`]. Inputs are [`Tensor`]s, outputs are [`TensorMut`]s, and the row or group, and LDS, are left out.
/// Put it in a module of its own: `mod kernels { ferrotile::include_kernels!("kernels"); }`.
#[macro_export]
macro_rules! include_kernels {
    ($name:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $name, ".rs"));
    };
}

/// One of the application's own kernels, with its arguments. See [`include_kernels!`].
///
/// It runs on a GPU or the emulator, and not on the CPU. The tensors' types, shapes and overlaps are
/// checked against the kernel's parameters before anything is launched.
#[must_use = "a call does nothing until it is run"]
pub struct Call<'a> {
    function: &'static Function,
    arguments: ArrayVec<Argument<'a>, MAX_PARAMETERS>,
}

impl<'a> Call<'a> {
    /// Checks the arguments for `device`. The plan can run many times, and on other streams.
    pub fn plan(self, device: &'a Device) -> Result<Plan<'a>> {
        // SAFETY: each output came from a `TensorMut<'a>`, and each input from a `Tensor<'a>`.
        unsafe { Plan::new(device, &self) }
    }

    /// Plans and launches the kernel, and returns before it completes.
    pub fn run(self, device: &'a Device) -> Result<()> {
        self.plan(device)?.run()
    }

    /// Its arguments, with the names and types that they have in one of the function's instances.
    fn parameters(
        &self,
        instance: usize,
    ) -> impl Iterator<Item = (&'static str, Type, &Argument<'a>)> {
        let pairs = self.function.instances[instance].1.parameters.iter().zip(&self.arguments);
        pairs.map(|(&(name, declared), argument)| (name, declared, argument))
    }
}

impl Operation for Call<'_> {
    const NAME: [u8; 4] = *b"call";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        let role = |(name, declared, argument): (_, Type, _)| {
            let role = if declared.class.is_written() { Role::output } else { Role::input };
            role(name, Argument::tensor(argument))
        };
        self.parameters(0).map(role).collect::<ArrayVec<_, MAX_PARAMETERS>>()
    }

    fn options(&self, words: &mut Words) {
        words.word(std::ptr::from_ref(self.function).addr() as u64);
        for argument in &self.arguments {
            if let Argument::Word(word) = *argument {
                words.word(word);
            }
        }
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn crate::plan::Problem>> {
        Ok(Box::new(Problem::new(self, device)?))
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("kernel", &self.function.name()).finish_non_exhaustive()
    }
}

/// What is passed for a parameter.
#[expect(clippy::large_enum_variant, reason = "a call does not allocate")]
pub enum Argument<'a> {
    /// An input or an output.
    Tensor(Tensor<'a>),
    /// The bits of a scalar.
    Word(u64),
    /// An optional tensor that is left out.
    Missing,
}

impl<'a> Argument<'a> {
    fn tensor(&self) -> Option<&Tensor<'a>> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

macro_rules! arguments {
    ($($type:ty: |$value:ident| $argument:expr;)*) => {$(
        impl<'a> From<$type> for Argument<'a> {
            fn from($value: $type) -> Self {
                $argument
            }
        }
    )*};
}

arguments! {
    Tensor<'a>: |tensor| Self::Tensor(tensor);
    TensorMut<'a>: |tensor| Self::Tensor(tensor.into_inner());
    f32: |value| Self::Word(value.to_bits().into());
    Option<Tensor<'a>>: |tensor| tensor.map_or(Self::Missing, Self::from);
    Option<TensorMut<'a>>: |tensor| tensor.map_or(Self::Missing, Self::from);
    i32: |value| Self::Word(value.cast_unsigned().into());
    u32: |value| Self::Word(value.into());
    i64: |value| Self::Word(value.cast_unsigned());
    u64: |value| Self::Word(value);
    bool: |value| Self::Word(value.into());
}
