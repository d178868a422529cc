//! The wave matrix instructions (WMMA): D = A x B + C, each of 16 rows and columns.
//!
//! Lane `i` of each half of the wave holds part of row `i` of A, and of column `i` of B, C and D.

use super::Generation::{self, Rdna3, Rdna4};
use super::dot::{self, Factor};
use crate::isa::Operand;
use crate::isa::float::F16;
use crate::isa::lanes::{Lanes, widely_vectorised};
use crate::isa::ops::fp8::Format;
use crate::isa::registers::Span;

pub const SIZE: usize = 16;
/// How many registers C and D take.
pub const SUMS: u16 = 8;

/// The bits of a matrix. Those of A are transposed, so that both factors are indexed by k first.
pub type Square<T = u32> = [[T; SIZE]; SIZE];

#[derive(Clone, Copy, PartialEq)]
pub enum Elements {
    F16,
    Bf16,
    /// Whether A is signed, and B, and whether the sum saturates.
    Integers([bool; 2], bool),
    /// A's format, and B's.
    Fp8([Format; 2]),
}

pub struct Wmma {
    pub generation: Generation,
    pub elements: Elements,
    pub dst: u16,
    /// The first registers of A and B.
    pub factors: [u16; 2],
    /// Registers, or a constant for every element.
    pub addend: Operand,
}

impl Wmma {
    #[inline(always)]
    fn bits(&self) -> usize {
        if matches!(self.elements, Elements::F16 | Elements::Bf16) { 16 } else { 8 }
    }

    /// How many registers A takes, and B. On RDNA 3 both halves of the wave hold all of them.
    #[inline(always)]
    pub fn registers(&self) -> u16 {
        self.bits() as u16 / if self.generation == Rdna3 { 2 } else { 4 }
    }

    /// D, A, B and C.
    pub fn spans(&self) -> [Span; 4] {
        let [a, b] = self.factors.map(|first| Span::vector(first, self.registers()));
        [Span::vector(self.dst, SUMS), a, b, Span::of(self.addend, 0, SUMS.into())]
    }

    /// The row of C and D that half of a register holds.
    #[inline(always)]
    pub fn row(&self, register: u16, half: usize) -> usize {
        let register = usize::from(register);
        if self.generation == Rdna3 { 2 * register + half } else { register + 8 * half }
    }

    /// The elements of A or B, from its registers.
    #[inline(always)]
    pub fn unpack(&self, registers: &[Lanes]) -> Square {
        let (bits, mut square) = (self.bits(), [[0; SIZE]; SIZE]);
        for (k, elements) in square.iter_mut().enumerate() {
            // RDNA 4 deals 8 bytes to each half in turn.
            let (half, bit) = match self.generation {
                Rdna3 => (0, k * bits),
                Rdna4 => (k * bits / 64 % 2, k * bits / 128 * 64 + k * bits % 64),
            };
            for (element, word) in elements.iter_mut().zip(&registers[bit / 32][half * SIZE..]) {
                *element = word >> (bit % 32) & !(u32::MAX << bits);
            }
        }
        square
    }

    /// Adds A x B to `sums`.
    pub fn accumulate(&self, factors: &[Square; 2], sums: &mut Square) {
        widely_vectorised(
            sums,
            #[inline(always)]
            |sums| match self.elements {
                Elements::Integers(signed, clamp) => integers(factors, signed, clamp, sums),
                _ => self.floats(factors, sums),
            },
        );
    }

    #[inline(always)]
    fn floats(&self, factors: &[Square; 2], sums: &mut Square) {
        let mut wide = [Wide::default(); 2];
        for (side, (wide, bits)) in wide.iter_mut().zip(factors).enumerate() {
            match self.elements {
                Elements::Bf16 => wide.fill(bits, |bits| Factor::bf16(bits, self.generation)),
                Elements::Fp8(formats) => wide.fill(bits, |bits| {
                    Factor::new(formats[side].widen(bits), formats[side].least_normal())
                }),
                _ => wide.fill(bits, |bits| Factor::f16(F16::from_bits(bits).0)),
            }
        }
        match (self.generation, self.elements) {
            (Rdna3, _) => walk(&wide, sums, |sum, [pair]| dot::rdna3(sum, pair)),
            (Rdna4, Elements::Fp8(_)) => walk(&wide, sums, dot::rdna4::<4, 2>),
            (Rdna4, _) => walk(&wide, sums, dot::rdna4::<2, 2>),
        }
    }
}

/// The [`Factor`]s of A or B, laid out for the compiler to vectorise.
#[derive(Clone, Copy, Default)]
struct Wide {
    values: Square<f64>,
    units: Square<f64>,
}

impl Wide {
    #[inline(always)]
    fn fill(&mut self, bits: &Square, widen: impl Fn(u32) -> Factor) {
        let places = self.values.as_flattened_mut().iter_mut().zip(self.units.as_flattened_mut());
        for ((value, unit), &bits) in places.zip(bits.as_flattened()) {
            Factor { value: *value, unit: *unit } = widen(bits);
        }
    }

    #[inline(always)]
    fn get(&self, k: usize, at: usize) -> Factor {
        Factor { value: self.values[k % SIZE][at], unit: self.units[k % SIZE][at] }
    }
}

/// Goes along K in steps of `GROUPS` groups of `N` products, and rounds to f32 after each.
#[inline(always)]
fn walk<const N: usize, const GROUPS: usize>(
    [a, b]: &[Wide; 2],
    sums: &mut Square,
    step: impl Fn(f32, [[Factor; N]; GROUPS]) -> f32,
) {
    for first in (0..SIZE).step_by(N * GROUPS) {
        for (row, sums) in sums.iter_mut().enumerate() {
            for (column, sum) in sums.iter_mut().enumerate() {
                let mut groups = [[Factor::default(); N]; GROUPS];
                for (k, product) in (first..).zip(groups.as_flattened_mut()) {
                    *product = a.get(k, row) * b.get(k, column);
                }
                *sum = step(f32::from_bits(*sum), groups).to_bits();
            }
        }
    }
}

#[inline(always)]
fn integers(factors: &[Square; 2], signed: [bool; 2], clamp: bool, sums: &mut Square) {
    let mut wide = [[[0; SIZE]; SIZE]; 2];
    for ((wide, bytes), signed) in wide.iter_mut().zip(factors).zip(signed) {
        for (wide, &byte) in wide.as_flattened_mut().iter_mut().zip(bytes.as_flattened()) {
            *wide = if signed { (byte as i8).into() } else { byte as i32 };
        }
    }
    for (row, sums) in sums.iter_mut().enumerate() {
        let mut dots = [0i32; SIZE];
        for (a, b) in wide[0].iter().zip(&wide[1]) {
            for (dot, b) in dots.iter_mut().zip(b) {
                *dot = dot.wrapping_add(a[row].wrapping_mul(*b));
            }
        }
        for (sum, dot) in sums.iter_mut().zip(dots) {
            let old = *sum as i32;
            *sum = if clamp { old.saturating_add(dot) } else { old.wrapping_add(dot) } as u32;
        }
    }
}
