//! Packets and arguments that are written once, so that a replay only copies the packets.

use std::sync::Arc;

use super::packet::Arguments;
use super::raw::hsa_kernel_dispatch_packet_t;
use super::{Hsa, pointer};
use crate::runtime::backend::{Backend, Replay};
use crate::runtime::launch::Launch;
use crate::{Result, Stream};

pub(super) struct Recorded {
    backend: Arc<Hsa>,
    packets: Vec<hsa_kernel_dispatch_packet_t>,
    /// The address of a block of `Arguments` for each packet.
    arguments: u64,
}

// SAFETY: the packets point only at `arguments`, which never change.
unsafe impl Send for Recorded {}
// SAFETY: as for `Send`.
unsafe impl Sync for Recorded {}

impl Recorded {
    pub(super) fn new(backend: Arc<Hsa>, launches: &[Launch]) -> Result<Self> {
        backend.queue.check()?;
        let bytes = launches.len() * size_of::<Arguments>();
        let memory = backend.found.agent.host_memory(bytes, "allocating recorded arguments")?;
        let arguments = memory.into_handle().expose_provenance() as u64;
        let mut recorded = Self { backend, packets: Vec::with_capacity(launches.len()), arguments };
        for (at, launch) in launches.iter().enumerate() {
            let (mut packet, values) = recorded.backend.encode(launch)?;
            let block = pointer(arguments).cast::<Arguments>().wrapping_add(at);
            // SAFETY: there is a block for each launch, and the GPU knows of none yet.
            unsafe { block.write_unaligned(values) };
            packet.kernarg_address = block.cast();
            recorded.packets.push(packet);
        }
        recorded.backend.queue.touch();
        Ok(recorded)
    }
}

impl Replay for Recorded {
    unsafe fn replay(&self, stream: Option<Stream>) -> Result<()> {
        match stream {
            Some(_) => Err(Stream::refusal(self.backend.info().id)),
            // SAFETY: the packets are checked, their programs outlive the queue, and `free` waits.
            None => unsafe { self.backend.queue.replay(&self.packets) },
        }
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        // SAFETY: `new` took the arguments from one of the runtime's pools.
        unsafe { self.backend.retire(self.arguments) }
    }
}
