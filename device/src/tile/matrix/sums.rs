//! A tile in registers. Each wave holds 16 of its rows, as a line of squares.

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::{Add, Div, Mul, Sub};

use super::flight::{self, Flight};
use super::{ByRow, Staged};
use crate::arch::{self, OCTETS, SQUARE, strip};
use crate::format::DataType;
use crate::matrix::Input;
use crate::tile::element::{self, Stored};
use crate::tile::shape::Form;
use crate::tile::vector::{self, Packed, Vector};
use crate::tile::{Element, Half};

/// Keeps a value out of closures, whose threads may diverge.
pub(super) type Collective = PhantomData<Cell<()>>;

/// The shape in which an octet is converted.
pub(super) type Octet = Form<8, 1, false, false>;

/// Something for each octet of each square. Those past a tile's are never used, and take no registers.
type Line<T> = [[T; OCTETS]; 4];

/// `$body` for each octet of a tile with so many `$columns`.
macro_rules! each_octet {
    ([$square:ident, $octet:ident] in $columns:expr => $body:expr) => {{
        const { assert!(matches!($columns, 64 | 128 | 192 | 256), "a tile's side is 64, 128, 192 or 256") };
        unrolled!($square below ($columns / $crate::arch::SQUARE) as usize => repeat!($octet in $crate::arch::OCTETS => $body))
    }};
}
pub(super) use each_octet;

/// New sums, with `$value` in each place. Changing old ones would make a loop copy their unused squares.
macro_rules! sums {
    ([$square:ident, $octet:ident, $at:ident] in $columns:ident => $value:expr) => {{
        let mut new = $crate::tile::Sums::<$columns>::ZERO;
        $crate::tile::matrix::sums::each_octet!([$square, $octet] in $columns => repeat!($at in 8 => new.0[$square][$octet][$at] = $value));
        new
    }};
}
pub(super) use sums;

/// The row, within the workgroup's tile, and the column of this thread's element `at` in an `octet` of a `square`,
/// given its [origin](strip::origin).
#[inline(always)]
pub(super) fn position(
    [row, column]: [u32; 2],
    [square, octet]: [usize; 2],
    at: usize,
) -> [u32; 2] {
    let [down, along] = strip::offset(at);
    let left = square as u32 * SQUARE + octet as u32 * (SQUARE / OCTETS as u32);
    [arch::thread() / arch::WAVE * 16 + row + down, column + (left + along)]
}

/// Which of a thread's rows its element `at` in an octet is in.
#[inline(always)]
pub(super) fn row_of(at: usize) -> usize {
    usize::from(strip::offset(at)[0] > 0)
}

/// An f32 for each of `N` columns of a [`Group`](super::Group)'s rows. `N` is 64, 128, 192 or 256.
///
/// `+`, `-`, `*` and `/` take another of these on their right, a [`ByRow`] or an f32.
#[derive(Clone, Copy)]
pub struct Sums<const N: u32>(pub(super) Line<Vector>, Collective);

/// `K` columns of a [`Group`](super::Group)'s rows, in registers as a tensor of `T` has them. If that is a
/// [`Half`], they can be the left side of a product.
#[derive(Clone, Copy)]
pub struct Operand<T, const K: u32>(pub(super) Line<Packed>, PhantomData<T>, Collective);

impl<T: Element<Value = f32>, const K: u32> Operand<T, K> {
    pub(super) const ZERO: Self =
        Self([[[core::simd::u32x4::splat(0); 2]; OCTETS]; 4], PhantomData, PhantomData);

    /// The same, which a matrix instruction may now read.
    #[inline(always)]
    pub(super) fn settled(self) -> Self {
        let mut new = Self::ZERO;
        each_octet!([square, octet] in K => repeat!(at in 4 => new.0[square][octet][0][at] = strip::settled(self.0[square][octet][0][at])));
        new
    }

    /// Makes sure that a loop which multiplies it, and is here or has just ended, leaves it as it is.
    #[inline(always)]
    pub(crate) fn keep(self) {
        #[cfg(processor = "sm_90")]
        each_octet!([square, octet] in K => arch::matrix::keep(self.0[square][octet][0]));
    }

    /// Its values as f32.
    #[inline(always)]
    pub fn widen(self) -> Sums<K> {
        let mut sums = Sums::ZERO;
        each_octet!([square, octet] in K => sums.0[square][octet] = element::unpack::<T, Octet>(self.0[square][octet]));
        sums
    }
}

/// What matrix instructions call `T`.
pub(super) const fn input<T: Stored>() -> Input {
    if matches!(T::DTYPE, DataType::F16) { Input::F16 } else { Input::Bf16 }
}

impl<const N: u32> Sums<N> {
    /// 0 everywhere.
    pub const ZERO: Self = Self::splat(0.0);

    /// `value` everywhere.
    #[inline(always)]
    pub const fn splat(value: f32) -> Self {
        Self([[[value; 8]; OCTETS]; 4], PhantomData)
    }

    /// These plus the matrix product of `a` and `b`.
    #[inline(always)]
    pub fn mma<T: Half, const K: u32>(self, a: Operand<T, K>, b: Staged<'_, T, K, N>) -> Self {
        a.keep();
        let (flight, a) = (Flight::<N, false>::of(self), a.settled());
        flight::open();
        // SAFETY: the stream has published `b`, and keeps it while it lives. No closure can hold it, so the whole
        // workgroup is here.
        unsafe { flight.add(a, b) }.land(0)
    }

    /// `change` of each value.
    #[inline(always)]
    pub fn map(self, change: impl Fn(f32) -> f32 + Sync) -> Self {
        self.zip(self, move |value, _| change(value))
    }

    /// `change([row, column], value)` of each, which counts from the tile's corner.
    #[inline(always)]
    pub fn map_at(self, change: impl Fn([u32; 2], f32) -> f32 + Sync) -> Self {
        let origin = strip::origin().map(strip::anchored);
        sums!([square, octet, at] in N => change(position(origin, [square, octet], at), self.0[square][octet][at]))
    }

    /// `combine` of the two values in each place. A [`ByRow`] or an f32 is spread out first.
    #[inline(always)]
    pub fn zip(self, other: impl Into<Self>, combine: impl Fn(f32, f32) -> f32 + Sync) -> Self {
        let other = other.into();
        sums!([square, octet, at] in N => combine(self.0[square][octet][at], other.0[square][octet][at]))
    }

    /// `self * factor + term`, rounded once.
    #[inline(always)]
    pub fn mul_add(self, factor: impl Into<Self>, term: impl Into<Self>) -> Self {
        let (factor, term) = (factor.into(), term.into());
        sums!([square, octet, at] in N => {
            core::intrinsics::fmaf32(self.0[square][octet][at], factor.0[square][octet][at], term.0[square][octet][at])
        })
    }

    /// The values rounded to `T`, as the left side of another product.
    #[inline(always)]
    pub fn narrow<T: Half>(self) -> Operand<T, N> {
        let mut operand = Operand::<T, N>::ZERO;
        each_octet!([square, octet] in N => operand.0[square][octet] = packed::<T>(self.0[square][octet]));
        operand
    }

    /// The sum of each row, in an order that depends on `N` and the target alone.
    #[inline(always)]
    pub fn row_sum(self) -> ByRow {
        self.own_reduce(f32::add).across_threads(f32::add)
    }

    /// The largest of each row, or NaN if it has one.
    #[inline(always)]
    pub fn row_max(self) -> ByRow {
        self.own_reduce(arch::maximum).across_threads(arch::maximum)
    }

    /// Merges this thread's part of each row, so that the row's threads differ.
    #[inline(always)]
    pub(crate) fn own_reduce(self, merge: impl Fn(f32, f32) -> f32 + Copy) -> ByRow {
        // Two chains for each row halve the wait.
        let mut own = [[0.0; 2]; strip::ROWS];
        each_octet!([square, octet] in N => repeat!(at in 8 => {
            let (old, value) = (own[row_of(at)][at % 2], self.0[square][octet][at]);
            let is_first = square == 0 && octet == 0 && at < 2 * strip::ROWS;
            own[row_of(at)][at % 2] = if is_first { value } else { merge(old, value) };
        }));
        ByRow(unrolled!(row in strip::ROWS => merge(own[row][0], own[row][1])))
    }
}

/// An octet as a tensor of `T` has it.
#[inline(always)]
pub(super) fn packed<T: Element>(values: Vector) -> Packed {
    let is_f16 = const { matches!(T::DTYPE, DataType::F16) };
    vector::pack(
        if is_f16 { vector::map::<Octet>(values, arch::fenced) } else { values },
        T::DTYPE,
        true,
    )
}

impl<const N: u32> From<ByRow> for Sums<N> {
    #[inline(always)]
    fn from(ByRow(values): ByRow) -> Self {
        Self([[unrolled!(at in 8 => values[row_of(at)]); OCTETS]; 4], PhantomData)
    }
}

impl<const N: u32> From<f32> for Sums<N> {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Self::splat(value)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident)*) => {$(
        impl<const N: u32, T: Into<Self>> $trait<T> for Sums<N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                self.zip(other, f32::$method)
            }
        }
    )*};
}
operators!(Add add Sub sub Mul mul Div div);
