//! The ring of tiles of `a` or `b` that are on their way to LDS.

use super::readers::{Reader, Span};
use super::subnormals::Lift;
use crate::arch::{TARGET, hidden, keep_order};
use crate::matrix::Design;
use crate::target::Target;

/// A tile to request, and the number of the LDS buffer that it is bound for.
#[derive(Clone, Copy)]
pub struct Request {
    pub span: Span,
    pub buffer: u32,
}

/// `P` stages, of which stage `t % P` holds tile `t`.
pub struct Feed<R: Reader, const P: usize, const D: Design> {
    reader: R,
    /// Where this matrix's buffers start in LDS, and the size of each.
    start: u32,
    bytes: u32,
    stages: [R::Held; P],
}

impl<R: Reader, const P: usize, const D: Design> Feed<R, P, D> {
    /// An empty ring.
    #[inline(always)]
    pub fn new(reader: R, start: u32, bytes: u32) -> Self {
        // AMD's LDS instructions hold offsets of 16 bits, and LLVM would add a larger constant at each use.
        let start = if start >> 16 == 0 { start } else { hidden(f32::from_bits(start)).to_bits() };
        Self { reader, start, bytes, stages: [R::NOTHING; P] }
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
        let held =
            if D.lifts_all(TARGET) { self.stages[stage].lifted() } else { self.stages[stage] };
        // SAFETY: as the caller promises.
        unsafe {
            self.reader.deliver(held, self.place(buffer));
            if let Some(next) = next {
                // Otherwise LLVM loads first, into a second set of registers that there is no room for.
                if const {
                    D.input.size() == 2
                        && (matches!(TARGET, Target::Gfx11)
                            || D.policy.buffers == 1 && TARGET.spec().pairs_units)
                } {
                    keep_order();
                }
                self.request(stage, next);
            }
        }
    }
}
