//! The ring's instances: what they multiply, how they sum and their layout, and then their sides, teams, width
//! and depth.

use super::Summing::{Blocks, Folded, Plain};
use super::{Input as I, Instance, Layout as L};

// Whether the matrix instruction's rows come from `b`.
const BA: bool = true;
const AB: bool = false;

instances! {
    [gpu] "gemm_" [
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
    [gpu] "gemm_" [
        ("f16" [I::F16, Folded, L::Rows]) ("bf16" [I::Bf16, Folded, L::Rows]) ("s8" [I::S8, Plain, L::Rows]) ("e4m3" [I::E4M3, Folded, L::Rows])
        ("fast_f16" [I::F16, Plain, L::Rows]) ("fast_bf16" [I::Bf16, Plain, L::Rows]) ("fast_e4m3" [I::E4M3, Plain, L::Rows])
    ] [
        ("ring" "_128x176", AB, 2, 176, 1) ("ring" "_128x192", AB, 2, 192, 1)
    ]
    [gpu] "gemm_" [
        ("s8" [I::S8, Plain, L::Rows]) ("fast_f16" [I::F16, Plain, L::Rows]) ("fast_bf16" [I::Bf16, Plain, L::Rows]) ("fast_e4m3" [I::E4M3, Plain, L::Rows])
    ] [
        ("ring" "_128x224", AB, 2, 224, 1) ("ring" "_128x256", AB, 2, 256, 1)
    ]
    [gpu] "gemm_" [
        ("f16_columns" [I::F16, Folded, L::Columns]) ("f16_transposed" [I::F16, Folded, L::Transposed])
        ("bf16_columns" [I::Bf16, Folded, L::Columns]) ("bf16_transposed" [I::Bf16, Folded, L::Transposed])
    ] [
        ("ring" "_64x64", AB, 1, 64, 4) ("ring" "_64x128", AB, 1, 128, 2)
        ("ring" "_128x128", AB, 2, 128, 1) ("ring" "_128x192", AB, 2, 192, 1)
    ]
    [gpu] "gemm_" [
        ("fast_f16_columns" [I::F16, Plain, L::Columns]) ("fast_f16_transposed" [I::F16, Plain, L::Transposed])
        ("fast_bf16_columns" [I::Bf16, Plain, L::Columns]) ("fast_bf16_transposed" [I::Bf16, Plain, L::Transposed])
    ] [
        ("ring" "_64x64", AB, 1, 64, 4) ("ring" "_128x128", AB, 2, 128, 1) ("ring" "_128x256", AB, 2, 256, 1)
    ]
}
