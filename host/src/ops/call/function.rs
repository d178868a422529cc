//! The kernels in an application's bundle.

use ferrotile_device::FINGERPRINT;
use ferrotile_device::bundle::{self, Written};
use ferrotile_device::parameter::{Kernel, Type};
use ferrotile_device::target::Target;

use super::{Argument, Call};
use crate::runtime::module::{Module, left_out};
use crate::types::error::require;
use crate::{Error, Result};

/// All of them. Their code stays for as long as the program runs.
pub struct Kernels {
    /// In the order of their names.
    pub functions: Vec<Function>,
}

impl Kernels {
    /// Those of a `bundle` that the build script has just made.
    pub fn embedded(bundle: &'static [u8]) -> Self {
        Self::new(bundle).expect("ferrotile and ferrotile-build have the same version")
    }

    /// Those of a `bundle` that `ferrotile-build` has made.
    pub fn new(bundle: &'static [u8]) -> Result<Self> {
        let damaged =
            |_| Error::InvalidArgument("it is not a whole file of ferrotile's kernels".into());
        let fingerprint: &str = bundle::read(bundle).map_err(damaged)?;
        require!(
            fingerprint == FINGERPRINT,
            "it was not built by this version of ferrotile-build: build the kernels again"
        );
        let Written { kernels, code, .. } = bundle::read(bundle).map_err(damaged)?;
        let unpack = move |target: Target, _: &str| match code[target as usize] {
            [] => Err(left_out(target)),
            code => Ok(code.into()),
        };
        let names = kernels.iter().flat_map(Kernel::entries).collect();
        let (module, mut entries) =
            (&*Box::leak(Box::new(Module::new(names, Box::new(unpack)))), 0);
        let mut instance = |kernel: &Kernel<'static>| {
            let first = entries;
            entries += kernel.entries().count();
            (first, kernel.clone())
        };
        let function = |all: &[Kernel<'static>]| Function {
            module,
            instances: all.iter().map(&mut instance).collect(),
        };
        Ok(Self { functions: kernels.chunk_by(|a, b| a.name == b.name).map(function).collect() })
    }
}

/// A `#[kernel]` function, as the build describes it.
pub struct Function {
    pub(super) module: &'static Module,
    /// Each with the position there of its first entry point. They differ only in types and sizes.
    pub(super) instances: Vec<(usize, Kernel<'static>)>,
}

impl Function {
    /// Its name.
    pub fn name(&self) -> &'static str {
        self.instances[0].1.name
    }

    /// Those after the first, as its first instance has them.
    pub fn parameters(&self) -> &[(&'static str, Type)] {
        &self.instances[0].1.parameters
    }

    /// # Safety
    /// The bundle is trusted, as a program is. There is an argument of the right sort for each parameter, and
    /// one that is written comes from a [`TensorMut`](crate::TensorMut).
    pub unsafe fn call<'a>(
        &'static self,
        arguments: impl IntoIterator<Item = Argument<'a>>,
    ) -> Call<'a> {
        Call { function: self, arguments: arguments.into_iter().collect() }
    }
}
