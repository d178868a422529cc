//! The norm, step by step.
//!
//! ```text
//! s = x + x_bias + residual                              residual_out = s
//! n = (s - mean) * inv_std
//! v = (n * (weight + offset) + bias) * smooth_scale
//! y = v, or nearest(v / scale)
//! ```

use super::moments::{Moments, Statistics};
use super::thread::Thread;
use super::{Args, Instance, Traits};
use crate::arch::{self, Reuse};
use crate::format::DataType;
use crate::tile::{Pending, Source};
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
pub unsafe fn run<const E: usize, const V: usize, const RAGGED: bool, const I: Instance>(
    args: Args,
) {
    // SAFETY: as the caller promises.
    let thread = unsafe { Thread::<E, V, RAGGED, I>::new(args) };
    thread.prefetch();
    arch::enter();
    if const { I.variant.on.contains(Traits::TWO_PASS) } {
        thread.two_pass()
    } else {
        thread.one_pass()
    }
}

/// A chunk's weights and biases, if they are requested together with the chunk.
type Early<const V: usize> = Option<[[Pending; 2]; V]>;

impl<const E: usize, const V: usize, const RAGGED: bool, const I: Instance>
    Thread<E, V, RAGGED, I>
{
    /// Whether the registers can hold a chunk's weights and biases beside the chunk.
    const IS_EARLY: bool = arch::EARLY_COLUMNS && V <= 4 && !I.variant.allows(Traits::WIDE_WEIGHT);

    /// The row fits in registers, and is read once.
    #[inline(always)]
    fn one_pass(&self) {
        let (s, early) = self.sum::<true>();
        let statistics = self.statistics(self.moments(&s));
        let v = self.normalise(&s, statistics, early);
        let mut peak = 0;
        if has!(self, QUANT) && self.scales_by_row() {
            peak = self.row_peak(self.max_magnitude(&v));
        }
        self.store(&v, peak);
    }

    /// The row is read chunk by chunk, for its statistics and then for its output. Nothing is
    /// stored until the last reading, so outputs may overwrite their inputs.
    #[inline(always)]
    fn two_pass(&self) {
        let mut moments = Moments::default();
        for chunk in self.chunks() {
            moments = self.combine(moments, chunk.moments(&chunk.sum::<false>().0));
        }
        let statistics = self.statistics(moments);

        let mut peak = 0;
        if has!(self, QUANT) && self.scales_by_row() {
            for chunk in self.chunks() {
                let (s, early) = chunk.sum::<false>();
                peak = chunk.max_magnitude(&chunk.normalise(&s, statistics, early)).max(peak);
            }
            peak = self.row_peak(peak);
        }

        for chunk in self.chunks() {
            let (s, early) = chunk.sum::<true>();
            chunk.store(&chunk.normalise(&s, statistics, early), peak);
        }
    }

    /// Loads `s`, and stores it too if this is its `LAST` reading and the caller wants it.
    #[inline(always)]
    fn sum<const LAST: bool>(&self) -> ([Vector<E>; V], Early<V>) {
        let reuse = if LAST { Reuse::Once } else { Reuse::Again };
        let (x, residual) = (self.x(reuse), self.residual(reuse));
        let x_bias = self.columns(self.args.x_bias, Traits::X_BIAS, Traits::WIDE_X_BIAS);
        let terms = unrolled!(j in V => [x.request(j), residual.request(j)]);
        let early = if Self::IS_EARLY {
            let [weight, bias] = self.weight_and_bias();
            Some(unrolled!(j in V => [weight.request(j), bias.request(j)]))
        } else {
            None
        };
        arch::keep_order();

        let mut s = unrolled!(j in V => {
            let mut s = x.receive(j, terms[j][0]);
            if has!(self, X_BIAS) {
                s += x_bias.receive(j, x_bias.request(j));
            }
            if has!(self, ADD) {
                s += residual.receive(j, terms[j][1]);
            }
            vector::computed(s)
        });
        if LAST && has!(self, STORE_SUM) {
            self.store_sum(&s);
        }
        if has!(self, ROUND_SUM) {
            s = unrolled!(j in V => self.rounded(s[j]));
        }
        (s, early)
    }

    #[inline(always)]
    fn weight_and_bias(&self) -> [Source<E, RAGGED>; 2] {
        [
            self.columns(self.args.weight, Traits::WEIGHT, Traits::WIDE_WEIGHT),
            self.columns(self.args.bias, Traits::BIAS, Traits::WIDE_BIAS),
        ]
    }

    /// `v`.
    #[inline(always)]
    fn normalise(&self, s: &[Vector<E>; V], row: Statistics, early: Early<V>) -> [Vector<E>; V] {
        // Adding -0 changes nothing, not even the sign of a zero. For f16, LLVM must not see that,
        // or it adds +0 instead.
        let is_f16 = const { matches!(I.dtype, DataType::F16) };
        let no_bias = if is_f16 { arch::negated(0.0) } else { -0.0 };
        let [weight, bias] = self.weight_and_bias();
        let shift = if const { I.variant.on.contains(Traits::RMS) } {
            -0.0
        } else {
            arch::negated(row.mean)
        };
        let smooth = self.columns(self.args.smooth_scale, Traits::SMOOTH, Traits::WIDE_SMOOTH);
        unrolled!(j in V => {
            let [w, b] = match early {
                Some(early) => early[j],
                None => [weight.request(j), bias.request(j)],
            };
            let smoothing = smooth.request(j);
            let mut n = (s[j] + Vector::splat(shift)) * Vector::splat(row.inv_std);
            if has!(self, ROUND_NORMALISED) {
                n = self.rounded(n);
            }
            let mut w = weight.receive(j, w);
            if has!(self, OFFSET) {
                w += Vector::splat(self.args.weight_offset);
            }
            let b = if has!(self, BIAS) { bias.receive(j, b) } else { Vector::splat(no_bias) };
            let v = if is_f16 { vector::mixed_fma(n, w, b) } else { vector::fma(n, w, b) };
            vector::computed(if has!(self, SMOOTH) { v * smooth.receive(j, smoothing) } else { v })
        })
    }

    /// Stores `y`.
    #[inline(always)]
    fn store(&self, v: &[Vector<E>; V], row_peak: u32) {
        if has!(self, QUANT) {
            self.store_quantised(v, row_peak);
        } else {
            self.store_narrowed(self.y(), v);
        }
    }
}
