//! Prints the decoded form as LLVM spells it for RDNA, where that differs from CDNA.

use super::Generation::{self, Rdna3, Rdna4};
use super::wmma::{Elements, Wmma};
use crate::isa::ops::Form;
use crate::isa::ops::fp8::Format;
use crate::isa::print::{bits, hex, operand, waits, when};
use crate::isa::registers::Span;
use crate::isa::value::Type;
use crate::isa::{
    Control, Encoding, Field, Kind, Lds, Operand, Scalar, ScalarLoad, Source, Transfer, Vector,
};

pub fn print(generation: Generation, kind: &Kind) -> String {
    let renamed = |name: String| {
        let text = kind.to_string();
        name + &text[text.find(' ').unwrap_or(text.len())..]
    };
    match kind {
        Kind::Scalar(instruction) => scalar(instruction),
        Kind::Vector(instruction) | Kind::Indexed(instruction) => vector(generation, instruction),
        Kind::Uniform(instruction) => {
            let (dst, source) =
                (Span::scalar(instruction.mask_dst, 1), &instruction.passes[0].sources[0]);
            let (name, source) = (&instruction.op.name, instruction.source(0, source, ""));
            format!("{name} {dst}, {source}{}", when(instruction.clamp, "clamp"))
        }
        Kind::Dual(pair) => {
            let texts = pair.each_ref().map(|half| vector(generation, half));
            match texts[0].strip_prefix("v_mov_b16") {
                Some(operands) => format!("v_swap_b16{operands}"),
                None => {
                    // A select leaves out its mask, the fourth operand.
                    let name = |text: String| match text.matches(',').count() {
                        3 => format!("v_dual{}", text[1..].trim_end_matches(", vcc_lo")),
                        _ => format!("v_dual{}", &text[1..]),
                    };
                    texts.map(name).join(" :: ")
                }
            }
        }
        Kind::Wmma(instruction) => wmma(instruction),
        Kind::Control(instruction) => control(generation, instruction),
        Kind::ScalarLoad(load) => scalar_load(load),
        Kind::Global(access) => renamed(format!("global_{}", transfer(access.transfer))),
        Kind::Buffer(access) => renamed(format!("buffer_{}", transfer(access.transfer))),
        Kind::Lds(Lds::One { .. } | Lds::Two { .. }) => {
            let renames = [
                ("read", "load"),
                ("write", "store"),
                ("2_b", "_2addr_b"),
                ("2st", "_2addr_stride"),
            ];
            renames.iter().fold(kind.to_string(), |text, (from, to)| text.replacen(from, to, 1))
        }
        _ => kind.to_string(),
    }
}

fn scalar(instruction: &Scalar) -> String {
    let Scalar { op, sources, dst } = *instruction;
    let literal = match &*op.name {
        "s_fmamk_f32" => 1,
        "s_fmaak_f32" => 2,
        _ => return instruction.to_string(),
    };
    let source = |at: usize| match sources[at] {
        Operand::Constant(bits) if at == literal => format!("{bits:#x}"),
        source => operand(source, Type::F32, 1),
    };
    format!("{} {}, {}", op.name, Span::scalar(dst, 1), [0, 1, 2].map(source).join(", "))
}

fn vector(generation: Generation, instruction: &Vector) -> String {
    let Vector { op, ref passes, is_long, .. } = *instruction;
    let is_packed = matches!(op.form, Form::Packed | Form::Mixed { .. } | Form::Dot);
    let is_high = |field: Field| field == Field::half(true);
    // LLVM 22 names the halves of registers only for RDNA 3.
    let half = |ty: Type, field| match is_high(field) {
        _ if is_packed || ty.mask() != 0xffff => "",
        high if generation == Rdna4 && (is_long || !high) => "",
        true => ".h",
        false => ".l",
    };
    let mut operands = Vec::new();
    if let Some(ty) = op.signature.value {
        let dst = Span::vector(instruction.dst, ty.words() as u16);
        operands.push(format!("{dst}{}", half(ty, passes[0].field)));
    }
    if op.signature.flag && op.form != Form::WritesExec {
        operands.push(Span::scalar(instruction.mask_dst, 1).to_string());
    }
    let mut named = instruction.named();
    named.truncate(3);
    operands.extend(named.iter().enumerate().map(|(at, source)| {
        let is_register = matches!(source.operand, Operand::Vector(_));
        instruction.source(at, source, if is_register { half(source.ty, source.field) } else { "" })
    }));
    let modifiers = match (op.form, &passes[0].sources[..]) {
        (Form::Dot, [_, _, _, Source { operand: Operand::Constant(signs), .. }]) => {
            bits("neg_lo", false, [signs & 1 != 0, signs & 2 != 0, false])
        }
        _ if is_packed => instruction.selections(),
        (Form::Unpack, [byte]) => {
            when(byte.field.shift != 0, format_args!("byte_sel:{}", byte.field.shift / 8))
        }
        (_, sources) if is_long && sources.iter().all(|source| source.ty != Type::Bool) => {
            let sum = (op.form == Form::Accumulate).then_some(false);
            let sources = named.iter().map(|source| is_high(source.field)).chain(sum);
            bits("op_sel", false, sources.chain([is_high(passes[0].field)]))
        }
        _ => String::new(),
    };
    let (suffix, tail) = match &instruction.encoding {
        Encoding::Dpp(dpp) if is_long => ("_e64_dpp", format!(" {}", dpp.text)),
        Encoding::Dpp(dpp) if op.signature.value.is_none() => ("", format!(" {}", dpp.text)),
        Encoding::Dpp(dpp) => ("_dpp", format!(" {}", dpp.text)),
        _ => ("", String::new()),
    };
    let (name, operands) = (&op.name, operands.join(", "));
    format!("{name}{suffix} {operands}{modifiers}{}{tail}", instruction.output_modifiers())
}

fn wmma(instruction: &Wmma) -> String {
    let (sum, inputs, modifiers) = match instruction.elements {
        Elements::F16 => ("f32", "f16".into(), String::new()),
        Elements::Bf16 => ("f32", "bf16".into(), String::new()),
        Elements::Fp8(formats) => ("f32", formats.map(Format::name).join("_"), String::new()),
        Elements::Integers([a, b], clamp) => {
            ("i32", "iu8".into(), bits("neg_lo", false, [a, b, false]) + &when(clamp, "clamp"))
        }
    };
    let ([d, a, b, _], c) = (instruction.spans(), operand(instruction.addend, Type::B32, 8));
    format!("v_wmma_{sum}_16x16x16_{inputs} {d}, {a}, {b}, {c}{modifiers}")
}

fn control(generation: Generation, instruction: &Control) -> String {
    match (instruction, generation) {
        (&Control::Wait { vm, export, lgkm }, _) => waits(vm, export, lgkm, 63),
        (Control::WaitFor(limits), Rdna3) => format!("s_waitcnt_vscnt null, {:#x}", limits[0].1),
        (Control::WaitForAlu(fields), Rdna3) => format!("s_waitcnt_depctr {fields:#x}"),
        (Control::Barrier, Rdna4) => "s_barrier_wait 0xffff".into(),
        _ => instruction.to_string(),
    }
}

fn scalar_load(load: &ScalarLoad) -> String {
    let size = match load.narrow {
        Some((bytes, signed)) => format!("{}{}", if signed { 'i' } else { 'u' }, 8 * bytes),
        None => format!("b{}", 32 * load.dst.count),
    };
    let register = load.scalar_offset.map(|at| Span::scalar(at, 1).to_string());
    let offsets: Vec<String> = register.into_iter().chain(load.offset.map(hex)).collect();
    let offsets = if offsets.is_empty() { "null".into() } else { offsets.join(" offset:") };
    let (buffer, glc) = (if load.base.count == 4 { "buffer_" } else { "" }, when(load.glc, "glc"));
    format!("s_{buffer}load_{size} {}, {}, {offsets}{glc}", load.dst, load.base)
}

fn transfer(transfer: Transfer) -> String {
    let is_extended = transfer.bytes == 1 || transfer.bytes == 2 && transfer.field == Field::DWORD;
    let (verb, class) = match transfer.store {
        true => ("store", 'b'),
        false if transfer.signed => ("load", 'i'),
        false => ("load", if is_extended { 'u' } else { 'b' }),
    };
    format!("{verb}{}_{class}{}", transfer.half(), 8 * transfer.bytes)
}
