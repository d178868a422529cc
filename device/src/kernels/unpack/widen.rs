//! Writes packed weights as floats. It learns their format at run time.

use super::Sweep;
use crate::abi::views::Table;
use crate::abi::{Address, Threads};
use crate::format::DataType::{self, Bf16, F16, F32};
use crate::format::{Codec, Format};
use crate::packing::{Coding, STEP, STRIP, WeightFormat};
#[cfg(not(gpu))]
use crate::{family::Compiled, family::Signature, target::Target};
#[cfg(gpu)]
use {
    super::OCTET,
    crate::tile::expert::{Of, Thread, take_digit},
    crate::tile::{Float, kernel, vector},
    core::simd::u32x4,
};

arguments! {
    /// The layout of a packed matrix.
    pub struct Matrix {
        /// Its `WeightFormat`.
        format: u32,
        /// The logarithm of its span.
        span_bits: u32,
        /// Its strips and its steps.
        units: [u32; 2],
    }
}

impl Matrix {
    /// The values of the octet at `[row, column]`. `read` gives the word at an aligned byte of the matrix.
    #[inline(always)]
    pub fn octet(self, place: [u32; 2], read: impl Fn(usize) -> u32) -> [f32; 8] {
        use WeightFormat::*;
        // Each call has a constant, and so has no branch.
        match self.format {
            format if format == Int4 as u32 => self.octet_of(Int4, place, read),
            format if format == Mxfp4 as u32 => self.octet_of(Mxfp4, place, read),
            format if format == Nvfp4 as u32 => self.octet_of(Nvfp4, place, read),
            format if format == Fp8 as u32 => self.octet_of(Fp8, place, read),
            _ => self.octet_of(Mxfp8, place, read),
        }
    }

    #[inline(always)]
    fn octet_of(self, format: WeightFormat, [row, column]: [u32; 2], read: impl Fn(usize) -> u32) -> [f32; 8] {
        let coding = Coding { format, span: 1 << (self.span_bits % 8) };
        let unit = coding.unit_start(self.units, [row / STRIP, column / STEP]);
        let word = move |byte: u64| read(byte as usize & !3);
        let factor = f32::from_bits(word(coding.factors_start(self.units) + u64::from(4 * row)));
        let at = coding.scale_byte(row % STRIP, column % STEP);
        let found = word(unit + u64::from(at)) >> (at % 4 * 8);
        let scale = match format {
            WeightFormat::Int4 => f32::from_bits(found & !0xff),
            WeightFormat::Fp8 => f32::from_bits(found),
            WeightFormat::Nvfp4 => Format::E4M3.decode(found as u8),
            WeightFormat::Mxfp4 | WeightFormat::Mxfp8 => const { Codec::of(DataType::E8M0) }.decode(found & 0xff),
        };
        // The pairs lie at the same place in four words, 16 bytes apart.
        let (bit, mut codes) = (coding.code_bit(row % STRIP, column % STEP), [0; 8]);
        for pair in 0..4 {
            let both = word(unit + u64::from(bit / 8) + 16 * pair as u64) >> (bit % 32);
            (codes[2 * pair], codes[2 * pair + 1]) = (both, both >> 16);
        }
        let mut values = [0.0; 8];
        for at in 0..8 {
            let worth = match format {
                WeightFormat::Int4 => ((codes[at] & 0xf) as i32 - (found & 0xff) as i32) as f32,
                WeightFormat::Mxfp4 | WeightFormat::Nvfp4 => Format::E2M1.decode(codes[at] as u8),
                WeightFormat::Fp8 | WeightFormat::Mxfp8 => Format::E4M3.decode(codes[at] as u8),
            };
            values[at] = worth * scale * factor;
        }
        values
    }
}

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// The matrices. Without them it writes NaN.
        weights: Address,
        /// The bytes of each.
        matrix_bytes: u64,
        /// Their layout.
        matrix: Matrix,
        /// The first row to take from each, and how many.
        slab: [u32; 2],
        /// The column of `out` for each column of codes. It may be empty.
        order: Table<i32>,
        /// The floats.
        out: Address,
        /// Their bytes from matrix to matrix, and from row to row.
        strides: [u64; 2],
        /// 1 if each of their rows starts at a multiple of 16 bytes.
        is_aligned: u32,
        /// Those rows, over all the matrices.
        sweep: Sweep,
    }
}

/// One compiled form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The type that it writes.
    pub dtype: DataType,
}

impl Instance {
    const fn new(dtype: DataType) -> Self {
        Self { dtype }
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, _: Target) -> Option<Signature> {
        Signature::of::<Args, Threads>(super::WORKGROUP, 0)
    }
}

instances! {
    unpack_widen_f16: (F16),
    unpack_widen_bf16: (Bf16),
    unpack_widen_f32: (F32),
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Threads, type T = Of<{ I.dtype }>)]
fn widen<T: Float>(thread: &mut Thread, args: Args) {
    let Args { weights, matrix_bytes, matrix, slab: [top, rows], order, out, strides, is_aligned, sweep } = args;
    let Some([mut index, first]) = sweep.place(thread) else { return };
    let row = take_digit(&mut index, rows.max(1));
    let mut values = [f32::NAN; 8];
    if !weights.is_null() {
        let start = weights.wrapping_add((u64::from(index) * matrix_bytes) as usize);
        // SAFETY: the host gives only rows that the matrices have.
        values = matrix.octet([top + row, first], move |byte| unsafe { start.add(byte).cast::<u32>().read() });
    }
    let [low, high] = vector::pack(values, T::DTYPE, true);
    let to = out.wrapping_add((u64::from(index) * strides[0] + u64::from(row) * strides[1]) as usize);
    // SAFETY: each store is aligned, and inside the row.
    unsafe {
        if order.is_empty() && is_aligned != 0 && first + OCTET <= sweep.width {
            let to = to.add((first * T::BYTES) as usize).cast::<u32x4>();
            to.write(low);
            if T::BYTES == 4 {
                to.add(1).write(high);
            }
            return;
        }
        let columns = sweep.columns(order, first);
        unrolled!(at below 8 => if (first + at as u32).max(columns[at]) < sweep.width {
            match T::BYTES {
                4 => to.cast::<f32>().add(columns[at] as usize).write(values[at]),
                _ => to.cast::<u16>().add(columns[at] as usize).write((low[at / 2] >> (at % 2 * 16)) as u16),
            }
        });
    }
}
