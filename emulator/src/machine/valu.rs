//! Executes vector arithmetic: gathers the inputs, applies the operation to all 64 lanes, and
//! writes the active ones.

use super::fault::Step;
use super::launch::Mode;
use super::registers::{Bits, Registers};
use super::source::{
    broadcast, convert, fetch, scalar_source, select, source_shadow, tainted_lanes,
};
use super::taint::spread;
use crate::isa::float::{F16, flush, saturate};
use crate::isa::lanes::{Lanes, vectorised};
use crate::isa::ops::{Form, Inputs, Outputs};
use crate::isa::registers::EXEC;
use crate::isa::value::Type;
use crate::isa::{Encoding, Field, Operand, Pass, Rest, Source, Vector};

/// Room for inputs that are not plain registers, and for each pass's results.
pub struct Scratch {
    inputs: [[Lanes; 2]; 4],
    outputs: [Outputs; 2],
    shadows: [Outputs; 2],
}

impl Default for Scratch {
    fn default() -> Self {
        let outputs = [[Lanes::ZERO; 3]; 2];
        Self { inputs: [[Lanes::ZERO; 2]; 4], outputs, shadows: outputs }
    }
}

#[inline(always)]
pub fn execute(
    registers: &mut Registers,
    scratch: &mut Scratch,
    mode: &Mode,
    instruction: &Vector,
) -> Step {
    let exec = registers.scalar.exec()?;
    let is_simple = instruction.is_simple && !mode.changes_input && !mode.flush_output;
    if !(is_simple && execute_simple(registers, scratch, mode.noise, instruction, exec)) {
        vectorised(
            scratch,
            #[inline(always)]
            |scratch| execute_any(registers, scratch, mode, instruction, exec),
        );
    }
    Ok(())
}

/// Both read before either writes.
#[inline(always)]
pub fn execute_dual(
    registers: &mut Registers,
    scratch: &mut Scratch,
    mode: &Mode,
    pair: &[Vector; 2],
) -> Step {
    let [first, second] = pair;
    let reads = |source: &Source| source.operand == Operand::Vector(first.dst);
    if second.passes[0].sources.iter().any(reads) {
        return execute_crossed(registers, scratch, mode, pair);
    }
    for half in pair {
        execute(registers, scratch, mode, half)?;
    }
    Ok(())
}

/// Lends the second the old value of the first's destination, which it may itself write in part.
#[inline(never)]
fn execute_crossed(
    registers: &mut Registers,
    scratch: &mut Scratch,
    mode: &Mode,
    pair: &[Vector; 2],
) -> Step {
    let (dst, bits) = (pair[0].dst, pair[0].passes[0].field.mask());
    let mut other = registers.vector.save(dst);
    for half in pair {
        execute(registers, scratch, mode, half)?;
        let [value, shadow] = std::mem::replace(&mut other, registers.vector.save(dst));
        let is_tainted = shadow.to_mask() & registers.scalar.lanes != 0;
        registers.vector.write(
            dst,
            registers.scalar.lanes,
            bits,
            &value,
            is_tainted.then_some(&shadow),
        );
    }
    Ok(())
}

#[inline(never)]
pub fn execute_uniform(
    registers: &mut Registers,
    scratch: &mut Scratch,
    mode: &Mode,
    instruction: &Vector,
) {
    let (sources, outputs) = (&instruction.passes[0].sources, &mut scratch.outputs[0]);
    let mut inputs: Inputs = [[&Lanes::ZERO; 2]; 4];
    for ((source, room), input) in sources.iter().zip(&mut scratch.inputs).zip(&mut inputs) {
        *input = fetch(registers, source, None, mode, instruction, room);
    }
    (instruction.function)(&inputs, outputs);
    modify_output(instruction, mode, outputs);
    let is_tainted = source_shadow(registers, &sources[0], None, 0)[0] != 0;
    let shadow = if is_tainted { sources[0].ty.mask().into() } else { 0 };
    registers.scalar.set(instruction.mask_dst, 1, Bits { value: outputs[0][0].into(), shadow });
}

/// The short way for most instructions. Declines, having changed nothing, if an input is tainted.
#[inline(always)]
fn execute_simple(
    registers: &mut Registers,
    scratch: &mut Scratch,
    noise: u32,
    instruction: &Vector,
    exec: u64,
) -> bool {
    for (pass, outputs) in instruction.passes.iter().zip(&mut scratch.outputs) {
        let mut inputs: Inputs = [[&Lanes::ZERO; 2]; 4];
        for ((source, [room, _]), [input, _]) in
            pass.sources.iter().zip(&mut scratch.inputs).zip(&mut inputs)
        {
            if let Operand::Vector(first) = source.operand {
                let register = first + u16::from(source.word);
                if registers.vector.tainted(register) & exec != 0 {
                    return false;
                }
                *input = registers.vector.value(register);
                if source.is_plain() {
                    continue;
                }
                *room = **input;
            } else if source.operand == Operand::Noise {
                *room = Lanes([noise; _]);
            } else if tainted_lanes(registers, source) & exec == 0 {
                *room = broadcast(scalar_source(registers, source).value, source.ty, 0);
            } else {
                return false;
            }
            if !source.is_plain() {
                select(room, source, None);
                convert(room, source);
            }
            *input = room;
        }
        (instruction.function)(&inputs, outputs);
    }
    for (pass, [value, ..]) in instruction.passes.iter().zip(&scratch.outputs) {
        registers.vector.write(instruction.dst + u16::from(pass.word), exec, u32::MAX, value, None);
    }
    true
}

#[inline(always)]
fn execute_any(
    registers: &mut Registers,
    scratch: &mut Scratch,
    mode: &Mode,
    instruction: &Vector,
    exec: u64,
) {
    let (routing, lanes, unspecified) = match &instruction.encoding {
        Encoding::Dpp(dpp) => {
            let (found, enabled) = (dpp.reading(dpp.available(exec)), exec & dpp.enabled);
            let written = if dpp.bound_ctrl { enabled } else { enabled & found };
            (Some((&**dpp, found)), written, enabled & dpp.unspecified)
        }
        _ => (None, exec, 0),
    };
    let mut is_tainted = [false; 2];
    for (index, pass) in instruction.passes.iter().enumerate().take(2) {
        let mut inputs: Inputs = [[&Lanes::ZERO; 2]; 4];
        let mut tainted = 0;
        let slots = pass.sources.iter().zip(&mut scratch.inputs).zip(&mut inputs);
        for (at, ((source, room), input)) in slots.enumerate() {
            let routing = if at == 0 { routing } else { None };
            let suspect = tainted_lanes(registers, source);
            tainted |= match routing {
                Some((dpp, _)) if suspect != 0 => dpp.reading(suspect & dpp.available(exec)),
                _ => suspect,
            };
            *input = fetch(registers, source, routing, mode, instruction, room);
        }
        let outputs = &mut scratch.outputs[index];
        (instruction.function)(&inputs, outputs);
        if tainted & lanes != 0 {
            is_tainted[index] = true;
            let shadows = &mut scratch.shadows[index];
            spread(registers, instruction, pass, routing, &inputs, outputs, shadows);
        }
        if instruction.clamp || instruction.omod != 0 || mode.flush_output {
            modify_output(instruction, mode, outputs);
        }
    }
    for (index, pass) in instruction.passes.iter().enumerate().take(2) {
        let shadows = is_tainted[index].then_some(&mut scratch.shadows[index]);
        write(registers, instruction, pass, lanes, &mut scratch.outputs[index], shadows);
    }
    if unspecified != 0 && mode.strict {
        registers.vector.taint(instruction.dst, unspecified);
    }
}

#[inline(never)]
fn modify_output(instruction: &Vector, mode: &Mode, [low, high, _]: &mut Outputs) {
    match instruction.op.signature.value {
        Some(Type::F32) => {
            // The chip ignores `omod` in IEEE mode and where it keeps denormal results.
            let is_scaled = !mode.ieee && mode.flush_output;
            let factor =
                [1.0, 2.0, 4.0, 0.5][if is_scaled { usize::from(instruction.omod) } else { 0 }];
            if mode.flush_output {
                low.update(|bits| flush(f32::from_bits(bits) * factor).to_bits());
            }
            if instruction.clamp {
                low.update(|bits| saturate(f32::from_bits(bits)).to_bits());
            }
        }
        Some(Type::F16) if instruction.clamp => {
            low.update(|bits| F16(saturate(F16::from_bits(bits).0)).to_bits());
        }
        Some(Type::F64) if instruction.clamp => {
            for (low, high) in low.iter_mut().zip(high.iter_mut()) {
                let bits =
                    saturate(f64::from_bits(u64::from(*high) << 32 | u64::from(*low))).to_bits();
                (*low, *high) = (bits as u32, (bits >> 32) as u32);
            }
        }
        _ => {}
    }
}

/// Moves a result to its field of the destination.
#[inline(always)]
fn place(lanes: &mut Lanes, pass: &Pass) {
    let Field { shift, width } = pass.field;
    let (left, right) = (u32::from(32 - width), u32::from(32 - width - shift));
    if pass.rest == Rest::SignExtend {
        lanes.update(|bits| (bits.wrapping_shl(left) as i32).wrapping_shr(right) as u32);
    } else if width != 32 {
        lanes.update(|bits| bits.wrapping_shl(left).wrapping_shr(right));
    }
}

#[inline(always)]
fn write(
    registers: &mut Registers,
    instruction: &Vector,
    pass: &Pass,
    lanes: u64,
    outputs: &mut Outputs,
    mut shadows: Option<&mut Outputs>,
) {
    let signature = &instruction.op.signature;
    let bits = if pass.rest == Rest::Preserve { pass.field.mask() } else { u32::MAX };
    for word in 0..signature.words() {
        place(&mut outputs[word], pass);
        if let Some(shadows) = &mut shadows {
            place(&mut shadows[word], pass);
        }
        let register = instruction.dst + u16::from(pass.word) + word as u16;
        let shadow = shadows.as_ref().map(|shadows| &shadows[word]);
        registers.vector.write(register, lanes, bits, &outputs[word], shadow);
    }
    if signature.flag {
        let shadow = if let Some(shadows) = shadows { shadows[2].to_mask() & lanes } else { 0 };
        let flags = Bits { value: outputs[2].to_mask() & lanes, shadow };
        registers.scalar.set(instruction.mask_dst, instruction.mask_words.into(), flags);
        if instruction.op.form == Form::WritesExec {
            registers.scalar.set(EXEC, instruction.mask_words.into(), flags);
        }
    }
}
