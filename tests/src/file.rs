//! Tensors in the safetensors format.

use anyhow::{Context, Result, anyhow};
use ferrotile::DataType;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::Array;

const TYPES: [(DataType, Dtype); 15] = [
    (DataType::F64, Dtype::F64),
    (DataType::F32, Dtype::F32),
    (DataType::F16, Dtype::F16),
    (DataType::Bf16, Dtype::BF16),
    (DataType::F8E4M3, Dtype::F8_E4M3),
    (DataType::F8E5M2, Dtype::F8_E5M2),
    (DataType::F8E4M3Fnuz, Dtype::F8_E4M3FNUZ),
    (DataType::F8E5M2Fnuz, Dtype::F8_E5M2FNUZ),
    (DataType::F4E2M1, Dtype::F4),
    (DataType::E8M0, Dtype::F8_E8M0),
    (DataType::S32, Dtype::I32),
    (DataType::S8, Dtype::I8),
    (DataType::U8, Dtype::U8),
    (DataType::Boolean, Dtype::BOOL),
    (DataType::S64, Dtype::I64),
];

/// What safetensors calls `dtype`, or an error if it cannot store it.
pub fn stored_type(dtype: DataType) -> Result<Dtype> {
    let found = TYPES.iter().find(|(ours, _)| *ours == dtype);
    found.map(|&(_, stored)| stored).with_context(|| format!("safetensors cannot store {dtype}"))
}

/// What ferrotile calls the type of the stored tensor `name`, or an error if it lacks that type.
pub fn data_type(name: &str, stored: Dtype) -> Result<DataType> {
    let found = TYPES.iter().find(|(_, theirs)| *theirs == stored);
    found
        .map(|&(ours, _)| ours)
        .with_context(|| format!("{name} has type {stored}, which ferrotile does not support"))
}

/// The tensors of a file's contents, in order of name.
pub fn parse(contents: &[u8]) -> Result<Vec<(String, Array)>> {
    let mut tensors = SafeTensors::deserialize(contents).map_err(explain)?.tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let copy = |(name, view): (String, TensorView<'_>)| {
        let dtype = data_type(&name, view.dtype())?;
        Ok((name, Array { dtype, dims: view.shape().to_vec(), bytes: view.data().to_vec() }))
    };
    tensors.into_iter().map(copy).collect()
}

/// The contents of a file that holds `tensors`.
pub fn serialize<'a>(tensors: impl IntoIterator<Item = (&'a str, &'a Array)>) -> Result<Vec<u8>> {
    let view = |(name, array): (&'a str, &'a Array)| {
        Ok((name, TensorView::new(stored_type(array.dtype)?, array.dims.clone(), &array.bytes)?))
    };
    let views: Vec<_> = tensors.into_iter().map(view).collect::<Result<_>>()?;
    Ok(safetensors::serialize(views, None)?)
}

fn explain(error: SafeTensorError) -> anyhow::Error {
    match error {
        SafeTensorError::HeaderTooSmall | SafeTensorError::InvalidHeaderLength => {
            anyhow!("it ends inside its header: it is truncated, or is not a safetensors file")
        }
        SafeTensorError::MetadataIncompleteBuffer => {
            anyhow!("its length differs from what its header says: it is truncated or damaged")
        }
        other => anyhow!("it is not a valid safetensors file: {other}"),
    }
}
