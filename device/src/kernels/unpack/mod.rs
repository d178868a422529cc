//! The copies around a product with [packed weights](crate::packing): of the weights as floats, and of `a` in
//! the order of their codes.

pub mod arrange;
pub mod widen;

#[cfg(gpu)]
use crate::tile::expert::{Thread, take_digit};

/// The family's kernels.
#[cfg(not(gpu))]
pub const TABLES: &[&dyn crate::family::Table] = &[&arrange::INSTANCES, &widen::INSTANCES];

/// The most threads in a workgroup.
pub const WORKGROUP: u32 = 256;

/// The neighbouring columns that a thread takes.
pub const OCTET: u32 = 8;

arguments! {
    /// The rows of a launch. A workgroup takes a piece of one, of at most [`WORKGROUP`] octets.
    pub struct Sweep {
        /// The first.
        first: u32,
        /// Their columns.
        width: u32,
    }
}

impl Sweep {
    /// The workgroups for each row.
    #[inline(always)]
    pub const fn pieces(self) -> u32 {
        self.width.div_ceil(WORKGROUP * OCTET)
    }

    /// A thread's row and its first column, if it has any.
    #[cfg(gpu)]
    #[inline(always)]
    fn place(self, thread: &Thread) -> Option<[u32; 2]> {
        let mut row = thread.workgroup;
        let column = (take_digit(&mut row, self.pieces().max(1)) * WORKGROUP + thread.index) * OCTET;
        (column < self.width).then_some([self.first + row, column])
    }

    /// The columns that a thread's octet from the `first` on has by an `order`, which may be empty. Those past the
    /// row are the last one's.
    #[cfg(gpu)]
    #[inline(always)]
    fn columns(self, order: crate::tile::Table<i32>, first: u32) -> [u32; 8] {
        let columns = unrolled!(at in 8 => first + at as u32);
        if order.is_empty() {
            return columns;
        }
        unrolled!(at in 8 => order.get(columns[at].min(self.width - 1)).unwrap_or(0).cast_unsigned())
    }
}
