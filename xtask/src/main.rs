//! Builds and checks the kernels.

fn main() {}
