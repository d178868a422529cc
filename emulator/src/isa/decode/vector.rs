//! The vector encodings. All of them come down to one or two [`Pass`]es.

use super::{Words, operand};
use crate::Processor;
use crate::isa::dpp::Dpp;
use crate::isa::matrix::{Matrix, MatrixOp};
use crate::isa::ops::{Form, VOP1, VOP2, VOP3P, VectorOp, cdna_op};
use crate::isa::registers::{ACCUMULATORS, VCC};
use crate::isa::value::Type;
use crate::isa::{Control, Encoding, Field, Kind, LaneMove, Operand, Pass, Rest, Source, Vector};

const SDWA: u32 = 249;
const DPP: u32 = 250;
/// The bits of `op_sel`, then of `op_sel_hi`.
const SELECTS: [[u32; 3]; 2] = [[11, 12, 13], [59, 60, 14]];

impl Source {
    fn new(operand: Operand, ty: Type) -> Self {
        let field = Field::DWORD;
        Self { operand, ty, word: 0, field, sign_extend: false, widen: false, clear: 0, flip: 0 }
    }

    pub fn set_signs(&mut self, abs: bool, neg: bool) {
        self.clear = u32::from(abs) * self.ty.sign();
        self.flip = u32::from(neg) * self.ty.sign();
    }
}

impl Pass {
    fn new(sources: Vec<Source>) -> Self {
        Self { sources, word: 0, field: Field::DWORD, rest: Rest::Zero }
    }

    pub fn write_half(&mut self, high: bool) {
        (self.field, self.rest) = (Field::half(high), Rest::Preserve);
    }
}

impl Vector {
    /// An instruction of one pass and no modifiers. `named` gives the operands that fields name.
    pub fn new(
        op: &'static VectorOp,
        mut dst: u16,
        named: impl Fn(usize, Type) -> Option<Operand>,
    ) -> Option<Self> {
        let source = |(at, &ty): (usize, &Type)| {
            let operand = match (ty, op.form) {
                (Type::LaneId, _) => Operand::LaneId,
                (Type::Noise, _) => Operand::Noise,
                (Type::Bool, Form::ReadsVcc) => Operand::Scalar(VCC),
                (_, Form::Accumulate) if at == 2 => Operand::Vector(dst),
                (_, Form::Accumulator { from: true, .. }) => {
                    Operand::Vector(vector_register(named(at, ty)?)? + ACCUMULATORS)
                }
                _ => named(at, ty)?,
            };
            Some(Source::new(operand, ty))
        };
        let sources = op.signature.inputs.iter().enumerate().map(source).collect::<Option<_>>()?;
        if let Form::Accumulator { to: true, .. } = op.form {
            dst += ACCUMULATORS;
        }
        let (function, encoding, passes) =
            (&*op.function, Encoding::Plain, vec![Pass::new(sources)]);
        Some(Self {
            op,
            function,
            encoding,
            passes,
            dst,
            mask_dst: VCC,
            mask_words: 2,
            is_long: false,
            clamp: false,
            omod: 0,
            is_simple: false,
        })
    }

    /// Refuses `abs` and `neg` on integers, except in a select, which is also used for floats.
    pub fn finish(mut self) -> Option<Kind> {
        let signature = self.op.signature;
        let is_select = signature.inputs.last() == Some(&Type::Bool) && !signature.flag;
        let is_bf16 = self.op.name.ends_with("_bf16");
        let takes_signs = |ty: Type| is_select || is_bf16 || ty.is_float() || ty == Type::F16Pair;
        let mut sources = self.passes.iter().flat_map(|pass| &pass.sources);
        if sources.any(|source| source.clear | source.flip != 0 && !takes_signs(source.ty)) {
            return None;
        }
        let is_word = |ty: &Type| ty.words() == 1 && *ty != Type::LaneId;
        self.is_simple = signature.words() == 1
            && signature.inputs.iter().all(is_word)
            && self.passes.iter().all(|pass| pass.field == Field::DWORD)
            && !(signature.flag || self.clamp || matches!(self.encoding, Encoding::Dpp(_)));
        Some(Kind::Vector(self))
    }

    pub fn with_output_modifiers(mut self, clamp: bool, omod: u32) -> Option<Kind> {
        let is_float = self.op.signature.value.is_some_and(Type::is_float);
        if clamp && !is_float {
            self.function = self.op.saturating.as_deref()?;
        }
        (self.clamp, self.omod) = (clamp, omod as u8);
        self.finish().filter(|_| is_float || omod == 0)
    }

    /// The sources that have modifier bits of their own, with their positions.
    pub fn modifiable(&mut self, count: u32) -> impl Iterator<Item = (u32, &mut Source)> {
        let sources = (0..count).zip(&mut self.passes[0].sources);
        sources.filter(|(_, source)| source.ty.is_encoded() && source.ty != Type::Bool)
    }
}

fn vector_register(operand: Operand) -> Option<u16> {
    if let Operand::Vector(register) = operand { Some(register) } else { None }
}

fn scalar_operand(code: u32) -> Option<Operand> {
    operand(code, Type::B32).filter(|_| code < 256)
}

/// The opcode of a VOP1, VOP2 or VOPC instruction, in VOP3's numbering.
fn short_opcode(words: Words) -> u16 {
    match words.field(25, 6) as u16 {
        0x3f => VOP1 + words.byte(9),
        0x3e => words.byte(17),
        opcode => VOP2 + opcode,
    }
}

/// Whether a VOP1, VOP2 or VOPC instruction has a second word.
pub fn is_extended(words: Words) -> bool {
    matches!(words.field(0, 9), SDWA | DPP | 255) || matches!(words.field(25, 6), 23 | 24 | 36 | 37)
}

pub fn short(processor: Processor, words: Words) -> Option<Kind> {
    let (opcode, dst, first) = (short_opcode(words), words.byte(17), words.field(0, 9));
    let register = || vector_register(operand(first, Type::B32)?);
    match opcode.checked_sub(VOP1) {
        Some(0) => return Some(Kind::Control(Control::Hint("v_nop".into()))),
        Some(2) => {
            let dst = words.scalar(17).filter(|_| !words.bit(24))?;
            return Some(Kind::Lane(LaneMove::Read { dst, source: register()?, lane: None }));
        }
        Some(81) => return Some(Kind::Lane(LaneMove::Swap(dst, register()?))),
        Some(opcode @ (89 | 90)) if processor == Processor::Gfx950 => {
            let (registers, width) = ([dst, register()?], 16 << (opcode - 89));
            return Some(Kind::Lane(LaneMove::SwapRows { registers, width }));
        }
        Some(128..) => return None,
        _ => {}
    }
    let op = cdna_op(processor, opcode)?;
    let is_sdwa = first == SDWA;
    // SDWA has a bit for each source that makes it scalar.
    let byte = |at, scalar_bit| {
        words.field(at, 8) + if is_sdwa && words.bit(scalar_bit) { 0 } else { 256 }
    };
    let vector = Vector::new(op, dst, |at, ty| match at {
        _ if ty == Type::Bool => Some(Operand::Scalar(VCC)),
        _ if op.form == Form::Literal(at) => words.source(255, ty),
        0 if is_sdwa || first == DPP => operand(byte(32, 55), ty),
        0 => words.source(first, ty),
        _ => operand(byte(9, 63), ty),
    })?;
    match first {
        SDWA | DPP if matches!(op.form, Form::Literal(_)) => None,
        SDWA => sdwa(words, vector),
        DPP => dpp(words, vector),
        _ => vector.finish(),
    }
}

fn sdwa_field(select: u32) -> Option<Field> {
    match select as u8 {
        byte @ 0..=3 => Some(Field { shift: 8 * byte, width: 8 }),
        4 | 5 => Some(Field::half(select == 5)),
        6 => Some(Field::DWORD),
        _ => None,
    }
}

fn sdwa(words: Words, mut vector: Vector) -> Option<Kind> {
    vector.encoding = Encoding::Sdwa;
    for (at, source) in vector.modifiable(2) {
        let bits = 48 + 8 * at;
        source.field = sdwa_field(words.field(bits, 3)).filter(|_| source.ty.words() == 1)?;
        source.sign_extend = words.bit(bits + 3);
        source.set_signs(words.bit(bits + 5), words.bit(bits + 4));
    }
    if vector.op.signature.value.is_none() {
        vector.mask_dst = if words.bit(47) { words.scalar(40)? } else { VCC };
        return vector.finish();
    }
    if vector.op.form != Form::Unpack {
        let pass = &mut vector.passes[0];
        pass.field = sdwa_field(words.field(40, 3)).filter(|_| vector.op.signature.words() == 1)?;
        pass.rest =
            *[Rest::Zero, Rest::SignExtend, Rest::Preserve].get(words.field(43, 2) as usize)?;
    }
    vector.with_output_modifiers(words.bit(45), words.field(46, 2))
}

fn dpp(words: Words, mut vector: Vector) -> Option<Kind> {
    let signature = vector.op.signature;
    let is_wide = signature.value?.words() == 2 || signature.inputs[0].words() == 2;
    let is_row_broadcast = words.field(44, 5) == 0x15;
    if is_wide && !is_row_broadcast {
        return None;
    }
    for (at, source) in vector.modifiable(2) {
        source.set_signs(words.bit(53 + 2 * at), words.bit(52 + 2 * at));
    }
    let dpp = Dpp::new(words.field(40, 9), words.field(60, 4), words.field(56, 4), words.bit(51))?;
    vector.encoding = Encoding::Dpp(Box::new(dpp));
    vector.finish()
}

pub fn long(processor: Processor, words: Words) -> Option<Kind> {
    let (opcode, dst) = (words.field(16, 10) as u16, words.byte(0));
    let code = |at: usize| words.field(32 + 9 * at as u32, 9);
    let scalar_dst = || words.scalar(0).filter(|_| !words.bit(7));
    if opcode == 649 {
        let source = vector_register(operand(code(0), Type::B32)?)?;
        let lane = Some(scalar_operand(code(1))?);
        return Some(Kind::Lane(LaneMove::Read { dst: scalar_dst()?, source, lane }));
    }
    if opcode == 650 {
        let (source, lane) = (scalar_operand(code(0))?, scalar_operand(code(1))?);
        return Some(Kind::Lane(LaneMove::Write { dst, source, lane }));
    }
    let op = cdna_op(processor, opcode).filter(|op| !matches!(op.form, Form::Literal(_)))?;
    let table = words.field(59, 2) << 6 | words.field(8, 3) << 3 | words.field(61, 3);
    let words =
        if op.form == Form::Truth { Words(words.0 & !(0x1f << 59 | 7 << 8)) } else { words };
    let mut vector = Vector::new(op, dst, |at, ty| match at {
        3 if op.form == Form::Truth => Some(Operand::Constant(table.into())),
        _ => operand(code(at), ty),
    })?;
    // With both a value and a flag, the flag's register takes the place of `abs` and `op_sel`.
    let has_carry = op.signature.flag && op.signature.value.is_some();
    let op_sel = if has_carry { 0 } else { words.field(11, 4) };
    if op.signature.flag {
        vector.mask_dst = if has_carry { words.scalar(8)? } else { scalar_dst()? };
    }
    for (at, source) in vector.modifiable(3) {
        source.set_signs(!has_carry && words.bit(8 + at), words.bit(61 + at));
        if op_sel >> at & 1 != 0 {
            source.field = Some(Field::half(true)).filter(|_| source.ty.mask() == 0xffff)?;
        }
    }
    let has_halves = matches!(op.form, Form::Halves | Form::Truth);
    match op.signature.value {
        _ if !has_halves && op_sel != 0 => return None,
        Some(Type::B16 | Type::F16) if has_halves => vector.passes[0].write_half(op_sel >= 8),
        _ if op_sel >= 8 => return None,
        _ => {}
    }
    vector.with_output_modifiers(words.bit(15), words.field(59, 2))
}

pub fn packed(processor: Processor, words: Words) -> Option<Kind> {
    let op = cdna_op(processor, VOP3P + words.field(16, 7) as u16)?;
    let code = |at: usize| words.field(32 + 9 * at as u32, 9);
    let is_mixed = matches!(op.form, Form::Mixed { .. });
    let vector = Vector::new(op, words.byte(0), |at, ty| match ty {
        _ if is_mixed && words.bit(SELECTS[1][at]) => operand(code(at), Type::F16),
        // To a pair of integers, an inline float is the bits of an f32.
        Type::B16 => operand(code(at), Type::B32),
        _ => operand(code(at), ty),
    })?;
    with_packed_modifiers(words, vector)
}

/// Applies VOP3P's modifiers, which RDNA has in the same places.
pub fn with_packed_modifiers(words: Words, mut vector: Vector) -> Option<Kind> {
    let code = |at: usize| words.field(32 + 9 * at as u32, 9);
    // Each is indexed by the half of the result, low first.
    let select = |half: usize, at: usize| words.bit(SELECTS[half][at]);
    let negate = |half: usize, at: usize| words.bit([61, 8][half] + at as u32);
    let (op, first) = (vector.op, &mut vector.passes[0]);
    match op.form {
        Form::Packed => {
            let template = first.clone();
            let half = |half| packed_half(template.clone(), half, select, negate);
            vector.passes = vec![half(0), half(1)];
        }
        Form::PackedMove => {
            let half = |at: usize| {
                let source = Source::new(operand(code(at), Type::B32)?, Type::B32);
                let source = Source { word: select(0, at).into(), ..source };
                Some(Pass { word: at as u8, ..Pass::new(vec![source]) })
            };
            vector.passes = vec![half(0)?, half(1)?];
        }
        Form::Mixed { high } => {
            for (at, source) in first.sources.iter_mut().enumerate().take(3) {
                source.set_signs(negate(1, at), negate(0, at));
                if select(1, at) {
                    (source.widen, source.field) = (true, Field::half(select(0, at)));
                }
            }
            if op.signature.value == Some(Type::F16) {
                first.write_half(high);
            }
        }
        Form::Dot => {
            for (at, source) in first.sources.iter_mut().enumerate().take(3) {
                let (low, high) = (u32::from(negate(0, at)), u32::from(negate(1, at)));
                source.flip = match source.ty {
                    _ if select(0, at) || !select(1, at) => return None,
                    Type::F32 => low << 31,
                    _ => high << 31 | low << 15,
                };
            }
        }
        _ => {}
    }
    vector.with_output_modifiers(words.bit(15), 0)
}

/// Refuses `cbsz`, `abid` and `blgp`, which are for instructions of several blocks.
pub fn matrix(processor: Processor, words: Words) -> Option<Kind> {
    let is_plain = words.field(8, 7) | words.field(61, 3) == 0;
    let op = MatrixOp::new(processor, words.field(16, 7)).filter(|_| is_plain)?;
    let file = |bit| ACCUMULATORS * u16::from(words.bit(bit));
    let source = |at: u32| operand(words.field(32 + 9 * at, 9), Type::B32);
    let factor = |at| Some(vector_register(source(at)?)? + file(59 + at));
    let addend = match source(2)? {
        Operand::Vector(first) => {
            // LLVM lets only the 16 x 16 forms have a C that partly overlaps D.
            let distance = usize::from(first.abs_diff(words.byte(0)));
            let is_legal = op.size == 16 || distance == 0 || distance >= op.registers();
            is_legal.then_some(Operand::Vector(first + file(15)))?
        }
        constant @ Operand::Constant(_) => constant,
        _ => return None,
    };
    let (dst, factors) = (words.byte(0) + file(15), [factor(0)?, factor(1)?]);
    Some(Kind::Matrix(Matrix { op, dst, factors, addend }))
}

fn packed_half(
    mut pass: Pass,
    half: usize,
    select: impl Fn(usize, usize) -> bool,
    negate: impl Fn(usize, usize) -> bool,
) -> Pass {
    let is_pair = pass.sources[0].ty == Type::F32;
    for (at, source) in pass.sources.iter_mut().enumerate() {
        source.set_signs(false, negate(half, at));
        match select(half, at) {
            true if is_pair => source.word = 1,
            true => source.field = Field::half(true),
            false => {}
        }
    }
    match half {
        1 if is_pair => pass.word = 1,
        1 => pass.write_half(true),
        _ => {}
    }
    pass
}
