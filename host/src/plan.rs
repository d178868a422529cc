//! An operation that is validated and ready to run.

use std::fmt;
use std::marker::PhantomData;

use crate::backend::Gpu;
use crate::launch::Launch;
use crate::{Device, Result, cast, cpu, norm};

/// A validated operation, as plain data.
#[expect(clippy::large_enum_variant, reason = "planning does not allocate")]
pub(crate) enum Problem {
    Cast(cast::Problem),
    Norm(norm::Problem),
}

impl Problem {
    /// Calls `visit` on each launch that solves the problem on `gpu`, in order.
    fn launches(&self, gpu: &Gpu, visit: &mut dyn FnMut(&Launch) -> Result<()>) -> Result<()> {
        match self {
            Self::Cast(problem) => cast::launches(problem, gpu, visit),
            Self::Norm(problem) => norm::launches(problem, gpu, visit),
        }
    }
}

/// An operation that has been validated for one device and keeps its tensors borrowed. It can run
/// any number of times. On a GPU, runs after the first allocate nothing.
pub struct Plan<'a> {
    device: &'a Device,
    problem: Problem,
    /// The launch, once a run has shown that there is only one.
    only: Option<Launch>,
    tensors: PhantomData<&'a mut [u8]>,
}

impl<'a> Plan<'a> {
    /// # Safety
    /// `problem` describes memory of `device` that is borrowed for `'a`, exclusively where it is
    /// written.
    pub(crate) unsafe fn new(device: &'a Device, problem: Problem) -> Self {
        Self { device, problem, only: None, tensors: PhantomData }
    }

    /// Launches the operation. On a GPU this returns before it completes.
    pub fn run(&mut self) -> Result<()> {
        let backend = self.device.backend();
        // SAFETY: the tensors are still borrowed, as `new` requires, and planning keeps every
        // access inside them.
        unsafe {
            match (backend.gpu(), &self.problem) {
                (Some(_), _) if let Some(launch) = &self.only => backend.launch(launch),
                (Some(gpu), problem) => {
                    let (mut only, mut is_first) = (None, true);
                    problem.launches(&gpu, &mut |launch| {
                        only = std::mem::take(&mut is_first).then(|| launch.clone());
                        backend.launch(launch)
                    })?;
                    self.only = only;
                    Ok(())
                }
                (None, Problem::Cast(problem)) => {
                    cpu::cast(problem);
                    Ok(())
                }
                (None, Problem::Norm(problem)) => {
                    cpu::norm(problem);
                    Ok(())
                }
            }
        }
    }

    pub(crate) fn device(&self) -> &'a Device {
        self.device
    }

    /// The launches that `run` makes; none on the CPU.
    pub(crate) fn launches(&self) -> Result<Vec<Launch>> {
        let mut launches = Vec::new();
        if let Some(gpu) = self.device.backend().gpu() {
            self.problem.launches(&gpu, &mut |launch| {
                launches.push(launch.clone());
                Ok(())
            })?;
        }
        Ok(launches)
    }
}

impl fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("device", self.device).finish_non_exhaustive()
    }
}
