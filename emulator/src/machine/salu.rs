//! Executes scalar arithmetic, branch conditions, and moves between scalars and lanes.

use super::fault::{FaultKind, Step};
use super::registers::{Bits, Registers, ScalarFile};
use super::taint::{PROBES, is_probed};
use crate::isa::lanes::Lanes;
use crate::isa::ops::{ScalarForm, ScalarOp};
use crate::isa::registers::{EXEC, SCC, VCC};
use crate::isa::{Condition, LaneMove, Scalar};

#[inline(always)]
pub fn execute(file: &mut ScalarFile, instruction: &Scalar) {
    let op = instruction.op;
    let (types, sources) = (op.signature.inputs, &instruction.sources);
    let a = file.read(sources[0], types[0].words());
    let b = if types.len() > 1 { file.read(sources[1], types[1].words()) } else { Bits::default() };
    let c = if types.len() > 2 { file.read(sources[2], 1) } else { Bits::default() };
    let (value, flag) = (op.function)(a.value, b.value, c.value);
    let is_clean = a.shadow | b.shadow | c.shadow == 0;
    let (shadow, flag_shadow) =
        if is_clean { (0, false) } else { spread(op, [a, b, c], (value, flag)) };
    if op.form == ScalarForm::SaveExec {
        file.set(instruction.dst, 2, b);
        file.set(EXEC, 2, Bits { value, shadow });
    } else {
        file.set(instruction.dst, op.signature.words(), Bits { value, shadow });
    }
    if op.signature.flag {
        file.set(SCC, 1, Bits { value: flag.into(), shadow: flag_shadow.into() });
    }
}

#[cold]
fn spread(op: &ScalarOp, inputs: [Bits; 3], result: (u64, bool)) -> (u64, bool) {
    if !is_probed(&op.signature) {
        return (u64::MAX, true);
    }
    PROBES.iter().fold((0, false), |(shadow, flag_shadow), patterns| {
        let [a, b, c] = std::array::from_fn(|at| {
            let Bits { value, shadow } = inputs[at];
            value & !shadow | (u64::from(patterns[at]) * 0x1_0000_0001) & shadow
        });
        let (value, flag) = (op.function)(a, b, c);
        (shadow | value ^ result.0, flag_shadow | (flag != result.1))
    })
}

#[inline(always)]
pub fn holds(file: &ScalarFile, condition: Condition) -> Step<bool> {
    let (bits, wants_zero) = match condition {
        Condition::Always => return Ok(true),
        Condition::Scc(set) => (file.get(SCC, 1), !set),
        Condition::VccZero(zero) => (file.get(VCC, 2), zero),
        Condition::ExecZero(zero) => (file.get(EXEC, 2), zero),
    };
    // One specified bit that is set decides the matter.
    let is_zero = bits.value & !bits.shadow == 0 && bits.specified("a branch")? == 0;
    Ok(is_zero == wants_zero)
}

#[inline(always)]
pub fn move_lanes(registers: &mut Registers, instruction: &LaneMove) -> Step {
    let Registers { scalar, vector } = registers;
    let number = |lane| scalar.read(lane, 1).specified("a lane number");
    match *instruction {
        LaneMove::Read { dst, source, lane } => {
            let lane = match lane {
                Some(lane) => number(lane)? as usize % 64,
                None => scalar.exec()?.trailing_zeros() as usize % 64,
            };
            let is_clean = vector.tainted(source) >> lane & 1 == 0;
            let shadow = if is_clean { 0 } else { vector.shadow(source)[lane].into() };
            scalar.set(dst, 1, Bits { value: vector.value(source)[lane].into(), shadow });
        }
        LaneMove::Write { dst, source, lane } => {
            let Bits { value, shadow } = scalar.read(source, 1);
            let shadow = (shadow != 0).then_some(Lanes([shadow as u32; _]));
            let lanes = 1 << (number(lane)? % 64);
            vector.write(dst, lanes, u32::MAX, &Lanes([value as u32; _]), shadow.as_ref());
        }
        LaneMove::Swap(a, b) => {
            let old = [b, a].map(|register| (*vector.value(register), vector.shadow(register)));
            for (register, (value, shadow)) in [a, b].into_iter().zip(&old) {
                vector.write(register, scalar.exec()?, u32::MAX, value, Some(shadow));
            }
        }
        LaneMove::SwapRows { registers: [a, b], width } => {
            if scalar.exec()? != u64::MAX {
                return Err(
                    FaultKind::Unsupported("a swap of rows with lanes off".into()).in_wave()
                );
            }
            let across = Lanes::from_fn(|lane| lane as u32 ^ u32::from(width));
            let odd = Lanes::from_fn(|lane| lane as u32 & u32::from(width)).to_mask();
            let old = [b, a].map(|register| {
                [*vector.value(register), vector.shadow(register)].map(|all| all.permuted(&across))
            });
            for ((register, lanes), [value, shadow]) in [(a, odd), (b, !odd)].into_iter().zip(&old)
            {
                vector.write(register, lanes, u32::MAX, value, Some(shadow));
            }
        }
    }
    Ok(())
}
