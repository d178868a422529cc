//! The operations that can be measured.

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use ferrotile::internal::{self, Target};
use ferrotile::{DataType, Device};
use ferrotile_suite::norm::{Case, Role};

use super::meter::{Measurement, Meter};
use super::pool::Pool;
use super::{Shape, cast, norm};

#[derive(Clone, Copy, ValueEnum)]
pub enum Operation {
    Layernorm,
    Rmsnorm,
    AddLayernorm,
    AddRmsnorm,
    AddRmsnormFp8,
    AddLayernormSmoothS8,
    CastF32,
    CastF16,
    CastBf16,
    CastFp8,
}

enum Work {
    /// Of a single row.
    Norm(Case),
    CastTo(DataType),
}

impl Operation {
    /// Refuses what cannot be measured, before memory is spent on it.
    pub(super) fn validate(self, device: &Device, dtype: DataType, shape: Shape) -> Result<()> {
        match self.work(device, dtype, shape) {
            Work::Norm(_) => norm::validate(device, dtype, shape),
            Work::CastTo(_) => cast::validate(dtype, shape),
        }
    }

    pub(super) fn measure(
        self,
        meter: &mut Meter<'_>,
        pool: &Pool,
        shape: Shape,
    ) -> Result<Measurement> {
        match self.work(meter.device, pool.dtype(), shape) {
            Work::Norm(one_row) => norm::measure(meter, pool, &one_row, shape),
            Work::CastTo(dtype) => cast::measure(meter, pool, dtype, shape),
        }
    }

    fn work(self, device: &Device, dtype: DataType, shape: Shape) -> Work {
        let native_fp8 = match internal::target(device) {
            Some(Target::Gfx942) => DataType::F8E4M3Fnuz,
            _ => DataType::F8E4M3,
        };
        let dims = [1, shape.width];
        let (layernorm, rmsnorm) = (Case::layernorm(dtype, &dims), Case::rmsnorm(dtype, &dims));
        match self {
            Self::Layernorm => Work::Norm(layernorm),
            Self::Rmsnorm => Work::Norm(rmsnorm),
            Self::AddLayernorm => Work::Norm(layernorm.add()),
            Self::AddRmsnorm => Work::Norm(rmsnorm.add()),
            Self::AddRmsnormFp8 => Work::Norm(rmsnorm.add().quant(native_fp8)),
            Self::AddLayernormSmoothS8 => Work::Norm(
                layernorm.add().with_type(Role::SmoothScale, DataType::F32).quant(DataType::S8),
            ),
            Self::CastF32 => Work::CastTo(DataType::F32),
            Self::CastF16 => Work::CastTo(DataType::F16),
            Self::CastBf16 => Work::CastTo(DataType::Bf16),
            Self::CastFp8 => Work::CastTo(native_fp8),
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}
