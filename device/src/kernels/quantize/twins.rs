//! Between OCP fp8 and FNUZ, where the same byte is worth half as much.

use core::hint::select_unpredictable as select;

use crate::format::{Codec, Format};

const SIGNS: u32 = 0x8080_8080;

/// One direction between the two forms of a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Twins(pub u32);

impl Twins {
    /// From the format `ocp`, or if not `to_fnuz`, to it.
    pub const fn new(ocp: Format, to_fnuz: bool) -> Self {
        Self((0x7f - ocp.max_code()) << 1 | to_fnuz as u32)
    }

    /// The twins of four `codes`. One that has none becomes NaN.
    #[inline(always)]
    pub fn of(self, codes: u32) -> u32 {
        let sizes = codes & !SIGNS;
        let too_large = (sizes + (self.0 >> 1) * 0x0101_0101) & SIGNS;
        // That is OCP's -0, and FNUZ's NaN.
        let bare_signs = codes & !(sizes + !SIGNS) & SIGNS;
        let changed = too_large | bare_signs;
        let below = changed - (changed >> 7);
        codes & !(changed | below) | select(self.0 & 1 != 0, too_large, below)
    }
}

/// The code of a scale times `factor`, or of NaN if its type lacks that.
#[inline(always)]
pub fn rescaled(codec: Codec, code: u32, factor: f32) -> u32 {
    let scale = codec.decode(code);
    let moved = codec.encode(scale * factor, false, None) as u32;
    let is_exact = codec.decode(moved) * (1.0 / factor) == scale;
    select(is_exact, moved, codec.encode(f32::NAN, false, None) as u32)
}
