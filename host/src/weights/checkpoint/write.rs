//! From the plain form to a layer's tensors.

use std::borrow::Cow;

use ferrotile_device::format::Codec;

use super::{Layout, Origin, Part, Role, gather, resized, scale_type};
use crate::DataType::{self, Bf16, F16, F32};
use crate::WeightFormat::{Int4, Nvfp4};
use crate::types::error::require;
use crate::{Error, Quantized, Result};

impl Layout {
    pub(super) fn require_writer(self) -> Result<()> {
        require!(
            matches!(self.origin, Origin::CompressedTensors | Origin::DeepSeek | Origin::GptOss),
            "GPTQ's, AWQ's and ModelOpt's layouts are read, but not written: use compressed-tensors'"
        );
        Ok(())
    }

    /// The parts that store `weights` in a model of type `float`, as [described](Self::describe),
    /// but that scales take another float if that one would round them.
    ///
    /// Weights that this layout cannot hold are an error. Only NVFP4's factor is rounded, since its
    /// reciprocal is stored.
    pub fn write(self, weights: &Quantized, float: DataType) -> Result<Vec<Part<'_>>> {
        self.require_writer()?;
        weights.check()?;
        let Quantized { format, shape: shape @ [g, n, k], group, .. } = *weights;
        require!(
            matches!(float, F32 | F16 | Bf16),
            "the model is {float}, but must be f32, f16 or bf16"
        );
        require!(
            format == self.format,
            "the weights are {format:?}, but the layout is for {:?}",
            self.format
        );
        require!(!shape.contains(&0), "weights of {shape:?} are empty, and cannot be stored");
        let wide = self.block[1];
        require!(
            wide >= k || wide.is_multiple_of(group),
            "the weights have groups of {group}, but the layout has {wide}"
        );
        let multiple = if self.origin == Origin::GptOss { 32 } else { 8 / format.bits() as usize };
        require!(
            format == Int4 || k.is_multiple_of(multiple),
            "the weights have rows of {k}, but the layout needs a multiple of {multiple}"
        );
        let zeros = weights.zeros.as_deref().unwrap_or_default();
        require!(
            zeros.iter().all(|&zero| zero == 8 || self.has_zeros && zero < 16),
            "the weights have zero points that the layout cannot store"
        );
        require!(
            self.has_order || weights.order.as_ref().is_none_or(|it| it.is_sorted()),
            "the weights have a permutation of K, but the layout has none"
        );

        let factor = |row: usize| weights.factors.as_ref().map_or(1.0, |it| it[row]);
        let groups = k.div_ceil(group);
        // Stored codes are in the order of the inputs.
        let mut places = Vec::from_iter(0..k as i32);
        let mut codes = Cow::from(&weights.codes);
        if let Some(order) = weights.order.as_ref().filter(|_| self.has_order) {
            places.sort_by_key(|&at| order[at as usize]);
            gather(codes.to_mut(), &places);
        }
        let mut parts = Vec::new();
        for (role, mut part) in self.table(shape, float) {
            part.bytes = match role {
                Role::Codes => {
                    let bytes =
                        part.dims.iter().product::<usize>() * part.dtype.bits() as usize / 8;
                    resized(
                        std::mem::take(&mut codes),
                        weights.codes.len() / (g * n),
                        bytes / (g * n),
                    )
                }
                Role::Scales => {
                    let scale = |row: usize, at: usize| {
                        weights.scales[row * groups + at]
                            * if format == Nvfp4 { 1.0 } else { factor(row) }
                    };
                    encode(&mut part, &shared(weights, self.block, "scales", scale)?)?.into()
                }
                Role::Factor => {
                    let factors = shared(weights, [n, k], "factors", |row, _| factor(row).recip())?;
                    encode(&mut part, &factors)?.into()
                }
                Role::Zeros => {
                    let zero = |row: usize, at: usize| {
                        zeros.get(row * groups + at).map_or(8.0, |&it| it.into())
                    };
                    words(&shared(weights, self.block, "zero points", zero)?, [g, n]).into()
                }
                Role::Order => places
                    .iter()
                    .flat_map(|&at| ((at as usize / wide) as i32).to_le_bytes())
                    .collect(),
                Role::Shape => part.bytes,
            };
            parts.push(part);
        }
        Ok(parts)
    }
}

/// The one `value` that all of the weights' rows and groups in each block have.
fn shared(
    weights: &Quantized,
    [rows, columns]: [usize; 2],
    what: &str,
    value: impl Fn(usize, usize) -> f32,
) -> Result<Vec<f32>> {
    let [g, n, k] = weights.shape;
    let (groups, mut blocks) = (k.div_ceil(weights.group), Vec::new());
    let (across, each) = (k.div_ceil(columns), columns.div_ceil(weights.group));
    for row in 0..g * n {
        if (row % n).is_multiple_of(rows) {
            blocks.extend((0..across).map(|at| value(row, at * each)));
        }
        for (at, first) in blocks[blocks.len() - across..].iter().enumerate() {
            let mut others =
                (at * each..groups.min(each.saturating_mul(at + 1))).map(|at| value(row, at));
            require!(
                others.all(|it| is_same(it, *first)),
                "the weights have {what} that differ, where the layout has one for {} x {}",
                rows.min(n),
                columns.min(k)
            );
        }
    }
    Ok(blocks)
}

/// The bytes of `values` in the part's type. A float that would round one gives way to another.
fn encode(part: &mut Part<'_>, values: &[f32]) -> Result<Vec<u8>> {
    let others = if part.dtype.bits() >= 16 { &[F16, Bf16, F32][..] } else { &[] };
    let exact = |dtype: DataType| {
        let (codec, size) = (Codec::of(scale_type(dtype)), dtype.bits() as usize / 8);
        let mut bytes = Vec::with_capacity(values.len() * size);
        for &value in values {
            let code = codec.encode(value, false, None) as u32;
            is_same(codec.decode(code), value).then_some(())?;
            bytes.extend(code.to_le_bytes().into_iter().take(size));
        }
        Some((dtype, bytes))
    };
    let (dtype, bytes) =
        [part.dtype].iter().chain(others).copied().find_map(exact).ok_or_else(|| {
            Error::InvalidArgument(format!(
                "the weights have a scale that {} cannot hold",
                part.name
            ))
        })?;
    part.dtype = dtype;
    Ok(bytes)
}

/// The zero points of `g` matrices, with each eight of their `n` rows in a word.
fn words(zeros: &[f32], [g, n]: [usize; 2]) -> Vec<u8> {
    let groups = zeros.len() / (g * n);
    let bands = zeros.chunks(n * groups).flat_map(|matrix| matrix.chunks(8 * groups));
    let word = |band: &[f32], at: usize| {
        band.chunks(groups).rfold(0, |word, row| word << 4 | row[at] as u32)
    };
    bands.flat_map(|band| (0..groups).flat_map(move |at| word(band, at).to_le_bytes())).collect()
}

fn is_same(a: f32, b: f32) -> bool {
    a == b || a.is_nan() && b.is_nan()
}
