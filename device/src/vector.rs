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

/// Folds the elements two at a time, as gfx942's packed instructions take them, and adds up the
/// two results. Vectors of zeros at the end change nothing, so all tile sizes give the same bits.
#[inline(always)]
fn fold_pairs<const E: usize, const V: usize>(
    vectors: &[Vector<E>; V],
    step: impl Fn(f32x2, f32x2) -> f32x2,
) -> f32 {
    let mut total = f32x2::splat(-0.0);
    unrolled!(j in V => unrolled!(index in E => if index % 2 == 1 {
        total = step(total, f32x2::from_array([vectors[j][index - 1], vectors[j][index]]));
    }));
    total[0] + total[1]
}

/// The sum of all the elements.
#[inline(always)]
pub fn sum<const E: usize, const V: usize>(vectors: &[Vector<E>; V]) -> f32 {
    fold_pairs(vectors, |total, pair| total + pair)
}

/// The sum of the squares of all the elements.
#[inline(always)]
pub fn sum_of_squares<const E: usize, const V: usize>(vectors: &[Vector<E>; V]) -> f32 {
    fold_pairs(vectors, |total, pair| fma(pair, pair, total))
}

/// The bits of the largest magnitude. As integers, infinity and then NaN come last.
#[inline(always)]
pub fn max_magnitude<const E: usize>(vector: Vector<E>) -> u32 {
    let mut max = 0;
    unrolled!(index in E => max = vector[index].abs().to_bits().max(max));
    max
}
