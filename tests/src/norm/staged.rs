//! Runs a norm with its outputs poisoned, NaN around its inputs, and every other byte watched.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ferrotile::{Device, Plan, TensorDesc};

use super::{Arrays, Options, Problem, Role, bind, verify};
use crate::number::{Grid, invalid_byte};
use crate::placed::Placed;
use crate::{Array, Layout};

/// The poison for outputs that should hold NaN: an ordinary number in every type.
const FINITE_POISON: u8 = 0x55;

/// Where a norm's tensors lie. The default is packed, aligned and apart.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    pub(crate) layouts: BTreeMap<Role, Layout>,
    /// y overwrites x.
    pub(crate) x_in_place: bool,
    /// residual_out overwrites the residual.
    pub(crate) residual_in_place: bool,
}

impl Placement {
    /// Gives each of `roles` the same layout.
    pub(crate) fn of(roles: impl IntoIterator<Item = Role>, layout: Layout) -> Self {
        Self { layouts: roles.into_iter().map(|role| (role, layout)).collect(), ..Self::default() }
    }

    /// Runs `problem`, and returns its outputs if they are within the bound.
    pub(crate) fn check(&self, device: &Device, problem: &Problem) -> Result<Arrays> {
        let outputs = self.run(device, problem)?;
        verify(problem, &outputs)?.ensure_within_bound()?;
        Ok(outputs)
    }

    /// Runs `problem`, and returns its outputs if nothing else was written.
    pub(crate) fn run(&self, device: &Device, problem: &Problem) -> Result<Arrays> {
        let mut staged = self.stage(device, problem)?;
        staged.plan(device)?.run()?;
        staged.collect()
    }

    pub(crate) fn stage(&self, device: &Device, problem: &Problem) -> Result<Staged> {
        let layout = |role| self.layouts.get(&role).copied().unwrap_or_default();
        let mut tensors = BTreeMap::new();
        for (&role, array) in &problem.inputs {
            let shape = TensorDesc::packed(array.dtype, &array.dims)?;
            let filler = invalid_byte(array.dtype);
            let placed = Placed::new(device, &shape, layout(role), filler, Some(array))?;
            tensors.insert(role, (placed, None));
        }
        let expects_nan = !problem.inputs.values().all(is_finite);
        for (role, shape) in problem.outputs()? {
            let overwritten = match role {
                Role::Y if self.x_in_place => tensors.get_mut(&Role::X),
                Role::ResidualOut if self.residual_in_place => tensors.get_mut(&Role::Residual),
                _ => None,
            };
            if let Some((_, output)) = overwritten {
                *output = Some(role);
                continue;
            }
            let poison = if expects_nan { FINITE_POISON } else { invalid_byte(shape.dtype()) };
            let placed = Placed::new(device, &shape, layout(role), poison, None)?;
            tensors.insert(role, (placed, Some(role)));
        }
        Ok(Staged { tensors, options: problem.options })
    }
}

fn is_finite(array: &Array) -> bool {
    let mut elements = array.bytes.chunks(array.element_bytes());
    Grid::of(array.dtype).is_ok_and(|grid| elements.all(|bytes| grid.decode(bytes).is_finite()))
}

/// A norm's tensors on a device.
pub(crate) struct Staged {
    /// Each tensor, and the output that it will hold if it is written.
    tensors: BTreeMap<Role, (Placed, Option<Role>)>,
    options: Options,
}

impl Staged {
    pub(crate) fn plan<'a>(&'a mut self, device: &'a Device) -> Result<Plan<'a>> {
        let (mut inputs, mut outputs) = (BTreeMap::new(), BTreeMap::new());
        for (&role, (placed, output)) in &mut self.tensors {
            if output.is_some() {
                outputs.insert(role, placed.view_mut()?);
            } else {
                inputs.insert(role, placed.view()?);
            }
        }
        Ok(bind(&self.options, inputs, outputs)?.plan(device)?)
    }

    /// The outputs, if nothing else was written.
    pub(crate) fn collect(self) -> Result<Arrays> {
        let mut outputs = Arrays::new();
        for (role, (placed, output)) in self.tensors {
            let place = || format!("in {role}'s buffer");
            if let Some(output) = output {
                outputs.insert(output, placed.collect().with_context(place)?);
            } else {
                placed.ensure_untouched().with_context(place)?;
            }
        }
        Ok(outputs)
    }
}
