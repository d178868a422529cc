//! What several operations ask of their tensors.

use crate::runtime::tensor::USE_PACKED;
use crate::types::error::require;
use crate::{DataType, Result, TensorDesc};

/// The most groups, through which each workgroup may have to walk.
const MAX_GROUPS: usize = 1 << 16;

/// The most rows or columns of a product in groups, which takes one launch.
const MAX_GROUPED_SIDE: usize = 1 << 31;

pub(super) fn check_float(name: &str, dtype: DataType) -> Result<()> {
    require!(
        matches!(dtype, DataType::F32 | DataType::F16 | DataType::Bf16),
        "{name} is {dtype}, but must be f32, f16 or bf16"
    );
    Ok(())
}

pub(super) fn check_indices(name: &str, dtype: DataType) -> Result<()> {
    require!(
        matches!(dtype, DataType::S32 | DataType::S64),
        "{name} is {dtype}, but must be s32 or s64"
    );
    Ok(())
}

pub(super) fn check_shape(name: &str, desc: &TensorDesc, dims: &[usize]) -> Result<()> {
    require!(
        desc.dims() == dims,
        "{name} has shape {:?}, but must have shape {dims:?}",
        desc.dims()
    );
    Ok(())
}

pub(super) fn check_packed(name: &str, desc: &TensorDesc) -> Result<()> {
    require!(
        desc.is_packed(),
        "{name} has strides {:?}, but must be packed: {USE_PACKED}",
        desc.strides()
    );
    Ok(())
}

/// For `c` and the residual.
pub(super) fn check_like_product(name: &str, desc: &TensorDesc, dims: [usize; 2]) -> Result<()> {
    check_float(name, desc.dtype())?;
    require!(
        desc.dims() == dims,
        "{name} has shape {:?}, but the product has shape {dims:?}",
        desc.dims()
    );
    require!(
        dims[1] == 1 || dims.contains(&0) || desc.strides()[1] == 1,
        "{name} has strides {:?}, but its last dimension must have stride 1: {USE_PACKED}",
        desc.strides()
    );
    Ok(())
}

pub(super) fn check_ends(desc: &TensorDesc, groups: usize, [m, n]: [usize; 2]) -> Result<()> {
    require!(desc.dtype() == DataType::S32, "ends is {}, but must be s32", desc.dtype());
    require!(groups <= MAX_GROUPS, "there are {groups} groups, and the limit is {MAX_GROUPS}");
    require!(
        m.max(n) < MAX_GROUPED_SIDE,
        "M is {m} and N is {n}, but with groups both must be below {MAX_GROUPED_SIDE}"
    );
    check_shape("ends", desc, &[groups])?;
    check_packed("ends", desc)
}
