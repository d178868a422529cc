//! LDS that a kernel asks for.

use super::entry::given_as;
use super::{Row, Shape};
use crate::abi::Threads;
use crate::arch;

/// `LEN` floats in LDS, which the threads of one row share. They hold anything at first.
///
/// Put a [`Row::barrier`] between a write and any other access to that element. The emulator reports
/// one that is missing.
#[derive(Clone, Copy)]
pub struct Shared<const LEN: u32> {
    /// The word at which they start. The launch has allocated them.
    start: u32,
}

given_as! {
    [const LEN: u32] Shared<LEN> as Threads: |_, context| {
        context.lds += LEN;
        Self { start: context.lds - LEN }
    };
}

impl<const LEN: u32> Shared<LEN> {
    /// The element at `index`. It panics if there is none.
    #[inline(always)]
    pub fn get(self, index: u32) -> f32 {
        assert!(index < LEN);
        // SAFETY: it is allocated. A race gives one of the words written, and harms nothing else.
        f32::from_bits(unsafe { arch::lds_read(self.start + index) })
    }

    /// Replaces the element at `index`. It panics if there is none.
    #[inline(always)]
    pub fn set(self, index: u32, value: f32) {
        assert!(index < LEN);
        // SAFETY: as above.
        unsafe { arch::lds_write(self.start + index, value.to_bits()) }
    }
}

impl<S: Shape> Row<S> {
    /// Waits for the row's other threads, and lets each see what they have put in [`Shared`].
    #[inline(always)]
    pub fn barrier(&mut self) {
        // Otherwise the other waves have other rows, and may never come here.
        if self.geometry.lanes > arch::WAVE {
            arch::barrier();
        } else {
            arch::wave_barrier();
        }
    }
}
