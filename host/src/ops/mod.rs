//! The operations. Each checks its tensors and turns into launches, and knows no back end.

mod attention;
pub(crate) mod call;
pub(crate) mod cast;
mod checks;
mod column_sums;
mod experts;
pub(crate) mod gemm;
pub(crate) mod gradient;
mod loss;
mod matrix;
pub(crate) mod norm;
pub(crate) mod packed;
mod part_sums;
pub(crate) mod probe;
pub(crate) mod quantize;
pub(crate) mod rope;
mod route;
mod staging;
mod tokens;

pub use attention::{Attention, AttentionBackward};
pub use call::Call;
pub use cast::Cast;
pub use experts::{ExpertLayer, Experts};
pub use gemm::{Gemm, GemmPipeline};
pub use gradient::{ActMulBackward, NormBackward};
pub use loss::LinearCrossEntropy;
pub use norm::Norm;
pub use packed::{PackedGemm, Widen};
pub use quantize::{ActMul, Block, ConvertFp8, Dequantize, Quantize};
pub use rope::Rope;
pub use route::{Route, Scoring};
pub use tokens::{Advance, Embed, Prefetch, Sample, Sampling};
