//! The quantisers' instances: the floats' type, the step, the vectors that a thread holds, and the recipe.

use super::Step::{Dequantize, Gate, GateAndQuantize, Quantize, Recode, Rescale};
use super::{Instance, Recipe as R};
use crate::format::DataType::{Bf16, F16, F32, S8};

instances! {
    recode_pairs: (F16, Recode, 4, R::Any),
    recode_ragged: (S8, Recode, 4, R::Ragged),
    rescale: (F32, Rescale, 1, R::Ragged),

    [gpu] "" [("f16" [F16]) ("bf16" [Bf16])] [
        ("quantize_rows" "_1", Quantize, 1, R::Rows) ("quantize_rows" "_4", Quantize, 4, R::Rows)
        ("quantize_groups" "_1", Quantize, 1, R::Groups) ("quantize_groups" "_4", Quantize, 4, R::Groups)
        ("quantize_given" "_1", Quantize, 1, R::Given) ("quantize_given" "_4", Quantize, 4, R::Given)
        ("quantize_mx8" "_1", Quantize, 1, R::Mx8) ("quantize_mx8" "_4", Quantize, 4, R::Mx8)
        ("quantize_mx4" "_1", Quantize, 1, R::Mx4) ("quantize_mx4" "_4", Quantize, 4, R::Mx4)
        ("act_mul_quantize_rows" "_1", GateAndQuantize, 1, R::Rows) ("act_mul_quantize_rows" "_4", GateAndQuantize, 4, R::Rows)
        ("act_mul_quantize_groups" "_1", GateAndQuantize, 1, R::Groups) ("act_mul_quantize_groups" "_4", GateAndQuantize, 4, R::Groups)
        ("act_mul_quantize_given" "_1", GateAndQuantize, 1, R::Given) ("act_mul_quantize_given" "_4", GateAndQuantize, 4, R::Given)
        ("act_mul_quantize_mx8" "_1", GateAndQuantize, 1, R::Mx8) ("act_mul_quantize_mx8" "_4", GateAndQuantize, 4, R::Mx8)
        ("act_mul_quantize_mx4" "_1", GateAndQuantize, 1, R::Mx4) ("act_mul_quantize_mx4" "_4", GateAndQuantize, 4, R::Mx4)
        ("act_mul" "_1", Gate, 1, R::Any) ("dequantize" "_1", Dequantize, 1, R::Any)
    ]
    [gpu] "" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [
        ("quantize" "_4", Quantize, 4, R::Any) ("quantize_ragged" "", Quantize, 4, R::Ragged)
        ("act_mul" "_4", Gate, 4, R::Any) ("act_mul_ragged" "", Gate, 4, R::Ragged)
        ("act_mul_quantize" "_4", GateAndQuantize, 4, R::Any) ("act_mul_quantize_ragged" "", GateAndQuantize, 4, R::Ragged)
        ("dequantize" "_4", Dequantize, 4, R::Any) ("dequantize_ragged" "", Dequantize, 4, R::Ragged)
    ]
}
