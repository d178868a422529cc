//! Capturing launches into a graph, and replaying it.

use std::sync::Arc;

use super::Streamed;
use super::raw::{self, Executable, Graph, GraphFlags, Stream};
use super::vendor::{Owned, Vendor, call};
use crate::Result;
use crate::runtime::backend::{Backend, Replay};
use crate::runtime::launch::Launch;

impl<V: Vendor> Streamed<V> {
    /// An executable graph of what `work` puts on the stream that it is given. None of it runs.
    /// Capturing the device's own stream would take other threads' launches into the graph.
    pub(super) fn capture(
        &self,
        work: impl FnOnce(Stream) -> Result<()>,
    ) -> Result<Owned<V, Executable>> {
        let (vendor, stream) = (&self.vendor, Owned::stream(&self.vendor)?);
        let mut worked = Ok(());
        let record = |graph: &mut Graph| {
            // SAFETY: the stream is alive and this thread's alone.
            unsafe { call!(vendor, begin_capture(stream.handle, raw::CAPTURE_THREAD_LOCAL)) }?;
            worked = work(stream.handle);
            // SAFETY: this thread began the capture.
            unsafe { call!(vendor, end_capture(stream.handle, graph)) }
        };
        // SAFETY: `record` makes a graph.
        let graph = unsafe { Owned::new(vendor, vendor.api().destroy_graph, record) };
        let graph = worked.and(graph)?;
        // SAFETY: the two functions are a pair, and the result does not depend on `graph`.
        unsafe {
            Owned::new(vendor, vendor.api().destroy_executable, |executable| {
                call!(vendor, instantiate_graph(executable, graph.handle, GraphFlags(0)))
            })
        }
    }
}

pub(super) struct Recorded<V: Vendor> {
    // Dropped in this order: the graph refers to the back end's modules.
    graph: Owned<V, Executable>,
    backend: Arc<Streamed<V>>,
}

impl<V: Vendor> Recorded<V> {
    /// Captures ordinary launches, so the graph keeps their attributes: clusters, and programmatic
    /// dependent launch (PDL).
    pub(super) fn new(backend: Arc<Streamed<V>>, launches: &[Launch]) -> Result<Self> {
        // While a capture is open, other threads cannot wait for the whole GPU, so compile first.
        launches.iter().try_for_each(|launch| backend.function(launch.kernel).map(drop))?;
        let graph = backend.capture(|stream| {
            // SAFETY: the arguments match their kernels', and nothing runs.
            launches.iter().try_for_each(|launch| unsafe { backend.submit(launch, stream, 1) })
        })?;
        Ok(Self { graph, backend })
    }
}

impl<V: Vendor> Replay for Recorded<V> {
    unsafe fn replay(&self, stream: Option<crate::Stream>) -> Result<()> {
        let Streamed { vendor, stream: own, .. } = &*self.backend;
        let stream = stream.map_or(own.handle, |stream| Stream(stream.handle()));
        // SAFETY: the graph is alive, and the caller vouches for its memory and the stream.
        vendor.enter(|| unsafe { call!(vendor, launch_graph(self.graph.handle, stream)) })
    }
}

impl<V: Vendor> Drop for Recorded<V> {
    fn drop(&mut self) {
        // The graph must outlive its replays. A failure means that the GPU is lost.
        let _ = self.backend.synchronize();
    }
}
