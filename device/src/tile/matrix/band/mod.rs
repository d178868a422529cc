//! Tiles whose rows each meet a band of columns: the verbs that attention is written in.
//!
//! A [`Band`] holds its rows, and takes the columns a step at a time. Each step has the
//! [products](Pass::products) of its pass, which the kernel starts in their order and then lands. Those
//! that its pass lacks do nothing.
//!
//! A weight of 0 still multiplies its column, so an infinity or a NaN there reaches rows whose bands lack it. A forward
//! tile that [suspects](Band::suspect) this is run again for each of its tokens [alone](place::Place::alone).

#[cfg_attr(processor = "sm_90", path = "ring.rs")]
#[cfg_attr(not(processor = "sm_90"), path = "relay.rs")]
mod feed;
mod frame;
mod gather;
#[cfg(processor = "gfx11-generic")]
mod lone;
mod pair;
mod place;
mod shelf;

use self::feed::Feed;
pub(crate) use self::frame::Frame;
pub(crate) use self::pair::Pair;
pub(crate) use self::place::Step;
pub(crate) use self::shelf::Shelf;
use super::flight::Flight;
pub(crate) use super::flight::Maps;
use super::sums::{each_octet, position, row_of, sums};
use crate::arch::{self, SQUARE, strip};
use crate::band::{Bands, Design, Pass, STEP, Sources};
use crate::format::DataType;
use crate::target::Target;
use crate::tile::entry::Unstarted;
use crate::tile::{ByRow, Half, Operand, Staged, Sums};

/// The streamed tensor that a `product` reads.
#[inline(always)]
fn source(product: usize) -> usize {
    usize::from(product == 1 || product == 2)
}

/// Whether a suspect tile is run again. Where sequences have one query, each is alone already.
#[inline(always)]
fn repeats<const I: Design>(work: Bands) -> bool {
    matches!(I.pass, Pass::Forward) && work.lens[0] > 1
}

/// The waves that multiply one tile.
pub(crate) struct Band<const I: Design> {
    pub(crate) frame: Frame<I>,
    feed: Feed<I>,
    /// Where each row's band starts and ends.
    bands: ByRow<[u32; 2]>,
    /// Whether this wave wants the tile run again.
    is_suspect: bool,
}

/// What a kernel gives back once it has taken every step, with whether the tile is suspect.
pub(crate) struct Finished<const I: Design>(Feed<I>, bool);

/// A product with this number that has been started.
pub(crate) struct Started<const PRODUCT: usize, const N: u32>(Flight<N>);

impl Unstarted<Bands> {
    /// Runs `body` on each of this workgroup's tiles.
    #[inline(always)]
    pub(crate) fn each<const I: Design>(
        &self,
        maps: Maps,
        sources: Sources,
        body: impl Fn(Band<I>) -> Finished<I>,
    ) {
        // SAFETY: the host has checked the tensors against the work, and launches as the design says.
        unsafe { feed::each(self.0, maps, sources, body) }
    }
}

impl<const I: Design> Band<I> {
    /// Whether products run in the background. Otherwise to start one early only takes registers.
    pub(crate) const OVERLAPS: bool = feed::OVERLAPS;

    #[inline(always)]
    fn new(frame: Frame<I>, feed: Feed<I>) -> Self {
        Self { frame, feed, bands: frame.bands(), is_suspect: false }
    }

    /// Its rows of the held tensors. It is the first call.
    #[inline(always)]
    pub(crate) fn hold<T: Half, const D: u32>(&mut self) -> [Operand<T, D>; 2] {
        let held = self.feed.hold(self.frame);
        unrolled!(side in 2 => held[side].settled())
    }

    #[inline(always)]
    pub(crate) fn first_step(&self) -> Step {
        self.frame.place.first_step()
    }

    /// The step that follows, and whether there is one.
    #[inline(always)]
    pub(crate) fn after(&self, step: Step) -> (Step, bool) {
        self.frame.place.after::<I>(self.frame.work, step)
    }

    /// Whether each row meets any column.
    #[inline(always)]
    pub(crate) fn meets_any(&self) -> ByRow<bool> {
        self.bands.map(|[start, end]| start < end)
    }

    /// A `step`'s sums, with `filler` outside each row's band.
    #[inline(always)]
    pub(crate) fn masked(&self, step: Step, sums: Sums<STEP>, filler: f32) -> Sums<STEP> {
        if !self.frame.place.cuts(step) {
            return sums;
        }
        core::hint::cold_path();
        let first = step.at + strip::anchored(strip::origin()[1]);
        let bands = self
            .bands
            .map(move |band| band.map(move |column| column.wrapping_sub(first).cast_signed()));
        sums!([square, octet, at] in STEP => {
            let ([start, end], column) = (bands.0[row_of(at)], position([0; 2], [square, octet], at)[1].cast_signed());
            if start <= column && column < end { sums.0[square][octet][at] } else { filler }
        })
    }

    /// Starts product 0 or 1: any `first` sums, plus that side's `held` rows times the transpose of the step's. Where
    /// products overlap, 1 follows 0 at once and has no such sums.
    #[inline(always)]
    pub(crate) fn scores<const PRODUCT: usize, T: Half, const D: u32>(
        &mut self,
        step: Step,
        first: Option<Sums<STEP>>,
        held: Operand<T, D>,
    ) -> Started<PRODUCT, STEP> {
        if !I.pass.products()[PRODUCT] {
            return Started(Flight::of(Sums::ZERO));
        }
        let flight = if let Some(sums) = first { Flight::of(sums) } else { Flight::new() };
        if PRODUCT == 0 {
            self.feed.expect(self.frame, [true, I.pass.products()[1]], [step; 2]);
        }
        self.start_scores(flight, held)
    }

    #[inline(always)]
    fn start_scores<const PRODUCT: usize, T: Half, const D: u32>(
        &mut self,
        flight: Flight<STEP>,
        held: Operand<T, D>,
    ) -> Started<PRODUCT, STEP> {
        let lds = self.feed.take(self.frame, PRODUCT);
        // SAFETY: the tile stays until it is released.
        Started(unsafe {
            match I.holds {
                true => flight.add(held, Staged::at(lds, false)),
                false => self.feed.multiply_unheld::<T>(self.frame, PRODUCT, flight, lds),
            }
        })
    }

    /// Starts product 2 or 3: `sums`, plus `weights` times the step's rows.
    #[inline(always)]
    pub(crate) fn add<const PRODUCT: usize, T: Half, const W: u32>(
        &mut self,
        step: Step,
        sums: Sums<W>,
        weights: Operand<T, STEP>,
    ) -> Started<PRODUCT, W> {
        if !I.pass.products()[PRODUCT] {
            return Started(Flight::of(Sums::ZERO));
        }
        let lds = self.feed.take(self.frame, PRODUCT);
        #[cfg(processor = "gfx11-generic")]
        let (sums, weights) = if matches!(I.pass, Pass::Forward) {
            // SAFETY: as below.
            unsafe {
                lone::added(
                    (sums, weights),
                    (self.bands.0[0], step.at),
                    self.frame.place.first_cut(step),
                    lds,
                )
            }
        } else {
            (sums, weights)
        };
        let (flight, weights) = (Flight::of(sums), weights.settled());
        self.feed.expect(self.frame, [false, !I.pass.products()[1]], [step; 2]);
        // SAFETY: the tile stays until it is released.
        Started(unsafe { flight.add(weights, Staged::at(lds, gather::IS_DIRECT)) })
    }

    /// Waits for a product. The last of its pair has been started, and no later one.
    #[inline(always)]
    pub(crate) fn land<const PRODUCT: usize, const N: u32>(
        &mut self,
        started: Started<PRODUCT, N>,
    ) -> Sums<N> {
        self.land_before(started, PRODUCT.is_multiple_of(2) && I.pass.products()[PRODUCT | 1])
    }

    #[inline(always)]
    fn land_before<const PRODUCT: usize, const N: u32>(
        &mut self,
        Started(flight): Started<PRODUCT, N>,
        has_later: bool,
    ) -> Sums<N> {
        if !I.pass.products()[PRODUCT] {
            return Sums::ZERO;
        }
        let is_by_squares = !I.holds && PRODUCT == 0 && I.pass.products()[1];
        let sums =
            flight.land(u32::from(has_later) * if is_by_squares { I.depth / SQUARE } else { 1 });
        if PRODUCT >= 2 || !I.pass.products()[3 - PRODUCT] {
            self.feed.release(source(PRODUCT));
        }
        sums
    }

    /// The next step's scores, while this `step`'s weights are being added. Where products run in the background the
    /// scores go first, so that they can be worked on meanwhile.
    #[inline(always)]
    pub(crate) fn advance<T: Half, const D: u32, const W: u32>(
        &mut self,
        [step, next]: [Step; 2],
        (sums, weights): (Sums<W>, Operand<T, STEP>),
        held: Operand<T, D>,
    ) -> (Started<2, W>, Sums<STEP>) {
        let (sums, scores) = if Self::OVERLAPS {
            let (flight, weights, scores) = (Flight::of(sums), weights.settled(), Flight::new());
            self.feed.expect(self.frame, [true; 2], [step, next]);
            let (scores, lds) =
                (self.start_scores::<0, T, D>(scores, held), self.feed.take(self.frame, 2));
            // SAFETY: the tile stays until it is released.
            (Started(unsafe { flight.add(weights, Staged::at(lds, true)) }), scores)
        } else {
            (self.add(step, sums, weights), self.scores(next, None, held))
        };
        (sums, self.land_before(scores, true))
    }

    /// Has the tile run again if a row's `sums` hold a NaN that the `total` of its weights does not explain.
    #[inline(always)]
    pub(crate) fn suspect<const W: u32>(&mut self, sums: Sums<W>, total: ByRow) {
        // One instruction passes on a NaN from either of two sums.
        let mut probes = ByRow::splat(0.0);
        each_octet!([square, octet] in W => repeat!(pair in 4 => {
            let ([a, b], row) = (unrolled!(at in 2 => sums.0[square][octet][2 * pair + at]), row_of(2 * pair));
            probes.0[row] = core::intrinsics::fmaf32(a, b, probes.0[row]);
        }));
        self.is_suspect |= probes
            .zip(total, |probe: f32, total: f32| probe.is_nan() & !total.is_nan())
            .any_in_wave();
    }

    /// It has taken every step.
    #[inline(always)]
    pub(crate) fn finish(self) -> Finished<I> {
        Finished(self.feed, self.is_suspect)
    }
}

impl<const N: u32> Sums<N> {
    /// As [`Self::narrow`], for what is only to be multiplied. Where software rounds, ties go away from zero, and a NaN
    /// must be one that arithmetic has made or taken from a bf16.
    #[inline(always)]
    pub(crate) fn factors<T: Half>(self) -> Operand<T, N> {
        if gather::IS_DIRECT
            || matches!((T::DTYPE, arch::TARGET), (DataType::F16, _) | (_, Target::Gfx950))
        {
            return self.narrow();
        }
        let mut operand = Operand::<T, N>::ZERO;
        each_octet!([square, octet] in N => repeat!(word in 4 => {
            let [low, high] = unrolled!(at in 2 => self.0[square][octet][2 * word + at].to_bits().wrapping_add(0x8000));
            operand.0[square][octet][0][word] = arch::pick_bytes(low, high, [2, 3, 6, 7]);
        }));
        operand
    }

    /// These, computed before any product is next waited for.
    #[inline(always)]
    pub(crate) fn meanwhile(self) -> Self {
        self.map(|value| f32::from_bits(strip::settled(value.to_bits())))
    }
}

impl ByRow {
    /// As [`Sums::meanwhile`].
    #[inline(always)]
    pub(crate) fn meanwhile(self) -> Self {
        self.map(|value| f32::from_bits(strip::settled(value.to_bits())))
    }
}

impl ByRow<bool> {
    /// Whether it holds in any of this wave's threads.
    #[inline(always)]
    pub(crate) fn any_in_wave(self) -> bool {
        arch::any(self.0[0] | self.0[strip::ROWS - 1])
    }
}
