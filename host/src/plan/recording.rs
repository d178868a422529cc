//! Plans that are prepared together once, and replayed.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::workspace::Workspace;
use super::{Plan, Problem, Work};
use crate::runtime::allocation::{Access, Allocation, Claim};
use crate::runtime::backend::Replay;
use crate::runtime::launch::Launch;
use crate::types::error::require;
use crate::{Device, Error, Result, Stream};

/// Collects plans, in order, for a [`Recording`]. None of them runs meanwhile.
#[must_use = "a recorder does nothing until it is finished and replayed"]
pub struct Recorder {
    device: Device,
    /// What a GPU runs.
    launches: Vec<Launch>,
    /// What the CPU runs.
    problems: Vec<Box<dyn Problem>>,
    workspace_bytes: usize,
    /// By address, each once, so that a replay's claims are not rivals of each other.
    buffers: BTreeMap<u64, (Arc<Allocation>, Access)>,
}

impl Recorder {
    /// An empty sequence for `device`.
    pub fn new(device: &Device) -> Self {
        let (launches, problems, buffers) = Default::default();
        Self { device: device.clone(), launches, problems, workspace_bytes: 0, buffers }
    }

    /// Appends `plan` and ends its borrows, so the next plan can read what it writes. It will use
    /// the recording's workspace, even if it was lent one.
    ///
    /// Its tensors must be views of [`Buffer`](crate::Buffer)s: a recording cannot keep a slice or
    /// a foreign pointer alive. After an error the recorder is as it was.
    pub fn add(&mut self, plan: Plan<'_>) -> Result<()> {
        require!(
            plan.device.shares_memory_with(&self.device),
            "the plan is for another Device ({}) than the one that is recording ({})",
            plan.device.info().id,
            self.device.info().id
        );
        if let Some(name) = plan.buffers.foreign {
            return Err(Error::InvalidArgument(format!(
                "{name} is a slice or a foreign pointer, which a recording cannot keep alive: copy \
                 it to a `Buffer`, and record a view of that"
            )));
        }
        let mut launches = Vec::new();
        plan.visit_launches(&mut |launch| launches.push(launch.clone()))?;
        self.launches.append(&mut launches);
        self.workspace_bytes = self.workspace_bytes.max(plan.workspace_bytes());
        for (memory, is_written) in plan.buffers.iter() {
            let read = || (Arc::clone(memory), Access::ReplayRead);
            let (_, access) = self.buffers.entry(memory.address).or_insert_with(read);
            if is_written {
                *access = Access::ReplayWrite;
            }
        }
        if let (Work::Problem(problem), true) = (plan.work, self.device.is_cpu()) {
            self.problems.push(problem);
        }
        Ok(())
    }

    /// Allocates the workspace, loads the kernels and prepares the launches. It waits for the
    /// device.
    pub fn finish(self) -> Result<Recording> {
        let Self { device, mut launches, problems, workspace_bytes, buffers } = self;
        let mut workspace = Workspace::new(workspace_bytes);
        workspace.allocate_unless_lent(&device)?;
        launches.iter_mut().for_each(|launch| workspace.place(launch));
        let prepared = (!launches.is_empty()).then(|| device.record(&launches)).transpose()?;
        // The workspace is zeroed on the device's queue, which `replay_on` has no order against.
        device.synchronize()?;
        let buffers = buffers.into_values().filter(|(memory, _)| memory.bytes > 0).collect();
        Ok(Recording { device, prepared, problems, workspace, buffers })
    }
}

/// A sequence of operations that runs as one: a graph on `cuda` and `hip`, and prepared packets on
/// `hsa`. A replay gives the same bits as running its plans in turn.
///
/// It borrows nothing. Between replays its buffers can be written, read, and used by other plans
/// and recordings. The memory of one that is dropped lasts as long as the recording. Shapes, offsets
/// and options stay as they were recorded. Dropping it waits for the device.
///
/// ```
/// use ferrotile::{Device, DeviceId, Norm, Recorder};
///
/// let device = Device::open(DeviceId::Auto)?;
/// let [mut x, mut y, mut sum] = [device.zeros::<f32>(2)?, device.zeros(2)?, device.zeros(2)?];
/// let mut recorder = Recorder::new(&device);
/// for _ in 0..3 {
///     let norm = Norm::new(x.view(&[2])?, y.view_mut(&[2])?);
///     recorder.add(norm.residual_in_place(sum.view_mut(&[2])?).plan(&device)?)?;
/// }
/// let mut recording = recorder.finish()?;
/// x.write(0, &[1.0, 2.0])?;
/// recording.replay()?;
/// assert_eq!(sum.to_vec()?, [3.0, 6.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
pub struct Recording {
    device: Device,
    /// None if there is no launch.
    prepared: Option<Box<dyn Replay>>,
    problems: Vec<Box<dyn Problem>>,
    workspace: Workspace,
    buffers: Vec<(Arc<Allocation>, Access)>,
}

impl Recording {
    /// The size of its one workspace, which is the largest that any of its plans needs.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace.bytes
    }

    /// Runs the operations on what their buffers hold now. On a GPU this allocates nothing, and
    /// returns before they complete.
    ///
    /// It checks no values, on any device: what [`ConvertFp8`](crate::ConvertFp8) would refuse
    /// becomes NaN.
    ///
    /// Threads may share a buffer that none of them writes. Otherwise, a call that uses the buffer
    /// and overlaps this one makes either of them an error, and that one does nothing.
    pub fn replay(&mut self) -> Result<()> {
        // SAFETY: the device's own queue orders the replay with every use of its buffers.
        unsafe { self.submit(None) }
    }

    /// Replays on the application's stream. Devices take the same streams as for [`Plan::run_on`].
    ///
    /// # Safety
    /// - `stream` is null, or a live stream on this device's GPU that is not being captured.
    /// - The recording outlives the replay: wait for `stream` before dropping it.
    /// - The caller orders the replay with this recording's others, and with all other work on its
    ///   buffers, as for [`Plan::run_on`].
    pub unsafe fn replay_on(&mut self, stream: Stream) -> Result<()> {
        stream.check(self.device.info().id)?;
        // SAFETY: as the caller promises.
        unsafe { self.submit(Some(stream)) }
    }

    /// # Safety
    /// With a stream, as for [`Self::replay_on`].
    unsafe fn submit(&mut self, stream: Option<Stream>) -> Result<()> {
        let _claim = Claim::new(self.buffers.iter().map(|(memory, access)| (&**memory, *access)))?;
        // SAFETY: planning keeps every access inside the workspace and the buffers, which are alive
        // and claimed.
        unsafe {
            match &self.prepared {
                Some(prepared) => prepared.replay(stream),
                None => self.problems.iter().try_for_each(|problem| problem.run_all_on_cpu()),
            }
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("device", &self.device).finish_non_exhaustive()
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").field("device", &self.device).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
