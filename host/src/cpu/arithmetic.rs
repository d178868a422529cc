//! What the activations are computed with.

use ferrotile_device::activation::Arithmetic;

/// Arithmetic that the compiler can vectorise.
pub(crate) struct Host;

impl Arithmetic for Host {
    #[inline(always)]
    fn fma(a: f32, b: f32, c: f32) -> f32 {
        a.mul_add(b, c)
    }

    #[inline(always)]
    fn exp2(x: f32) -> f32 {
        /// Adding this leaves the biased exponent of the nearest power in the low bits.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32 + 127.0;
        /// A least-squares fit of `(2^f - 1) / f` within ±1/2, highest first.
        const FIT: [f32; 6] = [
            1.546_737e-4,
            1.340_043_7e-3,
            9.618_035e-3,
            0.055_503_27,
            0.240_226_5,
            std::f32::consts::LN_2,
        ];

        let x = x.clamp(-127.0, 128.0);
        let rounded = x + ROUNDER;
        let (fraction, mut fit) = (x - (rounded - ROUNDER), FIT[0]);
        for coefficient in &FIT[1..] {
            fit = fit.mul_add(fraction, *coefficient);
        }
        fit.mul_add(fraction, 1.0) * f32::from_bits(rounded.to_bits() << 23)
    }

    #[inline(always)]
    fn recip(x: f32) -> f32 {
        1.0 / x
    }
}
