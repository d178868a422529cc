//! The Rust types that buffers hold.

use crate::{DataType, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, bf16, f16};

/// A Rust type that is one element of a tensor.
///
/// A [`DataType`] without one, such as the 4-bit types, is a `u8` buffer viewed through a
/// [`TensorDesc`](crate::TensorDesc).
///
/// ```
/// use ferrotile::{Cast, DataType, Device, DeviceId, Tensor, TensorDesc, TensorMut};
///
/// let (x, mut bytes) = ([1.0f32, -1.0, 7.0, 9.0], [0u8; 2]);
/// let y = TensorMut::from_slice_as(&mut bytes, TensorDesc::packed(DataType::S4, &[4])?)?;
/// Cast::new(Tensor::from_slice(&x, &[4])?, y).run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!(bytes, [0xF1, 0x77]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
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
    i64 => S64,
    i32 => S32,
    i8 => S8,
    u8 => U8,
}
