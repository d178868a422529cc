//! Casts on the host's processors.
//!
//! A block is loaded into f32 and then stored, so each type needs two loops and no pair needs its
//! own. The loops are the scalar conversions, with constant types so that they vectorise.

use std::ops::Range;
use std::slice;

use ferrotile_device::format::{Codec, Conversion};

use crate::DataType;
use crate::cpu::simd::{Isa, Kernel, Vector};
use crate::cpu::span::pointer;
use crate::cpu::threads::share;
use crate::ops::cast::{Packed, bytes};

/// Even, so that no two threads share a byte, and small enough to stay in the first-level cache.
pub(super) const BLOCK: usize = 1024;

/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(crate) unsafe fn cast(problem: &Packed) {
    let isa = Isa::best();
    share(problem.len.div_ceil(BLOCK) as u64, BLOCK as u64, &|blocks| {
        // SAFETY: the caller's, and `share` gives out each block once.
        unsafe { Blocks { problem, blocks, index_step: 1 }.run_with(isa) }
    });
}

/// Casts at most [`BLOCK`] elements on this thread, whose indices are `index_step` apart.
///
/// # Safety
/// As for [`cast`], and the processor has `isa`.
pub(super) unsafe fn cast_block(isa: Isa, problem: &Packed, index_step: u64) {
    // SAFETY: the caller's.
    unsafe { Blocks { problem, blocks: 0..1, index_step }.run_with(isa) }
}

/// Running it requires what [`cast`] does, for these blocks.
struct Blocks<'a> {
    problem: &'a Packed,
    blocks: Range<u64>,
    index_step: u64,
}

impl Blocks<'_> {
    /// Out of line, so that the conversions are compiled once for all callers.
    #[inline(never)]
    unsafe fn run_with(self, isa: Isa) {
        // SAFETY: the caller's.
        unsafe { isa.run(self) }
    }
}

/// What to do to the elements of one block.
struct Run {
    from: DataType,
    to: DataType,
    conversion: Conversion,
    first_index: u64,
    index_step: u64,
}

impl Kernel for Blocks<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let mut values = [0.0; BLOCK];
        for block in self.blocks {
            let start = block as usize * BLOCK;
            let part = self.problem.part(start, BLOCK.min(self.problem.len - start));
            let Packed { x, y, len, first_index, conversion } = part;
            let run = Run {
                from: x.dtype,
                to: y.dtype,
                conversion,
                first_index,
                index_step: self.index_step,
            };
            // SAFETY: the block lies inside x, and the slice is gone before y's is made, since they
            // may be the same bytes.
            let x = || unsafe { slice::from_raw_parts(pointer(x, 0), bytes(x, len)) };
            // SAFETY: the block lies inside y.
            let y = || unsafe { slice::from_raw_parts_mut(pointer(y, 0), bytes(y, len)) };
            if conversion.passes_through_f32() {
                load(&run, x(), &mut values[..len]);
                store(&run, &values[..len], y());
            } else {
                store_wide(&run, &load_wide(&run, x(), len), y());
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
fn load(part: &Run, x: &[u8], values: &mut [f32]) {
    if let (DataType::F64, DataType::F32, None) = (part.from, part.to, part.conversion.noise) {
        let (from, to) = const { (Codec::of(DataType::F64), Codec::of(DataType::F32)) };
        return load_as(Conversion { from, to, noise: None, ..part.conversion }, part, x, values);
    }
    specialise!(
        from = part.from,
        [F32 F16 Bf16 F8E4M3 F8E5M2 F8E4M3Fnuz F8E5M2Fnuz F4E2M1 S8 U8],
        load_as(Conversion { from, ..part.conversion }, part, x, values),
        load_any(part, x, values)
    );
}

#[inline(never)]
fn load_any(part: &Run, x: &[u8], values: &mut [f32]) {
    load_as(part.conversion, part, x, values);
}

#[inline(always)]
fn load_as(conversion: Conversion, part: &Run, x: &[u8], values: &mut [f32]) {
    read(
        conversion.from,
        x,
        values,
        #[inline(always)]
        |code, at| conversion.load(code, index(part, at)),
    );
}

#[inline(always)]
fn store(part: &Run, values: &[f32], y: &mut [u8]) {
    specialise!(
        to = part.to,
        [F64 F32 F16 Bf16 F8E4M3 F8E5M2 F8E4M3Fnuz F8E5M2Fnuz F4E2M1 S8 U8],
        match part.conversion.noise {
            None => store_as(Conversion { to, noise: None, ..part.conversion }, part, values, y),
            Some(_) => store_as(Conversion { to, ..part.conversion }, part, values, y),
        },
        store_any(part, values, y)
    );
}

#[inline(never)]
fn store_any(part: &Run, values: &[f32], y: &mut [u8]) {
    store_as(part.conversion, part, values, y);
}

#[inline(always)]
fn store_as(conversion: Conversion, part: &Run, values: &[f32], y: &mut [u8]) {
    write(
        conversion.to,
        values,
        y,
        #[inline(always)]
        |value, at| conversion.store(value, index(part, at)),
    );
}

/// The results' codes, between f64 and s32, whose values f32 cannot carry.
#[inline(never)]
fn load_wide(part: &Run, x: &[u8], len: usize) -> Vec<u64> {
    let (conversion, mut codes) = (part.conversion, vec![0; len]);
    read(conversion.from, x, &mut codes, |code, at| conversion.apply(code, index(part, at)));
    codes
}

#[inline(never)]
fn store_wide(part: &Run, codes: &[u64], y: &mut [u8]) {
    write(part.conversion.to, codes, y, |code, _| code);
}

#[inline(always)]
fn index(part: &Run, at: usize) -> u64 {
    part.first_index.wrapping_add((at as u64).wrapping_mul(part.index_step))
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
