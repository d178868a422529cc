//! What operations share on the host's processors: vectors, spans of a tensor, codes, products and threads.
//!
//! Operations run on the caller's stack, which may be small, so their large buffers go on the heap.

pub(crate) mod arithmetic;
pub(crate) mod codes;
pub(crate) mod product;
pub(crate) mod simd;
pub(crate) mod span;
pub(crate) mod threads;
