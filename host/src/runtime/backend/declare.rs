//! What the declarations in each `raw.rs` mean to Rust. `cargo xtask conformance` reads the same
//! declarations through macros of its own, and checks them against the vendors' headers.

use std::marker::PhantomData;

pub(super) use crate::runtime::backend::library::functions;

/// A question for a `*_get_info` function, which answers by writing a `T` through a `void*`.
pub struct Attribute<Kind, T>(pub Kind, pub PhantomData<T>);

/// C enums, as integers: AMD's extensions use values outside the base enums.
macro_rules! enums {
    ($($type:ident { $($name:ident = $value:expr,)* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $type(pub u32);
        // SAFETY: it is an integer.
        unsafe impl bytemuck::Zeroable for $type {}
        $(pub const $name: $type = $type($value);)*
    )*};
}

/// C enums of attributes, each with the type of its answer.
macro_rules! attributes {
    ($($type:ident { $($name:ident: $answer:ty = $value:expr,)* })*) => {$(
        enums!($type {});
        $(pub const $name: super::declare::Attribute<$type, $answer> =
            super::declare::Attribute($type($value), std::marker::PhantomData);)*
    )*};
}

/// Pointers and integers that only the runtime looks into.
macro_rules! handles {
    ($($type:ident: $bits:ty,)*) => {$(
        #[derive(Clone, Copy, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $type(pub $bits);
    )*};
}

macro_rules! structs {
    ($($type:ident { $($field:ident: $field_type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $type {
            $(pub $field: $field_type,)*
        }
        // SAFETY: every field may be zero.
        unsafe impl bytemuck::Zeroable for $type where $($field_type: bytemuck::Zeroable,)* {}
    )*};
}

pub(super) use {attributes, enums, handles, structs};
