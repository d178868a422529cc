//! Executes scalar arithmetic, branch conditions, and moves between scalars and lanes.

use super::fault::{FaultKind, Step, require_written};
use super::launch::Mode;
use super::registers::{Bits, Registers, ScalarFile, VectorFile};
use super::taint::{PROBES, is_probed};
use crate::isa::float::flush;
use crate::isa::lanes::Lanes;
use crate::isa::ops::{ScalarForm, ScalarOp};
use crate::isa::registers::{EXEC, SCC, VCC};
use crate::isa::value::Type;
use crate::isa::{Condition, LaneMove, Operand, Permute, Scalar};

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
        file.set(instruction.dst, op.signature.words(), b);
        file.set(EXEC, op.signature.words(), Bits { value, shadow });
    } else {
        file.set(instruction.dst, op.signature.words(), Bits { value, shadow });
    }
    if op.signature.flag {
        file.set(SCC, 1, Bits { value: flag.into(), shadow: flag_shadow.into() });
    }
}

/// The same under a mode that flushes f32 denormals, which RDNA 4's scalar floats obey.
#[cold]
pub fn execute_flushing(file: &mut ScalarFile, mode: &Mode, instruction: &Scalar) {
    let flushed = |bits: u64| flush(f32::from_bits(bits as u32)).to_bits().into();
    let Scalar { op, mut sources, dst } = *instruction;
    let signature = op.signature;
    for (source, &ty) in sources.iter_mut().zip(signature.inputs) {
        let Bits { value, shadow } = file.read(*source, 1);
        if mode.flush_input && ty == Type::F32 && shadow == 0 {
            *source = Operand::Constant(flushed(value));
        }
    }
    execute(file, &Scalar { op, sources, dst });
    if mode.flush_output && signature.value == Some(Type::F32) {
        let result = file.get(dst, 1);
        file.set(dst, 1, Bits { value: flushed(result.value), ..result });
    }
}

#[cold]
fn spread(op: &ScalarOp, inputs: [Bits; 3], result: (u64, bool)) -> (u64, bool) {
    if !is_probed(&op.signature) && !op.name.starts_with("s_bitcmp") {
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
        Condition::VccZero(zero) => (file.mask(VCC), zero),
        Condition::ExecZero(zero) => (file.mask(EXEC), zero),
    };
    // One specified bit that is set decides the matter.
    let is_zero = bits.value & !bits.shadow == 0 && bits.specified("a branch")? == 0;
    Ok(is_zero == wants_zero)
}

#[inline(always)]
pub fn move_lanes(registers: &mut Registers, instruction: &LaneMove) -> Step {
    let Registers { scalar, vector } = registers;
    let size = scalar.lanes.count_ones() as usize;
    let number = |lane| scalar.read(lane, 1).specified("a lane number");
    match *instruction {
        LaneMove::Read { dst, source, lane } => {
            let lane = match lane {
                Some(lane) => number(lane)? as usize % size,
                None => scalar.exec()?.trailing_zeros() as usize % size,
            };
            let is_clean = vector.tainted(source) >> lane & 1 == 0;
            let shadow = if is_clean { 0 } else { vector.shadow(source)[lane].into() };
            scalar.set(dst, 1, Bits { value: vector.value(source)[lane].into(), shadow });
        }
        LaneMove::Write { dst, source, lane } => {
            let Bits { value, shadow } = scalar.read(source, 1);
            let shadow = (shadow != 0).then_some(Lanes([shadow as u32; _]));
            let lanes = 1 << (number(lane)? as usize % size);
            vector.write(dst, lanes, u32::MAX, &Lanes([value as u32; _]), shadow.as_ref());
        }
        LaneMove::Permute(ref instruction) => permute(scalar, vector, instruction)?,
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

#[inline(always)]
fn permute(scalar: &ScalarFile, vector: &mut VectorFile, instruction: &Permute) -> Step {
    let (exec, &Permute { dst, source, .. }) = (scalar.exec()?, instruction);
    let places = match instruction.selectors[..] {
        [Operand::Vector(register)] => {
            require_written(vector.tainted(register) & exec, "a lane number")?;
            *vector.value(register)
        }
        ref halves => {
            let half = |at: usize| scalar.read(halves[at], 1).specified("a lane number");
            let selectors = half(1)? << 32 | half(0)?;
            Lanes::from_fn(|lane| (selectors >> (lane % 16 * 4)) as u32)
        }
    };
    let across = 16 * u32::from(instruction.crosses);
    let from = Lanes::from_fn(|lane| (lane as u32 & 48 ^ across) | places[lane] & 15);
    let found = Lanes::from_mask(if instruction.fetches_inactive { u64::MAX } else { exec })
        .permuted(&from);
    let pick = |lanes: &Lanes| Lanes::from_fn(|lane| lanes[from[lane] as usize % 64] & found[lane]);
    let shadow = (vector.tainted(source) & scalar.lanes != 0).then(|| pick(&vector.shadow(source)));
    let lanes = if instruction.bound_ctrl { exec } else { exec & found.to_mask() };
    vector.write(dst, lanes, u32::MAX, &pick(vector.value(source)), shadow.as_ref());
    Ok(())
}
