//! RDNA 3 and RDNA 4 in wave32. Their encodings and spellings are their own, but they decode to the
//! same forms as CDNA's, in which a wave's upper 32 lanes are never active.

mod decode;
mod dot;
mod opcodes;
mod ops;
mod print;
pub mod wmma;

pub use decode::decode;
pub use print::print;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Generation {
    Rdna3,
    Rdna4,
}
