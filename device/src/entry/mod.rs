//! Kernel arguments, declared once for the entry point, the host and the audit.
//!
//! An entry point takes scalars, since rustc would pass a struct as a pointer. Its last says how large
//! the elements are of each tensor whose type is chosen at run time.

#[cfg(gpu)]
pub use crate::tile::entry::{Context, Words};
#[cfg(gpu)]
use crate::tile::{Row, Shape};

/// The most scalars that an entry point takes.
pub const MAX_ARGS: usize = 64;

/// The type of one of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An address in global memory.
    Pointer = 1,
    /// A 64-bit integer.
    U64,
    /// A 32-bit integer.
    U32,
    /// A float.
    F32,
    /// A description of a tensor for the copy engine. In Rust it is a pointer, and the build widens it.
    TensorMap,
}

impl Kind {
    /// The size in bytes. An argument lies at the next multiple of it.
    pub const fn size(self) -> usize {
        match self {
            Self::Pointer | Self::U64 => 8,
            Self::U32 | Self::F32 => 4,
            Self::TensorMap => 128,
        }
    }
}

/// A list of kinds that constants can build.
#[derive(Clone, Copy, Debug)]
pub struct Kinds {
    list: [Kind; MAX_ARGS],
    /// How many there are.
    pub len: usize,
}

impl Kinds {
    /// The empty list.
    pub const NONE: Self = Self { len: 0, ..Self::one(Kind::U64) };

    /// The list of one `kind`.
    pub const fn one(kind: Kind) -> Self {
        Self { list: [kind; MAX_ARGS], len: 1 }
    }

    /// These, and then the `others`.
    pub const fn then(mut self, others: Self) -> Self {
        assert!(self.len + others.len <= MAX_ARGS, "a kernel has too many parameters");
        let rest = self.list.split_at_mut(self.len).1;
        rest.split_at_mut(others.len).0.copy_from_slice(others.as_slice());
        Self { len: self.len + others.len, ..self }
    }

    /// These, so many `times` over.
    pub const fn repeated(self, times: usize) -> Self {
        if times == 0 { Self::NONE } else { self.then(self.repeated(times - 1)) }
    }

    /// These, as an entry point takes them.
    pub const fn of_entry(self) -> Self {
        self.then(Self::one(Kind::U64))
    }

    /// In order.
    pub const fn as_slice(&self) -> &[Kind] {
        self.list.split_at(self.len).0
    }

    /// The discriminant of the one `at` a position, or 0 past the last.
    pub const fn code(&self, at: usize) -> u8 {
        if at < self.len { self.list[at] as u8 } else { 0 }
    }
}

/// What the host writes as scalars, and an entry point reads back.
#[diagnostic::on_unimplemented(message = "a kernel cannot take `{Self}`")]
pub trait Argument: Copy {
    /// The scalars' types.
    const KINDS: Kinds;

    /// Gives them in order.
    #[cfg(not(gpu))]
    fn write(self, to: &mut Writer<'_>);

    /// # Safety
    /// The host has written it `at` that position.
    #[cfg(gpu)]
    unsafe fn read(words: &Words, at: usize, context: &mut Context) -> Self;

    /// Prefetches what a later row will load.
    #[cfg(gpu)]
    #[inline(always)]
    fn prefetch<S: Shape>(self, _row: &Row<S>) {}
}

/// Declares a struct that is an [`Argument`]. Its type parameters exist only on a GPU.
#[doc(hidden)]
#[macro_export]
macro_rules! arguments {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(<$($generic:ident: $bound:path),*>)? {
            $($(#[$doc:meta])* $field:ident: $type:ty,)*
        }
    ) => {
        $crate::generic_on_gpus! {
            [$(#[$attribute])* #[derive(Clone, Copy)] $visibility] $name [$($($generic: $bound),*)?]
            { $($(#[$doc])* pub $field: $type,)* }
            { $crate::argument_by_fields!($($field: $type),*); }
        }
    };
}

/// Declares a struct, and implements [`Argument`] for it.
#[doc(hidden)]
#[macro_export]
macro_rules! generic_on_gpus {
    ([$($head:tt)*] $name:ident [$($generic:ident: $bound:path),*] $fields:tt $items:tt) => {
        $crate::on_gpus! {{
            $($head)* struct $name<$($generic: $bound),*> $fields
            impl<$($generic: $bound),*> $crate::entry::Argument for $name<$($generic),*> $items
        } else {
            $(type $generic = ();)*
            $($head)* struct $name $fields
            impl $crate::entry::Argument for $name $items
        }}
    };
}

/// The first block on a GPU, and otherwise the second, in any crate.
#[cfg(gpu)]
#[doc(hidden)]
#[macro_export]
macro_rules! on_gpus {
    ({$($gpu:tt)*} else $host:tt) => { $($gpu)* };
}

/// The first block on a GPU, and otherwise the second, in any crate.
#[cfg(not(gpu))]
#[doc(hidden)]
#[macro_export]
macro_rules! on_gpus {
    ($gpu:tt else {$($host:tt)*}) => { $($host)* };
}

/// The items of [`Argument`] for a struct with these fields.
#[doc(hidden)]
#[macro_export]
macro_rules! argument_by_fields {
    ($($field:tt: $type:ty),*) => {
        const KINDS: $crate::entry::Kinds =
            $crate::entry::Kinds::NONE$(.then(<$type as $crate::entry::Argument>::KINDS))*;

        $crate::on_gpus! {{
            #[inline(always)]
            #[allow(unused)]
            unsafe fn read(words: &$crate::entry::Words, mut at: usize, context: &mut $crate::entry::Context) -> Self {
                Self { $($field: $crate::tile::internal::read_next!($type, words, at, context)),* }
            }

            #[inline(always)]
            #[allow(unused)]
            fn prefetch<Shaped: $crate::tile::Shape>(self, row: &$crate::tile::Row<Shaped>) {
                $($crate::entry::Argument::prefetch(self.$field, row);)*
            }
        } else {
            #[allow(unused)]
            fn write(self, to: &mut $crate::entry::Writer<'_>) {
                $($crate::entry::Argument::write(self.$field, to);)*
            }
        }}
    };
}

/// Makes each type an [`Argument`] by way of a plainer one.
macro_rules! passed_as {
    ($($type:ty as $plain:ty: |$own:pat_param| $to:expr, |$given:pat_param| $from:expr;)*) => {$(
        impl $crate::entry::Argument for $type {
            const KINDS: $crate::entry::Kinds = <$plain as $crate::entry::Argument>::KINDS;

            #[cfg(not(gpu))]
            fn write(self, to: &mut $crate::entry::Writer<'_>) {
                let $own = self;
                <$plain as $crate::entry::Argument>::write($to, to);
            }

            #[cfg(gpu)]
            $crate::tile::internal::read_as!($plain, |$given, _| $from);
        }
    )*};
}

/// An operation's arguments, and how workgroups share its work.
#[derive(Clone, Copy)]
pub struct Launched<A, W>(pub A, pub W);

impl<A: Argument, W: Argument> Argument for Launched<A, W> {
    argument_by_fields!(0: A, 1: W);
}

#[cfg(not(gpu))]
pub use host::*;

#[cfg(not(gpu))]
mod host;
