//! One thread's share of a row, and the loads and stores that stay inside it.

use core::simd::u32x4;

use crate::arch::{Access, Window};
use crate::format::DataType;
use crate::vector::{self, Packed, Vector};

/// Which columns a thread holds: vector `j` is the `E` columns from `first + j * step`.
/// Columns from `end` on are padding: they load as zero and are never stored. If `RAGGED`, rows may
/// start at any element and end inside a vector.
#[derive(Clone, Copy)]
pub struct Tile<const E: usize, const RAGGED: bool> {
    /// The first column of vector 0.
    pub first: u32,
    /// Columns from one vector to the next.
    pub step: u32,
    /// The row's length, or 0 for a thread that has no row.
    pub end: u32,
    /// Whether the row may end before the tile does.
    pub padded: bool,
}

impl<const E: usize, const RAGGED: bool> Tile<E, RAGGED> {
    /// The first column of vector `j`.
    #[inline(always)]
    pub fn column(&self, j: usize) -> u32 {
        self.first + j as u32 * self.step
    }

    /// Whether any of vector `j` is in the row.
    #[inline(always)]
    pub fn holds(&self, j: usize) -> bool {
        if self.padded { self.column(j) < self.end } else { self.end > 0 }
    }

    #[inline(always)]
    fn is_whole(&self, j: usize) -> bool {
        if RAGGED { self.column(j) + E as u32 <= self.end } else { self.holds(j) }
    }

    #[inline(always)]
    fn is_cut(&self, j: usize) -> bool {
        self.holds(j) && !self.is_whole(j)
    }

    /// `values`, but if the row ends inside vector `j`, with zeros from there on.
    #[inline(always)]
    pub fn trimmed(&self, j: usize, values: Vector<E>) -> Vector<E> {
        if RAGGED && self.is_cut(j) {
            let inside = (self.end % E as u32) as usize;
            let kept = unrolled!(index in E => if index < inside { values[index] } else { 0.0 });
            return vector::computed(Vector::from_array(kept));
        }
        values
    }

    /// The bits of the largest magnitude in vector `j`, padding aside.
    #[inline(always)]
    pub fn max_magnitude(&self, j: usize, values: Vector<E>) -> u32 {
        let max = vector::max_magnitude(self.trimmed(j, values));
        if self.holds(j) { max } else { 0 }
    }
}

/// A row in memory, seen through a tile.
#[derive(Clone, Copy)]
pub struct Row<const E: usize, const RAGGED: bool> {
    tile: Tile<E, RAGGED>,
    window: Window,
    /// How its whole vectors are accessed.
    access: Access,
}

impl<const E: usize, const RAGGED: bool> Row<E, RAGGED> {
    /// # Safety
    /// Unless it is closed, `window` starts at a row of `tile.end` elements of the type that each
    /// access names, which this launch may write if it is stored to. Unless `RAGGED`, the row is
    /// whole vectors. If `access` says so, each is aligned to its size or to 16 bytes.
    #[inline(always)]
    pub unsafe fn new(tile: Tile<E, RAGGED>, window: Window, access: Access) -> Self {
        Self { tile, window, access }
    }

    /// The window from vector `j` on, and the access to one of its elements of `SIZE` bytes.
    #[inline(always)]
    fn elements<const SIZE: u32>(&self, j: usize) -> (Window, Access) {
        (self.window.advanced(self.tile.column(j) * SIZE), Access { aligned: true, ..self.access })
    }

    /// Loads the part of vector `j` that is in the row, in elements of `SIZE` bytes.
    #[inline(always)]
    fn load_cut<const SIZE: u32>(&self, j: usize) -> Packed {
        let ((window, access), mut words) = (self.elements::<SIZE>(j), [0; 8]);
        unrolled!(index in E => if index < E - 1 {
            let (byte, inside) = (index * SIZE as usize, (index as u32) < self.tile.end % E as u32);
            // SAFETY: an active access is to an element of the row.
            let element = unsafe { window.load(SIZE, byte as u32, inside, access) };
            words[byte / 4] |= element[0] << (byte % 4 * 8);
        });
        [u32x4::from_slice(&words[..4]), u32x4::from_slice(&words[4..])]
    }

    /// Stores vector `j`, whose elements have `SIZE` bytes each.
    #[inline(always)]
    pub fn store<const SIZE: u32>(&self, j: usize, packed: Packed) {
        let (whole, bytes) = (self.tile.is_whole(j), E as u32 * SIZE);
        let (offset, access) = (self.tile.column(j) * SIZE, self.access);
        // SAFETY: an active access is to a whole vector of the row.
        unsafe {
            self.window.store(bytes.min(16), offset, whole, access, packed[0]);
            if bytes > 16 {
                self.window.store(16, offset + 16, whole, access, packed[1]);
            }
        }
        if RAGGED && self.tile.is_cut(j) {
            let ((window, access), words) = (self.elements::<SIZE>(j), packed.map(u32x4::to_array));
            unrolled!(index in E => if index < E - 1 {
                let (byte, inside) = (index * SIZE as usize, (index as u32) < self.tile.end % E as u32);
                let element = u32x4::splat(words[byte / 16][byte % 16 / 4] >> (byte % 4 * 8));
                // SAFETY: an active access is to an element of the row.
                unsafe { window.store(SIZE, byte as u32, inside, access, element) };
            });
        }
    }
}

/// A vector whose load may still be in flight.
#[derive(Clone, Copy)]
pub struct Pending(Packed);

/// A row that is read.
#[derive(Clone, Copy)]
pub struct Source<const E: usize, const RAGGED: bool> {
    /// Where it is.
    pub row: Row<E, RAGGED>,
    /// Its type, unless it is `wide`: one with `E` elements in 16 bytes.
    pub dtype: DataType,
    /// Whether it is f32 although `E` is 8.
    pub wide: bool,
}

impl<const E: usize, const RAGGED: bool> Source<E, RAGGED> {
    /// Starts to load vector `j`. It neither waits nor branches, so many loads can be in flight.
    #[inline(always)]
    pub fn request(&self, j: usize) -> Pending {
        let Row { tile, window, .. } = self.row;
        let (whole, access) = (tile.is_whole(j), self.row.access);
        let offset = tile.column(j) * self.element_bytes();
        // SAFETY: an active access is to a whole vector of the row.
        unsafe {
            let first = window.load(16, offset, whole, access);
            if const { E == 4 } {
                return Pending([first; 2]);
            }
            Pending([first, window.only_if(self.wide).load(16, offset + 16, whole, access)])
        }
    }

    /// Prefetches the row of `width` elements that lies `distance` bytes after this one.
    ///
    /// # Safety
    /// There is such a row, unless the window is closed.
    #[inline(always)]
    pub unsafe fn prefetch(&self, distance: u64, width: u32) {
        // SAFETY: as the caller promises.
        unsafe { self.row.window.prefetch(distance, width * self.element_bytes()) }
    }

    #[inline(always)]
    fn element_bytes(&self) -> u32 {
        if self.wide { 4 } else { 16 / E as u32 }
    }

    /// Waits for vector `j`, given its request.
    #[inline(always)]
    pub fn receive(&self, j: usize, Pending(packed): Pending) -> Vector<E> {
        let (row, is_cut) = (&self.row, RAGGED && self.row.tile.is_cut(j));
        if const { E == 4 } || self.wide {
            vector::unpack(
                if RAGGED && is_cut { row.load_cut::<4>(j) } else { packed },
                DataType::F32,
            )
        } else {
            vector::unpack(if RAGGED && is_cut { row.load_cut::<2>(j) } else { packed }, self.dtype)
        }
    }
}
