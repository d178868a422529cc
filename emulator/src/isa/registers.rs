//! Register numbers, and which of them an instruction touches.

use std::fmt;
use std::ops::{BitAnd, BitOr, Not};

use super::ops::Form;
use super::value::Type;
use super::{Control, Kind, LaneMove, Lds, Operand, Pass, Permute, Source, Transfer, Vector};

/// The number of general scalar registers.
pub const SGPRS: u8 = 102;
pub const VCC: u8 = 106;
/// RDNA's first trap register.
pub const TTMP: u8 = 108;
/// RDNA's null register is two pairs in the place of the last trap registers: one that is only
/// read, and holds zero, and one that is only written.
pub const NULL: u8 = 120;
pub const SINK: u8 = 122;
pub const M0: u8 = 124;
/// SCC has no number among the registers, so it takes a reserved one.
pub const SCC: u8 = 125;
pub const EXEC: u8 = 126;
pub const SCALAR_FILE: u16 = 128;
/// The index of `a0` in the vector file.
pub const ACCUMULATORS: u16 = 256;

/// Consecutive registers, numbered through the scalar file and then the vector file.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub first: u16,
    pub count: u16,
}

impl Span {
    pub fn scalar(first: u8, count: u16) -> Self {
        Self { first: first.into(), count }
    }

    pub fn vector(first: u16, count: u16) -> Self {
        Self { first: SCALAR_FILE + first, count }
    }

    /// The registers of an operand, starting `skip` in.
    pub fn of(operand: Operand, skip: u8, count: usize) -> Self {
        match operand {
            Operand::Scalar(first) => Self::scalar(first + skip, count as u16),
            Operand::Vector(first) => Self::vector(first + u16::from(skip), count as u16),
            _ => Self::default(),
        }
    }

    /// Whether every register exists, and a tuple is aligned as the chip needs.
    pub fn is_legal(self) -> bool {
        let end = self.first + self.count;
        let bank_end = match u8::try_from(self.first) {
            Ok(..SGPRS) => SGPRS.into(),
            Ok(VCC | 107) => 108,
            Ok(M0 | SCC) => self.first + 1,
            Ok(EXEC | 127) => SCALAR_FILE,
            _ if self.first < SCALAR_FILE => 0,
            _ if self.first < SCALAR_FILE + ACCUMULATORS => SCALAR_FILE + ACCUMULATORS,
            _ => SCALAR_FILE + 2 * ACCUMULATORS,
        };
        let alignment = self.count.clamp(1, if self.first < SCALAR_FILE { 4 } else { 2 });
        end <= bank_end && self.first.is_multiple_of(alignment)
    }

    /// RDNA has more scalar registers, no accumulators, and no alignment for vector tuples.
    pub fn is_legal_on_rdna(self) -> bool {
        let Some(first) = u8::try_from(self.first).ok().filter(|&first| first <= EXEC + 1) else {
            return self.first + self.count <= SCALAR_FILE + ACCUMULATORS;
        };
        let ends = [VCC, TTMP, NULL, SINK, M0, SCC, EXEC, EXEC + 2];
        let end = ends.into_iter().find(|&end| first < end).map_or(0, u16::from);
        let alignment = self.count.next_power_of_two().min(4);
        self.first + self.count <= end && self.first.is_multiple_of(alignment)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bank, first) = match (u8::try_from(self.first), self.count) {
            (Ok(VCC), 2) => return f.write_str("vcc"),
            (Ok(VCC), _) => return f.write_str("vcc_lo"),
            (Ok(107), _) => return f.write_str("vcc_hi"),
            (Ok(M0), _) => return f.write_str("m0"),
            (Ok(SCC), _) => return f.write_str("src_scc"),
            (Ok(EXEC), 2) => return f.write_str("exec"),
            (Ok(EXEC), _) => return f.write_str("exec_lo"),
            (Ok(127), _) => return f.write_str("exec_hi"),
            (Ok(NULL..M0), _) => return f.write_str("null"),
            (Ok(first @ TTMP..NULL), _) => ("ttmp", (first - TTMP).into()),
            _ if self.first < SCALAR_FILE => ("s", self.first),
            _ if self.first < SCALAR_FILE + ACCUMULATORS => ("v", self.first - SCALAR_FILE),
            _ => ("a", self.first - SCALAR_FILE - ACCUMULATORS),
        };
        match self.count {
            1 => write!(f, "{bank}{first}"),
            count => write!(f, "{bank}[{first}:{}]", first + count - 1),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RegisterSet([u64; 10]);

impl RegisterSet {
    #[inline(always)]
    pub fn insert(&mut self, span: Span) {
        let (mut first, end) = (usize::from(span.first), usize::from(span.first + span.count));
        while first < end {
            let count = (end - first).min(64 - first % 64);
            self.0[first / 64] |= u64::MAX >> (64 - count) << (first % 64);
            first += count;
        }
    }

    #[inline(always)]
    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).fold(0, |any, (a, b)| any | a & b) != 0
    }

    /// One past the highest register.
    pub fn end(self) -> u16 {
        let last = self.0.iter().rposition(|&word| word != 0);
        last.map_or(0, |index| (index as u32 * 64 + 64 - self.0[index].leading_zeros()) as u16)
    }

    pub fn first(self) -> Option<Span> {
        let (index, word) = (0..).zip(self.0).find(|&(_, word)| word != 0)?;
        Some(Span { first: index * 64 + word.trailing_zeros() as u16, count: 1 })
    }
}

impl FromIterator<Span> for RegisterSet {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut set = Self::default();
        spans.into_iter().for_each(|span| set.insert(span));
        set
    }
}

impl BitOr for RegisterSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] | other.0[i]))
    }
}

impl BitAnd for RegisterSet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        !(!self | !other)
    }
}

impl Not for RegisterSet {
    type Output = Self;
    fn not(self) -> Self {
        Self(self.0.map(|word| !word))
    }
}

impl Transfer {
    pub fn span(self) -> Span {
        Span::vector(self.data, self.words())
    }

    /// A store's data, or the M0 that places a load in LDS.
    fn read(self) -> Span {
        if self.store { self.span() } else { optional(self.to_lds.then_some(M0), 1) }
    }

    pub fn loaded(self) -> Span {
        if self.store || self.to_lds { Span::default() } else { self.span() }
    }
}

impl Source {
    pub fn span(&self) -> Span {
        let words = if self.ty == Type::Bool { 2 } else { self.ty.words() };
        Span::of(self.operand, self.word, words)
    }
}

impl Vector {
    /// How many registers hold an input.
    pub fn words(&self, ty: Type) -> usize {
        if ty == Type::Bool { self.mask_words.into() } else { ty.words() }
    }

    fn read(&self) -> Vec<Span> {
        let span = |source: &Source| Span::of(source.operand, source.word, self.words(source.ty));
        self.passes.iter().flat_map(|pass| &pass.sources).map(span).collect()
    }

    fn written(&self) -> Vec<Span> {
        let signature = &self.op.signature;
        let value = |pass: &Pass| Span::of(Operand::Vector(self.dst), pass.word, signature.words());
        let flag =
            Span::scalar(self.mask_dst, u16::from(self.mask_words) * u16::from(signature.flag));
        let exec = Span::scalar(EXEC, 2 * u16::from(self.op.form == Form::WritesExec));
        self.passes.iter().map(value).chain([flag, exec]).collect()
    }
}

fn optional(first: Option<u8>, count: u16) -> Span {
    first.map_or_else(Span::default, |at| Span::scalar(at, count))
}

impl Kind {
    /// The registers that a vector memory or LDS instruction fills later, in order with its kind.
    #[inline(always)]
    pub fn loaded(&self) -> Span {
        match *self {
            Self::Global(ref access) => access.transfer.loaded(),
            Self::Buffer(ref access) => access.transfer.loaded(),
            Self::Lds(Lds::One { transfer, .. } | Lds::Transposed { transfer, .. }) => {
                transfer.loaded()
            }
            Self::Lds(Lds::Two { transfers: [first, _], .. }) => {
                Span { count: 2 * first.loaded().count, ..first.loaded() }
            }
            Self::Lds(Lds::Permute { dst, .. } | Lds::Swizzle { dst, .. }) => Span::vector(dst, 1),
            _ => Span::default(),
        }
    }

    /// A load straight into LDS, and the offset that it adds to M0.
    #[inline(always)]
    pub fn load_to_lds(&self) -> Option<(Transfer, u32)> {
        let (transfer, offset) = match self {
            Self::Global(access) => (access.transfer, access.offset as u32),
            Self::Buffer(access) => (access.transfer, access.offset),
            _ => return None,
        };
        transfer.to_lds.then_some((transfer, offset))
    }

    /// Every other register that the instruction reads or writes.
    pub fn used(&self) -> Vec<Span> {
        [self.read(), self.written()].concat()
    }

    /// The registers that it writes, besides those that are [`Self::loaded`].
    pub fn written(&self) -> Vec<Span> {
        match *self {
            Self::Scalar(ref scalar) => {
                vec![Span::scalar(scalar.dst, scalar.op.signature.words() as u16)]
            }
            Self::Vector(ref instruction) | Self::Indexed(ref instruction) => instruction.written(),
            Self::Dual(ref pair) => pair.iter().flat_map(Vector::written).collect(),
            Self::Uniform(ref instruction) => vec![Span::scalar(instruction.mask_dst, 1)],
            Self::Wmma(ref instruction) => instruction.spans()[..1].into(),
            Self::Matrix(ref instruction) => instruction.spans()[..1].into(),
            Self::Lane(LaneMove::Read { dst, .. }) => vec![Span::scalar(dst, 1)],
            Self::Lane(LaneMove::Write { dst, .. } | LaneMove::Permute(Permute { dst, .. })) => {
                vec![Span::vector(dst, 1)]
            }
            Self::Lane(LaneMove::Swap(..) | LaneMove::SwapRows { .. }) => self.read(),
            Self::Control(Control::Pc { save, .. }) => vec![optional(save, 2)],
            Self::ScalarLoad(ref load) => vec![load.dst],
            _ => Vec::new(),
        }
    }

    /// The registers that it reads, without EXEC as a mask.
    pub fn read(&self) -> Vec<Span> {
        let vector = |register| Span::vector(register, 1);
        let one = |operand| Span::of(operand, 0, 1);
        match *self {
            Self::Scalar(ref scalar) => {
                let inputs = scalar.sources.iter().zip(scalar.op.signature.inputs);
                inputs.map(|(&operand, ty)| Span::of(operand, 0, ty.words())).collect()
            }
            Self::Vector(ref instruction)
            | Self::Uniform(ref instruction)
            | Self::Indexed(ref instruction) => instruction.read(),
            Self::Dual(ref pair) => pair.iter().flat_map(Vector::read).collect(),
            Self::Wmma(ref instruction) => instruction.spans()[1..].into(),
            Self::Lane(LaneMove::Permute(Permute { source, ref selectors, .. })) => {
                selectors.iter().copied().map(one).chain([vector(source)]).collect()
            }
            Self::Matrix(ref instruction) => instruction.spans()[1..].into(),
            Self::Lane(LaneMove::Read { source, lane, .. }) => {
                vec![vector(source), lane.map_or_else(Span::default, one)]
            }
            Self::Lane(LaneMove::Write { source, lane, .. }) => vec![one(source), one(lane)],
            Self::Lane(LaneMove::Swap(a, b) | LaneMove::SwapRows { registers: [a, b], .. }) => {
                vec![vector(a), vector(b)]
            }
            Self::Control(Control::IndexOn { index, .. }) => vec![one(index)],
            Self::Control(Control::TraceData) => vec![Span::scalar(M0, 1)],
            Self::Control(Control::Pc { jump, .. }) => vec![optional(jump, 2)],
            Self::Control(Control::Branch { condition: super::Condition::VccZero(_), .. }) => {
                vec![Span::scalar(VCC, 2)]
            }
            Self::ScalarLoad(ref load) => {
                vec![load.base, optional(load.scalar_offset, 1)]
            }
            Self::Global(ref access) => vec![
                access.transfer.read(),
                Span::vector(access.address, if access.base.is_some() { 1 } else { 2 }),
                optional(access.base, 2),
            ],
            Self::Buffer(ref access) => vec![
                access.transfer.read(),
                Span::scalar(access.descriptor, 4),
                access.lane_offset.map_or_else(Span::default, vector),
                one(access.scalar_offset),
            ],
            Self::Lds(
                Lds::One { transfer, address, .. } | Lds::Transposed { transfer, address, .. },
            ) => {
                vec![transfer.read(), vector(address)]
            }
            Self::Lds(Lds::Two { transfers: [a, b], address, .. }) => {
                vec![a.read(), b.read(), vector(address)]
            }
            Self::Lds(Lds::Permute { address, data, .. }) => vec![vector(address), vector(data)],
            Self::Lds(Lds::Swizzle { data, .. }) => vec![vector(data)],
            Self::Control(_) | Self::Unknown(..) => Vec::new(),
        }
    }
}
