//! The three helpers of IEEE division.
//!
//! AMD's pseudocode for them cannot be right as printed: it scales operands by 2^64 in either
//! direction, but the quotient back by 2^32 and only upwards. Where it contradicts itself, these
//! follow its stated purpose, that the compiler's sequence gives the correctly rounded quotient.

use crate::isa::float::{Float, fma};

/// The power of two by which operands are scaled.
fn shift<T: Float>() -> i32 {
    if T::BIAS == 127 { 64 } else { 128 }
}

/// Scales `value`, which is one of the other two, away from the denormals. The flag says that
/// only one of the pair is scaled, so the quotient must be scaled back.
#[inline(always)]
pub fn scale<T: Float>(value: T, denominator: T, numerator: T) -> (T, bool) {
    let (up, down) = (value * T::power(shift::<T>()), value * T::power(-shift::<T>()));
    let only = |which: T, scaled: T| (if value == which { scaled } else { value }, true);
    let is_tiny = |x: T| x.abs() < T::min_positive_value();
    let huge_denominator = denominator.abs() > T::power(T::BIAS - 1);
    let tiny_quotient = is_tiny(numerator / denominator);
    if numerator == T::zero() || denominator == T::zero() {
        (T::INVALID, false)
    } else if numerator.exponent() - denominator.exponent() >= (T::BIAS + 1) / 4 * 3 {
        only(denominator, up)
    } else if is_tiny(denominator) {
        (up, false)
    } else if huge_denominator {
        if tiny_quotient { only(denominator, down) } else { (down, false) }
    } else if tiny_quotient {
        only(numerator, up)
    } else if numerator.exponent() <= if T::BIAS == 127 { 23 } else { 53 } {
        (up, false)
    } else {
        (value, false)
    }
}

/// `a * b + quotient`, scaled back if asked, and rounded once.
#[inline(always)]
pub fn fmas<T: Float>(a: T, b: T, quotient: T, scaled: bool) -> T {
    let sum = fma(a, b, quotient);
    let (up, down) = (T::power(shift::<T>()), T::power(-shift::<T>()));
    if !scaled {
        return sum;
    }
    if quotient.exponent() > T::BIAS {
        return sum * up;
    }
    // If the sum lies midway between two denormals, its own rounding error breaks the tie.
    let half_step = T::power(shift::<T>() - T::BIAS - T::FRACTION_BITS);
    let error = a.mul_add(b, quotient - sum);
    let tie = (sum * down * up - sum).abs() == half_step && error != T::zero();
    down * if tie { sum.step(error.is_sign_negative() == sum.is_sign_negative()) } else { sum }
}

/// Gives the quotient its sign, and handles the special cases.
#[inline(always)]
pub fn fixup<T: Float>(quotient: T, denominator: T, numerator: T) -> T {
    let (zero, infinity) = (T::zero(), T::infinity());
    let (top, bottom) = (numerator.abs(), denominator.abs());
    let underflows = top.exponent() - bottom.exponent() < -T::BIAS - T::FRACTION_BITS;
    let magnitude = if numerator.is_nan() {
        return numerator.quiet();
    } else if denominator.is_nan() {
        return denominator.quiet();
    } else if top == bottom && (top == zero || top == infinity) {
        return T::INVALID;
    } else if bottom == zero || top == infinity {
        infinity
    } else if bottom == infinity || top == zero || underflows {
        zero
    } else if quotient.is_finite() {
        quotient.abs()
    } else {
        infinity
    };
    if numerator.is_sign_negative() == denominator.is_sign_negative() {
        magnitude
    } else {
        -magnitude
    }
}
