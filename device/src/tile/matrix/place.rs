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
                let mark = tiling.ends.addr() & Tiling::LINKED;
                let at = if mark == 0 { group } else { bottom };
                // SAFETY: there is an end for each group, or a link for each row.
                let word = arch::uniform(unsafe {
                    tiling.ends.sub(mark).cast::<u32>().add(at as usize).read()
                });
                (group, end) = if mark == 0 { (group, word) } else { Tiling::followed(word) };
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
