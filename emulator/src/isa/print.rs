//! Prints the decoded form in LLVM's syntax, so that a disassembler can vouch for what is executed.

use std::fmt::{self, Display, Formatter};

use super::decode::{INLINE_FLOATS, inline_float};
use super::ops::{Form, ScalarForm};
use super::registers::Span;
use super::value::Type;
use super::{
    CachePolicy, Condition, Control, Encoding, Field, Instruction, Kind, LaneMove, Lds, Operand,
    Permute, Rest, Scalar, ScalarLoad, Source, Transfer, Vector, rdna,
};

fn constant(bits: u64, ty: Type) -> String {
    let integer = match ty {
        Type::B16 | Type::F16 => (bits as i16).into(),
        Type::U64 | Type::I64 | Type::F64 => bits as i64,
        _ => (bits as i32).into(),
    };
    let float = INLINE_FLOATS.iter().position(|&float| inline_float(float, ty) == bits);
    match float {
        _ if (-16..=64).contains(&integer) => integer.to_string(),
        Some(8) if ty.words() == 2 => "0.15915494309189532".into(),
        Some(8) => "0.15915494".into(),
        Some(index) => format!("{:.1}", INLINE_FLOATS[index]),
        None if ty == Type::F64 => format!("{:#x}", bits >> 32),
        None => format!("{:#x}", bits as u32 & ty.mask()),
    }
}

pub(super) fn operand(operand: Operand, ty: Type, words: usize) -> String {
    match operand {
        Operand::Constant(bits) => constant(bits, ty),
        _ => Span::of(operand, 0, words).to_string(),
    }
}

fn word(value: Operand) -> String {
    operand(value, Type::B32, 1)
}

pub(super) fn when(condition: bool, text: impl Display) -> String {
    if condition { format!(" {text}") } else { String::new() }
}

fn offset(name: &str, value: i64) -> String {
    when(value != 0, format_args!("{name}:{value}"))
}

/// A modifier with a bit for each operand, unless all have the default.
pub(super) fn bits(name: &str, default: bool, bits: impl IntoIterator<Item = bool>) -> String {
    let bits: Vec<bool> = bits.into_iter().collect();
    let digits: Vec<&str> = bits.iter().map(|&bit| if bit { "1" } else { "0" }).collect();
    when(bits.contains(&!default), format_args!("{name}:[{}]", digits.join(",")))
}

fn select(field: Field) -> String {
    match field.width {
        8 => format!("BYTE_{}", field.shift / 8),
        16 => format!("WORD_{}", field.shift / 16),
        _ => "DWORD".into(),
    }
}

impl Display for Scalar {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let signature = self.op.signature;
        let dst = Span::scalar(self.dst, signature.words().max(1) as u16);
        let source = |at: usize| {
            let ty = signature.inputs[at];
            // LLVM does not know that a scalar comparison's f16 is a float.
            let ty = if ty == Type::F16 && signature.value.is_none() { Type::B16 } else { ty };
            operand(self.sources[at], ty, ty.words())
        };
        write!(f, "{} ", self.op.name)?;
        match (self.op.form, self.sources[0]) {
            (ScalarForm::Binary, _) => write!(f, "{dst}, {}, {}", source(0), source(1)),
            (ScalarForm::Compare, _) => write!(f, "{}, {}", source(0), source(1)),
            (ScalarForm::Immediate, Operand::Constant(bits)) => write!(f, "{dst}, {bits:#x}"),
            _ => write!(f, "{dst}, {}", source(0)),
        }
    }
}

impl Vector {
    fn is_pair(&self) -> bool {
        self.passes.last().is_some_and(|pass| pass.word == 1)
    }

    /// The sources that the assembly names.
    pub(super) fn named(&self) -> Vec<&Source> {
        let all = self.passes.iter().flat_map(|pass| &pass.sources);
        let count = match self.op.form {
            Form::Accumulate | Form::PackedMove => 2,
            Form::ReadsVcc | Form::Truth => 3,
            _ => self.passes[0].sources.len(),
        };
        all.take(count).filter(|source| source.ty.is_encoded()).collect()
    }

    /// `half` follows the name of a register.
    pub(super) fn source(&self, at: usize, source: &Source, half: &str) -> String {
        let ty = match source.ty {
            _ if source.widen => Type::F16,
            Type::B16 if self.op.form == Form::Packed => Type::B32,
            Type::F16 if self.op.form == Form::Packed => Type::F16Pair,
            ty => ty,
        };
        let words = if self.is_pair() { 2 } else { self.words(ty) };
        let text = match source.operand {
            Operand::Constant(bits) if self.op.form == Form::Literal(at) => format!("{bits:#x}"),
            other => operand(other, ty, words) + half,
        };
        let is_constant = matches!(source.operand, Operand::Constant(_));
        match (source.flip != 0, source.clear != 0) {
            _ if matches!(self.op.form, Form::Packed | Form::Dot) => text,
            _ if source.sign_extend => format!("sext({text})"),
            (true, true) => format!("-|{text}|"),
            (true, false) if is_constant => format!("neg({text})"),
            (true, false) => format!("-{text}"),
            (false, true) => format!("|{text}|"),
            (false, false) => text,
        }
    }

    pub(super) fn selections(&self) -> String {
        let named = self.named();
        let is_high = |source: &Source| source.word == 1 || source.field.shift == 16;
        let each =
            |test: &dyn Fn(&Source) -> bool| named.iter().map(|s| test(s)).collect::<Vec<_>>();
        let op_sel = bits("op_sel", false, each(&is_high));
        let dst = self.passes[0].field.shift == 16;
        let halves = || bits("op_sel", false, each(&is_high).into_iter().chain([dst]));
        match self.op.form {
            Form::Halves => halves(),
            Form::Truth => match self.passes[0].sources[3].operand {
                Operand::Constant(table @ 11..) => format!(" bitop3:{table:#x}{}", halves()),
                Operand::Constant(table @ 1..) => format!(" bitop3:{table}{}", halves()),
                _ => halves(),
            },
            Form::Packed => {
                let high = &self.passes[1].sources;
                op_sel
                    + &bits("op_sel_hi", true, high.iter().map(is_high))
                    + &bits("neg_lo", false, each(&|source| source.flip != 0))
                    + &bits("neg_hi", false, high.iter().map(|source| source.flip != 0))
            }
            Form::PackedMove => op_sel,
            Form::Mixed { .. } => op_sel + &bits("op_sel_hi", false, each(&|source| source.widen)),
            Form::Dot => {
                bits(
                    "neg_lo",
                    false,
                    each(&|s| s.flip & if s.ty == Type::F32 { !0 } else { 0x8000 } != 0),
                ) + &bits("neg_hi", false, each(&|s| s.ty != Type::F32 && s.flip >> 31 != 0))
            }
            _ => String::new(),
        }
    }

    pub(super) fn output_modifiers(&self) -> String {
        when(self.clamp, "clamp") + ["", " mul:2", " mul:4", " div:2"][usize::from(self.omod)]
    }

    fn sdwa(&self) -> String {
        let pass = &self.passes[0];
        let rest = match pass.rest {
            Rest::Zero => "PAD",
            Rest::SignExtend => "SEXT",
            Rest::Preserve => "PRESERVE",
        };
        let selects_dst = self.op.signature.value.is_some() && self.op.form != Form::Unpack;
        let dst = format!("dst_sel:{} dst_unused:UNUSED_{rest}", select(pass.field));
        let sources = self.named().into_iter().take(2).enumerate();
        sources.fold(when(selects_dst, dst), |text, (at, source)| {
            format!("{text} src{at}_sel:{}", select(source.field))
        })
    }
}

impl Display for Vector {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let signature = self.op.signature;
        let words = if self.is_pair() { 2 } else { signature.words() as u16 };
        let dst = signature.value.map(|_| Span::vector(self.dst, words));
        let flag = signature.flag.then(|| Span::scalar(self.mask_dst, 2));
        let sources = self.named().into_iter().enumerate().map(|(at, s)| self.source(at, s, ""));
        let results = dst.into_iter().chain(flag).map(|span| span.to_string());
        let operands: Vec<String> = results.chain(sources).collect();
        let (suffix, tail) = match &self.encoding {
            Encoding::Sdwa => ("_sdwa", self.sdwa()),
            Encoding::Dpp(dpp) => ("_dpp", format!(" {}", dpp.text)),
            Encoding::Plain => ("", String::new()),
        };
        write!(f, "{}{suffix} {}{}", self.op.name, operands.join(", "), self.selections())?;
        write!(f, "{}{tail}", self.output_modifiers())
    }
}

impl Display for LaneMove {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Read { dst, source, lane } => match (Span::scalar(dst, 1), lane) {
                (dst, Some(lane)) => write!(f, "v_readlane_b32 {dst}, v{source}, {}", word(lane)),
                (dst, None) => write!(f, "v_readfirstlane_b32 {dst}, v{source}"),
            },
            Self::Write { dst, source, lane } => {
                write!(f, "v_writelane_b32 v{dst}, {}, {}", word(source), word(lane))
            }
            Self::Swap(a, b) => write!(f, "v_swap_b32 v{a}, v{b}"),
            Self::SwapRows { registers: [a, b], width } => {
                write!(f, "v_permlane{width}_swap_b32 v{a}, v{b}")
            }
            Self::Permute(ref permute) => {
                let Permute { dst, source, ref selectors, .. } = *permute;
                let across = if permute.crosses { "x" } else { "" };
                let varies = if selectors.len() == 1 { "_var" } else { "" };
                write!(f, "v_permlane{across}16{varies}_b32 v{dst}, v{source}")?;
                selectors.iter().try_for_each(|&selector| write!(f, ", {}", word(selector)))?;
                f.write_str(&bits("op_sel", false, [permute.fetches_inactive, permute.bound_ctrl]))
            }
        }
    }
}

/// `s_waitcnt`, on a processor whose `lgkmcnt` goes up to `most_lgkm`.
pub(super) fn waits(vm: u8, export: u8, lgkm: u8, most_lgkm: u8) -> String {
    let counters = [("vmcnt", vm, 63), ("expcnt", export, 7), ("lgkmcnt", lgkm, most_lgkm)];
    let is_idle = counters.iter().all(|(_, count, most)| count == most);
    let shown = counters.iter().filter(|(_, count, most)| is_idle || count != most);
    shown.fold("s_waitcnt".into(), |text, (name, count, _)| format!("{text} {name}({count})"))
}

impl Display for Control {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Hint(ref text) | Self::Cache { ref text, .. } | Self::Unreachable(ref text) => {
                f.write_str(text)
            }
            Self::Signal => f.write_str("s_barrier_signal -1"),
            Self::WaitFor(ref limits) => {
                let (mut names, mut counts) = (String::new(), 0);
                for &(counter, count) in limits {
                    names += ["_loadcnt", "_storecnt", "_dscnt", "_kmcnt"][counter as usize];
                    counts = counts << 8 | u16::from(count);
                }
                write!(f, "s_wait{names} {counts:#x}")
            }
            Self::WaitForAlu(fields) => write!(f, "s_wait_alu {fields:#x}"),
            Self::Nop(count) => write!(f, "s_nop {count}"),
            Self::End => f.write_str("s_endpgm"),
            Self::Barrier => f.write_str("s_barrier"),
            Self::Trap(id) => write!(f, "s_trap {id}"),
            Self::TraceData => f.write_str("s_ttracedata"),
            Self::Wait { vm, export, lgkm } => f.write_str(&waits(vm, export, lgkm, 15)),
            Self::Branch { condition, offset, .. } => {
                let zero = |is_zero| if is_zero { "z" } else { "nz" };
                match condition {
                    Condition::Always => write!(f, "s_branch"),
                    Condition::Scc(set) => write!(f, "s_cbranch_scc{}", u8::from(set)),
                    Condition::VccZero(is_zero) => write!(f, "s_cbranch_vcc{}", zero(is_zero)),
                    Condition::ExecZero(is_zero) => write!(f, "s_cbranch_exec{}", zero(is_zero)),
                }?;
                write!(f, " {}", offset as u16)
            }
            Self::IndexOn { index, operands } => {
                let names = ["SRC0", "SRC1", "SRC2", "DST"].into_iter().enumerate();
                let names =
                    names.filter_map(|(at, name)| (operands >> at & 1 != 0).then_some(name));
                let names = names.collect::<Vec<_>>().join(",");
                write!(f, "s_set_gpr_idx_on {}, gpr_idx({names})", word(index))
            }
            Self::IndexOff => f.write_str("s_set_gpr_idx_off"),
            Self::Pc { save, jump } => {
                let verb = if jump.is_none() {
                    "get"
                } else if save.is_none() {
                    "set"
                } else {
                    "swap"
                };
                let pairs = save.into_iter().chain(jump).map(|at| Span::scalar(at, 2).to_string());
                write!(f, "s_{verb}pc_b64 {}", pairs.collect::<Vec<_>>().join(", "))
            }
        }
    }
}

pub(super) fn hex(value: i32) -> String {
    format!("{}{:#x}", if value < 0 { "-" } else { "" }, value.unsigned_abs())
}

fn dwords(count: u16) -> String {
    if count == 1 { "dword".into() } else { format!("dwordx{count}") }
}

impl Display for ScalarLoad {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let buffer = if self.base.count == 4 { "buffer_" } else { "" };
        write!(f, "s_{buffer}load_{} {}, {}, ", dwords(self.dst.count), self.dst, self.base)?;
        let register = self.scalar_offset.map(|at| Span::scalar(at, 1).to_string());
        let offsets: Vec<String> = register.into_iter().chain(self.offset.map(hex)).collect();
        write!(f, "{}{}", offsets.join(" offset:"), when(self.glc, "glc"))
    }
}

impl Display for CachePolicy {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Transfer {
    pub(super) fn half(self) -> &'static str {
        match (self.field.width, self.field.shift) {
            (32, _) => "",
            (_, 0) => "_d16",
            _ => "_d16_hi",
        }
    }

    fn name(self) -> String {
        let is_unsigned_short = self.bytes == 2 && self.field == Field::DWORD;
        let size = match self.bytes {
            1 => "byte".into(),
            2 => "short".into(),
            _ => dwords(self.words()),
        };
        let verb = match self.store {
            true => "store_",
            false if self.signed => "load_s",
            false if self.bytes == 1 || is_unsigned_short => "load_u",
            false => "load_",
        };
        format!("{verb}{size}{}", self.half())
    }
}

impl Display for Lds {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::One { transfer, address, offset: at } => {
                let (data, size, half) = (transfer.span(), transfer.bytes * 8, transfer.half());
                let class = if size >= 32 {
                    'b'
                } else if transfer.signed {
                    'i'
                } else {
                    'u'
                };
                match transfer.store {
                    true => write!(f, "ds_write_b{size}{half} v{address}, {data}"),
                    false => write!(f, "ds_read_{class}{size}{half} {data}, v{address}"),
                }?;
                f.write_str(&offset("offset", at.into()))
            }
            Self::Two { transfers: [a, b], address, offsets, stride } => {
                let size = format!("{}_b{}", if stride > 8 { "st64" } else { "" }, a.bytes * 8);
                match a.store {
                    true => write!(f, "ds_write2{size} v{address}, {}, {}", a.span(), b.span()),
                    false => {
                        let both = Span::vector(a.data, b.data + b.words() - a.data);
                        write!(f, "ds_read2{size} {both}, v{address}")
                    }
                }?;
                f.write_str(
                    &(offset("offset0", offsets[0].into()) + &offset("offset1", offsets[1].into())),
                )
            }
            Self::Transposed { transfer, address, offset: at, element_bytes } => {
                let (data, size) = (transfer.span(), element_bytes * 8);
                write!(
                    f,
                    "ds_read_b64_tr_b{size} {data}, v{address}{}",
                    offset("offset", at.into())
                )
            }
            Self::Permute { backward, dst, address, data, offset: at } => {
                let name = if backward { "bpermute" } else { "permute" };
                let (dst, data) = (Span::vector(dst, 1), Span::vector(data, 1));
                write!(f, "ds_{name}_b32 {dst}, v{address}, {data}{}", offset("offset", at.into()))
            }
            Self::Swizzle { dst, data, pattern } => {
                let dst = Span::vector(dst, 1);
                write!(f, "ds_swizzle_b32 {dst}, v{data}{}", offset("offset", pattern.into()))
            }
        }
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.rdna {
            Some(generation) => f.write_str(&rdna::print(generation, &self.kind)),
            None => self.kind.fmt(f),
        }
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(instruction) => instruction.fmt(f),
            Self::Vector(instruction) => instruction.fmt(f),
            Self::Matrix(instruction) => {
                let ([d, a, b, _], op) = (instruction.spans(), instruction.op);
                let c = operand(instruction.addend, Type::B32, op.registers());
                write!(f, "{op} {d}, {a}, {b}, {c}")
            }
            Self::Lane(instruction) => instruction.fmt(f),
            Self::Control(instruction) => instruction.fmt(f),
            Self::ScalarLoad(instruction) => instruction.fmt(f),
            Self::Lds(instruction) => instruction.fmt(f),
            Self::Global(access) => {
                let (transfer, data) = (access.transfer, access.transfer.span());
                let address =
                    Span::vector(access.address, if access.base.is_some() { 1 } else { 2 });
                let (first, second) =
                    if transfer.store { (address, data) } else { (data, address) };
                let base = access.base.map_or("off".into(), |at| Span::scalar(at, 2).to_string());
                match transfer.to_lds {
                    true => {
                        write!(f, "global_load_lds_{} {address}, {base}", dwords(transfer.words()))
                    }
                    false => write!(f, "global_{} {first}, {second}, {base}", transfer.name()),
                }?;
                write!(f, "{}{}", offset("offset", access.offset.into()), access.cache)
            }
            Self::Buffer(access) => {
                let lane = access.lane_offset.map_or("off".into(), |at| format!("v{at}"));
                let (transfer, descriptor) = (access.transfer, Span::scalar(access.descriptor, 4));
                let data = when(!transfer.to_lds, format_args!("{},", transfer.span()));
                write!(f, "buffer_{}{data} {lane}, {descriptor}, ", transfer.name())?;
                write!(
                    f,
                    "{}{}",
                    word(access.scalar_offset),
                    when(access.lane_offset.is_some(), "offen")
                )?;
                let lds = when(transfer.to_lds, "lds");
                write!(f, "{}{}{lds}", offset("offset", access.offset.into()), access.cache)
            }
            Self::Dual(_) | Self::Uniform(_) | Self::Indexed(_) | Self::Wmma(_) => {
                unreachable!("only RDNA has it")
            }
            Self::Unknown(word, _) => write!(f, ".long {word:#010x}"),
        }
    }
}
