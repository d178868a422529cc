//! Queues: a ring of packets that the host writes, its two indices, and its doorbell.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::abi::{self, *};
use super::engine::{Engine, Failure, Job, Work};
use super::packet::{self, Header, Words};
use super::pointers::{Address, Out, QueueCallback};
use super::report::{Error, Result, require};
use super::state::{Shared, State, tolerate};

#[repr(C, align(64))]
struct Slot([AtomicU32; 16]);

pub struct Ring {
    pub gpu: usize,
    pub callback: Option<(QueueCallback, Address)>,
    pub profiled: bool,
    slots: Box<[Slot]>,
    single_producer: bool,
    write_index: u64,
    read_index: u64,
    /// One past the highest index rung.
    rung: u64,
    rings: u64,
    /// The read index last loaded, unless the doorbell has rung since.
    polled: Option<u64>,
}

impl Ring {
    fn size(&self) -> u64 {
        self.slots.len() as u64
    }

    fn slot(&self, index: u64) -> &[AtomicU32; 16] {
        &self.slots[(index % self.size()) as usize].0
    }

    /// The packet at `index`, if its header is published.
    fn read(&self, index: u64) -> Option<Words> {
        let slot = self.slot(index);
        let header = Header(slot[0].load(Ordering::Acquire) as u16);
        let words = || slot.each_ref().map(|word| word.load(Ordering::Relaxed));
        (header.kind() != PACKET_TYPE_INVALID).then(words)
    }

    /// Hands a job's slot back to the host, which is before the job runs.
    pub fn fetch(&mut self, index: u64, job: &Job) -> Result {
        if self.read_index == index {
            require!(
                matches!(job.work, Work::Fail(_)) || self.read(index) == Some(job.words),
                STATUS_ERROR_INVALID_PACKET_FORMAT,
                "the packet changed between the doorbell and the read index passing it"
            );
            self.slot(index)[0].store(PACKET_TYPE_INVALID, Ordering::Release);
            self.read_index += 1;
        }
        Ok(())
    }

    fn note_doorbell(&mut self, index: u64) -> Result {
        const BAD: u32 = STATUS_ERROR_INVALID_PACKET_FORMAT;
        let Self { write_index, read_index, rung, .. } = *self;
        self.rings += 1;
        self.polled = None;
        require!(index < write_index, BAD, "{index} is not below the write index {write_index}");
        require!(index < read_index + self.size(), BAD, "packet {index} overwrote an unread one");
        let falls = self.single_producer && index + 1 < rung;
        require!(!falls, BAD, "{index} is a step back, on a single-producer queue");
        // Another producer's late ring is legal, but cannot make more rings than packets.
        let masked = index < rung && index == rung % self.size() && self.rings > rung;
        require!(!masked, BAD, "{index} is the masked index of packet {rung}");
        let published = index < read_index || self.read(index).is_some();
        require!(published, BAD, "the header of packet {index} is not published");
        self.rung = rung.max(index + 1);
        Ok(())
    }
}

/// A doorbell's handle is its queue's address plus one.
pub fn of_doorbell(signal: u64) -> Option<u64> {
    (signal % 2 == 1).then(|| signal - 1)
}

impl State {
    fn queue(&mut self, key: u64) -> Result<&mut Engine> {
        let engine = self.engines.get_mut(&key).filter(|engine| engine.ring.is_some());
        engine.ok_or_else(|| stale(key))
    }

    fn ring(&mut self, key: u64) -> Result<&mut Ring> {
        self.queue(key)?.ring.as_mut().ok_or_else(|| stale(key))
    }
}

fn stale(key: u64) -> Error {
    Error::stale(STATUS_ERROR_INVALID_QUEUE, "queue", key)
}

#[expect(clippy::too_many_arguments, reason = "HSA's signature")]
pub fn create(
    shared: &Arc<Shared>,
    agent: u64,
    size: u32,
    kind: u32,
    callback: Option<QueueCallback>,
    data: Address,
    _private_segment_size: u32,
    _group_segment_size: u32,
    out: Out<Address>,
) -> Result {
    let mut state = shared.enter_to_allocate()?;
    out.check()?;
    let gpu = shared.node(agent)?;
    let is_gpu = shared.nodes[gpu].kind.is_gpu();
    require!(is_gpu, STATUS_ERROR_INVALID_QUEUE_CREATION, "the agent is not a GPU");
    let sizes = shared.config.queue_min_size..=shared.config.queue_max_size;
    require!(
        size.is_power_of_two() && sizes.contains(&size),
        STATUS_ERROR_INVALID_ARGUMENT,
        "the size {size} is not a power of two in {sizes:?}"
    );
    require!(kind <= QUEUE_TYPE_SINGLE, STATUS_ERROR_INVALID_ARGUMENT, "bad queue type {kind}");

    // The bodies start as junk, so that a field which the host leaves out is noticed.
    let word = |i| AtomicU32::new(if i == 0 { PACKET_TYPE_INVALID } else { u32::MAX });
    let ring = Ring {
        gpu,
        callback: callback.map(|callback| (callback, data)),
        profiled: false,
        slots: (0..size).map(|_| Slot(std::array::from_fn(word))).collect(),
        single_producer: kind == QUEUE_TYPE_SINGLE,
        write_index: 0,
        read_index: 0,
        rung: 0,
        rings: 0,
        polled: None,
    };
    let mut queue = Box::new(abi::Queue {
        r#type: kind,
        features: QUEUE_FEATURE_KERNEL_DISPATCH,
        base_address: ring.slots.as_ptr().expose_provenance(),
        doorbell_signal: 0,
        size,
        reserved1: 0,
        id: state.queue_structs.len() as u64,
    });
    let key = (&raw mut *queue).expose_provenance() as u64;
    queue.doorbell_signal = key + 1;
    let engine = Engine::start(shared, key, Some(ring))?;
    state.engines.insert(key, engine);
    state.queue_structs.push(queue);
    state.live.queues += 1;
    out.set(Address::new(key))
}

pub fn destroy(shared: &Shared, queue: Address) -> Result {
    let mut state = shared.enter()?;
    let (key, paused) = (queue.get(), state.paused);
    // A host cannot drain a queue that the owner has stalled.
    let jobs = &state.queue(key)?.jobs;
    let stalled = paused || jobs.iter().any(|job| matches!(job.work, Work::Hang));
    let undrained = !jobs.is_empty() && !stalled;
    state.suspend(key);
    let engine = state.engines.remove(&key);
    state.live.queues -= 1;
    drop(state);
    engine.into_iter().for_each(Engine::stop);
    tolerate(undrained, "the queue still has unfinished packets")
}

pub fn inactivate(shared: &Shared, queue: Address) -> Result {
    let mut state = shared.enter()?;
    state.queue(queue.get())?;
    state.suspend(queue.get());
    Ok(())
}

pub fn load_read_index(shared: &Shared, queue: Address) -> Result<u64> {
    let mut state = shared.enter()?;
    let paused = state.paused;
    let engine = state.queue(queue.get())?;
    let ring = engine.ring.as_mut().ok_or_else(|| stale(queue.get()))?;
    if let (Some(job), false) = (engine.jobs.front(), paused) {
        // A changed packet stays unread, and the processor reports it.
        let _ = ring.fetch(engine.completed, job);
    }
    let index = ring.read_index;
    // One look before each packet is routine. A full ring or a second look is a wait.
    let full = ring.write_index.saturating_sub(index) + 1 >= ring.size();
    if ring.polled.replace(index) == Some(index) || full {
        engine.release_all();
    }
    Ok(index)
}

pub fn load_write_index(shared: &Shared, queue: Address) -> Result<u64> {
    add_write_index(shared, queue, 0)
}

pub fn store_write_index(shared: &Shared, queue: Address, value: u64) -> Result {
    shared.enter()?.ring(queue.get())?.write_index = value;
    Ok(())
}

pub fn add_write_index(shared: &Shared, queue: Address, value: u64) -> Result<u64> {
    let mut state = shared.enter()?;
    let ring = state.ring(queue.get())?;
    let old = ring.write_index;
    ring.write_index = old.wrapping_add(value);
    Ok(old)
}

pub fn set_profiler_enabled(shared: &Shared, queue: Address, enable: i32) -> Result {
    let mut state = shared.enter()?;
    let ring = state.ring(queue.get())?;
    let late = enable != 0 && !ring.profiled && ring.rung > 0;
    ring.profiled = enable != 0;
    tolerate(late, "profiling must be enabled before the queue's first packet")
}

/// Accepts the published packets up to `index`, noting them and their arguments as they are now.
pub fn ring_doorbell(shared: &Shared, state: &mut State, key: u64, index: u64) -> Result {
    if state.queue(key)?.is_suspended() {
        return Ok(());
    }
    if let Err(error) = state.ring(key)?.note_doorbell(index) {
        let status = state.record("doorbell", error);
        state.submit(key, Job::new(Work::Fail(Failure::Queue(status))));
        state.queue(key)?.release_all();
        return Ok(());
    }
    loop {
        let next = state.queue(key)?.submitted();
        let ring = state.ring(key)?;
        let Some(words) = (next < ring.rung).then(|| ring.read(next)).flatten() else {
            return Ok(());
        };
        let gpu = ring.gpu;
        let job = packet::accept(shared, state, packet::Arrival { key, gpu, index: next, words });
        state.submit(key, job);
    }
}
