//! Timing by replaying a graph, which leaves the host's cost of launching out of the result.

use std::cell::Cell;
use std::time::Duration;

use super::Streamed;
use super::raw::{Event, Executable, Stream};
use super::vendor::{Owned, Vendor, call};
use crate::Result;

thread_local! {
    /// A device's stream, and the one that stands in for it while this thread captures.
    static DIVERSION: Cell<Option<(Stream, Stream)>> = const { Cell::new(None) };
}

/// Ends the diversion, even if the work being captured panics.
struct Diverted;

impl Drop for Diverted {
    fn drop(&mut self) {
        DIVERSION.set(None);
    }
}

impl<V: Vendor> Streamed<V> {
    /// The stream for this thread's launches and copies within the device.
    pub(super) fn work_stream(&self) -> Stream {
        match DIVERSION.get() {
            Some((from, to)) if from == self.stream.handle => to,
            _ => self.stream.handle,
        }
    }

    /// Puts what `work` launches on `stream`.
    pub(super) fn divert(
        &self,
        stream: Stream,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        DIVERSION.set(Some((self.stream.handle, stream)));
        let _diverted = Diverted;
        work()
    }

    /// Launches `graph` again and again with an event after each, and returns the times between
    /// events. The first launch is not timed: it uploads the graph and gets the host ahead.
    ///
    /// # Safety
    /// The graph and its buffers are alive.
    pub(super) unsafe fn time_graph(
        &self,
        graph: Executable,
        samples: usize,
    ) -> Result<Vec<Duration>> {
        let (vendor, destroy) = (&self.vendor, self.vendor.api().destroy_event);
        // SAFETY: the two functions are a pair.
        let event = |_| unsafe {
            Owned::new(vendor, destroy, |event| call!(vendor, create_event(event, 0)))
        };
        let events = (0..=samples).map(event).collect::<Result<Vec<_>>>()?;
        self.finish(|_, stream| {
            // SAFETY: the events are alive, and the caller vouches for the graph.
            events.iter().try_for_each(|event| unsafe {
                call!(vendor, launch_graph(graph, stream))?;
                call!(vendor, record_event(event.handle, stream))
            })
        })?;
        let between = |[start, end]: &[Owned<V, Event>; 2]| {
            let mut milliseconds = 0.0;
            // SAFETY: both events have completed.
            unsafe { call!(vendor, time_between(&mut milliseconds, start.handle, end.handle)) }?;
            Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
        };
        vendor.enter_relaxed(|| events.array_windows().map(between).collect())
    }
}
