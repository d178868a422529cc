//! Which bytes of a region have been written: a state per page, and a bit per byte that is
//! touched only for partly written pages.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};

pub(super) const PAGE: usize = 4096;

/// Every byte of the page is written, whatever its bits say.
const WHOLE: u8 = 1;
/// Some of the page's bits may be set.
const PARTIAL: u8 = 2;
/// The page may hold something other than zeros.
const DIRTY: u8 = 4;

/// Zeroed memory that costs nothing until it is touched.
pub(super) fn zeroed(len: usize) -> io::Result<MmapRaw> {
    MmapOptions::new().len(len).no_reserve_swap().map_anon().map(MmapRaw::from)
}

/// Cuts a range at the multiples of `unit`.
pub(super) fn pieces(range: Range<usize>, unit: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min((start / unit + 1) * unit);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

#[derive(Debug)]
pub(super) struct Shadow {
    /// The bits of all pages, then their states.
    storage: MmapRaw,
    pages: usize,
}

impl Shadow {
    pub fn new(len: usize) -> io::Result<Self> {
        let pages = len.div_ceil(PAGE);
        Ok(Self { storage: zeroed(pages * (PAGE / 8 + 1))?, pages })
    }

    fn state(&self, offset: usize) -> &AtomicU8 {
        assert!(offset / PAGE < self.pages);
        let index = self.pages * (PAGE / 8) + offset / PAGE;
        // SAFETY: the index is inside the mapping, which is only ever accessed atomically.
        unsafe { AtomicU8::from_ptr(self.storage.as_mut_ptr().add(index)) }
    }

    /// The words that hold a range's bits, each with the mask of those bits.
    fn words(&self, range: Range<usize>) -> impl Iterator<Item = (&AtomicU64, u64)> {
        assert!(range.end <= self.pages * PAGE);
        let words = self.storage.as_mut_ptr().cast::<u64>();
        pieces(range, 64).map(move |piece| {
            // SAFETY: the word is inside the page-aligned mapping, which is only ever accessed
            // atomically.
            let word = unsafe { AtomicU64::from_ptr(words.add(piece.start / 64)) };
            (word, u64::MAX >> (64 - piece.len()) << (piece.start % 64))
        })
    }

    pub fn is_written(&self, range: Range<usize>) -> bool {
        pieces(range, PAGE).all(|piece| {
            self.state(piece.start).load(Relaxed) & WHOLE != 0
                || self.words(piece).all(|(word, mask)| word.load(Relaxed) & mask == mask)
        })
    }

    /// Whether nothing in the page around `offset` is written.
    pub fn is_blank(&self, offset: usize) -> bool {
        self.state(offset).load(Relaxed) & (WHOLE | PARTIAL) == 0
    }

    /// Whether the page around `offset` may hold something other than zeros.
    pub fn is_dirty(&self, offset: usize) -> bool {
        self.state(offset).load(Relaxed) & DIRTY != 0
    }

    /// Records a write. `dirty` is false only if it stored nothing but zeros.
    pub fn mark(&self, range: Range<usize>, dirty: bool) {
        for piece in pieces(range, PAGE) {
            let state = self.state(piece.start);
            let old = state.load(Relaxed);
            let extent = if piece.len() == PAGE || old & WHOLE != 0 { WHOLE } else { PARTIAL };
            let new = extent | if dirty { DIRTY } else { 0 };
            if old & new != new {
                state.fetch_or(new, Relaxed);
            }
            if extent == WHOLE {
                continue;
            }
            for (word, mask) in self.words(piece) {
                if mask == u64::MAX {
                    word.store(mask, Relaxed);
                } else {
                    word.fetch_or(mask, Relaxed);
                }
            }
        }
    }

    /// Records that a range holds unspecified bytes again.
    pub fn forget(&self, range: Range<usize>) {
        for piece in pieces(range, PAGE).filter(|piece| !self.is_blank(piece.start)) {
            let state = self.state(piece.start);
            if state.load(Relaxed) & WHOLE != 0 {
                let page = piece.start / PAGE * PAGE;
                self.words(page..page + PAGE).for_each(|(word, all)| word.store(all, Relaxed));
                state.fetch_or(PARTIAL, Relaxed);
                state.fetch_and(!WHOLE, Relaxed);
            }
            for (word, mask) in self.words(piece) {
                word.fetch_and(!mask, Relaxed);
            }
        }
    }
}
