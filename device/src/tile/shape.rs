//! Which columns of a row a thread holds.

use core::marker::PhantomData;

use super::vector::{self, Vector};
use crate::arch;

/// How a row is spread over threads. A kernel is generic in it, and is compiled for several.
pub trait Shape: Copy + Constants {}

/// The constants of a [`Shape`]. Other crates cannot name this, so they add no shape.
pub trait Constants {
    /// The neighbouring elements in a vector, 4 or 8.
    const LEN: usize;
    /// The vectors that a thread holds, of 32 elements at most.
    const VECTORS: usize;
    /// Whether rows may start at any element, and end inside a vector.
    const RAGGED: bool;
    /// Whether a row may be wider than what its threads hold, and so is read in chunks.
    const STREAMS: bool;
    /// Whether a row may end before its threads' vectors do.
    const PADDED: bool;
    /// The shape of one of its vectors.
    type Part: Shape;
    /// The shape with one column for each pair, if vectors have 8.
    type Pairs: Shape;
    /// The same shape, but ragged.
    type Ragged: Shape;
}

/// The shape with these `Constants`.
#[derive(Clone, Copy)]
pub struct Form<
    const LEN: usize,
    const VECTORS: usize,
    const RAGGED: bool,
    const STREAMS: bool,
    const PADDED: bool = true,
>;

/// That of a [`Stepped`](crate::family::Stepped) instance.
pub(crate) type Shaped<const RAGGED: bool, const VECTORS: usize = 1> =
    Form<{ crate::geometry::VECTOR_LEN as usize }, VECTORS, RAGGED, false>;

impl<const E: usize, const V: usize, const R: bool, const S: bool, const P: bool> Shape
    for Form<E, V, R, S, P>
{
}

impl<const E: usize, const V: usize, const R: bool, const S: bool, const P: bool> Constants
    for Form<E, V, R, S, P>
{
    const LEN: usize = E;
    const VECTORS: usize = V;
    const RAGGED: bool = R;
    const STREAMS: bool = S;
    const PADDED: bool = P;
    type Part = Form<E, 1, R, S, P>;
    type Pairs = Form<4, V, R, S, P>;
    type Ragged = Form<E, V, true, S>;
}

/// Vector `j` of a thread is the columns from `first + j * step`. Columns from `end` on are padding:
/// they load as zero and are never stored.
#[derive(Clone, Copy)]
pub(super) struct Tile<S> {
    pub(super) first: u32,
    pub(super) step: u32,
    /// The row's length, or 0 for a thread that has no row.
    pub(super) end: u32,
    pub(super) shape: PhantomData<S>,
}

impl<S: Shape> Tile<S> {
    /// The first column of vector `j`.
    #[inline(always)]
    pub(super) fn column(self, j: usize) -> u32 {
        self.first + j as u32 * self.step
    }

    #[inline(always)]
    pub(super) fn part(self, j: usize) -> Tile<S::Part> {
        let Self { step, end, .. } = self;
        Tile { first: self.column(j), step, end, shape: PhantomData }
    }

    /// The tile of a row that has one column for each pair of these, whose number is even.
    #[inline(always)]
    pub(super) fn pairs(self) -> Tile<S::Pairs> {
        let Self { first, step, end, .. } = self;
        Tile { first: first / 2, step: step / 2, end: end / 2, shape: PhantomData }
    }

    #[inline(always)]
    pub(super) fn ragged(self) -> Tile<S::Ragged> {
        Tile { first: self.first, step: self.step, end: self.end, shape: PhantomData }
    }

    /// Whether any of vector `j` is in the row.
    #[inline(always)]
    pub(super) fn holds(self, j: usize) -> bool {
        if S::PADDED { self.column(j) < self.end } else { self.end > 0 }
    }

    #[inline(always)]
    pub(super) fn is_whole(self, j: usize) -> bool {
        if S::RAGGED { self.column(j) + S::LEN as u32 <= self.end } else { self.holds(j) }
    }

    #[inline(always)]
    pub(super) fn is_cut(self, j: usize) -> bool {
        self.holds(j) && !self.is_whole(j)
    }

    /// Whether element `index` of the vector in which the row ends is in the row.
    #[inline(always)]
    pub(super) fn precedes_cut(self, index: usize) -> bool {
        (index as u32) < self.end % S::LEN as u32
    }

    /// `values`, but if the row ends inside vector `j`, with `filler` from there on.
    #[inline(always)]
    pub(super) fn trimmed(self, j: usize, mut values: Vector, filler: f32) -> Vector {
        if S::RAGGED && self.is_cut(j) {
            unrolled!(at below S::LEN => if !self.precedes_cut(at) { values[at] = filler });
            return vector::computed::<S>(values);
        }
        values
    }

    /// The bits of the largest magnitude in vector `j`. As integers, infinity and NaN come last.
    #[inline(always)]
    pub(super) fn max_magnitude(self, j: usize, values: Vector) -> u32 {
        let (values, mut max) = (self.trimmed(j, values, 0.0), 0);
        unrolled!(at below S::LEN => max = arch::larger_magnitude(max, values[at]));
        if self.holds(j) { max } else { 0 }
    }
}
