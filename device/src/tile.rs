//! One thread's share of a row, and the loads and stores that stay inside it.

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
        self.ragged && self.holds(j) && !self.is_whole(j)
    }

    /// `values`, but with zeros in the padding of vector `j`.
    #[inline(always)]
    pub fn masked(self, j: usize, values: Vector<E>) -> Vector<E> {
        if self.ragged {
            let inside = self.end.cast_signed() - self.column(j).cast_signed();
            Vector::from_array(unrolled!(at in E => if (at as i32) < inside { values[at] } else { 0.0 }))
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
            let rest = self.window.only_if(wide);
            [self.window.load(16, offset, whole, access), rest.load(16, offset + 16, whole, access)]
        };
        Pending { row: self, j, dtype, wide, packed }
    }

    /// Loads the part of vector `j` that is in the row, in elements of `SIZE` bytes.
    #[inline(always)]
    fn load_cut<const SIZE: u32>(self, j: usize) -> Packed {
        let (access, mut words) = (Access { aligned: true, reuse: self.reuse }, [0; 8]);
        unrolled!(index in E => if index < E - 1 {
            let (column, byte) = (self.tile.column(j) + index as u32, index * SIZE as usize);
            // SAFETY: an active access is to an element of the row.
            let element =
                unsafe { self.window.load(SIZE, column * SIZE, column < self.tile.end, access) };
            words[byte / 4] |= element[0] << (byte % 4 * 8);
        });
        [u32x4::from_slice(&words[..4]), u32x4::from_slice(&words[4..])]
    }

    /// Stores vector `j`, whose elements have `SIZE` bytes each.
    #[inline(always)]
    pub fn store<const SIZE: u32>(self, j: usize, packed: Packed) {
        let (whole, bytes) = (self.tile.is_whole(j), E as u32 * SIZE);
        let (offset, access) = (self.tile.column(j) * SIZE, self.vector_access());
        // SAFETY: an active access is to a whole vector of the row.
        unsafe {
            self.window.store(bytes.min(16), offset, whole, access, packed[0]);
            if bytes > 16 {
                self.window.store(16, offset + 16, whole, access, packed[1]);
            }
        }
        if self.tile.is_cut(j) {
            let (access, words) = (Access { aligned: true, ..access }, packed.map(u32x4::to_array));
            unrolled!(index in E => if index < E - 1 {
                let (column, byte) = (self.tile.column(j) + index as u32, index * SIZE as usize);
                let element = u32x4::splat(words[byte / 16][byte % 16 / 4] >> (byte % 4 * 8));
                let inside = column < self.tile.end;
                // SAFETY: an active access is to an element of the row.
                unsafe { self.window.store(SIZE, column * SIZE, inside, access, element) };
            });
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
        let packed = match (row.tile.is_cut(j), dtype) {
            (false, _) => packed,
            (true, DataType::F32) => row.load_cut::<4>(j),
            (true, _) => row.load_cut::<2>(j),
        };
        vector::unpack(packed, dtype)
    }
}
