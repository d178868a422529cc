//! The built-in kernels, in a folder for each [family](crate::family).

families! {
    cast "cast",
    gemm "gemm",
    norm "norm",
    quantize "quantize",
    rope "rope",
}
