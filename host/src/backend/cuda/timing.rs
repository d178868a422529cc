//! Timing by replaying a graph, which leaves the host's cost of launching out of the result.

use std::cell::Cell;
use std::time::Duration;

use super::Cuda;
use super::context::Owned;
use super::driver::{self, Api, Handle, call};
use crate::Result;

thread_local! {
    /// A device's stream, and the one that stands in for it while this thread captures. Capturing
    /// the device's own would take other threads' launches into the graph.
    static DIVERSION: Cell<Option<(Handle, Handle)>> = const { Cell::new(None) };
}

/// Ends the diversion, even if the work being captured panics.
struct Diverted;

impl Drop for Diverted {
    fn drop(&mut self) {
        DIVERSION.set(None);
    }
}

impl Cuda {
    /// The stream for this thread's launches and copies within the device.
    pub(super) fn work_stream(&self) -> Handle {
        match DIVERSION.get() {
            Some((from, to)) if from == self.stream.handle => to,
            _ => self.stream.handle,
        }
    }

    /// An executable graph of what `work` launches. None of it runs.
    pub(super) fn capture(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Owned> {
        let (api, stream) = (Api::get()?, self.context.stream()?);
        let mut worked = Ok(());
        let record = |graph: &mut Handle| {
            let mode = driver::CAPTURE_MODE_THREAD_LOCAL;
            // SAFETY: the stream is alive and this thread's alone.
            unsafe { call!(api, cuStreamBeginCapture_v2(stream.handle, mode)) }?;
            DIVERSION.set(Some((self.stream.handle, stream.handle)));
            let _diverted = Diverted;
            worked = work();
            // SAFETY: this thread began the capture.
            unsafe { call!(api, cuStreamEndCapture(stream.handle, graph)) }
        };
        // SAFETY: `record` makes a graph.
        let graph = unsafe { self.context.own(api.cuGraphDestroy, record) };
        let graph = worked.and(graph)?;
        // SAFETY: the two functions are a pair, and the result does not depend on `graph`.
        unsafe {
            self.context.own(api.cuGraphExecDestroy, |executable| {
                call!(api, cuGraphInstantiateWithFlags(executable, graph.handle, 0))
            })
        }
    }

    /// Launches `graph` again and again with an event after each, and returns the times between
    /// events. The first launch is not timed: it uploads the graph and gets the host ahead.
    ///
    /// # Safety
    /// The graph's buffers are alive.
    pub(super) unsafe fn replay(&self, graph: &Owned, samples: usize) -> Result<Vec<Duration>> {
        let api = Api::get()?;
        // SAFETY: the two functions are a pair.
        let event = |_| unsafe {
            self.context.own(api.cuEventDestroy_v2, |event| call!(api, cuEventCreate(event, 0)))
        };
        let events = (0..=samples).map(event).collect::<Result<Vec<_>>>()?;
        self.finish(|api, stream| {
            // SAFETY: the graph and the events are alive, and the caller vouches for the buffers.
            events.iter().try_for_each(|event| unsafe {
                call!(api, cuGraphLaunch(graph.handle, stream))?;
                call!(api, cuEventRecord(event.handle, stream))
            })
        })?;
        let between = |[start, end]: &[Owned; 2]| {
            let mut milliseconds = 0.0;
            // SAFETY: both events have completed.
            unsafe { call!(api, cuEventElapsedTime(&mut milliseconds, start.handle, end.handle)) }?;
            Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
        };
        self.context.enter(|_| events.array_windows().map(between).collect())
    }
}
