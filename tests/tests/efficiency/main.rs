//! What the gfx942 kernels spend, from their code and the emulator's counts.

mod attention;
mod gemm;
mod hot_loop;
mod layer;
mod norm;
