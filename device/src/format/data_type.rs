//! The element types that a tensor can have.

use core::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// IEEE binary64.
    F64,
    /// IEEE binary32.
    F32,
    /// An `f32` with 10 bits of mantissa, stored in 32 bits.
    Tf32,
    /// IEEE binary16.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// OCP e4m3: largest value 448, no infinity.
    F8E4M3,
    /// OCP e5m2: largest finite value 57344.
    F8E5M2,
    /// gfx942's e4m3: largest value 240, no infinity and no negative zero.
    F8E4M3Fnuz,
    /// gfx942's e5m2: largest value 57344, no infinity and no negative zero.
    F8E5M2Fnuz,
    /// OCP e2m1: largest value 6, no infinity and no NaN.
    F4E2M1,
    /// A power of two from 2^-127 to 2^127, or NaN.
    E8M0,
    /// Signed 32-bit integer.
    S32,
    /// Signed 8-bit integer.
    S8,
    /// Unsigned 8-bit integer.
    U8,
    /// Signed 4-bit integer.
    S4,
    /// Unsigned 4-bit integer.
    U4,
    /// One byte, 0 or 1.
    Boolean,
}

impl DataType {
    /// The size of one element in bits.
    pub const fn bits(self) -> u32 {
        match self {
            Self::F64 => 64,
            Self::F32 | Self::Tf32 | Self::S32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::F4E2M1 | Self::S4 | Self::U4 => 4,
            _ => 8,
        }
    }

    /// The name that the command line and error messages use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F64 => "f64",
            Self::F32 => "f32",
            Self::Tf32 => "tf32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F8E4M3 => "f8_e4m3",
            Self::F8E5M2 => "f8_e5m2",
            Self::F8E4M3Fnuz => "f8_e4m3fnuz",
            Self::F8E5M2Fnuz => "f8_e5m2fnuz",
            Self::F4E2M1 => "f4_e2m1",
            Self::E8M0 => "e8m0",
            Self::S32 => "s32",
            Self::S8 => "s8",
            Self::U8 => "u8",
            Self::S4 => "s4",
            Self::U4 => "u4",
            Self::Boolean => "boolean",
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
