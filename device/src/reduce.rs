//! Reductions over the threads that share a row: within a wave, and then between waves.

use crate::arch::{self, WAVE};
use crate::target::{MAX_WORKGROUP, REDUCTION_LDS_BYTES};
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

/// Gives lane `i` of every wave the `value` of wave `i`, and zeros to the lanes past the last.
///
/// # Safety
/// The whole workgroup of `lanes` threads calls it, once for each `round`, and the launch has
/// `(round + 1) * REDUCTION_LDS_BYTES` of LDS.
#[inline(always)]
unsafe fn gather_waves<T: Words<K>, const K: usize>(value: T, lanes: u32, round: u32) -> T {
    const SLOTS: u32 = REDUCTION_LDS_BYTES / 4 / 3;
    const { assert!(K <= 3) };
    let (wave, lane) = (arch::thread() / WAVE, arch::thread() % WAVE);
    let slot = move |word: usize, wave: u32| (3 * round + word as u32) * SLOTS + wave;
    let mut words = value.to_words();
    if lane == 0 {
        // SAFETY: this wave's own slot, in this round's own part of LDS.
        unrolled!(index in K => unsafe { arch::lds_write(slot(index, wave), words[index]) });
    }
    arch::barrier();
    words = [0; K];
    if lane < lanes / WAVE {
        // SAFETY: a slot that was written before the barrier, and is not written again.
        words = unrolled!(index in K => unsafe { arch::lds_read(slot(index, lane)) });
    }
    T::from_words(words)
}

/// Merges what [`gather_waves`] gave, and gives all lanes the same bits.
#[inline(always)]
fn merge_gathered<T: Words<K>, const K: usize>(
    part: T,
    lanes: u32,
    merge: impl Fn(T, T) -> T,
) -> T {
    let words = within_wave(part, lanes.min(MAX_WORKGROUP) / WAVE, merge).to_words();
    T::from_words(unrolled!(index in K => arch::first_lane(words[index])))
}

/// Merges one value from each wave of a workgroup of `lanes` threads, and gives all threads the
/// same bits. With a wave's worth of `lanes` or fewer, it returns `value`.
///
/// # Safety
/// The whole workgroup calls it or [`welford_across_waves`] once for each `round`, and a launch
/// with more than a wave of `lanes` has `(round + 1) * REDUCTION_LDS_BYTES` of LDS.
#[inline(always)]
pub unsafe fn across_waves<T: Words<K>, const K: usize>(
    value: T,
    lanes: u32,
    round: u32,
    merge: impl Fn(T, T) -> T,
) -> T {
    if lanes <= WAVE {
        return value;
    }
    // SAFETY: as the caller promises.
    merge_gathered(unsafe { gather_waves(value, lanes, round) }, lanes, merge)
}

/// As [`across_waves`] with Welford's merge, given the `count` of all waves together. Merging them
/// all at once takes two sums and one `divide`, where merging pairs takes a division at each step.
///
/// # Safety
/// As for [`across_waves`].
#[inline(always)]
pub unsafe fn welford_across_waves(
    wave: Welford<f32>,
    count: u32,
    lanes: u32,
    round: u32,
    divide: impl Fn(f32, f32) -> f32,
) -> Welford<f32> {
    if lanes <= WAVE {
        return wave;
    }
    // SAFETY: as the caller promises.
    let part = unsafe { gather_waves(wave, lanes, round) };
    let (weight, first) =
        (part.count as f32, f32::from_bits(arch::first_lane(part.mean.to_bits())));
    let [excess] = merge_gathered([weight * (part.mean - first)], lanes, add);
    let mean = first + divide(excess, count as f32);
    let delta = part.mean - mean;
    let [m2] = merge_gathered([part.m2 + weight * delta * delta], lanes, add);
    Welford { mean, m2, count }
}
