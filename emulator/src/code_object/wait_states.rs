//! Finds pairs of instructions that are closer than a CDNA processor allows. The chip does not
//! interlock them, so software must put other instructions or `s_nop` between.
//!
//! gfx942's rules are those of sections 4.5, 7.2 and 7.5 of AMD's guide, or LLVM's where it waits
//! longer. Where gfx90a and gfx950 differ, the figures are LLVM's.

use std::collections::BTreeMap;
use std::fmt;

use super::Line;
use crate::Processor;
use crate::isa::ops::Form;
use crate::isa::registers::{EXEC, M0, RegisterSet, SCALAR_FILE, Span, VCC};
use crate::isa::{
    Condition, Control, Encoding, Field, Instruction, Kind, LaneMove, Operand, Vector,
};

/// Two instructions with too few wait states between them on some path.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitStateMiss {
    /// The instruction that runs first.
    pub first: Line,
    /// The one that follows it too soon.
    pub second: Line,
    /// The rule, in words.
    pub rule: &'static str,
    /// The wait states that the rule asks for.
    pub required: u32,
    /// The wait states on the shortest path.
    pub found: u32,
}

impl fmt::Display for WaitStateMiss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, second, rule, required, found } = self;
        write!(f, "`{}` at {:#x} follows ", second.text, second.address)?;
        write!(f, "`{}` at {:#x} ", first.text, first.address)?;
        write!(f, "after {found} of {required} wait states: {rule}")
    }
}

struct Rule {
    text: &'static str,
    /// The wait states that must follow an instruction, and the registers that they protect.
    first: fn(&Access) -> Option<(u32, RegisterSet)>,
    /// The registers that a later instruction, the second argument, needs to have settled.
    second: fn(&Access, &Access) -> Option<RegisterSet>,
}

#[rustfmt::skip]
const RULES: [Rule; 20] = [
    Rule {
        text: "vector memory reads an SGPR that a VALU wrote",
        first: |a| a.is_valu().then(|| (5, a.written & scalars())),
        second: |_, b| matches!(b.kind, Kind::Global(_) | Kind::Buffer(_)).then_some(b.read),
    },
    Rule {
        text: "a VALU reads an SGPR that a VALU wrote",
        first: |a| a.is_valu().then(|| (a.pick([0, 2, 2]), a.written & scalars())),
        second: |_, b| b.is_valu().then_some(b.read),
    },
    Rule {
        text: "a lane is selected by an SGPR that a VALU wrote",
        first: |a| a.is_valu().then(|| (4, a.written & scalars())),
        second: |_, b| b.lane_select().map(|lane| set(Span::of(lane, 0, 1))),
    },
    Rule {
        text: "v_div_fmas reads the VCC that a VALU wrote",
        first: |a| a.is_valu().then(|| (4, a.written & scalars())),
        second: |_, b| b.is(|v| v.op.form == Form::ReadsVcc).then(|| set(Span::scalar(VCC, 2))),
    },
    Rule {
        text: "s_ttracedata or a load into LDS reads the M0 that a SALU wrote",
        first: |a| matches!(a.kind, Kind::Scalar(_)).then(|| (1, a.written & set(Span::scalar(M0, 1)))),
        second: |_, b| (matches!(b.kind, Kind::Control(Control::TraceData)) || b.kind.load_to_lds().is_some()).then_some(b.read),
    },
    Rule {
        text: "DPP reads or keeps a VGPR that was just written",
        first: |a| Some((2, a.written & !scalars())),
        second: |_, b| b.is(is_dpp).then(|| b.touched()),
    },
    Rule {
        text: "DPP runs under an EXEC that a VALU wrote",
        first: |a| a.is_valu().then(|| (5, a.written & exec())),
        second: |_, b| b.is(is_dpp).then(exec),
    },
    Rule {
        text: "a lane move or an MFMA runs under an EXEC that a VALU wrote",
        first: |a| a.is_valu().then(|| (4, a.written & exec())),
        second: |_, b| {
            let is_exposed = b.is_lane_move() && b.processor != Processor::Gfx90a;
            (is_exposed || b.swaps_rows() || b.matrix().is_some()).then(exec)
        },
    },
    Rule {
        text: "a lane is read from a VGPR that a VALU wrote",
        first: |a| a.is_valu().then(|| (a.pick([0, 1, 1]), a.written & !scalars())),
        second: |_, b| b.is_lane_move().then_some(b.read),
    },
    Rule {
        text: "rows are swapped in a VGPR that a VALU wrote",
        first: |a| a.is_valu().then(|| (a.pick([0, 0, 2]), a.written & !scalars())),
        second: |_, b| b.swaps_rows().then_some(b.read),
    },
    Rule {
        text: "an MFMA reads a VGPR that a VALU wrote",
        first: |a| a.is_valu().then(|| (2, a.written & !scalars())),
        second: |_, b| b.matrix().map(|_| b.read),
    },
    Rule {
        text: "another kind of VALU reads a transcendental's result",
        first: |a| a.is(is_transcendental).then_some((a.pick([0, 1, 1]), a.written)),
        second: |_, b| (b.is_valu() && !b.is(is_transcendental)).then_some(b.read),
    },
    Rule {
        text: "a VALU uses a VGPR that was written in part",
        first: |a| a.is(places_result).then(|| (a.pick([0, 1, 1]), a.written & !scalars())),
        second: |_, b| b.is_valu().then(|| b.touched()),
    },
    Rule {
        text: "two conversions to fp8 write one VGPR",
        first: |a| a.is(narrows_to_fp8).then_some((1, a.written)),
        second: |_, b| b.is(narrows_to_fp8).then_some(b.written),
    },
    Rule {
        text: "a VALU or an MFMA overwrites the data of a store of over 8 bytes",
        first: |a| a.wide_store().map(|(states, data)| (states, set(data))),
        second: |_, b| (b.is_valu() || b.matrix().is_some()).then_some(b.written),
    },
    Rule {
        text: "a dot product's result is used, other than as the same opcode's sum",
        first: |a| a.is(|v| v.op.name.starts_with("v_dot")).then_some((3, a.written)),
        second: |a, b| Some(match b.kind {
            Kind::Vector(next) if a.is(|v| v.op.name == next.op.name) => {
                next.passes[0].sources[..2].iter().map(|source| source.span()).collect()
            }
            _ => b.touched(),
        }),
    },
    Rule {
        text: "an MFMA's result is used, other than as an MFMA's C",
        first: |a| a.matrix().map(|(passes, _)| (passes + a.pick([3, 3, 4]), a.written)),
        second: |_, b| Some(b.matrix().map_or(b.touched(), |(_, [_, a, b, _])| set(a) | set(b))),
    },
    Rule {
        text: "an MFMA's C overlaps an MFMA's result in part",
        first: |a| a.matrix().map(|(passes, _)| (passes + a.pick([0, 1, 2]), a.written)),
        second: |a, b| b.matrix().map(|(_, [.., c])| set(c)).filter(|&c| c != a.written),
    },
    Rule {
        text: "an MFMA's C is the result of another kind of MFMA",
        first: |a| a.matrix().map(|(passes, _)| (a.pick([0, passes + 1, passes + 2]), a.written)),
        second: |a, b| match (a.kind, b.kind) {
            (Kind::Matrix(a), Kind::Matrix(b)) if a.op == b.op => None,
            _ => b.matrix().map(|(_, [.., c])| set(c)).filter(|&c| c == a.written),
        },
    },
    Rule {
        text: "an MFMA's C is overwritten while it is being read",
        first: |a| a.matrix().map(|(passes, [.., c])| (passes - 1, set(c) & !a.written)),
        second: |_, b| b.matrix().is_none().then_some(b.written),
    },
];

fn set(span: Span) -> RegisterSet {
    RegisterSet::from_iter([span])
}

fn scalars() -> RegisterSet {
    set(Span::scalar(0, SCALAR_FILE))
}

fn exec() -> RegisterSet {
    set(Span::scalar(EXEC, 2))
}

fn is_dpp(vector: &Vector) -> bool {
    matches!(vector.encoding, Encoding::Dpp(_))
}

pub(super) fn is_transcendental(vector: &Vector) -> bool {
    let stem = vector.op.name.split('_').nth(1);
    matches!(stem, Some("exp" | "log" | "rcp" | "rsq" | "sqrt" | "sin" | "cos"))
}

fn narrows_to_fp8(vector: &Vector) -> bool {
    matches!(&*vector.op.name, "v_cvt_pk_fp8_f32" | "v_cvt_pk_bf8_f32")
}

/// Whether SDWA or `op_sel` moves the result within its register. In a packed or mixed
/// instruction, LLVM takes the first source's `op_sel_hi` to say so.
fn places_result(vector: &Vector) -> bool {
    let pass = &vector.passes[vector.passes.len() - 1];
    match vector.op.form {
        Form::Packed => pass.sources[0].word == 1 || pass.sources[0].field.shift != 0,
        Form::Mixed { .. } => pass.sources[0].widen,
        Form::Halves | Form::Truth => pass.field.shift != 0,
        _ => pass.field != Field::DWORD,
    }
}

/// An instruction as the rules see it.
struct Access<'a> {
    processor: Processor,
    kind: &'a Kind,
    read: RegisterSet,
    written: RegisterSet,
}

impl<'a> Access<'a> {
    fn new(processor: Processor, Instruction { kind, .. }: &'a Instruction) -> Self {
        let written = kind.written().into_iter().chain([kind.loaded()]).collect();
        Self { processor, kind, read: kind.read().into_iter().collect(), written }
    }

    /// The one for its processor, of figures for gfx90a, gfx942 and gfx950.
    fn pick(&self, [gfx90a, gfx942, gfx950]: [u32; 3]) -> u32 {
        match self.processor {
            Processor::Gfx90a => gfx90a,
            Processor::Gfx950 => gfx950,
            _ => gfx942,
        }
    }

    fn touched(&self) -> RegisterSet {
        self.read | self.written
    }

    /// Vector arithmetic, without the matrix instructions.
    fn is_valu(&self) -> bool {
        matches!(self.kind, Kind::Vector(_) | Kind::Lane(_))
    }

    fn is(&self, test: impl Fn(&Vector) -> bool) -> bool {
        matches!(self.kind, Kind::Vector(vector) if test(vector))
    }

    fn is_lane_move(&self) -> bool {
        matches!(self.kind, Kind::Lane(LaneMove::Read { .. } | LaneMove::Write { .. }))
    }

    fn swaps_rows(&self) -> bool {
        matches!(self.kind, Kind::Lane(LaneMove::SwapRows { .. }))
    }

    fn lane_select(&self) -> Option<Operand> {
        match *self.kind {
            Kind::Lane(LaneMove::Read { lane, .. }) => lane,
            Kind::Lane(LaneMove::Write { lane, .. }) => Some(lane),
            _ => None,
        }
    }

    /// An MFMA's passes of four cycles, then its D, A, B and C.
    fn matrix(&self) -> Option<(u32, [Span; 4])> {
        let Kind::Matrix(matrix) = self.kind else { return None };
        Some((matrix.op.size as u32 / self.pick([2, 4, 4]), matrix.spans()))
    }

    /// How late a store reads its data, and that data. An SGPR for its offset gains it one wait state.
    fn wide_store(&self) -> Option<(u32, Span)> {
        let (transfer, gains) = match self.kind {
            Kind::Global(access) => (access.transfer, false),
            Kind::Buffer(access) => {
                (access.transfer, matches!(access.scalar_offset, Operand::Scalar(_)))
            }
            _ => return None,
        };
        let states = self.pick([1, 2, 2]) - u32::from(gains);
        (transfer.store && transfer.bytes > 8).then(|| (states, transfer.span()))
    }
}

/// The instructions that can run next. The target of a jump through registers is not known.
pub(super) fn successors(code: &[Instruction], at: usize) -> impl Iterator<Item = usize> {
    let (falls_through, target) = match code[at].kind {
        Kind::Control(Control::End | Control::Pc { save: None, .. }) => (false, None),
        Kind::Control(Control::Branch { condition, target, .. }) => {
            (!matches!(condition, Condition::Always), target)
        }
        _ => (true, None),
    };
    (falls_through && at + 1 < code.len()).then_some(at + 1).into_iter().chain(target)
}

/// What can follow an instruction after fewer than `limit` wait states, each with its fewest.
fn followers(code: &[Instruction], first: usize, limit: u32) -> BTreeMap<usize, u32> {
    let mut fewest = BTreeMap::new();
    let mut paths: Vec<_> = successors(code, first).map(|next| (next, 0)).collect();
    while let Some((at, waited)) = paths.pop() {
        if waited < *fewest.get(&at).unwrap_or(&limit) {
            fewest.insert(at, waited);
            let states = match code[at].kind {
                Kind::Control(Control::Nop(count)) => u32::from(count % 16) + 1,
                _ => 1,
            };
            paths.extend(successors(code, at).map(|next| (next, waited + states)));
        }
    }
    fewest
}

/// The misses in one function whose first instruction is at `entry` or later.
pub(super) fn misses(
    processor: Processor,
    code: &[Instruction],
    entry: usize,
) -> Vec<WaitStateMiss> {
    let accesses: Vec<Access> = code.iter().map(|at| Access::new(processor, at)).collect();
    let mut misses = Vec::new();
    for (at, first) in accesses.iter().enumerate().skip(entry) {
        for rule in &RULES {
            let guard = (rule.first)(first).filter(|(_, registers)| registers.end() != 0);
            let Some((required, guarded)) = guard else { continue };
            for (next, found) in followers(code, at, required) {
                let needed = (rule.second)(first, &accesses[next]);
                if needed.is_some_and(|needed| needed.intersects(&guarded)) {
                    let [first, second] = [at, next].map(|index| Line::new(&code[index]));
                    misses.push(WaitStateMiss { first, second, rule: rule.text, required, found });
                }
            }
        }
    }
    misses
}
