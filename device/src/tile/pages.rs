//! Caches that are cut into pages, and the slots that tokens have in them.

use super::entry::given_as;
use super::views::{Any, View, Wrapper, load_element};
use super::{Element, Shape};
use crate::abi::{self, Headed, Place};
use crate::arch::{self, Window};

/// An output with a row for each head of each slot of each page.
#[derive(Clone, Copy)]
pub(crate) struct Paged<T>(View<T>, pub(super) u64);

/// Each token's slot, and how many a page has and all of them.
#[derive(Clone, Copy)]
pub(crate) struct Slots(pub(super) View<i32>, [u32; 2]);

given_as! {
    [T: Element] Paged<T> as Headed: |Headed { place, head_step }, _| Self(View::new(place), head_step);
    [] Slots as abi::Slots: |abi::Slots { indices, counts }, _| Self(View::new(indices), counts);
}

impl Wrapper for Slots {
    type Element = i32;

    #[inline(always)]
    fn map(self, change: impl FnOnce(View<i32>) -> View<i32>) -> Self {
        Self(change(self.0), self.1)
    }
}

/// One token's slot, whose load may still be in flight.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// Whether the workgroup's heads go to a cache.
    pub(super) is_wanted: bool,
    words: [u32; 2],
    counts: [u32; 2],
}

impl Slot {
    /// Starts to load it, if it `is_wanted`.
    ///
    /// # Safety
    /// If so, `window` starts at one of the `slots`.
    #[inline(always)]
    pub(super) unsafe fn request(slots: Any<Slots>, window: Window, is_wanted: bool) -> Self {
        let mut words = [0; 2];
        if is_wanted {
            // SAFETY: as the caller promises. Only a slot of 64 bits has a second word.
            words = unrolled!(at in 2 => unsafe {
                load_element::<i32>(window, 4 * at as u32, at == 0 || slots.has(64)).cast_unsigned()
            });
        }
        Self { is_wanted, words, counts: slots.view.1 }
    }

    /// Its heads in `cache`, and whether that has such a slot.
    ///
    /// A wave's tokens may lie any distance apart, so on AMD's targets LLVM repeats an access for each.
    #[inline(always)]
    pub(super) fn find<S: Shape, T>(self, Paged(mut view, _): Paged<T>) -> (View<T>, bool) {
        let (Self { words: [low, high], counts: [page_size, count], .. }, place) =
            (self, view.place);
        let is_inside = high == 0 && low < count;
        let slot = if is_inside { low } else { 0 };
        let slot = if S::RAGGED { arch::uniform(slot) } else { slot };
        let page = slot / page_size.max(1);
        let skipped =
            u64::from(slot - page * page_size) * place.steps[0] + u64::from(page) * place.steps[1];
        view.place = Place { start: place.start.wrapping_add(skipped as usize), steps: [0; 2] };
        (view, is_inside)
    }
}
