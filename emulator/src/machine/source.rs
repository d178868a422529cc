//! Brings an input of a vector instruction, or its shadow, to the form that the operation sees.

use super::launch::Mode;
use super::registers::{Bits, Registers};
use crate::isa::dpp::Dpp;
use crate::isa::float::{F16, Float, flush};
use crate::isa::lanes::Lanes;
use crate::isa::value::Type;
use crate::isa::{Field, Operand, Source, Vector};

/// A DPP control, and the lanes for which it finds an active source.
pub type Routing<'a> = Option<(&'a Dpp, u64)>;

#[inline(always)]
pub fn scalar_source(registers: &Registers, source: &Source) -> Bits {
    let Bits { value, shadow } = registers.scalar.read(source.operand, 2);
    Bits { value: value >> (32 * source.word), shadow: shadow >> (32 * source.word) }
}

/// The lanes in which the source's registers have any unspecified bit.
#[inline(always)]
pub fn tainted_lanes(registers: &Registers, source: &Source) -> u64 {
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
pub fn broadcast(bits: u64, ty: Type, word: usize) -> Lanes {
    if ty == Type::Bool { Lanes::from_mask(bits) } else { Lanes([(bits >> (32 * word)) as u32; _]) }
}

/// Takes each lane's value from where DPP says, and extracts the source's field.
#[inline(always)]
pub fn select(lanes: &mut Lanes, source: &Source, routing: Routing) {
    if let Some((dpp, found)) = routing {
        let moved = lanes.permuted(&dpp.from);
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

/// Widens a source's last word, and applies `abs` and `neg` to it.
#[inline(always)]
pub fn convert(lanes: &mut Lanes, source: &Source) {
    if source.widen {
        lanes.update(
            #[inline(always)]
            |bits| F16::from_bits(bits).0.to_bits(),
        );
    }
    if source.clear | source.flip != 0 {
        lanes.update(|bits| bits & !source.clear ^ source.flip);
    }
}

#[inline(always)]
pub fn fetch<'a>(
    registers: &'a Registers,
    source: &Source,
    routing: Routing,
    mode: &Mode,
    instruction: &Vector,
    room: &'a mut [Lanes; 2],
) -> [&'a Lanes; 2] {
    let last = source.ty.words() - 1;
    let register =
        |first: u16, word| registers.vector.value(first + u16::from(source.word) + word as u16);
    let is_plain = source.is_plain() && routing.is_none() && !mode.changes_input;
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
    convert(&mut room[last], source);
    if mode.changes_input && source.ty == Type::F32 {
        apply_input_mode(instruction, mode, &mut room[0]);
    }
    [&room[0], &room[last]]
}

#[cold]
fn apply_input_mode(instruction: &Vector, mode: &Mode, lanes: &mut Lanes) {
    if instruction.op.name.contains("_class_") {
        return;
    }
    lanes.update(|bits| match f32::from_bits(bits) {
        value if value.is_nan() && !mode.ieee => value.quiet().to_bits(),
        value if mode.flush_input => flush(value).to_bits(),
        _ => bits,
    });
}

/// The unspecified bits of one word of a source, as the operation sees it.
#[inline(always)]
pub fn source_shadow(
    registers: &Registers,
    source: &Source,
    routing: Routing,
    word: usize,
) -> Lanes {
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
