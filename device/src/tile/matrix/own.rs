//! The rows of a tensor that a thread has elements of.

use core::simd::u32x4;

use super::sums::{each_octet, packed, position, row_of};
use super::{ByRow, Operand, Sums};
use crate::arch::{self, Access, Reuse, Window, strip};
use crate::tile::views::{load_element, store_element};
use crate::tile::{Element, Float};

const ALIGNED: Access = Access { aligned: true, reuse: Reuse::Again };

/// Whoever makes one vouches that a row that exists is the tensor's, within a window, and stored by no other
/// workgroup. If it has more than one element, it is whole, aligned 16 bytes.
#[derive(Clone, Copy)]
pub(crate) struct OwnRows {
    pub(super) start: *mut u8,
    pub(super) offsets: [u32; strip::ROWS],
    pub(super) exists: [bool; strip::ROWS],
    pub(super) width: u32,
}

/// The number of this thread's `row` within its workgroup's tile.
#[inline(always)]
pub(super) fn number(row: usize) -> u32 {
    position(strip::origin(), [0; 2], 2 * row)[0]
}

impl OwnRows {
    /// What lies from `column` on, in rows of `T`.
    #[inline(always)]
    pub(crate) fn from<T: Element>(self, column: u32) -> Self {
        let start = self.start.wrapping_add((column * T::BITS / 8) as usize);
        Self { start, width: self.width.saturating_sub(column), ..self }
    }

    /// These if they are `wanted`, and otherwise none.
    #[inline(always)]
    pub(crate) fn only_if(self, wanted: bool) -> Self {
        Self { width: if wanted { self.width } else { 0 }, ..self }
    }

    /// For this thread's run of an octet from element `at` on: a window, an offset, and whether it is inside.
    #[inline(always)]
    fn runs<T: Element>(self) -> impl Fn([usize; 2], usize) -> (Window, u32, bool) {
        let left = strip::anchored(strip::origin()[1]);
        let widths = unrolled!(row in strip::ROWS => if self.exists[row] { self.width.saturating_sub(left) } else { 0 });
        move |octet, at| {
            let (row, [_, column]) = (row_of(at), position([0; 2], octet, at));
            (
                Window::new(self.start, self.offsets[row] + left * T::BITS / 8),
                column * T::BITS / 8,
                column < widths[row],
            )
        }
    }

    /// Their first `K` columns, with zeros for what does not exist.
    #[inline(always)]
    pub(crate) fn load<T: Element<Value = f32>, const K: u32>(self) -> Operand<T, K> {
        let (mut operand, runs, bytes) =
            (Operand::<T, K>::ZERO, self.runs::<T>(), strip::RUN as u32 * T::BITS / 8);
        each_octet!([square, octet] in K => {
            let mut words = [0; 8];
            repeat!(run in 8 / strip::RUN => repeat!(half in bytes.div_ceil(16) as usize => {
                let (window, offset, inside) = runs([square, octet], run * strip::RUN);
                // SAFETY: a run that starts inside is whole and aligned.
                let data = unsafe { window.load(bytes.min(16), offset + 16 * half as u32, inside, ALIGNED) };
                let first = run * bytes as usize + 16 * half;
                repeat!(word in bytes.min(16).div_ceil(4) as usize => words[first / 4 + word] |= data[word] << (first % 4 * 8));
            }));
            operand.0[square][octet] = [u32x4::from_slice(&words[..4]), u32x4::from_slice(&words[4..])];
        });
        operand
    }

    /// Stores `sums` as their first columns, rounded to nearest even.
    #[inline(always)]
    pub(crate) fn store<T: Float, const C: u32>(self, sums: Sums<C>) {
        #[cfg(target_arch = "nvptx64")]
        if const { T::BITS == 16 } {
            return self.store_gathered::<T, C>(sums);
        }
        let (runs, bytes) = (self.runs::<T>(), strip::RUN * T::BYTES as usize);
        each_octet!([square, octet] in C => {
            let words = packed::<T>(sums.0[square][octet]);
            repeat!(run in 8 / strip::RUN => repeat!(half in bytes.div_ceil(16) => {
                let (window, offset, inside) = runs([square, octet], run * strip::RUN);
                let first = run * bytes / 4 + 4 * half;
                let data = u32x4::from_array(unrolled!(word in 4 => words[first / 4][(first + word) % 4]));
                // SAFETY: a run that starts inside is whole and aligned, and has one thread.
                unsafe { window.store(bytes.min(16) as u32, offset + 16 * half as u32, inside, ALIGNED, data) };
            }));
            arch::keep_order();
        });
    }

    /// The same in stores of 16 bytes, where a thread's own runs would fill only half of a sector.
    #[cfg(target_arch = "nvptx64")]
    #[inline(always)]
    fn store_gathered<T: Float, const C: u32>(self, sums: Sums<C>) {
        let left = 4 * strip::anchored(strip::origin()[1]);
        each_octet!([square, octet] in C => if octet.is_multiple_of(2) {
            let words = unrolled!(later in 2 => packed::<T>(sums.0[square][octet + later])[0]);
            let column = position([0; 2], [square, octet], 0)[1];
            unrolled!(row below strip::ROWS => {
                let run = u32x4::from_array(strip::gathered(unrolled!(at in 4 => words[at / 2][at % 2 * 2 + row])));
                let window = Window::new(self.start, self.offsets[row] + 2 * left);
                // SAFETY: a run that starts inside is whole and aligned, and has one thread.
                unsafe { window.store(16, 2 * column, self.exists[row] && left + column < self.width, ALIGNED, run) };
            });
        });
    }

    /// The first element of each.
    #[inline(always)]
    pub(crate) fn load_first<T: Element<Value = f32>>(self) -> ByRow {
        let window = Window::new(self.start, 0);
        // SAFETY: a row that exists has an element.
        ByRow(unrolled!(row in strip::ROWS => unsafe {
            load_element::<T>(window, self.offsets[row], self.exists[row] && self.width > 0)
        }))
    }

    /// Stores it.
    #[inline(always)]
    pub(crate) fn store_first<T: Float>(self, values: ByRow) {
        let (window, is_first) =
            (Window::new(self.start, 0), strip::origin()[1] == 0 && self.width > 0);
        // SAFETY: a row that exists has an element, and one thread stores it.
        unrolled!(row below strip::ROWS => unsafe {
            store_element::<T>(window, self.offsets[row], self.exists[row] && is_first, values.0[row]);
        });
    }
}
