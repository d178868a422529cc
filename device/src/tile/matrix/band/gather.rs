//! How a wave brings its share of a step of a streamed tensor to LDS. What the tile does not take becomes zeros.
//!
//! Its tokens are in runs that lie in one page each, so that all its lanes share an address. Usually there is one.

use super::frame::{Frame, address};
use super::place::Step;
use crate::arch::{self, SQUARE, TARGET, WAVE, Window};
use crate::band::{Design, STEP, Sequences};
use crate::swizzle::{self, CHUNK_BYTES, ROW_BYTES, ROW_CHUNKS};
use crate::target::{Target, Vendor};

/// Whether tiles go straight to LDS, where one image of a tile serves it and its transpose.
pub(super) const IS_DIRECT: bool = matches!(TARGET.spec().vendor, Vendor::Nvidia);

/// The tokens of a step that a wave brings.
const SHARE: u32 = if IS_DIRECT { 16 } else { 8 };

/// The tokens that it loads chunks of at once.
const AT_ONCE: u32 = WAVE / ROW_CHUNKS;

/// Some of a wave's share of a step.
#[derive(Clone, Copy)]
pub(super) struct Run {
    step: Step,
    /// Where it lies in the streamed tensors. That token is its first that is read.
    indices: [u32; 3],
    /// Within the share: the tokens that are read, and where it ends.
    read: [u32; 2],
    end: u32,
}

#[inline(always)]
fn wave() -> u32 {
    arch::first_lane(arch::thread() / WAVE % (STEP / SHARE))
}

/// This thread's number. Some targets have no registers to keep what follows from it.
#[inline(always)]
fn thread() -> u32 {
    if let Target::Gfx11 | Target::Gfx12 = TARGET {
        arch::strip::anchored(arch::thread())
    } else {
        arch::thread()
    }
}

/// The indices in the streamed tensors of a `column` of a `step`, which the tile takes. Its page may not exist.
#[inline(always)]
pub(super) fn locate<const I: Design>(
    Frame { work, place }: Frame<I>,
    step: Step,
    column: u32,
) -> [u32; 3] {
    let (token, head) = (place.first[1] + column, place.streamed_head::<I>(work, step));
    if work.pages.table.is_null() {
        return [place.sequence, token, head];
    }
    let index = arch::uniform(token / work.pages.len.max(1));
    [arch::uniform(place.page(work.pages, index)), token - index * work.pages.len, head]
}

impl Run {
    /// The one that starts `from` tokens into this wave's share of a `step`.
    #[inline(always)]
    pub(super) fn new<const I: Design>(
        frame @ Frame { work, place }: Frame<I>,
        step: Step,
        from: u32,
    ) -> Self {
        let first = step.at + wave() * SHARE;
        let [start, mut stop] = place.range.map(|column| {
            column
                .wrapping_sub(first)
                .cast_signed()
                .max(from.cast_signed())
                .min(SHARE as i32)
                .cast_unsigned()
        });
        let (mut indices, mut end) = ([0; 3], SHARE);
        if start < stop {
            indices = locate(frame, step, first + start);
            if !work.pages.table.is_null() {
                let page_end = start + (work.pages.len - indices[1]);
                end = if page_end < stop { page_end } else { SHARE };
                stop = if indices[0] < work.pages.count { stop.min(end) } else { start };
            }
        }
        Self { step, indices, read: [start, stop], end }
    }

    /// Where the share would start in `tensor`, if all of it were in this run.
    #[inline(always)]
    fn start(self, tensor: Sequences) -> *mut u8 {
        address(tensor, self.indices).wrapping_sub((self.read[0] * tensor.steps[1] as u32) as usize)
    }

    #[inline(always)]
    fn reads(self, token: u32) -> bool {
        token.wrapping_sub(self.read[0]) < self.read[1] - self.read[0]
    }

    /// For a `thread`'s chunk of a `turn` in a `square` from column `left` on: a window, an offset, its token within
    /// the share, and whether it is read.
    #[inline(always)]
    fn chunk<const I: Design>(
        self,
        frame: Frame<I>,
        tensor: Sequences,
        [thread, left]: [u32; 2],
        [turn, square]: [usize; 2],
    ) -> (Window, u32, u32, bool) {
        let (token, chunk) =
            (thread % WAVE / ROW_CHUNKS + turn as u32 * AT_ONCE, thread % ROW_CHUNKS);
        let start = self.start(tensor).wrapping_add(2 * left as usize);
        let (window, first) = (
            Window::new(start, token * tensor.steps[1] as u32 + chunk * CHUNK_BYTES),
            square as u32 * SQUARE,
        );
        (window, 2 * first, token, self.reads(token) && left + first + 8 * chunk < frame.work.width)
    }
}

/// `$body` for each of this thread's chunks of a share that has this `$width`.
macro_rules! each_chunk {
    ([$turn:ident, $square:ident] in $width:expr => $body:expr) => {
        repeat!($turn in (SHARE / AT_ONCE) as usize => repeat!($square in ($width / SQUARE) as usize => $body))
    };
}

/// The offset in a slot of a `thread`'s chunk of a `token` within its share, in a `square`.
#[inline(always)]
fn offset(thread: u32, token: u32, square: usize) -> u32 {
    let place = arch::strip::place_of(thread / WAVE % (STEP / SHARE) * SHARE + token);
    square as u32 * SQUARE * ROW_BYTES + swizzle::offset(place, thread % ROW_CHUNKS)
}

/// Starts to copy the share that starts with `run`, for these `columns`, to the slot at offset `lds`.
///
/// # Safety
/// The tensor is a streamed one, and no wave is using that slot.
#[cfg(target_arch = "nvptx64")]
#[inline(always)]
pub(super) unsafe fn copy<const I: Design>(
    frame: Frame<I>,
    tensor: Sequences,
    mut run: Run,
    columns: [u32; 2],
    lds: u32,
) {
    let mut from = 0;
    if !TARGET.spec().has_copy_engine
        && run.read[0] == 0
        && run.read[1] == SHARE
        && frame.work.width == I.depth
    {
        return each_chunk!([turn, square] in columns[1] => {
            let (window, at, token, _) = run.chunk(frame, tensor, [thread(), columns[0]], [turn, square]);
            // SAFETY: all of it is the tensor's, and each chunk has one thread.
            unsafe { window.copy_to_lds(at, true, true, lds + offset(thread(), token, square)) }
        });
    }
    core::hint::cold_path();
    loop {
        let thread = arch::strip::anchored(arch::thread());
        each_chunk!([turn, square] in columns[1] => {
            let (window, at, token, is_read) = run.chunk(frame, tensor, [thread, columns[0]], [turn, square]);
            // SAFETY: what is read is the tensor's, and each chunk is in one run of one thread.
            unsafe { window.copy_to_lds(at, from <= token && token < run.end, is_read, lds + offset(thread, token, square)) }
        });
        if run.end == SHARE {
            return;
        }
        from = run.end;
        run = Run::new(frame, run.step, from);
    }
}

#[cfg(target_arch = "amdgpu")]
pub(super) use through_registers::*;

#[cfg(target_arch = "amdgpu")]
mod through_registers {
    use core::simd::u32x4;

    use super::*;
    use crate::arch::{Access, Reuse};
    use crate::tile::matrix::readers::{Columns, Panel, Reader};

    const ACCESS: Access = Access { aligned: true, reuse: Reuse::Again };

    /// A thread's words of a share on their way, in fours.
    pub(in super::super) type Held = [u32x4; 8];

    /// Starts to load the share that starts with `run`, for these `columns`: by chunks, or by pairs if LDS is to
    /// have it `transposed`.
    ///
    /// # Safety
    /// The tensor is a streamed one.
    #[inline(always)]
    pub(in super::super) unsafe fn request<const I: Design>(
        frame: Frame<I>,
        tensor: Sequences,
        mut run: Run,
        [left, width]: [u32; 2],
        transposed: bool,
    ) -> Held {
        let load = move |run: Run| {
            let (mut held, thread) = ([u32x4::splat(0); 8], thread());
            if !transposed {
                each_chunk!([turn, square] in width => {
                    let (window, at, _, is_read) = run.chunk(frame, tensor, [thread, left], [turn, square]);
                    // SAFETY: what is read is the tensor's.
                    held[turn * (width / SQUARE) as usize + square] = unsafe { window.load(16, at, is_read, ACCESS) };
                });
                return held;
            }
            repeat!(turn in width.div_ceil(2 * WAVE) as usize => {
                let column = arch::strip::column_at(thread % WAVE * 2) + turn as u32 * 2 * WAVE;
                repeat!(token in SHARE as usize => {
                    let start = run.start(tensor).wrapping_add((2 * left + token as u32 * tensor.steps[1] as u32) as usize);
                    let window = Window::new(start, 0).only_if(run.reads(token as u32));
                    // SAFETY: likewise.
                    held[2 * turn + token / 4][token % 4] =
                        unsafe { window.load(4, 2 * column, left + column < frame.work.width, ACCESS)[0] };
                });
            });
            held
        };
        let mut held = load(run);
        while run.end < SHARE {
            run = Run::new(frame, run.step, run.end);
            let more = load(run);
            unrolled!(at below 8 => held[at] |= more[at]);
        }
        held
    }

    /// Puts what was requested in the slot at offset `lds`.
    ///
    /// # Safety
    /// No wave is using that slot.
    #[inline(always)]
    pub(in super::super) unsafe fn deliver(held: Held, width: u32, transposed: bool, lds: u32) {
        if !transposed {
            each_chunk!([turn, square] in width => {
                let at = offset(arch::thread(), arch::thread() % WAVE / ROW_CHUNKS + turn as u32 * AT_ONCE, square);
                // SAFETY: as the caller promises, and each chunk has one thread.
                unsafe { arch::lds_write_16(lds + at, held[turn * (width / SQUARE) as usize + square]) };
            });
            return;
        }
        let panel = Panel {
            start: core::ptr::null_mut(),
            stride: 0,
            step: 0,
            rows: 0,
            tile_rows: 2 * WAVE,
            room: width.min(2 * WAVE),
            threads: STEP / SHARE * WAVE,
            input: crate::matrix::Input::Bf16,
            is_for_strips: true,
        };
        repeat!(turn in width.div_ceil(2 * WAVE) as usize => {
            let mut pairs = <Columns>::NOTHING;
            repeat!(token in SHARE as usize => pairs[0][token] = held[2 * turn + token / 4][token % 4]);
            // SAFETY: as the caller promises, and that reader reads nothing here.
            unsafe { <Columns>::new(panel).deliver(pairs, lds + turn as u32 * 2 * WAVE * ROW_BYTES) };
        });
    }
}
