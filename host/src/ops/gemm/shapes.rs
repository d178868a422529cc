//! What a matrix product asks of its tensors' types and shapes.

use ferrotile_device::target::Target;

use super::Gemm;
pub(super) use crate::ops::checks::*;
use crate::types::error::require;
use crate::{DataType, Result, TensorDesc};

const MAX_K: usize = i32::MAX as usize;

/// This many times -128 * -128 still fits s32.
const MAX_S8_K: usize = MAX_K / (128 * 128);

pub(super) fn check_inputs(a: DataType, b: DataType, target: Option<Target>) -> Result<()> {
    let is_fp8 = a.bits() == 8 && a.small_float().is_some();
    require!(
        is_fp8 || matches!(a, DataType::F16 | DataType::Bf16 | DataType::S8),
        "a is {a}, but must be f16, bf16, s8 or an fp8 type"
    );
    require!(a == b, "b is {b}, but must have a's type, {a}");
    if let Some([e4m3, e5m2]) = target.filter(|_| is_fp8).map(|target| target.spec().native_fp8) {
        let native = if a.digits() == e5m2.digits() { e5m2 } else { e4m3 };
        // Only OCP's e4m3 has values, from 256 to 448, that the other form lacks.
        let advice = if a.max() > native.max() {
            format!(
                "quantise them again as {native}, or have ConvertFp8 keep their values by doubling \
                 their scales. A plain cast would clip all that is past {}",
                native.max()
            )
        } else {
            format!("cast them to {native}, which rounds only the smallest values")
        };
        require!(
            a == native,
            "a and b are {a}, which this GPU's matrix cores do not read: {advice}"
        );
    }
    Ok(())
}

pub(super) fn check_depth(gemm: &Gemm<'_>, k: usize, k_of_b: usize) -> Result<()> {
    let (a, b) = (gemm.a.desc(), gemm.b.desc());
    require!(
        k == k_of_b,
        "b has shape {:?}, but a has shape {:?}, so it must have shape [{}{}]",
        b.dims(),
        a.dims(),
        if gemm.ends.is_some() { "G, " } else { "" },
        if gemm.transpose_b { format!("N, {k}") } else { format!("{k}, N") }
    );
    require!(
        a.dtype() != DataType::S8 || k <= MAX_S8_K,
        "K is {k}, and for s8 the limit is {MAX_S8_K}: a longer sum could overflow s32"
    );
    require!(k <= MAX_K, "K is {k}, and the limit is {MAX_K}");
    Ok(())
}

/// For a scale that has one element, or one of these `shapes`. That of `a` is the `side` "a".
pub(super) fn check_scale(side: &str, desc: &TensorDesc, shapes: &[Vec<usize>]) -> Result<()> {
    let (name, dims) = (format!("{side}_scale"), desc.dims());
    check_float(&name, desc.dtype())?;
    require!(
        desc.elements() == 1 || shapes.iter().any(|shape| shape == dims),
        "{name} has shape {dims:?}, but must have shape {:?} or one element; scales for blocks go in {side}_block_scale",
        shapes[0]
    );
    check_packed(&name, desc)
}

pub(super) fn check_blocks(
    name: &str,
    desc: &TensorDesc,
    input: DataType,
    dims: &[usize],
) -> Result<()> {
    require!(input.bits() == 8, "{name} goes with s8 or fp8, but a and b are {input}");
    require!(desc.dtype() == DataType::F32, "{name} is {}, but must be f32", desc.dtype());
    check_shape(name, desc, dims)
}
