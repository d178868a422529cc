//! An in-order queue of launches, shared by threads, whose waits always end.
//!
//! Launches complete in order and each decrements the same signal, so that signal counts the
//! completed launches. It says when a block of arguments can be used again, when memory can be read
//! or freed, and whether the GPU is making progress. A batch of a replay's packets is one launch.
//!
//! As in HIP, fences between launches have agent scope. The first launch after the host touches
//! memory acquires at system scope, and a wait first queues a barrier that releases at that scope,
//! which counts as a launch here. On RDNA 4 every launch acquires at system scope, again as in HIP.

use std::ffi::c_void;
use std::iter;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ferrotile_device::target::Target;

use super::agent::Agent;
use super::packet::{self, Arguments};
use super::raw::*;
use super::ring::Ring;
use super::runtime::Owned;
use crate::{Error, Result};

/// The signal's value before any launch has completed.
const COUNTDOWN_START: i64 = i64::MAX;

/// A wait looks up this often, because a fault leaves the signal as it is.
const CHECKS_PER_SECOND: u64 = 50;

/// The most packets of a replay that share a ring of the doorbell and a signal. A wait sees no
/// progress within them.
const MAX_BATCH: u64 = 64;

pub(super) struct Queue {
    gpu: Agent,
    timeout: Duration,
    always_acquires: bool,
    timed_out: AtomicBool,
    /// Launches submitted. It changes only while `producer` is locked.
    submitted: AtomicU64,
    /// Launches known to have completed.
    completed: AtomicU64,
    /// Whether the host has touched the GPU's memory since the last launch.
    touched: AtomicBool,
    /// How many threads are copying.
    copiers: AtomicUsize,
    producer: Mutex<Producer>,
    // Dropped in this order: the ring's packets refer to the rest.
    ring: Ring,
    countdown: Owned<hsa_signal_t>,
    /// `ring.capacity()` blocks of `Arguments`, used in rotation.
    arguments: Owned<*mut c_void>,
    /// The signals that receive the timestamps of a stopwatch's start and stop.
    stopwatch: Mutex<[Owned<hsa_signal_t>; 2]>,
}

/// The right to publish packets.
#[derive(Default)]
struct Producer {
    written: u64,
    /// The ring's read index when it was last loaded.
    read: u64,
    /// Whether the host cannot yet see what the last launch writes.
    unreleased: bool,
}

/// No lock here guards anything that a panic could leave half done.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Queue {
    /// The device is lost if no launch completes for `timeout` while the host waits for one.
    pub(super) fn new(gpu: &Agent, target: Target, timeout: Duration) -> Result<Self> {
        let (runtime, ring) = (&gpu.runtime, Ring::new(gpu)?);
        let bytes = ring.capacity() as usize * size_of::<Arguments>();
        let arguments = gpu.host_memory(bytes, "allocating memory for kernel arguments")?;
        Ok(Self {
            gpu: gpu.clone(),
            timeout,
            always_acquires: target.spec().needs_system_acquire,
            timed_out: AtomicBool::new(false),
            submitted: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            touched: AtomicBool::new(false),
            copiers: AtomicUsize::new(0),
            producer: Mutex::default(),
            ring,
            countdown: runtime.signal(COUNTDOWN_START)?,
            arguments,
            stopwatch: Mutex::new([runtime.signal(0)?, runtime.signal(0)?]),
        })
    }

    /// Fails, for good, once the device is lost.
    pub(super) fn check(&self) -> Result<()> {
        self.gpu.runtime.check_faults()?;
        let cause = if let Some(status) = self.ring.error() {
            format!("its queue stopped: {}", self.gpu.runtime.describe(status))
        } else if self.timed_out.load(Ordering::Relaxed) {
            format!("no launch completed in {:?}; {} sets that limit", self.timeout, super::TIMEOUT)
        } else {
            return Ok(());
        };
        Err(Error::DeviceLost(format!("the GPU is lost: {cause}")))
    }

    /// Queues a dispatch, waiting first if the queue is full.
    ///
    /// # Safety
    /// But for its header, its arguments' address and its signal, `packet` is valid. Its kernel and the memory
    /// that the kernel uses live until it completes.
    pub(super) unsafe fn dispatch(
        &self,
        mut packet: hsa_kernel_dispatch_packet_t,
        arguments: Arguments,
    ) -> Result<()> {
        let mut producer = lock(&self.producer);
        let (launch, blocks) = (self.submitted.load(Ordering::Relaxed), self.ring.capacity());
        if launch >= self.completed.load(Ordering::Acquire) + blocks {
            // Waiting for half the queue saves waking once for every launch.
            self.wait_for(launch - blocks / 2)?;
        }
        // SAFETY: the launch that last used this block has completed.
        unsafe {
            let block = self.arguments.handle.cast::<Arguments>().add((launch % blocks) as usize);
            block.write_unaligned(arguments);
            packet.kernarg_address = block.cast();
            self.submit(&mut producer, &[packet])
        }
    }

    /// Queues dispatches that have arguments of their own, waiting whenever the queue is full.
    ///
    /// # Safety
    /// As for [`Self::dispatch`]. The arguments too are valid until their packets complete.
    pub(super) unsafe fn replay(&self, packets: &[hsa_kernel_dispatch_packet_t]) -> Result<()> {
        // With at most half the ring, the GPU still has work while the host waits for room.
        let (mut producer, most) = (lock(&self.producer), self.ring.capacity().div_ceil(2));
        let mut batches = packets.chunks(MAX_BATCH.min(most) as usize);
        // SAFETY: as the caller promises.
        batches.try_for_each(|batch| unsafe { self.submit(&mut producer, batch) })
    }

    /// Publishes `batch` as one launch: only its last packet has the signal.
    ///
    /// # Safety
    /// As for [`Self::replay`]. The batch is not empty, and the ring could hold it.
    unsafe fn submit(
        &self,
        producer: &mut Producer,
        batch: &[hsa_kernel_dispatch_packet_t],
    ) -> Result<()> {
        self.make_room(producer, batch.len() as u64)?;
        let launch = self.submitted.load(Ordering::Relaxed);
        // The host rewrites the blocks of arguments on each lap, so a lap starts with an acquire.
        let is_stale = self.touched.swap(false, Ordering::AcqRel)
            || launch.is_multiple_of(self.ring.capacity());
        let release = self.copiers.load(Ordering::Acquire) > 0;
        producer.unreleased = !release;
        let packets = batch.iter().enumerate().map(|(at, &(mut packet))| {
            let acquire = is_stale && at == 0 || self.always_acquires;
            packet.header = packet::header(HSA_PACKET_TYPE_KERNEL_DISPATCH, acquire, release);
            if at + 1 == batch.len() {
                packet.completion_signal = self.countdown.handle;
            }
            packet
        });
        // SAFETY: the ring has room, and the caller vouches for the packets.
        unsafe { self.ring.publish(packets) };
        self.submitted.store(launch + 1, Ordering::Release);
        Ok(())
    }

    /// Waits for every launch submitted before this call, and for their writes to reach the host.
    pub(super) fn drain(&self) -> Result<()> {
        let mut producer = lock(&self.producer);
        if producer.unreleased {
            self.make_room(&mut producer, 1)?;
            // SAFETY: the ring has room, and the signal outlives it.
            unsafe { self.ring.publish(iter::once(packet::barrier(self.countdown.handle))) };
            self.submitted.fetch_add(1, Ordering::Release);
            producer.unreleased = false;
        }
        let submitted = self.submitted.load(Ordering::Relaxed);
        drop(producer);
        self.wait_for(submitted)
    }

    /// Runs one of the runtime's copies, after earlier launches and before later ones. Other threads
    /// may launch on its source meanwhile, so their launches release at system scope.
    pub(super) fn in_order(&self, copy: impl FnOnce() -> Result<()>) -> Result<()> {
        self.copiers.fetch_add(1, Ordering::AcqRel);
        let copied = self.drain().and_then(|()| copy());
        self.copiers.fetch_sub(1, Ordering::AcqRel);
        self.touch();
        copied
    }

    /// Makes the next launch see what the host has written to the GPU's memory.
    pub(super) fn touch(&self) {
        self.touched.store(true, Ordering::Release);
    }

    /// Drains the queue if it can, and says whether the GPU has stopped working on it. A fault
    /// suspends the queue, but a time-out cancels nothing.
    pub(super) fn stop(&self) -> bool {
        self.drain().is_ok() || !self.timed_out.load(Ordering::Relaxed)
    }

    /// The time by the GPU's clock between packets that come before and after what `work` queues.
    pub(super) fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let (runtime, stopwatch) = (&self.gpu.runtime, lock(&self.stopwatch));
        let [start, stop] = stopwatch.each_ref().map(|signal| signal.handle);
        self.mark(start)?;
        let worked = work();
        self.mark(stop)?;
        self.wait_until(|| self.sleep(stop, 1) < 1)?;
        worked?;
        let ticks = |signal| {
            // SAFETY: the signal's packet has completed, and nothing has used the signal since.
            let time = runtime.output("reading a timestamp", |time| unsafe {
                (runtime.api.hsa_amd_profiling_get_dispatch_time)(self.gpu.handle, signal, time)
            });
            time.map(|time| time.end)
        };
        let ticks = ticks(stop)?.saturating_sub(ticks(start)?);
        Ok(Duration::from_secs_f64(ticks as f64 / runtime.frequency as f64))
    }

    /// Queues a packet that only stamps one of the stopwatch's signals.
    fn mark(&self, signal: hsa_signal_t) -> Result<()> {
        let mut producer = lock(&self.producer);
        self.make_room(&mut producer, 1)?;
        // SAFETY: the ring has room, and the signal outlives it.
        unsafe {
            (self.gpu.runtime.api.hsa_signal_store_screlease)(signal, 1);
            self.ring.publish(iter::once(packet::barrier(signal)));
        }
        Ok(())
    }

    /// Waits until the ring can take `count` packets, which the caller must then publish. Reserving
    /// the slots only afterwards is what makes it safe to give up.
    fn make_room(&self, producer: &mut Producer, count: u64) -> Result<()> {
        self.check()?;
        let (written, capacity) = (producer.written + count, self.ring.capacity());
        if written - producer.read > capacity {
            self.wait_until(|| {
                producer.read = self.ring.read_index();
                let full = written - producer.read > capacity;
                if full {
                    self.sleep_until_completed(self.completed.load(Ordering::Acquire) + 1);
                }
                !full
            })?;
        }
        producer.written = written;
        Ok(())
    }

    fn wait_for(&self, launches: u64) -> Result<()> {
        self.wait_until(|| {
            self.completed.load(Ordering::Acquire) >= launches || {
                self.sleep_until_completed(launches);
                self.refresh() >= launches
            }
        })
    }

    /// Repeats `attempt`, which may sleep for a slice, until it succeeds or the device is lost.
    fn wait_until(&self, mut attempt: impl FnMut() -> bool) -> Result<()> {
        let mut progress = (self.completed.load(Ordering::Acquire), Instant::now());
        loop {
            self.check()?;
            if attempt() {
                return self.check();
            }
            let completed = self.refresh();
            if completed != progress.0 {
                progress = (completed, Instant::now());
            } else if progress.1.elapsed() >= self.timeout {
                self.timed_out.store(true, Ordering::Relaxed);
            }
        }
    }

    /// How many launches have completed by now.
    fn refresh(&self) -> u64 {
        // SAFETY: the signal is live.
        let value =
            unsafe { (self.gpu.runtime.api.hsa_signal_load_scacquire)(self.countdown.handle) };
        let completed = COUNTDOWN_START.abs_diff(value);
        self.completed.fetch_max(completed, Ordering::AcqRel);
        completed
    }

    /// Sleeps for at most a slice, until `launches` have completed. `launches` is not 0.
    fn sleep_until_completed(&self, launches: u64) {
        self.sleep(self.countdown.handle, COUNTDOWN_START - launches as i64 + 1);
    }

    /// Sleeps for at most a slice, until one of the queue's signals is below `limit`, and returns
    /// the value seen. It may wake early.
    fn sleep(&self, signal: hsa_signal_t, limit: i64) -> i64 {
        let runtime = &self.gpu.runtime;
        let (wait, ticks) =
            (runtime.api.hsa_signal_wait_scacquire, runtime.frequency / CHECKS_PER_SECOND);
        // SAFETY: the signal is live.
        unsafe { wait(signal, HSA_SIGNAL_CONDITION_LT, limit, ticks, HSA_WAIT_STATE_BLOCKED) }
    }
}
