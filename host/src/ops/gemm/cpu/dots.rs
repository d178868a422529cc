//! Dot products of a few rows of `a` with rows of `b`, which are read once, where they lie.
//!
//! A tile is 8 elements of `c`. Each has 8 lanes, one for each of a panel's runs, so that only the
//! runs' sums are transposed.

use bytemuck::{Zeroable, cast};

use crate::cpu::product::decode::{Decoder, OCTET, QUAD};
use crate::cpu::product::panel::Panel;
use crate::cpu::product::sums::{DEPTH, STRIP};
use crate::cpu::simd::{LINE, Vector};
use crate::cpu::span::pointer;

/// With more rows of `a`, it pays to widen and transpose `b`.
pub(super) const FEW_ROWS: usize = 8;

/// The rows of `b` that are read together.
pub(super) const BAND: usize = OCTET;

/// The rows of `a` in a tile.
#[inline(always)]
pub(super) fn height(rows: usize) -> usize {
    rows.next_power_of_two().min(QUAD)
}

/// Rows of `a` that end in zeros up to a whole octet. Any past the block's only fill a tile, and
/// their sums are never read.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub(super) octets: &'a [[f32; OCTET]],
    pub(super) pitch: usize,
    pub(super) count: usize,
}

/// Adds the products of `a` with a band of `b` to a strip's `totals`, which start at the band's
/// first column. `scale` takes a row of `a` and a panel.
///
/// # Safety
/// `b` is readable, its codes adjoin along K, and it is no longer than `a`.
#[inline(always)]
pub(super) unsafe fn add<V: Vector, D: Decoder, const HEIGHT: usize>(
    a: Rows<'_>,
    (b, decoder): (Panel, D),
    scale: Option<impl Fn(usize, usize) -> f64>,
    totals: &mut [f64],
) {
    let [columns, length] = b.dims;
    let bytes = DEPTH / OCTET * size_of::<D::Codes>();
    let mut starts = [std::ptr::null(); BAND];
    for (column, start) in starts.iter_mut().enumerate() {
        *start = pointer(b.matrix, column.min(columns - 1) as u64 * b.strides[0]).cast_const();
    }
    let mut padded;
    for panel in 0..length.div_ceil(DEPTH) {
        let (depth, mut offset) = (DEPTH.min(length - panel * DEPTH), panel * bytes);
        if !depth.is_multiple_of(OCTET) {
            padded = [[D::Codes::zeroed(); DEPTH / OCTET]; BAND];
            for (start, copy) in starts.iter_mut().zip(&mut padded) {
                let to = copy.as_mut_ptr().cast();
                // SAFETY: the caller's, and a panel fits. It is the last.
                unsafe { start.add(offset).copy_to(to, (depth * bytes).div_ceil(DEPTH)) };
                *start = to;
            }
            offset = 0;
        }
        let steps = depth.div_ceil(OCTET);
        for top in (0..a.count).step_by(HEIGHT) {
            let octets = (&a.octets[top * a.pitch + panel * (DEPTH / OCTET)..], a.pitch);
            let mut scales = [1.0; HEIGHT];
            if let Some(scale) = &scale {
                (top..).zip(&mut scales).for_each(|(row, to)| *to = scale(row, panel));
            }
            let tiles = totals[top * STRIP..][..HEIGHT * BAND].as_chunks_mut::<OCTET>().0;
            for (starts, totals) in starts.chunks_exact(BAND / HEIGHT).zip(tiles) {
                // With fewer rows the loads alone keep the memory busy, and this slows them.
                if HEIGHT == QUAD && top == 0 {
                    let next_band = offset + BAND * b.strides[0] as usize;
                    for start in starts {
                        for line in (0..bytes).step_by(LINE) {
                            V::prefetch(start.wrapping_add(next_band + line));
                        }
                    }
                }
                // SAFETY: the caller's, or it is the padded copy.
                let sums =
                    unsafe { tile::<V, D, HEIGHT>(octets, (starts, offset), decoder, steps) };
                for (at, total) in totals.iter_mut().enumerate() {
                    *total += f64::from(sums[at]) * scales[at % HEIGHT];
                }
            }
        }
    }
}

/// A panel's sums, column by column. The compiler decodes an octet once, however many lanes name it.
///
/// # Safety
/// So many octets are readable from `offset` in each row of `b`.
#[inline(always)]
unsafe fn tile<V: Vector, D: Decoder, const HEIGHT: usize>(
    (a, pitch): (&[[f32; OCTET]], usize),
    (b, offset): (&[*const u8], usize),
    decoder: D,
    steps: usize,
) -> [f32; OCTET] {
    assert!(a.len() >= (HEIGHT - 1) * pitch + steps);
    let mut runs = [V::splat(0.0); 2];
    for step in 0..steps {
        let along = offset + step * size_of::<D::Codes>();
        for (half, runs) in runs.iter_mut().enumerate() {
            let mut factors = [[0.0; OCTET]; QUAD];
            for (at, factors) in (half * QUAD..).zip(&mut factors) {
                // SAFETY: the length was checked.
                *factors = unsafe { *a.get_unchecked(at % HEIGHT * pitch + step) };
            }
            // SAFETY: the caller's.
            let weights: V =
                unsafe { decoder.load(|at| b[(half * QUAD + at) / HEIGHT].add(along)) };
            *runs = weights.mul_add(V::from_f32(cast(factors)), *runs);
        }
    }
    // The compiler drops the repeated lanes. Given plain floats, it would add them in pairs.
    let mut sums = V::splat(0.0);
    for run in V::transpose(cast([runs[0].to_f32(), runs[1].to_f32()])) {
        sums = sums + V::from_f32(cast([run; QUAD]));
    }
    sums.to_f32().as_chunks().0[0]
}
