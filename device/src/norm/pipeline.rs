//! The norm, step by step.
//!
//! ```text
//! s = x + x_bias + residual                              residual_out = s
//! n = (s - mean) * inv_std
//! v = (n * (weight + offset) + bias) * smooth_scale
//! y = v, or nearest(v / scale)
//! ```


use super::moments::{Moments, Statistics};
use super::thread::{Columns, Thread};
use super::{Args, Instance, Traits};
use crate::arch::{self, Reuse};
use crate::format::DataType;
use crate::tile::Pending;
use crate::vector::{self, Vector};

/// Runs instance `I`, whose threads hold `V` vectors of `E` elements.
///
/// # Safety
/// The pointers and strides describe tensors of `args.rows` rows for each workgroup along y, with
/// the types that `args.traits` gives them, and `I` serves those traits. Outputs overlap nothing,
/// but for the two cases that [`Args`] allows. Workgroups are whole waves, cover the rows exactly,
/// have [`LDS_BYTES`](super::LDS_BYTES) if a row spans waves, and their rows start within
/// [`MAX_WINDOW_OFFSET`](crate::target::MAX_WINDOW_OFFSET) of each other.
#[inline(always)]
pub unsafe fn run<const E: usize, const V: usize, const I: Instance>(args: Args) {
    // SAFETY: as the caller promises.
    let thread = unsafe { Thread::<E, V, I>::new(args) };
    if const { I.variant.on.contains(Traits::TWO_PASS) } { thread.two_pass() } else { thread.one_pass() }
}

/// The terms of `s`, on their way from memory.
struct Terms<const E: usize, const V: usize> {
    x: [Pending<E>; V],
    residual: [Pending<E>; V],
    x_bias: Columns<E, V>,
}

/// The per-column tensors that turn `n` into `v`.
struct Affine<const E: usize, const V: usize> {
    weight: Columns<E, V>,
    bias: Columns<E, V>,
    smooth_scale: Columns<E, V>,
}

impl<const E: usize, const V: usize, const I: Instance> Thread<E, V, I> {
    /// The row fits in registers, and is read once.
    #[inline(always)]
    fn one_pass(&self) {
        let (terms, affine) = (self.request_terms(Reuse::Once), self.request_affine());
        let s = self.sum(&terms, true);
        let statistics = self.statistics(self.moments(&s));
        let v = self.normalise(&s, statistics, &affine);
        let scale = if self.scales_by_row() { self.row_scale(self.max_magnitude(&v)) } else { 1.0 };
        self.store(&v, scale);
    }

    /// The row is read chunk by chunk, for its statistics and then for its output. Nothing is
    /// stored until the last reading, so outputs may overwrite their inputs.
    #[inline(always)]
    fn two_pass(&self) {
        let mut moments = Moments::default();
        for chunk in self.chunks() {
            let s = chunk.sum(&chunk.request_terms(Reuse::Again), false);
            moments = self.combine(moments, chunk.moments(&s));
        }
        let statistics = self.statistics(moments);

        let mut scale = 1.0;
        if self.scales_by_row() {
            let mut magnitude = 0;
            for chunk in self.chunks() {
                let (terms, affine) = (chunk.request_terms(Reuse::Again), chunk.request_affine());
                let v = chunk.normalise(&chunk.sum(&terms, false), statistics, &affine);
                magnitude = chunk.max_magnitude(&v).max(magnitude);
            }
            scale = self.row_scale(magnitude);
        }

        for chunk in self.chunks() {
            let (terms, affine) = (chunk.request_terms(Reuse::Once), chunk.request_affine());
            chunk.store(&chunk.normalise(&chunk.sum(&terms, true), statistics, &affine), scale);
        }
    }

    #[inline(always)]
    fn request_terms(&self, reuse: Reuse) -> Terms<E, V> {
        Terms {
            x: self.request_x(reuse),
            residual: self.request_residual(reuse),
            x_bias: self.columns(self.args.x_bias, Traits::X_BIAS, Traits::WIDE_X_BIAS),
        }
    }

    #[inline(always)]
    fn request_affine(&self) -> Affine<E, V> {
        let Args { weight, bias, smooth_scale, .. } = self.args;
        Affine {
            weight: self.columns(weight, Traits::WEIGHT, Traits::WIDE_WEIGHT),
            bias: self.columns(bias, Traits::BIAS, Traits::WIDE_BIAS),
            smooth_scale: self.columns(smooth_scale, Traits::SMOOTH, Traits::WIDE_SMOOTH),
        }
    }

    /// `s`, which is also stored if this is its `last` reading and the caller wants it.
    #[inline(always)]
    fn sum(&self, terms: &Terms<E, V>, last: bool) -> [Vector<E>; V] {
        arch::issue_loads();
        let s = unrolled!(j in V => {
            let mut s = terms.x[j].get();
            if self.has(Traits::X_BIAS) {
                s += terms.x_bias.request(j).get();
            }
            if self.has(Traits::ADD) {
                s += terms.residual[j].get();
            }
            s
        });
        if last && self.has(Traits::STORE_SUM) {
            self.store_sum(&s);
        }
        if self.has(Traits::ROUND_SUM) { unrolled!(j in V => self.rounded(s[j])) } else { s }
    }

    /// `v`.
    #[inline(always)]
    fn normalise(
        &self,
        s: &[Vector<E>; V],
        Statistics { mean, inv_std }: Statistics,
        affine: &Affine<E, V>,
    ) -> [Vector<E>; V] {
        let shift = if const { I.variant.on.contains(Traits::RMS) } { -0.0 } else { arch::negated(mean) };
        unrolled!(j in V => {
            let (weight, bias) = (affine.weight.request(j), affine.bias.request(j));
            let smooth_scale = affine.smooth_scale.request(j);

            let mut n = (s[j] + Vector::splat(shift)) * Vector::splat(inv_std);
            if self.has(Traits::ROUND_NORMALISED) {
                n = self.rounded(n);
            }
            let mut weight = weight.get();
            if self.has(Traits::OFFSET) {
                weight += Vector::splat(self.args.weight_offset);
            }
            // Adding -0 changes nothing, not even the sign of a zero.
            let bias = if self.has(Traits::BIAS) { bias.get() } else { Vector::splat(-0.0) };
            let v = match I.dtype {
                DataType::F16 => vector::mixed_fma(n, weight, bias),
                _ => vector::fma(n, weight, bias),
            };
            if self.has(Traits::SMOOTH) { v * smooth_scale.get() } else { v }
        })
    }

    /// Stores `y`.
    #[inline(always)]
    fn store(&self, v: &[Vector<E>; V], row_scale: f32) {
        if self.has(Traits::QUANT) {
            self.store_quantised(v, row_scale);
        } else {
            self.store_narrowed(self.y(), v);
        }
    }
}
