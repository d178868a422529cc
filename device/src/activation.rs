//! The activations' formulas, for any device's arithmetic.

use core::f32::consts::LOG2_E;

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

/// See [`Activation::GeluTanh`]. `(1 + tanh u) / 2` is the logistic of `2 u`, which does not cancel.
#[inline(always)]
pub fn gelu_tanh<A: Arithmetic>(x: f32) -> f32 {
    use core::f64::consts::{FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

    const LINEAR: f64 = -SQRT_2 * FRAC_2_SQRT_PI * LOG2_E;
    gated::<A>(x, x * A::fma(x * x, (LINEAR * 0.044715) as f32, LINEAR as f32))
}

/// See [`Activation::Gelu`]. It goes by the normal distribution's tail, since `1 + erf` cancels.
#[inline(always)]
pub fn gelu<A: Arithmetic>(x: f32) -> f32 {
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
    let tail = fit * t * A::exp2(x * x * (-LOG2_E / 2.0));
    x * if x < 0.0 { tail } else { 1.0 - tail }
}
