//! Backward passes. They follow the forward operations' definitions, and so may import them.

mod gate;
mod norm;

pub use gate::ActMulBackward;
pub use norm::NormBackward;
