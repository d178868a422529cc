//! A wave's register files, each bit with its shadow (see [`super::taint`]).

use super::fault::{FaultKind, Step, require_written};
use crate::isa::Operand;
use crate::isa::lanes::{Lanes, vectorised};
use crate::isa::registers::{EXEC, NULL, SCALAR_FILE};

/// A scalar of one or two words, and which of its bits are unspecified.
#[derive(Clone, Copy, Default)]
pub struct Bits {
    pub value: u64,
    pub shadow: u64,
}

impl Bits {
    pub fn known(value: u64) -> Self {
        Self { value, shadow: 0 }
    }

    /// The value, unless some of it is unspecified. `sink` says what it is used for.
    #[inline(always)]
    pub fn specified(self, sink: &'static str) -> Step<u64> {
        if self.shadow == 0 {
            Ok(self.value)
        } else {
            Err(FaultKind::Uninitialised(sink).in_wave())
        }
    }
}

/// Has a spare word, so that any register can be read as a pair.
#[derive(Clone)]
pub struct ScalarFile {
    values: [u32; SCALAR_FILE as usize + 1],
    shadows: [u32; SCALAR_FILE as usize + 1],
    /// A bit for each lane that a wave has.
    pub lanes: u64,
}

impl ScalarFile {
    pub fn new(strict: bool, wave_size: u32) -> Self {
        let (shadows, lanes) =
            ([if strict { u32::MAX } else { 0 }; _], u64::MAX >> (64 - wave_size));
        let mut file = Self { values: [0; _], shadows, lanes };
        file.set(NULL, 2, Bits::known(0));
        file
    }

    /// A mask with a bit for each lane.
    #[inline(always)]
    pub fn mask(&self, register: u8) -> Bits {
        let Bits { value, shadow } = self.get(register, 2);
        Bits { value: value & self.lanes, shadow: shadow & self.lanes }
    }

    #[inline(always)]
    pub fn get(&self, register: u8, words: usize) -> Bits {
        let at = usize::from(register & 127);
        let wanted = if words == 2 { u64::MAX } else { u32::MAX.into() };
        let value = u64::from(self.values[at + 1]) << 32 | u64::from(self.values[at]);
        let shadow = u64::from(self.shadows[at + 1]) << 32 | u64::from(self.shadows[at]);
        Bits { value: value & wanted, shadow: shadow & wanted }
    }

    /// A scalar register or a constant.
    #[inline(always)]
    pub fn read(&self, operand: Operand, words: usize) -> Bits {
        match operand {
            Operand::Scalar(register) => self.get(register, words),
            Operand::Constant(value) if words == 2 => Bits::known(value),
            Operand::Constant(value) => Bits::known(value & 0xffff_ffff),
            _ => unreachable!("the decoder allows no other operand here"),
        }
    }

    #[inline(always)]
    pub fn set(&mut self, register: u8, words: usize, bits: Bits) {
        let at = usize::from(register & 127);
        if words > 0 {
            (self.values[at], self.shadows[at]) = (bits.value as u32, bits.shadow as u32);
        }
        if words > 1 {
            self.values[at + 1] = (bits.value >> 32) as u32;
            self.shadows[at + 1] = (bits.shadow >> 32) as u32;
        }
    }

    /// The active lanes. Acting on an unspecified mask is a branch on it.
    #[inline(always)]
    pub fn exec(&self) -> Step<u64> {
        let exec = self.mask(EXEC);
        require_written(exec.shadow, "the EXEC mask").map(|()| exec.value)
    }
}

/// The lanes of one register that have unspecified bits, so that clean code never visits shadows.
#[derive(Clone, Copy, Default)]
struct Summary {
    tainted: u64,
    /// The tainted lanes whose shadow is stored. The others are wholly unspecified.
    detailed: u64,
}

#[derive(Default)]
pub struct VectorFile {
    pub values: Vec<Lanes>,
    summaries: Vec<Summary>,
    /// Grows when a shadow is first stored.
    shadows: Vec<Lanes>,
}

impl VectorFile {
    /// Makes every register unspecified again, and leaves none addressable.
    pub fn forget(&mut self) {
        self.summaries.clear();
    }

    pub fn reserve(&mut self, count: usize, strict: bool) {
        let fresh = Summary { tainted: if strict { u64::MAX } else { 0 }, detailed: 0 };
        self.summaries.resize(count.max(self.summaries.len()), fresh);
        self.values.resize(count.max(self.values.len()), Lanes::ZERO);
    }

    #[inline(always)]
    pub fn value(&self, register: u16) -> &Lanes {
        &self.values[usize::from(register)]
    }

    #[inline(always)]
    pub fn tainted(&self, register: u16) -> u64 {
        self.summaries[usize::from(register)].tainted
    }

    #[inline(always)]
    pub fn shadow(&self, register: u16) -> Lanes {
        let Summary { tainted, detailed } = self.summaries[usize::from(register)];
        let mut shadow = Lanes::from_mask(tainted);
        if tainted & detailed != 0 {
            shadow.merge(&self.shadows[usize::from(register)], tainted & detailed, u32::MAX);
        }
        shadow
    }

    /// Writes `bits` of the register in `lanes`. Without a shadow, what is written is specified.
    #[inline(always)]
    pub fn write(
        &mut self,
        register: u16,
        lanes: u64,
        bits: u32,
        value: &Lanes,
        shadow: Option<&Lanes>,
    ) {
        self.values[usize::from(register)].merge(value, lanes, bits);
        let summary = &mut self.summaries[usize::from(register)];
        if shadow.is_none() && (bits == u32::MAX || summary.tainted & lanes == 0) {
            summary.tainted &= !lanes;
        } else {
            self.write_shadow(register, lanes, bits, shadow.unwrap_or(&Lanes::ZERO));
        }
    }

    #[inline(never)]
    fn write_shadow(&mut self, register: u16, lanes: u64, bits: u32, new: &Lanes) {
        let index = usize::from(register);
        self.shadows.resize(self.shadows.len().max(index + 1), Lanes::ZERO);
        vectorised(
            self,
            #[inline(always)]
            |file| {
                let mut shadow = file.shadow(register);
                shadow.merge(new, lanes, bits);
                file.summaries[index] = Summary { tainted: shadow.to_mask(), detailed: u64::MAX };
                file.shadows[index] = shadow;
            },
        );
    }

    /// A register's value and shadow.
    pub fn save(&self, register: u16) -> [Lanes; 2] {
        [*self.value(register), self.shadow(register)]
    }

    /// Makes the register wholly unspecified in `lanes`.
    pub fn taint(&mut self, register: u16, lanes: u64) {
        let summary = &mut self.summaries[usize::from(register)];
        summary.tainted |= lanes;
        summary.detailed &= !lanes;
    }
}

pub struct Registers {
    pub scalar: ScalarFile,
    pub vector: VectorFile,
}
