//! What becomes of a product's sums on their way to the result.

use super::place::Place;
use crate::arch::{self, TARGET};
use crate::format::DataType;
use crate::matrix::{Floats, Terms, Tiling};
use crate::target::Target;
use crate::tile::entry::given_as;

/// A float for each row of the result, and what stands in if there are none.
#[derive(Clone, Copy)]
pub(crate) struct RowTerms(Terms, f32);

/// The same for each column of each group.
#[derive(Clone, Copy)]
pub(crate) struct ColumnTerms(Terms, f32);

/// What is added to the result last of all. It may be missing.
#[derive(Clone, Copy)]
pub(crate) struct Addend(Floats);

/// The result.
#[derive(Clone, Copy)]
pub(crate) struct Output(Floats);

given_as! {
    [] RowTerms as Terms: |terms, _| Self(terms, 0.0);
    [] ColumnTerms as Terms: |terms, _| Self(terms, 0.0);
    [] Addend as Floats: |floats, _| Self(floats);
    [] Output as Floats: |floats, _| Self(floats);
}

/// A formula for each element of the result. Every way of storing sums takes one.
pub(crate) trait Epilogue: Copy {
    /// Its tensors. A row's term is NaN where [its group has a bad end](super::place).
    fn terms(self) -> (RowTerms, [ColumnTerms; 2], Addend);

    /// The element, less its addend. It is `sum` if all the terms are missing.
    fn finish(sum: f32, row: f32, column: [f32; 2]) -> f32;

    /// Whether a row's term, or a column's first, rules out [`Self::quickly`].
    fn is_extreme(_term: f32) -> bool {
        false
    }

    /// The same bits as [`Self::finish`], where no term is extreme.
    fn quickly(sum: f32, row: f32, column: [f32; 2]) -> f32 {
        Self::finish(sum, row, column)
    }
}

#[inline(always)]
pub(crate) fn element_bytes(dtype: u32) -> u32 {
    if dtype == DataType::F32 as u32 { 4 } else { 2 }
}

/// The value of the low `bits`, which are f16 or bf16.
#[inline(always)]
pub(crate) fn widened(bits: u32, dtype: u32) -> f32 {
    let (as_f16, as_bf16) = (f16::from_bits(bits as u16) as f32, f32::from_bits(bits << 16));
    if dtype == DataType::F16 as u32 { as_f16 } else { as_bf16 }
}

const NO_TERMS: Terms = Terms { start: core::ptr::null_mut(), dtype: 0, varies: 0 };

impl RowTerms {
    pub(crate) const MISSING: Self = Self(NO_TERMS, 0.0);

    /// These, which read as `missing` if there are none.
    #[inline(always)]
    pub(crate) fn or(self, missing: f32) -> Self {
        Self(self.0, missing)
    }

    /// Those for the tile at `place`.
    #[inline(always)]
    pub(crate) fn of(self, tiling: Tiling, place: Place) -> Line {
        let start = if place.has_product(tiling) { self.0.start } else { core::ptr::null_mut() };
        Line(Terms { start, ..self.0 }, if place.is_spoilt() { f32::NAN } else { self.1 })
    }

    #[inline(always)]
    pub(crate) fn is_missing(self) -> bool {
        self.0.start.is_null()
    }
}

impl ColumnTerms {
    pub(crate) const MISSING: Self = Self(NO_TERMS, 0.0);

    /// These, which read as `missing` if there are none.
    #[inline(always)]
    pub(crate) fn or(self, missing: f32) -> Self {
        Self(self.0, missing)
    }

    /// Those for the tile at `place`.
    #[inline(always)]
    pub(crate) fn of(self, tiling: Tiling, place: Place) -> Line {
        let Self(terms @ Terms { start, dtype, varies }, missing) = self;
        let stride = u64::from(tiling.columns * varies) * u64::from(element_bytes(dtype));
        let start = if place.has_product(tiling) { start } else { core::ptr::null_mut() };
        Line(Terms { start: place.part_of(start, stride), ..terms }, missing)
    }

    #[inline(always)]
    pub(crate) fn is_missing(self) -> bool {
        self.0.start.is_null()
    }
}

impl Addend {
    #[inline(always)]
    pub(crate) fn floats(self) -> Floats {
        self.0
    }

    /// A `row` of one that is not missing, from a `column` on.
    #[inline(always)]
    pub(crate) fn line(self, [row, column]: [u32; 2]) -> Line {
        let Floats { start, stride, dtype } = self.0;
        let offset = u64::from(row) * stride + u64::from(column) * u64::from(element_bytes(dtype));
        Line(Terms { start: start.wrapping_add(offset as usize), dtype, varies: 1 }, -0.0)
    }
}

impl Output {
    /// Where the grid has a row for each part of K, each has a result of its own, one below another.
    #[inline(always)]
    pub(super) fn of_own_part(self, tiling: Tiling) -> Self {
        if TARGET == Target::Sm90 {
            return self;
        }
        let skipped = u64::from(arch::workgroup()[1] * tiling.rows) * self.0.stride;
        Self(Floats { start: self.0.start.wrapping_add(skipped as usize), ..self.0 })
    }

    /// What an earlier launch left there.
    #[inline(always)]
    pub(super) fn earlier(self) -> Addend {
        Addend(self.0)
    }

    #[inline(always)]
    pub(crate) fn floats(self) -> Floats {
        self.0
    }
}

/// Floats along one side of a tile, and what they read as if they are missing.
#[derive(Clone, Copy)]
pub(crate) struct Line(pub(crate) Terms, f32);

impl Line {
    /// # Safety
    /// The rows or columns at these `indices` exist.
    #[inline(always)]
    pub(crate) unsafe fn at<const N: usize>(self, indices: [u32; N]) -> [f32; N] {
        let Self(Terms { start, dtype, varies }, missing) = self;
        if start.is_null() {
            return [missing; N];
        }
        let indices = unrolled!(at in N => (indices[at] * varies) as usize);
        // SAFETY: as the caller promises.
        unsafe {
            if dtype == DataType::F32 as u32 {
                return unrolled!(at in N => start.cast::<f32>().add(indices[at]).read());
            }
            unrolled!(at in N => widened(start.cast::<u16>().add(indices[at]).read().into(), dtype))
        }
    }
}
