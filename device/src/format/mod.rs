//! Number formats.

mod data_type;
mod names;
mod small;
mod small_float;

pub use data_type::DataType;
pub use names::ParseDataTypeError;
pub use small::{Format, Specials};
pub use small_float::{
    Convention, F4E2M1, F8E4M3, F8E4M3Fnuz, F8E4M3Ieee, F8E5M2, F8E5M2Fnuz, SmallFloat, convention,
};
