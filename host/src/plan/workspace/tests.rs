//! An operation that needs a workspace, on the emulator.

use super::*;
use crate::plan::{Operation, Problem, Progress, Role, Words};
use crate::runtime::backend::Gpu;
use crate::{Cast, DeviceId, Plan};

const VALUES: [f32; 4] = [1.0, 2.0, 3.0, 4.0];

/// A copy that goes through the workspace.
struct Detour<T>(T);

impl Operation for Detour<Cast<'_>> {
    const NAME: [u8; 4] = *b"test";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        self.0.roles()
    }

    fn options(&self, _: &mut Words) {}

    fn validate(&self, device: &Device) -> Result<Box<dyn Problem>> {
        Ok(Box::new(Detour(self.0.validate(device)?)))
    }
}

impl Problem for Detour<Box<dyn Problem>> {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        ["y", "x"].into_iter().try_for_each(|replaced| {
            self.0.launches(gpu, &mut |launch| {
                let mut launch = launch.clone();
                for argument in &mut launch.args {
                    if matches!(argument, Arg::Tensor(operand) if operand.name == replaced) {
                        *argument = Arg::Tensor(Operand::WORKSPACE);
                    }
                }
                visit(&launch)
            })
        })
    }

    fn workspace_bytes(&self) -> usize {
        size_of_val(&VALUES)
    }

    unsafe fn run_on_cpu(&self, _: u64) -> Result<Progress> {
        unreachable!()
    }
}

/// Lends `len` floats if there is a `len`, and returns them.
fn copy(device: &Device, len: Option<usize>) -> Result<Vec<f32>> {
    let (x, mut y) = (device.upload(&VALUES)?, device.zeros::<f32>(4)?);
    let mut lent = device.zeros::<f32>(len.unwrap_or(1))?;
    let detour = Detour(Cast::new(x.view(&[4])?, y.view_mut(&[4])?));
    // SAFETY: the buffers outlive the plan, and are not touched until it is dropped.
    let mut plan = unsafe { Plan::new(device, &detour)? };
    assert_eq!(plan.workspace_bytes(), 16);
    if let Some(len) = len {
        plan.lend_workspace(lent.view_mut(&[len])?)?;
    }
    plan.run()?;
    drop((plan, detour));
    assert_eq!(y.to_vec()?, VALUES);
    lent.to_vec()
}

#[test]
fn launches_use_what_is_lent_or_else_the_plans_own() {
    let device = Device::open(DeviceId::Emulator).unwrap();
    assert_eq!(copy(&device, Some(4)).unwrap(), VALUES);
    assert_eq!(copy(&device, None).unwrap(), [0.0]);
    assert_eq!(copy(&device, Some(5)).unwrap(), [1.0, 2.0, 3.0, 4.0, 0.0]);
    let error = copy(&device, Some(3)).unwrap_err().to_string();
    assert!(error.contains("has 12 bytes, and this plan needs 16"), "{error}");
}
