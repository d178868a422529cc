//! Finds instructions that a processor can get wrong however they are spaced. LLVM 22 emits them.

use super::Line;
use crate::Processor::{self, Gfx950, Gfx1100};
use crate::isa::ops::Form;
use crate::isa::registers::{ACCUMULATORS, RegisterSet, SCALAR_FILE, Span};
use crate::isa::{Instruction, Kind, Operand, Vector};

/// The highest VGPR that the code names.
fn last_vgpr(code: &[Instruction]) -> Option<u16> {
    let used = code.iter().fold(RegisterSet::default(), |used, at| used | at.registers);
    (used & RegisterSet::from_iter([Span::vector(0, ACCUMULATORS)]))
        .end()
        .checked_sub(SCALAR_FILE + 1)
}

/// VGPRs are allocated in eights.
fn shifts_by_last(vector: &Vector, last: Option<u16>) -> bool {
    matches!(&*vector.op.name, "v_lshlrev_b64" | "v_lshrrev_b64" | "v_ashrrev_i64")
        && last.is_some_and(|last| {
            last % 8 == 7 && vector.passes[0].sources[0].operand == Operand::Vector(last)
        })
}

fn crosses_words(vector: &Vector) -> bool {
    vector.op.form == Form::Packed
        && vector.op.name.ends_with("_f32")
        && [0, 1].map(|at| vector.passes[0].sources[at].word) == [0, 1]
}

fn shares_parity(pair: &[Vector; 2]) -> bool {
    let [x, y] = pair.each_ref().map(|half| half.passes[0].sources.iter().take(2));
    // `v_swap_b16` is decoded as a pair of moves.
    &*pair[0].op.name != "v_mov_b16"
        && x.zip(y).any(|(x, y)| match (x.operand, y.operand) {
            (Operand::Vector(x), Operand::Vector(y)) => x % 2 == y % 2,
            _ => false,
        })
}

/// Each such instruction of a kernel, and what is wrong with it.
pub(super) fn find(processor: Processor, code: &[Instruction]) -> Vec<(Line, &'static str)> {
    let last = last_vgpr(code);
    let fault = |kind: &Kind| match kind {
        Kind::Vector(vector) if processor.is_cdna() && shifts_by_last(vector, last) => {
            Some("a 64-bit shift takes its amount from the wave's last VGPR")
        }
        Kind::Vector(vector) if processor == Gfx950 && crosses_words(vector) => {
            Some("packed f32 arithmetic has op_sel:[0,1]")
        }
        Kind::Dual(pair) if processor == Gfx1100 && shares_parity(pair) => {
            Some("both halves read an even VGPR, or both an odd one, for the same operand")
        }
        _ => None,
    };
    code.iter().filter_map(|at| fault(&at.kind).map(|fault| (Line::new(at), fault))).collect()
}
