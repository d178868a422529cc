//! The checks, by subject.

mod errors;
mod shapes;
mod values;

use ferrotile::{Activation, ScaleRule};
pub(crate) use shapes::cover;

use super::twins::Converted;
use super::{Gated, Quantized};
use crate::prelude::*;

const CODES: [DataType; 6] = [S8, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F4E2M1];
const SCALES: [DataType; 4] = [F32, Bf16, F16, E8M0];
const RULES: [ScaleRule; 3] = [ScaleRule::Floor, ScaleRule::RoundUp, ScaleRule::Even];
const ACTIVATIONS: [Activation; 3] = [Activation::Silu, Activation::Gelu, Activation::GeluTanh];

pub(crate) fn all() -> Vec<Check> {
    [errors::checks(), shapes::checks(), values::checks()].into_iter().flatten().collect()
}
