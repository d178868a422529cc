//! How unwritten bits spread through arithmetic.
//!
//! Every register bit has a shadow bit, set while its value is unspecified. A float or a
//! comparison is wholly unspecified if any bit of an input is. An integer operation is evaluated
//! again with the unspecified bits replaced by each of a few patterns, and the result bits that
//! change are unspecified. So selects, masks, shifts and permutes need no rules of their own, and
//! a bit that cannot matter raises no alarm.

use super::registers::Registers;
use super::source::{Routing, source_shadow};
use crate::isa::lanes::{Lanes, vectorised};
use crate::isa::ops::{Inputs, Outputs};
use crate::isa::value::{Signature, Type};
use crate::isa::{Pass, Vector};

/// Each probe has a pattern for each input.
pub const PROBES: [[u32; 4]; 6] = [
    [0; 4],
    [u32::MAX; 4],
    [u32::MAX, 0, u32::MAX, 0],
    [0, u32::MAX, 0, 0],
    [0x4b2a_5595, 0x42d9_3c6e, 0x9e37_79b9, 0],
    [!0x4b2a_5595, 0x6c8e_9cf5, 0x3d4d_51cb, 0],
];

pub fn is_probed(signature: &Signature) -> bool {
    signature.value.is_some_and(|ty| !ty.is_float())
}

/// Works out which bits of a pass's outputs are unspecified.
#[inline(never)]
pub fn spread(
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
