//! The scalar encodings.

use super::{Rdna3, Rdna4, Words};
use crate::isa::ops::ScalarForm::{self, Binary, Compare, Immediate, SaveExec, Unary};
use crate::isa::registers::{EXEC, NULL, SCC};
use crate::isa::value::Type;
use crate::isa::{Condition, Control, Counter, Kind, Operand, Scalar};

fn scalar(words: Words, encoding: ScalarForm, opcode: u32) -> Option<Kind> {
    let op = words.opcodes().scalar(encoding, opcode)?;
    let source =
        |at: u32| words.source(words.byte(8 * at).into(), op.signature.inputs[at as usize], 1);
    let (old, scc) = (|| words.scalar(16).map(Operand::Scalar), Operand::Scalar(SCC));
    let literal = words.source(255, Type::B32, 1)?;
    let sources = match (op.form, opcode) {
        (Binary, 69) => [source(0)?, source(1)?, literal],
        (Binary, 70) => [source(0)?, literal, source(1)?],
        (Binary, 71 | 78) => [source(0)?, source(1)?, old()?],
        (Binary | Compare, _) => [source(0)?, source(1)?, scc],
        (Unary, _) => [source(0)?, old()?, scc],
        (Immediate, _) => [Operand::Constant(words.field(0, 16).into()), old()?, scc],
        (SaveExec, _) => [source(0)?, Operand::Scalar(EXEC), scc],
    };
    let dst = if encoding == Compare { 0 } else { words.scalar_dst(16)? };
    Some(Kind::Scalar(Scalar { op, sources, dst }))
}

pub fn binary(words: Words) -> Option<Kind> {
    scalar(words, Binary, words.field(23, 7))
}

pub fn compare(words: Words) -> Option<Kind> {
    scalar(words, Compare, words.field(16, 7))
}

pub fn immediate(words: Words) -> Option<Kind> {
    match (words.field(23, 5), words.generation) {
        (24, Rdna3) if words.scalar(16)? == NULL => {
            wait_for(&[(Counter::Stores, words.field(0, 16))]).map(Kind::Control)
        }
        (opcode, _) => scalar(words, Immediate, opcode),
    }
}

pub fn unary(words: Words) -> Option<Kind> {
    let target = || words.scalar(0).filter(|_| !words.bit(7));
    Some(Kind::Control(match (words.field(8, 8), words.byte(0)) {
        (71, _) => Control::Pc { save: Some(words.scalar_dst(16)?), jump: None },
        (72, _) => Control::Pc { save: None, jump: Some(target()?) },
        (73, _) => Control::Pc { save: Some(words.scalar_dst(16)?), jump: Some(target()?) },
        (76, 128) => Control::Unreachable(format!(
            "s_sendmsg_rtn_b32 s{}, sendmsg(MSG_RTN_GET_DOORBELL)",
            words.field(16, 7)
        )),
        (78, 193) if words.generation == Rdna4 => Control::Signal,
        (opcode, _) => return scalar(words, Unary, opcode),
    }))
}

fn wait_for(limits: &[(Counter, u32)]) -> Option<Control> {
    let limit = |&(counter, count)| (count < 64).then_some((counter, count as u8));
    limits.iter().map(limit).collect::<Option<_>>().map(Control::WaitFor)
}

pub fn control(words: Words) -> Option<Control> {
    let immediate = words.field(0, 16) as u16;
    let branch = |condition| Control::Branch { condition, offset: immediate as i16, target: None };
    let hint = |name| Control::Hint(format!("s_{name} {immediate:#x}"));
    let one = |counter| wait_for(&[(counter, immediate.into())]);
    let with_lds =
        |counter| wait_for(&[(counter, words.field(8, 8)), (Counter::Lds, words.field(0, 8))]);
    Some(match (words.field(16, 7), words.generation) {
        (0, _) => Control::Nop(immediate),
        (2, _) => Control::Unreachable(format!("s_sethalt {immediate}")),
        (3, _) => Control::Hint(format!("s_sleep {immediate}")),
        (4, Rdna3) => hint("set_inst_prefetch_distance"),
        (5, _) => hint("clause"),
        (7, _) => Control::Hint(format!("s_delay_alu {}", delay(words)?)),
        (8, _) => Control::WaitForAlu(immediate),
        (9, Rdna3) => {
            let [vm, export, lgkm] =
                [(10, 6), (0, 3), (4, 6)].map(|(at, n)| words.field(at, n) as u8);
            Control::Wait { vm, export, lgkm }
        }
        (16, _) => Control::Trap(immediate),
        (20, Rdna4) if immediate == u16::MAX => Control::Barrier,
        (31, _) => Control::Unreachable("s_code_end".into()),
        (32, _) => branch(Condition::Always),
        (opcode @ (33 | 34), _) => branch(Condition::Scc(opcode == 34)),
        (opcode @ (35 | 36), _) => branch(Condition::VccZero(opcode == 35)),
        (opcode @ (37 | 38), _) => branch(Condition::ExecZero(opcode == 37)),
        (48, _) => Control::End,
        (53, _) => Control::Hint(format!("s_setprio {immediate}")),
        (54, _) if immediate == 1 => {
            Control::Unreachable("s_sendmsg sendmsg(MSG_INTERRUPT)".into())
        }
        (54, _) if immediate == 3 => Control::Hint("s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)".into()),
        (58, _) => Control::TraceData,
        (61, Rdna3) => Control::Barrier,
        (64, Rdna4) => one(Counter::Loads)?,
        (65, Rdna4) => one(Counter::Stores)?,
        (66, Rdna4) => hint("wait_samplecnt"),
        (67, Rdna4) => hint("wait_bvhcnt"),
        (68, Rdna4) => hint("wait_expcnt"),
        (70, Rdna4) => one(Counter::Lds)?,
        (71, Rdna4) => one(Counter::Scalars)?,
        (72, Rdna4) => with_lds(Counter::Loads)?,
        (73, Rdna4) => with_lds(Counter::Stores)?,
        _ => return None,
    })
}

/// The operand of `s_delay_alu`, which only saves the chip a stall.
fn delay(words: Words) -> Option<String> {
    let dependency = |code| match code {
        1..=4 => Some(format!("VALU_DEP_{code}")),
        5..=7 => Some(format!("TRANS32_DEP_{}", code - 4)),
        8 => Some("FMA_ACCUM_CYCLE_1".into()),
        9..=11 => Some(format!("SALU_CYCLE_{}", code - 8)),
        _ => None,
    };
    let mut parts = Vec::new();
    for (name, code) in
        [("id0", words.field(0, 4)), ("skip", words.field(4, 3)), ("id1", words.field(7, 9))]
    {
        let value = match (name, code) {
            (_, 0) => continue,
            ("skip", 1) => "NEXT".into(),
            ("skip", _) => format!("SKIP_{}", code - 1),
            _ => dependency(code)?,
        };
        parts.push(format!("inst{name}({value})"));
    }
    Some(if parts.is_empty() { "0".into() } else { parts.join(" | ") })
}
