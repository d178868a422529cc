//! Finds pairs of instructions that RDNA does not interlock, and that nothing between separates.
//!
//! The rules are those by which LLVM 22 separates them in wave32.

use std::collections::{BTreeMap, HashSet};

use super::wait_states::{is_transcendental, successors};
use super::{Line, WaitStateMiss};
use crate::isa::ops::Form;
use crate::isa::rdna::Generation::{self, Rdna3, Rdna4};
use crate::isa::registers::{RegisterSet, SCALAR_FILE, Span, TTMP, VCC};
use crate::isa::{Control, Instruction, Kind, LaneMove};

/// The fields of `s_wait_alu`. One that is zero waits for all of its kind.
const VECTOR_RESULTS: u16 = 15 << 12;
const VECTOR_SGPRS: u16 = 7 << 9;
const VECTOR_VCC: u16 = 1 << 1;
const SCALAR_SGPRS: u16 = 1;

struct Rule {
    text: &'static str,
    /// The one generation that has it, unless both do.
    only: Option<Generation>,
    /// The registers that an instruction leaves unsettled.
    first: fn(&Access) -> Option<RegisterSet>,
    /// Those that a later instruction needs to have settled.
    second: fn(&Access) -> Option<RegisterSet>,
    /// What an instruction between counts towards `required`.
    states: fn(&Access) -> u32,
    required: u32,
    /// Whether an instruction ends the hazard at once.
    settles: fn(&Access) -> bool,
}

#[rustfmt::skip]
const RULES: [Rule; 6] = [
    Rule {
        text: "a WMMA's A or B is a WMMA's result, with no VALU between",
        only: None,
        first: |a| matches!(a.kind, Kind::Wmma(_)).then_some(a.written),
        second: |b| if let Kind::Wmma(wmma) = b.kind { Some(wmma.spans()[1..3].iter().copied().collect()) } else { None },
        states: |x| (x.is_valu() || x.is_v_nop()).into(),
        required: 1,
        settles: |_| false,
    },
    Rule {
        text: "v_permlane runs under an EXEC that v_cmpx wrote, with no VALU but v_nop between",
        only: None,
        first: |a| matches!(a.kind, Kind::Vector(v) if v.op.form == Form::WritesExec).then_some(a.written),
        second: |b| matches!(b.kind, Kind::Lane(LaneMove::Permute(_))).then(|| !RegisterSet::default()),
        states: |x| x.is_valu().into(),
        required: 1,
        settles: |_| false,
    },
    Rule {
        text: "a VALU reads a transcendental's result, which needs depctr_va_vdst(0)",
        only: Some(Rdna3),
        first: |a| a.is_transcendental().then_some(a.written),
        second: |b| b.is_valu().then_some(b.read),
        states: |x| (x.is_valu() || x.is_v_nop()).into(),
        required: 6,
        settles: |x| x.waits(VECTOR_RESULTS) || x.is_vector_memory() || matches!(x.kind, Kind::Lds(_)),
    },
    Rule {
        text: "an SGPR that a VALU has read is written by a SALU and read, which needs depctr_sa_sdst(0)",
        only: Some(Rdna4),
        first: |a| a.is_salu().then(|| a.written & a.exposed),
        second: |b| (b.is_valu() || b.is_salu()).then_some(b.read),
        states: |_| 0,
        required: 1,
        settles: |x| x.waits(SCALAR_SGPRS) || x.drains_sgprs(),
    },
    Rule {
        text: "an SGPR that a VALU has read is written by a VALU and read, which needs depctr_va_sdst(0)",
        only: Some(Rdna4),
        first: |a| a.is_valu().then(|| a.written & a.exposed & !vcc()),
        second: |b| b.is_valu().then_some(b.read),
        states: |_| 0,
        required: 1,
        settles: |x| x.waits(VECTOR_SGPRS) || x.drains_sgprs() || x.is_salu() && x.read.intersects(&(x.exposed & !vcc())),
    },
    Rule {
        text: "a VCC that a VALU has read is written by a VALU and read, which needs depctr_va_vcc(0)",
        only: Some(Rdna4),
        first: |a| a.is_valu().then(|| a.written & a.exposed & vcc()),
        second: |b| b.is_valu().then_some(b.read),
        states: |_| 0,
        required: 1,
        settles: |x| x.waits(VECTOR_VCC) || x.drains_sgprs() || x.is_salu() && x.read.intersects(&vcc()),
    },
];

fn vcc() -> RegisterSet {
    RegisterSet::from_iter([Span::scalar(VCC, 2)])
}

/// An instruction as the rules see it.
struct Access<'a> {
    kind: &'a Kind,
    read: RegisterSet,
    written: RegisterSet,
    /// The pairs of SGPRs that a VALU has read, on some path up to and including it.
    exposed: RegisterSet,
}

impl Access<'_> {
    fn is_valu(&self) -> bool {
        use Kind::{Dual, Indexed, Lane, Uniform, Vector, Wmma};
        matches!(self.kind, Vector(_) | Dual(_) | Uniform(_) | Indexed(_) | Wmma(_) | Lane(_))
    }

    fn is_v_nop(&self) -> bool {
        matches!(self.kind, Kind::Control(Control::Hint(text)) if text == "v_nop")
    }

    fn is_salu(&self) -> bool {
        matches!(self.kind, Kind::Scalar(_) | Kind::Control(_))
    }

    fn is_transcendental(&self) -> bool {
        matches!(self.kind, Kind::Vector(vector) if is_transcendental(vector))
    }

    fn is_vector_memory(&self) -> bool {
        matches!(
            self.kind,
            Kind::Global(_) | Kind::Buffer(_) | Kind::Control(Control::Cache { .. })
        )
    }

    /// Whether it waits by itself for every write to an SGPR.
    fn drains_sgprs(&self) -> bool {
        matches!(self.kind, Kind::Buffer(_) | Kind::ScalarLoad(_))
    }

    fn waits(&self, field: u16) -> bool {
        matches!(self.kind, Kind::Control(Control::WaitForAlu(fields)) if fields & field == 0)
    }
}

fn accesses(code: &[Instruction]) -> Vec<Access<'_>> {
    let mut accesses = Vec::new();
    for Instruction { kind, .. } in code {
        let [read, written] = [kind.read(), kind.written()].map(RegisterSet::from_iter);
        let mut access = Access { kind, read, written, exposed: RegisterSet::default() };
        if access.is_valu() {
            let scalars =
                kind.read().into_iter().filter(|span| span.count > 0 && span.first < TTMP.into());
            access.exposed =
                scalars.map(|span| Span { first: span.first & !1, count: 2 }).collect();
        }
        accesses.push(access);
    }
    let mut changed: Vec<usize> = (0..code.len()).rev().collect();
    while let Some(at) = changed.pop() {
        for next in successors(code, at) {
            let exposed = accesses[at].exposed | accesses[next].exposed;
            if std::mem::replace(&mut accesses[next].exposed, exposed) != exposed {
                changed.push(next);
            }
        }
    }
    accesses
}

/// The instructions that follow `first` too soon, each with the fewest states before it.
fn followers(
    code: &[Instruction],
    accesses: &[Access],
    first: usize,
    rule: &Rule,
) -> BTreeMap<usize, u32> {
    let guarded = (rule.first)(&accesses[first]).unwrap_or_default();
    let (mut found, mut seen) = (BTreeMap::new(), HashSet::new());
    let mut paths: Vec<_> = successors(code, first).map(|next| (next, 0, 0)).collect();
    while let Some(path @ (at, states, transcendentals)) =
        paths.pop().filter(|_| guarded.end() != 0)
    {
        let access = &accesses[at];
        // A second transcendental pushes the first out of its unit.
        if states >= rule.required
            || transcendentals == 2
            || (rule.settles)(access)
            || !seen.insert(path)
        {
            continue;
        }
        if (rule.second)(access).is_some_and(|needed| needed.intersects(&guarded)) {
            found.entry(at).and_modify(|fewest| *fewest = states.min(*fewest)).or_insert(states);
        } else if !(guarded.intersects(&vcc()) && access.written.intersects(&vcc())) {
            let counts = guarded.end() > SCALAR_FILE && access.is_transcendental();
            let (states, transcendentals) =
                (states + (rule.states)(access), transcendentals + u8::from(counts));
            paths.extend(successors(code, at).map(|next| (next, states, transcendentals)));
        }
    }
    found
}

/// The misses in one function whose first instruction is at `entry` or later.
pub(super) fn misses(
    generation: Generation,
    code: &[Instruction],
    entry: usize,
) -> Vec<WaitStateMiss> {
    let (accesses, mut misses) = (accesses(code), Vec::new());
    for at in entry..code.len() {
        for rule in RULES.iter().filter(|rule| rule.only.is_none_or(|only| only == generation)) {
            for (next, found) in followers(code, &accesses, at, rule) {
                let [first, second] = [at, next].map(|index| Line::new(&code[index]));
                misses.push(WaitStateMiss {
                    first,
                    second,
                    rule: rule.text,
                    required: rule.required,
                    found,
                });
            }
        }
    }
    misses
}
