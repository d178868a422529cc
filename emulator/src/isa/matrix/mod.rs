//! The matrix instructions (MFMA) that multiply one block: D = A x B + C.
//!
//! The layouts are those of section 7.1.4 of AMD's guide. For matrices of `size` rows and columns,
//! the wave is `64 / size` bands of `size` lanes. Lane `i` of a band holds a piece of row `i` of A
//! and of column `i` of B, and each band continues along K where the one before ends. Lane `j` of a
//! band holds column `j` of C and D, whose rows are dealt to the bands four at a time.

mod rounding;
mod sequential;

use std::fmt;

use super::Operand;
use super::float::F16;
use super::lanes::{Lanes, widely_vectorised};
use super::ops::fp8::{BF8, FP8, Format, OCP_BF8, OCP_FP8};
use super::registers::Span;
use crate::Processor;

/// The most registers that D takes.
pub const MOST_REGISTERS: usize = 16;
/// So many neighbouring lanes of D are always in one row.
const RUN: usize = 16;

/// Two registers of A or B.
type Factor<'a> = [&'a Lanes; 2];

#[derive(Clone, Copy, PartialEq)]
pub enum Elements {
    F32,
    F16,
    Bf16,
    I8,
    /// A's format, and B's.
    Fp8([Format; 2]),
}

#[derive(Clone, Copy, PartialEq)]
pub struct MatrixOp {
    pub processor: Processor,
    /// M and N: 16 or 32.
    pub size: usize,
    pub elements: Elements,
    /// How many registers A and B each take: 1, 2 or 4.
    pub words: usize,
}

pub struct Matrix {
    pub op: MatrixOp,
    pub dst: u16,
    /// The first registers of A and B.
    pub factors: [u16; 2],
    /// Registers, or a constant for every element.
    pub addend: Operand,
}

impl Matrix {
    /// D, A, B and C.
    pub fn spans(&self) -> [Span; 4] {
        let [a, b] = self.factors.map(|at| Span::vector(at, self.op.words as u16));
        let count = self.op.registers();
        [Span::vector(self.dst, count as u16), a, b, Span::of(self.addend, 0, count)]
    }
}

/// Where a run of D's lanes finds its inputs, as lanes of a band.
#[derive(Clone, Copy)]
struct Place {
    row: usize,
    first_column: usize,
}

impl MatrixOp {
    /// By VOP3P's opcode.
    pub fn new(processor: Processor, opcode: u32) -> Option<Self> {
        use Elements::{Bf16, F16, F32, Fp8, I8};
        use Processor::{Gfx90a, Gfx942, Gfx950};
        let formats = if processor == Gfx950 { [OCP_BF8, OCP_FP8] } else { [BF8, FP8] };
        let format = |bit: u32| formats[opcode as usize >> bit & 1];
        let (is_large, elements, words) = match (processor, opcode) {
            (_, 76 | 77) => (opcode == 76, F16, 2),
            (Gfx90a, 68 | 69) => (opcode == 68, F32, 1),
            (Gfx90a, 84 | 85) => (opcode == 84, I8, 1),
            (Gfx90a, 102 | 103) => (opcode == 102, Bf16, 2),
            (Gfx942 | Gfx950, 86 | 87) => (opcode == 86, I8, 2),
            (Gfx942 | Gfx950, 96 | 97) => (opcode == 96, Bf16, 2),
            (Gfx942 | Gfx950, 112..=119) => (opcode >= 116, Fp8([format(1), format(0)]), 2),
            (Gfx950, 53 | 55) => (opcode == 55, Bf16, 4),
            (Gfx950, 54 | 56) => (opcode == 56, I8, 4),
            (Gfx950, 84 | 85) => (opcode == 85, F16, 4),
            _ => return None,
        };
        Some(Self { processor, size: if is_large { 32 } else { 16 }, elements, words })
    }

    /// How many registers C and D take.
    #[inline(always)]
    pub fn registers(self) -> usize {
        self.size * self.size / 64
    }

    #[inline(always)]
    fn bands(self) -> usize {
        if self.size == 16 { 4 } else { 2 }
    }

    #[inline(always)]
    fn place(self, register: usize, run: usize) -> Place {
        let band = run * self.bands() / 4;
        let row = 4 * (register / 4 * self.bands() + band) + register % 4;
        Place { row, first_column: run * RUN - band * self.size }
    }

    /// Adds A x B to `sums`, which are the registers of C and then of D. An instruction with four
    /// registers of A is two with two, one after the other along K.
    pub fn accumulate(self, a: &[Lanes], b: &[Lanes], sums: &mut [Lanes]) {
        match self.words {
            1 => self.accumulate_pairs([&a[0], &Lanes::ZERO], [&b[0], &Lanes::ZERO], sums),
            2 => self.accumulate_pairs([&a[0], &a[1]], [&b[0], &b[1]], sums),
            _ => (0..2).for_each(|half| {
                let (a, b) = (self.half_of(a, half), self.half_of(b, half));
                self.accumulate_pairs(a.each_ref(), b.each_ref(), sums);
            }),
        }
    }

    /// The first or second half along K of four registers, laid out in two.
    #[inline(always)]
    fn half_of(self, factor: &[Lanes], half: usize) -> [Lanes; 2] {
        let mut pair = [Lanes::ZERO; 2];
        for (word, lanes) in pair.iter_mut().enumerate() {
            for (band, to) in lanes.chunks_exact_mut(self.size).enumerate() {
                let first = 32 * half + band / 2 * self.size;
                to.copy_from_slice(&factor[band % 2 * 2 + word][first..][..self.size]);
            }
        }
        pair
    }

    fn accumulate_pairs(self, a: Factor, b: Factor, mut sums: &mut [Lanes]) {
        const LEAST: f32 = f32::MIN_POSITIVE;
        widely_vectorised(
            &mut sums,
            #[inline(always)]
            |sums| match self.elements {
                Elements::I8 => self.accumulate_integers(a, b, sums),
                Elements::F32 => sequential::singles(self, a[0], b[0], sums),
                Elements::F16 if self.processor == Processor::Gfx90a => {
                    sequential::halves(self, a, b, sums, F16::MIN_NORMAL, widen_f16);
                }
                Elements::Bf16 if self.processor == Processor::Gfx90a => {
                    sequential::halves(self, a, b, sums, LEAST, widen_bf16);
                }
                Elements::F16 => rounding::halves(self, a, b, sums, F16::MIN_NORMAL, widen_f16),
                Elements::Bf16 => rounding::halves(self, a, b, sums, LEAST, widen_bf16),
                Elements::Fp8(formats) => rounding::bytes(self, a, b, sums, formats),
            },
        );
    }

    /// Two registers' products sum to at most 2^19, so f32 holds them exactly.
    #[inline(always)]
    fn accumulate_integers(self, a: Factor, b: Factor, sums: &mut [Lanes]) {
        let (a, b) = (signed_bytes(a), signed_bytes(b));
        for (register, sums) in sums.iter_mut().enumerate() {
            for (run, sums) in sums.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
                let place = self.place(register, run);
                let mut dots = [0f32; RUN];
                for start in (0..self.bands()).map(|band| band * self.size) {
                    for (a, b) in a.iter().zip(&b) {
                        let (a, b) = (a[start + place.row], run_at(b, start + place.first_column));
                        for lane in 0..RUN {
                            dots[lane] += a * b[lane];
                        }
                    }
                }
                for (sum, dot) in sums.iter_mut().zip(dots) {
                    // SAFETY: `dot` is an integer of at most 2^19.
                    *sum = sum.wrapping_add_signed(unsafe { dot.to_int_unchecked() });
                }
            }
        }
    }
}

#[inline(always)]
fn run_at(lanes: &[f32; 64], first: usize) -> &[f32; RUN] {
    &lanes.as_chunks().0[first / RUN % 4]
}

#[inline(always)]
fn widen_f16(bits: u32) -> f32 {
    F16::from_bits(bits).0
}

#[inline(always)]
fn widen_bf16(bits: u32) -> f32 {
    f32::from_bits(bits << 16)
}

#[inline(always)]
fn signed_bytes(factor: Factor) -> [[f32; 64]; 8] {
    let mut items = [[0.0; 64]; 8];
    for (item, values) in items.iter_mut().enumerate() {
        for (value, bits) in values.iter_mut().zip(factor[item / 4].iter()) {
            *value = ((bits << (24 - item % 4 * 8)) as i32 >> 24) as f32;
        }
    }
    items
}

impl fmt::Display for MatrixOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_old = self.processor == Processor::Gfx90a;
        let (sum, per_word, inputs) = match self.elements {
            Elements::F32 => ("f32", 1, "f32".into()),
            Elements::F16 => ("f32", 2, "f16".into()),
            Elements::Bf16 => ("f32", 2, if is_old { "bf16_1k" } else { "bf16" }.into()),
            Elements::I8 => ("i32", 4, "i8".into()),
            Elements::Fp8(formats) => ("f32", 4, formats.map(Format::name).join("_")),
        };
        let (depth, gap) = (per_word * self.words * self.bands(), if is_old { "" } else { "_" });
        write!(f, "v_mfma_{sum}_{0}x{0}x{depth}{gap}{inputs}", self.size)
    }
}
