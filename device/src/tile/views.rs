//! A kernel's tensors. Only an entry point makes these, from arguments that the host has checked,
//! and only the verbs turn them into addresses. So safe code cannot leave them.

use core::marker::PhantomData;

use core::simd::u32x4;

use super::element::{self, Word};
use super::entry::given_as;
use super::shape::Form;
use super::{Element, Float, Row, Scalar, Shape, Values, vector};
use crate::abi::{Address, Listed, Place};
use crate::arch::{Access, Reuse, Window};

/// How single elements are accessed.
pub(super) const ELEMENT: Access = Access { aligned: true, reuse: Reuse::Again };

/// A tensor of `T`, with the choices that built-in kernels make at run time.
#[derive(Clone, Copy)]
pub struct View<T> {
    pub(super) place: Place,
    /// If not, it reads as zeros, and stores do nothing.
    pub(super) is_present: bool,
    /// Whether it holds f32 although `T` has 16 bits.
    pub(super) is_wide: bool,
    /// Whether it holds fp4 although `T` has 8 bits.
    pub(super) is_fp4: bool,
    /// Whether its vectors are aligned even where the shape is ragged.
    pub(super) is_aligned: bool,
    /// Whether a NaN that is stored may have any payload.
    pub(super) any_nan: bool,
    element: PhantomData<T>,
}

impl<T> View<T> {
    /// # Safety
    /// For each row of the launch, `place` has the elements that the view's wrapper stands for, and
    /// only this launch touches them if it writes them. Unless the shape is ragged, each vector is
    /// aligned to its size or to 16 bytes.
    #[inline(always)]
    pub(super) unsafe fn new(place: Place) -> Self {
        let (is_wide, is_fp4, is_aligned, element) = (false, false, false, PhantomData);
        Self { place, is_present: true, is_wide, is_fp4, is_aligned, any_nan: true, element }
    }

    /// # Safety
    /// As for [`Self::new`], if the tensor is taken to hold `E`.
    #[inline(always)]
    pub(super) unsafe fn cast<E>(self) -> View<E> {
        let Self { place, is_present, is_wide, is_fp4, is_aligned, any_nan, .. } = self;
        View { place, is_present, is_wide, is_fp4, is_aligned, any_nan, element: PhantomData }
    }

    /// Absent unless `is_present`, which is the same for the whole workgroup.
    #[inline(always)]
    pub(super) fn only_if(self, is_present: bool) -> Self {
        Self { is_present: self.is_present && is_present, ..self }
    }
}

impl<T: Element> View<T> {
    /// The bytes of so many of its `elements`, which for fp4 is an even number.
    #[inline(always)]
    pub(super) fn bytes(self, elements: u32) -> u32 {
        if T::BITS == 4 || self.is_fp4 {
            elements / 2
        } else {
            elements * if self.is_wide { 4 } else { T::BYTES }
        }
    }
}

/// One of the types that say what a [`View`] is for.
pub(crate) trait Wrapper: Copy {
    type Element: Element;

    fn map(self, change: impl FnOnce(View<Self::Element>) -> View<Self::Element>) -> Self;

    /// Prefetches what a later row will load, if that is worth doing, given its elements' `bits`.
    #[inline(always)]
    fn prefetch_sized<S: Shape>(self, _row: &Row<S>, _bits: u32) {}

    /// Absent unless `is_present`, which is the same for the whole workgroup.
    #[inline(always)]
    fn only_if(self, is_present: bool) -> Self {
        self.map(move |view| view.only_if(is_present))
    }

    /// If it `is_aligned`, it is accessed in whole vectors even where the shape is ragged, and is absent
    /// unless its rows start at multiples of 16 bytes.
    #[inline(always)]
    fn aligned_if(self, is_aligned: bool) -> Self {
        self.map(move |view| {
            let Place { start, steps } = view.place;
            let is_right =
                (start.addr() as u32 | steps[0] as u32 | steps[1] as u32).is_multiple_of(16);
            View { is_aligned, ..view.only_if(!is_aligned || is_right) }
        })
    }

    /// See [`pack_bf16`](crate::arch::pack_bf16).
    #[inline(always)]
    fn any_nan_if(self, any_nan: bool) -> Self {
        self.map(move |view| View { any_nan, ..view })
    }
}

/// A tensor that may be missing, or hold another type than it is declared with. Each way of looking at it
/// gives an absent view unless its elements have that size.
#[derive(Clone, Copy)]
pub(crate) struct Any<V> {
    pub(super) view: V,
    /// Those of an element, which are a power of two, or 0.
    pub(super) nibbles: u32,
}

impl<V: Wrapper> Any<V> {
    /// Whether there is such a tensor.
    #[inline(always)]
    pub(crate) fn is_some(self) -> bool {
        self.nibbles != 0
    }

    /// Whether its elements have so many `bits`.
    #[inline(always)]
    pub(crate) fn has(self, bits: u32) -> bool {
        self.nibbles & (bits / 4) != 0
    }

    /// Missing unless its elements have so many `bits`, which may be 0.
    #[inline(always)]
    pub(crate) fn only_of(self, bits: u32) -> Self {
        Self { nibbles: if self.has(bits) { bits / 4 } else { 0 }, ..self }
    }

    /// See [`Wrapper::any_nan_if`].
    #[inline(always)]
    pub(crate) fn any_nan_if(self, any_nan: bool) -> Self {
        Self { view: self.view.any_nan_if(any_nan), ..self }
    }

    /// The same, which is known to be there if `is_sure`.
    ///
    /// # Safety
    /// If so, [`Self::wide_if`] finds it with that `is_wide`.
    #[inline(always)]
    pub(crate) unsafe fn sure_if(self, is_sure: bool, is_wide: bool) -> Self {
        let bits = if is_wide { 32 } else { <V::Element as element::Stored>::BITS };
        Self { nibbles: if is_sure { bits / 4 } else { self.nibbles }, ..self }
    }

    /// As the type that it is declared with.
    #[inline(always)]
    pub(crate) fn get(self) -> V {
        self.view.only_if(self.has(<V::Element as element::Stored>::BITS))
    }

    /// As f32 if it `is_wide`, and otherwise as it is declared.
    #[inline(always)]
    pub(crate) fn wide_if(self, is_wide: bool) -> V
    where
        V::Element: Float,
    {
        let is_wide = is_wide && <V::Element as element::Stored>::BITS == 16;
        let is_present = self.has(if is_wide { 32 } else { <V::Element as element::Stored>::BITS });
        self.view.map(move |view| View { is_wide, ..view.only_if(is_present) })
    }
}

macro_rules! retyped {
    ($($name:ident)*) => {$(
        impl<T: Element> Any<$name<T>> {
            /// As a tensor of `E`.
            #[inline(always)]
            pub(crate) fn of<E: Element>(self) -> $name<E> {
                // SAFETY: it is absent unless its elements have that size.
                $name(unsafe { self.view.0.cast() }.only_if(self.has(E::BITS)))
            }
        }
    )*};
}
retyped!(Rows RowsMut);

impl<T: Element> Any<RowsMut<T>> {
    /// As codes of a byte, or if it `is_fp4`, of half a byte.
    #[inline(always)]
    pub(crate) fn codes(self, is_fp4: bool) -> RowsMut<i8> {
        // SAFETY: as for `of`.
        let view = unsafe { self.view.0.cast() }.only_if(self.has(if is_fp4 { 4 } else { 8 }));
        RowsMut(View { is_fp4, ..view })
    }
}

impl<T> PerRowMut<T> {
    /// The same tensor, to read what an earlier launch has left there.
    #[inline(always)]
    pub(crate) fn readable(self) -> PerRow<T> {
        PerRow(self.0)
    }
}

given_as! {
    [T: Element] Rows<T> as Place: |place, _| Self(View::new(place)) =>
        #[inline(always)]
        fn prefetch<S: Shape>(self, row: &Row<S>) {
            self.prefetch_sized(row, T::BITS);
        };
    [T: Element] RowsMut<T> as Place: |place, _| Self(View::new(place));
    [T: Element] Columns<T> as Address: |start, _| Self(View::new(Place { start, steps: [0; 2] })) =>
        #[inline(always)]
        fn prefetch<S: Shape>(self, row: &Row<S>) {
            self.prefetch_sized(row, T::BITS);
        };
    [T: Element] PerRow<T> as Place: |place, _| Self(View::new(place));
    [T: Element] PerRowMut<T> as Place: |place, _| Self(View::new(place));
    [const GROUP: u32, T: Element] PerGroupMut<GROUP, T> as Place: |place, _| Self(View::new(place));
    [T: Element] Table<T> as Listed: |Listed { start, len }, _| Self::new(Window::new(start, 0), len);
    [V: Wrapper + crate::entry::Argument] Any<V> as V: |view, context| {
        let nibbles = context.sizes as u32 & 31;
        context.sizes >>= 5;
        Self { view, nibbles }
    } =>
        #[inline(always)]
        fn prefetch<S: Shape>(self, row: &Row<S>) {
            self.view.prefetch_sized(row, 4 * self.nibbles);
        };
}

macro_rules! views {
    ($($(#[$doc:meta])* $name:ident $({ $prefetch:item })?)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<T>(pub(super) View<T>);

        impl<T: Element> Wrapper for $name<T> {
            type Element = T;

            #[inline(always)]
            fn map(self, change: impl FnOnce(View<T>) -> View<T>) -> Self {
                Self(change(self.0))
            }

            $($prefetch)?
        }
    )*};
}

views! {
    /// An input with a row for each of the kernel's: `[..., N]`.
    Rows {
        #[inline(always)]
        fn prefetch_sized<S: Shape>(self, row: &Row<S>, bits: u32) {
            row.prefetch(self.0, bits);
        }
    }
    /// An output with a row for each of the kernel's: `[..., N]`. It can be read too.
    RowsMut
    /// An input that all rows share, such as a weight: `[N]`.
    Columns {
        #[inline(always)]
        fn prefetch_sized<S: Shape>(self, row: &Row<S>, bits: u32) {
            row.prefetch_shared(self.0, bits);
        }
    }
    /// An input with an element for each row: `[...]`.
    PerRow
    /// An output with an element for each row: `[...]`.
    PerRowMut
}

/// An output with a scale for each `GROUP` columns of each row: `[..., ceil(N / GROUP)]`. `GROUP` is
/// 32, 64 or 128.
#[derive(Clone, Copy)]
pub struct PerGroupMut<const GROUP: u32, T = f32>(pub(super) View<T>);

/// A packed input of any shape, which is read by index.
#[derive(Clone, Copy)]
pub struct Table<T> {
    window: Window,
    len: u32,
    element: PhantomData<T>,
}

impl<T: Element> Table<T> {
    /// `window` has `len` elements.
    #[inline(always)]
    pub(super) fn new(window: Window, len: u32) -> Self {
        Self { window, len, element: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The element at `index`, unless that is past the end.
    #[inline(always)]
    pub fn get(self, index: u32) -> Option<T::Value> {
        let inside = index < self.len;
        // SAFETY: an active access is to one of the elements, which all lie within a window.
        let value = unsafe { load_element::<T>(self.window, index.wrapping_mul(T::BYTES), inside) };
        inside.then_some(value)
    }
}

/// # Safety
/// If `active`, there is a readable `T` at `offset`.
#[inline(always)]
pub(super) unsafe fn load_element<T: Element>(
    window: Window,
    offset: u32,
    active: bool,
) -> T::Value {
    const { assert!(T::BITS >= 8, "only rows can hold fp4") };
    // SAFETY: as the caller promises.
    let code = unsafe { window.load(T::BYTES, offset, active, ELEMENT) };
    Word::from_words([element::unpack::<T, One>([code; 2])[0].to_bits(), code[1]])
}

/// # Safety
/// If `active`, there is a writable `T` at `offset`.
#[inline(always)]
pub(super) unsafe fn store_element<T: Scalar>(
    window: Window,
    offset: u32,
    active: bool,
    value: T::Value,
) {
    let [low, high] = value.to_words();
    let [code, _] = vector::pack(
        Values::<One>::splat(f32::from_bits(low)).fenced::<T>().vector(0),
        T::DTYPE,
        true,
    );
    // SAFETY: as the caller promises.
    unsafe {
        window.store(T::BYTES, offset, active, ELEMENT, u32x4::from_array([code[0], high, 0, 0]))
    };
}

/// The shape in which single elements are converted.
type One = Form<4, 1, false, false>;

/// A tensor that [`Row::load`](super::Row::load) takes: [`Rows`], [`RowsMut`] or [`Columns`].
pub trait Readable: Source {}

/// What loading needs of a [`Readable`]. Other crates cannot name this, so they add none.
pub trait Source: Copy {
    type Element: Element<Value = f32>;
    /// Whether all rows read the same elements.
    const IS_SHARED: bool;
    const IS_WRITTEN: bool;

    fn view(self) -> View<Self::Element>;
}

macro_rules! readable {
    ($($name:ident: shared $shared:literal, written $written:literal;)*) => {$(
        impl<T: Element<Value = f32>> Readable for $name<T> {}

        impl<T: Element<Value = f32>> Source for $name<T> {
            type Element = T;
            const IS_SHARED: bool = $shared;
            const IS_WRITTEN: bool = $written;

            #[inline(always)]
            fn view(self) -> View<T> {
                self.0
            }
        }
    )*};
}

readable! {
    Rows: shared false, written false;
    RowsMut: shared false, written true;
    Columns: shared true, written false;
}
