//! An operation on seeded data, which the checks run in many layouts and the benchmarks time.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use ferrotile::{Device, Plan, Tensor, TensorDesc, TensorMut};

use crate::coverage::Launched;
use crate::number::invalid_byte;
use crate::placed::Placed;
use crate::{Array, Layout};

/// An operation, its options and its shapes. Its printed form is enough to replay it.
pub trait Workload: Debug {
    /// Draws the tensors that it reads.
    fn inputs(&self) -> Result<Vec<Array>>;

    /// The packed tensors that it writes.
    fn outputs(&self) -> Result<Vec<TensorDesc>>;

    /// The operation on such tensors.
    fn plan<'a>(
        &self,
        device: &'a Device,
        inputs: Vec<Tensor<'a>>,
        outputs: Vec<TensorMut<'a>>,
    ) -> Result<Plan<'a>>;

    /// Fails unless `outputs` are what `device` must give for `inputs`.
    fn verify(&self, device: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()>;

    /// Whether each tensor may have any stride along its last dimension too: the inputs, and then
    /// the outputs.
    fn is_loose(&self, _tensor: usize) -> bool {
        false
    }

    /// Whether it may have no gaps at all.
    fn is_packed(&self, _tensor: usize) -> bool {
        false
    }
}

/// Where the inputs and then the outputs lie. The layouts repeat. Without any, all are packed.
pub(crate) type Layouts<'a> = &'a [Layout];

/// What `workload` writes, once every byte around that is found untouched.
pub(crate) fn run(
    device: &Device,
    workload: &dyn Workload,
    inputs: &[Array],
    layouts: Layouts<'_>,
    launched: &mut Launched,
) -> Result<Vec<Array>> {
    let outputs = workload.outputs()?;
    let read = inputs.iter().map(|array| Ok((array.desc()?, Some(array))));
    let all = read.chain(outputs.iter().map(|desc| Ok((desc.clone(), None))));
    let place = |(at, tensor): (usize, Result<(TensorDesc, _)>)| {
        let (desc, contents) = tensor?;
        let mut layout = layouts.get(at % layouts.len().max(1)).copied().unwrap_or_default();
        if workload.is_packed(at) {
            layout = Layout { flush: layout.flush, ..Layout::shifted(layout.offset) };
        }
        // A last dimension of 1 lets the layout spread all the real ones.
        let dims = [desc.dims(), if workload.is_loose(at) { &[1] } else { &[] }].concat();
        let (shape, filler) =
            (TensorDesc::packed(desc.dtype(), &dims)?, invalid_byte(desc.dtype()));
        let axes = Vec::from_iter(0..desc.dims().len());
        anyhow::Ok((Placed::new(device, &shape, layout, filler, contents)?, axes))
    };
    let mut read: Vec<_> = all.enumerate().map(place).collect::<Result<_>>()?;
    let mut written = read.split_off(inputs.len());
    let mut plan = workload.plan(
        device,
        read.iter().map(|(placed, axes)| placed.view_axes(axes)).collect::<Result<_>>()?,
        written
            .iter_mut()
            .map(|(placed, axes)| placed.view_axes_mut(axes))
            .collect::<Result<_>>()?,
    )?;
    launched.record(&plan)?;
    plan.run()?;
    drop(plan);
    read.iter().try_for_each(|(placed, _)| placed.ensure_untouched())?;
    let collect = |((placed, _), desc): ((Placed, _), TensorDesc)| {
        Ok(Array { dims: desc.dims().into(), ..placed.collect()? })
    };
    written.into_iter().zip(outputs).map(collect).collect()
}

/// What `workload` writes for packed `inputs`, not yet verified.
pub fn solve(device: &Device, workload: &dyn Workload, inputs: &[Array]) -> Result<Vec<Array>> {
    run(device, workload, inputs, &[], &mut Launched::default())
}

/// What the checks do with a workload. An error names it.
pub(crate) trait Checked: Workload + Sized {
    /// Its verified outputs, for `inputs` in `layouts`.
    fn check_on(
        &self,
        device: &Device,
        inputs: &[Array],
        layouts: Layouts<'_>,
        launched: &mut Launched,
    ) -> Result<Vec<Array>> {
        let outputs = run(device, self, inputs, layouts, launched);
        (outputs.and_then(|outputs| self.verify(device, inputs, &outputs).map(|()| outputs)))
            .with_context(|| format!("in {self:?}, at {layouts:?}"))
    }

    /// Its verified outputs, once `edit` has changed its inputs.
    fn check_edited(
        &self,
        device: &Device,
        edit: impl FnOnce(&mut [Array]) -> Result<()>,
    ) -> Result<Vec<Array>> {
        let mut inputs = self.inputs()?;
        edit(&mut inputs)?;
        self.check_on(device, &inputs, &[], &mut Launched::default())
    }

    /// Its verified outputs, with these inputs in place of those at their positions.
    fn check_with(
        &self,
        device: &Device,
        given: impl IntoIterator<Item = (usize, Array)>,
    ) -> Result<Vec<Array>> {
        self.check_edited(device, |inputs| {
            given.into_iter().for_each(|(at, array)| inputs[at] = array);
            Ok(())
        })
    }

    fn check(&self, device: &Device) -> Result<Vec<Array>> {
        self.check_with(device, [])
    }

    /// Checks it packed, and that `layouts` change no bit.
    fn check_layouts(&self, device: &Device, layouts: Layouts<'_>) -> Result<()> {
        let (inputs, packed) = (self.inputs()?, self.check(device)?);
        let moved = run(device, self, &inputs, layouts, &mut Launched::default());
        let context = || format!("in {self:?}, at {layouts:?}");
        ensure!(moved.with_context(context)? == packed, "the bits differ {}", context());
        Ok(())
    }
}

impl<W: Workload> Checked for W {}
