//! Workgroups that take row after row, and their sums over those.

use super::entry::{Outcome, Work, given_as};
use super::parts::{Part, Pending};
use super::row::{Piece, Steps};
use super::{Float, Row, Rows, RowsMut, Shape, Values};
use crate::abi::{self, Strips};
use crate::arch::{self, TARGET};
use crate::entry::Argument;
use crate::geometry::{EXCHANGE_LDS_BYTES, Geometry};

/// A [walk](abi::Walk), which may have `PIECES`, and if it `PARKS` has the LDS for a [`Total`]. A
/// streamed row has its workgroup to itself, and no other follows it.
#[derive(Clone, Copy)]
pub(crate) struct Walk<const PIECES: bool, const PARKS: bool>(abi::Walk);

given_as! {
    [const PIECES: bool, const PARKS: bool] Walk<PIECES, PARKS> as abi::Walk: |walk, _| Self(walk);
}

impl<S: Shape, const PIECES: bool, const PARKS: bool> Work<Row<S>> for Walk<PIECES, PARKS> {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, _: impl Argument, body: impl Fn(&mut Row<S>) -> O) {
        let Self(abi::Walk { rows, columns, width, lanes, workgroup_rows, workgroups }) = self;
        let number = if PIECES { arch::layer() } else { 0 };
        let own_width = (columns - number * width).min(width);
        // SAFETY: as the caller promises. A built-in kernel branches only on what a workgroup agrees on.
        let mut row = unsafe {
            if S::STREAMS {
                let lanes = abi::Walk::THREADS;
                let geometry = Geometry {
                    rows: 0,
                    width: own_width,
                    lanes,
                    workgroup_rows: 1,
                    prefetch_rows: 0,
                };
                Row::<S>::of(geometry, 1, lanes / arch::WAVE)
            } else {
                Row::<S>::among(workgroup_rows, lanes, own_width)
            }
        };
        (row.piece, row.batch) = (Piece { number, width, whole: 0 }, 0);
        row.steps = Steps { rows, together: workgroup_rows, workgroups, parks: PARKS };
        if !S::STREAMS {
            row.go_to((arch::workgroup()[0] * workgroup_rows).into());
        }
        row.run(move |row| _ = body(row));
    }
}

impl<S: Shape> Work<Row<S>> for Strips {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, _: impl Argument, body: impl Fn(&mut Row<S>) -> O) {
        let ([number, batch], width) = (arch::workgroup(), Self::COLUMNS);
        let lanes = width / (S::LEN * S::VECTORS) as u32;
        let together = abi::Walk::THREADS / lanes;
        // SAFETY: as the caller promises.
        let mut row =
            unsafe { Row::<S>::among(together, lanes, (self.columns - number * width).min(width)) };
        (row.piece, row.batch) = (Piece { number, width, whole: 0 }, batch);
        row.steps = Steps { rows: self.rows.into(), together, workgroups: 1, parks: false };
        row.go_to(0);
        row.run(move |row| _ = body(row));
    }
}

impl<S: Shape> Row<S> {
    #[inline(always)]
    fn go_to(&mut self, top: u64) {
        self.top = top;
        self.tile.end = if top + u64::from(self.row) < self.steps.rows { self.width() } else { 0 };
    }

    /// This thread's row so many `steps` on, which has no columns if the walk has ended by then.
    #[inline(always)]
    pub(crate) fn later(&self, steps: u32) -> Self {
        let mut later = self.with(self.tile);
        later.go_to(self.top + u64::from(steps * self.steps.workgroups * self.steps.together));
        later
    }

    /// Goes on by so many `steps`, and says whether the workgroup has a row there.
    #[inline(always)]
    pub(crate) fn advance(&mut self, steps: u32) -> bool {
        self.go_to(self.later(steps).top);
        self.top < self.steps.rows
    }

    /// Whether this thread has a row.
    #[inline(always)]
    pub(crate) fn exists(&self) -> bool {
        self.tile.end > 0
    }

    /// The same `pending` row, which is unpacked again in place of being kept as floats. Each place that does
    /// so has its own `turn`, 0 or 1.
    #[inline(always)]
    pub(crate) fn again<T: Float>(
        &self,
        mut pending: Pending<S, Rows<T>>,
        turn: u32,
    ) -> Pending<S, Rows<T>> {
        pending.request = pending.request.anew(self.steps.workgroups >> (30 + turn));
        pending
    }

    /// A sum of no rows. LDS keeps it if it `may_park` and the walk has room, which is for only one.
    #[inline(always)]
    pub(crate) fn total(&self, may_park: bool) -> Total<S> {
        let total =
            Total { values: Values::splat(0.0), parked: (may_park && self.steps.parks).into() };
        if total.parked > 0 {
            unrolled!(j below S::VECTORS => Total::<S>::park(j, total.values.part(j)));
        }
        total
    }

    /// Adds up all the workgroup's rows of `total`, by a tree.
    #[inline(always)]
    pub(crate) fn sum_rows(&self, Total { mut values, parked }: Total<S>) -> Summed<S> {
        let (thread, lanes) = (arch::thread(), self.geometry.lanes);
        let threads = self.steps.together * lanes;
        unrolled!(j below S::VECTORS => {
            let mut vector = if parked > 0 { Total::<S>::parked(j).vector(0) } else { values.vector(j) };
            let mut half = threads / 2;
            while half >= lanes {
                if thread >= half && thread < 2 * half {
                    // SAFETY: its own slots, which a walk of several rows has. A barrier has passed since they were read.
                    unrolled!(at below S::LEN => unsafe { arch::lds_write(own_slot(at, threads), vector[at].to_bits()) });
                }
                arch::barrier();
                if thread < half {
                    // SAFETY: slots that were written before the barrier.
                    unrolled!(at below S::LEN => vector[at] += f32::from_bits(unsafe { arch::lds_read(own_slot(at, threads) + half) }));
                }
                arch::barrier();
                half /= 2;
            }
            values.set(j, vector);
        });
        Summed(values)
    }

    /// Stores a workgroup's `sums` as the row of `tensor` that has its number among those of the walk.
    #[inline(always)]
    pub(crate) fn store_sums<T: Float>(&self, tensor: RowsMut<T>, Summed(sums): Summed<S>) {
        let mut first = self.with(self.tile);
        first.top = if self.steps.workgroups > 1 { arch::workgroup()[0].into() } else { 0 };
        (first.row, first.tile.end) = (0, if self.row == 0 { self.width() } else { 0 });
        first.store(tensor, sums);
    }
}

/// The word of LDS for this thread's value `at`, where there are that many `threads`.
#[inline(always)]
fn own_slot(at: usize, threads: u32) -> u32 {
    EXCHANGE_LDS_BYTES / 4 + at as u32 * threads + arch::thread()
}

/// This thread's sum of the rows that it has walked through.
#[derive(Clone, Copy)]
pub(crate) struct Total<S> {
    values: Values<S>,
    /// 1 if it is in LDS. A `bool` would leave padding, which a loop copies through memory.
    parked: u128,
}

/// What [`Row::sum_rows`] gives.
#[derive(Clone, Copy)]
pub(crate) struct Summed<S>(Values<S>);

impl<S: Shape> Total<S> {
    /// Replaces one `part` of it with `change` of that.
    #[inline(always)]
    pub(crate) fn update(
        &mut self,
        part: &Part<S>,
        change: impl Fn(Values<S::Part>) -> Values<S::Part>,
    ) {
        if self.parked > 0 {
            Self::park(part.j, change(Self::parked(part.j)));
        } else {
            self.values.set_part(part.j, change(part.of(self.values)).computed());
        }
    }

    /// Its slots come after those of [`Row::sum_rows`].
    #[inline(always)]
    fn park(j: usize, values: Values<S::Part>) {
        // SAFETY: a walk that parks has the slots, and they are this thread's alone.
        unrolled!(at below S::LEN => unsafe {
            arch::lds_write(own_slot((j + 1) * S::LEN + at, abi::Walk::THREADS), values.vector(0)[at].to_bits());
        });
    }

    #[inline(always)]
    fn parked(j: usize) -> Values<S::Part> {
        let mut vector = [0.0; 8];
        // SAFETY: as above.
        unrolled!(at below S::LEN => vector[at] = f32::from_bits(unsafe {
            arch::lds_read(own_slot((j + 1) * S::LEN + at, abi::Walk::THREADS))
        }));
        Values::of(vector)
    }
}

/// The `N` inputs of a walk, which are on their way while the row before is worked on.
pub(crate) struct Inputs<S, T: Float, const N: usize> {
    tensors: [Rows<T>; N],
    /// Whether registers hold each for all of its row's turn. Otherwise it comes part by part.
    are_held: [bool; N],
    /// Whether they have room for the next row's too. Otherwise those wait in L2.
    loads_ahead: bool,
    next: [Pending<S, Rows<T>>; N],
}

impl<S: Shape, T: Float, const N: usize> Inputs<S, T, N> {
    #[inline(always)]
    pub(crate) fn new(
        row: &Row<S>,
        tensors: [Rows<T>; N],
        are_held: [bool; N],
        loads_ahead: bool,
    ) -> Self {
        let next = unrolled!(at in N => row.expect(tensors[at], are_held[at] && loads_ahead));
        Self { tensors, are_held, loads_ahead, next }
    }

    #[inline(always)]
    fn expect(&self, row: &Row<S>) -> [Pending<S, Rows<T>>; N] {
        unrolled!(at in N => row.expect(self.tensors[at], self.are_held[at]))
    }

    /// Those of `row`. It sends for the next row's.
    #[inline(always)]
    pub(crate) fn take(&mut self, row: &mut Row<S>) -> [Pending<S, Rows<T>>; N] {
        if S::LEN * S::VECTORS == 32 || S::RAGGED {
            // This adds 0. Otherwise compilers hold every mask and offset in a register.
            row.tile.first += (row.top >> 63) as u32;
        }
        let later = row.later(1);
        if !self.loads_ahead {
            self.next = self.expect(row);
        }
        let own = self.next;
        if self.loads_ahead {
            self.next = self.expect(&later);
        } else if TARGET.spec().prefetch_distance > 0 && later.exists() && row.lane == 0 {
            // SAFETY: that row exists.
            unrolled!(at below N => unsafe { later.prefetch_at(self.tensors[at].0, 0) });
        }
        arch::keep_order();
        own
    }
}
