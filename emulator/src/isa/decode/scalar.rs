//! The scalar encodings.

use super::Words;
use crate::isa::ops::{ScalarForm, scalar_op};
use crate::isa::registers::{EXEC, SCC};
use crate::isa::value::Type;
use crate::isa::{Condition, Control, Kind, Operand, Scalar};

fn scalar(words: Words, form: ScalarForm, opcode: u32) -> Option<Kind> {
    let op = scalar_op(form, opcode)?;
    let dst = if form == ScalarForm::Compare { 0 } else { words.scalar(16)? };
    let source =
        |at: usize| words.source(words.byte(8 * at as u32).into(), op.signature.inputs[at]);
    let (first, second) = match form {
        ScalarForm::Binary | ScalarForm::Compare => (source(0)?, source(1)?),
        ScalarForm::Unary => (source(0)?, Operand::Scalar(dst)),
        ScalarForm::Immediate => {
            (Operand::Constant(words.field(0, 16).into()), Operand::Scalar(dst))
        }
        ScalarForm::SaveExec => (source(0)?, Operand::Scalar(EXEC)),
    };
    Some(Kind::Scalar(Scalar { op, sources: [first, second, Operand::Scalar(SCC)], dst }))
}

pub fn binary(words: Words) -> Option<Kind> {
    scalar(words, ScalarForm::Binary, words.field(23, 7))
}

pub fn compare(words: Words) -> Option<Kind> {
    match words.field(16, 7) {
        17 => {
            let index = words.source(words.byte(0).into(), Type::B32)?;
            Some(Kind::Control(Control::IndexOn { index, operands: words.field(8, 4) as u8 }))
        }
        opcode => scalar(words, ScalarForm::Compare, opcode),
    }
}

pub fn immediate(words: Words) -> Option<Kind> {
    scalar(words, ScalarForm::Immediate, words.field(23, 5))
}

pub fn unary(words: Words) -> Option<Kind> {
    let opcode = words.field(8, 8);
    let target = || words.scalar(0).filter(|_| !words.bit(7));
    let (save, jump) = match opcode {
        28 => (Some(words.scalar(16)?), None),
        29 => (None, Some(target()?)),
        30 => (Some(words.scalar(16)?), Some(target()?)),
        32..=39 | 51 | 52 => return scalar(words, ScalarForm::SaveExec, opcode),
        _ => return scalar(words, ScalarForm::Unary, opcode),
    };
    Some(Kind::Control(Control::Pc { save, jump }))
}

pub fn control(words: Words) -> Option<Control> {
    let immediate = words.field(0, 16) as u16;
    let branch = |condition| Control::Branch { condition, offset: immediate as i16, target: None };
    Some(match words.field(16, 7) {
        0 => Control::Nop(immediate),
        1 => Control::End,
        2 => branch(Condition::Always),
        opcode @ (4 | 5) => branch(Condition::Scc(opcode == 5)),
        opcode @ (6 | 7) => branch(Condition::VccZero(opcode == 6)),
        opcode @ (8 | 9) => branch(Condition::ExecZero(opcode == 8)),
        10 => Control::Barrier,
        12 => Control::Wait {
            vm: (words.field(14, 2) << 4 | words.field(0, 4)) as u8,
            export: words.field(4, 3) as u8,
            lgkm: words.field(8, 4) as u8,
        },
        14 => Control::Hint(format!("s_sleep {immediate}")),
        15 => Control::Hint(format!("s_setprio {immediate}")),
        18 => Control::Trap(immediate),
        22 => Control::TraceData,
        28 => Control::IndexOff,
        _ => return None,
    })
}
