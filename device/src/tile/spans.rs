//! Tensors whose rows have a width of their own, and rows that are chosen by index.

use super::element::Word;
use super::entry::given_as;
use super::shape::Tile;
use super::views::{View, store_element};
use super::{Columns, Element, Float, Row, Rows, RowsMut, Scalar, Shape, Table, Values};
use crate::abi::{Counted, Lines, Place};
use crate::arch;

macro_rules! views {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<T> {
            view: View<T>,
            len: u32,
        }
    )*};
}

views! {
    /// An input with a row of any width for each of the kernel's: `[..., W]`.
    Spans
    /// An output with a row of any width for each of the kernel's: `[..., W]`.
    SpansMut
    /// An input whose rows are chosen by index, such as embeddings: `[R, N]`.
    RowTable
    /// An output whose rows are chosen by index, such as a cache: `[R, N]`. Two of a kernel's rows that
    /// choose the same one race.
    RowTableMut
}

given_as! {
    [T: Element] Spans<T> as Counted: |Counted { place, len }, _| Self { view: View::new(place), len };
    [T: Element] SpansMut<T> as Counted: |Counted { place, len }, _| Self { view: View::new(place), len };
    [T: Element] RowTable<T> as Lines: |Lines { start, stride, size }, _|
        Self { view: View::new(Place { start, steps: [stride, 0] }), len: size[0] };
    [T: Element] RowTableMut<T> as Lines: |Lines { start, stride, size }, _|
        Self { view: View::new(Place { start, steps: [stride, 0] }), len: size[0] };
}

impl<T> Spans<T> {
    /// The number of its columns, W.
    #[inline(always)]
    pub fn width(self) -> u32 {
        self.len
    }
}

impl<T> SpansMut<T> {
    /// The number of its columns, W.
    #[inline(always)]
    pub fn width(self) -> u32 {
        self.len
    }
}

/// Row `index` of a table that has `len`, for every row of the launch, and whether there is one.
#[inline(always)]
fn chosen<T>(mut view: View<T>, len: u32, index: impl TryInto<u32>) -> (View<T>, bool) {
    let index = arch::uniform(index.try_into().unwrap_or(u32::MAX));
    let start = view.place.start.wrapping_add((u64::from(index) * view.place.steps[0]) as usize);
    view.place = Place { start, steps: [0; 2] };
    (view, index < len)
}

impl<T> RowTable<T> {
    /// The row to load, unless `index` is negative or past the end. All of a row's threads give the same.
    #[inline(always)]
    pub fn row(self, index: impl TryInto<u32>) -> Option<Columns<T>> {
        let (view, exists) = chosen(self.view, self.len, index);
        exists.then_some(Columns(view))
    }

    /// The same with no branch, where a workgroup has one row: one that does not exist is zeros.
    #[inline(always)]
    pub(crate) fn row_or_zeros(self, index: impl TryInto<u32>) -> Columns<T> {
        let (view, exists) = chosen(self.view, self.len, index);
        Columns(view.only_if(exists))
    }
}

impl<T> RowTableMut<T> {
    /// The row to store, unless `index` is negative or past the end. All of a row's threads give the same.
    #[inline(always)]
    pub fn row(self, index: impl TryInto<u32>) -> Option<RowsMut<T>> {
        let (view, exists) = chosen(self.view, self.len, index);
        exists.then_some(RowsMut(view))
    }
}

impl<S: Shape> Row<S> {
    /// The part of a row of `len` from column `first` on that lies beside this one, as `view` has it, and
    /// whether that is whole, aligned vectors.
    #[inline(always)]
    fn beside<T: Element>(&self, mut view: View<T>, len: u32, first: u32) -> (Self, View<T>, bool) {
        const { assert!(T::BITS >= 8, "only Rows and RowsMut can hold fp4") };
        let first = arch::uniform(first).min(len);
        view.place.start = view.place.start.wrapping_add((first * T::BYTES) as usize);
        let end = self.tile.end.min(len - first);
        let bits = view.place.start.addr() as u64 | view.place.steps[0] | view.place.steps[1];
        let is_whole = end.is_multiple_of(S::LEN as u32) && bits.is_multiple_of(16);
        (self.with(Tile { end, ..self.tile }), view, is_whole && !S::RAGGED)
    }

    /// This row's columns of `tensor` from `first` on, as many as the kernel's rows have. Those past its end
    /// are 0.
    #[inline(always)]
    pub fn load_from<T: Element<Value = f32>>(&self, tensor: Spans<T>, first: u32) -> Values<S> {
        let (row, view, is_whole) = self.beside(tensor.view, tensor.len, first);
        if is_whole {
            row.load(Rows(view))
        } else {
            row.with(row.tile.ragged()).load(Rows(view)).reshaped()
        }
    }

    /// Stores `values` in this row's columns of `tensor` from `first` on. Those past its end are dropped.
    #[inline(always)]
    pub fn store_from<T: Float>(&mut self, tensor: SpansMut<T>, first: u32, values: Values<S>) {
        let (mut row, view, is_whole) = self.beside(tensor.view, tensor.len, first);
        if is_whole {
            row.store(RowsMut(view), values);
        } else {
            row.with(row.tile.ragged()).store(RowsMut(view), values.reshaped());
        }
    }

    /// This row of `tensor`, to gather its elements from.
    #[inline(always)]
    pub fn table<T: Element>(&self, tensor: Spans<T>) -> Table<T> {
        Table::new(self.window(tensor.view), tensor.len)
    }

    /// Stores each element that `place(column, value)` gives at its index in this row of `tensor`, unless
    /// that is past the end. Two columns that give the same index race.
    #[inline(always)]
    pub fn scatter<T: Scalar>(
        &mut self,
        tensor: SpansMut<T>,
        values: Values<S>,
        place: impl Fn(u32, f32) -> Option<(u32, T::Value)>,
    ) {
        let (window, len) = (self.window(tensor.view), tensor.len);
        if self.is_storing() {
            self.for_each(values, move |column, value| {
                let (index, element) =
                    place(column, value).unwrap_or((len, Word::from_words([0; 2])));
                // SAFETY: an active element is in the row. A race leaves one of the values, and harms nothing else.
                unsafe {
                    store_element::<T>(window, index.wrapping_mul(T::BYTES), index < len, element)
                };
            });
        }
    }

    /// Stores `value` at `index` in this row of `tensor`, unless that is past the end.
    #[inline(always)]
    pub fn store_at<T: Scalar>(&mut self, tensor: SpansMut<T>, index: u32, value: T::Value) {
        let is_first = self.is_storing() && self.stream.start == 0 && self.lane == 0;
        let (window, active) = (self.window(tensor.view), is_first && index < tensor.len);
        // SAFETY: an active element is in the row, and one thread stores it.
        unsafe { store_element::<T>(window, index.wrapping_mul(T::BYTES), active, value) };
    }
}
