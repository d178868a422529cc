//! Casts between layouts on the host's processors.
//!
//! A tile of a region is gathered into a buffer, cast as packed elements are, and scattered.

use std::ptr;

use ferrotile_device::kernels::cast::reorder::{Axis, Step};

use super::packed::{BLOCK, cast, cast_block};
use crate::Result;
use crate::cpu::simd::Isa;
use crate::cpu::span::pointer;
use crate::cpu::threads::share;
use crate::ops::cast::{Packed, Part, Region, Reorder};
use crate::runtime::tensor::Operand;

/// The width of a transposed tile. It touches this many cache lines in each tensor.
const SQUARE: u64 = BLOCK.isqrt() as u64;

/// # Safety
/// `reorder` describes live host memory, held exclusively where it is written.
pub(crate) unsafe fn reorder(reorder: &Reorder) -> Result<()> {
    reorder.parts(&mut |part| {
        // SAFETY: the caller's.
        unsafe {
            match part {
                Part::Packed(packed) => cast(&packed),
                Part::Strided(region) => Tiles::new(reorder, region.clone()).run(),
            }
        }
        Ok(())
    })
}

/// A region, in tiles along two of its axes.
struct Tiles<'a> {
    reorder: &'a Reorder,
    /// With the other axes only.
    outer: Region,
    columns: Axis,
    rows: Axis,
    width: u64,
    height: u64,
}

/// Where a tile starts, and how much of it is inside the region.
#[derive(Clone, Copy)]
struct Tile {
    start: Step,
    width: usize,
    height: usize,
}

impl Tile {
    /// From row to row in a buffer. It is even, so that rows of 4-bit elements start on a byte.
    fn pitch(self) -> usize {
        self.width.next_multiple_of(2)
    }
}

impl<'a> Tiles<'a> {
    /// Columns follow y. Rows follow x if that runs another way, and otherwise y's next axis.
    fn new(reorder: &'a Reorder, mut outer: Region) -> Self {
        let across = outer.densest_in_x().filter(|&at| at > 0);
        let rows = outer.axes.pop_at(across.unwrap_or(1)).unwrap_or(Axis::UNIT);
        let columns = outer.axes.pop_at(0).unwrap_or(Axis::UNIT);
        let least_height = if across.is_some() { rows.len.min(SQUARE) } else { 1 };
        let width = columns.len.min(BLOCK as u64 / least_height / 2 * 2);
        let height = rows.len.min(BLOCK as u64 / width.next_multiple_of(2));
        Self { reorder, outer, columns, rows, width, height }
    }

    /// # Safety
    /// As for [`reorder`].
    unsafe fn run(&self) {
        let planes: u64 = self.outer.axes.iter().map(|axis| axis.len).product();
        let count =
            planes * self.columns.len.div_ceil(self.width) * self.rows.len.div_ceil(self.height);
        let isa = Isa::best();
        share(count, self.width * self.height, &|tiles| {
            let (mut x, mut y) = (vec![0u64; BLOCK], vec![0u64; BLOCK]);
            for tile in tiles.map(|number| self.tile(number)) {
                let (x, y) = (x.as_mut_ptr().cast(), y.as_mut_ptr().cast());
                // SAFETY: the tile is inside both tensors, `share` gives it out once, and it
                // shares no byte of y with another. A buffer holds any tile of any type.
                unsafe {
                    if !self.outer.is_padding {
                        self.copy::<true>(tile, self.reorder.x, |step| step.x, x);
                        self.convert(isa, tile, x, y);
                    }
                    self.copy::<false>(tile, self.reorder.y, |step| step.y, y);
                }
            }
        });
    }

    fn tile(&self, mut number: u64) -> Tile {
        let mut start = self.outer.start;
        let mut advance = |axis: Axis, side: u64| {
            let tiles = axis.len.div_ceil(side);
            let first = number % tiles * side;
            (number, start) = (number / tiles, start.plus(first, axis.step));
            side.min(axis.len - first) as usize
        };
        let (width, height) = (advance(self.columns, self.width), advance(self.rows, self.height));
        for &axis in &self.outer.axes {
            advance(axis, 1);
        }
        Tile { start, width, height }
    }

    /// # Safety
    /// `x` and `y` are buffers that hold `tile`.
    unsafe fn convert(&self, isa: Isa, tile: Tile, x: *mut u8, y: *mut u8) {
        let Reorder { conversion, first_index, .. } = *self.reorder;
        let at = |buffer: *mut u8, operand| Operand {
            base: buffer.expose_provenance() as u64,
            offset: 0,
            ..operand
        };
        let (x, y) = (at(x, self.reorder.x), at(y, self.reorder.y));
        let whole = Packed { x, y, len: tile.pitch() * tile.height, first_index, conversion };
        if conversion.noise.is_none() {
            // SAFETY: the caller's.
            return unsafe { cast_block(isa, &whole, 1) };
        }
        for row in 0..tile.height {
            let first_index =
                first_index.wrapping_add(tile.start.plus(row as u64, self.rows.step).index);
            let row = Packed { first_index, ..whole.part(row * tile.pitch(), tile.width) };
            // SAFETY: the caller's.
            unsafe { cast_block(isa, &row, self.columns.step.index) };
        }
    }

    /// Copies `tile` from `tensor` to `buffer` if `GATHER`, and otherwise back. `side` picks that
    /// tensor's part of a step.
    ///
    /// # Safety
    /// The tile's elements in `tensor` can be accessed so, and `buffer` is aligned and holds them.
    #[inline(always)]
    unsafe fn copy<const GATHER: bool>(
        &self,
        tile: Tile,
        tensor: Operand,
        side: impl Fn(Step) -> u64,
        buffer: *mut u8,
    ) {
        let in_tensor = Plane {
            base: pointer(tensor, 0),
            first: side(tile.start) as usize,
            column: side(self.columns.step) as usize,
            row: side(self.rows.step) as usize,
        };
        let in_buffer = Plane { base: buffer, first: 0, column: 1, row: tile.pitch() };
        let (from, to) = if GATHER { (in_tensor, in_buffer) } else { (in_buffer, in_tensor) };
        // SAFETY: the caller's.
        unsafe {
            match tensor.dtype.bits() {
                4 => copy_halves(tile, from, to),
                8 => copy_whole::<u8>(tile, from, to),
                16 => copy_whole::<u16>(tile, from, to),
                32 => copy_whole::<u32>(tile, from, to),
                _ => copy_whole::<u64>(tile, from, to),
            }
        }
    }
}

/// Where a tile lies, in elements from `base`.
#[derive(Clone, Copy)]
struct Plane {
    base: *mut u8,
    first: usize,
    column: usize,
    row: usize,
}

impl Plane {
    #[inline(always)]
    fn at(self, row: usize, column: usize) -> usize {
        self.first + row * self.row + column * self.column
    }
}

/// # Safety
/// The tile is readable in `from` and writable in `to`, which are aligned and apart.
#[inline(always)]
unsafe fn copy_whole<T: Copy>(tile: Tile, from: Plane, to: Plane) {
    let element =
        |plane: Plane, row, column| plane.base.cast::<T>().wrapping_add(plane.at(row, column));
    for row in 0..tile.height {
        // SAFETY: the caller's.
        unsafe {
            if (from.column, to.column) == (1, 1) {
                ptr::copy_nonoverlapping(element(from, row, 0), element(to, row, 0), tile.width);
            } else {
                for column in 0..tile.width {
                    *element(to, row, column) = *element(from, row, column);
                }
            }
        }
    }
}

/// # Safety
/// As for [`copy_whole`], and no other thread uses the bytes that are written.
unsafe fn copy_halves(tile: Tile, from: Plane, to: Plane) {
    for row in 0..tile.height {
        for column in 0..tile.width {
            let (source, target) = (from.at(row, column), to.at(row, column));
            let shift = target % 2 * 4;
            // SAFETY: the caller's.
            unsafe {
                let code = (*from.base.add(source / 2) >> (source % 2 * 4)) & 0xF;
                let byte = to.base.add(target / 2);
                *byte = *byte & (0xF0 >> shift) | code << shift;
            }
        }
    }
}
