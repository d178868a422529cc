//! From RDNA's machine words to the decoded forms.

mod memory;
mod scalar;
mod vector;

use super::Generation::{self, Rdna3, Rdna4};
use super::opcodes::Opcodes;
use crate::isa::decode::operand;
use crate::isa::registers::{M0, NULL, SINK};
use crate::isa::value::Type;
use crate::isa::{Kind, Operand};

/// The three words at an instruction's address, of which it may use only the first.
#[derive(Clone, Copy)]
struct Words {
    bits: u128,
    generation: Generation,
}

impl Words {
    fn field(self, first: u32, width: u32) -> u32 {
        (self.bits >> first & ((1 << width) - 1)) as u32
    }

    fn signed(self, first: u32, width: u32) -> i32 {
        (self.field(first, width) << (32 - width)) as i32 >> (32 - width)
    }

    fn bit(self, bit: u32) -> bool {
        self.field(bit, 1) != 0
    }

    fn byte(self, first: u32) -> u16 {
        self.field(first, 8) as u16
    }

    fn opcodes(self) -> &'static Opcodes {
        Opcodes::of(self.generation)
    }

    /// A scalar register that is read, in a field of seven bits.
    fn scalar(self, first: u32) -> Option<u8> {
        register(self.field(first, 7))
    }

    /// One that is written.
    fn scalar_dst(self, first: u32) -> Option<u8> {
        self.scalar(first).map(|register| if register == NULL { SINK } else { register })
    }

    /// What a source field names. A literal is in the word at `literal`.
    fn source(self, code: u32, ty: Type, literal: u32) -> Option<Operand> {
        let literal = self.field(32 * literal, 32);
        match (code, ty) {
            (..128, _) => register(code).map(Operand::Scalar),
            (255, Type::F64) => Some(Operand::Constant(u64::from(literal) << 32)),
            (255, Type::I64) => Some(Operand::Constant(i64::from(literal as i32) as u64)),
            (255, _) => Some(Operand::Constant(literal.into())),
            _ => operand(code, ty),
        }
    }
}

/// The last four trap registers give their places to the null register.
fn register(code: u32) -> Option<u8> {
    match code as u8 {
        NULL..124 => None,
        124 => Some(NULL),
        125 => Some(M0),
        code => Some(code),
    }
}

/// An instruction's family, its length in words, and its meaning if it has one.
pub fn decode(generation: Generation, bits: u128) -> (&'static str, usize, Option<Kind>) {
    let words = Words { bits, generation };
    let literal = |fields: &[u32]| 1 + usize::from(fields.iter().any(|&at| words.byte(at) == 255));
    match (words.field(23, 9), generation) {
        (0..=0xff, _) => ("vector instruction", vector::short_length(words), vector::short(words)),
        (0x17d, _) => ("SOP1", literal(&[0]), scalar::unary(words)),
        (0x17e, _) => ("SOPC", literal(&[0, 8]), scalar::compare(words)),
        (0x17f, _) => ("SOPP", 1, scalar::control(words).map(Kind::Control)),
        (0x173, _) => ("SOPK", 2, None),
        (0x160..=0x17c, _) => ("SOPK", 1, scalar::immediate(words)),
        (0x145 | 0x146, Rdna4) => ("SOP2", 2, scalar::binary(words)),
        (0x100..=0x15f, _) => ("SOP2", literal(&[0, 8]), scalar::binary(words)),
        (0x190..=0x197, _) => ("VOPD", vector::dual_length(words), vector::dual(words)),
        (0x198, _) if words.bit(22) => ("form of WMMA", 2, vector::wmma(words)),
        (0x198, _) => ("packed instruction", vector::long_length(words), vector::packed(words)),
        (0x1a8..=0x1af, _) => ("VOP3", vector::long_length(words), vector::long(words)),
        (0x1b0..=0x1b7, _) => ("DS", 2, memory::lds(words).map(Kind::Lds)),
        (0x1e8..=0x1ef, _) => ("SMEM", 2, memory::scalar_load(words)),
        (0x1b8..=0x1bf, Rdna3) => ("flat, scratch or global access", 2, memory::global(words)),
        (0x1d8..=0x1df, Rdna4) => ("flat, scratch or global access", 3, memory::global(words)),
        (0x1c0..=0x1c7, Rdna3) => ("buffer access", 2, memory::buffer(words)),
        (0x188..=0x18f, Rdna4) => ("buffer access", 3, memory::buffer(words)),
        (0x1d0..=0x1d7, Rdna3) => ("MTBUF", 2, None),
        _ => ("encoding", 1, None),
    }
}
