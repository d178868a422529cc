//! Every kernel that is shipped. Entry points, the host's dispatch and the audit all derive from
//! this list, so a new specialisation is one line in it.

use crate::cast::FP8;
use crate::cast::Instance::{Any, Vectors};
use crate::entry::Signature;
use crate::format::DataType::{Bf16, F16, F32, S8};
use crate::gemm::Size::{Low, Other, Usual};
use crate::gemm::Summing::{Blocks, Folded, Plain};
use crate::gemm::{GemmPipelineScheduler as S, Input as I, Layout as L, ring};
use crate::gradient::{column_sums, gate_backward, norm_backward};
use crate::norm::{Traits as T, Variant};
use crate::quantize::Recipe as R;
use crate::quantize::Step::{Dequantize, Gate, GateAndQuantize, Quantize, Recode, Rescale};
use crate::rope::Reach;
use crate::target::Target;
use crate::{cast, gemm, norm, probe, quantize, reorder, rope};
#[cfg(all(gpu, feature = "entry-points"))]
use crate::{
    geometry::vector_len,
    tile::expert::{self, Form, Named, Typed},
};

/// A shipped kernel.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    /// The entry point's name.
    pub name: &'static str,
    /// What it computes.
    pub operation: Operation,
}

impl Kernel {
    /// What launching it on `target` takes, if that target has it.
    pub const fn signature(&self, target: Target) -> Option<Signature> {
        Some(match self.operation {
            Operation::cast(instance) => instance.signature(target),
            Operation::column_sums(instance) => instance.signature(target),
            Operation::gate_backward(instance) => instance.signature(target),
            Operation::norm_backward(instance) => instance.signature(target),
            Operation::gemm(instance) => return instance.signature(target),
            Operation::norm(instance) => instance.signature(target),
            Operation::probe(instance) => instance.signature(target),
            Operation::quantize(instance) => instance.signature(target),
            Operation::rope(instance) => instance.signature(target),
            Operation::reorder(instance) => instance.signature(target),
            Operation::ring(instance) => return instance.signature(target),
        })
    }
}

/// An operation, named as its module is, with the compile-time choices of one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(
    non_camel_case_types,
    reason = "a catalogue line names the module and the variant at once"
)]
pub enum Operation {
    /// A cast between element types.
    cast(cast::Instance),
    /// The last step of a norm's gradients for each column.
    column_sums(column_sums::Instance),
    /// A gated activation's backward pass.
    gate_backward(gate_backward::Instance),
    /// A matrix product.
    gemm(gemm::Instance),
    /// Layernorm or RMSNorm.
    norm(norm::Instance),
    /// Their backward pass.
    norm_backward(norm_backward::Instance),
    /// A test of Welford's arithmetic.
    probe(probe::Instance),
    /// Quantising, a gated activation, or a way back from codes.
    quantize(quantize::Instance),
    /// A cast between layouts.
    reorder(reorder::Instance),
    /// A matrix product through a copy engine.
    ring(ring::Instance),
    /// Rotary position embedding.
    rope(rope::Instance),
}

/// Each line is `name: module(arguments of module::Instance::new)`.
///
/// Families follow them. Each says which GPUs have it and how its names start, and lists its types and
/// then its forms. Every pair of those is a kernel, whose name has the first's label in the middle.
macro_rules! catalogue {
    ($($name:ident: $module:ident($($argument:expr),*),)* $([$gpus:meta] $family:ident $stem:literal [$($input:tt)*] $forms:tt)*) => {
        catalogue!(@families [$((gpu, stringify!($name), $module, $module::Instance::new($($argument),*)))*]
            $($([$gpus] $family $stem $input $forms)*)*);
    };
    (@families [$($lines:tt)*] $([$gpus:meta] $family:ident $stem:literal ($label:literal $input:tt)
        [$(($prefix:literal $suffix:literal $(, $argument:expr)*))*])*) => {
        catalogue!(@lines $($lines)* $($((
            $gpus,
            concat!($stem, $prefix, "_", $label, $suffix),
            $family,
            catalogue!(@new $family $input $(, $argument)*)
        ))*)*);
    };
    (@new $family:ident [$($input:expr),*] $(, $argument:expr)*) => {
        $family::Instance::new($($input),* $(, $argument)*)
    };
    (@lines $(($gpus:meta, $name:expr, $module:ident, $instance:expr))*) => {
        /// The shipped kernels.
        pub const KERNELS: &[Kernel] = &[$(Kernel { name: $name, operation: Operation::$module($instance) }),*];

        $(
            #[cfg(all($gpus, feature = "entry-points"))]
            const _: () = {
                $module::entry!($name, $instance);
            };
        )*
    };
}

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
const QUANT_RMS: Variant = RMS.on(&[T::QUANT, T::WEIGHT_FIRST]).open(&[FUSED_ADD, NATIVE_QUANT]);
const MX: T = T::of(&[T::QUANT, T::GROUP_SCALES, T::POWER_SCALES]);
const MX_CODES: T = T::of(&[T::FP8, T::FOREIGN_FP8, T::FP4]);
const MX_LAYER: Variant = LAYER.on(&[MX]).open(&[FUSED_ADD, MX_CODES]);
const MX_RMS: Variant = RMS.on(&[MX, T::WEIGHT_FIRST]).open(&[FUSED_ADD, MX_CODES]);
/// Without smoothing, for rows that are odd or wide.
const FP8_LAYER: Variant = LAYER.on(&[T::QUANT]).open(&[FUSED_ADD, NATIVE_QUANT]);

// Between them, these four take every combination.
const ANY: Variant =
    Variant::PLAIN.open(&[T::ALL]).off(&[T::RAGGED, T::LOOSE_COLUMNS, T::TWO_PASS]);
const RAGGED: Variant = ANY.on(&[T::RAGGED]).open(&[T::LOOSE_COLUMNS]);
const TWO_PASS: Variant = ANY.on(&[T::TWO_PASS]);
const TWO_PASS_RAGGED: Variant = RAGGED.on(&[T::TWO_PASS]);

const BACK_LAYER: Variant = Variant::PLAIN.on(&[T::WEIGHT]).open(&[T::BIAS]);
const BACK_RMS: Variant = Variant::PLAIN.on(&[T::WEIGHT, T::RMS]);
const BACK_STYLED: Variant = BACK_RMS.open(&[T::STORE_SUM, T::OFFSET, T::ROUND_NORMALISED]);
const MEASURES: Variant = ANY.on(&[T::RAGGED, T::TWO_PASS]).off(&[T::GIVEN_STATS]);

const NEOX: bool = false;
const INTERLEAVED: bool = true;

// Whether the matrix instruction's rows come from `b`.
const BA: bool = true;
const AB: bool = false;

// The planner takes the first kernel that can do the work, so the more special comes first, and
// then the smaller tile. A norm's arguments are x's type, the elements a thread, and the variant.
catalogue! {
    layernorm_f16_8: norm(F16, 8, LAYER),
    layernorm_f16_16: norm(F16, 16, LAYER),
    layernorm_f16_24: norm(F16, 24, LAYER),
    layernorm_f16_32: norm(F16, 32, LAYER),
    layernorm_bf16_8: norm(Bf16, 8, LAYER),
    layernorm_bf16_16: norm(Bf16, 16, LAYER),
    layernorm_bf16_24: norm(Bf16, 24, LAYER),
    layernorm_bf16_32: norm(Bf16, 32, LAYER),
    layernorm_f32_16: norm(F32, 16, LAYER),
    layernorm_f32_32: norm(F32, 32, LAYER),

    rmsnorm_f16_8: norm(F16, 8, RMS),
    rmsnorm_f16_16: norm(F16, 16, RMS),
    rmsnorm_f16_24: norm(F16, 24, RMS),
    rmsnorm_f16_32: norm(F16, 32, RMS),
    rmsnorm_bf16_8: norm(Bf16, 8, RMS),
    rmsnorm_bf16_16: norm(Bf16, 16, RMS),
    rmsnorm_bf16_24: norm(Bf16, 24, RMS),
    rmsnorm_bf16_32: norm(Bf16, 32, RMS),
    rmsnorm_f32_16: norm(F32, 16, RMS),
    rmsnorm_f32_32: norm(F32, 32, RMS),

    add_layernorm_f16_16: norm(F16, 16, ADD_LAYER),
    add_layernorm_f16_24: norm(F16, 24, ADD_LAYER),
    add_layernorm_f16_32: norm(F16, 32, ADD_LAYER),
    add_layernorm_bf16_16: norm(Bf16, 16, ADD_LAYER),
    add_layernorm_bf16_24: norm(Bf16, 24, ADD_LAYER),
    add_layernorm_bf16_32: norm(Bf16, 32, ADD_LAYER),
    add_layernorm_f32_16: norm(F32, 16, ADD_LAYER),

    add_rmsnorm_f16_16: norm(F16, 16, ADD_RMS),
    add_rmsnorm_f16_24: norm(F16, 24, ADD_RMS),
    add_rmsnorm_f16_32: norm(F16, 32, ADD_RMS),
    add_rmsnorm_bf16_16: norm(Bf16, 16, ADD_RMS),
    add_rmsnorm_bf16_24: norm(Bf16, 24, ADD_RMS),
    add_rmsnorm_bf16_32: norm(Bf16, 32, ADD_RMS),
    add_rmsnorm_f32_16: norm(F32, 16, ADD_RMS),

    rmsnorm_styled_f16_16: norm(F16, 16, STYLED_RMS),
    rmsnorm_styled_f16_32: norm(F16, 32, STYLED_RMS),
    rmsnorm_styled_bf16_16: norm(Bf16, 16, STYLED_RMS),
    rmsnorm_styled_bf16_32: norm(Bf16, 32, STYLED_RMS),

    layernorm_mixed_f16_32: norm(F16, 32, MIXED_LAYER),
    layernorm_mixed_bf16_32: norm(Bf16, 32, MIXED_LAYER),
    rmsnorm_mixed_f16_32: norm(F16, 32, MIXED_RMS),
    rmsnorm_mixed_bf16_32: norm(Bf16, 32, MIXED_RMS),

    layernorm_smooth_f16_32: norm(F16, 32, SMOOTH_LAYER),
    layernorm_smooth_bf16_32: norm(Bf16, 32, SMOOTH_LAYER),
    layernorm_quant_f16_16: norm(F16, 16, QUANT_LAYER),
    layernorm_quant_f16_24: norm(F16, 24, QUANT_LAYER),
    layernorm_quant_f16_32: norm(F16, 32, QUANT_LAYER),
    layernorm_quant_bf16_16: norm(Bf16, 16, QUANT_LAYER),
    layernorm_quant_bf16_24: norm(Bf16, 24, QUANT_LAYER),
    layernorm_quant_bf16_32: norm(Bf16, 32, QUANT_LAYER),

    rmsnorm_quant_f16_16: norm(F16, 16, QUANT_RMS),
    rmsnorm_quant_f16_24: norm(F16, 24, QUANT_RMS),
    rmsnorm_quant_f16_32: norm(F16, 32, QUANT_RMS),
    rmsnorm_quant_bf16_16: norm(Bf16, 16, QUANT_RMS),
    rmsnorm_quant_bf16_24: norm(Bf16, 24, QUANT_RMS),
    rmsnorm_quant_bf16_32: norm(Bf16, 32, QUANT_RMS),

    layernorm_mx_f16_32: norm(F16, 32, MX_LAYER),
    layernorm_mx_bf16_32: norm(Bf16, 32, MX_LAYER),
    rmsnorm_mx_f16_32: norm(F16, 32, MX_RMS),
    rmsnorm_mx_bf16_32: norm(Bf16, 32, MX_RMS),

    layernorm_quant_ragged_f16_32: norm(F16, 32, FP8_LAYER.on(&[T::RAGGED])),
    layernorm_quant_ragged_bf16_32: norm(Bf16, 32, FP8_LAYER.on(&[T::RAGGED])),
    rmsnorm_quant_ragged_f16_24: norm(F16, 24, QUANT_RMS.on(&[T::RAGGED])),
    rmsnorm_quant_ragged_bf16_24: norm(Bf16, 24, QUANT_RMS.on(&[T::RAGGED])),
    rmsnorm_quant_ragged_f16_32: norm(F16, 32, QUANT_RMS.on(&[T::RAGGED])),
    rmsnorm_quant_ragged_bf16_32: norm(Bf16, 32, QUANT_RMS.on(&[T::RAGGED])),
    layernorm_quant_two_pass_f16_32: norm(F16, 32, FP8_LAYER.on(&[T::TWO_PASS])),
    layernorm_quant_two_pass_bf16_32: norm(Bf16, 32, FP8_LAYER.on(&[T::TWO_PASS])),
    rmsnorm_quant_two_pass_f16_32: norm(F16, 32, QUANT_RMS.on(&[T::TWO_PASS])),
    rmsnorm_quant_two_pass_bf16_32: norm(Bf16, 32, QUANT_RMS.on(&[T::TWO_PASS])),

    layernorm_two_pass_f16_32: norm(F16, 32, LAYER.on(&[T::TWO_PASS])),
    layernorm_two_pass_bf16_32: norm(Bf16, 32, LAYER.on(&[T::TWO_PASS])),
    rmsnorm_two_pass_f16_32: norm(F16, 32, RMS.on(&[T::TWO_PASS])),
    rmsnorm_two_pass_bf16_32: norm(Bf16, 32, RMS.on(&[T::TWO_PASS])),

    norm_any_f16_8: norm(F16, 8, ANY),
    norm_any_f16_32: norm(F16, 32, ANY),
    norm_any_bf16_8: norm(Bf16, 8, ANY),
    norm_any_bf16_32: norm(Bf16, 32, ANY),
    norm_any_f32_8: norm(F32, 8, ANY),
    norm_any_f32_16: norm(F32, 16, ANY),
    norm_any_f32_32: norm(F32, 32, ANY),

    norm_ragged_f16_8: norm(F16, 8, RAGGED),
    norm_ragged_bf16_8: norm(Bf16, 8, RAGGED),
    norm_ragged_f32_8: norm(F32, 8, RAGGED),
    layernorm_ragged_f16_24: norm(F16, 24, LAYER.on(&[T::RAGGED])),
    layernorm_ragged_f16_32: norm(F16, 32, LAYER.on(&[T::RAGGED])),
    layernorm_ragged_bf16_24: norm(Bf16, 24, LAYER.on(&[T::RAGGED])),
    layernorm_ragged_bf16_32: norm(Bf16, 32, LAYER.on(&[T::RAGGED])),
    rmsnorm_ragged_f16_24: norm(F16, 24, RMS.on(&[T::RAGGED])),
    rmsnorm_ragged_f16_32: norm(F16, 32, RMS.on(&[T::RAGGED])),
    rmsnorm_ragged_bf16_24: norm(Bf16, 24, RMS.on(&[T::RAGGED])),
    rmsnorm_ragged_bf16_32: norm(Bf16, 32, RMS.on(&[T::RAGGED])),
    norm_ragged_f16_32: norm(F16, 32, RAGGED),
    norm_ragged_bf16_32: norm(Bf16, 32, RAGGED),
    norm_ragged_f32_32: norm(F32, 32, RAGGED),

    norm_two_pass_f16_32: norm(F16, 32, TWO_PASS),
    norm_two_pass_bf16_32: norm(Bf16, 32, TWO_PASS),
    norm_two_pass_f32_32: norm(F32, 32, TWO_PASS),

    norm_two_pass_ragged_f16_32: norm(F16, 32, TWO_PASS_RAGGED),
    norm_two_pass_ragged_bf16_32: norm(Bf16, 32, TWO_PASS_RAGGED),
    norm_two_pass_ragged_f32_32: norm(F32, 32, TWO_PASS_RAGGED),

    cast_f32_f32: cast(Vectors(F32, F32)),
    cast_f32_f16: cast(Vectors(F32, F16)),
    cast_f32_bf16: cast(Vectors(F32, Bf16)),
    cast_f32_fp8: cast(Vectors(F32, FP8)),
    cast_f16_f32: cast(Vectors(F16, F32)),
    cast_f16_f16: cast(Vectors(F16, F16)),
    cast_f16_bf16: cast(Vectors(F16, Bf16)),
    cast_f16_fp8: cast(Vectors(F16, FP8)),
    cast_bf16_f32: cast(Vectors(Bf16, F32)),
    cast_bf16_f16: cast(Vectors(Bf16, F16)),
    cast_bf16_bf16: cast(Vectors(Bf16, Bf16)),
    cast_bf16_fp8: cast(Vectors(Bf16, FP8)),
    cast_fp8_f32: cast(Vectors(FP8, F32)),
    cast_fp8_f16: cast(Vectors(FP8, F16)),
    cast_fp8_bf16: cast(Vectors(FP8, Bf16)),
    cast_any: cast(Any),
    reorder_any: reorder(),

    recode_pairs: quantize(F16, Recode, 4, R::Any),
    recode_ragged: quantize(S8, Recode, 4, R::Ragged),
    rescale: quantize(F32, Rescale, 1, R::Ragged),

    column_sums: column_sums(),

    welford_probe_fast: probe(true),
    welford_probe_exact: probe(false),

    [gpu] quantize "" [("f16" [F16]) ("bf16" [Bf16])] [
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
    [gpu] quantize "" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [
        ("quantize" "_4", Quantize, 4, R::Any) ("quantize_ragged" "", Quantize, 4, R::Ragged)
        ("act_mul" "_4", Gate, 4, R::Any) ("act_mul_ragged" "", Gate, 4, R::Ragged)
        ("act_mul_quantize" "_4", GateAndQuantize, 4, R::Any) ("act_mul_quantize_ragged" "", GateAndQuantize, 4, R::Ragged)
        ("dequantize" "_4", Dequantize, 4, R::Any) ("dequantize_ragged" "", Dequantize, 4, R::Ragged)
    ]

    [gpu] norm_backward "" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [
        ("layernorm_backward" "_16", 16, BACK_LAYER) ("rmsnorm_backward" "_16", 16, BACK_RMS)
    ]
    [gpu] norm_backward "" [("f16" [F16]) ("bf16" [Bf16])] [
        ("layernorm_backward" "_24", 24, BACK_LAYER) ("layernorm_backward" "_32", 32, BACK_LAYER)
        ("rmsnorm_backward" "_24", 24, BACK_RMS) ("rmsnorm_backward" "_32", 32, BACK_RMS)
        ("rmsnorm_backward_styled" "_16", 16, BACK_STYLED) ("rmsnorm_backward_styled" "_24", 24, BACK_STYLED)
        ("norm_backward_any" "_24", 24, ANY)
    ]
    [gpu] norm_backward "norm_" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [
        ("backward_any" "_16", 16, ANY) ("backward_ragged" "_16", 16, RAGGED)
        ("measures" "", 16, MEASURES)
    ]
    [gpu] norm_backward "norm_" [("f16" [F16]) ("bf16" [Bf16])] [("backward_ragged" "_32", 32, RAGGED.off(&[T::X_BIAS]))]
    [gpu] gate_backward "act_mul_backward" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [
        ("" "", false) ("" "_ragged", true)
    ]

    [gpu] rope "rope_" [("f16" [F16]) ("bf16" [Bf16])] [
        ("neox" "", NEOX, Reach::Plain) ("interleaved" "", INTERLEAVED, Reach::Plain)
        ("neox_normed" "", NEOX, Reach::Normed) ("interleaved_normed" "", INTERLEAVED, Reach::Normed)
    ]
    [gpu] rope "rope_" [("f16" [F16]) ("bf16" [Bf16]) ("f32" [F32])] [
        ("neox_any" "", NEOX, Reach::Aligned) ("interleaved_any" "", INTERLEAVED, Reach::Aligned)
        ("neox_ragged" "", NEOX, Reach::Ragged) ("interleaved_ragged" "", INTERLEAVED, Reach::Ragged)
    ]

    [gpu] gemm "gemm_" [
        ("f16" [I::F16, Folded]) ("bf16" [I::Bf16, Folded]) ("s8" [I::S8, Plain])
        ("e4m3" [I::E4M3, Folded]) ("e5m2" [I::E5M2, Folded])
    ] [
        ("default" "", S::Default, L::Rows, Usual)
        ("intrawave" "", S::Intrawave, L::Rows, Usual)
        ("interwave" "", S::Interwave, L::Rows, Usual)
        ("default" "_columns", S::Default, L::Columns, Usual)
        ("intrawave" "_columns", S::Intrawave, L::Columns, Usual)
        ("interwave" "_columns", S::Interwave, L::Columns, Usual)
        ("default" "_any", S::Default, L::Any, Usual)
        ("intrawave" "_any", S::Intrawave, L::Any, Usual)
        ("interwave" "_any", S::Interwave, L::Any, Usual)
    ]
    [gpu] gemm "gemm_" [("f16" [I::F16, Plain]) ("bf16" [I::Bf16, Plain]) ("e4m3" [I::E4M3, Plain]) ("e5m2" [I::E5M2, Plain])] [
        ("fast" "", S::Intrawave, L::Rows, Usual)
    ]
    [gpu] gemm "gemm_" [("f16" [I::F16, Plain]) ("bf16" [I::Bf16, Plain])] [
        ("fast" "_columns", S::Intrawave, L::Columns, Usual) ("fast" "_transposed", S::Intrawave, L::Transposed, Usual)
    ]
    [gpu] gemm "gemm_" [("f16" [I::F16, Folded]) ("bf16" [I::Bf16, Folded])] [
        ("default" "_transposed", S::Default, L::Transposed, Usual)
        ("intrawave" "_transposed", S::Intrawave, L::Transposed, Usual)
        ("interwave" "_transposed", S::Interwave, L::Transposed, Usual)
    ]
    [gpu] gemm "gemm_" [("s8" [I::S8, Blocks]) ("e4m3" [I::E4M3, Blocks]) ("e5m2" [I::E5M2, Blocks])] [
        ("blocks_default" "", S::Default, L::Rows, Usual)
        ("blocks_interwave" "", S::Interwave, L::Rows, Usual)
        ("blocks_default" "_any", S::Default, L::Any, Usual)
    ]
    [any(processor = "gfx942", processor = "gfx950")] gemm "gemm_" [
        ("f16" [I::F16, Folded]) ("bf16" [I::Bf16, Folded]) ("s8" [I::S8, Plain]) ("e4m3" [I::E4M3, Folded])
    ] [
        ("default" "_128x64", S::Default, L::Rows, Other)
        ("intrawave" "_256x256", S::Intrawave, L::Rows, Other)
    ]
    [processor = "sm_80"] gemm "gemm_" [("f16" [I::F16, Folded]) ("bf16" [I::Bf16, Folded]) ("s8" [I::S8, Plain])] [
        ("default" "_64x64", S::Default, L::Rows, Low) ("interwave" "_64x32", S::Interwave, L::Rows, Low)
    ]
    [processor = "sm_80"] gemm "gemm_" [("f16" [I::F16, Plain]) ("bf16" [I::Bf16, Plain])] [
        ("fast" "_128x64", S::Default, L::Rows, Usual) ("fast" "_32x32", S::Interwave, L::Rows, Usual)
        ("fast" "_64x64", S::Default, L::Rows, Low) ("fast" "_64x32", S::Interwave, L::Rows, Low)
    ]

    [processor = "sm_90"] ring "gemm_" [
        ("f16" [I::F16, Folded, L::Rows]) ("bf16" [I::Bf16, Folded, L::Rows]) ("s8" [I::S8, Plain, L::Rows]) ("e4m3" [I::E4M3, Folded, L::Rows])
        ("fast_f16" [I::F16, Plain, L::Rows]) ("fast_bf16" [I::Bf16, Plain, L::Rows]) ("fast_e4m3" [I::E4M3, Plain, L::Rows])
        ("blocks_e4m3" [I::E4M3, Blocks, L::Rows])
    ] [
        ("ring" "_16x64", BA, 1, 16, 4) ("ring" "_16x64_deep", BA, 1, 16, 8) ("ring" "_32x64", BA, 1, 32, 4)
        ("ring" "_64x64_swapped", BA, 1, 64, 4) ("ring" "_64x128_swapped", BA, 2, 64, 2)
        ("ring" "_64x16", AB, 1, 16, 4) ("ring" "_64x32", AB, 1, 32, 4) ("ring" "_64x64", AB, 1, 64, 4)
        ("ring" "_64x96", AB, 1, 96, 2) ("ring" "_64x128", AB, 1, 128, 2)
        ("ring" "_128x48", AB, 2, 48, 2) ("ring" "_128x64", AB, 2, 64, 2) ("ring" "_128x80", AB, 2, 80, 1)
        ("ring" "_128x96", AB, 2, 96, 1) ("ring" "_128x112", AB, 2, 112, 1) ("ring" "_128x128", AB, 2, 128, 1)
        ("ring" "_128x144", AB, 2, 144, 1) ("ring" "_128x160", AB, 2, 160, 1)
    ]
    [processor = "sm_90"] ring "gemm_" [
        ("f16" [I::F16, Folded, L::Rows]) ("bf16" [I::Bf16, Folded, L::Rows]) ("s8" [I::S8, Plain, L::Rows]) ("e4m3" [I::E4M3, Folded, L::Rows])
        ("fast_f16" [I::F16, Plain, L::Rows]) ("fast_bf16" [I::Bf16, Plain, L::Rows]) ("fast_e4m3" [I::E4M3, Plain, L::Rows])
    ] [
        ("ring" "_128x176", AB, 2, 176, 1) ("ring" "_128x192", AB, 2, 192, 1)
    ]
    [processor = "sm_90"] ring "gemm_" [
        ("s8" [I::S8, Plain, L::Rows]) ("fast_f16" [I::F16, Plain, L::Rows]) ("fast_bf16" [I::Bf16, Plain, L::Rows]) ("fast_e4m3" [I::E4M3, Plain, L::Rows])
    ] [
        ("ring" "_128x224", AB, 2, 224, 1) ("ring" "_128x256", AB, 2, 256, 1)
    ]
    [processor = "sm_90"] ring "gemm_" [
        ("f16_columns" [I::F16, Folded, L::Columns]) ("f16_transposed" [I::F16, Folded, L::Transposed])
        ("bf16_columns" [I::Bf16, Folded, L::Columns]) ("bf16_transposed" [I::Bf16, Folded, L::Transposed])
    ] [
        ("ring" "_64x64", AB, 1, 64, 4) ("ring" "_64x128", AB, 1, 128, 2)
        ("ring" "_128x128", AB, 2, 128, 1) ("ring" "_128x192", AB, 2, 192, 1)
    ]
    [processor = "sm_90"] ring "gemm_" [
        ("fast_f16_columns" [I::F16, Plain, L::Columns]) ("fast_f16_transposed" [I::F16, Plain, L::Transposed])
        ("fast_bf16_columns" [I::Bf16, Plain, L::Columns]) ("fast_bf16_transposed" [I::Bf16, Plain, L::Transposed])
    ] [
        ("ring" "_64x64", AB, 1, 64, 4) ("ring" "_128x128", AB, 2, 128, 1) ("ring" "_128x256", AB, 2, 256, 1)
    ]
}
