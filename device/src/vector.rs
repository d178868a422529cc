//! The elements of one 16-byte access, as floats in registers, and their stored forms.

use core::intrinsics::{fmaf32, simd};
use core::simd::{Simd, f32x2, u32x4};

use crate::arch;
use crate::format::DataType;

/// `E` neighbouring elements: 8 of a 16-bit type, or 4 of f32.
pub type Vector<const E: usize> = Simd<f32, E>;

/// A vector as it is stored. Only 8 elements of f32 reach into the second half.
pub type Packed = [u32x4; 2];

/// The values of a vector stored as `dtype`, which is f16, bf16 or f32.
#[inline(always)]
pub fn unpack<const E: usize>(packed: Packed, dtype: DataType) -> Vector<E> {
    let words = [packed[0].to_array(), packed[1].to_array()];
    Vector::from_array(unrolled!(index in E => {
        let (pair, high) = (words[0][index / 2], index % 2 == 1);
        match dtype {
            DataType::F16 => f16::from_bits(if high { pair >> 16 } else { pair } as u16) as f32,
            DataType::Bf16 => f32::from_bits(if high { pair & 0xffff_0000 } else { pair << 16 }),
            _ => f32::from_bits(words[index / 4][index % 4]),
        }
    }))
}

/// Rounds a vector to `dtype`, which is f16, bf16 or f32. See [`arch::pack_bf16`] for `any_nan`.
#[inline(always)]
pub fn pack<const E: usize>(values: Vector<E>, dtype: DataType, any_nan: bool) -> Packed {
    let values = values.resize::<8>(0.0).to_array();
    let pairs = unrolled!(index in 4 => [values[2 * index], values[2 * index + 1]]);
    let [low, high] = match dtype {
        DataType::F16 => [unrolled!(index in 4 => arch::pack_f16(pairs[index])), [0; 4]],
        DataType::Bf16 => [unrolled!(index in 4 => arch::pack_bf16(pairs[index], any_nan)), [0; 4]],
        _ => unrolled!(half in 2 => unrolled!(index in 4 => values[4 * half + index].to_bits())),
    };
    [u32x4::from_array(low), u32x4::from_array(high)]
}

/// Packs a vector to one byte an element, where `encode` makes a word of four.
#[inline(always)]
pub fn pack_bytes<const E: usize>(values: Vector<E>, encode: impl Fn([f32; 4]) -> u32) -> Packed {
    let [a, b, c, d, e, f, g, h] = values.resize(0.0).to_array();
    let high = if E == 8 { encode([e, f, g, h]) } else { 0 };
    [u32x4::from_array([encode([a, b, c, d]), high, 0, 0]), u32x4::splat(0)]
}

/// `values`, [computed](arch::computed) by this point.
#[inline(always)]
pub fn computed<const E: usize>(values: Vector<E>) -> Vector<E> {
    Vector::from_array(unrolled!(index in E => arch::computed(values[index])))
}

/// `a * b + c`, rounded once.
#[inline(always)]
pub fn fma<const E: usize>(a: Vector<E>, b: Vector<E>, c: Vector<E>) -> Vector<E> {
    // SAFETY: the operands are vectors of floats.
    unsafe { simd::simd_fma(a, b, c) }
}

/// As [`fma`], but element by element. gfx942 then takes f16 operands and results as they are
/// stored, which saves more than packed arithmetic does.
#[inline(always)]
pub fn mixed_fma<const E: usize>(a: Vector<E>, b: Vector<E>, c: Vector<E>) -> Vector<E> {
    Vector::from_array(unrolled!(index in E => fmaf32(a[index], b[index], c[index])))
}

/// A sum and a sum of squares, kept two at a time as gfx942's packed instructions take them.
/// Vectors of zeros at the end change nothing, so all tile sizes give the same bits.
#[derive(Clone, Copy)]
pub struct Powers {
    sum: f32x2,
    squares: f32x2,
}

impl Powers {
    /// Of no elements. Adding -0 is free.
    pub const NONE: Self = Self { sum: f32x2::splat(-0.0), squares: f32x2::splat(-0.0) };

    /// Of all the elements of `vectors`.
    #[inline(always)]
    pub fn of<const E: usize, const V: usize>(vectors: &[Vector<E>; V]) -> Self {
        let mut powers = Self::NONE;
        unrolled!(j in V => powers = powers.with(vectors[j]));
        powers
    }

    /// With the elements of `vector` too.
    #[inline(always)]
    pub fn with<const E: usize>(mut self, vector: Vector<E>) -> Self {
        let values = vector.resize::<8>(0.0).to_array();
        unrolled!(index in 4 => if 2 * index < E {
            let pair = f32x2::from_array([values[2 * index], values[2 * index + 1]]);
            self = Self { sum: self.sum + pair, squares: fma(pair, pair, self.squares) };
        });
        self
    }

    /// The sum.
    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.sum[0] + self.sum[1]
    }

    /// The sum of squares.
    #[inline(always)]
    pub fn squares(self) -> f32 {
        self.squares[0] + self.squares[1]
    }
}

/// The bits of the largest magnitude. As integers, infinity and then NaN come last.
#[inline(always)]
pub fn max_magnitude<const E: usize>(vector: Vector<E>) -> u32 {
    let mut max = 0;
    unrolled!(index in E => max = vector[index].abs().to_bits().max(max));
    max
}
