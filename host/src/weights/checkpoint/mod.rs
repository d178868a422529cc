//! The layouts in which checkpoints store quantised layers. This needs the feature `checkpoints`.
//!
//! ```
//! use ferrotile::DataType::{F32, S32};
//! use ferrotile::checkpoint::{Layout, Part};
//!
//! let layout = Layout::new(r#"{"quant_method": "awq", "bits": 4, "group_size": 32}"#)?;
//! assert_eq!(layout.parts(), ["qweight", "scales", "qzeros"]);
//! let scales = 0.5f32.to_le_bytes().repeat(8);
//! let weight = layout.read(&[
//!     Part::new("qweight", S32, &[32, 1], &[0x33; 128]),
//!     Part::new("scales", F32, &[1, 8], &scales),
//!     Part::new("qzeros", S32, &[1, 1], &[0; 4]),
//! ])?;
//! assert_eq!((weight.shape, weight.zeros), ([1, 8, 32], Some(vec![0; 8])));
//! # Ok::<(), ferrotile::Error>(())
//! ```

mod config;
mod read;
mod write;

use std::borrow::Cow;

use rayon::prelude::*;

use super::{Packing, Quantized};
use crate::DataType::{self, F8E4M3, F32, S32, S64, U8};
use crate::Result;
use crate::WeightFormat::{self, Fp8, Int4, Mxfp4, Mxfp8, Nvfp4};
use crate::types::error::require;

/// How a checkpoint stores each quantised layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    origin: Origin,
    format: WeightFormat,
    /// The rows and columns that share a scale, each of which may be [`Self::WHOLE`].
    block: [usize; 2],
    has_zeros: bool,
    has_order: bool,
}

/// Who defined a layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    /// Its first form stores zero points less one.
    Gptq {
        is_first: bool,
    },
    Awq,
    CompressedTensors,
    ModelOpt,
    DeepSeek,
    GptOss,
}

/// One of a layer's tensors, as a safetensors file has it: row-major and little-endian.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part<'a> {
    /// What follows the layer's name and the [separator](Layout::separator).
    pub name: &'a str,
    /// Its type.
    pub dtype: DataType,
    /// Its shape.
    pub dims: Vec<usize>,
    /// Its elements, with any alignment.
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Part<'a> {
    /// Borrows the `bytes`.
    pub fn new(name: &'a str, dtype: DataType, dims: &[usize], bytes: &'a [u8]) -> Self {
        Self { name, dtype, dims: dims.into(), bytes: bytes.into() }
    }
}

/// What a part holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Codes,
    Scales,
    Zeros,
    Order,
    Factor,
    Shape,
}

impl Layout {
    /// As a group, a whole row.
    pub const WHOLE: usize = usize::MAX;

    /// DeepSeek's fp8, with an f32 for each 128 x 128.
    pub const FP8_BLOCKS: Self = Self::plain(Origin::DeepSeek, Fp8, [128, 128]);

    /// gpt-oss's stacked experts in MXFP4.
    pub const GPT_OSS: Self = Self::plain(Origin::GptOss, Mxfp4, [1, 32]);

    const fn plain(origin: Origin, format: WeightFormat, block: [usize; 2]) -> Self {
        Self { origin, format, block, has_zeros: false, has_order: false }
    }

    /// compressed-tensors' layout for a `format`, whose default group is that of
    /// [`Quantized::from_values`].
    pub fn of(format: WeightFormat, group: Option<usize>) -> Result<Self> {
        let group = group.unwrap_or(Quantized::usual_group(format));
        Self::plain(Origin::CompressedTensors, format, [1, group]).checked()
    }

    /// Whether int4 has zero points, and a permutation of K. compressed-tensors 0.21 no longer
    /// loads the second.
    pub fn with(self, has_zeros: bool, has_order: bool) -> Result<Self> {
        let format = self.format;
        require!(
            format == Int4 || !has_zeros && !has_order,
            "only int4 is stored with zero points or a permutation of K, and this is {format:?}"
        );
        Ok(Self { has_zeros, has_order, ..self })
    }

    fn checked(self) -> Result<Self> {
        Packing::new(self.format, self.block[1], [1, Packing::LONGEST]).map(|_| self)
    }

    /// What the codes mean.
    pub fn format(self) -> WeightFormat {
        self.format
    }

    /// The rows and columns that share a scale, each of which may be [`Self::WHOLE`].
    pub fn block(self) -> [usize; 2] {
        self.block
    }

    /// What joins a layer's name to a part's: `.`, or `_` as in gpt-oss's `down_proj_blocks`.
    pub fn separator(self) -> char {
        if self.origin == Origin::GptOss { '_' } else { '.' }
    }

    /// The names of a layer's tensors, beginning with its codes and its scales. GPTQ's `g_idx`
    /// without `desc_act`, and `weight_shape`, may be absent.
    pub fn parts(self) -> Vec<&'static str> {
        self.describe([1; 3], F32).into_iter().map(|part| part.name).collect()
    }

    /// The parts of `[G, N, K]` weights in a model of type `float`. Only one that holds the shape has
    /// its bytes, and only gpt-oss's have a dimension for a single matrix.
    pub fn describe(self, shape: [usize; 3], float: DataType) -> Vec<Part<'static>> {
        self.table(shape, float).into_iter().map(|(_, part)| part).collect()
    }

    fn table(self, [g, n, k]: [usize; 3], float: DataType) -> Vec<(Role, Part<'static>)> {
        use Role::{Codes, Factor, Order, Scales, Shape, Zeros};
        let [bands, groups] = [n.div_ceil(self.block[0]), k.div_ceil(self.block[1])];
        let (n_words, k_words, pairs) = (n.div_ceil(8), k.div_ceil(8), k.div_ceil(2));
        let stack = if g != 1 || self.origin == Origin::GptOss { &[g][..] } else { &[] };
        let one = |role, name, dtype, dims: &[usize]| (role, Part::new(name, dtype, dims, &[]));
        let each =
            |role, name, dtype, dims: &[usize]| one(role, name, dtype, &[stack, dims].concat());
        let blocks = if self.block == [Self::WHOLE; 2] { &[1][..] } else { &[bands, groups] };
        let scales = |name, dtype| each(Scales, name, dtype, blocks);
        let shape =
            || [stack, &[n, k]].concat().into_iter().flat_map(|len| (len as i64).to_le_bytes());
        let fp8 = || each(Codes, "weight", F8E4M3, &[n, k]);
        let fp4 = |name| each(Codes, name, U8, &[n, pairs]);
        let mut parts = match (self.origin, self.format) {
            (Origin::Gptq { .. }, _) => vec![
                one(Codes, "qweight", S32, &[k_words, n]),
                one(Scales, "scales", float, &[groups, n]),
                one(Zeros, "qzeros", S32, &[groups, n_words]),
                one(Order, "g_idx", S32, &[k]),
            ],
            (Origin::Awq, _) => vec![
                one(Codes, "qweight", S32, &[k, n_words]),
                one(Scales, "scales", float, &[groups, n]),
                one(Zeros, "qzeros", S32, &[groups, n_words]),
            ],
            (Origin::GptOss, _) => {
                vec![each(Codes, "blocks", U8, &[n, groups, 16]), scales("scales", U8)]
            }
            (Origin::DeepSeek, _) => vec![fp8(), scales("weight_scale_inv", F32)],
            (Origin::ModelOpt, _) => vec![
                fp4("weight"),
                scales("weight_scale", F8E4M3),
                each(Factor, "weight_scale_2", F32, &[]),
            ],
            (_, Int4) => vec![
                each(Codes, "weight_packed", S32, &[n, k_words]),
                scales("weight_scale", float),
                (
                    Shape,
                    Part {
                        bytes: shape().collect(),
                        ..Part::new("weight_shape", S64, &[stack.len() + 2], &[])
                    },
                ),
            ],
            (_, Nvfp4) => vec![
                fp4("weight_packed"),
                scales("weight_scale", F8E4M3),
                each(Factor, "weight_global_scale", F32, &[1]),
            ],
            (_, Mxfp4) => vec![fp4("weight_packed"), scales("weight_scale", U8)],
            (_, Mxfp8) => vec![fp8(), scales("weight_scale", U8)],
            (_, Fp8) => vec![fp8(), scales("weight_scale", float)],
        };
        if self.origin == Origin::CompressedTensors {
            parts.extend(
                self.has_zeros.then(|| each(Zeros, "weight_zero_point", S32, &[n_words, groups])),
            );
            parts.extend(self.has_order.then(|| one(Order, "weight_g_idx", S32, &[k])));
        }
        parts
    }
}

/// The type that scales which are stored as `dtype` have.
fn scale_type(dtype: DataType) -> DataType {
    if dtype == U8 { DataType::E8M0 } else { dtype }
}

/// Rows of `from` bytes, cut or padded with zeros to have `to`.
fn resized<'a>(rows: impl Into<Cow<'a, [u8]>>, from: usize, to: usize) -> Cow<'a, [u8]> {
    let rows = rows.into();
    if from == to {
        return rows;
    }
    let (mut resized, kept) = (vec![0; rows.len() / from * to], from.min(to));
    for (new, old) in resized.chunks_mut(to).zip(rows.chunks(from)) {
        new[..kept].copy_from_slice(&old[..kept]);
    }
    resized.into()
}

/// Gives each row the 4-bit codes that it had in these `columns`.
fn gather(codes: &mut [u8], columns: &[i32]) {
    codes.par_chunks_mut(columns.len().div_ceil(2)).for_each(|row| {
        let old = row.to_vec();
        for (byte, pair) in row.iter_mut().zip(columns.chunks(2)) {
            *byte = pair.iter().rfold(0, |byte, &at| byte << 4 | nibble(&old, at as usize));
        }
    });
}

/// The 4-bit code at this index, of which the first is a byte's low half.
fn nibble(bytes: &[u8], at: usize) -> u8 {
    bytes[at / 2] >> (at % 2 * 4) & 15
}
