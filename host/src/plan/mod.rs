//! An operation that is validated and ready to run.

mod buffers;
mod operation;
mod overlap;
mod recording;
mod rows;
#[cfg(test)]
mod tests;
mod workspace;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use arrayvec::ArrayVec;
use buffers::Buffers;
use operation::MAX_ROLES;
pub(crate) use operation::{Operation, Problem, Role, Words, runnable};
pub use operation::{OperationDesc, Progress};
pub use recording::{Recorder, Recording};
pub(crate) use rows::{Axis, Batch, Distances, Each, MAX_WIDTH, PREFETCHED_BYTES, Rows};
use workspace::Workspace;

use crate::runtime::allocation::Claim;
use crate::runtime::backend::Gpu;
use crate::runtime::cache::{Lookup, Template};
use crate::runtime::launch::{Launch, Visit};
use crate::types::error::require;
use crate::{Device, Result, Stream, TensorMut};

/// An operation that has been validated for one device and keeps its tensors borrowed. It can run
/// any number of times. On a GPU, runs after the first allocate nothing, but for
/// [`ConvertFp8`](crate::ConvertFp8)'s on the host. Plans that feed each other go in a [`Recording`].
///
/// ```
/// use ferrotile::{Device, DeviceId, Norm};
///
/// let device = Device::open(DeviceId::Auto)?;
/// let (x, mut sum) = (device.upload(&[1.0f32, 2.0])?, device.zeros::<f32>(2)?);
/// let mut y = device.zeros::<f32>(2)?;
/// let norm = Norm::new(x.view(&[2])?, y.view_mut(&[2])?).residual_in_place(sum.view_mut(&[2])?);
/// let mut plan = norm.plan(&device)?;
/// for _ in 0..3 {
///     plan.run()?;
/// }
/// assert_eq!(sum.to_vec()?, [3.0, 6.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
pub struct Plan<'a> {
    device: &'a Device,
    work: Work,
    workspace: Workspace,
    buffers: Buffers<'a>,
    tensors: PhantomData<&'a mut [u8]>,
}

/// The address of each role's storage.
type Bases = [u64; MAX_ROLES];

enum Work {
    /// Launches that the cache has too, and where this plan's tensors are.
    Cached(Arc<Template>, Bases),
    /// What the CPU runs, and what a GPU turns into launches at each run if they are not kept.
    Problem(Box<dyn Problem>),
}

impl Work {
    fn new(device: &Device, operation: &impl Operation) -> Result<Self> {
        let roles = operation.roles();
        let roles = roles.as_ref();
        let mut bases = Bases::default();
        assert!(roles.len() <= MAX_ROLES, "an operation has too many roles");
        for (Role { name, tensor, .. }, base) in roles.iter().zip(&mut bases) {
            let Some(tensor) = tensor else { continue };
            require!(!tensor.desc().is_absent(), "{name} is absent, but is not optional");
            tensor.check_device(name, device)?;
            *base = tensor.base();
        }
        let in_place = overlap::check(roles)?;

        // The CPU has no kernel to choose, and validates as fast as it would look up.
        let Some(gpu) = device.backend().gpu() else {
            return operation.validate(device).map(Self::Problem);
        };
        let prepared = || {
            let problem = operation.validate(device)?;
            device.backend().prepare(&|visit| problem.launches(&gpu, visit)).map(|()| problem)
        };
        if !operation.is_worth_caching() {
            return prepared().map(Self::Problem);
        }
        let mut key = Words::default();
        key.operation(operation, roles);
        key.word(in_place);
        for bases in bases.chunks(8) {
            key.word(bases.iter().fold(0, |low_bytes, base| low_bytes << 8 | base & 0xFF));
        }
        let has_room = match device.cache().find(key.as_slice()) {
            Lookup::Hit(template) => return Ok(Self::Cached(template, bases)),
            Lookup::Miss { has_room } => has_room,
        };
        let problem = prepared()?;
        let names: ArrayVec<_, MAX_ROLES> = roles.iter().map(|role| role.name).collect();
        if has_room
            && let Some(template) = Template::new(
                |visit| problem.launches(&gpu, visit),
                &names,
                problem.workspace_bytes(),
            )
        {
            let template = Arc::new(template);
            device.cache().insert(key.as_slice(), Arc::clone(&template));
            return Ok(Self::Cached(template, bases));
        }
        Ok(Self::Problem(problem))
    }
}

impl<'a> Plan<'a> {
    /// # Safety
    /// The tensors of `operation` are borrowed for `'a`, exclusively where they are written.
    #[inline]
    pub(crate) unsafe fn new(device: &'a Device, operation: &impl Operation) -> Result<Self> {
        let work = Work::new(device, operation)?;
        let workspace = Workspace::new(match &work {
            _ if device.is_cpu() => 0,
            Work::Cached(template, _) => template.workspace_bytes,
            Work::Problem(problem) => problem.workspace_bytes(),
        });
        // SAFETY: as the caller promises.
        let buffers = unsafe { Buffers::of(operation.roles().as_ref()) };
        Ok(Self { device, work, workspace, buffers, tensors: PhantomData })
    }

    /// The bytes of scratch memory that the launches need. Most operations need none.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace.bytes
    }

    /// Lends the plan packed `memory` of any type, with at least [`Self::workspace_bytes`] from a
    /// multiple of 16 on. What it holds does not matter, before or after a run.
    pub fn lend_workspace(&mut self, memory: TensorMut<'a>) -> Result<()> {
        self.workspace.lend(&memory.into_inner(), self.device)
    }

    /// Launches the operation. On a GPU this returns before it completes.
    ///
    /// A plan that needs a workspace and was lent none allocates one, and so waits for the device
    /// when it is dropped.
    pub fn run(&mut self) -> Result<()> {
        self.workspace.allocate_unless_lent(self.device)?;
        // SAFETY: the device's own queue orders the launch with every use of its buffers.
        unsafe { self.submit(None) }
    }

    /// Launches the operation on the application's stream, and returns before it completes. It
    /// neither synchronises nor allocates device memory, so a graph can capture it. A plan that
    /// needs a workspace must have been [lent](Self::lend_workspace) one.
    ///
    /// `hip` and `cuda` devices take any stream of their GPU. The CPU takes only the null stream,
    /// and completes the operation before it returns. For `hsa` and `emulator` devices, whose
    /// queues are private, this is an error.
    ///
    /// ```
    /// use ferrotile::{DataType, Device, DeviceId, Norm, Stream, Tensor, TensorDesc, TensorMut};
    ///
    /// // With `DeviceId::Hip(0)` these would come from hipMalloc and hipStreamCreate.
    /// let device = Device::open(DeviceId::Cpu)?;
    /// let (x, mut y, stream) = ([1.0f32, 3.0], [0.0f32; 2], Stream::default());
    ///
    /// let desc = TensorDesc::packed(DataType::F32, &[1, 2])?;
    /// // SAFETY: both arrays have two elements, and outlive the operation.
    /// unsafe {
    ///     let x = Tensor::from_raw(&device, x.as_ptr().cast(), desc.clone())?;
    ///     let y = TensorMut::from_raw(&device, y.as_mut_ptr().cast(), desc)?;
    ///     Norm::new(x, y).plan(&device)?.run_on(stream)?;
    /// }
    /// assert!((y[1] - 1.0).abs() < 1e-4);
    /// # Ok::<(), ferrotile::Error>(())
    /// ```
    ///
    /// # Safety
    /// - `stream` is null, or a live stream on this device's GPU.
    /// - The tensors' memory and the [`Device`] outlive the launch, and every replay of a graph
    ///   that captured it.
    /// - The caller orders the launch with all other work on those tensors. The device's own queue
    ///   is not ordered with `stream`: for a [`Buffer`](crate::Buffer), call
    ///   [`Device::synchronize`] before the launch, and wait for `stream` before reading, writing
    ///   or dropping it.
    pub unsafe fn run_on(&mut self, stream: Stream) -> Result<()> {
        stream.check(self.device.info().id)?;
        let Workspace { bytes, address, .. } = self.workspace;
        require!(
            address.is_some(),
            "this plan needs a workspace of {bytes} bytes: call `lend_workspace` first"
        );
        // SAFETY: as the caller promises.
        unsafe { self.submit(Some(stream)) }
    }

    /// # Safety
    /// With a stream, as for [`Self::run_on`].
    unsafe fn submit(&mut self, stream: Option<Stream>) -> Result<()> {
        let (backend, _claim) = (self.device.backend(), Claim::new(self.buffers.uses())?);
        // SAFETY: the tensors are still borrowed, as `new` requires, and planning keeps every
        // access inside them.
        unsafe {
            match (backend.gpu(), &self.work) {
                (Some(gpu), work) => {
                    if let (Work::Problem(problem), None) = (work, stream) {
                        problem.check_values(self.device)?;
                    }
                    self.launches(&gpu, &mut |launch| match stream {
                        Some(stream) => backend.launch_on(launch, stream),
                        None => backend.launch(launch),
                    })
                }
                (None, Work::Problem(problem)) => {
                    problem.check_values(self.device)?;
                    problem.run_all_on_cpu()
                }
                (None, Work::Cached(..)) => unreachable!("the CPU caches nothing"),
            }
        }
    }

    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let visit = &mut |launch: &Launch| self.workspace.bind(launch, visit);
        match &self.work {
            Work::Cached(template, bases) => template.launches(bases, visit),
            Work::Problem(problem) => problem.launches(gpu, visit),
        }
    }

    /// Does one `step` of [`Self::run`], counting from 0. A GPU has only one.
    pub(crate) fn run_step(&mut self, step: u64) -> Result<Progress> {
        match &self.work {
            // SAFETY: the tensors are still borrowed, as `new` requires.
            Work::Problem(problem) if self.device.is_cpu() => unsafe {
                let _claim = Claim::new(self.buffers.uses())?;
                if step == 0 {
                    problem.check_values(self.device)?;
                }
                problem.run_on_cpu(step)
            },
            _ => self.run().map(|()| Progress::Done),
        }
    }

    pub(crate) fn device(&self) -> &'a Device {
        self.device
    }

    /// Shows `visit` the launches that `run` makes; none on the CPU.
    pub(crate) fn visit_launches(&self, visit: &mut dyn FnMut(&Launch)) -> Result<()> {
        let Some(gpu) = self.device.backend().gpu() else { return Ok(()) };
        self.launches(&gpu, &mut |launch| {
            visit(launch);
            Ok(())
        })
    }
}

impl fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("device", self.device).finish_non_exhaustive()
    }
}
