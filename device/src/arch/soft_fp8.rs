//! OCP fp8 in software, for targets that have no instruction for it.

use core::intrinsics::simd::simd_mul;
use core::mem::transmute;

use super::{F16s, pack_low_bytes, pick_bytes};
use crate::format::Format;

/// Four codes as two pairs of f16, exactly. Only e5m2's subnormals stay subnormal.
#[inline(always)]
pub fn widened(codes: u32, e5m2: bool) -> [u32; 2] {
    unrolled!(pair in 2 => {
        let first = 2 * pair as u32;
        let high_bytes = pick_bytes(codes, 0, [4, first, 4, first + 1]);
        let magnitudes = (high_bytes & 0x7f00_7f00) >> 1;
        // Only NaN's magnitude carries into the top bit of the exponent.
        let bits = high_bytes & 0x8000_8000 | magnitudes | (magnitudes + 0x0080_0080) & 0x4000_4000;
        // SAFETY: any word is two f16. The factor makes up for the difference between the biases.
        let e4m3 = unsafe {
            transmute::<F16s<2>, u32>(simd_mul(transmute::<u32, F16s<2>>(bits), F16s([256.0; 2])))
        };
        if e5m2 { high_bytes } else { e4m3 }
    })
}

/// Four values rounded to the nearest even code. Each is NaN, or rounds to a finite one.
#[inline(always)]
pub fn pack(values: [f32; 4], e5m2: bool) -> u32 {
    let format = if e5m2 { Format::E5M2 } else { Format::E4M3 };
    pack_low_bytes(unrolled!(at in 4 => {
        if values[at].is_nan() { 0x7f } else { format.encode_in_range(values[at]).into() }
    }))
}

/// The values of four codes.
#[inline(always)]
pub fn unpack(codes: u32, e5m2: bool) -> [f32; 4] {
    let pairs = widened(codes, e5m2);
    unrolled!(at in 4 => f16::from_bits((pairs[at / 2] >> (at % 2 * 16)) as u16) as f32)
}
