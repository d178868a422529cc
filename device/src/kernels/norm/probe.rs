//! Kernels that expose Welford's update and merge, so that tests can run them on a device.

use crate::abi::views::*;
use crate::abi::{Address, Threads};
#[cfg(gpu)]
use crate::tile::{expert::Elements, expert::Thread, kernel};
use crate::welford::{Welford, welford_merge, welford_update};
#[cfg(not(gpu))]
use crate::{family::Compiled, family::Signature, target::Target};

arguments! {
    /// The kernel's arguments. A thread takes one case.
    pub struct Args {
        /// `2 * side` values for each case: the first side's, then the second's.
        values: Table<f32>,
        /// Two for each case: how many of each side's values count.
        counts: Table<i32>,
        /// Three `(mean, m2, count)` of 4-byte words for each case: each side's, then their merge.
        results: Address,
        /// The room for one side's values.
        side: u32,
    }
}

/// The threads in a workgroup.
pub const WORKGROUP: u32 = 64;

/// One of the probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    /// Whether it divides by the hardware's reciprocal.
    pub fast_fdiv: bool,
}

impl Instance {
    /// The probe with this kind of division.
    pub const fn new(fast_fdiv: bool) -> Self {
        Self { fast_fdiv }
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, _: Target) -> Option<Signature> {
        Signature::of::<Args, Threads>(WORKGROUP, 0)
    }
}

instances! {
    welford_probe_fast: (true),
    welford_probe_exact: (false),
}

/// The statistics of both `sides`, and then their merge.
pub fn case<const FAST_FDIV: bool>(sides: [impl Iterator<Item = f32>; 2]) -> [Welford<f32>; 3] {
    let [a, b] = sides.map(|side| side.fold(Welford::default(), welford_update::<f32, FAST_FDIV>));
    [a, b, welford_merge::<f32, FAST_FDIV>(a, b)]
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Threads, const FAST_FDIV: bool = I.fast_fdiv)]
fn probe<const FAST_FDIV: bool>(thread: &mut Thread, args: Args) {
    let (Args { values, counts, results, side }, number) = (args, thread.workgroup * WORKGROUP + thread.index);
    let Some(first) = counts.get(2 * number) else { return };
    let counts = [first, counts.get(2 * number + 1).unwrap_or(0)];
    let side = move |at: usize| {
        let start = (2 * number + at as u32) * side;
        (0..counts[at].cast_unsigned()).map(move |index| values.get(start + index).unwrap_or(f32::NAN))
    };
    let found = case::<FAST_FDIV>([side(0), side(1)]);
    unrolled!(at below 3 => {
        let Welford { mean, m2, count } = found[at];
        let places = unrolled!(word in 3 => 9 * number + (3 * at + word) as u32);
        let words = [mean.to_bits().into(), m2.to_bits().into(), count.into()];
        // SAFETY: there are results for each case that has counts.
        unsafe { Elements::new(results, 0, 32).store(places, [true; 3], words) };
    });
}
