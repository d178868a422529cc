//! The heads of tokens, as rows. A launch takes those of two tensors, such as queries and keys, and may
//! copy those of a third.

use super::access::Request;
use super::entry::{Outcome, Work, given_as};
use super::pages::{Paged, Slot, Slots};
use super::views::{Any, View, Wrapper};
use super::{Columns, Element, Float, Pass, Row, Rows, RowsMut, Shape, Table, Values};
use crate::abi::{self, Headed, Lines, Place, Tokens};
use crate::arch::{self, Reuse, Window};
use crate::entry::Argument;

/// An input with a row for each head of each token.
#[derive(Clone, Copy)]
pub(crate) struct HeadsIn<T>(View<T>, u64);

/// An output likewise.
#[derive(Clone, Copy)]
pub(crate) struct HeadsOut<T>(View<T>, u64);

/// A table with a row for each position, and its rows and columns.
#[derive(Clone, Copy)]
pub(crate) struct Lookup<T>(View<T>, [u32; 2]);

/// Each token's position.
#[derive(Clone, Copy)]
pub(crate) struct Positions(abi::Positions);

given_as! {
    [T: Element] HeadsIn<T> as Headed: |Headed { place, head_step }, _| Self(View::new(place), head_step);
    [T: Element] HeadsOut<T> as Headed: |Headed { place, head_step }, _| Self(View::new(place), head_step);
    [T: Element] Lookup<T> as Lines: |Lines { start, stride, size }, _|
        Self(View::new(Place { start, steps: [stride, 0] }), size);
    [] Positions as abi::Positions: |positions, _| Self(positions);
}

impl<T: Element> Wrapper for Lookup<T> {
    type Element = T;

    #[inline(always)]
    fn map(self, change: impl FnOnce(View<T>) -> View<T>) -> Self {
        Self(change(self.0), self.1)
    }
}

/// Some of a head's columns, of which each thread holds a vector.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) first: u32,
    pub(crate) len: u32,
    /// Whether a kernel has registers for it. This is a constant.
    pub(crate) is_held: bool,
    /// Whether a launch has it.
    pub(crate) exists: bool,
}

/// One or two heads of one token, as one of their threads sees them.
pub(crate) struct Heads<S> {
    row: Row<S>,
    work: Tokens,
    /// Whether its tensor is past the first, and past the second.
    is_past: [bool; 2],
    /// The heads of a token, but for those that threads take second, and then all of them.
    per_token: u32,
    all: u32,
    /// The workgroup's first head if it has one token, and otherwise 0. Its heads are near that one.
    first: u32,
    /// This thread's token in the run, and its first head.
    own: [u32; 2],
}

impl<S: Shape> Work<Heads<S>> for Tokens {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, _: impl Argument, body: impl Fn(&mut Heads<S>) -> O) {
        let layer = self.first_layer + arch::layer();
        let [firsts, seconds] = self.layers;
        let is_past = [layer >= firsts, layer >= firsts + seconds];
        let all = if is_past[0] { self.heads[1] } else { self.heads[0] };
        let per_token = (all + self.doubles) >> (self.doubles & 1);
        let passed = either(is_past[0], firsts, 0) + either(is_past[1], seconds, 0);
        let first = (layer - passed) * self.workgroup_heads;
        let tokens = (self.tokens - arch::workgroup()[0] * self.run_tokens).min(self.run_tokens);
        let count = (tokens * per_token).saturating_sub(first).min(self.workgroup_heads);
        // SAFETY: as the caller promises. A built-in kernel branches only on what a workgroup agrees on.
        let row = unsafe { Row::<S>::among(count, self.lanes, self.width) };
        arch::enter();
        if count > 0 {
            let token = (first + row.row).checked_div(per_token).unwrap_or(0);
            let own = [token, first + row.row - token * per_token];
            let first = either(self.run_tokens == 1, first, 0);
            body(&mut Heads { row, work: self, is_past, per_token, all, first, own });
        }
    }
}

/// What [`Heads::request`] gives: each span of a thread's first head, and of its second.
pub(crate) type Requests<S, T, const N: usize> = [[Option<Request<S, T>>; N]; 2];

impl<S: Shape> Heads<S> {
    /// The columns of a head.
    #[inline(always)]
    pub(crate) fn width(&self) -> u32 {
        self.row.width()
    }

    /// The one of a `pair` that goes with this workgroup's tensor.
    #[inline(always)]
    pub(crate) fn own<V: Pick>(&self, [first, second]: [V; 2]) -> V {
        V::pick(self.is_past[0], second, first)
    }

    /// Whether they are the third tensor's.
    #[inline(always)]
    pub(crate) fn are_third(&self) -> bool {
        self.is_past[1]
    }

    /// How far this workgroup's run is along `steps`.
    #[inline(always)]
    fn run_start(&self, steps: [u64; 2]) -> u64 {
        let [run, batch] = arch::workgroup();
        u64::from(run * self.work.run_tokens) * steps[0] + u64::from(batch) * steps[1]
    }

    /// A `span` of this thread's first or `second` head, and the view through which that row finds it.
    #[inline(always)]
    fn locate<T: Element>(
        &self,
        view: View<T>,
        head_step: u64,
        second: usize,
        span: Span,
    ) -> (Row<S>, View<T>) {
        let ([token, head], first) = (self.own, self.first);
        let skipped = self.run_start(view.place.steps)
            + u64::from(first + second as u32 * self.per_token) * head_step;
        let offset = token * view.place.steps[0] as u32 + (head - first) * head_step as u32;
        let exists = second == 0 || head + self.per_token < self.all;
        let row = self.row.first(if exists { self.width() } else { 0 });
        at(row.first(span.len), view, skipped, offset, span.first)
    }

    /// The same in `cache`, where it has no columns if there is no such `slot`.
    #[inline(always)]
    fn locate_in<T: Element>(
        &self,
        (cache, slot): (Paged<T>, Slot),
        second: usize,
        span: Span,
    ) -> (Row<S>, View<T>) {
        let (view, is_inside) = slot.find::<S, T>(cache);
        self.locate(view, cache.1, second, Span { len: either(is_inside, span.len, 0), ..span })
    }

    /// Whether threads take a first or a `second` head, given their `requests`.
    #[inline(always)]
    fn takes<T, const N: usize>(&self, second: usize, requests: &Requests<S, T, N>) -> bool {
        second == 0 || requests[1][0].is_some() && self.work.doubles != 0
    }

    /// Starts to load this thread's token's slot. The first tensor's heads have none.
    #[inline(always)]
    pub(crate) fn slot(&self, slots: Any<Slots>) -> Slot {
        let Place { start, steps } = slots.view.0.place;
        let start = start.wrapping_add(self.run_start(steps) as usize);
        let window = Window::new(start, self.own[0] * steps[0] as u32);
        // SAFETY: each token has a slot.
        unsafe { Slot::request(slots, window, self.is_past[0] && slots.is_some()) }
    }

    /// Starts to load these `spans`, which lie within a head. A kernel that has registers for a second head
    /// `doubles`.
    #[inline(always)]
    pub(crate) fn request<T: Float, const N: usize>(
        &self,
        HeadsIn(view, head_step): HeadsIn<T>,
        spans: [Span; N],
        doubles: bool,
    ) -> Requests<S, T, N> {
        unrolled!(second in 2 => unrolled!(at in N => if spans[at].is_held && (second == 0 || doubles) {
            let (row, view) = self.locate(view, head_step, second, spans[at]);
            Some(row.request(Rows(view)))
        } else {
            None
        }))
    }

    /// Stores `change` of each head's `spans` in an output, and at any slot of a `cache`. It gets the head as a
    /// row to reduce.
    #[inline(always)]
    pub(crate) fn map<T: Float, const N: usize>(
        &mut self,
        requests: Requests<S, T, N>,
        HeadsOut(view, head_step): HeadsOut<T>,
        cache: (Paged<T>, Slot),
        spans: [Span; N],
        change: impl Fn(&mut Row<S>, [Values<S>; N]) -> Pass<[Values<S>; N]>,
    ) -> Pass {
        unrolled!(second below 2 => if self.takes(second, &requests) {
            let values = unrolled!(at in N => match requests[second][at] {
                Some(request) => request.values(),
                None => Values::splat(0.0),
            });
            let values = change(&mut self.row, values)?;
            unrolled!(at below N => if spans[at].exists {
                let (mut row, view) = self.locate(view, head_step, second, spans[at]);
                row.store(RowsMut(view), values[at]);
            });
            unrolled!(at below N => if cache.1.is_wanted && spans[at].exists {
                let (mut row, view) = self.locate_in(cache, second, spans[at]);
                row.store(RowsMut(view), values[at]);
            });
        });
        Ok(())
    }

    /// Stores the bits of each head's `spans` at its slot of a `cache`.
    #[inline(always)]
    pub(crate) fn copy<T: Float, const N: usize>(
        &self,
        requests: Requests<S, T, N>,
        cache: (Paged<T>, Slot),
        spans: [Span; N],
    ) {
        unrolled!(second below 2 => unrolled!(at below N => if let Some(request) = requests[second][at]
            && self.takes(second, &requests)
        {
            let (row, view) = self.locate_in(cache, second, spans[at]);
            unrolled!(j below S::VECTORS => {
                row.line(view, Reuse::Once).store(j, T::BITS, request.packed(j, T::BITS));
            });
        }));
    }

    /// This thread's token's position, or `u32::MAX` if that is negative or too large.
    #[inline(always)]
    pub(crate) fn position(&self, Positions(positions): Positions) -> u32 {
        let abi::Positions { words, places: [first, step, batch_step], is_wide } = positions;
        let (place, further) =
            (first + self.run_start([step, batch_step]), self.own[0] * step as u32);
        if words.is_null() {
            return place as u32 + further;
        }
        let window = Window::new(words.wrapping_add(4 * place as usize), 0);
        let words = Table::<i32>::new(window, further + 1 + u32::from(is_wide));
        let [low, high] =
            unrolled!(at in 2 => words.get(further + at as u32).unwrap_or(0).cast_unsigned());
        if high == 0 { low } else { u32::MAX }
    }

    /// The rows of two `tables` at `position`, and whether they have them. If it is `by_pairs`, each element
    /// fills two columns.
    #[inline(always)]
    pub(crate) fn look_up<T: Float>(
        &self,
        tables: [Lookup<T>; 2],
        position: u32,
        by_pairs: bool,
    ) -> ([Values<S>; 2], bool) {
        let [rows, columns] = tables[0].1;
        let is_inside = position < rows;
        let (position, len) =
            if is_inside { (position, columns << u32::from(by_pairs)) } else { (0, 0) };
        // A workgroup with one token reads one row, which may be far from the first.
        let shared = if self.work.run_tokens == 1 { arch::uniform(position) } else { 0 };
        let located = move |row: &Row<S>, Lookup(view, _): Lookup<T>| {
            let stride = view.place.steps[0];
            at(
                row.first(len),
                view,
                u64::from(shared) * stride,
                (position - shared) * stride as u32,
                0,
            )
        };
        let values = if by_pairs {
            let requests = unrolled!(side in 2 => {
                let (row, view) = located(&self.row, tables[side]);
                row.with(row.tile.pairs()).request(Columns(view))
            });
            arch::keep_order();
            unrolled!(side in 2 => Values::of_pairs(requests[side].values()))
        } else {
            let requests = unrolled!(side in 2 => {
                let (row, view) = located(&self.row, tables[side]);
                row.request(Columns(view))
            });
            arch::keep_order();
            unrolled!(side in 2 => requests[side].values())
        };
        (values, is_inside)
    }
}

impl<S: Shape> Row<S> {
    /// A `span` of what all heads share.
    #[inline(always)]
    pub(crate) fn load_span<T: Float>(&self, Columns(view): Columns<T>, span: Span) -> Values<S> {
        let (row, view) = at(self.first(span.len), view, 0, 0, span.first);
        row.load(Columns(view))
    }
}

/// `row` and `view` for what lies `skipped` bytes on, which all threads share, and then this one's `offset`
/// and so many `columns`.
#[inline(always)]
fn at<S: Shape, T: Element>(
    mut row: Row<S>,
    mut view: View<T>,
    skipped: u64,
    offset: u32,
    columns: u32,
) -> (Row<S>, View<T>) {
    let start =
        view.place.start.wrapping_add(skipped as usize).wrapping_add(view.bytes(columns) as usize);
    (row.row, view.place) = (offset, Place { start, steps: [1, 0] });
    (row, view)
}

/// What is chosen field by field. Compilers would put the whole of both choices in memory.
pub(crate) trait Pick: Copy {
    fn pick(is_first: bool, first: Self, second: Self) -> Self;
}

#[inline(always)]
fn either<V>(is_first: bool, first: V, second: V) -> V {
    if is_first { first } else { second }
}

impl<T: Copy> Pick for View<T> {
    #[inline(always)]
    fn pick(is_first: bool, mut first: Self, Self { place, .. }: Self) -> Self {
        let steps = unrolled!(at in 2 => either(is_first, first.place.steps[at], place.steps[at]));
        first.place = Place { start: either(is_first, first.place.start, place.start), steps };
        first
    }
}

macro_rules! picks {
    ($($type:ty: |$first:pat_param, $second:pat_param| $make:expr, $views:expr, $words:expr;)*) => {$(
        impl<T: Copy> Pick for $type {
            #[inline(always)]
            fn pick(is_first: bool, $first: Self, $second: Self) -> Self {
                $make(View::pick(is_first, $views.0, $views.1), either(is_first, $words.0, $words.1))
            }
        }
    )*};
}

picks! {
    HeadsIn<T>: |a, b| Self, (a.0, b.0), (a.1, b.1);
    HeadsOut<T>: |a, b| Self, (a.0, b.0), (a.1, b.1);
    Any<Columns<T>>: |a, b| |view, nibbles| Any { view: Columns(view), nibbles }, (a.view.0, b.view.0), (a.nibbles, b.nibbles);
}
