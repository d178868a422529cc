//! Parts of `a` and `b`, widened to f32.

use bytemuck::cast;

use super::decode::{Decoder, OCTET, QUAD, with_decoder};
use crate::cpu::simd::{LANES, LINE, Vector};
use crate::cpu::span::{Columns, for_each_vector, pointer};
use crate::runtime::tensor::Operand;

/// Some rows of `a` or `b`, for part of K.
#[derive(Clone, Copy)]
pub(crate) struct Panel {
    /// From its first element on.
    pub(crate) matrix: Operand,
    /// In bytes: between rows, and along K.
    pub(crate) strides: [u64; 2],
    pub(crate) dims: [usize; 2],
}

/// How far along a row its bytes are asked for. A processor follows only so many rows by itself.
const AHEAD: usize = 512;

impl Panel {
    /// The part of it from `corner` on, of at most those `dims`.
    #[inline(always)]
    pub(crate) fn part(self, corner: [usize; 2], dims: [usize; 2]) -> Self {
        let bytes = corner[0] as u64 * self.strides[0] + corner[1] as u64 * self.strides[1];
        let dims = [0, 1].map(|axis| dims[axis].min(self.dims[axis] - corner[axis]));
        Self { matrix: self.matrix.advanced(bytes), dims, ..self }
    }

    /// The axis whose elements are closer in memory.
    #[inline(always)]
    pub(crate) fn inner_axis(self) -> usize {
        usize::from(self.strides[0] >= self.strides[1] || self.dims[0] == 1)
    }

    /// Widens it into `values`, as lines along the `inner` axis that are `pitch` apart.
    ///
    /// # Safety
    /// Its elements are readable.
    #[inline(always)]
    pub(crate) unsafe fn widen<V: Vector>(self, inner: usize, values: &mut [f32], pitch: usize) {
        let lines = Lines {
            first: pointer(self.matrix, 0),
            steps: [1 - inner, inner].map(|axis| self.strides[axis] as usize),
            dims: [1 - inner, inner].map(|axis| self.dims[axis]),
        };
        // SAFETY: the caller's.
        with_decoder!(self.matrix.dtype, |decoder| unsafe {
            lines.widen::<V, _>(decoder, values, pitch)
        })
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
    unsafe fn widen<V: Vector, D: Decoder>(self, decoder: D, values: &mut [f32], pitch: usize) {
        let Self { first, steps, dims } = self;
        // Where codes adjoin across the lines, whole squares are turned.
        let turned = if steps[0] == D::SIZE { dims.map(|dim| dim / OCTET * OCTET) } else { [0; 2] };
        for left in (0..turned[1]).step_by(OCTET) {
            for top in (0..turned[0]).step_by(OCTET) {
                let from = |at| first.wrapping_add(top * D::SIZE + (left + at) * steps[1]);
                if (top * D::SIZE).is_multiple_of(LINE) {
                    (0..OCTET).for_each(|at| V::prefetch(from(at).wrapping_add(AHEAD)));
                }
                // SAFETY: the caller's.
                let halves: [V; 2] =
                    unsafe { [decoder.load(from), decoder.load(|at| from(QUAD + at))] };
                let square = V::transpose(cast([halves[0].to_f32(), halves[1].to_f32()]));
                let to = &mut values[top * pitch + left..][..(OCTET - 1) * pitch + OCTET];
                for (line, words) in square.into_iter().enumerate() {
                    // SAFETY: the length was checked.
                    unsafe {
                        to.as_mut_ptr().add(line * pitch).cast::<[u32; OCTET]>().write(words)
                    };
                }
            }
        }
        let done = if turned[1] == dims[1] { turned[0] } else { 0 };
        for (index, line) in values.chunks_exact_mut(pitch).enumerate().take(dims[0]).skip(done) {
            for_each_vector(
                if index < turned[0] { turned[1] } else { 0 },
                dims[1],
                #[inline(always)]
                |Columns { start, count }| {
                    let from = first.wrapping_add(index * steps[0] + start * steps[1]);
                    // A strip takes only the start of a row of `b`, and later strips the rest.
                    V::prefetch(from.wrapping_add(2 * LINE));
                    // SAFETY: the caller's.
                    let vector: V = unsafe {
                        match count == LANES && steps[1] == D::SIZE {
                            true => decoder.load(|at| from.add(at * size_of::<D::Codes>())),
                            false => decoder.decode(D::gather(from, steps[1], count)),
                        }
                    };
                    line[start..][..count].copy_from_slice(&vector.to_f32()[..count]);
                },
            );
        }
    }
}
