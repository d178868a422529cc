//! Executes vector arithmetic: gathers the inputs, applies the operation to all 64 lanes, and
//! writes the active ones.

use super::fault::Step;
use super::launch::Mode;
use super::registers::{Bits, Registers};
use super::taint::{PROBES, is_probed};
use crate::isa::dpp::Dpp;
use crate::isa::float::{F16, Float, flush, saturate};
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

/// A DPP control, and the lanes for which it finds an active source.
type Routing<'a> = Option<(&'a Dpp, u64)>;

#[inline(always)]
pub fn execute(
    registers: &mut Registers,
    scratch: &mut Scratch,
    mode: Mode,
    instruction: &Vector,
) -> Step {
    let exec = registers.scalar.exec()?;
    let (routing, lanes, unspecified) = match &instruction.encoding {
        Encoding::Dpp(dpp) => {
            let (found, enabled) = (dpp.reading(exec), exec & dpp.enabled);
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
                Some((dpp, _)) if suspect != 0 => dpp.reading(suspect & exec),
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
    Ok(())
}

#[inline(always)]
fn scalar_source(registers: &Registers, source: &Source) -> Bits {
    let Bits { value, shadow } = registers.scalar.read(source.operand, 2);
    Bits { value: value >> (32 * source.word), shadow: shadow >> (32 * source.word) }
}

/// The lanes in which the source's registers have any unspecified bit.
#[inline(always)]
fn tainted_lanes(registers: &Registers, source: &Source) -> u64 {
    match source.operand {
        Operand::Vector(first) => {
            let first = first + u16::from(source.word);
            registers.vector.tainted(first)
                | registers.vector.tainted(first + source.ty.words() as u16 - 1)
        }
        Operand::Scalar(_) => match scalar_source(registers, source).shadow {
            lanes if source.ty == Type::Bool => lanes,
            bits if bits << (64 - 32 * source.ty.words()) == 0 => 0,
            _ => u64::MAX,
        },
        _ => 0,
    }
}

#[inline(always)]
fn broadcast(bits: u64, ty: Type, word: usize) -> Lanes {
    if ty == Type::Bool { Lanes::from_mask(bits) } else { Lanes([(bits >> (32 * word)) as u32; _]) }
}

/// Takes each lane's value from where DPP says, and extracts the source's field.
#[inline(always)]
fn select(lanes: &mut Lanes, source: &Source, routing: Routing) {
    if let Some((dpp, found)) = routing {
        let moved = Lanes::from_fn(|lane| lanes[usize::from(dpp.from[lane]) % 64]);
        *lanes = Lanes::ZERO;
        lanes.merge(&moved, found, u32::MAX);
    }
    let Field { shift, width } = source.field;
    let (left, right) = (u32::from(32 - width - shift), u32::from(32 - width));
    if source.sign_extend {
        lanes.update(|bits| (bits.wrapping_shl(left) as i32).wrapping_shr(right) as u32);
    } else if width != 32 {
        lanes.update(|bits| bits.wrapping_shl(left).wrapping_shr(right));
    }
}

#[inline(always)]
fn fetch<'a>(
    registers: &'a Registers,
    source: &Source,
    routing: Routing,
    mode: Mode,
    instruction: &Vector,
    room: &'a mut [Lanes; 2],
) -> [&'a Lanes; 2] {
    let last = source.ty.words() - 1;
    let register =
        |first: u16, word| registers.vector.value(first + u16::from(source.word) + word as u16);
    let has_signs = source.clear | source.flip != 0;
    let is_plain =
        source.field.width == 32 && !has_signs && routing.is_none() && !mode.changes_input;
    if let (Operand::Vector(first), true) = (source.operand, is_plain) {
        return [register(first, 0), register(first, last)];
    }
    for (word, lanes) in room.iter_mut().enumerate().take(last + 1) {
        match source.operand {
            Operand::Vector(first) => *lanes = *register(first, word),
            Operand::LaneId => *lanes = Lanes::from_fn(|lane| lane as u32),
            Operand::Noise => *lanes = Lanes([mode.noise; _]),
            _ => *lanes = broadcast(scalar_source(registers, source).value, source.ty, word),
        }
        select(lanes, source, routing);
    }
    if source.widen {
        room[0].update(|bits| F16::from_bits(bits).0.to_bits());
    }
    if has_signs {
        room[last].update(|bits| bits & !source.clear ^ source.flip);
    }
    if mode.changes_input && source.ty == Type::F32 {
        apply_input_mode(instruction, mode, &mut room[0]);
    }
    [&room[0], &room[last]]
}

#[cold]
fn apply_input_mode(instruction: &Vector, mode: Mode, lanes: &mut Lanes) {
    if instruction.op.name.contains("_class_") {
        return;
    }
    lanes.update(|bits| match f32::from_bits(bits) {
        value if value.is_nan() && !mode.ieee => value.quiet().to_bits(),
        value if mode.flush_input => flush(value).to_bits(),
        _ => bits,
    });
}

#[inline(never)]
fn modify_output(instruction: &Vector, mode: Mode, [low, high, _]: &mut Outputs) {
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

/// The unspecified bits of one word of a source, as the operation sees it.
#[inline(always)]
fn source_shadow(registers: &Registers, source: &Source, routing: Routing, word: usize) -> Lanes {
    let mut shadow = match source.operand {
        Operand::Vector(first) => {
            registers.vector.shadow(first + u16::from(source.word) + word as u16)
        }
        Operand::Scalar(_) => broadcast(scalar_source(registers, source).shadow, source.ty, word),
        _ => Lanes::ZERO,
    };
    select(&mut shadow, source, routing);
    shadow.update(|bits| bits & source.ty.mask());
    shadow
}

/// Works out which bits of a pass's outputs are unspecified.
#[inline(never)]
fn spread(
    registers: &Registers,
    instruction: &Vector,
    pass: &Pass,
    routing: Routing,
    inputs: &Inputs,
    outputs: &Outputs,
    shadows: &mut Outputs,
) {
    vectorised(
        shadows,
        #[inline(always)]
        |shadows| {
            let mut unknown = [[Lanes::ZERO; 2]; 4];
            let mut any = 0;
            for (at, source) in pass.sources.iter().enumerate() {
                for (word, shadow) in unknown[at].iter_mut().enumerate().take(source.ty.words()) {
                    *shadow = source_shadow(registers, source, routing.filter(|_| at == 0), word);
                    any |= shadow.to_mask();
                }
            }
            let signature = &instruction.op.signature;
            if any == 0 || !is_probed(signature) {
                *shadows = [Lanes::from_mask(any); 3];
                return shadows[0].update(|bits| bits & signature.value.map_or(0, Type::mask));
            }
            *shadows = [Lanes::ZERO; 3];
            probe(instruction, inputs, &unknown, outputs, shadows);
        },
    );
}

#[inline(always)]
fn probe(
    instruction: &Vector,
    inputs: &Inputs,
    unknown: &[[Lanes; 2]; 4],
    outputs: &Outputs,
    changed: &mut Outputs,
) {
    let (mut varied, mut results) = (*unknown, *outputs);
    for patterns in PROBES {
        for (at, ty) in instruction.op.signature.inputs.iter().enumerate() {
            for word in 0..ty.words() {
                let (value, unknown) = (inputs[at][word], &unknown[at][word]);
                varied[at][word] =
                    Lanes::from_fn(|i| value[i] & !unknown[i] | patterns[at] & unknown[i]);
            }
        }
        (instruction.function)(&varied.each_ref().map(<[_; 2]>::each_ref), &mut results);
        for ((changed, result), output) in changed.iter_mut().zip(&results).zip(outputs) {
            *changed = Lanes::from_fn(|i| changed[i] | result[i] ^ output[i]);
        }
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
        registers.scalar.set(instruction.mask_dst, 2, flags);
        if instruction.op.form == Form::WritesExec {
            registers.scalar.set(EXEC, 2, flags);
        }
    }
}
