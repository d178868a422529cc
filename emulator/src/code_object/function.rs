//! A function's code, decoded when it is first needed.

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use crate::Processor;
use crate::isa::registers::SCALAR_FILE;
use crate::isa::{Instruction, Kind, decode_function};
use crate::memory::Region;

pub(crate) struct Program {
    pub instructions: Vec<Instruction>,
    /// How much of the vector file its instructions reach.
    pub vector_registers: usize,
}

pub(super) struct Function {
    processor: Processor,
    /// Addresses in the ELF.
    pub range: Range<u64>,
    program: OnceLock<Program>,
}

impl Function {
    pub fn new(processor: Processor, range: Range<u64>) -> Self {
        Self { processor, range, program: OnceLock::new() }
    }

    pub fn program(&self, image: &Region) -> &Program {
        self.program.get_or_init(|| {
            let mut code = vec![0; (self.range.end - self.range.start) as usize];
            let read = image.read(image.address() + self.range.start, &mut code);
            read.expect("the loader keeps functions inside their segments");
            let instructions = decode_function(self.processor, self.range.start, &code);
            let end = instructions.iter().map(|instruction| instruction.registers.end()).max();
            let vector_registers = end.unwrap_or(0).saturating_sub(SCALAR_FILE).into();
            Program { instructions, vector_registers }
        })
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function({:#x?})", self.range)
    }
}

/// One line of a disassembly.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// The address in the ELF.
    pub address: u64,
    /// The mnemonic and operands in LLVM's syntax, without the suffixes `_e32` and `_e64`.
    pub text: String,
    /// Whether the emulator can execute the instruction.
    pub is_supported: bool,
}

impl Line {
    pub(super) fn new(instruction: &Instruction) -> Self {
        Self {
            address: instruction.address,
            text: instruction.to_string(),
            is_supported: !matches!(instruction.kind, Kind::Unknown(..)),
        }
    }
}
