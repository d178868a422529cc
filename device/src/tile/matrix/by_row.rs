//! A number for each row of a tile.

use core::ops::{Add, Div, Mul, Sub};

use crate::arch::{self, strip};

/// An f32 for each row of a [`Group`](super::Group)'s tile. `+`, `-`, `*` and `/` take two of these, or one
/// and an f32. As the right side of one of those, it spreads along the rows of [`Sums`](super::Sums).
#[derive(Clone, Copy)]
pub struct ByRow(pub(super) [f32; strip::ROWS]);

impl ByRow {
    /// `value` in every row.
    #[inline(always)]
    pub const fn splat(value: f32) -> Self {
        Self([value; strip::ROWS])
    }

    /// `change` of each value.
    #[inline(always)]
    pub fn map(self, change: impl Fn(f32) -> f32 + Sync) -> Self {
        self.zip(self, move |value, _| change(value))
    }

    /// `combine` of the two values in each row.
    #[inline(always)]
    pub fn zip(self, other: Self, combine: impl Fn(f32, f32) -> f32 + Sync) -> Self {
        Self(unrolled!(row in strip::ROWS => combine(self.0[row], other.0[row])))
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
