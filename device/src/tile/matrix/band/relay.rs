//! The feed of a GPU with no copy engine. Each product has a slot of LDS and a barrier, and every wave helps to
//! bring a later one's tile.

use super::frame::Frame;
use super::gather::{self, Run};
use super::place::{Place, Step};
use super::{Band, Finished, Maps};
use crate::arch::{self, SQUARE, WAVE};
use crate::band::{Bands, Design, STEP, Sources};
use crate::swizzle::ROW_BYTES;
use crate::tile::matrix::flight::Flight;
use crate::tile::{Half, Operand, Staged};

/// Whether products run in the background.
pub(super) const OVERLAPS: bool = false;

pub(super) struct Feed<const I: Design> {
    sources: Sources,
    /// The step that is being requested, and where this wave's share of it starts.
    step: Step,
    run: Run,
    /// The slot that is multiplied next.
    slot: u32,
    #[cfg(target_arch = "amdgpu")]
    held: gather::Held,
}

/// Runs `body` on this workgroup's tile.
///
/// # Safety
/// The launch is as `work` and the design say, and the `sources` suit it.
#[inline(always)]
pub(super) unsafe fn each<const I: Design>(
    work: Bands,
    _: Maps,
    sources: Sources,
    body: impl Fn(Band<I>) -> Finished<I>,
) {
    let tile = Place::numbered::<I>(work, work.numbers[0] + arch::workgroup()[0]);
    let (mut place, mut later) = (tile, 0);
    loop {
        (place.rows, place.range) = (arch::uniform(place.rows), place.range.map(arch::uniform));
        // SAFETY: as the caller promises, and a barrier has passed since LDS was used.
        let is_suspect = place.rows > 0 && unsafe { run(Frame { work, place }, sources, &body) };
        if !super::repeats::<I>(work)
            || later == 0 && !any_wave::<I>(is_suspect)
            || (tile.token + later) * work.group >= tile.top + tile.rows
        {
            return;
        }
        // Other threads now store the same results.
        arch::await_stores();
        arch::barrier();
        (place, later) = (tile.alone(work, later), later + 1);
    }
}

/// Whether it `holds` in any wave. The whole workgroup calls it, once it has no more use for the slots.
#[inline(always)]
fn any_wave<const I: Design>(holds: bool) -> bool {
    let thread = arch::strip::anchored(arch::thread());
    arch::barrier();
    if thread.is_multiple_of(WAVE) {
        // SAFETY: no wave is using the slots, and each has its own word.
        unsafe { arch::lds_write(thread / WAVE, holds.into()) };
    }
    arch::barrier();
    // SAFETY: each wave has written its word.
    arch::any(unsafe { arch::lds_read(thread % (I.rows / 16)) } != 0)
}

/// Runs `body` on a tile that has rows, and says whether this wave suspects it.
///
/// # Safety
/// As for [`each`], and no wave is using LDS.
#[inline(always)]
unsafe fn run<const I: Design>(
    frame @ Frame { work, place }: Frame<I>,
    sources: Sources,
    body: impl Fn(Band<I>) -> Finished<I>,
) -> bool {
    let (mut step, mut is_suspect) = (place.first_step(), false);
    let mut feed = Feed {
        sources,
        step,
        run: Run::new(frame, step, 0),
        slot: 0,
        #[cfg(target_arch = "amdgpu")]
        held: Default::default(),
    };
    unrolled!(slot below I.slots as usize - 1 => feed.request(frame, Feed::<I>::LATER[slot][0], slot as u32));
    if arch::first_lane(arch::thread() / WAVE) * 16 < place.rows {
        Finished(_, is_suspect) = body(Band::new(frame, feed));
    } else {
        // A wave with no rows only brings tiles.
        let mut has_more = true;
        while has_more {
            unrolled!(product below 4 => if const { I.pass.products() }[product] {
                feed.take(frame, product);
            });
            (step, has_more) = place.after::<I>(work, step);
        }
    }
    arch::await_copies::<0>();
    is_suspect
}

impl<const I: Design> Feed<I> {
    /// The product that comes so many turns after each.
    const LATER: [[usize; 4]; 4] = {
        let (mut later, mut at) = ([[0, 1, 2, 3]; 4], 4);
        while at < 16 {
            let mut product = (later[at / 4 - 1][at % 4] + 1) % 4;
            while !I.pass.products()[product] {
                product = (product + 1) % 4;
            }
            (later[at / 4][at % 4], at) = (product, at + 1);
        }
        later
    };

    /// The columns of a head that a `product` reads, as the first and their number.
    #[inline(always)]
    fn columns(frame: Frame<I>, product: usize) -> [u32; 2] {
        if product < 2 { [0, I.depth] } else { [frame.place.left, I.width] }
    }

    #[inline(always)]
    fn request(&mut self, frame: Frame<I>, product: usize, _slot: u32) {
        let (tensor, columns) =
            (self.sources.streamed[super::source(product)], Self::columns(frame, product));
        // SAFETY: past the last barrier, no wave is using that slot.
        unsafe {
            cfg_select! {
                target_arch = "amdgpu" => self.held = gather::request(frame, tensor, self.run, columns, product >= 2),
                _ => gather::copy(frame, tensor, self.run, columns, _slot * I.slot_bytes()),
            }
        }
        arch::close_copies();
        arch::keep_order();
        if Self::LATER[1][product] == 0 {
            // Past the last step no column is taken, and so nothing is read.
            self.step = frame.place.after::<I>(frame.work, self.step).0;
            self.run = Run::new(frame, self.step, 0);
        }
    }

    /// Where the tile of this `product`, which is the next, is in LDS until the one after it is taken.
    #[inline(always)]
    pub(super) fn take(&mut self, frame: Frame<I>, product: usize) -> u32 {
        let is_fixed = const {
            I.slots == 2 && matches!(I.pass.products(), [_, false, ..] | [.., true, true])
        };
        let slot = if is_fixed {
            u32::from(Self::LATER[1][0] == product || product == 3)
        } else {
            self.slot
        };
        #[cfg(target_arch = "amdgpu")]
        // SAFETY: a barrier has passed since any wave read this slot.
        unsafe {
            gather::deliver(
                self.held,
                Self::columns(frame, product)[1],
                product >= 2,
                slot * I.slot_bytes(),
            );
        }
        match I.slots {
            2 => arch::await_copies::<0>(),
            3 => arch::await_copies::<1>(),
            _ => arch::await_copies::<2>(),
        }
        arch::barrier();
        self.request(
            frame,
            Self::LATER[I.slots as usize - 1][product],
            if slot == 0 { I.slots } else { slot } - 1,
        );
        self.slot = if slot + 1 == I.slots { 0 } else { slot + 1 };
        slot * I.slot_bytes()
    }

    /// Does nothing: each product waits for its own tile.
    #[inline(always)]
    pub(super) fn expect(&self, _: Frame<I>, _sources: [bool; 2], _: [Step; 2]) {}

    /// Does nothing: the next barrier frees the slot.
    #[inline(always)]
    pub(super) fn release(&mut self, _source: usize) {}

    /// The rows of the held tensors.
    #[inline(always)]
    pub(super) fn hold<T: Half, const D: u32>(&mut self, frame: Frame<I>) -> [Operand<T, D>; 2] {
        unrolled!(side in 2 => match I.holds && const { I.pass.products() }[side] {
            true => frame.rows(self.sources.held[side]).load(),
            false => Operand::ZERO,
        })
    }

    /// Starts to add the product of the rows of one `side`, which registers do not hold, with the tile at offset `lds`.
    ///
    /// # Safety
    /// As for [`Flight::add`].
    #[inline(always)]
    pub(super) unsafe fn multiply_unheld<T: Half>(
        &self,
        frame: Frame<I>,
        side: usize,
        mut flight: Flight<STEP>,
        lds: u32,
    ) -> Flight<STEP> {
        let rows = frame.rows(self.sources.held[side]);
        unrolled!(square below (I.depth / SQUARE) as usize => {
            let first = square as u32 * SQUARE;
            // SAFETY: as the caller promises.
            flight = unsafe { flight.add::<T, SQUARE>(rows.from::<T>(first).load(), Staged::at(lds + first * ROW_BYTES, false)) };
            arch::keep_order();
        });
        flight
    }
}
