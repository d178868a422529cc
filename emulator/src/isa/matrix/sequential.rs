//! How CDNA2 rounds inside a floating-point MFMA, as the authors of MMA-Sim measured it: it adds
//! one band's products at a time, with ordinary f32 operations.

use super::{Factor, MatrixOp, RUN, run_at};
use crate::isa::float::{flush, propagate};
use crate::isa::lanes::{LANES, Lanes};

/// Each of a lane's `N` elements.
type Items<const N: usize> = [[f32; LANES]; N];

/// Takes every element of D through `step` once for each band, with its row's and column's elements.
#[inline(always)]
fn each_band<const N: usize>(
    op: MatrixOp,
    [a, b]: &[Items<N>; 2],
    sums: &mut [Lanes],
    step: impl Fn([f32; N], [f32; N], f32) -> f32,
) {
    for (register, sums) in sums.iter_mut().enumerate() {
        for (run, sums) in sums.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            let (place, mut totals) = (op.place(register, run), *sums);
            for start in (0..op.bands()).map(|band| band * op.size) {
                for (lane, total) in totals.iter_mut().enumerate() {
                    let (mut row, mut column) = ([0.0; N], [0.0; N]);
                    for k in 0..N {
                        row[k] = a[k][(start + place.row) % LANES];
                        column[k] = run_at(&b[k], start + place.first_column)[lane];
                    }
                    *total = step(row, column, f32::from_bits(*total)).to_bits();
                }
            }
            for (sum, total) in sums.iter_mut().zip(totals) {
                *sum = propagate(f32::from_bits(total), []).to_bits();
            }
        }
    }
}

/// Accumulates f32, with a fused multiply-add for each k.
#[inline(always)]
pub fn singles(op: MatrixOp, a: &Lanes, b: &Lanes, sums: &mut [Lanes]) {
    let items = [[bytemuck::cast(a.0)], [bytemuck::cast(b.0)]];
    each_band(
        op,
        &items,
        sums,
        #[inline(always)]
        |[a], [b], sum| a.mul_add(b, sum),
    );
}

/// Accumulates f16 or bf16, which `widen` takes from the low half of a word. An input under its
/// format's `least` normal number counts as +0, and a denormal product or sum as a zero of its sign.
#[inline(always)]
pub fn halves(
    op: MatrixOp,
    a: Factor,
    b: Factor,
    sums: &mut [Lanes],
    least: f32,
    widen: impl Fn(u32) -> f32,
) {
    let normal = |value: f32, least: f32| if value.abs() < least { 0.0 } else { value };
    let mut items = [[[0.0; LANES]; 4]; 2];
    for (items, factor) in items.iter_mut().zip([a, b]) {
        for (k, values) in items.iter_mut().enumerate() {
            for (value, bits) in values.iter_mut().zip(factor[k / 2].iter()) {
                *value = normal(widen(bits.wrapping_shr(k as u32 % 2 * 16)), least);
            }
        }
    }
    for sums in &mut *sums {
        sums.update(|bits| normal(f32::from_bits(bits), f32::MIN_POSITIVE).to_bits());
    }
    each_band(
        op,
        &items,
        sums,
        #[inline(always)]
        |a, b, sum| {
            let low = flush(flush(a[0] * b[0]) + flush(a[1] * b[1]));
            let high = flush(flush(a[2] * b[2]) + flush(a[3] * b[3]));
            flush(sum + flush(low + high))
        },
    );
}
