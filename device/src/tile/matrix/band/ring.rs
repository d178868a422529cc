//! The feed of a GPU with a copy engine. The last team keeps a ring of slots full for each streamed tensor, and the
//! others multiply out of them. Workgroups stay for tile after tile, so the next one's loads overlap this one's end.

use core::mem::transmute;
use core::simd::u32x4;

use super::frame::Frame;
use super::gather::{self, Run};
use super::place::{Place, Step};
use super::{Band, Finished, Maps};
use crate::arch::bulk::{self, Barrier};
use crate::arch::matrix::{self, Operands};
use crate::arch::{self, OCTETS, Reuse, SQUARE, TARGET, WAVE, Window, strip};
use crate::band::{Bands, Design, STEP, Sources, TEAM_ROWS};
use crate::swizzle::{self, CHUNK_BYTES, ROW_BYTES, ROW_CHUNKS};
use crate::tile::matrix::flight::{Flight, Square};
use crate::tile::matrix::sums::{each_octet, position};
use crate::tile::{Half, Operand};

/// Whether products run in the background.
pub(super) const OVERLAPS: bool = true;

const TEAM: u32 = TARGET.spec().team_size;
const SQUARE_BYTES: u32 = SQUARE * ROW_BYTES;

/// Where LDS has a word for each wave, after the barriers. It has a bit for each round, modulo 32, whose tile that wave
/// suspects.
const SUSPECTS: u32 = 256;

/// Where a tile's place is in LDS, after those.
const PLACE: u32 = 512;
const PLACE_WORDS: usize = size_of::<Place>() / 4;

/// The held rows and the place take their turns as one more slot.
const HELD: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Feed<const I: Design> {
    /// How far each ring has turned.
    turns: [u32; 3],
    /// 0 or 1. A `bool` would leave padding, which LLVM keeps in memory.
    has_boxes: u32,
}

impl<const I: Design> Feed<I> {
    const SLOTS: [u32; 3] = [I.slots.div_ceil(2), I.slots / 2, 1];

    /// The next slot of a `ring` among those of all, and its lap's parity.
    #[inline(always)]
    fn next(self, ring: usize) -> (u32, u32) {
        let (first, slots) = ([0, Self::SLOTS[0], I.slots][ring], Self::SLOTS[ring]);
        (first + self.turns[ring] % slots, self.turns[ring] / slots % 2)
    }

    #[inline(always)]
    fn turn(&mut self, ring: usize) {
        let (turns, slots) = (self.turns[ring].wrapping_add(1), Self::SLOTS[ring]);
        self.turns[ring] = if slots.is_power_of_two() { turns } else { turns % (2 * slots) };
    }

    /// Those that tell when a `slot` has been filled, and emptied.
    #[inline(always)]
    fn barriers(slot: u32) -> [Barrier; 2] {
        // SAFETY: the start of LDS has two for each slot, which `each` makes.
        unsafe { [Barrier::at(16 * slot), Barrier::at(16 * slot + 8)] }
    }

    #[inline(always)]
    fn start(slot: u32) -> u32 {
        slot * I.slot_bytes() + const { I.ring_start(TARGET) }
    }

    /// Where a team's rows of one held `side` start in LDS.
    #[inline(always)]
    fn held_start(side: usize, team: u32) -> u32 {
        Design::HELD_START + (side as u32 * I.rows / TEAM_ROWS + team) * I.slot_bytes()
    }

    /// Whether the copy engine brings the steps from the `first` to the `last`.
    #[inline(always)]
    fn are_boxes(self, place: Place, [first, last]: [Step; 2]) -> bool {
        (if self.has_boxes != 0 { place.range[0] } else { u32::MAX } <= first.at)
            & (last.at + STEP <= place.range[1])
    }

    /// Waits until a `ring`'s next slot is full.
    #[inline(always)]
    fn acquire(self, ring: usize) {
        let (slot, parity) = self.next(ring);
        Self::barriers(slot)[0].wait(parity);
    }

    /// Lets products start, once those of the `sources` that are named have come for these `steps`.
    #[inline(always)]
    pub(super) fn expect(&self, frame: Frame<I>, sources: [bool; 2], steps: [Step; 2]) {
        unrolled!(source below 2 => if sources[source] {
            self.acquire(source);
        });
        // Matrix instructions need a fence to see what threads have written.
        if (sources[0] || sources[1]) && !self.are_boxes(frame.place, steps) {
            matrix::publish_writes();
        }
        matrix::open();
    }

    /// Where the tile of this `product` is in LDS, until it is released.
    #[inline(always)]
    pub(super) fn take(&mut self, _: Frame<I>, product: usize) -> u32 {
        Self::start(self.next(super::source(product)).0)
    }

    /// Tells that this wave has finished with a `ring`'s slot. Each thread that has read LDS says so itself, since
    /// NVIDIA's race detector does not let one lane speak for its wave.
    #[inline(always)]
    pub(super) fn release(&mut self, ring: usize) {
        let emptied = Self::barriers(self.next(ring).0)[1];
        if ring == HELD {
            emptied.arrive()
        } else {
            emptied.arrive_once()
        }
        self.turn(ring);
    }

    /// The rows of the held tensors.
    #[inline(always)]
    pub(super) fn hold<T: Half, const D: u32>(&mut self, _: Frame<I>) -> [Operand<T, D>; 2] {
        let (mut held, origin) = ([Operand::ZERO; 2], strip::origin().map(strip::anchored));
        if I.holds {
            unrolled!(side below 2 => if I.pass.products()[side] {
                each_octet!([square, octet] in D => held[side].0[square][octet][0] = u32x4::from_array(unrolled!(word in 4 => {
                    let [row, column] = position(origin, [0, octet], 2 * word);
                    let start = Self::held_start(side, row / TEAM_ROWS) + square as u32 * SQUARE_BYTES;
                    // SAFETY: the slot is full.
                    unsafe { arch::lds_read((start + swizzle::offset(row % TEAM_ROWS, column / 8)) / 4 + column % 8 / 2) }
                })));
            });
            self.release(HELD);
        }
        held
    }

    /// Starts to add the product of the rows of one `side`, which stay in LDS, with the tile at offset `lds`.
    ///
    /// # Safety
    /// As for [`Flight::add`].
    #[inline(always)]
    pub(super) unsafe fn multiply_unheld<T: Half>(
        &self,
        _: Frame<I>,
        side: usize,
        mut flight: Flight<STEP>,
        lds: u32,
    ) -> Flight<STEP> {
        let rows = Self::held_start(side, arch::first_lane(arch::thread() / TEAM));
        let mut quads = unrolled!(quad in 2 * OCTETS => flight.quads[quad]);
        // SAFETY: as the caller promises, and the rows stay until the tile ends.
        unrolled!(square below (I.depth / SQUARE) as usize => unrolled!(half below 2 => unsafe {
            let starts = [rows, lds].map(|start| matrix::descriptor(0) + (start + square as u32 * SQUARE_BYTES) / CHUNK_BYTES);
            let operands = Operands::at::<Square<T, false, true>>(starts, half as u32);
            matrix::multiply::<_, Square<T, false, true>>(&mut quads, operands, flight.restarts && square + half == 0);
        }));
        repeat!(quad in 2 * OCTETS => flight.quads[quad] = quads[quad]);
        flight
    }

    /// Once a `ring`'s next slot is empty, has the whole last team `copy` to its offset. Only the first wave follows the
    /// barriers, so the others need not keep up with it in between.
    #[inline(always)]
    fn fill(&mut self, ring: usize, is_first_wave: bool, copy: impl FnOnce(u32)) {
        let (slot, parity) = self.next(ring);
        let [filled, emptied] = Self::barriers(slot);
        if is_first_wave {
            emptied.wait(parity ^ 1);
        }
        bulk::team_barrier();
        copy(Self::start(slot));
        filled.expect_words();
        bulk::team_barrier();
        if is_first_wave {
            filled.arrive_once();
        }
    }

    /// Brings a tile's place and its held rows.
    #[inline(always)]
    fn bring_rows(&mut self, frame: Frame<I>, sources: Sources, is_first_wave: bool) {
        self.fill(HELD, is_first_wave, move |_| {
            let thread = strip::anchored(arch::thread()) % TEAM;
            let (mut row, chunk) = (thread / ROW_CHUNKS, thread % ROW_CHUNKS);
            // SAFETY: the slot is empty, a row that exists is the tensor's, and each chunk has one thread.
            unsafe {
                if thread == 0 {
                    let words = transmute::<Place, [u32; PLACE_WORDS]>(frame.place);
                    repeat!(at in PLACE_WORDS => arch::lds_write(PLACE / 4 + at as u32, words[at]));
                }
                while row < frame.work.rows && frame.place.rows > 0 {
                    unrolled!(side below 2 => if I.pass.products()[side] {
                        let tensor = sources.held[side];
                        let window = Window::new(frame.start(tensor), frame.offset(tensor, row) + chunk * CHUNK_BYTES);
                        let lds = Self::held_start(side, row / TEAM_ROWS) + swizzle::offset(row % TEAM_ROWS, chunk);
                        repeat!(square in (I.depth / SQUARE) as usize => {
                            let first = square as u32 * SQUARE;
                            let exists = row < frame.place.rows && first + 8 * chunk < frame.work.width;
                            window.copy_to_lds(2 * first, true, exists, lds + first * ROW_BYTES);
                        });
                    });
                    row += TEAM / ROW_CHUNKS;
                }
            }
        });
        self.turn(HELD);
    }

    /// Brings each of a tile's steps: whole ones by the copy engine if it can, and others by threads.
    #[inline(always)]
    fn bring_steps(
        &mut self,
        frame @ Frame { work, place }: Frame<I>,
        Maps(maps): Maps,
        sources: Sources,
        is_first_wave: bool,
    ) {
        let (mut step, mut has_more) = (place.first_step(), true);
        while has_more {
            if !self.are_boxes(place, [step; 2]) {
                let run = Run::new(frame, step, 0);
                // SAFETY: the slot is empty.
                unrolled!(source below 2 => self.fill(source, is_first_wave, move |lds| unsafe {
                    gather::copy(frame, sources.streamed[source], run, [0, I.depth], lds);
                }));
            } else if is_first_wave {
                let [outer, token, head] = gather::locate(frame, step, step.at);
                unrolled!(source below 2 => {
                    let (slot, parity) = self.next(source);
                    let ([filled, emptied], first) = (Self::barriers(slot), head * sources.streamed[source].steps[2] as u32);
                    emptied.wait(parity ^ 1);
                    if bulk::is_elected() {
                        filled.expect(I.slot_bytes());
                        // SAFETY: likewise, and the map's box is a square.
                        unrolled!(square below (I.depth / SQUARE) as usize => unsafe {
                            let (at, lds) = ([first + square as u32 * ROW_BYTES, token, outer], Self::start(slot) + square as u32 * SQUARE_BYTES);
                            bulk::load_box(maps[source], at, lds, filled, 1, Reuse::Again);
                        });
                    }
                });
            }
            unrolled!(source below 2 => self.turn(source));
            (step, has_more) = place.after::<I>(work, step);
        }
    }
}

/// How far a workgroup has come. It takes a tile in each round, and then goes through the suspect ones again.
#[derive(Clone, Copy)]
struct Visit<const I: Design> {
    round: u32,
    /// 0 for the whole tile, and otherwise which of its tokens is alone, counted from 1.
    token: u32,
}

impl<const I: Design> Visit<I> {
    /// The number of its tile. Rounds go back and forth, which evens out tiles that shorten.
    #[inline(always)]
    fn number(self, work: Bands) -> u32 {
        let own = if self.round.is_multiple_of(2) {
            arch::workgroup()[0]
        } else {
            work.workgroups - 1 - arch::workgroup()[0]
        };
        work.numbers[0] + self.round * work.workgroups + own
    }

    #[inline(always)]
    fn exists(self, work: Bands) -> bool {
        self.number(work) < work.numbers[1]
    }

    #[inline(always)]
    fn place(self, work: Bands) -> Place {
        let place = Place::numbered::<I>(work, self.number(work));
        if self.token == 0 { place } else { place.alone(work, self.token - 1) }
    }

    /// Notes that this wave suspects its tile.
    #[inline(always)]
    fn suspect(self) {
        core::hint::cold_path();
        let thread = strip::anchored(arch::thread());
        if self.token == 0 && thread.is_multiple_of(WAVE) {
            let word = SUSPECTS / 4 + thread / WAVE;
            // SAFETY: it is this thread's until the workgroup meets.
            unsafe { arch::lds_write(word, arch::lds_read(word) | 1 << (self.round % 32)) }
        }
    }

    /// The one that follows. The whole workgroup calls it, and meets after its last whole tile.
    #[inline(always)]
    fn next(self, work: Bands) -> Self {
        let mut next = Self { round: self.round + 1, token: self.token.min(1) };
        if !super::repeats::<I>(work) || self.token == 0 && next.exists(work) {
            return next;
        }
        core::hint::cold_path();
        if self.token == 0 {
            // This also orders the stores so far before those of the same results by other threads.
            arch::barrier();
            next = Self { round: 0, token: 1 };
        } else if self.token < work.rows {
            return Self { token: self.token + 1, ..self };
        }
        let wave = (strip::anchored(arch::thread()) % WAVE).min(I.rows / 16 - 1);
        // SAFETY: nothing writes it once the workgroup has met.
        let rounds = unsafe { arch::lds_read(SUSPECTS / 4 + wave) };
        if !arch::any(rounds != 0) {
            return Self { round: self.round + 1, ..self };
        }
        while !arch::any(rounds >> (next.round % 32) & 1 != 0) {
            next.round += 1;
        }
        next
    }
}

/// Runs `body` on each of this workgroup's tiles.
///
/// # Safety
/// The launch is as `work` and the design say, and the `maps` and `sources` suit it.
#[inline(always)]
pub(super) unsafe fn each<const I: Design>(
    work: Bands,
    maps: Maps,
    sources: Sources,
    body: impl Fn(Band<I>) -> Finished<I>,
) {
    let mut feed = Feed::<I> { turns: [0; 3], has_boxes: sources.has_boxes.into() };
    let mut visit = Visit::<I> { round: 0, token: 0 };
    if super::repeats::<I>(work) && arch::thread() < I.rows / 16 {
        // SAFETY: each word has one thread, and the workgroup is about to meet.
        unsafe { arch::lds_write(SUSPECTS / 4 + arch::thread(), 0) };
    }
    if arch::thread() <= I.slots {
        let ([filled, emptied], waves) = (Feed::<I>::barriers(arch::thread()), work.rows / 16);
        filled.init(1);
        emptied.init(if arch::thread() == I.slots { waves * WAVE } else { waves });
    }
    bulk::meet(1);
    let team = arch::first_lane(arch::thread() / TEAM);
    if team == I.rows / TEAM_ROWS {
        // SAFETY: with the others' counts, this adds up to what the teams started with.
        unsafe {
            if I.rows > 128 {
                bulk::set_registers::<false, 32>()
            } else {
                bulk::set_registers::<false, 40>()
            }
        };
        let is_first_wave = arch::first_lane(arch::thread() % TEAM) == 0;
        while visit.exists(work) {
            let frame = Frame { work, place: visit.place(work) };
            feed.bring_rows(frame, sources, is_first_wave);
            if frame.place.rows > 0 {
                feed.bring_steps(frame, maps, sources, is_first_wave);
            }
            visit = visit.next(work);
        }
        arch::close_copies();
        arch::await_copies::<0>();
    } else {
        // SAFETY: as above.
        unsafe {
            if I.rows > 128 {
                bulk::set_registers::<true, 160>()
            } else {
                bulk::set_registers::<true, 232>()
            }
        };
        arch::enter();
        while visit.exists(work) && team * TEAM_ROWS < work.rows {
            feed.acquire(HELD);
            if !I.holds {
                matrix::publish_writes();
            }
            let mut words = [0; PLACE_WORDS];
            // SAFETY: the slot is full, and has a place. Through a lane, the driver's compiler knows that all share it.
            let place = unsafe {
                let word =
                    arch::lds_read(PLACE / 4 + (arch::thread() % WAVE).min(PLACE_WORDS as u32 - 1));
                repeat!(at in PLACE_WORDS => words[at] = arch::from_lane(word, at as u32));
                transmute::<[u32; PLACE_WORDS], Place>(words)
            };
            if place.rows > 0 {
                let is_suspect;
                Finished(feed, is_suspect) = body(Band::new(Frame { work, place }, feed));
                if is_suspect {
                    visit.suspect();
                }
            }
            if place.rows == 0 || !I.holds {
                feed.release(HELD);
            }
            visit = visit.next(work);
        }
        if super::repeats::<I>(work) && team * TEAM_ROWS >= work.rows {
            // A team with no rows only meets the others.
            arch::barrier();
        }
    }
}
