//! Checks the tensors with which a rotation fills a KV cache, and reduces them to plain data.

use super::{CACHING, Rope};
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{DataType, Device, Result, Tensor};

#[derive(Clone, Copy)]
pub(super) struct Caching {
    /// v, and the bytes between its heads.
    pub(super) v: (Operand, u64),
    /// k's and v's, and the bytes between their pages, slots and heads.
    pub(super) caches: [(Operand, [u64; 3]); 2],
    pub(super) slots: Operand,
    /// The slots in a page, and in all.
    pub(super) counts: [u32; 2],
}

/// The bytes along `dim`, or 0 if no step is taken there.
pub(super) fn step(tensor: &Tensor<'_>, dim: usize) -> u64 {
    if tensor.desc().dims()[dim] > 1 { tensor.byte_stride(dim) } else { 0 }
}

impl Caching {
    /// For a `rope` whose heads have been checked.
    pub(super) fn of(rope: &Rope<'_>, device: &Device) -> Result<Option<Self>> {
        let Some([v, k_cache, v_cache, slots]) = &rope.caching else { return Ok(None) };
        require!(rope.heads[2].is_some(), "caches are given, but k is not");
        let k = rope.heads[2].as_ref().expect("that is checked");
        let (dtype, dims) = (k.desc().dtype(), k.desc().dims());
        let (leading, head) = dims.split_at(dims.len() - 2);
        let like = |name, tensor: &Tensor<'_>, model| {
            let operand = tensor.rows_like(name, model, device)?;
            require!(operand.dtype == dtype, "{name} is {}, but k is {dtype}", operand.dtype);
            Ok(operand)
        };

        let shape = k_cache.desc().dims();
        require!(
            shape.len() == 4 && shape[2..] == *head,
            "k_cache has shape {shape:?}, but must be [pages, page size, {}, {}]",
            head[0],
            head[1]
        );
        let count = shape[0].saturating_mul(shape[1]);
        require!(count < 1 << 31, "k_cache has {count} slots, and the limit is 2^31 - 1");
        let cache = |name, tensor| {
            let operand = like(name, tensor, (CACHING[1], k_cache))?;
            Ok::<_, crate::Error>((operand, [0, 1, 2].map(|dim| step(tensor, dim))))
        };

        let (found, index) = (slots.desc().dims(), slots.desc().dtype());
        require!(
            matches!(index, DataType::S32 | DataType::S64),
            "slots is {index}, but must be s32 or s64"
        );
        require!(found == leading, "slots has shape {found:?}, but the tokens have {leading:?}");
        Ok(Some(Self {
            v: (like(CACHING[0], v, ("k", k))?, step(v, leading.len())),
            caches: [cache(CACHING[1], k_cache)?, cache(CACHING[2], v_cache)?],
            slots: slots.operand(CACHING[3], device)?,
            counts: [shape[1].min(count) as u32, count as u32],
        }))
    }
}
