//! The sums of one block of `c`.
//!
//! Every eighth product of a panel makes a run. Each run is added up in f32, then the eight in order,
//! and the panel's sum goes into f64. So no term meets more than 23 roundings, which proves the error
//! bound, and sums of s8 are exact. Strips and dot products both keep to that order, so a row's bits
//! ignore the other rows and the layout.

use ferrotile_device::kernels::gemm::BLOCK;

use super::decode::OCTET;
use super::panel::Panel;
use crate::cpu::simd::{LANES, LINE, Vector};

/// A panel's length along K.
pub(crate) const DEPTH: usize = BLOCK as usize;

/// The rows of `b` that are multiplied together. Their panel stays in the first-level cache.
pub(crate) const STRIP: usize = LANES;

/// The most rows of `a` that are.
const MOST_ROWS: usize = 4;

/// After each line of a panel, so that a walk across the lines does not keep to one cache set.
pub(crate) const LINE_GAP: usize = 16;

/// A thread's memory.
#[derive(Default)]
pub(crate) struct Sums {
    /// For each strip and each `height` rows of `a`, the strip's columns, each with those rows.
    pub(crate) totals: Vec<f64>,
    pub(crate) a: Vec<f32>,
    /// A strip of `b`, with its rows adjacent.
    pub(crate) strip: Vec<f32>,
    /// The block's rows, up to a multiple of `height`.
    pub(crate) rows: usize,
    height: usize,
}

impl Sums {
    /// A row's totals in the strip that starts at `column`.
    #[inline(always)]
    pub(crate) fn strip_at(&self, row: usize, column: usize) -> [f64; STRIP] {
        let down = row & (self.height - 1);
        let totals = &self.totals[column * self.rows + (row - down) * STRIP + down..];
        match self.height {
            1 => totals.as_chunks().0[0],
            height => std::array::from_fn(|at| totals[at * height]),
        }
    }

    /// Makes them zeros, for a block of this size.
    #[inline(always)]
    pub(crate) fn start(&mut self, [rows, columns]: [usize; 2], height: usize) {
        (self.height, self.rows) = (height, rows.next_multiple_of(height));
        self.totals.clear();
        self.totals.resize(columns.div_ceil(STRIP) * self.rows * STRIP, 0.0);
    }
}

/// A panel of `a`, with the steps between its rows and along K.
pub(crate) type Wide<'a> = (&'a [f32], [usize; 2]);

/// Adds the products of `a` and a panel of a `strip` to its `totals`, whose height is 1. A vector's lanes are
/// rows of `b`. `scale` takes a row of `a` and a lane.
#[inline(always)]
pub(crate) fn add_strip<V: Vector>(
    (a, steps): Wide<'_>,
    strip: &[[f32; STRIP]],
    scale: impl Fn(usize, usize) -> f64,
    totals: &mut [f64],
) {
    let (mut row, totals) = (0, totals.as_chunks_mut().0);
    while row < totals.len() {
        let a = (&a[row * steps[0]..], steps);
        // Each call has a constant, so that its sums are registers.
        let (count, sums) = if totals.len() - row >= V::IN_REGISTERS {
            (V::IN_REGISTERS, panel_sums::<V>(strip, a, V::IN_REGISTERS))
        } else {
            (1, panel_sums::<V>(strip, a, 1))
        };
        for &sums in &sums[..count] {
            add_scaled(sums, |lane| scale(row, lane), &mut totals[row]);
            row += 1;
        }
    }
}

/// Adds a panel's `sums` to one row's `totals`.
#[inline(always)]
pub(crate) fn add_scaled<V: Vector>(
    sums: V,
    scale: impl Fn(usize) -> f64,
    totals: &mut [f64; STRIP],
) {
    let sums = sums.to_f32();
    for (lane, total) in totals.iter_mut().enumerate() {
        *total += f64::from(sums[lane]) * scale(lane);
    }
}

/// So many of `values`, from the start of a cache line.
#[inline(always)]
pub(crate) fn aligned(values: &mut Vec<f32>, len: usize) -> &mut [f32] {
    values.resize(values.len().max(len + LINE / 4), 0.0);
    let skipped = values.as_ptr().addr().wrapping_neg() % LINE / 4;
    &mut values[skipped..][..len]
}

/// Widens `panel` into `values`.
#[inline(always)]
pub(crate) unsafe fn load<V: Vector>(panel: Panel, values: &mut Vec<f32>) -> Wide<'_> {
    let inner = panel.inner_axis();
    let pitch = panel.dims[inner] + LINE_GAP;
    let values = aligned(values, panel.dims[1 - inner] * pitch);
    // SAFETY: as the caller promises.
    unsafe { panel.widen::<V>(inner, values, pitch) };
    (values, if inner == 1 { [pitch, 1] } else { [1, pitch] })
}

/// The sums of the first `rows` of `a`, whose elements are `steps` apart, with each lane of a `strip`.
#[inline(always)]
fn panel_sums<V: Vector>(
    strip: &[[f32; STRIP]],
    (a, steps): Wide<'_>,
    rows: usize,
) -> [V; MOST_ROWS] {
    assert!(a.len() > (rows - 1) * steps[0] + (strip.len() - 1) * steps[1]);
    let mut totals = [V::splat(0.0); MOST_ROWS];
    for mut along in 0..OCTET {
        let mut sums = [V::splat(0.0); MOST_ROWS];
        while let Some(&b) = strip.get(along) {
            let b = V::from_f32(b);
            for (row, sum) in sums[..rows].iter_mut().enumerate() {
                // SAFETY: the length was checked.
                let a = unsafe { *a.get_unchecked(row * steps[0] + along * steps[1]) };
                *sum = b.mul_add(V::splat(a), *sum);
            }
            along += OCTET;
        }
        for (total, sum) in totals[..rows].iter_mut().zip(sums) {
            *total = *total + sum;
        }
    }
    totals
}
