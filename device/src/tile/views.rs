//! A kernel's tensors. Only an entry point makes these, from arguments that the host has checked,
//! and only the verbs turn them into addresses. So safe code cannot leave them.

use core::marker::PhantomData;

use super::Element;
use super::element::{self, Word};
use super::shape::Form;
use crate::arch::{Access, Reuse, Window};

/// How single elements are accessed.
pub(super) const ELEMENT: Access = Access { aligned: true, reuse: Reuse::Again };

/// Where a tensor's first row is, and the bytes to the next along each dimension of the grid.
#[derive(Clone, Copy)]
pub struct Place {
    pub(crate) start: *mut u8,
    pub(crate) steps: [u64; 2],
}

/// A tensor of `T`, with the choices that built-in kernels make at run time.
#[derive(Clone, Copy)]
pub struct View<T> {
    pub(super) place: Place,
    /// If not, it reads as zeros, and stores do nothing.
    pub(super) is_present: bool,
    /// Whether it holds f32 although `T` has 16 bits.
    pub(super) is_wide: bool,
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
    pub(crate) unsafe fn new(place: Place) -> Self {
        let element = PhantomData;
        Self { place, is_present: true, is_wide: false, is_aligned: false, any_nan: true, element }
    }

    /// # Safety
    /// As for [`Self::new`], if the tensor is taken to hold `E`.
    #[inline(always)]
    pub(crate) unsafe fn cast<E>(self) -> View<E> {
        let Self { place, is_present, is_wide, is_aligned, any_nan, .. } = self;
        View { place, is_present, is_wide, is_aligned, any_nan, element: PhantomData }
    }

    /// Absent unless `is_present`, which is the same for the whole workgroup.
    #[inline(always)]
    pub(crate) fn only_if(self, is_present: bool) -> Self {
        Self { is_present, ..self }
    }

    /// # Safety
    /// If `is_wide`, `T` has 16 bits and the tensor has f32 in its place.
    #[inline(always)]
    pub(crate) unsafe fn wide_if(self, is_wide: bool) -> Self {
        Self { is_wide, ..self }
    }

    /// # Safety
    /// If `is_aligned`, each vector is aligned to its size or to 16 bytes.
    #[inline(always)]
    pub(crate) unsafe fn aligned_if(self, is_aligned: bool) -> Self {
        Self { is_aligned, ..self }
    }

    /// See [`pack_bf16`](crate::arch::pack_bf16).
    #[inline(always)]
    pub(crate) fn any_nan_if(self, any_nan: bool) -> Self {
        Self { any_nan, ..self }
    }
}

macro_rules! views {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<T>(pub(crate) View<T>);
    )*};
}

views! {
    /// An input with a row for each of the kernel's: `[..., N]`.
    Rows
    /// An output with a row for each of the kernel's: `[..., N]`. It can be read too.
    RowsMut
    /// An input that all rows share, such as a weight: `[N]`.
    Columns
    /// An input with an element for each row: `[...]`.
    PerRow
    /// An output with an element for each row: `[...]`.
    PerRowMut
}

/// An output with a scale for each `GROUP` columns of each row: `[..., ceil(N / GROUP)]`. `GROUP` is
/// 32, 64 or 128.
#[derive(Clone, Copy)]
pub struct PerGroupMut<const GROUP: u32, T = f32>(pub(crate) View<T>);

/// A packed input of any shape, which is read by index.
#[derive(Clone, Copy)]
pub struct Table<T> {
    pub(crate) view: View<T>,
    pub(crate) len: u32,
}

impl<T: Element> Table<T> {
    /// The element at `index`, unless that is past the end.
    #[inline(always)]
    pub fn get(self, index: u32) -> Option<T::Value> {
        let (window, inside) = (Window::new(self.view.place.start, 0), index < self.len);
        // SAFETY: an active access is to one of the elements, which all lie within a window.
        let value = unsafe { load_element::<T>(window, index.wrapping_mul(T::BYTES), inside) };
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
    Word::from_word(element::unpack::<T, Form<4, 1, false, false>>([code; 2])[0].to_bits())
}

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
