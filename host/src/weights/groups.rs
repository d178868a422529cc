//! Which weights share a scale, as quantisers and checkpoints both need to know.

use super::Quantized;
use crate::WeightFormat;

impl Quantized {
    /// The group that a format has unless another is chosen. `usize::MAX` is a whole row.
    pub(crate) fn usual_group(format: WeightFormat) -> usize {
        match format {
            WeightFormat::Int4 => 128,
            WeightFormat::Mxfp4 | WeightFormat::Mxfp8 => 32,
            WeightFormat::Nvfp4 => 16,
            WeightFormat::Fp8 => usize::MAX,
        }
    }

    /// From the scales of blocks of `[rows, group]` in matrices that are not empty, those of each row.
    pub(crate) fn for_each_row(
        scales: Vec<f32>,
        [_, n, k]: [usize; 3],
        [rows, group]: [usize; 2],
    ) -> Vec<f32> {
        if rows == 1 {
            return scales;
        }
        let groups = k.div_ceil(group);
        let matrices = scales.chunks(n.div_ceil(rows) * groups);
        let rows =
            matrices.flat_map(|it| (0..n).map(move |row| &it[row / rows * groups..][..groups]));
        rows.flatten().copied().collect()
    }
}
