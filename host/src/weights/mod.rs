//! Quantised weights on the host: as checkpoints describe them, and packed for products.

#[cfg(feature = "checkpoints")]
pub mod checkpoint;
mod groups;
mod pack;
mod values;

use ferrotile_device::packing::{Coding, STEP, STRIP, WeightFormat};

use crate::Result;
use crate::types::error::require;

/// Quantised matrices of `[N, K]`, in plain order. Every layout on disk is read into this.
///
/// ```text
/// w[n, order[j]] = (code[n, j] - zero[n, j / group]) * scale[n, j / group] * factor[n]
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Quantized {
    /// What the codes mean.
    pub format: WeightFormat,
    /// The number of matrices, N and K.
    pub shape: [usize; 3],
    /// The columns that share a scale. A row's last group may be short.
    pub group: usize,
    /// Row by row, each from the start of a byte. Of two 4-bit codes, the first is the low half.
    pub codes: Vec<u8>,
    /// One for each group of each row. An MX or NVFP4 scale is a value of its own type.
    pub scales: Vec<f32>,
    /// For int4, one for each scale, from 0 to 16. Without them, all are 8.
    pub zeros: Option<Vec<u8>>,
    /// One for each row. Without them, all are 1.
    pub factors: Option<Vec<f32>>,
    /// The input that each column of codes multiplies, which all the matrices share.
    pub order: Option<Vec<i32>>,
}

/// All that a product must know of a packed matrix, beside its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub(crate) coding: Coding,
    pub(crate) n: u32,
    pub(crate) k: u32,
}

impl Packing {
    /// The most rows or columns.
    const LONGEST: usize = 1 << 24;

    /// That of `n` rows of `k` weights, of which each `group` in a row shares a scale.
    pub fn new(format: WeightFormat, group: usize, [n, k]: [usize; 2]) -> Result<Self> {
        require!(
            n.max(k) <= Self::LONGEST,
            "packed weights are {n} x {k}, but neither side may pass {}",
            Self::LONGEST
        );
        let has_whole_steps = group > 0 && (group >= k || group.is_multiple_of(STEP as usize));
        let (span, rule) = match format {
            WeightFormat::Int4 if matches!(group, 32 | 64) => (Some(group as u32), ""),
            WeightFormat::Int4 => {
                (has_whole_steps.then_some(STEP), "32, 64, a multiple of 128 or a whole row")
            }
            WeightFormat::Fp8 => {
                (has_whole_steps.then_some(STEP), "a multiple of 128 or a whole row")
            }
            WeightFormat::Mxfp4 | WeightFormat::Mxfp8 => ((group == 32).then_some(32), "32"),
            WeightFormat::Nvfp4 => ((group == 16).then_some(16), "16"),
        };
        require!(span.is_some(), "a group of {format:?} has {group} weights, but must have {rule}");
        Ok(Self { coding: Coding { format, span: span.unwrap_or(STEP) }, n: n as u32, k: k as u32 })
    }

    /// The bytes of one matrix.
    pub fn bytes(self) -> usize {
        self.coding.matrix_bytes(self.units()) as usize
    }

    /// Its strips and its steps.
    pub(crate) fn units(self) -> [u32; 2] {
        [self.n.div_ceil(STRIP), self.k.div_ceil(STEP)]
    }
}
