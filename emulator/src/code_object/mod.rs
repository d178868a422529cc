//! The loader: from the bytes of an ELF to kernels in device memory.

mod descriptor;
mod elf;
mod errata;
mod function;
mod hazards;
mod wait_states;

use std::sync::Arc;

pub use descriptor::Descriptor;
use function::Function;
pub use function::Line;
pub(crate) use function::Program;
pub use wait_states::WaitStateMiss;

use crate::Processor;
use crate::memory::{MemoryError, Region};

/// Why a code object was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// It is not a linked AMDGPU code object, or is damaged.
    #[error("malformed code object: {0}")]
    Malformed(String),
    /// It was built for another processor, or pins a feature the other way.
    #[error("the code object (e_flags {flags:#x}) is for another processor, or other features")]
    WrongTarget {
        /// The ELF header's `e_flags`.
        flags: u32,
    },
    /// It needs a symbol from elsewhere.
    #[error("the code object does not define {0}")]
    UndefinedSymbol(String),
    /// There is no room for it.
    #[error(transparent)]
    Memory(#[from] MemoryError),
}

/// An entry point of a loaded code object.
#[derive(Debug)]
#[non_exhaustive]
pub struct Kernel {
    /// The name, without `.kd`.
    pub name: String,
    /// The device address of the descriptor: a packet's kernel object.
    pub address: u64,
    /// The descriptor's fields.
    pub descriptor: Descriptor,
    /// The largest workgroup that the kernel was compiled for.
    pub max_flat_workgroup_size: u32,
    pub(crate) arguments: Vec<Argument>,
}

/// Where the metadata places an argument in its kernel's block.
#[derive(Debug, Clone, serde::Deserialize)]
pub(crate) struct Argument {
    #[serde(rename = ".offset")]
    pub offset: usize,
    #[serde(rename = ".size")]
    pub size: usize,
    #[serde(rename = ".value_kind")]
    kind: String,
}

impl Argument {
    /// Whether the runtime supplies it, and not the caller.
    pub fn is_hidden(&self) -> bool {
        self.kind.starts_with("hidden")
    }
}

/// A code object in device memory.
#[derive(Debug)]
pub struct CodeObject {
    processor: Processor,
    region: Arc<Region>,
    /// In order of address.
    kernels: Vec<Kernel>,
    /// In order of address.
    functions: Vec<Function>,
}

impl CodeObject {
    /// Validates and loads an ELF, for the first of [`Processor::ALL`] that runs it. The bytes need
    /// no alignment, and are not kept.
    pub fn load(bytes: &[u8]) -> Result<Self, LoadError> {
        elf::load(bytes, &Processor::ALL)
    }

    /// The same for one processor, which refuses code that it does not run.
    pub fn load_for(bytes: &[u8], processor: Processor) -> Result<Self, LoadError> {
        elf::load(bytes, &[processor])
    }

    /// The processor that it was loaded for.
    pub fn processor(&self) -> Processor {
        self.processor
    }

    /// The loaded segments. Kernels read their constants here, so map it before dispatching.
    pub fn region(&self) -> &Arc<Region> {
        &self.region
    }

    /// Every entry point.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The kernel of this name, which is given without `.kd`.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }

    /// The kernel whose descriptor is at `address`.
    pub fn kernel_at(&self, address: u64) -> Option<&Kernel> {
        let index = self.kernels.binary_search_by_key(&address, |kernel| kernel.address).ok()?;
        Some(&self.kernels[index])
    }

    /// Every instruction of every function, printed from the form that is executed.
    pub fn disassemble(&self) -> impl Iterator<Item = Line> {
        let programs = self.functions.iter().map(|function| function.program(&self.region));
        programs.flat_map(|program| program.instructions.iter().map(Line::new))
    }

    /// The same for one of this code object's kernels, from its entry on.
    pub fn disassemble_kernel(&self, kernel: &Kernel) -> impl Iterator<Item = Line> {
        let entry = self.entry(kernel);
        entry.into_iter().flat_map(|(program, first)| &program.instructions[first..]).map(Line::new)
    }

    /// The pairs of a kernel's instructions that lack the wait states that its processor requires,
    /// along any branch. It follows no call, and knows no rule for an unsupported instruction.
    pub fn wait_state_misses(&self, kernel: &Kernel) -> Vec<WaitStateMiss> {
        let Some((program, first)) = self.entry(kernel) else { return Vec::new() };
        match self.processor.rdna() {
            Some(generation) => hazards::misses(generation, &program.instructions, first),
            None => wait_states::misses(self.processor, &program.instructions, first),
        }
    }

    /// A kernel's instructions that its processor can get wrong however they are spaced, each with
    /// the reason.
    pub fn errata(&self, kernel: &Kernel) -> Vec<(Line, &'static str)> {
        let Some((program, first)) = self.entry(kernel) else { return Vec::new() };
        errata::find(self.processor, &program.instructions[first..])
    }

    /// A kernel's function, and the index of its first instruction.
    pub(crate) fn entry(&self, kernel: &Kernel) -> Option<(&Program, usize)> {
        self.locate(kernel.address.wrapping_add_signed(kernel.descriptor.entry_offset))
    }

    /// The function around a device address, and the index of the instruction that starts there.
    pub(crate) fn locate(&self, address: u64) -> Option<(&Program, usize)> {
        let address = address.wrapping_sub(self.region.address());
        let index = self.functions.partition_point(|function| function.range.end <= address);
        let program = self.functions.get(index)?.program(&self.region);
        let found = program.instructions.binary_search_by_key(&address, |at| at.address);
        Some((program, found.ok()?))
    }
}
