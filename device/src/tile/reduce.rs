//! Reductions over a row. Every thread of the row gets the same bits.
//!
//! While a streamed row waits for one, the crate's own verbs give nonsense, and [`Row::proceed`] says
//! so afterwards. A `Result` that came out of their branches would be packed with a thread's own
//! value, and LLVM would no longer see that the whole wave takes one path.

use core::intrinsics::abort;

use super::exchange::{Words, add, within_wave};
use super::moments::Powers;
use super::{Again, Pass, Row, Shape, Values};
use crate::arch::{self, WAVE};
use crate::geometry::{EXCHANGE_LDS_BYTES, RESULTS};

impl<S: Shape> Row<S> {
    /// The word of LDS at which this thread's wave, or its row within that, keeps result `index`.
    #[inline(always)]
    fn result_slot(&self, index: u32) -> u32 {
        let keeper = arch::thread() >> (self.geometry.lanes.min(WAVE).trailing_zeros() & 31);
        EXCHANGE_LDS_BYTES / 4 + 3 * (index * self.stream.keepers + keeper)
    }

    /// Reaches the next reduction, and says whether an earlier pass has found its result.
    #[inline(always)]
    pub(super) fn is_known(&mut self) -> bool {
        assert!(!self.has_reloaded.get());
        self.stream.reached += 1;
        S::STREAMS && self.stream.reached <= self.stream.known
    }

    /// The result of a reduction that [`Self::is_known`].
    #[inline(always)]
    pub(super) fn recall<T: Words<K>, const K: usize>(&self) -> T {
        let slot = self.result_slot(self.stream.reached - 1);
        // SAFETY: this wave wrote it in `remember`, or trapped.
        T::from_words(unrolled!(at in K => unsafe { arch::lds_read(slot + at as u32) }))
    }

    /// Whether the reduction just reached is the one that this pass finds. It is a later one if the
    /// function has gone on after an [`Again`].
    #[inline(always)]
    fn is_sought(&self) -> bool {
        self.stream.reached == self.stream.known + 1
    }

    /// Merges this chunk's `part` with the earlier ones.
    #[inline(always)]
    pub(super) fn gather<T: Words<K>, const K: usize>(
        &mut self,
        part: T,
        merge: impl Fn(T, T) -> T,
    ) -> T {
        if !S::STREAMS || !self.is_sought() {
            return part;
        }
        let whole = merge(T::from_words(unrolled!(at in K => self.stream.partial[at])), part);
        unrolled!(at below K => self.stream.partial[at] = whole.to_words()[at]);
        whole
    }

    /// Whether [`Self::gather`] has seen all that this thread has of the row.
    #[inline(always)]
    pub(super) fn is_gathered(&self) -> bool {
        !S::STREAMS || self.is_sought() && self.is_last_chunk()
    }

    /// Keeps `result` for the later passes.
    #[inline(always)]
    pub(super) fn remember<T: Words<K>, const K: usize>(&mut self, result: T) {
        if !S::STREAMS {
            return;
        }
        if self.stream.known >= RESULTS / self.stream.keepers {
            abort();
        }
        let (slot, words) = (self.result_slot(self.stream.known), result.to_words());
        if self.lane.is_multiple_of(WAVE) {
            // SAFETY: the slot is one of the results, and no other wave touches it.
            unrolled!(at below K => unsafe { arch::lds_write(slot + at as u32, words[at]) });
        }
        arch::wave_barrier();
    }

    /// `result`, unless a reduction that has been reached is not yet known.
    #[inline(always)]
    pub(crate) fn proceed<T>(&self, result: T) -> Pass<T> {
        let waits = S::STREAMS && self.stream.reached > self.stream.known;
        if waits { Err(Again(())) } else { Ok(result) }
    }

    /// Merges one `part` from each thread, for a reduction that is not known.
    #[inline(always)]
    pub(super) fn merge_threads<T: Words<K>, const K: usize>(
        &mut self,
        part: T,
        merge: impl Fn(T, T) -> T + Copy,
    ) -> T {
        let mut whole = self.gather(part, merge);
        if self.is_gathered() {
            whole = self.across_waves(within_wave(whole, self.geometry.lanes, merge), merge);
            self.remember(whole);
        }
        whole
    }

    /// `values`, with `filler` in the padding.
    #[inline(always)]
    pub(crate) fn padded_with(&self, mut values: Values<S>, filler: f32) -> Values<S> {
        unrolled!(j below S::VECTORS => {
            let vector = self.tile.trimmed(j, values.vector(j), filler);
            values.set(j, unrolled!(at in 8 => if self.tile.holds(j) { vector[at] } else { filler }));
        });
        values
    }

    /// The sum of `values`. Its order depends on the row's width and the kernel's types alone.
    #[inline(always)]
    pub fn sum(&mut self, values: Values<S>) -> Pass<f32> {
        self.sum_threads(self.own_sum(values))
    }

    /// The sum of each thread's `value`.
    #[inline(always)]
    pub(crate) fn sum_threads(&mut self, value: f32) -> Pass<f32> {
        let [sum] = if self.is_known() { self.recall() } else { self.merge_threads([value], add) };
        self.proceed(sum)
    }

    /// The sum of the `values` that this thread holds.
    #[inline(always)]
    fn own_sum(&self, values: Values<S>) -> f32 {
        let mut total = -0.0;
        unrolled!(j below S::VECTORS => {
            let sum = Powers::of(Values::<S::Part>::of(self.tile.trimmed(j, values.vector(j), -0.0))).sum();
            total += if self.tile.holds(j) { sum } else { -0.0 };
        });
        total
    }

    /// The largest of `values`, or NaN if there is one.
    #[inline(always)]
    pub fn max(&mut self, values: Values<S>) -> Pass<f32> {
        let key = if self.is_known() {
            self.recall()
        } else {
            self.merge_threads(self.max_key(values), u32::max)
        };
        self.proceed(unordered(key))
    }

    /// The key of the largest of `values` that this thread holds, or 0 if it holds none.
    #[inline(always)]
    fn max_key(&self, values: Values<S>) -> u32 {
        let mut key = 0;
        unrolled!(j below S::VECTORS => {
            let vector = self.tile.trimmed(j, values.vector(j), f32::NEG_INFINITY);
            let mut max = vector[0];
            unrolled!(at below S::LEN => max = arch::maximum(max, vector[at]));
            let own = ordered(if max.is_nan() { f32::NAN } else { max });
            key = if self.tile.holds(j) { own.max(key) } else { key };
        });
        key
    }

    /// The smallest of `values`, or NaN if there is one.
    #[inline(always)]
    pub fn min(&mut self, values: Values<S>) -> Pass<f32> {
        Ok(-self.max(-values)?)
    }
}

/// An integer that is ordered as `value` is. A NaN is first or last, by its sign.
#[inline(always)]
pub(crate) fn ordered(value: f32) -> u32 {
    let bits = value.to_bits();
    bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | 1 << 31)
}

/// Undoes [`ordered`].
#[inline(always)]
pub(crate) fn unordered(key: u32) -> f32 {
    f32::from_bits(key ^ ((!key.cast_signed() >> 31).cast_unsigned() | 1 << 31))
}
