//! Parts of `a` and `b`, widened to f32.

use ferrotile_device::format::Codec;

use crate::DataType;
use crate::cpu::simd::{LINE, Square, Vector};
use crate::cpu::span::pointer;
use crate::runtime::tensor::Operand;

/// Some rows of `a` or `b`, for part of K.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    /// From its first element on.
    pub(super) matrix: Operand,
    /// In bytes: between rows, and along K.
    pub(super) strides: [u64; 2],
    pub(super) dims: [usize; 2],
}

/// The rows and the words of a [`Square`].
const SIDE: usize = 8;

/// How far along a row its bytes are asked for. A processor follows only so many rows by itself.
const AHEAD: usize = 512;

impl Panel {
    /// The axis whose elements are closer in memory.
    #[inline(always)]
    pub(super) fn inner_axis(self) -> usize {
        usize::from(self.strides[0] >= self.strides[1] || self.dims[0] == 1)
    }

    /// Widens it into `values`, as lines along the `inner` axis that are `pitch` apart.
    ///
    /// # Safety
    /// Its elements are readable.
    #[inline(always)]
    pub(super) unsafe fn widen<V: Vector>(self, inner: usize, values: &mut [f32], pitch: usize) {
        let lines = Lines {
            first: pointer(self.matrix, 0),
            steps: [1 - inner, inner].map(|axis| self.strides[axis] as usize),
            dims: [1 - inner, inner].map(|axis| self.dims[axis]),
        };
        // SAFETY: the caller's. Constant codecs let the loops vectorise.
        unsafe {
            match self.matrix.dtype {
                DataType::F16 => {
                    lines.widen::<V, u16>(const { Codec::of(DataType::F16) }, values, pitch)
                }
                DataType::Bf16 => {
                    lines.widen::<V, u16>(const { Codec::of(DataType::Bf16) }, values, pitch)
                }
                DataType::S8 => {
                    lines.widen::<V, u8>(const { Codec::of(DataType::S8) }, values, pitch)
                }
                fp8 => lines.widen::<V, u8>(Codec::of(fp8).known_fp8(), values, pitch),
            }
        }
    }
}

/// Codes, whose first axis counts the lines that they become. Steps are in bytes.
#[derive(Clone, Copy)]
struct Lines {
    first: *const u8,
    steps: [usize; 2],
    dims: [usize; 2],
}

impl Lines {
    /// # Safety
    /// The codes are readable.
    #[inline(always)]
    unsafe fn widen<V: Vector, T: Into<u32>>(self, codec: Codec, values: &mut [f32], pitch: usize) {
        let (Self { first, steps, dims }, size) = (self, size_of::<T>());
        // Where codes adjoin across the lines, whole squares of words are turned.
        let deep = 4 * SIDE / size;
        let turned =
            if steps[0] == size { [dims[0] / deep * deep, dims[1] / SIDE * SIDE] } else { [0; 2] };
        for left in (0..turned[1]).step_by(SIDE) {
            for top in (0..turned[0]).step_by(deep) {
                let mut square = Square::default();
                for (at, words) in square.iter_mut().enumerate() {
                    let from = first.wrapping_add(top * size + (left + at) * steps[1]);
                    if (top * size).is_multiple_of(LINE) {
                        V::prefetch(from.wrapping_add(AHEAD));
                    }
                    // SAFETY: the caller's.
                    *words = unsafe { from.cast::<[u32; SIDE]>().read_unaligned() };
                }
                let (square, to) = (V::transpose(square), &mut values[top * pitch + left..]);
                assert!(to.len() >= (deep - 1) * pitch + SIDE);
                for line in 0..deep {
                    let (words, bits) = (square[line * size / 4], 8 * size as u32);
                    let shift = line as u32 * bits % 32;
                    for (at, word) in words.into_iter().enumerate() {
                        let code = u32::from_le(word) >> shift & ((1 << bits) - 1);
                        // SAFETY: the length was checked.
                        unsafe { *to.get_unchecked_mut(line * pitch + at) = codec.decode(code) };
                    }
                }
            }
        }
        let done = if turned[1] == dims[1] { turned[0] } else { 0 };
        for (index, line) in values.chunks_exact_mut(pitch).enumerate().take(dims[0]).skip(done) {
            let left = if index < turned[0] { turned[1] } else { 0 };
            let from = first.wrapping_add(index * steps[0] + left * steps[1]);
            // SAFETY: the caller's.
            unsafe { widen::<T>(codec, from, steps[1], &mut line[left..dims[1]]) };
        }
    }
}

/// # Safety
/// As many codes as `line` has values are readable, `step` bytes apart.
#[inline(always)]
unsafe fn widen<T: Into<u32>>(codec: Codec, from: *const u8, step: usize, line: &mut [f32]) {
    if step != size_of::<T>() {
        for (index, value) in line.iter_mut().enumerate() {
            // SAFETY: the caller's.
            *value = codec.decode(unsafe { from.add(index * step).cast::<T>().read() }.into());
        }
        return;
    }
    for (index, value) in line.iter_mut().enumerate() {
        // SAFETY: the caller's.
        *value = codec.decode(unsafe { from.cast::<T>().add(index).read() }.into());
    }
}
