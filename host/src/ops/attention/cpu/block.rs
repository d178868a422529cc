//! A small matrix of f32, and its products.

use std::ops::{Index, IndexMut, Range};

use crate::cpu::simd::{LANES, Square, Vector};

/// The most rows that are multiplied together.
const BAND: usize = 4;

/// Its rows are padded to whole vectors, and to a whole band of them.
pub(super) struct Block {
    vectors: Vec<[f32; LANES]>,
    width: usize,
}

impl Index<usize> for Block {
    type Output = [f32];

    #[inline(always)]
    fn index(&self, row: usize) -> &[f32] {
        &self.vectors[row * self.pitch()..].as_flattened()[..self.width]
    }
}

impl IndexMut<usize> for Block {
    #[inline(always)]
    fn index_mut(&mut self, row: usize) -> &mut [f32] {
        let first = row * self.pitch();
        &mut self.vectors[first..].as_flattened_mut()[..self.width]
    }
}

impl Block {
    pub(super) fn new(rows: usize, width: usize) -> Self {
        Self {
            vectors: vec![[0.0; LANES]; rows.next_multiple_of(BAND) * width.div_ceil(LANES)],
            width,
        }
    }

    /// The vectors in a row.
    #[inline(always)]
    fn pitch(&self) -> usize {
        self.width.div_ceil(LANES)
    }

    /// Becomes the transpose of `other`. Both sides are multiples of 8.
    #[inline(always)]
    pub(super) fn transpose<V: Vector>(&mut self, other: &Self) -> &Self {
        for top in (0..self.width).step_by(8) {
            for left in (0..other.width).step_by(8) {
                let mut square = Square::default();
                for (at, words) in square.iter_mut().enumerate() {
                    words.copy_from_slice(bytemuck::cast_slice(&other[top + at][left..left + 8]));
                }
                for (at, words) in V::transpose(square).iter().enumerate() {
                    self[left + at][top..top + 8].copy_from_slice(bytemuck::cast_slice(words));
                }
            }
        }
        self
    }

    /// Becomes the product of `a` and `b`. Each element is summed in order, whatever its row.
    #[inline(always)]
    pub(super) fn multiply<V: Vector>(&mut self, a: &Self, b: &Self) {
        let (pitch, band) = (self.pitch(), if V::IN_REGISTERS >= BAND { BAND } else { 2 });
        for top in (0..self.vectors.len() / pitch).step_by(band) {
            let rows: [_; BAND] = std::array::from_fn(|at| &a[top + at % band]);
            for across in 0..pitch {
                let mut sums = [V::splat(0.0); BAND];
                for (depth, line) in (0..a.width).zip(b.vectors.chunks_exact(pitch)) {
                    for at in 0..band {
                        sums[at] =
                            V::splat(rows[at][depth]).mul_add(V::from_f32(line[across]), sums[at]);
                    }
                }
                for (at, sum) in sums.iter().enumerate().take(band) {
                    self.vectors[(top + at) * pitch + across] = sum.to_f32();
                }
            }
        }
    }

    /// Makes one `row` as [`Self::multiply`] does from that row of `a`, but of the terms at these `depths` alone.
    #[inline(always)]
    pub(super) fn multiply_row<V: Vector>(
        &mut self,
        row: usize,
        a: &[f32],
        b: &Self,
        depths: Range<usize>,
    ) {
        let pitch = self.pitch();
        for across in 0..pitch {
            let mut sum = V::splat(0.0);
            for depth in depths.clone() {
                sum =
                    V::splat(a[depth]).mul_add(V::from_f32(b.vectors[depth * pitch + across]), sum);
            }
            self.vectors[row * pitch + across] = sum.to_f32();
        }
    }

    /// Multiplies each row by what it `keeps`, and adds the `terms`.
    #[inline(always)]
    pub(super) fn add(&mut self, keeps: &[f32], terms: &Self) {
        let pitch = self.pitch();
        for ((sums, terms), &keep) in
            self.vectors.chunks_mut(pitch).zip(terms.vectors.chunks(pitch)).zip(keeps)
        {
            for (sum, &term) in sums.as_flattened_mut().iter_mut().zip(terms.as_flattened()) {
                *sum = sum.mul_add(keep, term);
            }
        }
    }
}
