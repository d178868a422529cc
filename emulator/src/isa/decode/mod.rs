//! From machine words to [`Instruction`]s. Any words decode: what is not understood is `Unknown`.

pub(super) mod memory;
mod scalar;
pub(super) mod vector;

use super::float::F16;
use super::registers::{SCC, Span};
use super::value::Type;
use super::{Control, Instruction, Kind, Operand};
use crate::Processor;

/// The floats that an operand field can name, from code 240.
pub(super) const INLINE_FLOATS: [f64; 9] =
    [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, f64::from_bits(0x3fc4_5f30_6dc9_c882)];

pub(super) fn inline_float(value: f64, ty: Type) -> u64 {
    match ty {
        Type::F16 | Type::F16Pair => F16(value as f32).to_bits().into(),
        _ if ty.words() == 2 => value.to_bits(),
        _ => (value as f32).to_bits().into(),
    }
}

/// The two words at an instruction's address, of which it may use only the first.
#[derive(Clone, Copy)]
pub(super) struct Words(pub u64);

impl Words {
    fn field(self, first: u32, width: u32) -> u32 {
        (self.0 >> first & ((1 << width) - 1)) as u32
    }

    fn bit(self, bit: u32) -> bool {
        self.field(bit, 1) != 0
    }

    fn byte(self, first: u32) -> u16 {
        self.field(first, 8) as u16
    }

    /// A scalar register in a field of seven bits.
    fn scalar(self, first: u32) -> Option<u8> {
        Some(self.field(first, 7) as u8).filter(|&register| register != SCC)
    }

    /// What a source field names, in an encoding whose second word may be a literal.
    fn source(self, code: u32, ty: Type) -> Option<Operand> {
        let literal = self.field(32, 32);
        match (code, ty) {
            (255, Type::F64) => Some(Operand::Constant(u64::from(literal) << 32)),
            (255, Type::I64) => Some(Operand::Constant(i64::from(literal as i32) as u64)),
            (255, _) => Some(Operand::Constant(literal.into())),
            _ => operand(code, ty),
        }
    }
}

/// What a source field names, where no literal is allowed.
pub(super) fn operand(code: u32, ty: Type) -> Option<Operand> {
    Some(match code {
        0..=124 | 126 | 127 => Operand::Scalar(code as u8),
        128..=192 => Operand::Constant((code - 128).into()),
        193..=208 => Operand::Constant((192 - i64::from(code)) as u64),
        // LLVM's assembler and disassembler disagree on what these mean to a 16-bit integer.
        240..=248 if ty == Type::B16 => return None,
        240..=248 => Operand::Constant(inline_float(INLINE_FLOATS[code as usize - 240], ty)),
        253 => Operand::Scalar(SCC),
        256.. if ty != Type::Bool => Operand::Vector(code as u16 - 256),
        _ => return None,
    })
}

/// An instruction's family, whether it has a second word, and its meaning if it has one.
fn decode(processor: Processor, words: Words) -> (&'static str, bool, Option<Kind>) {
    let literal = |first| words.byte(first) == 255;
    match words.field(23, 9) {
        0..=0xff => {
            ("vector instruction", vector::is_extended(words), vector::short(processor, words))
        }
        0x17d => ("SOP1", literal(0), scalar::unary(words)),
        0x17e => ("SOPC", literal(0) || literal(8), scalar::compare(words)),
        0x17f => ("SOPP", false, scalar::control(words).map(Kind::Control)),
        0x160..=0x17c => ("SOPK", words.field(23, 5) == 20, scalar::immediate(words)),
        0x100..=0x15f => ("SOP2", literal(0) || literal(8), scalar::binary(words)),
        0x180..=0x187 => ("SMEM", true, memory::scalar_load(words)),
        0x1a7 => match words.field(16, 7) {
            0..53 | 88 | 89 => ("packed instruction", true, vector::packed(processor, words)),
            _ => ("form of matrix instruction (MFMA)", true, vector::matrix(processor, words)),
        },
        0x1a0..=0x1a6 => ("VOP3", true, vector::long(processor, words)),
        0x1b0..=0x1b7 => ("DS", true, memory::lds(processor, words).map(Kind::Lds)),
        0x1b8..=0x1bf => match words.field(14, 2) {
            0 => ("flat access", true, None),
            1 => ("scratch access", true, None),
            _ => ("global access", true, memory::global(processor, words)),
        },
        0x1c0..=0x1c7 => ("MUBUF", true, memory::buffer(processor, words)),
        0x1d0..=0x1d7 => ("MTBUF", true, None),
        _ => ("encoding", false, None),
    }
}

/// Decodes the code of one function, which starts at `start` in the ELF.
pub fn decode_function(processor: Processor, start: u64, code: &[u8]) -> Vec<Instruction> {
    let (code, _) = code.as_chunks::<4>();
    let (mut instructions, mut index, rdna) = (Vec::new(), 0, processor.rdna());
    let exists = if rdna.is_some() { Span::is_legal_on_rdna } else { Span::is_legal };
    while index < code.len() {
        let words = code[index..].iter().take(3).rev();
        let bits = words.fold(0, |bits, &word| bits << 32 | u128::from(u32::from_le_bytes(word)));
        let (family, length, kind) = match rdna {
            Some(generation) => super::rdna::decode(generation, bits),
            None => {
                let (family, is_long, kind) = decode(processor, Words(bits as u64));
                (family, 1 + usize::from(is_long), kind)
            }
        };
        let spans = |kind: &Kind| kind.used().into_iter().chain([kind.loaded()]);
        let is_legal = |span: Span| span.count == 0 || exists(span);
        let kind = kind.filter(|kind| index + length <= code.len() && spans(kind).all(is_legal));
        let kind = kind.unwrap_or(Kind::Unknown(bits as u32, family));
        let address = start + 4 * index as u64;
        instructions.push(Instruction { address, registers: spans(&kind).collect(), kind, rdna });
        index += length;
    }
    resolve_branches(&mut instructions);
    instructions
}

fn resolve_branches(instructions: &mut [Instruction]) {
    let addresses: Vec<u64> = instructions.iter().map(|instruction| instruction.address).collect();
    for instruction in instructions {
        if let Kind::Control(Control::Branch { offset, target, .. }) = &mut instruction.kind {
            let address = instruction.address.wrapping_add_signed(4 + 4 * i64::from(*offset));
            *target = addresses.binary_search(&address).ok();
        }
    }
}
