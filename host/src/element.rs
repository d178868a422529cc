//! The Rust types that buffers hold.

use crate::{DataType, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, bf16, f16};

/// A Rust type that is one element of a tensor.
///
/// A [`DataType`] without one, such as the 4-bit types, is a `u8` buffer viewed through a
/// [`TensorDesc`](crate::TensorDesc).
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// The tensor type that it stands for.
    const DTYPE: DataType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident,)*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DataType = DataType::$dtype;
        }
    )*};
}

elements! {
    f64 => F64,
    f32 => F32,
    f16 => F16,
    bf16 => Bf16,
    F8E4M3 => F8E4M3,
    F8E5M2 => F8E5M2,
    F8E4M3Fnuz => F8E4M3Fnuz,
    F8E5M2Fnuz => F8E5M2Fnuz,
    i32 => S32,
    i8 => S8,
    u8 => U8,
}
