//! The schemes, and what their loaders ask of a model.

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use ferrotile::WeightFormat;
use ferrotile::checkpoint::Layout;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scheme {
    /// e4m3 with a scale for each output channel
    Fp8,
    /// e4m3 with a scale for each 128 x 128 block, as DeepSeek's
    Fp8Block,
    /// e4m3 with a power of two for each 32 weights
    Mxfp8,
    /// e2m1 with a power of two for each 32 weights
    Mxfp4,
    /// 4-bit integers with a scale for each 128 weights, or for 64 or 32 if a layer needs that
    Int4,
}

impl Scheme {
    /// For weights whose rows have these `widths`.
    pub fn layout(self, widths: &[usize]) -> Result<Layout> {
        let fits = |group: &usize| widths.iter().all(|width| width.is_multiple_of(*group));
        let (format, group) = match self {
            Self::Fp8Block => return Ok(Layout::FP8_BLOCKS),
            Self::Fp8 => (WeightFormat::Fp8, None),
            Self::Mxfp8 => (WeightFormat::Mxfp8, None),
            Self::Mxfp4 => (WeightFormat::Mxfp4, None),
            Self::Int4 => (WeightFormat::Int4, [128, 64, 32].into_iter().find(fits)),
        };
        Ok(Layout::of(format, group)?)
    }

    /// What a weight's rows and columns must be multiples of.
    pub fn multiples(self) -> [usize; 2] {
        match self {
            Self::Fp8 => [1, 1],
            // The layout allows smaller blocks at the edges, but transformers misreads them on a CPU.
            Self::Fp8Block => [128, 128],
            Self::Mxfp8 | Self::Mxfp4 | Self::Int4 => [1, 32],
        }
    }

    /// Fails unless transformers can run a model of type `float` in this scheme.
    pub fn require_type(self, float: &str) -> Result<()> {
        ensure!(
            !matches!(self, Self::Mxfp8 | Self::Mxfp4) || float == "bfloat16",
            "transformers runs {self} only in bfloat16, and this model is in {float}: save it in \
             bfloat16 first, or use fp8"
        );
        Ok(())
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
