//! `#[kernel]`, and the parameters that an application's can have.

use super::element::Stored;
use super::*;
use crate::arch;
use crate::entry::{Argument, Context, Kinds, Words};
use crate::format::DataType;
use crate::parameter::{Class, Type};

/// A type that a kernel can take after its first parameter.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}`",
    note = "it takes the views of `ferrotile_device::tile`, an Option of one, Shared, f32, i32, u32, i64, \
            u64 and bool"
)]
pub trait Parameter: Argument {
    /// What the host is told of it.
    const TYPE: Type;
}

macro_rules! parameters {
    ($([$($generics:tt)*] $type:ty: $class:ident($dtype:expr, $size:expr);)*) => {$(
        impl<$($generics)*> Parameter for $type {
            const TYPE: Type = Type { class: Class::$class, dtype: $dtype, size: $size, is_optional: false };
        }
    )*};
}

const fn group(columns: u32) -> u32 {
    assert!(matches!(columns, 32 | 64 | 128), "a group has 32, 64 or 128 columns");
    columns
}

const fn side(len: u32) -> u32 {
    assert!(matches!(len, 64 | 128 | 192 | 256), "a tile's side is 64, 128, 192 or 256");
    len
}

parameters! {
    [T: Element<Value = f32>] Rows<T>: Rows(T::DTYPE, 0);
    [T: Element<Value = f32>] RowsMut<T>: RowsMut(T::DTYPE, 0);
    [T: Element<Value = f32>] Columns<T>: Columns(T::DTYPE, 0);
    [T: Element] PerRow<T>: PerRow(T::DTYPE, 0);
    [T: Scalar] PerRowMut<T>: PerRowMut(T::DTYPE, 0);
    [const GROUP: u32, T: Scale] PerGroupMut<GROUP, T>: PerGroupMut(T::DTYPE, group(GROUP));
    [T: Element] Spans<T>: Spans(T::DTYPE, 0);
    [T: Scalar] SpansMut<T>: SpansMut(T::DTYPE, 0);
    [T: Element] Table<T>: Table(T::DTYPE, 0);
    [T: Element<Value = f32>] RowTable<T>: RowTable(T::DTYPE, 0);
    [T: Element<Value = f32>] RowTableMut<T>: RowTableMut(T::DTYPE, 0);
    [T: Element<Value = f32>, const C: u32] Tile<T, C>: Tile(T::DTYPE, side(C));
    [T: Float, const C: u32] TileMut<T, C>: TileMut(T::DTYPE, side(C));
    [T: Factor, const R: u32, const C: u32] Tiles<T, R, C>: Tiles(T::DTYPE, side(R) * side(C));
    [const LEN: u32] Shared<LEN>: Shared(f32::DTYPE, LEN);
    [] f32: F32(DataType::F32, 0);
    [] i32: I32(DataType::S32, 0);
    [] u32: U32(DataType::S32, 0);
    [] bool: Bool(DataType::Boolean, 0);
    [] i64: I64(DataType::S32, 0);
    [] u64: U64(DataType::S32, 0);
}

impl<P: Parameter> Parameter for Option<P> {
    const TYPE: Type = {
        let is_tensor = !P::TYPE.class.is_scalar() && !matches!(P::TYPE.class, Class::Shared);
        assert!(is_tensor && !P::TYPE.is_optional, "only a tensor can be optional");
        Type { is_optional: true, ..P::TYPE }
    };
}

impl<P: Parameter> Argument for Option<P> {
    const KINDS: Kinds = P::KINDS;

    #[inline(always)]
    unsafe fn read(words: &Words, at: usize, context: &mut Context) -> Self {
        // SAFETY: a tensor's first scalar is its address, and the view of a missing one is dropped.
        let (start, view) = unsafe {
            (<*mut u8 as Argument>::read(words, at, context), P::read(words, at, context))
        };
        if start.is_null() { None } else { Some(view) }
    }

    #[inline(always)]
    fn prefetch<S: Shape>(self, row: &Row<S>) {
        if let Some(view) = self {
            view.prefetch(row);
        }
    }
}

/// The last 32 bytes of `text`, after zeros if it is shorter.
pub const fn last_words(text: &str) -> [u32; 8] {
    let (text, mut words, mut at) = (text.as_bytes(), [0; 8], 0);
    while at < text.len() && at < 32 && text[text.len() - 1 - at] != b'/' {
        words[(31 - at) / 4] |= (text[text.len() - 1 - at] as u32) << ((31 - at) % 4 * 8);
        at += 1;
    }
    words
}

/// Leaves `words` where the emulator finds them after a trap. In a constant it does nothing.
#[inline(always)]
pub const fn trace(words: [u32; 8]) {
    const fn in_constant(_: [u32; 8]) {}

    #[inline(always)]
    fn in_kernel(words: [u32; 8]) {
        unrolled!(at below 8 => arch::trace(words[at]));
    }

    core::intrinsics::const_eval_select((words,), in_constant, in_kernel);
}

/// Makes a function of a [`Row`] or a [`Group`] into a kernel that the host can launch.
///
/// ```text
/// #[kernel]
/// fn double(row: &mut Row<impl Shape>, x: Rows<bf16>, y: RowsMut<bf16>) {
///     row.store(y, row.load(x) * 2.0);
/// }
/// ```
///
/// A generic function lists the types, or the `u32` constants, that each generic parameter can have. It is
/// compiled for every combination, and the host takes the instance that suits the tensors.
///
/// ```text
/// #[kernel(T in [f16, bf16, f32])]
/// fn negate<T: Float>(row: &mut Row<impl Shape>, x: RowsMut<T>) {
///     row.store(x, -row.load(x));
/// }
/// ```
#[macro_export]
macro_rules! kernel {
    // A built-in kernel has a table of instances `I`, from which its other generic arguments follow. `ahead`
    // gives the arguments to prefetch, if an instance knows more of them than their types say.
    attr(I in $table:ident, work = $work:ty $(, ahead = $ahead:expr)? $(, type $alias:ident = $type:ty)* $(, const $constant:ident $(: $sort:ty = $value:expr)?)* $(,)?) {
        $(#[$attribute:meta])*
        fn $name:ident $(<$($($word:ident)+: $bound:path),* $(,)?>)?
        ($part:ident: &mut $part_type:ty, $given:ident: $arguments:ty $(,)?) $(-> $outcome:ty)? $body:block
    } => {
        $(#[$attribute])*
        #[inline(always)]
        fn $name $(<$($($word)+: $bound),*>)? ($part: &mut $part_type, $given: $arguments) $(-> $outcome)? $body

        macro_rules! instance {
            ($entry:expr, $at:expr) => {
                const _: () = {
                    #[allow(dead_code)]
                    const I: Instance = $table[$at].1;
                    $($(const $constant: $sort = $value;)?)*
                    $(type $alias = $type;)*
                    $crate::entry_point!($entry, $crate::tile::internal::is_wanted($entry), 0, $work, $(ahead = $ahead,)?
                        |part: $part_type, given: $arguments| $name::<$($alias,)* $($constant,)*>(part, given));
                };
            };
        }
        $table!(instance);
    };
    attr($($generic:ident in $choices:tt),* $(,)?) {
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident $(<$($($word:ident)+: $bound:path),* $(,)?>)? ($($parameters:tt)*)
        $(-> $outcome:ty)? $body:block
    } => {
        $(#[$attribute])*
        #[inline(always)]
        #[allow(clippy::too_many_arguments)]
        $visibility fn $name $(<$($($word)+: $bound),*>)? ($($parameters)*) $(-> $outcome)? $body

        $crate::instances_of!([$($generic $choices)*] [] ($name $($parameters)*));
    };
    attr($($options:tt)*) { $($item:tt)* } => {
        compile_error!(
            "#[kernel] goes on a function such as `fn name(row: &mut Row<impl Shape>, x: Rows<bf16>, ...)`, \
             and its only options list what generic parameters can be, such as `T in [f16, bf16]`"
        );
    };
}

/// Exports each instance of an application's kernel. While the build surveys the crate, it exports the
/// names and types of their parameters instead.
#[doc(hidden)]
#[macro_export]
macro_rules! instances_of {
    ([$generic:ident [$($choice:tt),+ $(,)?] $($rest:tt)*] $chosen:tt $function:tt) => {
        $crate::instances_of!(@each $generic [$($choice)+] [$($rest)*] $chosen $function);
    };
    (@each $generic:ident [$($choice:tt)+] $rest:tt $chosen:tt $function:tt) => {
        $(const _: () = {
            $crate::instances_of!(@choose $generic $choice);
            $crate::instances_of!(@after $choice $rest $chosen $function);
        };)+
    };
    (@choose $generic:ident $value:literal) => { const $generic: u32 = $value; };
    (@choose $generic:ident $type:ty) => { type $generic = $type; };
    (@after $choice:tt $rest:tt [$($chosen:tt)*] $function:tt) => {
        $crate::instances_of!($rest [$($chosen)* $choice] $function);
    };
    ([] $chosen:tt ($name:ident $group:ident: &mut Group<$rows:tt> $(, $parameter:ident: $type:ty)* $(,)?)) => {
        const _: () = {
            $crate::instances_of!(@describe $name $chosen $rows, $($parameter: $type),*);
            $crate::entry_point!($crate::instances_of!(@name $name $chosen "__tiles"), true, 0, $crate::abi::Tiled,
                |group: $crate::tile::Group<$rows>, given: Parameters| $name(group $(, given.$parameter)*));
        };
    };
    ([] $chosen:tt ($name:ident $row:ident: $row_type:ty $(, $parameter:ident: $type:ty)* $(,)?)) => {
        const _: () = {
            $crate::instances_of!(@describe $name $chosen 0, $($parameter: $type),*);
            $crate::instances_of!(@forms $name $chosen [$($parameter)*]
                0 "__short" 1 "__whole" 2 "__ragged" 3 "__wide" 4 "__wide_ragged");
        };
    };
    (@describe $name:ident [$($chosen:tt)*] $rows:expr, $($parameter:ident: $type:ty),*) => {
        $crate::arguments! { struct Parameters { $($parameter: $type,)* } }

        const TYPES: &[$crate::parameter::Type] = &[$(<$type as $crate::tile::internal::Parameter>::TYPE),*];
        $crate::parameter::check(TYPES, $rows != 0);

        #[cfg(ferrotile_survey)]
        #[unsafe(export_name = concat!("kernel.", stringify!($name), "." $(, "_", stringify!($chosen))* $(, ".", stringify!($parameter))*))]
        static SURVEY: [[u32; 4]; TYPES.len() + 1] =
            [[$rows; 4] $(, <$type as $crate::tile::internal::Parameter>::TYPE.to_words())*];
    };
    (@name $name:ident [$($chosen:tt)*] $suffix:literal) => {
        concat!(stringify!($name) $(, "_", stringify!($chosen))*, $suffix)
    };
    (@forms $name:ident $chosen:tt $parameters:tt $($form:literal $suffix:literal)*) => {
        $($crate::instances_of!(@form $name $chosen $parameters $form $suffix);)*
    };
    (@form $name:ident $chosen:tt [$($parameter:ident)*] $form:literal $suffix:literal) => {
        const _: () = {
            const FORM: $crate::parameter::Form = $crate::parameter::FORMS[$form];
            type Shaped = $crate::tile::internal::Form<
                { $crate::parameter::vector_len(TYPES) as usize },
                { FORM.vectors as usize },
                { FORM.ragged },
                { FORM.streams },
            >;
            $crate::entry_point!($crate::instances_of!(@name $name $chosen $suffix), true,
                $crate::geometry::lds_bytes(FORM.streams), $crate::abi::Numbered,
                |row: $crate::tile::Row<Shaped>, given: Parameters| $name(row $(, given.$parameter)*));
        };
    };
}
