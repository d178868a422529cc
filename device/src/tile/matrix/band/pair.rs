//! A workgroup that has one row, of which each thread takes two elements.

use core::ops::Range;
use core::simd::u32x4;

use super::frame::{Frame, address};
use super::place::{Place, Sequence, enter_with};
use crate::arch::{self, Access, Reuse, Window};
use crate::band::{Bands, Design, Parts, PerHead, Sequences, chunk_of};
use crate::entry::Argument;
use crate::tile::Half;
use crate::tile::entry::{Outcome, Work};
use crate::tile::matrix::sums::packed;
use crate::tile::thread::take_digit;
use crate::tile::views::{load_element, store_element};

const ACCESS: Access = Access { aligned: true, reuse: Reuse::Again };

/// One such thread. Its work has tiles of one row, and no packed sequences.
#[derive(Clone, Copy)]
pub(crate) struct Pair<const I: Design> {
    frame: Frame<I>,
    /// Its row's sequence, query and head.
    indices: [u32; 3],
}

impl<const I: Design> Work<Pair<I>> for Bands {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, _: impl Argument, body: impl Fn(&mut Pair<I>) -> O) {
        let mut sequence = self.numbers[0] + arch::workgroup()[0];
        let [member, query, head] = [self.group, self.lens[0], self.heads]
            .map(|radix| take_digit(&mut sequence, radix.max(1)));
        if self.is_sparse {
            arch::admit_next();
        }
        enter_with([member, query, head, sequence]);
        let place =
            Place::new::<I>(self, Sequence::at(self, sequence), head, query * self.group + member);
        body(&mut Pair {
            frame: Frame { work: self, place },
            indices: [sequence, query, head * self.group + member],
        });
    }
}

impl<const I: Design> Pair<I> {
    #[inline(always)]
    pub(crate) fn is_spoilt(self) -> bool {
        self.frame.is_spoilt()
    }

    /// Those that its row meets.
    #[inline(always)]
    pub(crate) fn chunks(self) -> Range<u32> {
        let [start, end] = self.frame.place.band(self.indices[1]);
        if start < end { chunk_of(start)..chunk_of(end - 1) + 1 } else { 0..0 }
    }

    #[inline(always)]
    fn exists(self) -> bool {
        2 * arch::thread() < self.frame.work.width
    }

    /// Its two sums of a `chunk`, and the two floats that follow the row's. They are zeros unless it meets that one.
    #[inline(always)]
    pub(crate) fn part(self, parts: Parts, chunk: u32) -> [[f32; 2]; 2] {
        let (rows, is_met) = (self.frame.part(parts, 0), chunk < self.chunks().end);
        let offset = chunk * 4 * (self.frame.work.width + Parts::EXTRA);
        let places = [(8 * arch::thread(), self.exists()), (0, true)];
        unrolled!(at in 2 => {
            let window = Window::new(rows[at].start, places[at].0).only_if(is_met);
            // SAFETY: the launch before this one has written each chunk that the row meets.
            let words = unsafe { window.load(8, offset, places[at].1, ACCESS) };
            [words[0], words[1]].map(f32::from_bits)
        })
    }

    /// The float for its head, or `missing` if there are none.
    #[inline(always)]
    pub(crate) fn per_head<T: Half>(self, floats: PerHead, missing: f32) -> f32 {
        let (window, head) = (Window::new(floats.start, 0), self.indices[2]);
        // SAFETY: there is one for each head.
        unsafe {
            match floats.is_wide {
                _ if floats.start.is_null() => missing,
                true => load_element::<f32>(window, 4 * head, true),
                false => load_element::<T>(window, 2 * head, true),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn store<T: Half>(self, tensor: Sequences, values: [f32; 2]) {
        let word = packed::<T>(unrolled!(at in 8 => values[at % 2]))[0][0];
        let window = Window::new(address(tensor, self.indices), 4 * arch::thread());
        // SAFETY: they are this thread's alone.
        unsafe { window.store(4, 0, self.exists(), ACCESS, u32x4::splat(word)) }
    }

    /// Stores its row's f32 in a `tensor`, which may be missing.
    #[inline(always)]
    pub(crate) fn store_once(self, tensor: Sequences, value: f32) {
        let window = Window::new(address(tensor, self.indices), 0).only_if(!tensor.start.is_null());
        // SAFETY: one thread stores it.
        unsafe { store_element::<f32>(window, 0, arch::thread() == 0, value) }
    }
}
