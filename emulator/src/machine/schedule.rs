//! Shares a launch's workgroups among threads, in an order that the seed shuffles.

use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::launch::Launch;
use super::worker::Worker;
use super::{Counts, Fault};

/// Starting a thread costs about as much as running this many short waves.
const WAVES_PER_THREAD: u64 = 16;

/// A hash in which every bit of the input affects every bit of the output.
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

/// A permutation of `0..count`, for a count below 2^32.
#[derive(Clone, Copy)]
pub struct Shuffle {
    count: u64,
    start: u64,
    stride: u64,
}

impl Shuffle {
    pub fn new(count: u64, seed: u64) -> Self {
        fn gcd(a: u64, b: u64) -> u64 {
            if b == 0 { a } else { gcd(b, a % b) }
        }
        let hash = mix(seed);
        let mut stride = (hash >> 32) % count;
        while gcd(stride, count) != 1 {
            stride += 1;
        }
        Self { count, start: hash % count, stride }
    }

    pub fn get(self, turn: u64) -> u64 {
        (self.start + turn * self.stride) % self.count
    }
}

/// Threads are the launch's own, not a pool's: a runaway kernel must not starve other launches,
/// and the caller may be holding every thread of a pool while it waits.
pub fn run(launch: &Launch) -> Result<Counts, Fault> {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    let [x, y, z] = launch.workgroups.map(u64::from);
    let count = x * y * z;
    let waves = launch.waves([0; 3]) as u64;
    let threads = (count * waves / WAVES_PER_THREAD).min(count).clamp(1, *CORES as u64);
    let batch = (count / threads / 16).clamp(1, 64);
    let order = Shuffle::new(count, launch.options.seed);
    let (next, failed) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));
    let work = || {
        let mut worker = Worker::new(launch, &failed);
        let batches = std::iter::repeat_with(|| next.fetch_add(batch, Relaxed));
        for turn in batches.flat_map(|first| first..first + batch).take_while(|&turn| turn < count)
        {
            let index = order.get(turn);
            let id = [index % x, index / x % y, index / x / y].map(|id| id as u32);
            if let Err(fault) = worker.run_workgroup(turn, id) {
                failed.fetch_min(turn, Relaxed);
                return Err((turn, fault));
            }
        }
        Ok(worker.counts())
    };
    let outcome = thread::scope(|scope| {
        // If a thread cannot be started, the others do its share.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let own = work();
        let others = helpers
            .into_iter()
            .map(|helper| helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
        others.fold(own, combine)
    });
    outcome.map_err(|(_, fault)| fault)
}

type Outcome = Result<Counts, (u64, Fault)>;

/// The fault of the earliest turn wins, so the report does not depend on the threads' timing,
/// unless workgroups race.
fn combine(a: Outcome, b: Outcome) -> Outcome {
    match (a, b) {
        (Ok(mut total), Ok(more)) => {
            total += more;
            Ok(total)
        }
        (Err(a), Err(b)) => Err(if a.0 < b.0 { a } else { b }),
        (Err(fault), Ok(_)) | (Ok(_), Err(fault)) => Err(fault),
    }
}
