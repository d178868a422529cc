//! The types that tensors hold.

use super::vector::{self, NATIVE_IS_FNUZ, Packed, Vector};
use super::{F4E2M1, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, Shape, bf16, f16};
use crate::format::{Codec, DataType};
use core::simd::u32x4;

/// A type that a kernel can read.
pub trait Element: Copy + Stored {
    /// What it is in registers: itself for `i32` and `i64`, and `f32` for all others.
    type Value: Word;
}

/// A type that a kernel can store for each row: a [`Float`], `i32` or `i64`.
pub trait Scalar: Element {}

/// `f32`, `f16` or `bf16`.
pub trait Float: Scalar<Value = f32> {}

/// A type that rows are quantised to: `i8`, one of the four forms of fp8, or fp4.
pub trait Code: Element<Value = f32> {}

/// `f16` or `bf16`, which matrix instructions multiply.
pub trait Half: Float + Factor {}

/// A type that a product can read: a [`Half`], or a [`Code`] that is decoded to one.
pub trait Factor: Element<Value = f32> {}

/// A power of two from 2^-127 to 2^127, or NaN: the scale of an MX block.
#[derive(Clone, Copy)]
pub struct E8M0;

/// A type that the scales of groups can have: a [`Float`] or [`E8M0`].
pub trait Scale: Element<Value = f32> {}

/// How an [`Element`] lies in memory. Other crates cannot name this, so they add no type.
pub trait Stored {
    const DTYPE: DataType;
    const BITS: u32 = Self::DTYPE.bits();
    /// 0 for fp4, which only rows can hold.
    const BYTES: u32 = Self::BITS / 8;
}

/// A value that fills one register, or two.
pub trait Word: Copy {
    fn from_words(words: [u32; 2]) -> Self;
    fn to_words(self) -> [u32; 2];
}

macro_rules! words {
    ($($type:ty: |$words:pat_param| $from:expr, |$value:ident| $to:expr;)*) => {$(
        impl Word for $type {
            #[inline(always)]
            fn from_words($words: [u32; 2]) -> Self {
                $from
            }

            #[inline(always)]
            fn to_words(self) -> [u32; 2] {
                let $value = self;
                $to
            }
        }
    )*};
}

words! {
    f32: |[low, _]| Self::from_bits(low), |value| [value.to_bits(), 0];
    i32: |[low, _]| low.cast_signed(), |value| [value.cast_unsigned(), 0];
    i64: |[low, high]| Self::from(low) | Self::from(high) << 32, |value| [value as u32, (value >> 32) as u32];
}

/// The [`Element`] that a [`DataType`] names.
pub(crate) type Of<const DTYPE: DataType> = <Named<DTYPE> as Typed>::Element;

/// See [`Of`].
pub struct Named<const DTYPE: DataType>;

/// See [`Named`].
pub trait Typed {
    type Element: Element;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident as $value:ty, $($class:ident)*;)*) => {$(
        impl Stored for $type {
            const DTYPE: DataType = DataType::$dtype;
        }
        impl Element for $type {
            type Value = $value;
        }
        impl Typed for Named<{ DataType::$dtype }> {
            type Element = $type;
        }
        $(impl $class for $type {})*
    )*};
}

elements! {
    f32: F32 as f32, Scalar Float Scale;
    f16: F16 as f32, Scalar Float Scale Half Factor;
    bf16: Bf16 as f32, Scalar Float Scale Half Factor;
    i32: S32 as i32, Scalar;
    i64: S64 as i64, Scalar;
    i8: S8 as f32, Code Factor;
    F8E4M3: F8E4M3 as f32, Code Factor;
    F8E5M2: F8E5M2 as f32, Code Factor;
    F8E4M3Fnuz: F8E4M3Fnuz as f32, Code Factor;
    F8E5M2Fnuz: F8E5M2Fnuz as f32, Code Factor;
    F4E2M1: F4E2M1 as f32, Code Factor;
    E8M0: E8M0 as f32, Scale;
}

/// The values of a vector of `T`. Those of integers wider than a byte are their words.
#[inline(always)]
pub(super) fn unpack<T: Element, S: Shape>(packed: Packed) -> Vector {
    if const { T::BYTES > 1 } {
        return vector::unpack(packed, T::DTYPE);
    }
    if const { T::BITS == 4 } {
        return unpack_fp4::<S>(packed[0]);
    }
    let codec = const { Codec::of(T::DTYPE) };
    if const { T::DTYPE.small_float().is_some() } && codec.format().is_fnuz() == NATIVE_IS_FNUZ {
        return vector::unpack_fp8::<S>(packed[0], codec.format());
    }
    unrolled!(at in 8 => codec.decode(packed[0][at / 4] >> (at % 4 * 8) & 0xff))
}

/// At the bottom of an f32's exponent, a code is worth 2^-126 of its value, subnormals included.
#[inline(always)]
fn unpack_fp4<S: Shape>(codes: u32x4) -> Vector {
    let tiny = unrolled!(at in 8 => {
        let signed = (codes[0] << (28 - 4 * at)).cast_signed() >> 6;
        f32::from_bits(signed.cast_unsigned() & 0x81c0_0000)
    });
    vector::times::<S>(tiny, 1.0 / f32::MIN_POSITIVE)
}
