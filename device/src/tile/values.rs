//! A row in registers, and arithmetic on it.

use core::intrinsics::fmaf32;
use core::intrinsics::simd::simd_fma;
use core::marker::PhantomData;
use core::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};
use core::simd::{f32x4, f32x8};

use super::vector::{self, Vector};
use super::{Element, Float, Shape};
use crate::arch;
use crate::format::DataType;

/// An f32 for each column of a row. `+`, `-`, `*` and `/` take two of these, or one and an f32.
#[derive(Clone, Copy)]
pub struct Values<S> {
    /// Those past the shape's are never used, and so take no registers.
    quads: [f32x4; 8],
    shape: PhantomData<S>,
}

impl<S: Shape> Values<S> {
    const QUADS: usize = S::LEN * S::VECTORS / 4;

    /// `value` in every column.
    #[inline(always)]
    pub fn splat(value: f32) -> Self {
        Self { quads: [f32x4::splat(value); 8], shape: PhantomData }
    }

    /// What changes nothing when it is added, not even the sign of a zero. If the sum becomes a `T` that is
    /// f16, LLVM must not see that, or it adds +0 instead.
    #[inline(always)]
    pub(crate) fn nothing<T: Float>() -> Self {
        Self::splat(if const { matches!(T::DTYPE, DataType::F16) } {
            arch::hidden(-0.0)
        } else {
            -0.0
        })
    }

    /// `change` of each value.
    #[inline(always)]
    pub fn map(self, change: impl Fn(f32) -> f32) -> Self {
        self.zip(self, move |value, _| change(value))
    }

    /// `combine` of the two values in each column.
    #[inline(always)]
    pub fn zip(mut self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        unrolled!(quad below Self::QUADS => {
            let (a, b) = (self.quads[quad].to_array(), other.quads[quad].to_array());
            self.quads[quad] = f32x4::from_array(unrolled!(at in 4 => combine(a[at], b[at])));
        });
        self
    }

    /// The first and the second results of `change`.
    #[inline(always)]
    pub(crate) fn unzip(self, change: impl Fn(f32) -> [f32; 2]) -> [Self; 2] {
        let mut results = [self; 2];
        unrolled!(quad below Self::QUADS => {
            let pairs = unrolled!(at in 4 => change(self.quads[quad][at]));
            unrolled!(side below 2 => results[side].quads[quad] = f32x4::from_array(unrolled!(at in 4 => pairs[at][side])));
        });
        results
    }

    /// `change` of the values in columns 0 and 1, of those in 2 and 3, and so on. A last column that
    /// has no partner gets an arbitrary one.
    #[inline(always)]
    pub fn map_pairs(mut self, change: impl Fn([f32; 2]) -> [f32; 2]) -> Self {
        unrolled!(quad below Self::QUADS => {
            let [a, b, c, d] = self.quads[quad].to_array();
            let [[a, b], [c, d]] = [change([a, b]), change([c, d])];
            self.quads[quad] = f32x4::from_array([a, b, c, d]);
        });
        self
    }

    /// Each value of a row that has a column for each pair, in both columns of its pair.
    #[inline(always)]
    pub(super) fn of_pairs(pairs: Values<S::Pairs>) -> Self {
        let mut values = Self::splat(0.0);
        unrolled!(j below S::VECTORS => values.set(j, unrolled!(at in 8 => pairs.vector(j)[at / 2])));
        values
    }

    /// `self * factor + term`, rounded once.
    #[inline(always)]
    pub fn mul_add(mut self, factor: Self, term: Self) -> Self {
        unrolled!(quad below Self::QUADS => {
            // SAFETY: the operands are vectors of floats.
            self.quads[quad] = unsafe { simd_fma(self.quads[quad], factor.quads[quad], term.quads[quad]) };
        });
        self
    }

    /// As [`Self::mul_add`], for operands that were `T`. If that is f16, gfx942's scalar instruction
    /// widens them for free, and if the result `is_stored` as it is, [narrows](arch::fma_for_f16) that.
    #[inline(always)]
    pub(crate) fn mul_add_of<T: Float>(
        mut self,
        factor: Self,
        term: Self,
        is_stored: bool,
    ) -> Self {
        if const { !matches!(T::DTYPE, DataType::F16) } {
            return self.mul_add(factor, term);
        }
        unrolled!(j below S::VECTORS => {
            let (a, b, c) = (self.vector(j), factor.vector(j), term.vector(j));
            self.set(j, if is_stored {
                unrolled!(at in 8 => arch::fma_for_f16(a[at], b[at], c[at]))
            } else {
                // In the same order, LLVM would hoist the first out of both arms, and not fuse it.
                let backwards = unrolled!(at in 8 => fmaf32(a[7 - at], b[7 - at], c[7 - at]));
                unrolled!(at in 8 => backwards[7 - at])
            });
        });
        self
    }

    /// Whole vectors take fewer registers than quads would.
    #[inline(always)]
    fn times(mut self, factor: f32) -> Self {
        unrolled!(j below S::VECTORS => self.set(j, vector::times::<S>(self.vector(j), factor)));
        self
    }

    /// The values as they would be read back from a tensor of `T`.
    #[inline(always)]
    pub fn rounded<T: Float>(self) -> Self {
        self.fenced::<T>().rounded_with::<T>(true)
    }

    /// The values, which every shape now [rounds to f32](arch::pack_f16) before it narrows them to `T`.
    #[inline(always)]
    pub(crate) fn fenced<T: Element>(self) -> Self {
        if const { matches!(T::DTYPE, DataType::F16) } { self.map(arch::fenced) } else { self }
    }

    /// See [`arch::pack_bf16`] for `any_nan`.
    #[inline(always)]
    pub(crate) fn rounded_with<T: Float>(mut self, any_nan: bool) -> Self {
        unrolled!(j below S::VECTORS => {
            self.set(j, vector::unpack(vector::pack(self.vector(j), T::DTYPE, any_nan), T::DTYPE));
        });
        self
    }

    /// The values, [computed](arch::computed) by this point.
    #[inline(always)]
    pub(crate) fn computed(self) -> Self {
        self.map(arch::computed)
    }

    /// The same, for a shape whose threads hold the same columns.
    #[inline(always)]
    pub(super) fn reshaped<T>(self) -> Values<T> {
        Values { quads: self.quads, shape: PhantomData }
    }

    /// Those of each thread's vector `j`.
    #[inline(always)]
    pub(super) fn part(self, j: usize) -> Values<S::Part> {
        Values::of(self.vector(j))
    }

    /// Those of a shape that has one `vector`.
    #[inline(always)]
    pub(super) fn of(vector: Vector) -> Self {
        let mut values = Self::splat(0.0);
        values.set(0, vector);
        values
    }

    #[inline(always)]
    pub(super) fn set_part(&mut self, j: usize, part: Values<S::Part>) {
        self.set(j, part.vector(0));
    }

    #[inline(always)]
    pub(super) fn vector(self, j: usize) -> Vector {
        if S::LEN == 4 {
            return self.quads[j].resize(0.0).to_array();
        }
        let [[a, b, c, d], [e, f, g, h]] =
            [self.quads[2 * j].to_array(), self.quads[2 * j + 1].to_array()];
        [a, b, c, d, e, f, g, h]
    }

    #[inline(always)]
    pub(super) fn set(&mut self, j: usize, vector: Vector) {
        let vector = f32x8::from_array(vector);
        self.quads[j * S::LEN / 4] = vector.extract::<0, 4>();
        if S::LEN == 8 {
            self.quads[2 * j + 1] = vector.extract::<4, 4>();
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $assign_trait:ident $assign:ident |$a:ident, $b:ident| $scalar:expr;)*) => {$(
        impl<S: Shape> $trait for Values<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, other: Self) -> Self {
                unrolled!(quad below Self::QUADS => self.quads[quad].$assign(other.quads[quad]));
                self
            }
        }

        impl<S: Shape> $trait<f32> for Values<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $b: f32) -> Self {
                let $a = self;
                $scalar
            }
        }

        impl<S: Shape> $trait<Values<S>> for f32 {
            type Output = Values<S>;

            #[inline(always)]
            fn $method(self, values: Values<S>) -> Values<S> {
                Values::splat(self).$method(values)
            }
        }

        impl<S: Shape, T> $assign_trait<T> for Values<S>
        where
            Self: $trait<T, Output = Self>,
        {
            #[inline(always)]
            fn $assign(&mut self, other: T) {
                *self = (*self).$method(other);
            }
        }
    )*};
}

operators! {
    Add add AddAssign add_assign |a, b| a + Self::splat(b);
    Sub sub SubAssign sub_assign |a, b| a.add(arch::negated(b));
    Mul mul MulAssign mul_assign |a, b| a.times(b);
    Div div DivAssign div_assign |a, b| a / Self::splat(b);
}

impl<S: Shape> Neg for Values<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.map(f32::neg)
    }
}
