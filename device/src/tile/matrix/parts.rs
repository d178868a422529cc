//! A sum along K as the sum of its parts, in their order, so that several workgroups can share it and
//! get the same bits as one. Each part is summed as a whole K would be. Hopper has [`halves`] instead.

use super::halves;
use crate::arch::Quads;

/// The sum of the parts that one workgroup has finished.
pub(super) struct Parts<const Q: usize> {
    /// The tiles in each, and the tile that starts the next.
    tiles: u32,
    pub(super) next: u32,
    registers: Quads<Q>,
    /// Where it waits if registers are too few.
    #[cfg(processor = "sm_80")]
    stash: Option<crate::arch::Stash<Q>>,
}

impl<const Q: usize> Parts<Q> {
    /// With so many `tiles` in each, or in one if that is 0.
    ///
    /// # Safety
    /// A kernel calls it in one place.
    #[inline(always)]
    pub(super) unsafe fn new(tiles: u32) -> Self {
        Self {
            tiles,
            next: tiles,
            // Adding -0 changes nothing.
            registers: [[(-0f32).to_bits(); 4]; Q],
            #[cfg(processor = "sm_80")]
            // SAFETY: as the caller promises, and it is read only once a part has ended.
            stash: if Q > 8 { Some(unsafe { crate::arch::Stash::new() }) } else { None },
        }
    }

    /// Whether there are several.
    #[inline(always)]
    pub(super) fn are_several(&self) -> bool {
        self.tiles > 0
    }

    /// That sum plus the `totals` of the next part.
    #[inline(always)]
    pub(super) fn with(&self, totals: Quads<Q>) -> Quads<Q> {
        #[cfg(processor = "sm_80")]
        if let Some(stash) = self.stash {
            let is_first = self.next == self.tiles;
            return if is_first {
                totals
            } else {
                halves::added(totals, move |quad| stash.get(quad))
            };
        }
        let registers = self.registers;
        halves::added(totals, move |quad| registers[quad])
    }

    /// Ends a part, which has these `totals`.
    #[inline(always)]
    pub(super) fn end(&mut self, totals: Quads<Q>) {
        self.registers = self.with(totals);
        self.next += self.tiles;
        #[cfg(processor = "sm_80")]
        if let Some(stash) = self.stash {
            stash.put(self.registers);
        }
    }
}
