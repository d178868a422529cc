//! What the element types are called.

use core::fmt;
use core::str::FromStr;

use super::DataType;

impl DataType {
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
            Self::S64 => "s64",
        }
    }

    /// What PyTorch, NumPy, safetensors and custom call it, separated by spaces. A bare `fp8` and
    /// `float8_e4m3` are left out, since they mean different formats to different libraries.
    const fn aliases(self) -> &'static str {
        match self {
            Self::F64 => "fp64 float64 double",
            Self::F32 => "fp32 float32 float single",
            Self::Tf32 => "tfloat32 tensorfloat32",
            Self::F16 => "fp16 float16 half",
            Self::Bf16 => "bfloat16",
            Self::F8E4M3 => "e4m3 e4m3fn f8e4m3 f8_e4m3fn fp8_e4m3 fp8_e4m3fn float8_e4m3fn",
            Self::F8E5M2 => "e5m2 f8e5m2 fp8_e5m2 float8_e5m2",
            Self::F8E4M3Fnuz => "e4m3fnuz f8e4m3fnuz f8_e4m3_fnuz fp8_e4m3fnuz float8_e4m3fnuz",
            Self::F8E5M2Fnuz => "e5m2fnuz f8e5m2fnuz f8_e5m2_fnuz fp8_e5m2fnuz float8_e5m2fnuz",
            Self::F4E2M1 => "f4 fp4 e2m1 f4e2m1 fp4_e2m1 float4_e2m1fn float4_e2m1fn_x2",
            Self::E8M0 => "e8m0fnu f8_e8m0 fp8_e8m0 float8_e8m0fnu",
            Self::S32 => "i32 int32 int",
            Self::S8 => "i8 int8",
            Self::U8 => "uint8",
            Self::S4 => "i4 int4",
            Self::U4 => "uint4",
            Self::Boolean => "bool",
            Self::S64 => "i64 int64",
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Accepts a type's name or a usual alias, such as `fp16` or `float8_e4m3fn`, in any letter case.
impl FromStr for DataType {
    type Err = ParseDataTypeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_meant = |dtype: &Self| {
            let mut names = dtype.aliases().split(' ').chain([dtype.name()]);
            names.any(|name| name.eq_ignore_ascii_case(text.trim()))
        };
        Self::ALL.iter().copied().find(is_meant).ok_or(ParseDataTypeError)
    }
}

/// The text names no [`DataType`]. The message lists those that exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParseDataTypeError;

impl fmt::Display for ParseDataTypeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("unknown type: expected one of")?;
        DataType::ALL.iter().try_for_each(|dtype| write!(f, " {dtype}"))
    }
}

impl core::error::Error for ParseDataTypeError {}
