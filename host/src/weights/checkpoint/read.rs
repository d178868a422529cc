//! From a layer's tensors to the plain form.

use ferrotile_device::format::Codec;
use rayon::prelude::*;

use super::{Layout, Origin, Part, Role, gather, nibble, resized, scale_type};
use crate::DataType::{Bf16, E8M0, F16, F32, S32, S64, U8};
use crate::types::error::require;
use crate::{Error, Packing, Quantized, Result};

/// A layer's other tensors start with these. They do not change its weights.
const UNUSED: [&str; 6] = ["bias", "input_", "output_", "activation_scale", "k_scale", "v_scale"];

/// The nibble of a word in which AWQ has each of eight rows.
const AWQ: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

impl Layout {
    /// The weights of the layer that has these [parts](Self::parts). A bias and activations' scales
    /// are ignored. But for GPTQ and AWQ, a first dimension may stack matrices.
    pub fn read(self, parts: &[Part<'_>]) -> Result<Quantized> {
        let names = self.parts();
        for Part { name, dtype, dims, bytes } in parts {
            let is_unused = UNUSED.iter().any(|it| name.starts_with(it));
            require!(
                is_unused || names.contains(name),
                "a layer has {name}, but by its quantization_config has only {}",
                names.join(", ")
            );
            let elements = dims.iter().try_fold(1usize, |count, &len| count.checked_mul(len));
            require!(
                elements.and_then(|it| dtype.elements_to_bytes(it)) == Some(bytes.len()),
                "{name} is {dtype} of shape {dims:?}, but has {} bytes",
                bytes.len()
            );
        }
        let given = |role| {
            let (_, wanted) = self.table([1; 3], F32).into_iter().find(|it| it.0 == role)?;
            parts.iter().find(|part| part.name == wanted.name)
        };
        let lacks = |name| Error::InvalidArgument(format!("a quantised layer lacks {name}"));
        let codes = given(Role::Codes).ok_or_else(|| lacks(names[0]))?;
        let shape = self.shape(codes, given(Role::Shape), given(Role::Order))?;
        for (role, wanted) in self.table(shape, F32) {
            let is_optional = role == Role::Shape || role == Role::Order && !self.has_order;
            match given(role) {
                Some(part) => check(part, &wanted, role, shape)?,
                None if is_optional => {}
                None => return Err(lacks(wanted.name)),
            }
        }

        let [g, n, k] = shape;
        let group = if self.block[1] == Self::WHOLE { k } else { self.block[1] };
        let (groups, row) = (k.div_ceil(group), (k * self.format.bits() as usize).div_ceil(8));
        let stored = given(Role::Scales).map(floats).unwrap_or_default();
        let (mut codes, scales) = match self.origin {
            Origin::Gptq { .. } | Origin::Awq => (
                resized(self.transposed(codes, [n, k]).into_flattened(), 4 * k.div_ceil(8), row)
                    .into(),
                matrix([n, groups], |row, group| stored[group * n + row]),
            ),
            _ => (
                resized(&*codes.bytes, codes.bytes.len() / (g * n), row).into_owned(),
                Quantized::for_each_row(stored, shape, [self.block[0], group]),
            ),
        };
        let order = given(Role::Order).map(|it| order(it, group)).transpose()?.flatten();
        if let Some(order) = &order {
            gather(&mut codes, order);
        }
        let zeros = given(Role::Zeros).map(|it| self.zeros(it, [g, n, groups]));
        let zeros = zeros.filter(|zeros| zeros.iter().any(|&zero| zero != 8));
        let factors = given(Role::Factor).map(|part| {
            let factor = |it: f32| if self.origin == Origin::ModelOpt { it } else { it.recip() };
            floats(part).into_iter().flat_map(|it| std::iter::repeat_n(factor(it), n)).collect()
        });
        Ok(Quantized { format: self.format, shape, group, codes, scales, zeros, factors, order })
    }

    /// G, N and K, by which every part is then checked.
    fn shape(
        self,
        codes: &Part<'_>,
        stated: Option<&Part<'_>>,
        order: Option<&Part<'_>>,
    ) -> Result<[usize; 3]> {
        let Part { name, dtype, dims, .. } = codes;
        let each = (self.describe([1; 3], F32)[0].dtype.bits() / self.format.bits()) as usize;
        let shape = match (self.origin, &dims[..]) {
            _ if dims.contains(&0) => None,
            (Origin::Gptq { .. }, &[words, n]) => Some([1, n, 8 * words]),
            (Origin::Awq, &[k, words]) => Some([1, 8 * words, k]),
            (Origin::GptOss, &[g, n, blocks, _]) => Some([g, n, 32 * blocks]),
            (Origin::Gptq { .. } | Origin::Awq | Origin::GptOss, _) => None,
            (_, &[n, width]) => Some([1, n, each * width]),
            (_, &[g, n, width]) => Some([g, n, each * width]),
            _ => None,
        };
        let [g, n, k] = shape.ok_or_else(|| {
            Error::InvalidArgument(format!(
                "{name} is {dtype} of shape {dims:?}, which is empty or has the wrong number of dimensions"
            ))
        })?;
        // A row's last word may not be full.
        let stated = stated.and_then(|it| integers(it).pop()).map(|it| it as usize);
        let exact = stated.or(order.and_then(|it| it.dims.last().copied()));
        let k = exact.filter(|it| it.div_ceil(8) == k / 8).unwrap_or(k);
        Packing::new(self.format, self.block[1], [n, k]).map(|_| [g, n, k])
    }

    /// Each row's words, from codes that are stored by columns.
    fn transposed(self, codes: &Part<'_>, [n, k]: [usize; 2]) -> Vec<[u8; 4]> {
        let (words, shape) = (codes.bytes.as_chunks::<4>().0, [n, k.div_ceil(8)]);
        if self.origin != Origin::Awq {
            return matrix(shape, |row, word| words[word * n + row]);
        }
        matrix(shape, |row, word| {
            let code = |column| {
                u32::from_le_bytes(words[column * (n / 8) + row / 8]) >> (4 * AWQ[row % 8])
            };
            let columns = 8 * word..k.min(8 * word + 8);
            columns.rfold(0, |word, column| word << 4 | code(column) & 15).to_le_bytes()
        })
    }

    fn zeros(self, part: &Part<'_>, [g, n, groups]: [usize; 3]) -> Vec<u8> {
        let (words, across) = (part.bytes.as_chunks::<4>().0, n.div_ceil(8));
        // GPTQModel subtracts from whole words, so a zero point of 0 borrows from the next.
        let ones = if self.origin == (Origin::Gptq { is_first: true }) { 0x1111_1111 } else { 0 };
        matrix([g * n, groups], |row, group| {
            let (at, row) = (row / n, row % n);
            let (word, place) = match self.origin {
                Origin::Gptq { .. } => (group * across + row / 8, row % 8),
                Origin::Awq => (group * across + row / 8, AWQ[row % 8]),
                _ => ((at * across + row / 8) * groups + group, row % 8),
            };
            nibble(&u32::from_le_bytes(words[word]).wrapping_add(ones).to_le_bytes(), place)
        })
    }
}

/// Fails unless `part` is as `wanted`, but for dimensions of 1 and types that mean the same.
fn check(part: &Part<'_>, wanted: &Part<'_>, role: Role, shape: [usize; 3]) -> Result<()> {
    let Part { name, dtype, dims, .. } = part;
    let types = match (role, wanted.dtype) {
        (Role::Scales, U8) => &[U8, E8M0][..],
        (Role::Scales | Role::Factor, F32) => &[F16, Bf16, F32, E8M0],
        (Role::Order | Role::Shape, _) => &[S32, S64],
        _ => &[wanted.dtype],
    };
    let names: Vec<_> = types.iter().map(ToString::to_string).collect();
    require!(types.contains(dtype), "{name} is {dtype}, but must be {}", names.join(" or "));
    let long = |dims: &[usize]| Vec::from_iter(dims.iter().copied().filter(|&len| len != 1));
    let shown = &shape[usize::from(shape[0] == 1)..];
    if role == Role::Shape {
        let stated = Vec::from_iter(integers(part).into_iter().map(|it| it as usize));
        require!(
            long(&stated) == long(&shape),
            "{name} holds {stated:?}, but the codes are of {shown:?}"
        );
        return Ok(());
    }
    require!(
        long(dims) == long(&wanted.dims),
        "{name} has shape {dims:?}, but weights of {shown:?} need {:?} by their quantization_config",
        wanted.dims
    );
    Ok(())
}

/// The columns in the order of their groups, unless they have that already.
fn order(part: &Part<'_>, group: usize) -> Result<Option<Vec<i32>>> {
    let groups = integers(part);
    let mut order = Vec::from_iter(0..groups.len() as i32);
    order.sort_by_key(|&column| groups[column as usize]);
    require!(
        order
            .iter()
            .enumerate()
            .all(|(at, &column)| groups[column as usize] == (at / group) as i64),
        "{} does not put {group} columns in each group",
        part.name
    );
    Ok((!order.is_sorted()).then_some(order))
}

/// Fills a few rows at a time, column by column, which suits a source that is transposed.
fn matrix<T: Copy + Default + Send>(
    [rows, columns]: [usize; 2],
    element: impl Fn(usize, usize) -> T + Sync,
) -> Vec<T> {
    const BAND: usize = 16;
    let mut matrix = vec![T::default(); rows * columns];
    matrix.par_chunks_mut(BAND * columns).enumerate().for_each(|(at, band)| {
        for start in (0..columns).step_by(BAND) {
            for (row, elements) in band.chunks_mut(columns).enumerate() {
                for (to, column) in elements[start..].iter_mut().zip(start..start + BAND) {
                    *to = element(at * BAND + row, column);
                }
            }
        }
    });
    matrix
}

/// Each element's bytes, as an unsigned number.
fn elements<'a>(part: &'a Part<'_>) -> impl Iterator<Item = u64> + 'a {
    let elements = part.bytes.chunks_exact(part.dtype.bits().div_ceil(8) as usize);
    elements.map(|bytes| bytes.iter().rfold(0, |code, &byte| code << 8 | u64::from(byte)))
}

fn floats(part: &Part<'_>) -> Vec<f32> {
    let codec = Codec::of(scale_type(part.dtype));
    elements(part).map(|code| codec.decode(code as u32)).collect()
}

/// A negative s32 comes out large, and so is refused like any other that does not fit.
fn integers(part: &Part<'_>) -> Vec<i64> {
    elements(part).map(u64::cast_signed).collect()
}
