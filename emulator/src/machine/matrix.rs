//! Executes matrix instructions. They ignore EXEC, and the float mode unless the factors are f32.

use super::launch::Mode;
use super::registers::VectorFile;
use crate::isa::Operand;
use crate::isa::float::flush;
use crate::isa::lanes::Lanes;
use crate::isa::matrix::{Elements, MOST_REGISTERS, Matrix, MatrixOp};

/// Room for the registers of D.
pub type Sums = [Lanes; MOST_REGISTERS];

#[inline(always)]
pub fn execute(file: &mut VectorFile, room: &mut Sums, mode: &Mode, instruction: &Matrix) {
    let Matrix { op, dst, factors: [a, b], addend } = *instruction;
    let mut spoilt = [0; MOST_REGISTERS];
    if (0..op.words as u16).any(|word| file.tainted(a + word) | file.tainted(b + word) != 0) {
        spoilt = spoilt_by_factors(file, instruction);
    }
    let sums = &mut room[..op.registers()];
    for ((index, sums), spoilt) in (0..).zip(&mut *sums).zip(&mut spoilt) {
        match addend {
            Operand::Vector(first) => {
                *sums = *file.value(first + index);
                *spoilt |= file.tainted(first + index);
            }
            Operand::Constant(bits) => *sums = Lanes([bits as u32; _]),
            _ => unreachable!("the decoder allows no other operand here"),
        }
    }
    let [a, b] = [a, b].map(|first| &file.values[first.into()..][..op.words]);
    if op.elements == Elements::F32 && mode.flush_input {
        op.accumulate(&[flushed(a[0])], &[flushed(b[0])], sums);
    } else {
        op.accumulate(a, b, sums);
    }
    for ((register, sums), spoilt) in (dst..).zip(&*sums).zip(spoilt) {
        file.write(register, u64::MAX, u32::MAX, sums, None);
        file.taint(register, spoilt);
    }
}

fn flushed(mut lanes: Lanes) -> Lanes {
    lanes.update(|bits| flush(f32::from_bits(bits)).to_bits());
    lanes
}

/// The lanes of each register of D that depend on an unspecified bit of A or B. An integer product
/// of flags counts the terms in which such a byte meets one that lets it through. Only an integer
/// zero does not, since the unspecified float might be a NaN.
#[inline(never)]
fn spoilt_by_factors(file: &VectorFile, instruction: &Matrix) -> [u64; MOST_REGISTERS] {
    let op = MatrixOp { elements: Elements::I8, ..instruction.op };
    let floats = if instruction.op.elements == Elements::I8 { 0 } else { u32::MAX };
    let flags = |word: u32| u32::from_le_bytes(word.to_le_bytes().map(|byte| byte.min(1)));
    let mut counts = [Lanes::ZERO; MOST_REGISTERS];
    for culprit in 0..2 {
        let [a, b] = [0, 1].map(|side| {
            Vec::from_iter((0..op.words as u16).map(|word| {
                let register = instruction.factors[side] + word;
                let (shadow, value) = (file.shadow(register), file.value(register));
                let passes = |lane: usize| if side == culprit { 0 } else { value[lane] | floats };
                Lanes::from_fn(|lane| flags(shadow[lane] | passes(lane)))
            }))
        });
        op.accumulate(&a, &b, &mut counts[..op.registers()]);
    }
    counts.map(Lanes::to_mask)
}
