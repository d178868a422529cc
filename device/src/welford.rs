//! Running mean and variance, by Welford's update and Chan's merge.

use num_traits::float::FloatCore;

/// A float that statistics can be kept in.
pub trait Real: FloatCore {
    /// The nearest value to `count`.
    fn from_count(count: u32) -> Self;

    /// `1 / self` by the hardware's reciprocal where there is one, which is good to 1 ulp and
    /// flushes denormals.
    fn fast_recip(self) -> Self;
}

impl Real for f32 {
    #[inline(always)]
    fn from_count(count: u32) -> Self {
        count as f32
    }

    #[inline(always)]
    fn fast_recip(self) -> Self {
        cfg_select! {
            gpu => crate::arch::recip(self),
            _ => 1.0 / self,
        }
    }
}

impl Real for f64 {
    #[inline(always)]
    fn from_count(count: u32) -> Self {
        count.into()
    }

    #[inline(always)]
    fn fast_recip(self) -> Self {
        1.0 / self
    }
}

/// The statistics of the values seen so far. The default has seen none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Welford<T> {
    /// Their mean.
    pub mean: T,
    /// The sum of their squared distances from the mean.
    pub m2: T,
    /// How many there are.
    pub count: u32,
}

/// `numerator / denominator`, through the hardware's reciprocal if `FAST_FDIV`.
#[inline(always)]
pub fn divide<T: Real, const FAST_FDIV: bool>(numerator: T, denominator: T) -> T {
    if FAST_FDIV { numerator * denominator.fast_recip() } else { numerator / denominator }
}

/// The statistics of `seen` and one more value.
#[inline(always)]
pub fn welford_update<T: Real, const FAST_FDIV: bool>(seen: Welford<T>, value: T) -> Welford<T> {
    let count = seen.count + 1;
    let delta = value - seen.mean;
    let step = divide::<T, FAST_FDIV>(delta, T::from_count(count));
    // The hardware's reciprocal of 1 need not be 1, and the first value must be the mean exactly.
    let mean = if seen.count == 0 { value } else { seen.mean + step };
    Welford { mean, m2: seen.m2 + delta * (value - mean), count }
}

/// The statistics of the values of `a` and `b` together. An empty side leaves the other unchanged.
#[inline(always)]
pub fn welford_merge<T: Real, const FAST_FDIV: bool>(a: Welford<T>, b: Welford<T>) -> Welford<T> {
    let count = a.count + b.count;
    let share = divide::<T, FAST_FDIV>(T::from_count(b.count), T::from_count(count));
    let delta = b.mean - a.mean;
    let step = delta * share;
    let mean = a.mean + step;
    let m2 = a.m2 + b.m2 + delta * step * T::from_count(a.count);
    // The formulas alone would round an only side's mean, or give 0 / 0.
    let pick = move |both: T, only_a: T, only_b: T| {
        let with_b = if a.count == 0 { only_b } else { both };
        if b.count == 0 { only_a } else { with_b }
    };
    Welford { mean: pick(mean, a.mean, b.mean), m2: pick(m2, a.m2, b.m2), count }
}
