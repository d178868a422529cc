//! A tile's rows in each kind of tensor. The host has checked every tensor against the work.

use super::place::{Place, Step};
use crate::arch::{self, Access, Reuse, Window, strip};
use crate::band::{Bands, Design, Parts, PerHead, STEP, Sequences};
use crate::entry::Argument;
use crate::tile::entry::{Outcome, Work};
use crate::tile::matrix::own::{OwnRows, number};
use crate::tile::matrix::sums::{each_octet, position, row_of};
use crate::tile::{ByRow, Half, Sums};

/// The bytes of a tile of statistics: two f32 for each of [`STEP`] queries of one head. Each four queries' first
/// ones, and then their second, make a sector. The heads' tiles adjoin.
const STATISTICS_BYTES: u32 = 2 * 4 * STEP;

#[inline(always)]
fn statistic_offset(query: u32) -> u32 {
    query / 4 * 32 + query % 4 * 4
}

/// A workgroup that has one tile.
#[derive(Clone, Copy)]
pub(crate) struct Frame<const I: Design> {
    pub(super) work: Bands,
    pub(super) place: Place,
}

impl<const I: Design> Work<Frame<I>> for Bands {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, _: impl Argument, body: impl Fn(&mut Frame<I>) -> O) {
        body(&mut Frame {
            work: self,
            place: Place::numbered::<I>(self, self.numbers[0] + arch::workgroup()[0]),
        });
    }
}

/// Where a `tensor` has the head with these `indices`.
#[inline(always)]
pub(super) fn address(tensor: Sequences, indices: [u32; 3]) -> *mut u8 {
    let [a, b, c] = unrolled!(at in 3 => u64::from(indices[at]) * tensor.steps[at]);
    tensor.start.wrapping_add((a + b + c) as usize)
}

impl<const I: Design> Frame<I> {
    /// The elements in a head.
    #[inline(always)]
    pub(crate) fn width(self) -> u32 {
        self.work.width
    }

    /// Whether it depends on a bad bound, end or page.
    #[inline(always)]
    pub(crate) fn is_spoilt(self) -> bool {
        self.place.spoilt != 0
    }

    /// Whether other workgroups take some of its rows' chunks.
    #[inline(always)]
    pub(crate) fn is_split(self) -> bool {
        self.work.splits > 1
    }

    /// For the `row` with this number: the tokens from its first, and the head within the group.
    #[inline(always)]
    fn split(self, row: u32) -> [u32; 2] {
        let group = Place::group::<I>(self.work);
        let row = self.place.top - self.place.token * group + strip::anchored(row);
        let token = if I.pass.holds_keys() { row } else { (row * self.work.per_group) >> 24 };
        [token, row - token * group]
    }

    /// Where it starts in a `tensor` that has its rows.
    #[inline(always)]
    pub(super) fn start(self, tensor: Sequences) -> *mut u8 {
        let Place { sequence, head, first: [first, _], .. } = self.place;
        address(tensor, [sequence, first + self.place.token, head * Place::group::<I>(self.work)])
    }

    /// From there to a `row`.
    #[inline(always)]
    pub(super) fn offset(self, tensor: Sequences, row: u32) -> u32 {
        let [token, head] = self.split(row);
        token * tensor.steps[1] as u32 + head * tensor.steps[2] as u32
    }

    #[inline(always)]
    fn own(self, start: *mut u8, width: u32, offset: impl Fn(u32) -> u32) -> OwnRows {
        let exists = unrolled!(row in strip::ROWS => number(row) < self.place.rows);
        OwnRows {
            start,
            offsets: unrolled!(row in strip::ROWS => offset(number(row))),
            exists,
            width,
        }
    }

    /// Its rows of a `tensor`, which may be missing. Those of one float have no other.
    #[inline(always)]
    pub(crate) fn rows(self, tensor: Sequences) -> OwnRows {
        let rows =
            self.own(self.start(tensor), self.work.width, move |row| self.offset(tensor, row));
        rows.only_if(!tensor.start.is_null())
    }

    /// Stores its part of the heads.
    #[inline(always)]
    pub(crate) fn store<T: Half, const W: u32>(self, tensor: Sequences, sums: Sums<W>) {
        self.rows(tensor).from::<T>(self.place.left).store::<T, W>(sums);
    }

    /// Stores an f32 for each row, if it has the first part of the heads.
    #[inline(always)]
    pub(crate) fn store_once(self, tensor: Sequences, values: ByRow) {
        self.rows(tensor).only_if(self.place.left == 0).store_first::<f32>(values);
    }

    /// Where each row's band starts and ends.
    #[inline(always)]
    pub(super) fn bands(self) -> ByRow<[u32; 2]> {
        ByRow(
            unrolled!(row in strip::ROWS => self.place.band(self.place.token + self.split(number(row))[0])),
        )
    }

    /// The float for each row's head, or `missing` if there are none.
    #[inline(always)]
    pub(crate) fn per_head<T: Half>(self, floats: PerHead, missing: f32) -> ByRow {
        let (first, size) = (self.place.head * self.work.group, if floats.is_wide { 4 } else { 2 });
        if floats.start.is_null() {
            return ByRow::splat(missing);
        }
        let rows = self.own(floats.start, 1, move |row| (first + self.split(row)[1]) * size);
        if floats.is_wide { rows.load_first::<f32>() } else { rows.load_first::<T>() }
    }

    /// Its rows of one `chunk`'s sums, and of what follows those.
    #[inline(always)]
    pub(crate) fn part(self, parts: Parts, chunk: u32) -> [OwnRows; 2] {
        let (Self { work, place }, pitch) = (self, 4 * (self.work.width + Parts::EXTRA));
        let line = u64::from(place.sequence) * u64::from(work.heads) + u64::from(place.head);
        let row = line * u64::from(work.lens[0] * work.group)
            + u64::from(place.first[0] * work.group + place.top);
        let start = parts.start.wrapping_add(
            ((row * u64::from(parts.len) + u64::from(chunk)) * u64::from(pitch)) as usize,
        );
        let rows = self.own(start, work.width, move |row| strip::anchored(row) * parts.len * pitch);
        let extra = OwnRows { width: work.width + Parts::EXTRA, ..rows }.from::<f32>(work.width);
        [rows.from::<f32>(place.left), extra.only_if(place.left == 0)]
    }

    /// Where the tile of `statistics` starts that has this `query` and `head` of its sequence.
    #[inline(always)]
    fn statistics_at(self, statistics: *mut u8, query: u32, head: u32) -> *mut u8 {
        let tile = u64::from(self.place.slot + query / STEP)
            * u64::from(self.work.heads * self.work.group)
            + u64::from(head);
        statistics.wrapping_add((tile * u64::from(STATISTICS_BYTES)) as usize)
    }

    /// Its rows of each plane of `statistics`. Those that `pad` a tile exist too.
    #[inline(always)]
    pub(crate) fn statistics(self, statistics: *mut u8, pad: bool) -> [OwnRows; 2] {
        let Self { work, place } = self;
        let start = self.statistics_at(statistics, self.place.token, place.head * work.group);
        let rows = self.own(start, 2 * STEP, move |row| {
            let [later, head] = self.split(row);
            let query = self.place.token % STEP + later;
            (query / STEP * work.heads * work.group + head) * STATISTICS_BYTES
                + statistic_offset(query % STEP)
        });
        let rows = if pad { OwnRows { exists: [true; strip::ROWS], ..rows } } else { rows };
        [rows, rows.from::<f32>(4)]
    }

    /// Its rows of a matrix that has a row for each query of each tile of statistics, `stride` apart, and an f32 for
    /// each head. It may be missing.
    #[inline(always)]
    pub(crate) fn by_head(self, matrix: *mut u8, stride: u32) -> OwnRows {
        let top = u64::from(self.place.slot) * u64::from(STEP) + u64::from(self.place.top);
        let start =
            matrix.wrapping_add((top * u64::from(stride)) as usize + 4 * self.place.head as usize);
        OwnRows { exists: [true; strip::ROWS], ..self.own(start, 1, move |row| row * stride) }
            .only_if(!matrix.is_null())
    }

    /// One `plane` of the statistics of the queries that are a `step`'s columns.
    #[inline(always)]
    pub(crate) fn column_statistics(
        self,
        statistics: *mut u8,
        step: Step,
        plane: u32,
    ) -> Sums<STEP> {
        const ACCESS: Access = Access { aligned: true, reuse: Reuse::Again };

        arch::keep_order();
        let start =
            self.statistics_at(statistics, step.at, self.place.streamed_head::<I>(self.work, step));
        let window = Window::new(start, statistic_offset(strip::origin()[1]))
            .only_if(step.at < self.place.range[1]);
        let (mut sums, run) = (Sums::ZERO, strip::RUN.min(4));
        each_octet!([square, octet] in STEP => repeat!(at in 8 => {
            if row_of(at) > 0 {
                sums.0[square][octet][at] = sums.0[square][octet][at - strip::RUN];
            } else if at.is_multiple_of(run) {
                let column = position([0; 2], [square, octet], at)[1];
                // SAFETY: the tile is whole.
                let words = unsafe { window.load(4 * run as u32, 16 * plane + statistic_offset(column), true, ACCESS) };
                repeat!(word in run => sums.0[square][octet][at + word] = f32::from_bits(words[word]));
            }
        }));
        sums
    }
}
