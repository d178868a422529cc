//! Indexed registers. After `s_set_gpr_idx_on`, M0 holds a number to add to some of each vector
//! instruction's VGPRs. RDNA has moves that add it. LLVM uses these for an array that it keeps in
//! registers.

use super::fault::{FaultKind, Step};
use super::registers::{Bits, ScalarFile};
use crate::isa::registers::{ACCUMULATORS, M0};
use crate::isa::{Encoding, Instruction, Kind, Operand, Vector};

const INDEX: &str = "a register's index";

/// Puts the index in M0's low byte, and the operands that it applies to in bits 12 to 15.
pub fn set(file: &mut ScalarFile, index: Operand, operands: u8) {
    let (old, index) = (file.get(M0, 1), file.read(index, 1));
    let value = old.value & !0xf0ff | index.value & 0xff | u64::from(operands) << 12;
    file.set(M0, 1, Bits { value, shadow: old.shadow & !0xf0ff | index.shadow & 0xff });
}

/// The move that an instruction stands for. LLVM indexes nothing else.
#[cold]
pub fn resolve(file: &ScalarFile, instruction: &Instruction) -> Step<Instruction> {
    let m0 = file.get(M0, 1);
    let (vector, index, operands) = match &instruction.kind {
        Kind::Indexed(vector) => {
            let operands = if vector.op.name == "v_movrels_b32" { 1 } else { 8 };
            (vector, m0.specified(INDEX)?.min(0x7fff) as u16, operands)
        }
        Kind::Vector(vector @ Vector { encoding: Encoding::Plain, .. })
            if vector.op.name == "v_mov_b32" =>
        {
            let m0 = Bits { shadow: m0.shadow & 0xf0ff, ..m0 }.specified(INDEX)? as u16;
            (vector, m0 & 0xff, m0 >> 12)
        }
        _ => return Err(FaultKind::Unsupported("indexing, except of a move".into()).in_wave()),
    };
    let offset = |register: u16, operand: u16| match register + (operands >> operand & 1) * index {
        register @ ..ACCUMULATORS => Ok(register),
        beyond => Err(FaultKind::RegisterOutOfRange { register: format!("v{beyond}") }.in_wave()),
    };
    let (mut passes, dst) = (vector.passes.clone(), offset(vector.dst, 3)?);
    if let Operand::Vector(register) = &mut passes[0].sources[0].operand {
        *register = offset(*register, 0)?;
    }
    let kind = Kind::Vector(Vector { passes, dst, encoding: Encoding::Plain, ..*vector });
    Ok(Instruction { registers: kind.used().into_iter().collect(), kind, ..*instruction })
}
