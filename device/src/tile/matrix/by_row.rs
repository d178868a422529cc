//! A number for each row of a tile.

use core::ops::{Add, Div, Mul, Sub};

use crate::arch::{self, strip};

/// An f32 for each row of a [`Group`](super::Group)'s tile, or whatever is made of those. `+`, `-`, `*` and `/` take two of these, or one
/// and an f32. As the right side of one of those, it spreads along the rows of [`Sums`](super::Sums).
#[derive(Clone, Copy)]
pub struct ByRow<T = f32>(pub(in crate::tile) [T; strip::ROWS]);

impl<T: Copy> ByRow<T> {
    /// `value` in every row.
    #[inline(always)]
    pub const fn splat(value: T) -> Self {
        Self([value; strip::ROWS])
    }

    /// `change` of each value.
    #[inline(always)]
    pub fn map<U: Copy>(self, change: impl Fn(T) -> U + Sync) -> ByRow<U> {
        self.zip(self, move |value, _| change(value))
    }

    /// `combine` of the two values in each row.
    #[inline(always)]
    pub fn zip<U: Copy, V: Copy>(
        self,
        other: ByRow<U>,
        combine: impl Fn(T, U) -> V + Sync,
    ) -> ByRow<V> {
        ByRow(unrolled!(row in strip::ROWS => combine(self.0[row], other.0[row])))
    }
}

impl ByRow {
    /// Merges what each of a row's threads has [of its own](super::Sums::own_reduce).
    #[inline(always)]
    pub(crate) fn across_threads(self, merge: impl Fn(f32, f32) -> f32 + Copy) -> Self {
        Self(unrolled!(row in strip::ROWS => strip::along_row(self.0[row], merge)))
    }

    /// The larger in each row, or NaN if either is.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        self.zip(other, arch::maximum)
    }
}

impl From<f32> for ByRow {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Self::splat(value)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident)*) => {$(
        impl<T: Into<ByRow>> $trait<T> for ByRow {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                self.zip(other.into(), f32::$method)
            }
        }

        impl $trait<ByRow> for f32 {
            type Output = ByRow;

            #[inline(always)]
            fn $method(self, values: ByRow) -> ByRow {
                ByRow::splat(self).$method(values)
            }
        }
    )*};
}
operators!(Add add Sub sub Mul mul Div div);
