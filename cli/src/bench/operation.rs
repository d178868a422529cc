//! The operations that can be measured.

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use ferrotile::{Activation, Block, DataType, Device, ScaleRule};
use ferrotile_suite::Workload;
use ferrotile_suite::gradient::{GateGradients, NormGradients};
use ferrotile_suite::norm::{Case, Role};
use ferrotile_suite::quantize::{Gated, Quantized};
use ferrotile_suite::rope::Rotated;

use super::meter::{Measurement, Meter};
use super::pool::Pool;
use super::workload::{self, Recipe};
use super::{Shape, cast, norm};

#[derive(Clone, Copy, ValueEnum)]
pub enum Operation {
    Layernorm,
    Rmsnorm,
    AddLayernorm,
    AddRmsnorm,
    AddRmsnormFp8,
    AddLayernormSmoothS8,
    AddRmsnormMxfp8,
    QuantizeFp8,
    QuantizeFp8Groups,
    QuantizeMxfp8,
    QuantizeMxfp4,
    DequantizeFp8Groups,
    SiluMul,
    GeluMul,
    SiluMulFp8Groups,
    Rope,
    NormRope,
    LayernormBackward,
    RmsnormBackward,
    SiluMulBackward,
    CastF32,
    CastF16,
    CastBf16,
    CastFp8,
}

enum Work {
    /// Of a single row.
    Norm(Case),
    CastTo(DataType),
    Other(Recipe),
}

/// The columns of a head. A fifth of a row's heads are keys.
const HEAD: usize = 128;

fn other<W: Workload + 'static>(make: impl Fn(usize) -> W + 'static) -> Work {
    Work::Other(Box::new(move |rows| Box::new(make(rows))))
}

impl Operation {
    /// Refuses what cannot be measured, before memory is spent on it.
    pub(super) fn validate(self, device: &Device, dtype: DataType, shape: Shape) -> Result<()> {
        match self.work(device, dtype, shape) {
            Work::Norm(_) => norm::validate(device, dtype, shape),
            Work::CastTo(_) => cast::validate(dtype, shape),
            Work::Other(recipe) => workload::validate(device, &recipe),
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
            Work::Other(recipe) => workload::measure(meter, pool, &recipe, shape.rows),
        }
    }

    fn work(self, device: &Device, dtype: DataType, shape: Shape) -> Work {
        let native_fp8 = device.native_e4m3();
        let dims = [1, shape.width];
        let (layernorm, rmsnorm) = (Case::layernorm(dtype, &dims), Case::rmsnorm(dtype, &dims));
        let (width, groups, rule) = (shape.width, Block::Tile(1, 128), ScaleRule::RoundUp);
        let to = move |codes, rows| Quantized::new(dtype, &[rows, width], codes);
        let gated = move |activation| {
            other(move |rows| Gated { dtype, dims: vec![rows, width], activation })
        };
        let (heads, head) = (width.div_ceil(HEAD), HEAD.min(width));
        let rotated =
            move |rows| Rotated::new(dtype, &[rows], [heads - heads / 5, heads / 5], head);
        match self {
            Self::Layernorm => Work::Norm(layernorm),
            Self::Rmsnorm => Work::Norm(rmsnorm),
            Self::AddLayernorm => Work::Norm(layernorm.add()),
            Self::AddRmsnorm => Work::Norm(rmsnorm.add()),
            Self::AddRmsnormFp8 => Work::Norm(rmsnorm.add().quant(native_fp8)),
            Self::AddLayernormSmoothS8 => Work::Norm(
                layernorm.add().with_type(Role::SmoothScale, DataType::F32).quant(DataType::S8),
            ),
            Self::AddRmsnormMxfp8 => Work::Norm(rmsnorm.add().mx(DataType::F8E4M3, rule)),
            Self::QuantizeFp8 => other(move |rows| to(native_fp8, rows)),
            Self::QuantizeFp8Groups => other(move |rows| to(native_fp8, rows).by(groups)),
            Self::QuantizeMxfp8 => other(move |rows| to(DataType::F8E4M3, rows).mx(rule)),
            Self::QuantizeMxfp4 => other(move |rows| to(DataType::F4E2M1, rows).mx(rule)),
            Self::DequantizeFp8Groups => {
                other(move |rows| to(native_fp8, rows).by(groups).undone())
            }
            Self::SiluMul => gated(Activation::Silu),
            Self::GeluMul => gated(Activation::Gelu),
            Self::SiluMulFp8Groups => {
                other(move |rows| to(native_fp8, rows).by(groups).gated(Activation::Silu))
            }
            Self::Rope => other(rotated),
            Self::NormRope => other(move |rows| rotated(rows).normed()),
            Self::LayernormBackward | Self::RmsnormBackward => other(move |rows| {
                NormGradients::new(dtype, &[rows, width], matches!(self, Self::RmsnormBackward))
            }),
            Self::SiluMulBackward => other(move |rows| {
                GateGradients::new(Gated {
                    dtype,
                    dims: vec![rows, width],
                    activation: Activation::Silu,
                })
            }),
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
