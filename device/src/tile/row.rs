//! A thread's place in its row, and the runs of a kernel over a row that is streamed.
//!
//! A row that is wider than its threads' registers is taken in chunks. The kernel's function then
//! runs once for each chunk, in passes. A pass gets as far as the first reduction whose result is not
//! yet known, and completes that. Nothing is stored until a pass finds them all known, so an output
//! may overwrite its input.

use core::cell::Cell;
use core::marker::PhantomData;

use super::shape::Tile;
use super::views::View;
use super::{Shape, Values};
use crate::arch::{self, Window};
use crate::geometry::Geometry;

/// Ends a run of a kernel's function over one chunk of a wide row, because a reduction has yet to
/// see the other chunks. Return it with `?`, and the function is run again.
#[derive(Debug)]
pub struct Again(pub(super) ());

/// What a reduction gives, and what a kernel that has one returns.
pub type Pass<T = ()> = Result<T, Again>;

/// The row that a kernel works on, as one of its threads sees it.
pub struct Row<S> {
    pub(super) geometry: Geometry,
    pub(super) tile: Tile<S>,
    /// This thread's index among those of its row.
    pub(super) lane: u32,
    /// The row's index within the workgroup.
    row: u32,
    /// The row's index among all of the tensor's.
    pub(super) index: u64,
    /// Which half of the LDS for exchanges the next one takes.
    pub(super) turn: u32,
    pub(super) stream: Stream,
    pub(super) has_stored: bool,
    /// Whether a load may have read such a store. A streamed row would reduce the old values.
    pub(super) has_reloaded: Cell<bool>,
}

/// How far a streamed row has come.
#[derive(Clone, Copy, Default)]
pub(super) struct Stream {
    /// The chunk's first column.
    pub(super) start: u32,
    /// The reductions whose results are known.
    pub(super) known: u32,
    /// The reductions that this run has reached.
    pub(super) reached: u32,
    /// What this thread has gathered for the first unknown reduction, from the earlier chunks.
    pub(super) partial: [u32; 3],
    /// The most waves, or rows within waves, that a workgroup has.
    pub(super) keepers: u32,
    is_storing: bool,
}

impl<S: Shape> Row<S> {
    /// The calling thread's row. Unless `padded`, the width is whole tiles.
    ///
    /// # Safety
    /// Workgroups are whole waves, cover the rows as `geometry` says, have the LDS that
    /// [`lds_bytes`](crate::geometry::lds_bytes) gives if a row spans waves or is streamed, and have
    /// at most `keepers` waves or rows. A workgroup's rows start within
    /// [`MAX_WINDOW_OFFSET`](crate::target::MAX_WINDOW_OFFSET) of each other in every tensor. The
    /// rows suit `S`. Rows that share a wave all take the same path through the verbs.
    #[inline(always)]
    pub(crate) unsafe fn new(geometry: Geometry, padded: bool, keepers: u32) -> Self {
        let Geometry { rows, workgroup_rows, .. } = geometry;
        let held = (rows - arch::workgroup()[0] * workgroup_rows).min(workgroup_rows);
        // SAFETY: as the caller promises.
        unsafe { Self::of(geometry, held, padded, keepers) }
    }

    /// As [`Self::new`], in a workgroup that has `held` rows.
    #[inline(always)]
    unsafe fn of(geometry: Geometry, held: u32, padded: bool, keepers: u32) -> Self {
        let Geometry { width, lanes, .. } = geometry;
        // Rows wider than a wave have the workgroup to themselves, so rounding up is harmless.
        let shift = (lanes - 1).checked_ilog2().map_or(0, |log| log + 1) & 31;
        let (row, lane) = (arch::thread() >> shift, arch::thread() & ((1 << shift) - 1));
        let exists = row < held;
        let tile = Tile {
            first: lane * S::LEN as u32,
            step: lanes * S::LEN as u32,
            end: if exists { width } else { 0 },
            padded,
            shape: PhantomData,
        };
        // A thread with no row still makes windows, whose offsets must stay in range too.
        let (row, stream) = (if exists { row } else { 0 }, Stream { keepers, ..Stream::default() });
        let (has_stored, has_reloaded) = (false, Cell::new(false));
        Self { geometry, tile, lane, row, index: 0, turn: 0, stream, has_stored, has_reloaded }
    }

    /// A row of `width` columns that this workgroup of `lanes` threads has to itself.
    ///
    /// # Safety
    /// As for [`Self::new`].
    #[inline(always)]
    pub(crate) unsafe fn of_workgroup(lanes: u32, width: u32) -> Self {
        let geometry = Geometry { rows: 0, width, lanes, workgroup_rows: 1, prefetch_rows: 0 };
        // SAFETY: as the caller promises.
        let row = unsafe { Self::new(geometry, true, lanes / arch::WAVE) };
        let tile = Tile { first: arch::thread() * S::LEN as u32, end: width, ..row.tile };
        Self { tile, lane: arch::thread(), row: 0, ..row }
    }

    /// One of `rows` that this workgroup has to itself. They start where their views do.
    ///
    /// # Safety
    /// As for [`Self::new`], and the views take no step along the grid's second dimension.
    #[inline(always)]
    pub(crate) unsafe fn among(rows: u32, lanes: u32, width: u32) -> Self {
        let workgroup_rows = rows;
        let geometry = Geometry { rows, width, lanes, workgroup_rows, prefetch_rows: 0 };
        // SAFETY: as the caller promises.
        let row = unsafe { Self::of(geometry, rows, true, 0) };
        Self { geometry: Geometry { workgroup_rows: 0, ..geometry }, ..row }
    }

    /// The same row, which is streamed by a workgroup of this many `threads`.
    #[inline(always)]
    pub(crate) fn keeping(self, threads: u32) -> Self {
        Self { stream: Stream { keepers: threads / arch::WAVE, ..self.stream }, ..self }
    }

    /// Waits for the launch before this one, and runs `body` as often as the row needs.
    #[inline(always)]
    pub(crate) fn run(mut self, body: impl Fn(&mut Self)) {
        arch::enter();
        if !S::STREAMS {
            return body(&mut self);
        }
        loop {
            // A branch on a result is the same for the whole wave, though LLVM cannot tell.
            let Stream { start, known, is_storing, .. } = self.stream;
            (self.stream.start, self.stream.known) = (arch::uniform(start), arch::uniform(known));
            self.stream.is_storing = arch::uniform(is_storing.into()) != 0;
            self.geometry.lanes = self.anew(self.geometry.lanes);
            self.tile.end = self.anew(self.tile.end);
            self.tile.first = self.stream.start + self.lane * S::LEN as u32;
            (self.stream.reached, self.has_stored, self.has_reloaded) =
                (0, false, Cell::new(false));
            body(&mut self);
            let Stream { known, is_storing, .. } = self.stream;
            let reached = arch::uniform(self.stream.reached);
            if reached <= known && !is_storing {
                // This chunk has shown that the pass is the last.
                self.stream.is_storing = true;
            } else if !self.is_last_chunk() {
                self.stream.start += S::VECTORS as u32 * self.tile.step;
            } else if reached > known {
                self.stream = Stream { start: 0, known: known + 1, partial: [0; 3], ..self.stream };
            } else {
                return;
            }
        }
    }

    /// The columns of each thread's vector `j`, to load and store but not to reduce. Working on one
    /// part after another takes fewer registers.
    #[inline(always)]
    pub(crate) fn part(&self, j: usize) -> Row<S::Part> {
        self.with(self.tile.part(j))
    }

    /// Likewise, its first `width` columns.
    #[inline(always)]
    pub(crate) fn first(&self, width: u32) -> Self {
        self.with(Tile { end: self.tile.end.min(width), ..self.tile })
    }

    /// Likewise, another row among the workgroup's.
    #[inline(always)]
    pub(crate) fn at(&self, row: u32) -> Self {
        Self { row, ..self.with(self.tile) }
    }

    /// Likewise, a row with a column for each pair of these.
    #[inline(always)]
    pub(crate) fn pairs(&self) -> Row<S::Pairs> {
        self.with(self.tile.pairs())
    }

    #[inline(always)]
    fn with<T>(&self, tile: Tile<T>) -> Row<T> {
        let Self { geometry, lane, row, index, turn, stream, has_stored, .. } = *self;
        let has_reloaded = self.has_reloaded.clone();
        Row { geometry, tile, lane, row, index, turn, stream, has_stored, has_reloaded }
    }

    /// Says that exactly `reductions` are still to come, which saves a streamed row one run.
    #[inline(always)]
    pub(crate) fn foresee(&mut self, reductions: u32) {
        self.stream.is_storing = self.stream.reached + reductions == self.stream.known;
    }

    /// Changes nothing if `zero` is 0. In a loop, it keeps compilers from holding every mask and offset
    /// in a register.
    #[inline(always)]
    pub(crate) fn forget(&mut self, zero: u32) {
        (self.tile.first, self.tile.end) = (self.tile.first + zero, self.tile.end + zero);
    }

    /// Spares a streamed row the rest of its last pass.
    #[inline(always)]
    pub(crate) fn finish(&mut self) {
        self.stream.start = self.geometry.width;
    }

    /// `word`, which LLVM now takes to differ between a streamed row's runs. Otherwise it computes
    /// all that follows from it before the first, and runs out of registers.
    #[inline(always)]
    pub(crate) fn anew(&self, word: u32) -> u32 {
        word + (self.stream.start >> 31)
    }

    /// Whether stores take effect in this run.
    #[inline(always)]
    pub(crate) fn is_storing(&self) -> bool {
        !S::STREAMS || self.stream.is_storing
    }

    #[inline(always)]
    pub(super) fn is_last_chunk(&self) -> bool {
        self.geometry.width - self.stream.start <= S::VECTORS as u32 * self.tile.step
    }

    /// The row's index within its batch.
    #[inline(always)]
    pub(crate) fn index_in_batch(&self) -> u32 {
        arch::workgroup()[0] * self.geometry.workgroup_rows + self.row
    }

    /// Where the workgroup's first row starts in `view`, and the bytes from there to this one.
    #[inline(always)]
    pub(super) fn locate<T>(&self, view: View<T>) -> (*mut u8, u32) {
        let ([workgroup, batch], [step, batch_step]) = (arch::workgroup(), view.place.steps);
        let first_row = u64::from(self.anew(workgroup) * self.geometry.workgroup_rows);
        let offset = first_row * step + u64::from(self.anew(batch)) * batch_step;
        // The step may be cut short only where the workgroup has a single row.
        (
            view.place.start.wrapping_add(offset as usize),
            self.anew(self.row).wrapping_mul(step as u32),
        )
    }

    /// Where this row starts in `view`.
    #[inline(always)]
    pub(super) fn window<T: Copy>(&self, view: View<T>) -> Window {
        let (base, start) = self.locate(view);
        Window::new(base, start).only_if(view.is_present)
    }

    /// The number of columns, N.
    #[inline(always)]
    pub fn width(&self) -> u32 {
        self.geometry.width
    }

    /// The row's index, counting the tensor's leading dimensions in row-major order.
    #[inline(always)]
    pub fn index(&self) -> u64 {
        self.index
    }

    /// `change(column, value)` for each column of the row.
    #[inline(always)]
    pub fn map(&self, mut values: Values<S>, change: impl Fn(u32, f32) -> f32) -> Values<S> {
        unrolled!(j below S::VECTORS => if self.tile.holds(j) {
            let (first, mut vector) = (self.tile.column(j), values.vector(j));
            unrolled!(at below S::LEN => if !S::RAGGED || first + (at as u32) < self.tile.end {
                vector[at] = change(first + at as u32, vector[at]);
            });
            values.set(j, vector);
        });
        values
    }

    /// Calls `visit(column, value)` for each column of the row, in no set order.
    #[inline(always)]
    pub fn for_each(&self, values: Values<S>, visit: impl Fn(u32, f32)) {
        self.map(values, move |column, value| {
            visit(column, value);
            value
        });
    }
}
