//! One thread's share of a row, and the loads and stores that stay inside it.

use core::array;
use core::simd::u32x4;

use crate::arch::{Access, Reuse, Window};
use crate::format::DataType;
use crate::vector::{self, Packed, Vector};

/// Which columns a thread holds: vector `j` is the `E` columns from `first + j * step`.
/// Columns from `end` on are padding: they load as zero and are never stored.
#[derive(Clone, Copy)]
pub struct Tile<const E: usize> {
    /// The first column of vector 0.
    pub first: u32,
    /// Columns from one vector to the next.
    pub step: u32,
    /// The row's length, or 0 for a thread that has no row.
    pub end: u32,
    /// Whether the row may end before the tile does.
    pub padded: bool,
    /// Whether rows may start at any element and end inside a vector.
    pub ragged: bool,
}

impl<const E: usize> Tile<E> {
    /// The first column of vector `j`.
    #[inline(always)]
    pub fn column(self, j: usize) -> u32 {
        self.first + j as u32 * self.step
    }

    /// Whether any of vector `j` is in the row.
    #[inline(always)]
    pub fn holds(self, j: usize) -> bool {
        if self.padded { self.column(j) < self.end } else { self.end > 0 }
    }

    #[inline(always)]
    fn is_whole(self, j: usize) -> bool {
        if self.ragged { self.column(j) + E as u32 <= self.end } else { self.holds(j) }
    }

    #[inline(always)]
    fn is_cut(self, j: usize) -> bool {
        self.holds(j) && !self.is_whole(j)
    }

    /// `values`, but with zeros in the padding of vector `j`.
    #[inline(always)]
    pub fn masked(self, j: usize, values: Vector<E>) -> Vector<E> {
        if self.ragged {
            let inside = self.end.cast_signed() - self.column(j).cast_signed();
            let element = |index: usize| if (index as i32) < inside { values[index] } else { 0.0 };
            Vector::from_array(array::from_fn(element))
        } else if self.holds(j) {
            values
        } else {
            Vector::splat(0.0)
        }
    }

    /// The bits of the largest magnitude in vector `j`, padding aside.
    #[inline(always)]
    pub fn max_magnitude(self, j: usize, values: Vector<E>) -> u32 {
        let max = vector::max_magnitude(if self.ragged { self.masked(j, values) } else { values });
        if self.holds(j) { max } else { 0 }
    }
}

/// A row in memory, seen through a tile.
#[derive(Clone, Copy)]
pub struct Row<const E: usize> {
    tile: Tile<E>,
    window: Window,
    reuse: Reuse,
}

impl<const E: usize> Row<E> {
    /// # Safety
    /// Unless it is closed, `window` starts at a row of `tile.end` elements of the type that each
    /// access names, which this launch may write if it is stored to. Unless the tile is ragged, the
    /// row is whole vectors, each aligned to its size or to 16 bytes.
    #[inline(always)]
    pub unsafe fn new(tile: Tile<E>, window: Window, reuse: Reuse) -> Self {
        Self { tile, window, reuse }
    }

    #[inline(always)]
    fn vector_access(self) -> Access {
        Access { aligned: !self.tile.ragged, reuse: self.reuse }
    }

    /// Starts to load vector `j`, stored as `dtype`, or as f32 if `wide`. It neither waits nor
    /// branches, so many loads can be in flight.
    #[inline(always)]
    pub fn request(self, j: usize, dtype: DataType, wide: bool) -> Pending<E> {
        let (whole, access) = (self.tile.is_whole(j), self.vector_access());
        let offset = self.tile.column(j) * if wide { 4 } else { dtype.bits() / 8 };
        // SAFETY: an active access is to a whole vector of the row.
        let packed = unsafe {
            let rest = self.window.only_if(wide && E == 8);
            [self.window.load(16, offset, whole, access), rest.load(16, offset + 16, whole, access)]
        };
        Pending { row: self, j, dtype, wide, packed }
    }

    /// Loads the part of vector `j` that is in the row, element by element.
    #[inline(always)]
    fn load_cut(self, j: usize, dtype: DataType) -> Packed {
        let (size, mut packed) = (dtype.bits() / 8, [u32x4::splat(0); 2]);
        let access = Access { aligned: true, reuse: self.reuse };
        for index in 0..E as u32 - 1 {
            let (column, byte) = (self.tile.column(j) + index, (index * size) as usize);
            // SAFETY: an active access is to an element of the row.
            let element = unsafe { self.window.load(size, column * size, column < self.tile.end, access) };
            packed[byte / 16][byte % 16 / 4] |= element[0] << (byte % 4 * 8);
        }
        packed
    }

    /// Stores vector `j`, whose elements have `size` bytes each.
    #[inline(always)]
    pub fn store(self, j: usize, size: u32, packed: Packed) {
        let (whole, bytes) = (self.tile.is_whole(j), E as u32 * size);
        for half in 0..bytes.div_ceil(16) {
            let (offset, data) = (self.tile.column(j) * size + 16 * half, packed[half as usize]);
            // SAFETY: an active access is to a whole vector of the row.
            unsafe { self.window.store(bytes.min(16), offset, whole, self.vector_access(), data) };
        }
        if self.tile.is_cut(j) {
            let access = Access { aligned: true, reuse: self.reuse };
            for index in 0..E as u32 - 1 {
                let (column, byte) = (self.tile.column(j) + index, (index * size) as usize);
                let element = u32x4::splat(packed[byte / 16][byte % 16 / 4] >> (byte % 4 * 8));
                // SAFETY: an active access is to an element of the row.
                unsafe { self.window.store(size, column * size, column < self.tile.end, access, element) };
            }
        }
    }
}

/// A vector whose load may still be in flight.
#[derive(Clone, Copy)]
pub struct Pending<const E: usize> {
    row: Row<E>,
    j: usize,
    dtype: DataType,
    wide: bool,
    packed: Packed,
}

impl<const E: usize> Pending<E> {
    /// Waits for the vector.
    #[inline(always)]
    pub fn get(self) -> Vector<E> {
        if self.wide { self.get_as(DataType::F32) } else { self.get_as(self.dtype) }
    }

    #[inline(always)]
    fn get_as(self, dtype: DataType) -> Vector<E> {
        let Self { row, j, packed, .. } = self;
        vector::unpack(if row.tile.is_cut(j) { row.load_cut(j, dtype) } else { packed }, dtype)
    }
}
