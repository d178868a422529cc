//! Prefetches that keep to a pace. A burst would fill the memory's queues, and the small kernels that run
//! meanwhile would wait behind it.

use super::entry::{Outcome, Work, given_as};
use crate::abi::{self, Paced};
use crate::arch::{self, Window};
use crate::entry::Argument;

/// The pieces of a tensor that are to be prefetched.
#[derive(Clone, Copy)]
pub(crate) struct Spread(abi::Spread);

given_as! {
    [] Spread as abi::Spread: |spread, _| Self(spread);
}

/// One of a launch's [`Paced`] workgroups, which has not waited for the launch before it.
pub(crate) struct Pace {
    work: Paced,
    /// When its next piece is.
    due: u32,
}

impl Work<Pace> for Paced {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, _: impl Argument, body: impl Fn(&mut Pace) -> O) {
        arch::admit_next();
        body(&mut Pace { work: self, due: arch::clock() });
        // The next launch waits for this one alone.
        arch::enter();
    }
}

impl Pace {
    /// Prefetches this workgroup's pieces.
    #[inline(always)]
    pub(crate) fn prefetch(&mut self, Spread(spread): Spread) {
        let (window, mut at) = (Window::new(spread.start, 0), arch::workgroup()[0]);
        while at < spread.count {
            while arch::clock().wrapping_sub(self.due).cast_signed() < 0 {}
            let window = window.only_if(arch::bulk::is_elected());
            // SAFETY: the host has checked that each piece is in the tensor.
            unsafe { window.prefetch(u64::from(at) * spread.step, self.work.piece) };
            (self.due, at) = (self.due.wrapping_add(self.work.interval), at + self.work.workgroups);
        }
    }
}
