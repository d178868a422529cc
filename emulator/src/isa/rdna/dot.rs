//! How RDNA's dot products and WMMA add. AMD's guides do not say. These are the rules that AMD's
//! simulator infers from measurements, worked in f64, which holds every intermediate exactly.

use std::ops::Mul;

use super::Generation;
use crate::isa::float::{F16, Float, flush};

/// Finer than any grid that a product other than zero asks for.
const FINEST: f64 = 1e-120;

/// An input, or the product of two.
#[derive(Clone, Copy, Default)]
pub struct Factor {
    pub value: f64,
    /// Two to its exponent, where a denormal has its format's least. Zero for a zero.
    pub unit: f64,
}

impl Factor {
    #[inline(always)]
    pub fn new(value: f32, least_normal: f32) -> Self {
        let unit = larger(leading(value.into()), least_normal.into());
        Self { value: value.into(), unit: if value == 0.0 { 0.0 } else { unit } }
    }

    #[inline(always)]
    pub fn f16(value: f32) -> Self {
        Self::new(value, F16::MIN_NORMAL)
    }

    /// From the low half of `bits`.
    #[inline(always)]
    pub fn bf16(bits: u32, generation: Generation) -> Self {
        let value = f32::from_bits(bits << 16);
        let flushes = generation == Generation::Rdna3;
        Self::new(if flushes { flush(value) } else { value }, f32::MIN_POSITIVE)
    }
}

impl Mul for Factor {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self { value: self.value * other.value, unit: self.unit * other.unit }
    }
}

#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// The value's leading bit.
#[inline(always)]
fn leading(value: f64) -> f64 {
    f64::from_bits(value.to_bits() & 0x7ff << 52)
}

/// `value / grid`, for a power of two.
#[inline(always)]
fn steps(value: f64, grid: f64) -> f64 {
    value * f64::from_bits((2046u64 << 52).wrapping_sub(grid.to_bits()))
}

/// Products are cut 24 bits below the largest sum of two exponents.
#[inline(always)]
fn grid_of<const N: usize>(products: &[Factor; N]) -> f64 {
    let mut unit = leading(FINEST);
    for product in products {
        unit = larger(product.unit, unit);
    }
    unit * f64::power(-24)
}

/// Infinities and NaNs behave as in the plain sum, and a zero is positive.
#[inline(always)]
fn finish(total: f64, plain: f64) -> f32 {
    let result = if plain.abs() < f64::INFINITY { total } else { plain } as f32 + 0.0;
    if plain.is_nan() { f32::INVALID } else { result }
}

/// Each term is cut towards zero. One whose sign is not the accumulator's is then negated in ones'
/// complement, so it is one step too large, even if it is a zero. Denormal sums are flushed.
#[inline(always)]
pub fn rdna3(sum: f32, products: [Factor; 2]) -> f32 {
    let sum = f64::from(flush(sum));
    let grid = larger(grid_of(&products), leading(sum) * f64::power(-26));
    let (mut total, mut plain) = (steps(sum, grid).trunc(), sum);
    for Factor { value, .. } in products {
        let is_opposed = value.is_sign_negative() != sum.is_sign_negative();
        total += steps(value, grid).trunc() + if is_opposed { 1f64.copysign(value) } else { 0.0 };
        plain += value;
    }
    // Anything less rounds to 24 bits below the least normal.
    let least = f64::power(-126) - f64::power(-151);
    finish(if (total * grid).abs() < least { 0.0 } else { total * grid }, plain)
}

/// Each group of products is rounded down on its own grid and added. Then the groups and the
/// accumulator are rounded down on the coarsest grid, unless it leaves nothing of the accumulator.
#[inline(always)]
pub fn rdna4<const N: usize, const GROUPS: usize>(sum: f32, groups: [[Factor; N]; GROUPS]) -> f32 {
    let (sum, least) = (f64::from(sum), f64::power(-126));
    let mut grid = larger(leading(sum), least) * f64::power(-26);
    let (mut parts, mut plain) = ([0.0; GROUPS], sum);
    for (part, products) in parts.iter_mut().zip(&groups) {
        let own = grid_of(products);
        for product in products {
            *part += steps(product.value, own).floor();
            plain += product.value;
        }
        (*part, grid) = (*part * own, larger(own, grid));
    }
    let is_dropped = (sum.abs() < grid) & (grid > least);
    let mut total = if is_dropped { 0.0 } else { steps(sum, grid).floor() };
    for part in parts {
        total += steps(part, grid).floor();
    }
    finish(total * grid, plain)
}
