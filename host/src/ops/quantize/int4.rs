//! Symmetric int4, by a search for each group's scale of least squared error.

use crate::DataType;
use crate::cpu::codes::peak;
use crate::cpu::simd::{Kernel, LANES, Vector};

/// Where each lane tries the group's largest weight among the codes, before those are limited to
/// -8 to 7. A scale takes the sign that puts it there. Of equally good ones the first is kept, so
/// weights that are already codes times a scale come out exact.
#[rustfmt::skip]
const PLACES: [f32; LANES] = [
    -8.0, -7.0, -6.0, -5.0, -4.0, -6.7, -7.2, -7.4, -7.6, -7.8, -8.2, -8.4, -8.6, -8.8, -9.0, -9.25,
    -9.5, -9.75, -10.0, -10.4, -11.0, -12.0, -14.0, -17.0, 6.7, 7.0, 7.25, 7.5, 7.75, 8.0, 8.35, 8.8,
];

/// Adding this rounds to an integer, and leaves that plus 8 in the low bits.
const ROUNDER: f32 = (3 << 22) as f32 + 8.0;

/// Quantises finite rows of `width` weights. Any other group gets a scale of NaN.
pub(super) struct Rows<'a> {
    pub(super) weights: &'a [f32],
    pub(super) width: usize,
    /// Even, or a whole row.
    pub(super) group: usize,
    /// Scales are values of f16 if this is that, and otherwise of bf16.
    pub(super) dtype: DataType,
    pub(super) codes: &'a mut [u8],
    pub(super) scales: &'a mut [f32],
}

impl Kernel for Rows<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self { weights, width, group, dtype, codes, scales } = self;
        let mut scales = scales.iter_mut();
        for (row, codes) in weights.chunks(width).zip(codes.chunks_mut(width.div_ceil(2))) {
            let groups = row.chunks(group).zip(codes.chunks_mut(group.div_ceil(2)));
            for ((weights, codes), scale) in groups.zip(&mut scales) {
                *scale = best_scale::<V>(weights, dtype == DataType::F16);
                encode(weights, *scale, codes);
            }
        }
    }
}

#[inline(always)]
fn best_scale<V: Vector>(weights: &[f32], is_f16: bool) -> f32 {
    // No scale is 0, by which loaders divide, and none makes a code overflow the type.
    let (least, most) = if is_f16 { (2f32.powi(-24), 8188.0) } else { (f32::MIN_POSITIVE, 4e37) };
    let peak = f32::from_bits(peak(weights));
    if !peak.is_finite() {
        return f32::NAN;
    }
    let mut has_positive_peak = false;
    for &weight in weights {
        has_positive_peak |= weight == peak;
    }
    // In units of the peak no square overflows.
    let unit = if has_positive_peak { peak.max(least) } else { -peak.max(least) };
    let (inverse, places, rounder) = (1.0 / unit, V::from_f32(PLACES), V::splat(ROUNDER));
    let (mut products, mut squares) = (V::splat(0.0), V::splat(0.0));
    for weight in weights {
        let x = V::splat(weight * inverse);
        let mut codes = x.mul_add(places, rounder).to_f32();
        for code in &mut codes {
            *code = limited(*code, ROUNDER - 8.0, ROUNDER + 7.0);
        }
        let codes = V::from_f32(codes) - rounder;
        (products, squares) = (x.mul_add(codes, products), codes.mul_add(codes, squares));
    }

    // Each lane's codes have a scale of least squares, which is judged once it is rounded.
    let (mut scales, sums) = (products.to_f32(), squares.to_f32());
    for lane in 0..LANES {
        let scale = scales[lane] / sums[lane].max(1.0) * unit;
        scales[lane] = limited(scale.abs(), least, most).copysign(scale);
    }
    let scales = V::from_f32(scales);
    let scales = if is_f16 { V::from_f16(scales.to_f16()) } else { V::from_bf16(scales.to_bf16()) };
    let relative = scales * V::splat(inverse);
    // The squared error is the weights' own sum of squares, less this.
    let gains = (relative * (products + products - relative * squares)).to_f32();
    let mut best = 0.0;
    for gain in gains {
        best = if gain > best { gain } else { best };
    }
    let lane = gains.iter().position(|&gain| gain >= best * (1.0 - 2e-6));
    scales.to_f32()[lane.unwrap_or(0)]
}

#[inline(always)]
fn encode(weights: &[f32], scale: f32, codes: &mut [u8]) {
    let code = |weight: f32| (limited(weight / scale, -8.0, 7.0) + ROUNDER).to_bits() as u8 & 15;
    let (pairs, rest) = weights.as_chunks();
    for (byte, &[low, high]) in codes.iter_mut().zip(pairs) {
        *byte = code(low) | code(high) << 4;
    }
    if let [last] = *rest {
        codes[pairs.len()] = code(last);
    }
}

/// `clamp`, in two instructions.
#[inline(always)]
fn limited(value: f32, least: f32, most: f32) -> f32 {
    let value = if value < most { value } else { most };
    if value > least { value } else { least }
}
