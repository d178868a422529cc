//! The pipeline's instances: what they multiply and how they sum, and then the schedule, the layout and the tile.

use super::Size::{Low, Other, Usual};
use super::Summing::{Blocks, Folded, Mending, Plain, Short};
use super::{GemmPipelineScheduler as S, Input as I, Instance, Layout as L};

instances! {
    [gpu] "gemm_" [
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
    [gpu] "gemm_" [("e4m3" [I::E4M3, Plain]) ("e5m2" [I::E5M2, Plain])] [("fast" "", S::Intrawave, L::Rows, Usual)]
    [not(any(processor = "gfx11-generic", processor = "gfx12-generic"))] "gemm_" [("f16" [I::F16, Plain]) ("bf16" [I::Bf16, Plain])] [
        ("fast" "", S::Intrawave, L::Rows, Usual)
        ("fast" "_columns", S::Intrawave, L::Columns, Usual) ("fast" "_transposed", S::Intrawave, L::Transposed, Usual)
    ]
    [any(processor = "gfx11-generic", processor = "gfx12-generic")] "gemm_" [("f16" [I::F16, Short]) ("bf16" [I::Bf16, Short])] [
        ("short" "_columns", S::Intrawave, L::Columns, Usual) ("short" "_transposed", S::Intrawave, L::Transposed, Usual)
    ]
    [any(processor = "gfx11-generic", processor = "gfx12-generic", processor = "sm_80")] "gemm_" [
        ("f16" [I::F16, Short]) ("bf16" [I::Bf16, Short])
    ] [
        ("short" "", S::Intrawave, L::Rows, Usual) ("short" "_large", S::Intrawave, L::Rows, Other)
    ]
    [gpu] "gemm_" [("f16" [I::F16, Folded]) ("bf16" [I::Bf16, Folded])] [
        ("default" "_transposed", S::Default, L::Transposed, Usual)
        ("intrawave" "_transposed", S::Intrawave, L::Transposed, Usual)
        ("interwave" "_transposed", S::Interwave, L::Transposed, Usual)
    ]
    [gpu] "gemm_" [("s8" [I::S8, Blocks]) ("e4m3" [I::E4M3, Blocks]) ("e5m2" [I::E5M2, Blocks])] [
        ("blocks_default" "", S::Default, L::Rows, Usual)
        ("blocks_interwave" "", S::Interwave, L::Rows, Usual)
        ("blocks_default" "_any", S::Default, L::Any, Usual)
    ]
    [any(processor = "gfx90a", processor = "gfx942", processor = "gfx950")] "gemm_" [("f16" [I::F16, Folded]) ("bf16" [I::Bf16, Folded])] [
        ("intrawave" "_256x256", S::Intrawave, L::Rows, Other)
    ]
    [any(processor = "gfx942", processor = "gfx950")] "gemm_" [("s8" [I::S8, Plain]) ("e4m3" [I::E4M3, Folded])] [
        ("intrawave" "_256x256", S::Intrawave, L::Rows, Other)
    ]
    [any(processor = "gfx942", processor = "gfx950")] "gemm_" [
        ("f16" [I::F16, Folded]) ("bf16" [I::Bf16, Folded]) ("s8" [I::S8, Plain]) ("e4m3" [I::E4M3, Folded])
    ] [
        ("default" "_128x64", S::Default, L::Rows, Other)
    ]
    [processor = "gfx90a"] "gemm_" [("f16" [I::F16, Mending])] [
        ("mend" "", S::Interwave, L::Rows, Usual) ("mend" "_columns", S::Interwave, L::Columns, Usual)
        ("mend" "_transposed", S::Interwave, L::Transposed, Usual) ("mend" "_any", S::Interwave, L::Any, Usual)
    ]
    [processor = "sm_80"] "gemm_" [("short_f16" [I::F16, Short]) ("short_bf16" [I::Bf16, Short]) ("s8" [I::S8, Plain])] [
        ("default" "_64x64", S::Default, L::Rows, Low) ("interwave" "_64x32", S::Interwave, L::Rows, Low)
    ]
    [processor = "sm_80"] "gemm_" [("short_f16" [I::F16, Short]) ("short_bf16" [I::Bf16, Short])] [
        ("default" "", S::Default, L::Rows, Usual) ("interwave" "", S::Interwave, L::Rows, Usual)
        ("interwave" "_16x32", S::Interwave, L::Rows, Other)
    ]
}
