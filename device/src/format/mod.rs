//! Number formats.

mod codec;
mod conversion;
mod data_type;
mod names;
mod small;
mod small_float;

pub use codec::Codec;
pub use conversion::{Conversion, Noise};
pub use data_type::DataType;
pub use names::ParseDataTypeError;
pub use small::{Format, Specials};
pub use small_float::{
    Convention, F4E2M1, F8E4M3, F8E4M3Fnuz, F8E4M3Ieee, F8E5M2, F8E5M2Fnuz, SmallFloat, convention,
};

const F32_MANTISSA_BITS: u32 = 23;
const F32_BIAS: u32 = 127;
const F32_MAGNITUDE: u32 = 0x7FFF_FFFF;
const F32_INFINITY: u32 = 0x7F80_0000;
const F32_NAN: u32 = 0x7FC0_0000;
