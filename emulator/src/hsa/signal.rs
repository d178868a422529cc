//! Signals. Waiting for one, or polling it, is what starts the work that will complete it.

use std::mem;
use std::sync::{Arc, Condvar, PoisonError};
use std::time::Duration;

use super::abi::*;
use super::pointers::{Handles, Out};
use super::queue;
use super::report::{Error, Result, require};
use super::state::{Shared, State, new_handle, tolerate};

#[derive(Default)]
pub struct Signal {
    pub value: i64,
    /// Unfinished jobs that will decrement it.
    pub pending: u32,
    /// Whether the next wait that would block returns at once instead.
    pub wakes_early: bool,
    /// The start and end of the last dispatch that completed it, if that was profiled.
    pub times: Option<[u64; 2]>,
    pub waiters: u32,
    changed: Arc<Condvar>,
}

impl Signal {
    fn wake_waiters(&self) {
        if self.waiters > 0 {
            self.changed.notify_all();
        }
    }
}

impl State {
    pub fn signal(&mut self, handle: u64) -> Result<&mut Signal> {
        let stale = || Error::stale(STATUS_ERROR_INVALID_SIGNAL, "signal", handle);
        self.signals.get_mut(&handle).ok_or_else(stale)
    }

    pub fn update_signal(&mut self, handle: u64, update: impl FnOnce(&mut Signal)) -> Result {
        let signal = self.signal(handle)?;
        update(signal);
        signal.wake_waiters();
        for engine in self.engines.values_mut() {
            if engine.jobs.front().is_some_and(|job| job.dependencies.contains(&handle)) {
                engine.wake();
            }
        }
        Ok(())
    }

    /// Ends every wait early, so that the host looks at its error flags.
    pub fn wake_waiters(&self) {
        self.signals.values().for_each(Signal::wake_waiters);
    }
}

pub fn create(
    shared: &Shared,
    value: i64,
    count: u32,
    consumers: Handles,
    out: Out<u64>,
) -> Result {
    let mut state = shared.enter_to_allocate()?;
    out.check()?;
    if count > 0 {
        shared.nodes_in(&consumers, count)?;
    }
    let handle = new_handle();
    state.signals.insert(handle, Signal { value, ..Signal::default() });
    state.live.signals += 1;
    out.set(handle)
}

pub fn destroy(shared: &Shared, handle: u64) -> Result {
    let mut state = shared.enter()?;
    let mut in_use = false;
    state.update_signal(handle, |signal| in_use = signal.pending > 0 || signal.waiters > 0)?;
    state.signals.remove(&handle);
    state.live.signals -= 1;
    tolerate(in_use, "unfinished work or a waiting thread still uses the signal")
}

pub fn load(shared: &Shared, handle: u64) -> Result<i64> {
    let mut state = shared.enter()?;
    state.demand(handle);
    Ok(state.signal(handle)?.value)
}

pub fn store(shared: &Shared, handle: u64, value: i64) -> Result {
    let mut state = shared.enter()?;
    if let Some(queue) = queue::of_doorbell(handle) {
        return queue::ring_doorbell(shared, &mut state, queue, value as u64);
    }
    let mut in_use = false;
    state.update_signal(handle, |signal| (signal.value, in_use) = (value, signal.pending > 0))?;
    tolerate(in_use, "the signal is overwritten before the work that completes it has finished")
}

pub fn add(shared: &Shared, handle: u64, value: i64) -> Result {
    shared.enter()?.update_signal(handle, |signal| signal.value = signal.value.wrapping_add(value))
}

pub fn subtract(shared: &Shared, handle: u64, value: i64) -> Result {
    add(shared, handle, value.wrapping_neg())
}

pub fn wait(
    shared: &Shared,
    handle: u64,
    condition: u32,
    compare: i64,
    timeout: u64,
    wait_state: u32,
) -> Result<i64> {
    let mut state = shared.enter()?;
    let signal = state.signal(handle)?;
    require!(
        condition <= SIGNAL_CONDITION_GTE && wait_state <= WAIT_STATE_ACTIVE,
        STATUS_ERROR_INVALID_ARGUMENT,
        "condition {condition} or wait state {wait_state} does not exist"
    );
    let satisfied = match condition {
        SIGNAL_CONDITION_EQ => signal.value == compare,
        SIGNAL_CONDITION_NE => signal.value != compare,
        SIGNAL_CONDITION_LT => signal.value < compare,
        _ => signal.value >= compare,
    };
    if satisfied || mem::take(&mut signal.wakes_early) {
        return Ok(signal.value);
    }
    signal.waiters += 1;
    let changed = Arc::clone(&signal.changed);
    state.demand(handle);
    let woken = changed.wait_timeout(state, Duration::from_nanos(timeout));
    let (mut state, _) = woken.unwrap_or_else(PoisonError::into_inner);
    let signal = state.signal(handle)?;
    signal.waiters -= 1;
    Ok(signal.value)
}

pub fn dispatch_time(shared: &Shared, agent: u64, handle: u64, out: Out<[u64; 2]>) -> Result {
    let mut state = shared.enter()?;
    let is_gpu = shared.nodes[shared.node(agent)?].kind.is_gpu();
    require!(is_gpu, STATUS_ERROR_INVALID_AGENT, "the agent is not a GPU");
    let times = state.signal(handle)?.times;
    out.set(times.unwrap_or_default())?;
    tolerate(times.is_none(), "no dispatch on a profiled queue has completed the signal")
}
