//! The vector encodings. A 16-bit operand is half a register, and a result keeps the other half.

use super::{Rdna3, Rdna4, Words};
use crate::isa::decode as cdna;
use crate::isa::dpp::Dpp;
use crate::isa::ops::fp8::{OCP_BF8, OCP_FP8};
use crate::isa::ops::{Form, VectorOp};
use crate::isa::rdna::opcodes::{VOP1, VOP2, VOP3P, VOPD};
use crate::isa::rdna::wmma::{Elements, Wmma};
use crate::isa::registers::{EXEC, VCC};
use crate::isa::value::Type;
use crate::isa::{Control, Encoding, Field, Kind, LaneMove, Operand, Permute, Vector};

const DPP8: u32 = 233;
const DPP8_FETCHING: u32 = 234;
const DPP16: u32 = 250;
const LITERAL: u32 = 255;

fn is_dpp(code: u32) -> bool {
    matches!(code, DPP8 | DPP8_FETCHING | DPP16)
}

fn is_half(ty: Type) -> bool {
    ty.mask() == 0xffff
}

fn vector_register(code: u32) -> Option<u16> {
    (code as u16).checked_sub(256)
}

fn scalar_operand(words: Words, code: u32) -> Option<Operand> {
    words.source(code, Type::B32, 2).filter(|_| code < 256)
}

fn new(
    op: &'static VectorOp,
    dst: u16,
    named: impl Fn(usize, Type) -> Option<Operand>,
) -> Option<Vector> {
    let mask_dst = if op.form == Form::WritesExec { EXEC } else { VCC };
    let mut vector = Vector { mask_dst, mask_words: 1, ..Vector::new(op, dst, named)? };
    // The other bytes may be unwritten.
    let byte = op.name.strip_prefix("v_cvt_f32_ubyte").and_then(|byte| byte.parse().ok());
    if let Some(byte) = byte.or((op.form == Form::Unpack).then_some(0u8)) {
        vector.passes[0].sources[0].field = Field { shift: 8 * byte, width: 8 };
    }
    Some(vector)
}

/// Applies the DPP word that starts at bit `at`, if the first source's `code` says there is one.
fn with_dpp(words: Words, code: u32, at: u32, mut vector: Vector) -> Option<Vector> {
    let (signature, field) = (vector.op.signature, |first, width| words.field(at + first, width));
    let dpp = match code {
        DPP16 => Dpp::rows(
            field(8, 9),
            field(28, 4),
            field(24, 4),
            field(19, 1) != 0,
            field(18, 1) != 0,
        )?,
        DPP8 | DPP8_FETCHING => Dpp::eights(field(8, 24), code == DPP8_FETCHING),
        _ => return Some(vector),
    };
    let is_wide = signature.inputs.iter().chain(&signature.value).any(|ty| ty.words() == 2);
    vector.encoding = Encoding::Dpp(Box::new(dpp));
    (!is_wide && !matches!(vector.op.form, Form::Literal(_) | Form::Packed)).then_some(vector)
}

/// Sets apart the operations that are not lane by lane.
fn classify(kind: Kind, opcode: u32) -> Option<Kind> {
    let Kind::Vector(vector) = kind else { return Some(kind) };
    let is_plain = matches!(vector.encoding, Encoding::Plain);
    let is_scalar = !matches!(vector.passes[0].sources[0].operand, Operand::Vector(_));
    match opcode {
        _ if opcode == VOP1 + 66 || opcode == VOP1 + 67 => {
            is_plain.then_some(Kind::Indexed(vector))
        }
        640..650 => is_scalar.then_some(Kind::Uniform(vector)),
        _ => Some(Kind::Vector(vector)),
    }
}

pub fn short_length(words: Words) -> usize {
    let first = words.field(0, 9);
    1 + usize::from(
        is_dpp(first) || first == LITERAL || matches!(words.field(25, 6), 44 | 45 | 55 | 56),
    )
}

/// VOP1, VOP2 and VOPC. The top bit of a 16-bit operand's register picks the half.
pub fn short(words: Words) -> Option<Kind> {
    let (dst, first) = (words.byte(17), words.field(0, 9));
    let opcode = match words.field(25, 6) {
        0x3f => VOP1 + Some(words.field(9, 8)).filter(|&opcode| opcode < 128)?,
        0x3e => words.field(17, 8),
        opcode => VOP2 + opcode,
    };
    match opcode.checked_sub(VOP1) {
        _ if words.field(0, 32) == 0 => {
            return Some(Kind::Control(Control::Unreachable("v_illegal".into())));
        }
        Some(0) => return Some(Kind::Control(Control::Hint("v_nop".into()))),
        Some(2) if !words.bit(24) => {
            let (dst, source) = (words.scalar_dst(17)?, vector_register(first)?);
            return Some(Kind::Lane(LaneMove::Read { dst, source, lane: None }));
        }
        Some(101) => return Some(Kind::Lane(LaneMove::Swap(dst, vector_register(first)?))),
        Some(102) => return swap_halves(words, dst, vector_register(first)?),
        _ => {}
    }
    let op = words.opcodes().vector(opcode)?;
    let mut vector = new(op, dst, |at, ty| match at {
        _ if ty == Type::Bool => Some(Operand::Scalar(VCC)),
        _ if op.form == Form::Literal(at) => words.source(LITERAL, ty, 1),
        0 if is_dpp(first) => Some(Operand::Vector(words.byte(32))),
        0 => words.source(first, ty, 1),
        _ => Some(Operand::Vector(words.byte(9))),
    })?;
    for source in &mut vector.passes[0].sources {
        if let (Operand::Vector(register @ 128..), true) = (source.operand, is_half(source.ty)) {
            (source.operand, source.field) = (Operand::Vector(register - 128), Field::half(true));
        }
    }
    if op.signature.value.is_some_and(is_half) {
        vector.passes[0].write_half(dst >= 128);
        vector.dst %= 128;
    }
    for (at, source) in vector.modifiable(2).filter(|_| first == DPP16) {
        source.set_signs(words.bit(53 + 2 * at), words.bit(52 + 2 * at));
    }
    classify(with_dpp(words, first, 32, vector)?.finish()?, opcode)
}

/// `v_swap_b16` is two moves at once.
fn swap_halves(words: Words, a: u16, b: u16) -> Option<Kind> {
    let op = words.opcodes().vector(VOP1 + 28)?;
    let half = |to: u16, from: u16| {
        let mut vector = new(op, to % 128, |_, _| Some(Operand::Vector(from % 128)))?;
        vector.passes[0].sources[0].field = Field::half(from >= 128);
        vector.passes[0].write_half(to >= 128);
        Some(vector)
    };
    Some(Kind::Dual(Box::new([half(a, b)?, half(b, a)?])))
}

fn long_code(words: Words, at: usize) -> u32 {
    words.field(32 + 9 * at as u32, 9)
}

fn long_source(words: Words, at: usize, ty: Type) -> Option<Operand> {
    match long_code(words, at) {
        code if at == 0 && is_dpp(code) => Some(Operand::Vector(words.byte(64))),
        LITERAL if is_dpp(long_code(words, 0)) => None,
        code => words.source(code, ty, 2),
    }
}

pub fn long_length(words: Words) -> usize {
    2 + usize::from(is_dpp(long_code(words, 0)) || (0..3).any(|at| long_code(words, at) == LITERAL))
}

/// The VOP3 instructions that cross lanes.
fn lane_move(words: Words, opcode: u32) -> Option<LaneMove> {
    let (dst, scalar) = (words.byte(0), |at| scalar_operand(words, long_code(words, at)));
    let register = |at| vector_register(long_code(words, at));
    let selectors = match (opcode, words.generation) {
        (864, _) if !words.bit(7) => {
            let (dst, lane) = (words.scalar_dst(0)?, Some(scalar(1)?));
            return Some(LaneMove::Read { dst, source: register(0)?, lane });
        }
        (865, _) => return Some(LaneMove::Write { dst, source: scalar(0)?, lane: scalar(1)? }),
        (603 | 604, _) => vec![scalar(1)?, scalar(2)?],
        (783 | 784, Rdna4) => vec![Operand::Vector(register(1)?)],
        _ => return None,
    };
    let (crosses, fetches_inactive, bound_ctrl) =
        (opcode.is_multiple_of(2), words.bit(11), words.bit(12));
    let source = register(0)?;
    Some(LaneMove::Permute(Permute {
        dst,
        source,
        selectors,
        crosses,
        fetches_inactive,
        bound_ctrl,
    }))
}

pub fn long(words: Words) -> Option<Kind> {
    let opcode = words.field(16, 10);
    let Some(op) = words.opcodes().vector(opcode) else {
        return lane_move(words, opcode).map(Kind::Lane);
    };
    let (signature, omod) = (op.signature, words.field(59, 2));
    if matches!(op.form, Form::Literal(_)) || omod != 0 && words.generation == Rdna4 {
        return None;
    }
    let mut vector = new(op, words.byte(0), |at, ty| long_source(words, at, ty))?;
    vector.is_long = true;
    // With both a value and a flag, the flag's register takes the place of `abs` and `op_sel`.
    let has_carry = signature.flag && signature.value.is_some();
    let mut op_sel = if has_carry { 0 } else { words.field(11, 4) };
    let is_uniform = (640..650).contains(&opcode);
    if has_carry {
        vector.mask_dst = words.scalar_dst(8)?;
    } else if is_uniform || signature.flag && op.form != Form::WritesExec {
        vector.mask_dst = words.scalar_dst(0).filter(|_| !words.bit(7))?;
    }
    if op.form == Form::Accumulate {
        op_sel = op_sel & 11 | op_sel >> 3 << 2;
    } else if op.form == Form::Unpack && op_sel < 4 {
        let shift = [0, 16, 8, 24][std::mem::take(&mut op_sel) as usize];
        vector.passes[0].sources[0].field = Field { shift, width: 8 };
    }
    for (at, source) in vector.modifiable(3) {
        source.set_signs(!has_carry && words.bit(8 + at), words.bit(61 + at));
        if op_sel >> at & 1 != 0 {
            source.field = Some(Field::half(true)).filter(|_| is_half(source.ty))?;
        }
    }
    if signature.value.is_some_and(is_half) && !is_uniform {
        vector.passes[0].write_half(op_sel >= 8);
    } else if op_sel >= 8 {
        return None;
    }
    let vector = with_dpp(words, long_code(words, 0), 64, vector)?;
    classify(vector.with_output_modifiers(words.bit(15), omod)?, opcode)
}

pub fn packed(words: Words) -> Option<Kind> {
    let op = words.opcodes().vector(VOP3P + words.field(16, 7))?;
    // On the sum of a dot product, RDNA's `neg_hi` is an `abs`, which is not modelled.
    let op = Some(op).filter(|op| op.form != Form::Dot || !words.bit(10))?;
    let is_mixed = matches!(op.form, Form::Mixed { .. });
    // An integer dot product with a fourth input takes its factors' signs from `neg_lo`.
    let signs = if op.form == Form::Dot && op.signature.inputs.len() == 4 { 3 << 61 } else { 0 };
    let mut vector = new(op, words.byte(0), |at, ty| match ty {
        _ if at == 3 => Some(Operand::Constant(words.field(61, 2).into())),
        _ if is_mixed && words.bit([59, 60, 14][at]) => long_source(words, at, Type::F16),
        // To a pair of integers, an inline float is the bits of an f32.
        Type::B16 => long_source(words, at, Type::B32),
        // LLVM and the chip may not agree on an inline float as a pair of bf16.
        Type::B32 if op.name.ends_with("bf16") => long_source(words, at, Type::B16),
        _ => long_source(words, at, ty),
    })?;
    vector.is_long = true;
    let vector = with_dpp(words, long_code(words, 0), 64, vector)?;
    cdna::vector::with_packed_modifiers(cdna::Words(words.bits as u64 & !signs), vector)
}

/// Refuses every modifier but the integers' signs and `clamp`.
pub fn wmma(words: Words) -> Option<Kind> {
    let format = |bit: u32| if words.bit(bit) { OCP_BF8 } else { OCP_FP8 };
    let (is_signed, clamp) = ([61, 62].map(|bit| words.bit(bit)), words.bit(15));
    let elements = match (words.field(16, 7), words.generation) {
        _ if words.field(8, 6) != 0 || words.bit(63) => return None,
        (68, _) => Elements::Integers(is_signed, clamp),
        _ if clamp || is_signed != [false; 2] => return None,
        (64, _) => Elements::F16,
        (65, _) => Elements::Bf16,
        (70..=73, Rdna4) => Elements::Fp8([format(19), format(16)]),
        _ => return None,
    };
    let addend = match long_code(words, 2) {
        code @ (128..=248 | 256..) => words.source(code, Type::B32, 2)?,
        _ => return None,
    };
    let factor = |at| vector_register(long_code(words, at));
    let (generation, dst, factors) = (words.generation, words.byte(0), [factor(0)?, factor(1)?]);
    Some(Kind::Wmma(Wmma { generation, elements, dst, factors, addend }))
}

pub fn dual_length(words: Words) -> usize {
    let takes_literal = |opcode, at| matches!(opcode, 1 | 2) || words.field(at, 9) == LITERAL;
    2 + usize::from(takes_literal(words.field(22, 4), 0) || takes_literal(words.field(17, 5), 32))
}

/// Refuses a pair that needs one bank of registers twice for the same operand.
pub fn dual(words: Words) -> Option<Kind> {
    let half = |opcode: u32, dst: u16, fields: u32| {
        let op = words.opcodes().vector(VOPD + opcode)?;
        let vector = new(op, dst, |at, ty| match at {
            _ if ty == Type::Bool => Some(Operand::Scalar(VCC)),
            _ if op.form == Form::Literal(at) => words.source(LITERAL, ty, 2),
            0 => words.source(words.field(fields, 9), if opcode == 13 { Type::B16 } else { ty }, 2),
            _ => Some(Operand::Vector(words.byte(fields + 9))),
        });
        let Kind::Vector(vector) = vector?.finish()? else { unreachable!("it is a vector") };
        Some(vector)
    };
    let second_dst = (words.field(49, 7) as u16) << 1 | !words.byte(56) & 1;
    let (x, y) = (words.field(22, 4), words.field(17, 5));
    let pair = [half(x, words.byte(56), 0)?, half(y, second_dst, 32)?];
    let sources = pair[0].passes[0].sources.iter().zip(&pair[1].passes[0].sources);
    let mut banks = sources.zip([4, 4, 2]).map(|((x, y), banks)| match (x.operand, y.operand) {
        (Operand::Vector(x), Operand::Vector(y)) => x % banks != y % banks,
        _ => true,
    });
    // RDNA 4 reads the second of two moves through another port.
    let is_legal = banks.all(|differ| differ) || words.generation != Rdna3 && (x, y) == (8, 8);
    is_legal.then(|| Kind::Dual(Box::new(pair)))
}
