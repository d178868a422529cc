//! Compiled kernels as values, which any back end can load and launch.

use std::sync::OnceLock;
use std::{fmt, ptr};

use ferrotile_device::ptx::{ENTRY, renumbered};
use ferrotile_device::target::Target;

use crate::{Error, Result};

/// In words, for their alignment, and with its length in bytes.
type Code = (Vec<u64>, usize);

/// Gives a target's ELF, or some of its PTX that has the kernel with this name.
type Unpack = Box<dyn Fn(Target, &str) -> Result<Vec<u8>> + Send + Sync>;

/// Code for each target, embedded in the program. A device loads it when it first launches from it.
pub struct Module {
    /// The entry points. A target's code need not have them all.
    names: Vec<String>,
    unpack: Unpack,
    objects: [OnceLock<Result<Code>>; Target::ALL.len()],
}

impl Module {
    pub(crate) fn new(names: Vec<String>, unpack: Unpack) -> Self {
        Self { names, unpack, objects: Default::default() }
    }

    /// The ELF for one of AMD's targets, aligned to 8 bytes.
    pub fn code(&self, target: Target) -> Result<&[u8]> {
        let code = self.objects[target as usize].get_or_init(|| {
            (self.unpack)(target, "")
                .map(|bytes| (bytemuck::pod_collect_to_vec(&bytes), bytes.len()))
        });
        let (words, len) = code.as_ref().map_err(Error::clone)?;
        Ok(&bytemuck::cast_slice(words)[..*len])
    }

    /// Its entry points, in order.
    pub fn kernels(&'static self) -> impl ExactSizeIterator<Item = Kernel> {
        (0..self.names.len()).map(|index| self.kernel(index))
    }

    pub(crate) fn kernel(&'static self, index: usize) -> Kernel {
        Kernel { module: self, index }
    }

    /// A place for each kernel's handle.
    pub(crate) fn slots<T>(&self) -> Box<[OnceLock<T>]> {
        self.names.iter().map(|_| OnceLock::new()).collect()
    }
}

/// An entry point of a module.
#[derive(Clone, Copy)]
pub struct Kernel {
    /// Where its code is.
    pub module: &'static Module,
    /// Its position in the module.
    pub(crate) index: usize,
}

impl Kernel {
    /// The entry point's name.
    pub fn name(self) -> &'static str {
        &self.module.names[self.index]
    }

    /// A PTX module that holds this kernel alone, so that the driver compiles no more than is used.
    pub fn ptx(self, target: Target) -> Result<String> {
        let ptx = String::from_utf8((self.module.unpack)(target, self.name())?).map_err(damaged)?;
        // The audit has checked that the kernels share nothing but what precedes the first.
        let mut parts = ptx.split(ENTRY);
        let header = parts.next().unwrap_or_default();
        let entry = parts.find(|part| part.split('(').next() == Some(self.name()));
        let entry = entry.ok_or_else(|| damaged(format!("{} is missing", self.name())))?;
        Ok([header, ENTRY, &renumbered(entry, false)].concat())
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.module, other.module) && self.index == other.index
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

pub(crate) fn left_out(target: Target) -> Error {
    Error::Unavailable(format!(
        "these kernels were built without the `{}` feature",
        target.spec().name
    ))
}

pub(crate) fn damaged(cause: impl fmt::Display) -> Error {
    Error::Runtime(format!("the embedded kernels are damaged: {cause}"))
}

/// What one device has loaded of each module. It only grows, so a launch takes no lock.
pub(crate) struct Loaded<T>(OnceLock<Box<(&'static Module, T, Self)>>);

impl<T> Loaded<T> {
    pub(crate) fn new() -> Self {
        Self(OnceLock::new())
    }

    /// If two threads `load` one module at once, one result is dropped.
    pub(crate) fn get(&self, module: &'static Module, load: impl Fn() -> Result<T>) -> Result<&T> {
        let (owner, loaded, rest) = &**match self.0.get() {
            Some(first) => first,
            None => {
                load().map(|new| self.0.get_or_init(|| Box::new((module, new, Self::new()))))?
            }
        };
        if ptr::eq(*owner, module) { Ok(loaded) } else { rest.get(module, load) }
    }
}
