//! What the `ferrotile` command and the kernel suite need beyond the public interface.
//!
//! Nothing here is stable: those crates pin this one's exact version.

use std::time::{Duration, Instant};

pub use ferrotile_device::target::{Target, Vendor};

pub use crate::catalogue::{families, family, kernels_of};
pub use crate::ops::gemm::{gemm_choices, with_choice};
pub use crate::ops::packed::with_tile;
pub use crate::ops::probe::{Welford, welford_probe, welford_probe_kernel};
pub use crate::plan::Progress;
#[cfg(feature = "emulator")]
pub use crate::runtime::backend::Emulator;
pub use crate::runtime::backend::{Executed, HipRuntime, Listing, catch_page_faults, devices};
pub use crate::runtime::launch::{Arg, Launch};
pub use crate::runtime::module::Kernel;
pub use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{Buffer, Device, Element, Plan, Result};

/// What `include_kernels!` expands to, and what Python calls an application's kernels through.
pub mod bindings {
    pub use ferrotile_device::parameter::{Class, Type};

    pub use crate::ops::call::{Argument, Function, Kernels};
}

/// The GPU whose kernels `device` runs; none for the CPU.
pub fn target(device: &Device) -> Option<Target> {
    device.backend().gpu().map(|gpu| gpu.target)
}

/// What the emulator has executed since `device` was opened; none for any other device. Only
/// completed launches count, so synchronise first.
pub fn executed(device: &Device) -> Option<Executed> {
    device.backend().executed()
}

/// Does one `step` of running `plan`, counting from 0, so that a caller can stop between two.
pub fn run_step(plan: &mut Plan<'_>, step: u64) -> Result<Progress> {
    plan.run_step(step)
}

/// The launches that running `plan` makes; none on the CPU.
pub fn launches(plan: &Plan<'_>) -> Result<Vec<Launch>> {
    let mut launches = Vec::new();
    plan.visit_launches(&mut |launch| launches.push(launch.clone()))?;
    Ok(launches)
}

/// Does all that running `plan` on a GPU does, with `visit` in place of the back end.
pub fn visit_launches(plan: &Plan<'_>, visit: &mut dyn FnMut(&Launch)) -> Result<()> {
    plan.visit_launches(visit)
}

/// How long running all of `plans` in turn takes by the device's clock, `samples` times over.
pub fn time_plans(
    device: &Device,
    plans: &mut [Plan<'_>],
    samples: usize,
) -> Result<Vec<Duration>> {
    // SAFETY: the plans borrow their buffers for longer than this call.
    unsafe { device.backend().time(samples, &mut || plans.iter_mut().try_for_each(Plan::run)) }
}

/// How long the calling thread takes to hand `plan`'s launches, made beforehand, to the runtime
/// `count` times. It does not wait for them.
pub fn time_submissions(plan: &mut Plan<'_>, count: usize) -> Result<Duration> {
    let (backend, launches) = (plan.device().backend(), launches(plan)?);
    let start = Instant::now();
    for launch in &launches {
        // SAFETY: this is what running the plan does.
        unsafe { backend.launch_repeatedly(launch, count) }?;
    }
    Ok(start.elapsed())
}

/// How long the runtime takes to make `copies` copies, from the first to the second buffer of each
/// of `pairs` in rotation, `samples` times over.
pub fn time_copies<T: Element>(
    device: &Device,
    pairs: &mut [(Buffer<T>, Buffer<T>)],
    copies: usize,
    samples: usize,
) -> Result<Vec<Duration>> {
    for (from, to) in pairs.iter() {
        require!(from.len() == to.len() && !to.is_empty(), "a copy needs two buffers of one size");
        from.view(&[from.len()])?.operand("from", device)?;
        to.view(&[to.len()])?.operand("to", device)?;
    }
    let backend = device.backend();
    let mut work = || {
        pairs.iter().cycle().take(copies).try_for_each(|(from, to)| {
            let (from, to) = (from.storage(), to.storage());
            // SAFETY: two different buffers of this device, of one size, both borrowed exclusively.
            unsafe { backend.copy(to.address, from.address, to.bytes) }
        })
    };
    // SAFETY: the buffers are borrowed for longer than this call.
    unsafe { backend.time(samples, &mut work) }
}
