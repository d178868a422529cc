//! Casts on the host's processors.
//!
//! A block is loaded into f32 and then stored, so each type needs two loops and no pair needs its
//! own. The loops are the scalar conversions, with constant types so that they vectorise.

use std::ops::Range;
use std::slice;

use ferrotile_device::format::{Codec, Conversion};

use super::simd::{Isa, Kernel, Vector};
use super::span::pointer;
use super::threads::share;
use crate::DataType;
use crate::cast::{Problem, bytes};

/// Even, so that no two threads share a byte, and small enough to stay in the first-level cache.
const BLOCK: usize = 1024;

/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(crate) unsafe fn cast(problem: &Problem) {
    let isa = Isa::best();
    share(problem.len.div_ceil(BLOCK) as u64, BLOCK as u64, &|blocks| {
        // SAFETY: the caller's, and `share` gives out each block once.
        unsafe { isa.run(Blocks { problem, blocks }) }
    });
}

/// Running it requires what [`cast`] does, for these blocks.
struct Blocks<'a> {
    problem: &'a Problem,
    blocks: Range<u64>,
}

impl Kernel for Blocks<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let mut values = [0.0; BLOCK];
        for block in self.blocks {
            let start = block as usize * BLOCK;
            let part = self.problem.part(start, BLOCK.min(self.problem.len - start));
            // SAFETY: the block lies inside both tensors, which do not overlap.
            let (x, y) = unsafe {
                (
                    slice::from_raw_parts(pointer(part.x, 0), bytes(part.x, part.len)),
                    slice::from_raw_parts_mut(pointer(part.y, 0), bytes(part.y, part.len)),
                )
            };
            if part.conversion.passes_through_f32() {
                load(&part, x, &mut values[..part.len]);
                store(&part, &values[..part.len], y);
            } else {
                cast_wide(&part, x, y);
            }
        }
    }
}

/// Expands `$body` once for each listed type, with `$codec` a constant.
macro_rules! specialise {
    ($codec:ident = $dtype:expr, [$($common:ident)*], $body:expr, $otherwise:expr) => {
        match $dtype {
            $(DataType::$common => {
                let $codec = const { Codec::of(DataType::$common) };
                $body
            })*
            _ => $otherwise,
        }
    };
}

#[inline(always)]
fn load(part: &Problem, x: &[u8], values: &mut [f32]) {
    if let (DataType::F64, DataType::F32, None) =
        (part.x.dtype, part.y.dtype, part.conversion.noise)
    {
        let (from, to) = const { (Codec::of(DataType::F64), Codec::of(DataType::F32)) };
        return load_as(Conversion { from, to, noise: None, ..part.conversion }, part, x, values);
    }
    specialise!(
        from = part.x.dtype,
        [F32 F16 Bf16 F8E4M3 F8E5M2 F8E4M3Fnuz F8E5M2Fnuz F4E2M1 S8 U8],
        load_as(Conversion { from, ..part.conversion }, part, x, values),
        load_any(part, x, values)
    );
}

#[inline(never)]
fn load_any(part: &Problem, x: &[u8], values: &mut [f32]) {
    load_as(part.conversion, part, x, values);
}

#[inline(always)]
fn load_as(conversion: Conversion, part: &Problem, x: &[u8], values: &mut [f32]) {
    read(
        conversion.from,
        x,
        values,
        #[inline(always)]
        |code, at| conversion.load(code, index(part, at)),
    );
}

#[inline(always)]
fn store(part: &Problem, values: &[f32], y: &mut [u8]) {
    specialise!(
        to = part.y.dtype,
        [F64 F32 F16 Bf16 F8E4M3 F8E5M2 F8E4M3Fnuz F8E5M2Fnuz F4E2M1 S8 U8],
        match part.conversion.noise {
            None => store_as(Conversion { to, noise: None, ..part.conversion }, part, values, y),
            Some(_) => store_as(Conversion { to, ..part.conversion }, part, values, y),
        },
        store_any(part, values, y)
    );
}

#[inline(never)]
fn store_any(part: &Problem, values: &[f32], y: &mut [u8]) {
    store_as(part.conversion, part, values, y);
}

#[inline(always)]
fn store_as(conversion: Conversion, part: &Problem, values: &[f32], y: &mut [u8]) {
    write(
        conversion.to,
        values,
        y,
        #[inline(always)]
        |value, at| conversion.store(value, index(part, at)),
    );
}

/// Between f64 and s32, whose values f32 cannot carry.
#[inline(never)]
fn cast_wide(part: &Problem, x: &[u8], y: &mut [u8]) {
    let conversion = part.conversion;
    let codes = &mut [0; BLOCK][..part.len];
    read(conversion.from, x, codes, |code, at| conversion.apply(code, index(part, at)));
    write(conversion.to, codes, y, |code, _| code);
}

#[inline(always)]
fn index(part: &Problem, at: usize) -> u64 {
    part.first_index.wrapping_add(at as u64)
}

/// Fills `out` from each code in `x` and its position.
#[inline(always)]
fn read<T>(codec: Codec, x: &[u8], out: &mut [T], convert: impl Fn(u64, usize) -> T) {
    match codec.bits() {
        4 => {
            let last = out.len().saturating_sub(1);
            let (pairs, odd) = out.as_chunks_mut::<2>();
            for (at, (pair, &byte)) in pairs.iter_mut().zip(x).enumerate() {
                pair[0] = convert((byte & 0xF).into(), 2 * at);
                pair[1] = convert((byte >> 4).into(), 2 * at + 1);
            }
            if let ([out], [.., byte]) = (odd, x) {
                *out = convert((byte & 0xF).into(), last);
            }
        }
        8 => read_bytes::<1, T>(x, out, convert),
        16 => read_bytes::<2, T>(x, out, convert),
        32 => read_bytes::<4, T>(x, out, convert),
        _ => read_bytes::<8, T>(x, out, convert),
    }
}

#[inline(always)]
fn read_bytes<const SIZE: usize, T>(x: &[u8], out: &mut [T], convert: impl Fn(u64, usize) -> T) {
    for (at, (out, bytes)) in out.iter_mut().zip(x.as_chunks::<SIZE>().0).enumerate() {
        let mut code = [0; 8];
        code[..SIZE].copy_from_slice(bytes);
        *out = convert(u64::from_le_bytes(code), at);
    }
}

/// Fills `y` with a code for each of `values` and its position.
#[inline(always)]
fn write<T: Copy>(codec: Codec, values: &[T], y: &mut [u8], convert: impl Fn(T, usize) -> u64) {
    match codec.bits() {
        4 => {
            let (pairs, odd) = values.as_chunks::<2>();
            for (at, (byte, &[low, high])) in y.iter_mut().zip(pairs).enumerate() {
                *byte = (convert(low, 2 * at) | convert(high, 2 * at + 1) << 4) as u8;
            }
            if let (&[value], [.., byte]) = (odd, y) {
                *byte = *byte & 0xF0 | convert(value, values.len() - 1) as u8;
            }
        }
        8 => write_bytes::<1, T>(values, y, convert),
        16 => write_bytes::<2, T>(values, y, convert),
        32 => write_bytes::<4, T>(values, y, convert),
        _ => write_bytes::<8, T>(values, y, convert),
    }
}

#[inline(always)]
fn write_bytes<const SIZE: usize, T: Copy>(
    values: &[T],
    y: &mut [u8],
    convert: impl Fn(T, usize) -> u64,
) {
    for (at, (bytes, &value)) in y.as_chunks_mut::<SIZE>().0.iter_mut().zip(values).enumerate() {
        bytes.copy_from_slice(&convert(value, at).to_le_bytes()[..SIZE]);
    }
}
