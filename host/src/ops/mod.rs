//! The operations. Each checks its tensors and turns into launches, and knows no back end.

pub(crate) mod call;
pub(crate) mod cast;
pub(crate) mod gemm;
pub(crate) mod gradient;
pub(crate) mod norm;
pub(crate) mod probe;
pub(crate) mod quantize;
pub(crate) mod rope;
