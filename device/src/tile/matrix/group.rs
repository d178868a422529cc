//! A workgroup that owns a tile, and the tensors whose rows go with that.

use core::marker::PhantomData;
use core::ops::Range;

use super::own::{OwnRows, number};
use super::sums::Collective;
use super::{ByRow, Operand, Sums};
use crate::abi::{Lines, Matrices, Tiled};
use crate::arch::{self, strip};
use crate::entry::Argument;
use crate::tile::entry::{Outcome, Work, given_as};
use crate::tile::views::View;
use crate::tile::{Element, Float, PerRow, PerRowMut};

/// One matrix of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub(super) start: *mut u8,
    pub(super) stride: u32,
    pub(super) size: [u32; 2],
}

/// The start of this workgroup's part of what has these `steps` between matrices.
#[inline(always)]
fn own(start: *mut u8, steps: [u64; 2]) -> *mut u8 {
    let offset = u64::from(arch::workgroup()[1]) * steps[0] + u64::from(arch::layer()) * steps[1];
    start.wrapping_add(offset as usize)
}

impl Matrix {
    /// This workgroup's.
    #[inline(always)]
    pub(super) fn of(Matrices { first: Lines { start, stride, size }, steps }: Matrices) -> Self {
        Self { start: own(start, steps), stride: stride as u32, size }
    }

    /// What lies from a `corner` on, in a matrix of `T`. It panics unless that is at a multiple of 16 bytes.
    #[inline(always)]
    pub(super) fn from<T: Element>(self, [row, column]: [u32; 2]) -> Self {
        assert!(column.is_multiple_of(128 / T::BITS));
        let offset =
            u64::from(row) * u64::from(self.stride) + u64::from(column) * u64::from(T::BITS) / 8;
        let size = [self.size[0].saturating_sub(row), self.size[1].saturating_sub(column)];
        Self { start: self.start.wrapping_add(offset as usize), size, ..self }
    }

    /// Likewise, what lies before a corner.
    #[inline(always)]
    pub(super) fn until<T: Element>(self, [row, column]: [u32; 2]) -> Self {
        assert!(column >= self.size[1] || column.is_multiple_of(128 / T::BITS));
        Self { size: [self.size[0].min(row), self.size[1].min(column)], ..self }
    }

    /// This thread's among its first rows.
    #[inline(always)]
    pub(super) fn rows(self) -> OwnRows {
        let offsets = unrolled!(row in strip::ROWS => number(row) * self.stride);
        let exists = unrolled!(row in strip::ROWS => number(row) < self.size[0]);
        OwnRows { start: self.start, offsets, exists, width: self.size[1] }
    }
}

/// An input `[..., M, W]` with the output's rows, of which a workgroup loads its own, `C` columns at a time.
#[derive(Clone, Copy)]
pub struct Tile<T, const C: u32>(pub(super) Matrix, PhantomData<T>);

/// An output `[..., M, N]`, of which each workgroup owns a tile of `C` columns.
#[derive(Clone, Copy)]
pub struct TileMut<T, const C: u32>(Matrix, PhantomData<T>);

given_as! {
    [T: Element, const C: u32] Tile<T, C> as Matrices: |matrices, _| Self(Matrix::of(matrices), PhantomData);
    [T: Element, const C: u32] TileMut<T, C> as Matrices: |matrices, _| Self(Matrix::of(matrices), PhantomData);
}

impl<T, const C: u32> Tile<T, C> {
    /// The number of its columns, W.
    #[inline(always)]
    pub fn width(self) -> u32 {
        self.0.size[1]
    }
}

/// The workgroup that a kernel of matrices runs in. It owns a tile of `ROWS` rows, 64 or 128, of each output.
///
/// Every number that a kernel can get outside a closure is the same in all its threads, so it may branch
/// and loop on any. Closures see values that differ, and must be `Sync`, so that none gets out.
pub struct Group<const ROWS: u32> {
    pub(super) top: u32,
    /// Its tile's number along the row.
    across: u32,
    work: Tiled,
    collective: Collective,
}

impl<const ROWS: u32> Work<Group<ROWS>> for Tiled {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, _: impl Argument, body: impl Fn(&mut Group<ROWS>) -> O) {
        const { assert!(matches!(ROWS, 64 | 128), "a Group has 64 or 128 rows") };
        let (number, across) = (arch::workgroup()[0], self.size[1].div_ceil(self.width.max(1)));
        let down = arch::uniform(number / across.max(1));
        // The last rows go first, since under a causal mask they take longest.
        let top = (self.size[0].div_ceil(ROWS) - 1 - down) * ROWS;
        arch::enter();
        arch::allow_panics();
        body(&mut Group {
            top,
            across: number - down * across,
            work: self,
            collective: PhantomData,
        });
    }
}

impl<const ROWS: u32> Group<ROWS> {
    /// The rows that it owns. The last tile may have fewer than `ROWS`.
    #[inline(always)]
    pub fn rows(&self) -> Range<u32> {
        self.top..self.work.size[0].min(self.top + ROWS)
    }

    /// The columns that it owns of the first output.
    #[inline(always)]
    pub fn columns(&self) -> Range<u32> {
        let left = self.across * self.work.width;
        left..self.work.size[1].min(left + self.work.width)
    }

    /// Its matrix's index, counting the output's leading dimensions in row-major order.
    #[inline(always)]
    pub fn index(&self) -> u64 {
        let [first, step, layer_step] = self.work.numbers;
        first + u64::from(arch::workgroup()[1]) * step + u64::from(arch::layer()) * layer_step
    }

    /// Its rows of `tensor`, from `column` on. What lies past the matrix is 0.
    ///
    /// It panics unless the columns before that take a multiple of 16 bytes.
    #[inline(always)]
    pub fn load<T: Element<Value = f32>, const C: u32>(
        &self,
        tensor: Tile<T, C>,
        column: u32,
    ) -> Operand<T, C> {
        tensor.0.from::<T>([self.top, arch::uniform(column)]).rows().load()
    }

    /// Stores `sums` as its tile of `tensor`, rounded to nearest even. What lies past the matrix is dropped.
    #[inline(always)]
    pub fn store<T: Float, const C: u32>(&mut self, tensor: TileMut<T, C>, sums: Sums<C>) {
        tensor.0.from::<T>([self.top, self.across * C]).rows().store::<T, C>(sums);
    }

    /// Its rows of a tensor `[..., M]`.
    #[inline(always)]
    fn elements<T: Element>(&self, view: View<T>) -> OwnRows {
        let start = own(view.place.start, view.place.steps)
            .wrapping_add(self.top as usize * T::BYTES as usize);
        Matrix { start, stride: T::BYTES, size: [self.work.size[0] - self.top, 1] }.rows()
    }

    /// The element of each of its rows in `tensor`, which is `[..., M]`.
    #[inline(always)]
    pub fn load_once<T: Element<Value = f32>>(&self, tensor: PerRow<T>) -> ByRow {
        self.elements(tensor.0).load_first::<T>()
    }

    /// Stores the element of each of its rows in `tensor`, if it is the first workgroup that has those rows.
    #[inline(always)]
    pub fn store_once<T: Float>(&mut self, tensor: PerRowMut<T>, values: ByRow) {
        self.elements(tensor.0).only_if(self.across == 0).store_first::<T>(values);
    }
}
