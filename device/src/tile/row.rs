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
use super::{Element, Shape, Values};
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
    pub(super) row: u32,
    /// The row's index among all of the tensor's.
    pub(super) index: u64,
    /// Its batch, and the rows before the workgroup's that a walk has passed.
    pub(super) batch: u32,
    pub(super) top: u64,
    pub(super) piece: Piece,
    pub(super) steps: Steps,
    /// Which half of the LDS for exchanges the next one takes.
    pub(super) turn: u32,
    pub(super) stream: Stream,
    pub(super) has_stored: bool,
    /// Whether a load may have read such a store. A streamed row would reduce the old values.
    pub(super) has_reloaded: Cell<bool>,
}

/// Which part of a longer row it is.
#[derive(Clone, Copy, Default)]
pub(super) struct Piece {
    pub(super) number: u32,
    /// The columns of a whole piece, and how many of those are to be prefetched.
    pub(super) width: u32,
    pub(super) whole: u32,
}

/// How a [walk](super::walk) goes on. Any other row is the last.
#[derive(Clone, Copy, Default)]
pub(super) struct Steps {
    pub(super) rows: u64,
    /// The rows that each of so many workgroups takes at once.
    pub(super) together: u32,
    pub(super) workgroups: u32,
    pub(super) parks: bool,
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
    /// Whether the last pass began with the last chunk, and goes backwards.
    is_returning: bool,
}

impl<S: Shape> Row<S> {
    /// The calling thread's row.
    ///
    /// # Safety
    /// Workgroups are whole waves, cover the rows as `geometry` says, have the LDS that
    /// [`lds_bytes`](crate::geometry::lds_bytes) gives if a row spans waves or is streamed, and have
    /// at most `keepers` waves or rows. A workgroup's rows start within
    /// [`MAX_WINDOW_OFFSET`](crate::target::MAX_WINDOW_OFFSET) of each other in every tensor. The
    /// rows suit `S`. Rows that share a wave all take the same path through the verbs.
    #[inline(always)]
    pub(super) unsafe fn new(geometry: Geometry, keepers: u32) -> Self {
        let Geometry { rows, workgroup_rows, .. } = geometry;
        let held = (rows - arch::workgroup()[0] * workgroup_rows).min(workgroup_rows);
        // SAFETY: as the caller promises.
        unsafe { Self::of(geometry, held, keepers) }
    }

    /// As [`Self::new`], in a workgroup that has `held` rows.
    #[inline(always)]
    pub(super) unsafe fn of(geometry: Geometry, held: u32, keepers: u32) -> Self {
        let Geometry { width, lanes, .. } = geometry;
        // Rows wider than a wave have the workgroup to themselves, so rounding up is harmless.
        let shift = (lanes - 1).checked_ilog2().map_or(0, |log| log + 1) & 31;
        let (row, lane) = (arch::thread() >> shift, arch::thread() & ((1 << shift) - 1));
        let exists = row < held;
        let tile = Tile {
            first: lane * S::LEN as u32,
            step: lanes * S::LEN as u32,
            end: if exists { width } else { 0 },
            shape: PhantomData,
        };
        // A thread with no row still makes windows, whose offsets must stay in range too.
        let (row, stream) = (if exists { row } else { 0 }, Stream { keepers, ..Stream::default() });
        let (has_stored, has_reloaded) = (false, Cell::new(false));
        let (batch, piece, steps) = (arch::workgroup()[1], Piece::default(), Steps::default());
        Self {
            geometry,
            tile,
            lane,
            row,
            index: 0,
            batch,
            top: 0,
            piece,
            steps,
            turn: 0,
            stream,
            has_stored,
            has_reloaded,
        }
    }

    /// One of `rows` that this workgroup has to itself. They start where their views do.
    ///
    /// # Safety
    /// As for [`Self::new`].
    #[inline(always)]
    pub(super) unsafe fn among(rows: u32, lanes: u32, width: u32) -> Self {
        let workgroup_rows = rows;
        let geometry = Geometry { rows, width, lanes, workgroup_rows, prefetch_rows: 0 };
        // SAFETY: as the caller promises.
        let row = unsafe { Self::of(geometry, rows, 0) };
        Self { geometry: Geometry { workgroup_rows: 0, ..geometry }, batch: 0, ..row }
    }

    /// Waits for the launch before this one, and runs `body` as often as the row needs.
    #[inline(always)]
    pub(super) fn run(mut self, body: impl Fn(&mut Self)) {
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
            let Stream { start, known, is_storing, is_returning, .. } = self.stream;
            let reached = arch::uniform(self.stream.reached);
            if arch::uniform(is_returning.into()) != 0 {
                if start == 0 {
                    return;
                }
                self.stream.start -= S::VECTORS as u32 * self.tile.step;
            } else if reached <= known && !is_storing {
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

    /// Its first `width` columns.
    #[inline(always)]
    pub(super) fn first(&self, width: u32) -> Self {
        self.with(Tile { end: self.tile.end.min(width), ..self.tile })
    }

    #[inline(always)]
    pub(super) fn with<T>(&self, tile: Tile<T>) -> Row<T> {
        let Self {
            geometry,
            lane,
            row,
            index,
            batch,
            top,
            piece,
            steps,
            turn,
            stream,
            has_stored,
            ..
        } = *self;
        let has_reloaded = self.has_reloaded.clone();
        Row {
            geometry,
            tile,
            lane,
            row,
            index,
            batch,
            top,
            piece,
            steps,
            turn,
            stream,
            has_stored,
            has_reloaded,
        }
    }

    /// Says that exactly `reductions` are still to come, which saves a streamed row one run.
    #[inline(always)]
    pub(crate) fn foresee(&mut self, reductions: u32) {
        self.stream.is_storing = self.stream.reached + reductions == self.stream.known;
    }

    /// [Proceeds](Self::proceed) from a reduction that so many `more` follow. A run that has just completed
    /// the last one stores its chunk at once. The other chunks follow backwards, the latest read first.
    #[inline(always)]
    pub(crate) fn conclude(&mut self, more: u32) -> Pass {
        let turns = S::STREAMS && more == 0 && self.is_gathered();
        self.stream.known += u32::from(turns);
        self.stream.is_returning |= turns;
        self.proceed(())?;
        self.foresee(more);
        Ok(())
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
        let ([workgroup, _], [step, batch_step]) = (arch::workgroup(), view.place.steps);
        let first_row = self.top + u64::from(self.anew(workgroup) * self.geometry.workgroup_rows);
        let offset = first_row * step + u64::from(self.anew(self.batch)) * batch_step;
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

    /// Likewise, for a view that has an element for each column.
    #[inline(always)]
    pub(super) fn columns<T: Element>(&self, mut view: View<T>) -> Window {
        let skipped = u64::from(self.piece.number) * u64::from(view.bytes(self.piece.width));
        view.place.start = view.place.start.wrapping_add(skipped as usize);
        self.window(view)
    }

    /// The columns before this piece of its row.
    #[inline(always)]
    pub(crate) fn left(&self) -> u64 {
        u64::from(self.piece.number) * u64::from(self.piece.width)
    }

    /// Its position along the grid's second dimension.
    #[inline(always)]
    pub(crate) fn batch(&self) -> u32 {
        self.batch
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
