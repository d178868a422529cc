//! From a tile's number to its place in `c`. Tiles are numbered group by group.
//!
//! The rows after the last group are one more, which is multiplied by nothing. A bad end makes all
//! rows from there on into such a group. So whatever the ends are, each row is in exactly one.

use crate::arch;
use crate::matrix::{Tiling, order};

/// The group of the rows from a bad end on.
const SPOILT: u32 = u32::MAX - 1;

/// Where a tile lies.
#[derive(Clone, Copy)]
pub struct Place {
    /// Its first row and column.
    pub corner: [u32; 2],
    /// Where its group's rows end.
    pub bottom: u32,
    pub group: u32,
}

impl Place {
    /// Whether its group has a `b`.
    #[inline(always)]
    pub fn has_product(self, tiling: Tiling) -> bool {
        self.group < tiling.groups
    }

    #[inline(always)]
    pub fn is_spoilt(self) -> bool {
        self.group == SPOILT
    }

    /// Where its group's part of a `tensor` starts. Null stays null.
    #[inline(always)]
    pub fn part_of(self, tensor: *mut u8, group_stride: u64) -> *mut u8 {
        let stride = if tensor.is_null() { 0 } else { group_stride };
        tensor.wrapping_add(u64::from(self.group).wrapping_mul(stride) as usize)
    }
}

/// The end or the link `at` an index.
///
/// # Safety
/// There is one, and the index is the same for the whole wave.
#[inline(always)]
unsafe fn word(Tiling { ends, .. }: Tiling, at: u32) -> u32 {
    let marks = ends.addr() & (Tiling::LINKED | Tiling::SORTED);
    // SAFETY: as the caller promises.
    arch::uniform(unsafe { ends.sub(marks).cast::<u32>().add(at as usize).read() })
}

/// A walk through the groups.
#[derive(Clone, Copy)]
pub struct Walk {
    /// The number of the next group.
    next: u32,
    /// Where the rows of this one start and end.
    rows: [u32; 2],
    /// Its rows of tiles, and the tiles before it.
    down: u32,
    passed: u32,
}

impl Walk {
    pub const START: Self = Self { next: 0, rows: [0; 2], down: 0, passed: 0 };

    /// Where to start for the one tile of a workgroup, in a launch that has a workgroup for each number.
    ///
    /// If the ends are sorted, each group's rows of tiles are numbered from its first row's plus its own number on.
    /// A binary search then finds it, and the numbers that have no tile fall evenly on all dies.
    ///
    /// # Safety
    /// As for [`Self::seek`].
    #[inline(always)]
    pub unsafe fn only(tiling: Tiling, number: u32, [height, width]: [u32; 2]) -> Self {
        let (Tiling { rows, groups, .. }, height) = (tiling, height.max(1));
        let across = tiling.columns.div_ceil(width.max(1));
        if tiling.ends.addr() & Tiling::SORTED == 0
            || tiling.workgroups < (rows.div_ceil(height) + groups) * across
        {
            return Self::START;
        }
        let first = move |group: u32, top: u32| (top / height + group) * across;
        let (mut low, mut high, mut top, mut bottom) = (0, groups, 0, rows);
        while low < high {
            let middle = (low + high) / 2;
            // SAFETY: there is an end for each group.
            let end = unsafe { word(tiling, middle) };
            if first(middle + 1, end) <= number {
                (low, top) = (middle + 1, end);
            } else {
                (high, bottom) = (middle, end);
            }
        }
        let (down, passed) = ((bottom - top).div_ceil(height), first(low, top));
        let bounds = if number - passed < down * across { [top, bottom] } else { [rows; 2] };
        Self { next: low + 1, rows: bounds, down, passed }
    }

    /// The place of a tile of `height` and `width`, if there is one with that `number`.
    ///
    /// # Safety
    /// The tiling is the launch's. The number is the same for the whole wave, and no less than the last one.
    #[inline(always)]
    pub unsafe fn seek(
        &mut self,
        tiling: Tiling,
        number: u32,
        [height, width]: [u32; 2],
    ) -> Option<Place> {
        let across = tiling.columns.div_ceil(width.max(1));
        loop {
            let Self { rows: [top, bottom], down, .. } = *self;
            if number - self.passed < down * across {
                let [row, column] = order::tile_at(number - self.passed, [down, across]);
                let corner = [top + row * height, column * width];
                return Some(Place { corner, bottom, group: self.next - 1 });
            }
            if bottom == tiling.rows {
                return None;
            }
            let (mut group, mut end) = (self.next, tiling.rows);
            if group < tiling.groups && !tiling.ends.is_null() {
                let is_linked = tiling.ends.addr() & Tiling::LINKED != 0;
                // SAFETY: there is an end for each group, or a link for each row.
                let word = unsafe { word(tiling, if is_linked { bottom } else { group }) };
                (group, end) = if is_linked { Tiling::followed(word) } else { (group, word) };
            }
            let is_good = (bottom..=tiling.rows).contains(&end);
            let end = if is_good { end } else { tiling.rows };
            *self = Self {
                next: if is_good { group } else { SPOILT } + 1,
                rows: [bottom, end],
                down: (end - bottom).div_ceil(height.max(1)),
                passed: self.passed + down * across,
            };
        }
    }
}
