//! The ring of tiles of `a` or `b` that are on their way to LDS.

use super::readers::{Reader, Span};
use super::subnormals::Lift;
use crate::arch::hidden;

/// A tile to request, and the number of the LDS buffer that it is bound for.
#[derive(Clone, Copy)]
pub struct Request {
    pub span: Span,
    pub buffer: u32,
}

/// `P` stages, of which stage `t % P` holds tile `t`.
pub struct Feed<R: Reader, const P: usize> {
    reader: R,
    /// Where this matrix's buffers start in LDS, and the size of each.
    start: u32,
    bytes: u32,
    /// Whether all elements are [lifted](super::subnormals) on their way. It is a constant.
    lifts: bool,
    stages: [R::Held; P],
}

impl<R: Reader, const P: usize> Feed<R, P> {
    /// An empty ring.
    #[inline(always)]
    pub fn new(reader: R, start: u32, bytes: u32, lifts: bool) -> Self {
        // AMD's LDS instructions hold offsets of 16 bits, and LLVM would add a larger constant at each use.
        let start = if start >> 16 == 0 { start } else { hidden(f32::from_bits(start)).to_bits() };
        Self { reader, start, bytes, lifts, stages: [R::NOTHING; P] }
    }

    /// Where the `buffer` with this number starts.
    #[inline(always)]
    pub fn place(&self, buffer: u32) -> u32 {
        self.start + buffer * self.bytes
    }

    /// Fills `stage`, which is a constant.
    ///
    /// # Safety
    /// As for [`Reader::request`].
    #[inline(always)]
    pub unsafe fn request(&mut self, stage: usize, Request { span, buffer }: Request) {
        // SAFETY: as the caller promises.
        self.stages[stage] = unsafe { self.reader.request(span, self.place(buffer)) };
    }

    /// Empties `stage` into that `buffer`, and fills it with `next`.
    ///
    /// # Safety
    /// As for [`Reader::deliver`] and [`Reader::request`].
    #[inline(always)]
    pub unsafe fn exchange(&mut self, stage: usize, buffer: u32, next: Option<Request>) {
        let held = if self.lifts { self.stages[stage].lifted() } else { self.stages[stage] };
        // SAFETY: as the caller promises.
        unsafe {
            self.reader.deliver(held, self.place(buffer));
            if let Some(next) = next {
                self.request(stage, next);
            }
        }
    }
}
