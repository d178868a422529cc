//! The activations' formulas, for any device's arithmetic.

use core::f32::consts::LOG2_E;
use core::f64::consts;

/// The function that a gate goes through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `x / (1 + exp(-x))`, as in SwiGLU.
    #[default]
    Silu,
    /// `x (1 + erf(x / sqrt 2)) / 2`.
    Gelu,
    /// `x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2`.
    GeluTanh,
}

/// What the formulas are computed with. Each may flush subnormals.
pub trait Arithmetic {
    /// `a * b + c`, rounded once.
    fn fma(a: f32, b: f32, c: f32) -> f32;
    /// `2^x`, to 2 ulps.
    fn exp2(x: f32) -> f32;
    /// `1 / x`, to 1 ulp.
    fn recip(x: f32) -> f32;
}

/// `x / (1 + 2^power)`.
#[inline(always)]
fn gated<A: Arithmetic>(x: f32, power: f32) -> f32 {
    x * A::recip(1.0 + A::exp2(power))
}

/// See [`Activation::Silu`].
#[inline(always)]
pub fn silu<A: Arithmetic>(x: f32) -> f32 {
    gated::<A>(x, x * -LOG2_E)
}

/// The power of two for [`Activation::GeluTanh`] is `x (LINEAR + CUBIC x^2)`. `(1 + tanh u) / 2` is the
/// logistic of `2 u`, which does not cancel.
const LINEAR: f64 = -consts::SQRT_2 * consts::FRAC_2_SQRT_PI * consts::LOG2_E;
const CUBIC: f64 = LINEAR * 0.044715;

/// See [`Activation::GeluTanh`].
#[inline(always)]
pub fn gelu_tanh<A: Arithmetic>(x: f32) -> f32 {
    gated::<A>(x, x * A::fma(x * x, CUBIC as f32, LINEAR as f32))
}

/// [`gated`] and its derivative, where `rate` is `-ln 2` times that of `power`. Nothing cancels.
#[inline(always)]
fn gated_and_slope<A: Arithmetic>(x: f32, power: f32, rate: f32) -> [f32; 2] {
    let small = A::exp2(-power.abs());
    let larger = A::recip(1.0 + small);
    let smaller = small * larger;
    let factor = if power > 0.0 { smaller } else { larger };
    // Far out, `x * rate` overflows.
    [x * factor, A::fma(smaller * larger, if small == 0.0 { 0.0 } else { x * rate }, factor)]
}

/// [`silu`] and its derivative.
#[inline(always)]
pub fn silu_and_slope<A: Arithmetic>(x: f32) -> [f32; 2] {
    gated_and_slope::<A>(x, x * -LOG2_E, 1.0)
}

/// [`gelu_tanh`] and its derivative.
#[inline(always)]
pub fn gelu_tanh_and_slope<A: Arithmetic>(x: f32) -> [f32; 2] {
    let rate = A::fma(x * x, (-3.0 * CUBIC * consts::LN_2) as f32, (-LINEAR * consts::LN_2) as f32);
    gated_and_slope::<A>(x, x * A::fma(x * x, CUBIC as f32, LINEAR as f32), rate)
}

/// See [`Activation::Gelu`].
#[inline(always)]
pub fn gelu<A: Arithmetic>(x: f32) -> f32 {
    gelu_and_slope::<A>(x)[0]
}

/// [`gelu`] and its derivative. It goes by the normal distribution's tail, since `1 + erf` cancels.
#[inline(always)]
pub fn gelu_and_slope<A: Arithmetic>(x: f32) -> [f32; 2] {
    const DENSITY: f32 = (consts::FRAC_2_SQRT_PI * consts::FRAC_1_SQRT_2 / 2.0) as f32;
    // A minimax fit of the tail beyond |x|, over t exp(-x^2 / 2), in t. The highest comes first.
    const FIT: [f32; 8] = [
        0.035_328_51,
        -0.135_804_01,
        0.140_359_58,
        -0.004_524_644_5,
        0.105_402_73,
        0.109_672_21,
        0.124_903_37,
        0.124_662_35,
    ];
    let t = A::recip(A::fma(x.abs(), 0.3125, 1.0));
    let [a, b, c, d, e, f, g, h] = FIT;
    let upper = A::fma(A::fma(A::fma(a, t, b), t, c), t, d);
    let fit = A::fma(A::fma(A::fma(A::fma(upper, t, e), t, f), t, g), t, h);
    let bell = A::exp2(x * x * (-LOG2_E / 2.0));
    let tail = fit * t * bell;
    let factor = if x < 0.0 { tail } else { 1.0 - tail };
    [x * factor, A::fma(x * DENSITY, bell, factor)]
}
