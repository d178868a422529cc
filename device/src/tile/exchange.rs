//! Exchanges between the threads that share a row: within a wave, and then between waves.

use super::{Row, Shape};
use crate::arch::{self, WAVE};
use crate::geometry::EXCHANGE_LDS_BYTES;
use crate::target::MAX_WORKGROUP;
use crate::welford::Welford;

/// A value that moves between threads as `K` words. All zeros must be its merge's identity.
pub trait Words<const K: usize>: Copy {
    /// The words.
    fn to_words(self) -> [u32; K];
    /// The value again.
    fn from_words(words: [u32; K]) -> Self;
}

impl Words<1> for u32 {
    #[inline(always)]
    fn to_words(self) -> [u32; 1] {
        [self]
    }

    #[inline(always)]
    fn from_words([word]: [u32; 1]) -> Self {
        word
    }
}

impl<const K: usize> Words<K> for [f32; K] {
    #[inline(always)]
    fn to_words(self) -> [u32; K] {
        unrolled!(index in K => self[index].to_bits())
    }

    #[inline(always)]
    fn from_words(words: [u32; K]) -> Self {
        unrolled!(index in K => f32::from_bits(words[index]))
    }
}

impl Words<3> for Welford<f32> {
    #[inline(always)]
    fn to_words(self) -> [u32; 3] {
        [self.mean.to_bits(), self.m2.to_bits(), self.count]
    }

    #[inline(always)]
    fn from_words([mean, m2, count]: [u32; 3]) -> Self {
        Self { mean: f32::from_bits(mean), m2: f32::from_bits(m2), count }
    }
}

/// The merge that sums several floats at once.
#[inline(always)]
pub fn add<const K: usize>(a: [f32; K], b: [f32; K]) -> [f32; K] {
    unrolled!(index in K => a[index] + b[index])
}

/// Merges over each aligned group of `lanes` lanes, or over the wave if that is fewer.
#[inline(always)]
pub fn within_wave<T: Words<K>, const K: usize>(
    value: T,
    lanes: u32,
    merge: impl Fn(T, T) -> T,
) -> T {
    let merge = move |a, b| merge(T::from_words(a), T::from_words(b)).to_words();
    T::from_words(arch::merge_lanes(value.to_words(), lanes, merge))
}

impl<S: Shape> Row<S> {
    /// Gives lane `i` of every wave the `value` of wave `i`, and zeros to the lanes past the last.
    /// The row spans waves, and so has the workgroup to itself.
    #[inline(always)]
    pub(super) fn gather_waves<T: Words<K>, const K: usize>(&mut self, value: T) -> T {
        const HALF: u32 = EXCHANGE_LDS_BYTES / 2 / 4;
        let slots = const { HALF / if K < 3 { 3 } else { K as u32 } };
        let (wave, lane, turn) = (arch::thread() / WAVE, arch::thread() % WAVE, self.turn);
        let slot = move |word: usize, wave: u32| turn * HALF + word as u32 * slots + wave;
        let mut words = value.to_words();
        if lane == 0 {
            // SAFETY: this wave's own slot. The other half's barrier has passed since it was read.
            unrolled!(index in K => unsafe { arch::lds_write(slot(index, wave), words[index]) });
        }
        arch::barrier();
        words = [0; K];
        if lane < self.geometry.lanes / WAVE {
            // SAFETY: a slot that was written before the barrier.
            words = unrolled!(index in K => unsafe { arch::lds_read(slot(index, lane)) });
        }
        T::from_words(words)
    }

    /// Merges what [`Self::gather_waves`] gave, and gives all lanes the same bits.
    #[inline(always)]
    pub(super) fn merge_gathered<T: Words<K>, const K: usize>(
        &self,
        part: T,
        merge: impl Fn(T, T) -> T,
    ) -> T {
        let waves = self.geometry.lanes.min(MAX_WORKGROUP) / WAVE;
        let words = within_wave(part, waves, merge).to_words();
        T::from_words(unrolled!(index in K => arch::first_lane(words[index])))
    }

    /// Merges one `value` from each of the row's waves, and gives all threads the same bits.
    #[inline(always)]
    pub(super) fn across_waves<T: Words<K>, const K: usize>(
        &mut self,
        mut value: T,
        merge: impl Fn(T, T) -> T,
    ) -> T {
        if self.geometry.lanes > WAVE {
            let part = self.gather_waves(value);
            value = self.merge_gathered(part, merge);
        }
        self.turn ^= 1;
        value
    }
}
