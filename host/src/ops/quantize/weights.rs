//! Quantises a layer's weights on the CPU, into their plain form.

use rayon::prelude::*;

use super::{Block, Quantize, int4};
use crate::DataType::{Bf16, E8M0, F4E2M1, F8E4M3, F16, F32};
use crate::WeightFormat::{Fp8, Int4, Mxfp4, Mxfp8, Nvfp4};
use crate::cpu::simd::Isa;
use crate::types::error::require;
use crate::{
    Cast, DataType, Device, DeviceId, Packing, Quantized, Result, ScaleRule, Tensor, TensorDesc,
    TensorMut, WeightFormat,
};

/// About so many weights are widened at once. They stay in a core's cache.
const BAND: usize = 1 << 15;

#[cfg(feature = "checkpoints")]
impl crate::checkpoint::Layout {
    /// As [`Quantized::from_values`], with the blocks and the type of scale that this layout has.
    pub fn quantize(self, weight: Tensor<'_>) -> Result<Quantized> {
        let float = self.describe([1; 3], weight.desc().dtype())[1].dtype;
        Quantized::in_blocks(weight, self.format(), self.block(), float)
    }
}

impl Quantized {
    /// Quantises a `weight` of `[N, K]` or `[G, N, K]`, which is f32, f16 or bf16, on the CPU. A NaN
    /// or an infinity is an error.
    ///
    /// | Format | Default group | Scales |
    /// | --- | --- | --- |
    /// | int4 | 128 | Of either sign, by a search for the least squared error. They are values of f16 if the weight is, and otherwise of bf16. |
    /// | MXFP4, MXFP8 | 32 | By [`ScaleRule::Even`] and [`ScaleRule::RoundUp`] |
    /// | NVFP4 | 16 | From each group's largest magnitude, with one factor for each matrix |
    /// | fp8 | A row | From the same, as values of the weight's type |
    ///
    /// ```
    /// use ferrotile::{Quantized, Tensor, WeightFormat};
    ///
    /// let weight = Tensor::from_slice(&[-4.0f32, 0.5, 0.0, 3.5], &[1, 4])?;
    /// let quantized = Quantized::from_values(weight, WeightFormat::Int4, None)?;
    /// assert_eq!((quantized.codes, quantized.scales), (vec![0x90, 0xF8], vec![0.5]));
    /// # Ok::<(), ferrotile::Error>(())
    /// ```
    pub fn from_values(
        weight: Tensor<'_>,
        format: WeightFormat,
        group: Option<usize>,
    ) -> Result<Self> {
        let dtype = weight.desc().dtype();
        Self::in_blocks(weight, format, [1, group.unwrap_or(Self::usual_group(format))], dtype)
    }

    /// Only fp8 takes a block of several `rows`, and scales of another `float` than the weight's.
    fn in_blocks(
        weight: Tensor<'_>,
        format: WeightFormat,
        [rows, group]: [usize; 2],
        float: DataType,
    ) -> Result<Self> {
        let (dtype, dims) = (weight.desc().dtype(), weight.desc().dims());
        require!(
            matches!(dtype, F32 | F16 | Bf16),
            "weight is {dtype}, but must be f32, f16 or bf16"
        );
        require!(
            matches!(dims.len(), 2 | 3),
            "weight has shape {dims:?}, but must be [N, K] or [G, N, K]"
        );
        let cpu = Device::open(DeviceId::Cpu)?;
        weight.operand("weight", &cpu)?;
        let [n, k] = [dims[dims.len() - 2], dims[dims.len() - 1]];
        let shape = [dims[..dims.len() - 2].iter().product(), n, k];
        let group = if group == usize::MAX { k.max(1) } else { group };
        Packing::new(format, group, [n, k])?;
        let mut this = Self {
            format,
            shape,
            group,
            codes: vec![0; shape[0] * n * (k * format.bits() as usize).div_ceil(8)],
            scales: vec![0.0; shape[0] * n * k.div_ceil(group)],
            zeros: None,
            factors: None,
            order: None,
        };
        match format {
            _ if this.codes.is_empty() => {}
            Int4 => this.fill_integers(&cpu, &weight)?,
            _ => this.fill_floats(&cpu, weight, rows, float)?,
        }
        // The scale of a block that is not finite is NaN, or one of E8M0's largest.
        require!(
            this.scales.iter().chain(this.factors.iter().flatten()).all(|it| it.abs() < 1e35),
            "the weight has a NaN or an infinity, or a value that is nearly infinite"
        );
        Ok(this)
    }

    fn fill_integers(&mut self, cpu: &Device, weight: &Tensor<'_>) -> Result<()> {
        let ([_, n, width], group, dtype) = (self.shape, self.group, weight.desc().dtype());
        let (bytes, groups, rows) =
            (width.div_ceil(2), width.div_ceil(group), BAND.div_ceil(width));
        let matrices =
            self.codes.par_chunks_mut(n * bytes).zip(self.scales.par_chunks_mut(n * groups));
        matrices.enumerate().try_for_each(|(at, (codes, scales))| {
            let rank = weight.desc().dims().len();
            let matrix = if rank == 3 { narrowed(weight, 0, at, 1)? } else { weight.clone() };
            let bands =
                codes.par_chunks_mut(rows * bytes).zip(scales.par_chunks_mut(rows * groups));
            bands.enumerate().try_for_each(|(at, (codes, scales))| {
                let weights =
                    &widened(cpu, narrowed(&matrix, rank - 2, at * rows, codes.len() / bytes)?)?;
                // SAFETY: this kernel asks nothing of its caller.
                unsafe {
                    Isa::best().run(int4::Rows { weights, width, group, dtype, codes, scales })
                };
                Ok(())
            })
        })
    }

    fn fill_floats(
        &mut self,
        cpu: &Device,
        weight: Tensor<'_>,
        rows: usize,
        float: DataType,
    ) -> Result<()> {
        let (code, scale, rule) = match self.format {
            Mxfp4 => (F4E2M1, E8M0, ScaleRule::Even),
            Mxfp8 => (F8E4M3, E8M0, ScaleRule::RoundUp),
            Nvfp4 => (F4E2M1, F32, ScaleRule::default()),
            Fp8 | Int4 => (F8E4M3, float, ScaleRule::default()),
        };
        let ([_, n, k], mut dims) = (self.shape, weight.desc().dims().to_vec());
        let last = dims.len() - 1;
        dims[last] = k.next_multiple_of(8 / code.bits() as usize);
        // `Quantize` takes contiguous rows that give whole bytes.
        let mut copy;
        let weight = if dims[last] == k && weight.desc().is_packed_from(last) {
            weight
        } else {
            let padded = TensorDesc::packed(weight.desc().dtype(), &dims)?;
            copy = vec![0f32; padded.storage_bytes().div_ceil(4)];
            let (to, _) = TensorMut::from_slice_as(&mut copy, padded.clone())?.split_at(last, k)?;
            Cast::new(weight, to).run(cpu)?;
            Tensor::from_slice_as(&copy, padded)?
        };

        let block = Block::Tile(rows.min(n), self.group);
        let codes = TensorDesc::packed(code, &dims)?;
        let scales = TensorDesc::packed(scale, &block.scale_dims(&dims)?)?;
        let mut stored = vec![0f32; scales.storage_bytes().div_ceil(4)];
        Quantize::new(weight.clone(), TensorMut::from_slice_as(&mut self.codes, codes.clone())?)
            .block(block)
            .scale_rule(rule)
            .scale_out(TensorMut::from_slice_as(&mut stored, scales.clone())?)
            .run(cpu)?;
        let mut blocks = widened(cpu, Tensor::from_slice_as(&stored, scales.clone())?)?;
        if self.format != Nvfp4 {
            self.scales = Self::for_each_row(blocks, self.shape, [rows, self.group]);
            return Ok(());
        }

        // The codes are made again, for the scales that e4m3 has.
        let (each, factors) = (blocks.len() / self.shape[0], self.factors.insert(Vec::new()));
        for (exact, rounded) in blocks.chunks_mut(each).zip(self.scales.chunks_mut(each)) {
            let largest = f32::from_bits(crate::cpu::codes::peak(exact));
            // compressed-tensors stores the reciprocal, from which this comes back exactly.
            let factor = (F8E4M3.max_f32() / largest.clamp(1e-30, f32::MAX)).recip();
            factors.extend(std::iter::repeat_n(factor, n));
            for (exact, rounded) in exact.iter_mut().zip(rounded) {
                let least = crate::F8E4M3::from_bits(1).to_f32();
                *rounded = crate::F8E4M3::from_f32(*exact / factor).to_f32().max(least);
                *exact = *rounded * factor;
            }
        }
        Quantize::new(weight, TensorMut::from_slice_as(&mut self.codes, codes)?)
            .block(block)
            .static_scale(Tensor::from_slice_as(&blocks, scales)?)
            .run(cpu)
    }
}

fn narrowed<'a>(tensor: &Tensor<'a>, dim: usize, start: usize, len: usize) -> Result<Tensor<'a>> {
    Ok(tensor.split_at(dim, start)?.1.split_at(dim, len)?.0)
}

fn widened(cpu: &Device, tensor: Tensor<'_>) -> Result<Vec<f32>> {
    let (dims, mut values) = (tensor.desc().dims().to_vec(), vec![0.0; tensor.desc().elements()]);
    Cast::new(tensor, TensorMut::from_slice(&mut values, &dims)?).run(cpu)?;
    Ok(values)
}
