//! Exchanges between the threads that share a row: within a wave, and then between waves.

use super::{Row, Shape, Values};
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

    /// In the workgroup's first row, the sum of all its rows' `values`, by a tree. It has this many
    /// `threads`, and if they share more than one row, [the LDS](crate::geometry::summing_lds_bytes).
    #[inline(always)]
    pub(crate) fn sum_rows(&self, mut values: Values<S>, threads: u32) -> Values<S> {
        let (thread, lanes) = (arch::thread(), self.geometry.lanes);
        unrolled!(j below S::VECTORS => {
            let (mut vector, mut half) = (values.vector(j), threads / 2);
            while half >= lanes {
                if thread >= half && thread < 2 * half {
                    // SAFETY: its own slots. A barrier has passed since they were read.
                    unrolled!(at below S::LEN => unsafe { arch::lds_write(own_slot(at, threads), vector[at].to_bits()) });
                }
                arch::barrier();
                if thread < half {
                    // SAFETY: slots that were written before the barrier.
                    unrolled!(at below S::LEN => vector[at] += f32::from_bits(unsafe { arch::lds_read(own_slot(at, threads) + half) }));
                }
                arch::barrier();
                half /= 2;
            }
            values.set(j, vector);
        });
        values
    }

    /// Keeps part `j` of this thread's values in LDS, to spare registers.
    ///
    /// # Safety
    /// The workgroup has at most `threads`, and [the LDS](crate::geometry::summing_lds_bytes) for all
    /// their values, after that for a vector of each, which [`Self::sum_rows`] takes.
    #[inline(always)]
    pub(crate) unsafe fn park(&self, j: usize, values: Values<S::Part>, threads: u32) {
        // SAFETY: the slots are this thread's alone.
        unrolled!(at below S::LEN => unsafe {
            arch::lds_write(own_slot((j + 1) * S::LEN + at, threads), values.vector(0)[at].to_bits());
        });
    }

    /// What was parked.
    ///
    /// # Safety
    /// As for [`Self::park`], which has been called.
    #[inline(always)]
    pub(crate) unsafe fn parked(&self, j: usize, threads: u32) -> Values<S::Part> {
        let mut values = Values::splat(0.0);
        let mut vector = values.vector(0);
        // SAFETY: as above.
        unrolled!(at below S::LEN => vector[at] = f32::from_bits(unsafe {
            arch::lds_read(own_slot((j + 1) * S::LEN + at, threads))
        }));
        values.set(0, vector);
        values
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

/// The word of LDS for this thread's value `at`, where there are that many `threads`.
#[inline(always)]
fn own_slot(at: usize, threads: u32) -> u32 {
    EXCHANGE_LDS_BYTES / 4 + at as u32 * threads + arch::thread()
}
