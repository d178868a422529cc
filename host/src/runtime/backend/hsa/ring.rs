//! The ring of packets that the GPU reads, and the errors that it reports.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::agent::Agent;
use super::raw::*;
use super::runtime::{Owned, Runtime};
use crate::Result;

/// How many packets the host may be ahead of the GPU, where the agent allows it.
const PREFERRED_SIZE: u32 = 1024;

const PACKET_WORDS: usize = 16;

pub(super) struct Ring {
    runtime: Arc<Runtime>,
    // Dropped in this order: the queue's callback writes to `status`.
    queue: Owned<*mut hsa_queue_t>,
    status: Arc<AtomicU32>,
}

impl Ring {
    pub(super) fn new(gpu: &Agent) -> Result<Self> {
        unsafe extern "C" fn record(status: hsa_status_t, _: *mut hsa_queue_t, to: *mut c_void) {
            // SAFETY: `to` is the ring's `status`, which outlives the queue.
            unsafe { (*to.cast::<AtomicU32>()).store(status.0, Ordering::Release) };
        }
        let (runtime, api) = (Arc::clone(&gpu.runtime), &gpu.runtime.api);
        let size = PREFERRED_SIZE
            .max(gpu.info(HSA_AGENT_INFO_QUEUE_MIN_SIZE)?)
            .min(gpu.info(HSA_AGENT_INFO_QUEUE_MAX_SIZE)?);
        let status = Arc::new(AtomicU32::new(HSA_STATUS_SUCCESS.0));
        let (kind, data) = (HSA_QUEUE_TYPE_MULTI.0, Arc::as_ptr(&status).cast_mut().cast());
        // SAFETY: the two functions are a pair, and `status` outlives the queue.
        let queue = unsafe {
            runtime.own("creating a queue", api.hsa_queue_destroy, |queue| {
                (api.hsa_queue_create)(
                    gpu.handle,
                    size,
                    kind,
                    record,
                    data,
                    u32::MAX,
                    u32::MAX,
                    queue,
                )
            })
        }?;
        // SAFETY: the queue is live, and has had no packet yet.
        let enabled = unsafe { (api.hsa_amd_profiling_set_profiler_enabled)(queue.handle, 1) };
        runtime.check(enabled, "enabling timestamps")?;
        Ok(Self { runtime, queue, status })
    }

    fn layout(&self) -> &hsa_queue_t {
        // SAFETY: the structure lives as long as the queue, and never changes.
        unsafe { &*self.queue.handle }
    }

    /// How many packets may be unread at once. As in HIP, one slot is kept spare.
    pub(super) fn capacity(&self) -> u64 {
        u64::from(self.layout().size) - 1
    }

    /// How many packets the GPU has taken from the ring. They need not have completed.
    pub(super) fn read_index(&self) -> u64 {
        // SAFETY: the queue is live.
        unsafe { (self.runtime.api.hsa_queue_load_read_index_scacquire)(self.queue.handle) }
    }

    /// The error that has suspended the queue, if any.
    pub(super) fn error(&self) -> Option<hsa_status_t> {
        Some(hsa_status_t(self.status.load(Ordering::Acquire)))
            .filter(|&status| status != HSA_STATUS_SUCCESS)
    }

    /// Hands packets to the GPU, and rings once. Nothing here can fail, since a slot that is
    /// reserved and never published stalls the queue for good.
    ///
    /// # Safety
    /// There is a packet, and with these at most `capacity` are unread. Each is valid, and all that
    /// it refers to lives until it completes.
    pub(super) unsafe fn publish<Packet>(&self, packets: impl ExactSizeIterator<Item = Packet>) {
        const { assert!(size_of::<Packet>() == size_of::<[u32; PACKET_WORDS]>()) };
        let (api, layout, count) = (&self.runtime.api, self.layout(), packets.len() as u64);
        // SAFETY: a packet has no padding. A reserved slot is ours, but for its first word, which
        // the GPU may be polling: that is written last, atomically and with release order.
        unsafe {
            let first = (api.hsa_queue_add_write_index_screlease)(self.queue.handle, count);
            for (index, packet) in (first..).zip(packets) {
                let [header, body @ ..] =
                    std::mem::transmute_copy::<_, [u32; PACKET_WORDS]>(&packet);
                let position = (index % u64::from(layout.size)) as usize;
                let slot = layout.base_address.cast::<u32>().add(position * PACKET_WORDS);
                slot.add(1).copy_from_nonoverlapping(body.as_ptr(), body.len());
                AtomicU32::from_ptr(slot).store(header, Ordering::Release);
            }
            (api.hsa_signal_store_screlease)(layout.doorbell_signal, (first + count - 1) as i64);
        }
    }
}
