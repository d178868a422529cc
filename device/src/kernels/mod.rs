//! The built-in kernels, in a folder for each [family](crate::family).

families! {
    attention "attention",
    cast "cast",
    experts "experts",
    gemm "gemm",
    norm "norm",
    packed "packed",
    quantize "quantize",
    rope "rope",
    tokens "tokens",
    unpack "unpack",
}
