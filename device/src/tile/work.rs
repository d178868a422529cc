//! The ways in which a launch's rows are shared among its threads.

use super::entry::{Outcome, Work, run_row};
use super::row::Piece;
use super::{Row, Shape};
use crate::abi::{Numbered, Pieces, Run};
use crate::arch::{self, TARGET, WAVE};
use crate::entry::Argument;
use crate::geometry::Geometry;
use crate::parameter::WORKGROUP;

impl<S: Shape> Work<Row<S>> for Geometry {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, arguments: impl Argument, body: impl Fn(&mut Row<S>) -> O) {
        // SAFETY: as the caller promises. A built-in kernel branches only on what a wave agrees on.
        let row = unsafe { Row::new(self, TARGET.spec().short_rows_workgroup) };
        run_row(row, arguments, body);
    }
}

impl<S: Shape> Work<Row<S>> for Numbered {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, arguments: impl Argument, body: impl Fn(&mut Row<S>) -> O) {
        let Self { geometry, numbers: [first, step, batch_step] } = self;
        arch::allow_panics();
        // SAFETY: as the caller promises.
        let mut row = unsafe {
            core::hint::assert_unchecked(geometry.lanes >= WAVE);
            Row::<S>::new(geometry, WORKGROUP / WAVE)
        };
        // A wave with no row leaves. Those of a row that spans waves all stay.
        if arch::uniform(row.tile.end) == 0 {
            return;
        }
        row.tile.end = geometry.width;
        let index = arch::uniform(row.index_in_batch());
        row.index = first + u64::from(index) * step + u64::from(row.batch) * batch_step;
        run_row(row, arguments, body);
    }
}

impl<S: Shape> Work<Row<S>> for Pieces {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, arguments: impl Argument, body: impl Fn(&mut Row<S>) -> O) {
        let (Self { geometry, whole, last_width }, number) = (self, arch::layer());
        let width = if number == whole { last_width } else { geometry.width };
        // SAFETY: as for `Geometry`.
        let mut row = unsafe { Row::<S>::new(Geometry { width, ..geometry }, 0) };
        row.piece = Piece { number, width: geometry.width, whole: 0 };
        run_row(row, arguments, body);
    }
}

impl<S: Shape> Work<Row<S>> for Run {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, arguments: impl Argument, body: impl Fn(&mut Row<S>) -> O) {
        let (width, number) = (Self::THREADS * (S::LEN * S::VECTORS) as u32, arch::workgroup()[0]);
        // SAFETY: as the caller promises.
        let mut row =
            unsafe { Row::<S>::among(1, Self::THREADS, (self.len - number * width).min(width)) };
        (row.lane, row.row, row.piece) =
            (arch::thread(), 0, Piece { number, width, whole: self.len / width });
        (row.tile.first, row.tile.end) = (row.lane * S::LEN as u32, row.width());
        run_row(row, arguments, body);
    }
}
