//! `#[kernel]`, and what its entry points are made of. [`abi`](crate::abi) has their arguments.

use super::element::Stored;
use super::views::{Place, View};
use super::*;
use crate::abi::{Class, Type, WORKGROUP};
use crate::arch::{self, WAVE};
use crate::format::DataType;
use crate::geometry::Geometry;

/// A type that a kernel can take after its row.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}`",
    note = "it takes Rows, RowsMut, Columns, PerRow, PerRowMut, PerGroupMut, Table, Shared, f32, \
            i32, u32 and bool"
)]
pub trait Parameter: Copy {
    /// What the host is told of it.
    const TYPE: Type;

    /// The value for three arguments. LDS is taken from word `lds` on.
    ///
    /// # Safety
    /// The host made them for [`Self::TYPE`].
    unsafe fn from_arguments(start: *mut u8, steps: [u64; 2], lds: &mut u32) -> Self;

    /// Prefetches what a later row will load.
    #[inline(always)]
    fn prefetch<S: Shape>(self, _row: &Row<S>) {}
}

macro_rules! parameters {
    ($([$($generics:tt)*] $type:ty: $class:ident($dtype:expr, $size:expr)
        |$view:pat_param, $word:pat_param, $lds:pat_param| $make:expr $(=> $prefetch:item)?;)*) => {$(
        impl<$($generics)*> Parameter for $type {
            const TYPE: Type = Type { class: Class::$class, dtype: $dtype, size: $size };

            #[inline(always)]
            unsafe fn from_arguments(start: *mut u8, steps: [u64; 2], $lds: &mut u32) -> Self {
                let ($view, $word) = (Place { start, steps }, steps[0] as u32);
                #[allow(unused_unsafe, reason = "only views need it")]
                // SAFETY: as the caller promises.
                unsafe { $make }
            }

            $($prefetch)?
        }
    )*};
}

const fn group(columns: u32) -> u32 {
    assert!(matches!(columns, 32 | 64 | 128), "a group has 32, 64 or 128 columns");
    columns
}

parameters! {
    [T: Element<Value = f32>] Rows<T>: Rows(T::DTYPE, 0) |at, _, _| Self(View::new(at)) =>
        #[inline(always)]
        fn prefetch<S: Shape>(self, row: &Row<S>) {
            row.prefetch(self);
        };
    [T: Element<Value = f32>] RowsMut<T>: RowsMut(T::DTYPE, 0) |at, _, _| Self(View::new(at));
    [T: Element<Value = f32>] Columns<T>: Columns(T::DTYPE, 0) |at, _, _|
        Self(View::new(Place { steps: [0; 2], ..at }));
    [T: Element] PerRow<T>: PerRow(T::DTYPE, 0) |at, _, _| Self(View::new(at));
    [T: Scalar] PerRowMut<T>: PerRowMut(T::DTYPE, 0) |at, _, _| Self(View::new(at));
    [const GROUP: u32, T: Scale] PerGroupMut<GROUP, T>: PerGroupMut(T::DTYPE, group(GROUP)) |at, _, _|
        Self(View::new(at));
    [T: Element] Table<T>: Table(T::DTYPE, 0) |at, len, _| Self { view: View::new(at), len };
    [const LEN: u32] Shared<LEN>: Shared(f32::DTYPE, LEN) |_, _, lds|
        Self { start: core::mem::replace(lds, *lds + LEN) };
    [] f32: F32(DataType::F32, 0) |_, word, _| Self::from_bits(word);
    [] i32: I32(DataType::S32, 0) |_, word, _| word.cast_signed();
    [] u32: U32(DataType::S32, 0) |_, word, _| word;
    [] bool: Bool(DataType::Boolean, 0) |_, word, _| word != 0;
}

/// What a kernel's function can return.
#[diagnostic::on_unimplemented(message = "a kernel returns `Pass` or nothing, not `{Self}`")]
pub trait Outcome {}

impl Outcome for () {}
impl Outcome for Pass {}

/// Runs `prefetch` and `body` on this thread's row, whose index is `first` plus its `steps`.
///
/// # Safety
/// As for `Row::new`, with at least a wave for each row and at most [`WORKGROUP`] threads.
#[inline(always)]
pub unsafe fn start<S: Shape, O: Outcome>(
    geometry: Geometry,
    [first, step, batch_step]: [u64; 3],
    prefetch: impl Fn(&Row<S>),
    body: impl Fn(&mut Row<S>) -> O,
) {
    // SAFETY: as the caller promises.
    let mut row = unsafe {
        core::hint::assert_unchecked(geometry.lanes >= WAVE);
        Row::new(geometry, true, WORKGROUP / WAVE)
    };
    // A wave with no row leaves. Those of a row that spans waves all stay.
    if arch::uniform(row.tile.end) == 0 {
        return;
    }
    row.tile.end = geometry.width;
    let (index, batch) = (arch::uniform(row.index_in_batch()), arch::workgroup()[1]);
    row.index = first + u64::from(index) * step + u64::from(batch) * batch_step;
    prefetch(&row);
    row.run(
        #[inline(always)]
        move |row| _ = body(row),
    );
}

/// Makes a function of a [`Row`] into a kernel that the host can launch.
///
/// ```text
/// #[kernel]
/// fn double(row: &mut Row<impl Shape>, x: Rows<bf16>, y: RowsMut<bf16>) {
///     row.store(y, row.load(x) * 2.0);
/// }
/// ```
#[macro_export]
macro_rules! kernel {
    attr() {
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident $(<$shape:ident: $bound:path>)?
        ($row:ident: $row_type:ty $(, $parameter:ident: $type:ty)* $(,)?) $(-> $outcome:ty)? $body:block
    } => {
        $(#[$attribute])*
        #[inline(always)]
        #[allow(clippy::too_many_arguments)]
        $visibility fn $name $(<$shape: $bound>)? ($row: $row_type $(, $parameter: $type)*)
            $(-> $outcome)? $body

        $crate::entry_points!($name [] $($parameter: $type,)*);
    };
    attr($($options:tt)*) { $($item:tt)* } => {
        compile_error!(
            "#[kernel] takes no options, and goes on a function such as \
             `fn name(row: &mut Row<impl Shape>, x: Rows<bf16>, ...)` that is generic in nothing else"
        );
    };
}

/// Exports a kernel in each of its forms. While the build surveys the crate, it exports the names
/// and types of the parameters instead.
#[doc(hidden)]
#[macro_export]
macro_rules! entry_points {
    // Each step makes new names for one parameter's arguments.
    ($name:ident [$($done:tt)*] $parameter:ident: $type:ty, $($rest:tt)*) => {
        $crate::entry_points!($name [$($done)* ($parameter: $type, value start step batch_step)] $($rest)*);
    };
    ($name:ident [$(($parameter:ident: $type:ty, $($argument:ident)*))*]) => {
        const _: () = {
            use $crate::tile::internal::{Parameter, abi};

            const TYPES: &[abi::Type] = &[$(<$type as Parameter>::TYPE),*];
            assert!(abi::leader(TYPES).is_some(), "a kernel needs a Rows or a RowsMut");
            assert!(TYPES.len() <= abi::MAX_PARAMETERS, "a kernel takes at most 12 parameters");
            assert!(
                abi::shared_bytes(TYPES) <= abi::MAX_SHARED_BYTES,
                "a kernel's Shared parameters hold at most 8192 floats together"
            );

            #[cfg(ferrotile_survey)]
            #[unsafe(export_name = concat!("kernel.", stringify!($name) $(, ".", stringify!($parameter))*))]
            static SURVEY: [[u32; 3]; TYPES.len()] = [$(<$type as Parameter>::TYPE.to_words()),*];

            $crate::entry_points!(@each $name [$(($type, $($argument)*))*]
                0 "__short" 1 "__whole" 2 "__ragged" 3 "__wide" 4 "__wide_ragged");
        };
    };
    (@each $name:ident $parameters:tt $($form:literal $suffix:literal)*) => {
        $($crate::entry_points!(@form $name $parameters $form $suffix);)*
    };
    (@form $name:ident [$(($type:ty, $value:ident $start:ident $step:ident $batch_step:ident))*]
        $form:literal $suffix:literal) => {
        const _: () = {
            #[cfg_attr(not(ferrotile_survey), unsafe(export_name = concat!(stringify!($name), $suffix)))]
            #[allow(dead_code)]
            unsafe extern "gpu-kernel" fn entry_point(
                first: u64, step: u64, batch_step: u64,
                rows: u32, width: u32, lanes: u32, workgroup_rows: u32, prefetch_rows: u32,
                $($start: *mut u8, $step: u64, $batch_step: u64),*
            ) {
                use $crate::tile::internal::{self, Form, Geometry};

                const FORM: abi::Form = abi::FORMS[$form];
                type Shaped = Form<
                    { abi::vector_len(TYPES) as usize },
                    { FORM.vectors as usize },
                    { FORM.ragged },
                    { FORM.streams },
                >;
                let geometry = Geometry { rows, width, lanes, workgroup_rows, prefetch_rows };
                let lds = &mut (internal::lds_bytes(FORM.streams) / 4);
                // SAFETY: the host checks the tensors against `TYPES`, and launches as `abi` says.
                unsafe {
                    $(let $value = <$type as Parameter>::from_arguments($start, [$step, $batch_step], lds);)*
                    internal::start::<Shaped, _>(
                        geometry,
                        [first, step, batch_step],
                        move |row| { $(Parameter::prefetch($value, row);)* },
                        move |row| $name(row $(, $value)*),
                    );
                }
            }
        };
    };
}
