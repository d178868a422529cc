//! The norm's instances: x's type, the elements that a thread holds, and the variant.

use super::{Instance, Traits as T, Variant};
use crate::format::DataType::{Bf16, F16, F32};

const HOT: Variant = Variant::PLAIN.on(&[T::FAST_FDIV, T::WEIGHT]).open(&[T::PAD_N, T::SAVE_STATS]);
const FUSED_ADD: T = T::of(&[T::ADD, T::STORE_SUM, T::ROUND_SUM]);
const NATIVE_QUANT: T = T::of(&[T::STATIC_SCALE, T::GROUP_SCALES, T::FP8]);

const LAYER: Variant = HOT.on(&[T::WELFORD, T::BIAS]);
const RMS: Variant = HOT.on(&[T::RMS]);
/// RMSNorm as Gemma and Llama have it.
const STYLED_RMS: Variant = RMS.open(&[FUSED_ADD, T::OFFSET, T::ROUND_NORMALISED]);
const ADD_LAYER: Variant = LAYER.open(&[FUSED_ADD, T::X_BIAS]).on(&[T::ADD]);
const ADD_RMS: Variant = RMS.open(&[FUSED_ADD]).on(&[T::ADD]);
/// With f32 parameters, or an f32 residual stream, beside 16-bit x.
const MIXED_LAYER: Variant = LAYER.on(&[T::WIDE_WEIGHT]).open(&[T::WIDE_BIAS]);
const MIXED_RMS: Variant = RMS.open(&[FUSED_ADD, T::OFFSET, T::WIDE_WEIGHT, T::WIDE_RESIDUAL]);
const QUANT_LAYER: Variant =
    LAYER.on(&[T::QUANT]).open(&[FUSED_ADD, NATIVE_QUANT, T::SMOOTH, T::WIDE_SMOOTH]);
/// SmoothQuant to s8 after a stored add, with f32 smoothing scales.
const SMOOTH_LAYER: Variant =
    LAYER.on(&[T::ADD, T::STORE_SUM, T::SMOOTH, T::WIDE_SMOOTH, T::QUANT]);
/// With 64 registers, its weight, bias and scales arrive in four or more batches.
const ROOMY_SMOOTH_LAYER: Variant = Variant { is_roomy: true, ..SMOOTH_LAYER };
const QUANT_RMS: Variant = RMS.on(&[T::QUANT, T::WEIGHT_FIRST]).open(&[FUSED_ADD, NATIVE_QUANT]);
const MX: T = T::of(&[T::QUANT, T::GROUP_SCALES, T::POWER_SCALES]);
const MX_CODES: T = T::of(&[T::FP8, T::FOREIGN_FP8, T::FP4]);
const MX_LAYER: Variant = LAYER.on(&[MX]).open(&[FUSED_ADD, MX_CODES]);
const MX_RMS: Variant = RMS.on(&[MX, T::WEIGHT_FIRST]).open(&[FUSED_ADD, MX_CODES]);
/// Without smoothing, for rows that are odd or wide.
const FP8_LAYER: Variant = LAYER.on(&[T::QUANT]).open(&[FUSED_ADD, NATIVE_QUANT]);

// With `Variant::ANY` and `Variant::RAGGED`, these take every combination.
const TWO_PASS: Variant = Variant::ANY.on(&[T::TWO_PASS]);
const TWO_PASS_RAGGED: Variant = Variant::RAGGED.on(&[T::TWO_PASS]);

// The more special comes first, and then the smaller tile.
instances! {
    layernorm_f16_8: (F16, 8, LAYER),
    layernorm_f16_16: (F16, 16, LAYER),
    layernorm_f16_24: (F16, 24, LAYER),
    layernorm_f16_32: (F16, 32, LAYER),
    layernorm_bf16_8: (Bf16, 8, LAYER),
    layernorm_bf16_16: (Bf16, 16, LAYER),
    layernorm_bf16_24: (Bf16, 24, LAYER),
    layernorm_bf16_32: (Bf16, 32, LAYER),
    layernorm_f32_16: (F32, 16, LAYER),
    layernorm_f32_32: (F32, 32, LAYER),

    rmsnorm_f16_8: (F16, 8, RMS),
    rmsnorm_f16_16: (F16, 16, RMS),
    rmsnorm_f16_24: (F16, 24, RMS),
    rmsnorm_f16_32: (F16, 32, RMS),
    rmsnorm_bf16_8: (Bf16, 8, RMS),
    rmsnorm_bf16_16: (Bf16, 16, RMS),
    rmsnorm_bf16_24: (Bf16, 24, RMS),
    rmsnorm_bf16_32: (Bf16, 32, RMS),
    rmsnorm_f32_16: (F32, 16, RMS),
    rmsnorm_f32_32: (F32, 32, RMS),

    add_layernorm_f16_16: (F16, 16, ADD_LAYER),
    add_layernorm_f16_24: (F16, 24, ADD_LAYER),
    add_layernorm_f16_32: (F16, 32, ADD_LAYER),
    add_layernorm_bf16_16: (Bf16, 16, ADD_LAYER),
    add_layernorm_bf16_24: (Bf16, 24, ADD_LAYER),
    add_layernorm_bf16_32: (Bf16, 32, ADD_LAYER),
    add_layernorm_f32_16: (F32, 16, ADD_LAYER),

    add_rmsnorm_f16_16: (F16, 16, ADD_RMS),
    add_rmsnorm_f16_24: (F16, 24, ADD_RMS),
    add_rmsnorm_f16_32: (F16, 32, ADD_RMS),
    add_rmsnorm_bf16_16: (Bf16, 16, ADD_RMS),
    add_rmsnorm_bf16_24: (Bf16, 24, ADD_RMS),
    add_rmsnorm_bf16_32: (Bf16, 32, ADD_RMS),
    add_rmsnorm_f32_16: (F32, 16, ADD_RMS),

    rmsnorm_styled_f16_16: (F16, 16, STYLED_RMS),
    rmsnorm_styled_f16_32: (F16, 32, STYLED_RMS),
    rmsnorm_styled_bf16_16: (Bf16, 16, STYLED_RMS),
    rmsnorm_styled_bf16_32: (Bf16, 32, STYLED_RMS),

    layernorm_mixed_f16_32: (F16, 32, MIXED_LAYER),
    layernorm_mixed_bf16_32: (Bf16, 32, MIXED_LAYER),
    rmsnorm_mixed_f16_32: (F16, 32, MIXED_RMS),
    rmsnorm_mixed_bf16_32: (Bf16, 32, MIXED_RMS),

    layernorm_smooth_f16_32: (F16, 32, SMOOTH_LAYER),
    layernorm_smooth_bf16_32: (Bf16, 32, SMOOTH_LAYER),
    layernorm_quant_f16_16: (F16, 16, QUANT_LAYER),
    layernorm_quant_f16_24: (F16, 24, QUANT_LAYER),
    layernorm_quant_f16_32: (F16, 32, QUANT_LAYER),
    layernorm_quant_bf16_16: (Bf16, 16, QUANT_LAYER),
    layernorm_quant_bf16_24: (Bf16, 24, QUANT_LAYER),
    layernorm_quant_bf16_32: (Bf16, 32, QUANT_LAYER),

    rmsnorm_quant_f16_16: (F16, 16, QUANT_RMS),
    rmsnorm_quant_f16_24: (F16, 24, QUANT_RMS),
    rmsnorm_quant_f16_32: (F16, 32, QUANT_RMS),
    rmsnorm_quant_bf16_16: (Bf16, 16, QUANT_RMS),
    rmsnorm_quant_bf16_24: (Bf16, 24, QUANT_RMS),
    rmsnorm_quant_bf16_32: (Bf16, 32, QUANT_RMS),

    layernorm_mx_f16_32: (F16, 32, MX_LAYER),
    layernorm_mx_bf16_32: (Bf16, 32, MX_LAYER),
    rmsnorm_mx_f16_32: (F16, 32, MX_RMS),
    rmsnorm_mx_bf16_32: (Bf16, 32, MX_RMS),

    layernorm_quant_ragged_f16_32: (F16, 32, FP8_LAYER.on(&[T::RAGGED])),
    layernorm_quant_ragged_bf16_32: (Bf16, 32, FP8_LAYER.on(&[T::RAGGED])),
    rmsnorm_quant_ragged_f16_24: (F16, 24, QUANT_RMS.on(&[T::RAGGED])),
    rmsnorm_quant_ragged_bf16_24: (Bf16, 24, QUANT_RMS.on(&[T::RAGGED])),
    rmsnorm_quant_ragged_f16_32: (F16, 32, QUANT_RMS.on(&[T::RAGGED])),
    rmsnorm_quant_ragged_bf16_32: (Bf16, 32, QUANT_RMS.on(&[T::RAGGED])),
    layernorm_quant_two_pass_f16_32: (F16, 32, FP8_LAYER.on(&[T::TWO_PASS])),
    layernorm_quant_two_pass_bf16_32: (Bf16, 32, FP8_LAYER.on(&[T::TWO_PASS])),
    rmsnorm_quant_two_pass_f16_32: (F16, 32, QUANT_RMS.on(&[T::TWO_PASS])),
    rmsnorm_quant_two_pass_bf16_32: (Bf16, 32, QUANT_RMS.on(&[T::TWO_PASS])),

    layernorm_two_pass_f16_32: (F16, 32, LAYER.on(&[T::TWO_PASS])),
    layernorm_two_pass_bf16_32: (Bf16, 32, LAYER.on(&[T::TWO_PASS])),
    rmsnorm_two_pass_f16_32: (F16, 32, RMS.on(&[T::TWO_PASS])),
    rmsnorm_two_pass_bf16_32: (Bf16, 32, RMS.on(&[T::TWO_PASS])),

    norm_any_f16_8: (F16, 8, Variant::ANY),
    norm_any_f16_32: (F16, 32, Variant::ANY),
    norm_any_bf16_8: (Bf16, 8, Variant::ANY),
    norm_any_bf16_32: (Bf16, 32, Variant::ANY),
    norm_any_f32_8: (F32, 8, Variant::ANY),
    norm_any_f32_16: (F32, 16, Variant::ANY),
    norm_any_f32_32: (F32, 32, Variant::ANY),

    norm_ragged_f16_8: (F16, 8, Variant::RAGGED),
    norm_ragged_bf16_8: (Bf16, 8, Variant::RAGGED),
    norm_ragged_f32_8: (F32, 8, Variant::RAGGED),
    layernorm_ragged_f16_24: (F16, 24, LAYER.on(&[T::RAGGED])),
    layernorm_ragged_f16_32: (F16, 32, LAYER.on(&[T::RAGGED])),
    layernorm_ragged_bf16_24: (Bf16, 24, LAYER.on(&[T::RAGGED])),
    layernorm_ragged_bf16_32: (Bf16, 32, LAYER.on(&[T::RAGGED])),
    rmsnorm_ragged_f16_24: (F16, 24, RMS.on(&[T::RAGGED])),
    rmsnorm_ragged_f16_32: (F16, 32, RMS.on(&[T::RAGGED])),
    rmsnorm_ragged_bf16_24: (Bf16, 24, RMS.on(&[T::RAGGED])),
    rmsnorm_ragged_bf16_32: (Bf16, 32, RMS.on(&[T::RAGGED])),
    norm_ragged_f16_32: (F16, 32, Variant::RAGGED),
    norm_ragged_bf16_32: (Bf16, 32, Variant::RAGGED),
    norm_ragged_f32_32: (F32, 32, Variant::RAGGED),

    norm_two_pass_f16_32: (F16, 32, TWO_PASS),
    norm_two_pass_bf16_32: (Bf16, 32, TWO_PASS),
    norm_two_pass_f32_32: (F32, 32, TWO_PASS),

    norm_two_pass_ragged_f16_32: (F16, 32, TWO_PASS_RAGGED),
    norm_two_pass_ragged_bf16_32: (Bf16, 32, TWO_PASS_RAGGED),
    norm_two_pass_ragged_f32_32: (F32, 32, TWO_PASS_RAGGED),

    [processor = "sm_90"] "layernorm_" [("f16" [F16]) ("bf16" [Bf16])] [("smooth_roomy" "_32", 32, ROOMY_SMOOTH_LAYER)]
}
