//! Elementary functions. Each states its error in units in the last place of the exact result, and
//! keeps a NaN. In an activation's, `f` is the factor that it multiplies `x` by, and a result may be
//! 0 where `f` is below 2^-125.

use core::f32::consts::{LN_2, LOG2_E, SQRT_2};
use core::intrinsics::{fmaf32, sqrtf32};

use crate::activation::{self, Arithmetic};
use crate::arch;

/// What `LN_2` lacks.
const LN_2_REST: f32 = (core::f64::consts::LN_2 - LN_2 as f64) as f32;

/// The polynomial with these coefficients, lowest first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    unrolled!(at below N - 1 => sum = fmaf32(sum, x, coefficients[N - 2 - at]));
    sum
}

/// The square root, correctly rounded.
#[inline(always)]
pub fn sqrt(x: f32) -> f32 {
    sqrtf32(x)
}

/// `e^x`, to 4 ulps. A result below 2^-126 may be 0.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let power = x * LOG2_E;
    // What rounding `power` has lost. Where that is infinite this is NaN, which `max` drops.
    let lost = fmaf32(power, -LN_2_REST, fmaf32(power, -LN_2, x));
    arch::exp2(power) * (1.0 + lost).max(0.5)
}

/// `2^x`, to 2 ulps, by one instruction. A result below 2^-126 may be 0.
#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    arch::exp2(x)
}

/// The natural logarithm, to 4 ulps.
#[inline(always)]
pub fn log(x: f32) -> f32 {
    let is_tiny = x < f32::MIN_POSITIVE;
    let bits = if is_tiny { x * 8_388_608.0 } else { x }.to_bits();
    // x is m * 2^exponent, with m between the roots of 1/2 and of 2.
    let exponent = bits.wrapping_sub((SQRT_2 / 2.0).to_bits()).cast_signed() >> 23;
    let m = f32::from_bits(bits.wrapping_sub((exponent << 23).cast_unsigned()));
    let exponent = (exponent - if is_tiny { 23 } else { 0 }) as f32;
    // With f = m - 1 and s = f / (2 + f), log m = 2 atanh s = f - s (f - 2 s^2 / 3 - 2 s^4 / 5 ...).
    let (f, s) = (m - 1.0, (m - 1.0) * arch::recip(m + 1.0));
    let series = polynomial(s * s, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let log_m = fmaf32(s, fmaf32(s * s, series, -f), f);
    let result = fmaf32(exponent, LN_2, fmaf32(exponent, LN_2_REST, log_m));
    let special = if x == 0.0 {
        f32::NEG_INFINITY
    } else if x < 0.0 {
        f32::NAN
    } else {
        x
    };
    if x > 0.0 && x < f32::INFINITY { result } else { special }
}

/// The hyperbolic tangent, to 4 ulps.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    // Lambert's continued fraction, less its first term.
    let (size, z) = (x.abs(), x * x);
    let ratio = polynomial(z, [315.0, 14.0]) * arch::recip(polynomial(z, [945.0, 420.0, 15.0]));
    let near = fmaf32(-size * z, ratio, size);
    let far = fmaf32(-2.0, arch::recip(exp(2.0 * size) + 1.0), 1.0);
    if size < 0.75 { near } else { far }.copysign(x)
}

/// The error function, to 4 ulps.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    // Least-squares fits: of erf(x) / x - 1 in x^2 up to 1, and of log2 erfc(x) in x - 1 up to 3.
    const NEAR: [f32; 7] = [
        0.128_379_17,
        -0.376_126_26,
        0.112_835_97,
        -0.026_854_329,
        0.005_189_312,
        -0.000_801_885_5,
        7.882_497_5e-5,
    ];
    const FAR: [f32; 6] =
        [-2.668_416_7, -3.807_212_6, -1.216_516_3, -0.059_199_043, 0.013_036_743, -0.001_666_134_3];
    let size = x.abs();
    let near = fmaf32(size, polynomial(x * x, NEAR), size);
    let far = 1.0 - arch::exp2(polynomial(size.min(4.0) - 1.0, FAR));
    if size >= 1.0 { far } else { near }.copysign(x)
}

/// The GPU's own approximations.
pub(crate) struct Hardware;

impl Arithmetic for Hardware {
    #[inline(always)]
    fn fma(a: f32, b: f32, c: f32) -> f32 {
        fmaf32(a, b, c)
    }

    #[inline(always)]
    fn exp2(x: f32) -> f32 {
        arch::exp2(x)
    }

    #[inline(always)]
    fn recip(x: f32) -> f32 {
        arch::recip(x)
    }
}

/// `x / (1 + exp(-x))`, to `16 - 4 ln f` ulps.
#[inline(always)]
pub fn silu(x: f32) -> f32 {
    activation::silu::<Hardware>(x)
}

/// `x (1 + erf(x / sqrt 2)) / 2`, to `16 - 4 ln f` ulps.
#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    activation::gelu::<Hardware>(x)
}

/// `x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2`, to `16 - 4 ln f` ulps.
#[inline(always)]
pub fn gelu_tanh(x: f32) -> f32 {
    activation::gelu_tanh::<Hardware>(x)
}
