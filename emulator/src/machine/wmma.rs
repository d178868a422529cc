//! Executes RDNA's matrix instructions. They ignore the float mode.

use super::fault::{FaultKind, Step};
use super::registers::{Registers, VectorFile};
use crate::isa::Operand;
use crate::isa::lanes::Lanes;
use crate::isa::rdna::Generation;
use crate::isa::rdna::wmma::{Elements, SIZE, SUMS, Square, Wmma};

const WAVE: u64 = u32::MAX as u64;

#[inline(always)]
pub fn execute(registers: &mut Registers, instruction: &Wmma, strict: bool) -> Step {
    let (masked, file) = (WAVE & !registers.scalar.exec()?, &mut registers.vector);
    if strict && masked != 0 {
        return Err(FaultKind::MaskedMatrix.in_lane(masked.trailing_zeros() as usize));
    }
    let (count, mut factors, mut tainted) = (instruction.registers(), [[[0; _]; _]; 2], 0);
    for (factor, first) in factors.iter_mut().zip(instruction.factors) {
        *factor = instruction.unpack(&file.values[first.into()..]);
        for register in first..first + count {
            tainted |= file.tainted(register) & WAVE;
            if strict && instruction.generation == Generation::Rdna3 {
                require_equal_halves(file, register)?;
            }
        }
    }
    let mut spoilt = if tainted == 0 { [0; _] } else { spoilt_rows(file, instruction, &factors) };
    let mut sums: Square = [[0; _]; _];
    for (index, half) in (0..SUMS).flat_map(|index| [(index, 0), (index, 1)]) {
        let row = instruction.row(index, half);
        match instruction.addend {
            Operand::Vector(first) => {
                sums[row] = file.value(first + index).as_chunks().0[half];
                spoilt[row] |= (file.tainted(first + index) >> (half * SIZE)) as u16;
            }
            Operand::Constant(bits) => sums[row] = [bits as u32; _],
            _ => unreachable!("the decoder allows no other operand here"),
        }
    }
    instruction.accumulate(&factors, &mut sums);
    for index in 0..SUMS {
        let [low, high] = [0, 1].map(|half| instruction.row(index, half));
        let mut value = Lanes::ZERO;
        value[..2 * SIZE].copy_from_slice([sums[low], sums[high]].as_flattened());
        file.write(instruction.dst + index, u64::MAX, u32::MAX, &value, None);
        file.taint(
            instruction.dst + index,
            u64::from(spoilt[high]) << SIZE | u64::from(spoilt[low]),
        );
    }
    Ok(())
}

/// The bits that are unspecified in either half of the wave, in both.
#[inline(always)]
fn shadow_of_either_half(file: &VectorFile, register: u16) -> Lanes {
    let shadow = file.shadow(register);
    Lanes::from_fn(|lane| shadow[lane] | shadow[lane ^ SIZE])
}

#[inline(always)]
fn require_equal_halves(file: &VectorFile, register: u16) -> Step {
    let value = file.value(register);
    if value[..SIZE] == value[SIZE..2 * SIZE] {
        return Ok(());
    }
    let shadow = shadow_of_either_half(file, register);
    match (SIZE..2 * SIZE).find(|&lane| (value[lane] ^ value[lane - SIZE]) & !shadow[lane] != 0) {
        Some(lane) => {
            Err(FaultKind::UnequalHalves { register: format!("v{register}") }.in_lane(lane))
        }
        None => Ok(()),
    }
}

/// For each row of D, the columns that depend on an unspecified bit of A or B. Only an integer zero
/// hides the other factor, since an unspecified float might be a NaN.
#[inline(never)]
fn spoilt_rows(file: &VectorFile, instruction: &Wmma, [a, b]: &[Square; 2]) -> [u16; SIZE] {
    let shadow = |register| match instruction.generation {
        Generation::Rdna3 => shadow_of_either_half(file, register),
        Generation::Rdna4 => file.shadow(register),
    };
    let [unknown_a, unknown_b] = instruction.factors.map(|first| {
        instruction.unpack(&Vec::from_iter((first..first + instruction.registers()).map(shadow)))
    });
    let floats = u32::from(!matches!(instruction.elements, Elements::Integers(..)));
    let mask =
        |test: &dyn Fn(usize) -> u32| (0..SIZE).map(|at| u16::from(test(at) != 0) << at).sum();
    let mut spoilt = [0; SIZE];
    for k in 0..SIZE {
        let unknown: u16 = mask(&|column| unknown_b[k][column]);
        let passing: u16 = mask(&|column| b[k][column] | floats) | unknown;
        for (row, spoilt) in spoilt.iter_mut().enumerate() {
            *spoilt |= if unknown_a[k][row] != 0 { passing } else { 0 };
            *spoilt |= if a[k][row] | floats != 0 { unknown } else { 0 };
        }
    }
    spoilt
}
