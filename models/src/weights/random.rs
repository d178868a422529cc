//! Random weights, which cost little to make.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::Result;
use ferrotile::checkpoint::Layout;
use ferrotile::{DataType, Quantized, bf16, f16};
use rayon::prelude::*;

use super::Source;
use crate::Config;

/// The values that every tensor repeats. It is prime, so that no two rows of a matrix are alike.
const PERIOD: usize = 1_000_003;

pub(super) struct Random<'a> {
    config: &'a Config,
    /// Two periods of weights near 0, and of codes.
    pools: [Vec<u8>; 2],
}

impl<'a> Random<'a> {
    pub fn new(config: &'a Config) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let weights = (0..PERIOD).flat_map(|_| bytes(config, 0.05 * (random.f32() - random.f32())));
        let weights = Vec::from_iter(weights).repeat(2);
        // Without that bit, no e4m3 is NaN or large.
        let mask =
            if config.layout.is_some_and(|it| it.format().bits() == 8) { 0xbf } else { 0xff };
        let codes = Vec::from_iter((0..2 * PERIOD).map(|_| random.u8(..) & mask)).repeat(2);
        Self { config, pools: [weights, codes] }
    }

    /// So many bytes of a `pool`, from a place that depends on the `name`.
    fn take(&self, pool: usize, name: &str, len: usize) -> Vec<u8> {
        let start =
            2 * (BuildHasherDefault::<DefaultHasher>::default().hash_one(name) as usize % PERIOD);
        let mut all = vec![0; len];
        all.par_chunks_mut(2 * PERIOD)
            .for_each(|it| it.copy_from_slice(&self.pools[pool][start..][..it.len()]));
        all
    }
}

fn bytes(config: &Config, value: f32) -> [u8; 2] {
    match config.dtype {
        Some(DataType::F16) => f16::from_f32(value).to_le_bytes(),
        _ => bf16::from_f32(value).to_le_bytes(),
    }
}

impl Source for Random<'_> {
    fn prefix(&self) -> &str {
        ""
    }

    fn head(&self) -> Option<&str> {
        (!self.config.is_tied).then_some("lm_head")
    }

    fn dtype(&self) -> DataType {
        DataType::Bf16
    }

    fn has(&self, name: &str) -> bool {
        let layer = name.strip_suffix(".bias").or(name.strip_suffix("_bias"));
        layer.is_some_and(|layer| self.config.family.biases.iter().any(|end| layer.ends_with(end)))
    }

    fn floats(&self, name: &str, dims: &[usize], _: DataType) -> Result<Vec<u8>> {
        let len = dims.iter().product();
        let is_gain = name.ends_with("norm.weight") && !self.config.family.is_gemma;
        Ok(if is_gain { bytes(self.config, 1.0).repeat(len) } else { self.take(0, name, 2 * len) })
    }

    fn quantized(&self, layer: &str, shape: [usize; 3]) -> Result<Option<Quantized>> {
        let is_taken = |layout: &Layout| {
            layer.ends_with("_proj") && (*layout != Layout::GPT_OSS || layer.contains("experts"))
        };
        let [g, n, k] = shape;
        Ok(self.config.layout.filter(is_taken).map(|layout| {
            let (format, group) = (layout.format(), layout.block()[1]);
            let group = if group == Layout::WHOLE { k } else { group };
            let codes = self.take(1, layer, g * n * (k * format.bits() as usize).div_ceil(8));
            let scales = vec![1.0 / 256.0; g * n * k.div_ceil(group)];
            Quantized {
                format,
                shape,
                group,
                codes,
                scales,
                zeros: None,
                factors: None,
                order: None,
            }
        }))
    }

    fn finish(&self, _: &str) -> Result<()> {
        Ok(())
    }
}
