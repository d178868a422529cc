//! Work on a row one part after another, which takes fewer registers, and the loads that feed it.

use core::ops::{Deref, DerefMut};

use super::access::Request;
use super::views::Source;
use super::{Columns, Element, Float, Readable, Row, RowsMut, Shape, Values};
use crate::arch::{self, TARGET};

/// The columns of each thread's vector `j`: a row to load and store, but not to reduce.
pub(crate) struct Part<S: Shape> {
    row: Row<S::Part>,
    pub(super) j: usize,
}

impl<S: Shape> Deref for Part<S> {
    type Target = Row<S::Part>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.row
    }
}

impl<S: Shape> DerefMut for Part<S> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.row
    }
}

impl<S: Shape> Part<S> {
    /// Its share of a row's values, or of its loads.
    #[inline(always)]
    pub(crate) fn of<W: Whole<S>>(&self, whole: W) -> W::Share {
        whole.share(self)
    }

    /// Replaces its share of `values`.
    #[inline(always)]
    pub(crate) fn set(&self, values: &mut Values<S>, share: Values<S::Part>) {
        values.set_part(self.j, share);
    }
}

/// What has a share for each [`Part`].
pub(crate) trait Whole<S: Shape> {
    type Share;

    fn share(self, part: &Part<S>) -> Self::Share;
}

/// A row of a tensor that is either on its way, or loaded as each part wants it.
#[derive(Clone, Copy)]
pub(crate) struct Pending<S, R: Readable> {
    tensor: R,
    pub(super) request: Request<S, <R as Source>::Element>,
    is_early: bool,
}

macro_rules! wholes {
    ($([$($generics:tt)*] $whole:ty => $share:ty: |$own:ident, $part:ident| $body:expr;)*) => {$(
        impl<S: Shape, $($generics)*> Whole<S> for $whole {
            type Share = $share;

            #[inline(always)]
            fn share(self, $part: &Part<S>) -> $share {
                let $own = self;
                $body
            }
        }
    )*};
}

wholes! {
    [] Values<S> => Values<S::Part>: |values, part| values.part(part.j);
    [] [u32; 8] => u32: |words, part| words[part.j];
    [T: Element] Request<S, T> => Request<S::Part, T>: |request, part| request.part(part.j);
    [R: Readable] Pending<S, R> => Request<S::Part, <R as Source>::Element>: |pending, part| {
        // In place, since LLVM would choose between two whole requests in memory.
        let mut request = pending.request.part(part.j);
        if !pending.is_early {
            request.send(part, pending.tensor);
        }
        request
    };
}

/// `requests`, all of which are sent before any is waited for.
#[inline(always)]
pub(crate) fn together<T>(requests: T) -> T {
    arch::keep_order();
    requests
}

impl<S: Shape> Row<S> {
    /// The row of `tensor`, which is requested now if `is_early`.
    #[inline(always)]
    pub(crate) fn expect<R: Readable>(&self, tensor: R, is_early: bool) -> Pending<S, R> {
        let mut request = self.unsent(tensor);
        if is_early {
            request.send(self, tensor);
        }
        Pending { tensor, request, is_early }
    }

    /// The same for what all rows share, where the target gains by that and the kernel `has_room`.
    #[inline(always)]
    pub(crate) fn expect_shared<R: Readable>(&self, tensor: R, has_room: bool) -> Pending<S, R> {
        self.expect(tensor, TARGET.spec().early_columns && has_room)
    }

    /// `state`, once each part has had its `turn` at it. A reference that passes through a closure, as a capture
    /// or an argument, can keep a large value in memory on AMD's targets. So these take and give values.
    #[inline(always)]
    pub(crate) fn fold_parts<A>(&self, mut state: A, turn: impl Fn(Part<S>, A) -> A) -> A {
        unrolled!(j below S::VECTORS => state = turn(self.part(j), state));
        state
    }

    #[inline(always)]
    fn part(&self, j: usize) -> Part<S> {
        Part { row: self.with(self.tile.part(j)), j }
    }

    /// Gives each part its `turn`.
    #[inline(always)]
    pub(crate) fn each_part(&self, turn: impl Fn(Part<S>)) {
        unrolled!(j below S::VECTORS => turn(self.part(j)));
    }

    /// The `values` of each part.
    #[inline(always)]
    pub(crate) fn map_parts(&self, values: impl Fn(Part<S>) -> Values<S::Part>) -> Values<S> {
        let mut all = Values::splat(0.0);
        unrolled!(j below S::VECTORS => all.set_part(j, values(self.part(j)).computed()));
        all
    }

    /// The same, given each part's share of two `columns`. They also become the row of `tensor` if it `stores`,
    /// and [`Values::fenced`] would not change them. It `is_plain` if it always stores, and loads two
    /// 16-bit numbers for each column.
    #[inline(always)]
    pub(crate) fn map_parts_into<T: Float>(
        &mut self,
        (tensor, stores): (RowsMut<T>, bool),
        (columns, is_plain): ([Pending<S, Columns<T>>; 2], bool),
        values: impl Fn(Part<S>, [Request<S::Part, T>; 2]) -> Values<S::Part>,
    ) -> Values<S> {
        // Beside a full row, registers hold those of two parts, and of the other two once a part is stored.
        let by_halves =
            const { !TARGET.spec().early_columns && S::VECTORS == 4 && !S::RAGGED } && is_plain;
        // A part that is stored at once frees its registers, but holds back the loads after it.
        let is_at_once = TARGET.spec().early_columns || by_halves;
        let (mut all, mut shares) = (Values::splat(0.0), [[columns[0].request.part(0); 2]; 8]);
        unrolled!(j below S::VECTORS => {
            unrolled!(next below S::VECTORS => if j == if by_halves { next / 2 } else { next } {
                shares[next] = unrolled!(at in 2 => self.part(next).of(columns[at]));
            });
            if by_halves && j < 2 {
                arch::send_loads();
            }
            let own = values(self.part(j), shares[j]).computed();
            if is_at_once && stores {
                self.part(j).store_unfenced(tensor, own);
            }
            all.set_part(j, own);
        });
        if !is_at_once && stores {
            self.store_unfenced(tensor, all);
        }
        all
    }
}
