//! A workgroup that owns a tile, and the tensors whose rows go with that.

use core::marker::PhantomData;
use core::ops::Range;
use core::simd::u32x4;

use super::sums::{Collective, each_octet, packed, position};
use super::{ByRow, Operand, Sums};
use crate::abi::{Lines, Matrices, Tiled};
use crate::arch::{self, Access, Reuse, Window, strip};
use crate::entry::Argument;
use crate::tile::entry::{Outcome, Work, given_as};
use crate::tile::views::{View, load_element, store_element};
use crate::tile::{Element, Float, PerRow, PerRowMut};

const ALIGNED: Access = Access { aligned: true, reuse: Reuse::Again };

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

    /// For this thread's run of an octet from element `at` on: a window, an offset, and whether it is inside.
    #[inline(always)]
    fn run<T: Element>(self, octet: [usize; 2], at: usize) -> (Window, u32, bool) {
        let ([row, column], [top, left]) = (
            position(strip::origin(), octet, at),
            position(strip::origin(), [0; 2], at % 4 / 2 * 2 * (strip::ROWS - 1)),
        );
        let window = Window::new(self.start, top * self.stride + left * T::BITS / 8);
        (window, (column - left) * T::BITS / 8, row < self.size[0] && column < self.size[1])
    }

    /// The workgroup's rows of its first `K` columns.
    #[inline(always)]
    pub(super) fn load<T: Element<Value = f32>, const K: u32>(self) -> Operand<T, K> {
        let (mut operand, bytes) = (Operand::<T, K>::ZERO, strip::RUN as u32 * T::BITS / 8);
        each_octet!([square, octet] in K => {
            let mut words = [0; 8];
            repeat!(run in 8 / strip::RUN => repeat!(half in bytes.div_ceil(16) as usize => {
                let (window, offset, inside) = self.run::<T>([square, octet], run * strip::RUN);
                // SAFETY: a run that starts inside is whole and aligned.
                let data = unsafe { window.load(bytes.min(16), offset + 16 * half as u32, inside, ALIGNED) };
                let first = run * bytes as usize + 16 * half;
                repeat!(word in bytes.min(16).div_ceil(4) as usize => words[first / 4 + word] |= data[word] << (first % 4 * 8));
            }));
            operand.0[square][octet] = [u32x4::from_slice(&words[..4]), u32x4::from_slice(&words[4..])];
        });
        operand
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
        tensor.0.from::<T>([self.top, arch::uniform(column)]).load()
    }

    /// Stores `sums` as its tile of `tensor`, rounded to nearest even. What lies past the matrix is dropped.
    #[inline(always)]
    pub fn store<T: Float, const C: u32>(&mut self, tensor: TileMut<T, C>, sums: Sums<C>) {
        let (tile, bytes) =
            (tensor.0.from::<T>([self.top, self.across * C]), strip::RUN * T::BYTES as usize);
        each_octet!([square, octet] in C => {
            let words = packed::<T>(sums.0[square][octet]);
            repeat!(run in 8 / strip::RUN => repeat!(half in bytes.div_ceil(16) => {
                let (window, offset, inside) = tile.run::<T>([square, octet], run * strip::RUN);
                let first = run * bytes / 4 + 4 * half;
                let data = u32x4::from_array(unrolled!(word in 4 => words[first / 4][(first + word) % 4]));
                // SAFETY: a run that starts inside is whole and aligned, and has one thread.
                unsafe { window.store(bytes.min(16) as u32, offset + 16 * half as u32, inside, ALIGNED, data) };
            }));
        });
    }

    /// For one of this thread's rows in a tensor `[..., M]`: a window, an offset, and whether it exists.
    #[inline(always)]
    fn element<T: Element>(&self, view: View<T>, row: usize) -> (Window, u32, bool) {
        let start = own(view.place.start, view.place.steps)
            .wrapping_add(self.top as usize * T::BYTES as usize);
        let [row, _] = position(strip::origin(), [0; 2], 2 * row);
        (Window::new(start, 0), row * T::BYTES, self.top + row < self.work.size[0])
    }

    /// The element of each of its rows in `tensor`, which is `[..., M]`.
    #[inline(always)]
    pub fn load_once<T: Element<Value = f32>>(&self, tensor: PerRow<T>) -> ByRow {
        ByRow(unrolled!(row in strip::ROWS => {
            let (window, offset, exists) = self.element(tensor.0, row);
            // SAFETY: the tensor has an element for each row.
            unsafe { load_element::<T>(window, offset, exists) }
        }))
    }

    /// Stores the element of each of its rows in `tensor`, if it is the first workgroup that has those rows.
    #[inline(always)]
    pub fn store_once<T: Float>(&mut self, tensor: PerRowMut<T>, values: ByRow) {
        let is_first = self.across == 0 && strip::origin()[1] == 0;
        unrolled!(row below strip::ROWS => {
            let (window, offset, exists) = self.element(tensor.0, row);
            // SAFETY: the tensor has an element for each row, and one thread stores it.
            unsafe { store_element::<T>(window, offset, exists && is_first, values.0[row]) };
        });
    }
}
