//! Plain arrays, which the compiler vectorises with the target's baseline: NEON on AArch64.

use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use half::{bf16, f16};

use super::{Kernel, LANES, Vector, arithmetic};

/// # Safety
/// As for [`Kernel::run`].
#[inline(never)]
pub(super) unsafe fn run(kernel: impl Kernel) {
    // SAFETY: the caller's.
    unsafe { kernel.run::<Portable>() }
}

#[derive(Clone, Copy)]
pub(crate) struct Portable([f32; LANES]);

arithmetic!(Portable: Add add f32::add, Sub sub f32::sub, Mul mul f32::mul);

impl Vector for Portable {
    type ForBf16 = Self;

    #[inline]
    fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    #[inline]
    fn from_f32(values: [f32; LANES]) -> Self {
        Self(values)
    }

    #[inline(never)]
    fn from_f16(bits: [u16; LANES]) -> Self {
        let mut values = [0.0; LANES];
        bits.reinterpret_cast::<f16>().convert_to_f32_slice(&mut values);
        Self(values)
    }

    #[inline]
    fn from_bf16(bits: [u16; LANES]) -> Self {
        Self(bits.map(|bits| f32::from_bits(u32::from(bits) << 16)))
    }

    #[inline]
    fn to_f32(self) -> [f32; LANES] {
        self.0
    }

    #[inline(never)]
    fn to_f16(self) -> [u16; LANES] {
        let mut bits = [0; LANES];
        bits.reinterpret_cast_mut::<f16>().convert_from_f32_slice(&self.0);
        bits
    }

    #[inline(never)]
    fn to_bf16(self) -> [u16; LANES] {
        self.0.map(|value| bf16::from_f32(value).to_bits())
    }

    #[inline]
    fn mul_add(mut self, factor: Self, addend: Self) -> Self {
        for lane in 0..LANES {
            self.0[lane] = self.0[lane].mul_add(factor.0[lane], addend.0[lane]);
        }
        self
    }

    #[inline]
    fn sum(mut self) -> f32 {
        for half in [16, 8, 4, 2, 1] {
            for lane in 0..half {
                self.0[lane] += self.0[lane + half];
            }
        }
        self.0[0]
    }
}
