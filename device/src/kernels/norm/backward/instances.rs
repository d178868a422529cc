//! The backward pass's instances: x's type, the elements that a thread holds, and the variant.

use super::Instance;
use crate::format::DataType::{Bf16, F16, F32};
use crate::kernels::norm::{Traits as T, Variant};

const BACK_LAYER: Variant = Variant::PLAIN.on(&[T::WEIGHT]).open(&[T::BIAS]);
const BACK_RMS: Variant = Variant::PLAIN.on(&[T::WEIGHT, T::RMS]);
const BACK_STYLED: Variant = BACK_RMS.open(&[T::STORE_SUM, T::OFFSET, T::ROUND_NORMALISED]);
const MEASURES: Variant = Variant::ANY.on(&[T::RAGGED, T::TWO_PASS]).off(&[T::GIVEN_STATS]);

instances! {
    [gpu] "" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [
        ("layernorm_backward" "_16", 16, BACK_LAYER) ("rmsnorm_backward" "_16", 16, BACK_RMS)
    ]
    [gpu] "" [("f16" [F16]) ("bf16" [Bf16])] [
        ("layernorm_backward" "_24", 24, BACK_LAYER) ("layernorm_backward" "_32", 32, BACK_LAYER)
        ("rmsnorm_backward" "_24", 24, BACK_RMS) ("rmsnorm_backward" "_32", 32, BACK_RMS)
        ("rmsnorm_backward_styled" "_16", 16, BACK_STYLED) ("rmsnorm_backward_styled" "_24", 24, BACK_STYLED)
        ("norm_backward_any" "_24", 24, Variant::ANY)
    ]
    [gpu] "norm_" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [
        ("backward_any" "_16", 16, Variant::ANY) ("backward_ragged" "_16", 16, Variant::RAGGED)
        ("measures" "", 16, MEASURES)
    ]
    [gpu] "norm_" [("f16" [F16]) ("bf16" [Bf16])] [("backward_ragged" "_32", 32, Variant::RAGGED.off(&[T::X_BIAS]))]
}
