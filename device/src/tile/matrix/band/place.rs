//! From a tile's number to its rows, and to the columns that they meet.
//!
//! Whatever the tensors of bounds, ends and pages hold, each row is in exactly one tile, and every access is
//! inside a tensor. A tile that depends on a bad number is spoilt.

use crate::arch::{self, WAVE};
use crate::band::{Bands, Design, Pages, STEP, chunk_len};
use crate::tile::thread::take_digit;

/// The word at `index` of an array of the work's, which has that many.
#[inline(always)]
fn word(words: *mut u8, index: u32) -> u32 {
    // SAFETY: the host has checked the array's length.
    unsafe { words.cast::<u32>().add(index as usize).read() }
}

/// Waits for the launch before this one, once these `words` have been computed.
#[inline(always)]
pub(super) fn enter_with<const N: usize>(words: [u32; N]) {
    let mut all = 0;
    unrolled!(at below N => all ^= words[at]);
    arch::touch(if arch::TARGET.spec().starts_early { all } else { 0 });
    arch::enter();
}

/// The least of a wave's words.
#[inline(always)]
fn least(word: u32) -> u32 {
    arch::uniform(arch::merge_lanes([word], WAVE, |[a], [b]| [a.min(b)])[0])
}

/// One sequence's part of the tensors.
#[derive(Clone, Copy)]
pub(super) struct Sequence {
    /// Its index in their first dimension, and its first token in their second.
    index: u32,
    first: u32,
    /// The queries and the keys that it has room for.
    lens: [u32; 2],
    /// Where the keys that it has start and end.
    keys: [u32; 2],
    /// The tiles of statistics before its own.
    slot: u32,
    is_spoilt: bool,
}

impl Sequence {
    /// The one at `index`, where they are not packed.
    #[inline(always)]
    pub(super) fn at(work: Bands, index: u32) -> Self {
        let words = unrolled!(at in 2 => match work.bounds[at].is_null() {
            true => at as u32 * work.lens[1],
            false => word(work.bounds[at], index),
        });
        let [start, end] = words.map(arch::uniform);
        let is_spoilt = start > end || end > work.lens[1];
        let (keys, slot) =
            (if is_spoilt { [0; 2] } else { [start, end] }, index * work.lens[0].div_ceil(STEP));
        Self { index, first: 0, lens: work.lens, keys, slot, is_spoilt }
    }

    /// The packed one that has this `tile`, and the tile's number within it. A token has `group` rows. The tokens
    /// after the last end are one more sequence, with no keys, and so are those from a bad end on.
    #[inline(always)]
    fn having(work: Bands, tile: u32, group: u32) -> (Self, u32) {
        let tokens = work.lens[0];
        // This leaves room for every sequence to start a tile, and needs no sum over those before it.
        let first_tile = move |index: u32, start: u32| start * group / work.rows.max(1) + index;
        let bounds = move |index: u32| {
            let start = if index == 0 { 0 } else { word(work.packed, index - 1) };
            [start, if index < work.sequences { word(work.packed, index) } else { tokens }]
        };
        let (mut found, mut index) = (work.sequences, arch::thread() % WAVE);
        while index < found {
            let [start, end] = bounds(index);
            if start > end || end > tokens || tile < first_tile(index + 1, end) {
                found = index;
            }
            index += WAVE;
        }
        let found = least(found);
        let [first, end] = bounds(found).map(arch::uniform);
        let is_spoilt = first > end || end > tokens;
        let len = if is_spoilt { tokens } else { end } - first;
        let keys = [0, if is_spoilt || found == work.sequences { 0 } else { len }];
        let sequence =
            Self { index: 0, first, lens: [len; 2], keys, slot: first / STEP + found, is_spoilt };
        (sequence, arch::uniform(tile - first_tile(found, first)))
    }
}

/// A step along the columns. Where they are queries, each head of a group has its turn.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// Its first column.
    pub(crate) at: u32,
    pub(super) head: u32,
}

/// A tile. Its rows are keys, or else the heads of a group for each query in turn. All of it is words, so that it
/// can pass through LDS.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Place {
    /// Its index in the tensors' first dimension, and its head of keys.
    pub(super) sequence: u32,
    pub(super) head: u32,
    /// The token of its sequence's first row, and that of its first column.
    pub(super) first: [u32; 2],
    /// Its first row within the sequence, the rows that it has, and the first element of a head that it makes.
    pub(super) top: u32,
    pub(super) rows: u32,
    pub(super) left: u32,
    /// The token that has that row.
    pub(super) token: u32,
    /// The tokens from the first to before the second meet any column.
    meeting: [u32; 2],
    /// From such a token to where its band starts and ends, which stay within `len` columns.
    shifts: [i32; 2],
    len: u32,
    /// The columns that it takes, and those of them that all its rows meet.
    pub(super) range: [u32; 2],
    whole: [u32; 2],
    /// The tiles of statistics before its sequence's.
    pub(super) slot: u32,
    /// Not 0 if it is spoilt.
    pub(super) spoilt: u32,
}

impl Place {
    /// The tile with this `number`. The whole wave must call it, and so waits for the launch before this one.
    #[inline(always)]
    pub(super) fn numbered<const I: Design>(work: Bands, number: u32) -> Self {
        let (is_packed, parts) = (!work.packed.is_null(), I.depth / I.width);
        let lines = if is_packed { 1 } else { work.sequences } * work.heads * work.splits * parts;
        let mut section = number;
        let mut turn = take_digit(&mut section, (work.section * work.tiles).max(1));
        let before = section * work.section;
        let mut line = before + take_digit(&mut turn, work.section.min(lines - before).max(1));
        // Sections go up and down in turn, so that tiles which run together are about as long. The last ends with
        // those that a causal mask makes shortest.
        let rises = arch::uniform((lines - 1 - before) / work.section.max(1)) % 2 == 1;
        let tile = if rises == I.pass.holds_keys() { work.tiles - 1 - turn } else { turn };
        let [head, part, split] =
            [work.heads, parts, work.splits].map(|radix| take_digit(&mut line, radix.max(1)));
        enter_with([head, part, split, line, tile]);
        let (sequence, tile) = match is_packed {
            true => Sequence::having(work, tile, Self::group::<I>(work)),
            false => (Sequence::at(work, line), tile),
        };
        let mut place =
            Self { left: part * I.width, ..Self::new::<I>(work, sequence, head, tile * work.rows) };
        if work.splits > 1 {
            let [start, end] = place.range;
            let share = arch::uniform((end - start).div_ceil(work.splits));
            place.range = unrolled!(side in 2 => {
                let column = start + (split + side as u32) * share;
                if column == start { start } else { column.next_multiple_of(chunk_len(column)).min(end) }
            });
            place.rows = if place.range[0] < place.range[1] { place.rows } else { 0 };
        }
        if !work.pages.table.is_null() {
            place.spoilt |= u32::from(place.has_bad_page(work.pages));
        }
        place
    }

    /// The tile from row `top` on.
    #[inline(always)]
    pub(super) fn new<const I: Design>(
        work: Bands,
        sequence: Sequence,
        head: u32,
        top: u32,
    ) -> Self {
        let (Sequence { first, lens, keys: [start, end], .. }, group) =
            (sequence, Self::group::<I>(work));
        let [back, ahead] = work.reach.map(u32::cast_signed);
        // The key at which the first query is.
        let own =
            if work.pads_queries { lens[1] } else { end }.cast_signed() - lens[0].cast_signed();
        let (meeting, shifts, len, firsts) = if I.pass.holds_keys() {
            ([start, end], [1 - ahead - own, back - own], lens[0], [first; 2])
        } else {
            let own = own - start.cast_signed();
            ([0, lens[0]], [own + 1 - back, own + ahead], end - start, [first, first + start])
        };
        let rows =
            (lens[usize::from(I.pass.holds_keys())] * group).saturating_sub(top).min(work.rows);
        let tokens = [top, top + rows.max(1) - 1].map(|row| arch::uniform(row / group));
        let mut place = Self {
            sequence: sequence.index,
            head,
            first: firsts,
            top,
            rows,
            left: 0,
            token: tokens[0],
            meeting,
            shifts,
            len,
            range: [0; 2],
            whole: [0; 2],
            slot: sequence.slot,
            spoilt: sequence.is_spoilt.into(),
        };
        let met = [tokens[0].max(meeting[0]), tokens[1].min(meeting[1].saturating_sub(1))];
        let (highest, lowest) = (place.band(met[0]), place.band(met[1]));
        if rows > 0 && met[0] <= met[1] && highest[0] < lowest[1] {
            // Whole steps load quicker, so it takes what other tiles of its sequence would.
            let outermost = [place.band(meeting[0])[0], place.band(meeting[1].wrapping_sub(1))[1]];
            place.range = [
                outermost[0].max(highest[0] / STEP * STEP),
                outermost[1].min(lowest[1].next_multiple_of(STEP)),
            ];
            place.whole = if met == tokens { [lowest[0], highest[1]] } else { [0; 2] };
        }
        place
    }

    /// Its rows of the token that comes so many `later` than its first, if there are any. They take no column outside
    /// their band, as when that token is decoded.
    #[inline(always)]
    pub(super) fn alone(self, work: Bands, later: u32) -> Self {
        core::hint::cold_path();
        let token = self.token + later;
        let (top, band) = (self.top.max(token * work.group), self.band(token));
        let rows = (self.top + self.rows).min((token + 1) * work.group).max(top) - top;
        let range = [self.range[0].max(band[0]), self.range[1].min(band[1])];
        let is_empty = range[0] >= range[1];
        Self {
            token,
            top,
            rows: if is_empty && work.splits > 1 { 0 } else { rows },
            range: if is_empty { [0; 2] } else { range },
            ..self
        }
    }

    /// The rows that a token has.
    #[inline(always)]
    pub(super) fn group<const I: Design>(work: Bands) -> u32 {
        if I.pass.holds_keys() { 1 } else { work.group.max(1) }
    }

    /// Where the columns start and end that the rows of a `token` meet.
    #[inline(always)]
    pub(super) fn band(self, token: u32) -> [u32; 2] {
        let len = if self.meeting[0] <= token && token < self.meeting[1] { self.len } else { 0 };
        unrolled!(at in 2 => (token.cast_signed().wrapping_add(self.shifts[at]).max(0).cast_unsigned()).min(len))
    }

    /// The number in its table of the sequence's page at `index`, which it has.
    #[inline(always)]
    pub(super) fn page(self, pages: Pages, index: u32) -> u32 {
        word(pages.table.wrapping_add((u64::from(self.sequence) * pages.stride) as usize), index)
    }

    #[inline(always)]
    fn has_bad_page(self, pages: Pages) -> bool {
        let ([start, end], len) =
            (self.range.map(|column| self.first[1] + column), pages.len.max(1));
        let (mut index, end) =
            (start / len + arch::thread() % WAVE, if start < end { end.div_ceil(len) } else { 0 });
        let mut is_bad = false;
        while index < end {
            let found = unrolled!(later in 4 => self.page(pages, (index + later as u32 * WAVE).min(end - 1)));
            unrolled!(later below 4 => is_bad |= found[later] >= pages.count);
            index += 4 * WAVE;
        }
        arch::any(is_bad)
    }

    /// Every tile has this one, even if it takes no column.
    #[inline(always)]
    pub(super) fn first_step(self) -> Step {
        Step { at: self.range[0] / STEP * STEP, head: 0 }
    }

    /// The step that follows, and whether there is one.
    #[inline(always)]
    pub(super) fn after<const I: Design>(
        self,
        work: Bands,
        Step { at, head }: Step,
    ) -> (Step, bool) {
        let has_more = at + STEP < self.range[1];
        if I.pass.holds_keys() && !has_more && head + 1 < work.group {
            return (Step { head: head + 1, ..self.first_step() }, true);
        }
        (Step { at: at + STEP, head }, has_more)
    }

    /// Whether some row meets only part of a `step`.
    #[inline(always)]
    pub(super) fn cuts(self, step: Step) -> bool {
        step.at < self.whole[0] || step.at + STEP > self.whole[1]
    }

    /// 0 if a row's band may start within a `step`, and otherwise 1 if one may end there, or else 2.
    #[cfg(processor = "gfx11-generic")]
    #[inline(always)]
    pub(super) fn first_cut(self, step: Step) -> u32 {
        arch::uniform(if step.at < self.whole[0] { 0 } else { 2 - u32::from(self.cuts(step)) })
    }

    /// The head of the streamed tensors that a `step` reads.
    #[inline(always)]
    pub(super) fn streamed_head<const I: Design>(self, work: Bands, step: Step) -> u32 {
        if I.pass.holds_keys() { self.head * work.group + step.head } else { self.head }
    }
}
