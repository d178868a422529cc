//! How CDNA3 rounds inside a floating-point MFMA, as the authors of MMA-Sim measured it. No
//! model of CDNA4 is published, so this one stands in for it.
//!
//! An instruction goes along K in steps of two bands. A step cuts each product to a grid that is
//! set by the largest, sums them exactly, and adds that to the accumulator. A number's *unit* is two
//! to the power of its exponent field; a product's is the product of its factors' units.

use super::{Factor, MatrixOp, Place, RUN, run_at};
use crate::isa::float::{Float, propagate};
use crate::isa::lanes::{LANES, Lanes};
use crate::isa::ops::fp8::{BF8, FP8, Format, OCP_BF8, OCP_FP8};

/// The grid's steps in one unit.
const GRID: f64 = (1 << 24) as f64;
/// The bits of an f64's fraction that come after the 31 which the final rounding sees.
const UNSEEN: u64 = (1 << (52 - 31)) - 1;
/// The products of factors within this factor of 1, and their scales, are normal f32s.
const MODERATE: f32 = (1u64 << 48) as f32;

/// Four of each lane's elements. Those of two bands are the eight that are summed together.
struct Terms {
    values: [[f32; LANES]; 4],
    /// Zero for a zero.
    units: [[f32; LANES]; 4],
    is_moderate: bool,
}

/// A sum of products for each lane of one register of D, and the largest of their units.
struct Dots {
    sums: [f64; LANES],
    units: [f64; LANES],
}

/// An infinity or a NaN gets the largest unit.
#[inline(always)]
fn unit(value: f32, least: f32) -> f32 {
    f32::from_bits((value.to_bits() & 0x7f80_0000).min(0x7f00_0000).max(least.to_bits()))
}

/// The inverse of a power of two.
#[inline(always)]
fn inverse(power: f64) -> f64 {
    f64::from_bits((2046u64 << 52).wrapping_sub(power.to_bits()))
}

/// Without `max`'s care for NaN, which costs instructions.
#[inline(always)]
fn larger<T: PartialOrd>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

impl Terms {
    /// From the halves of each register, moved down by `shift` bits. `widen` reads an element from
    /// the low bits of a word, and `least` is its format's least normal number.
    #[inline(always)]
    fn new(factor: Factor, shift: u32, least: f32, widen: impl Fn(u32) -> f32) -> Self {
        let mut bits = [[0; LANES]; 4];
        for (item, bits) in bits.iter_mut().enumerate() {
            for lane in 0..LANES {
                bits[lane] = factor[item / 2][lane].wrapping_shr(item as u32 % 2 * 16 + shift);
            }
        }
        let (mut values, mut units, mut extremes) = ([[0.0; LANES]; 4], [[0.0; LANES]; 4], 0);
        for at in 0..4 * LANES {
            let value = widen(bits.as_flattened()[at]);
            let unit = if value == 0.0 { 0.0 } else { unit(value, least) };
            (values.as_flattened_mut()[at], units.as_flattened_mut()[at]) = (value, unit);
            let is_extreme = !(1.0 / MODERATE..=MODERATE).contains(&unit);
            extremes |= if is_extreme { unit.to_bits() } else { 0 };
        }
        Self { values, units, is_moderate: extremes == 0 }
    }
}

impl Dots {
    const ZERO: Self = Self { sums: [0.0; LANES], units: [0.0; LANES] };

    /// Sums one step's products, each cut towards zero, for one register of D.
    #[inline(always)]
    fn fill(&mut self, op: MatrixOp, a: &Terms, b: &Terms, register: usize, step: usize) {
        let starts = [2 * step * op.size, (2 * step + 1) * op.size];
        if !(a.is_moderate && b.is_moderate) {
            return self.fill_any(op, a, b, register, starts);
        }
        let (mut steps, mut units) = ([[0; RUN]; 4], [[0.0; RUN]; 4]);
        for run in 0..4 {
            (steps[run], units[run]) = moderate_run(a, b, op.place(register, run), starts);
        }
        for lane in 0..LANES {
            self.units[lane] = units.as_flattened()[lane].into();
            self.sums[lane] = f64::from(steps.as_flattened()[lane]) * self.units[lane] / GRID;
        }
    }

    /// The same for any factors. A product beyond f32's range is infinite.
    #[cold]
    fn fill_any(
        &mut self,
        op: MatrixOp,
        a: &Terms,
        b: &Terms,
        register: usize,
        starts: [usize; 2],
    ) {
        for lane in 0..LANES {
            let Place { row, first_column } = op.place(register, lane / RUN);
            let products = |a: &[[f32; LANES]; 4], b: &[[f32; LANES]; 4]| -> [f64; 8] {
                std::array::from_fn(|k| {
                    let (item, start) = (k % 4, starts[k / 4]);
                    let column = first_column + lane % RUN;
                    f64::from(a[item][start + row]) * f64::from(b[item][start + column])
                })
            };
            let unit = products(&a.units, &b.units).into_iter().fold(f64::power(-126), larger);
            let cut = |product: f64| match product.abs() < f64::power(128) {
                true => ((product * inverse(unit) * GRID) as i32).into(),
                false => product * f64::INFINITY,
            };
            let steps: f64 = products(&a.values, &b.values).into_iter().map(cut).sum();
            (self.sums[lane], self.units[lane]) = (steps * unit / GRID, unit);
        }
    }

    /// Adds another set of sums, after rounding both down to the coarser grid.
    #[inline(always)]
    fn merge(&mut self, other: &Self) {
        for lane in 0..LANES {
            let unit = larger(larger(self.units[lane], other.units[lane]), f64::power(-126));
            let scale = inverse(unit) * GRID;
            let steps = (self.sums[lane] * scale).floor() + (other.sums[lane] * scale).floor();
            (self.sums[lane], self.units[lane]) = (steps * unit / GRID, unit);
        }
    }

    /// Rounds the accumulator down to the grid, or drops it if its unit is under `negligible` of
    /// the largest. Then rounds the total down to 31 bits of fraction, and that to the nearest f32.
    #[inline(always)]
    fn add_to(&self, accumulators: &mut Lanes, negligible: f64) {
        const FINE: f64 = (1u64 << 52) as f64;
        for lane in 0..LANES {
            let addend = f32::from_bits(accumulators[lane]);
            let own = f64::from(unit(addend, f32::MIN_POSITIVE));
            let unit = larger(own, self.units[lane]);
            let is_dropped = (own < unit * negligible) & addend.is_finite();
            let addend = if is_dropped { 0.0 } else { f64::from(addend) };
            let steps = (addend * inverse(unit) * GRID).floor() * (FINE / GRID)
                + (self.sums[lane] * inverse(unit) * FINE).floor();
            let bits = (steps * unit / FINE).to_bits();
            let down = bits.wrapping_add(if (bits as i64) < 0 { UNSEEN } else { 0 }) & !UNSEEN;
            accumulators[lane] = propagate(f64::from_bits(down) as f32, []).to_bits();
        }
    }
}

/// For a run of lanes, the sum in steps of the grid, and the largest unit.
#[inline(always)]
fn moderate_run(
    a: &Terms,
    b: &Terms,
    place: Place,
    starts: [usize; 2],
) -> ([i32; RUN], [f32; RUN]) {
    let rows = [(starts[0] + place.row) % LANES, (starts[1] + place.row) % LANES];
    let columns = [starts[0] + place.first_column, starts[1] + place.first_column];
    let (mut steps, mut units) = ([0i32; RUN], [0f32; RUN]);
    for lane in 0..RUN {
        let mut unit = 0.0;
        for k in 0..8 {
            let b = run_at(&b.units[k % 4], columns[k / 4]);
            unit = larger(a.units[k % 4][rows[k / 4]] * b[lane], unit);
        }
        let exponent = larger(unit, 1.0 / (MODERATE * MODERATE)).to_bits();
        let scale = f32::from_bits(((254u32 + 24) << 23).wrapping_sub(exponent));
        for k in 0..8 {
            let b = run_at(&b.values[k % 4], columns[k / 4]);
            let product = a.values[k % 4][rows[k / 4]] * b[lane] * scale;
            // SAFETY: moderate factors are finite and under twice their units, so this is under 2^26.
            steps[lane] = steps[lane].wrapping_add(unsafe { product.to_int_unchecked() });
        }
        units[lane] = unit;
    }
    (steps, units)
}

/// Accumulates f16 or bf16, which `widen` takes from the low half of a word.
#[inline(always)]
pub fn halves(
    op: MatrixOp,
    a: Factor,
    b: Factor,
    sums: &mut [Lanes],
    least: f32,
    widen: impl Fn(u32) -> f32 + Copy,
) {
    let (a, b) = (Terms::new(a, 0, least, widen), Terms::new(b, 0, least, widen));
    let mut dots = Dots::ZERO;
    for step in 0..op.bands() / 2 {
        for (register, sums) in sums.iter_mut().enumerate() {
            dots.fill(op, &a, &b, register, step);
            dots.add_to(sums, 0.0);
        }
    }
}

/// Accumulates 8-bit floats. The products at even and at odd K are summed apart.
#[inline(always)]
pub fn bytes(op: MatrixOp, a: Factor, b: Factor, sums: &mut [Lanes], formats: [Format; 2]) {
    let (a, b) = (byte_terms(a, formats[0]), byte_terms(b, formats[1]));
    let (mut even, mut odd) = (Dots::ZERO, Dots::ZERO);
    for step in 0..op.bands() / 2 {
        for (register, sums) in sums.iter_mut().enumerate() {
            even.fill(op, &a[0], &b[0], register, step);
            odd.fill(op, &a[1], &b[1], register, step);
            even.merge(&odd);
            even.add_to(sums, 0.5 / GRID);
        }
    }
}

/// The even terms and the odd ones. Widening vectorises only where its format is a constant.
#[inline(always)]
fn byte_terms(factor: Factor, format: Format) -> [Terms; 2] {
    #[inline(always)]
    fn of(factor: Factor, shift: u32, format: Format) -> Terms {
        Terms::new(
            factor,
            shift,
            format.least_normal(),
            #[inline(always)]
            |bits| format.widen(bits),
        )
    }
    match format {
        FP8 => [of(factor, 0, FP8), of(factor, 8, FP8)],
        BF8 => [of(factor, 0, BF8), of(factor, 8, BF8)],
        OCP_FP8 => [of(factor, 0, OCP_FP8), of(factor, 8, OCP_FP8)],
        _ => [of(factor, 0, OCP_BF8), of(factor, 8, OCP_BF8)],
    }
}
