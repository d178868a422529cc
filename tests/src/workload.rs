//! An operation on seeded data, which the checks run in many layouts and the benchmarks time.

use std::fmt::Debug;

use anyhow::{Context, Result};
use ferrotile::internal::{self, Launch};
use ferrotile::{Device, Plan, TensorDesc};

use crate::compare::ensure_same;
use crate::coverage::Launched;
use crate::placed::Staged;
use crate::{Array, Layout, Tensors, Views};

/// An operation, its options and its shapes. Its printed form is enough to replay it.
///
/// Its tensors are numbered together: the inputs, and then the outputs.
pub trait Workload: Debug {
    /// Draws the tensors that it reads.
    fn inputs(&self) -> Result<Vec<Array>>;

    /// The packed tensors that it writes.
    fn outputs(&self) -> Result<Vec<TensorDesc>>;

    /// The operation on such tensors.
    fn plan<'a>(&self, device: &'a Device, on: Views<'a>) -> Result<Plan<'a>>;

    /// Fails unless `outputs` are what `device` must give for `inputs`.
    fn verify(&self, device: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()>;

    /// The same for the inputs that it draws, of which more may be promised.
    fn verify_drawn(&self, device: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        self.verify(device, inputs, outputs)
    }

    /// The types and shapes of its inputs.
    fn input_descs(&self) -> Result<Vec<TensorDesc>> {
        self.inputs()?.iter().map(Array::desc).collect()
    }

    /// Where a tensor lies, when a check asks for a layout.
    fn layout(&self, _tensor: usize, asked: Layout) -> Layout {
        asked
    }

    /// How the operation sees a tensor that has been placed.
    fn view(&self, _tensor: usize, placed: TensorDesc) -> Result<TensorDesc> {
        Ok(placed)
    }

    /// The input that an output overwrites. [`Workload::plan`] is given it only as that output.
    fn overwritten(&self, _output: usize) -> Option<usize> {
        None
    }

    /// The byte that fills the outputs at first, where NaN could be a right answer.
    fn poison(&self, _inputs: &[Array]) -> Option<u8> {
        None
    }
}

/// Where the tensors lie. The layouts repeat. Without any, the workload's own serve.
pub(crate) type Layouts<'a> = &'a [Layout];

/// What `workload` writes, once every byte around that is found untouched.
fn run(
    device: &Device,
    workload: &dyn Workload,
    inputs: &[Array],
    layouts: Layouts<'_>,
    launched: &mut Launched,
) -> Result<Vec<Array>> {
    let mut staged = Staged::new(device, workload, inputs, layouts)?;
    launched.record_all(&staged.tensors.run(device, workload)?);
    staged.collect()
}

/// What `workload` writes for `inputs`, not yet verified.
pub fn solve(device: &Device, workload: &dyn Workload, inputs: &[Array]) -> Result<Vec<Array>> {
    run(device, workload, inputs, &[], &mut Launched::default())
        .with_context(|| format!("in {workload:?}"))
}

/// What the checks do with a workload. An error names it.
pub(crate) trait Checked: Workload + Sized {
    /// Names it in any error of `body`.
    fn explaining<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        body().with_context(|| format!("in {self:?}"))
    }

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

    /// Its verified outputs for `inputs`.
    fn check_inputs(&self, device: &Device, inputs: &[Array]) -> Result<Vec<Array>> {
        self.check_on(device, inputs, &[], &mut Launched::default())
    }

    /// Its verified outputs, once `edit` has changed its inputs.
    fn check_edited(
        &self,
        device: &Device,
        edit: impl FnOnce(&mut [Array]) -> Result<()>,
    ) -> Result<Vec<Array>> {
        let mut inputs = self.inputs()?;
        edit(&mut inputs)?;
        self.check_inputs(device, &inputs)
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

    /// Its verified outputs for the inputs that it draws.
    fn check(&self, device: &Device) -> Result<Vec<Array>> {
        let inputs = self.inputs()?;
        let outputs = solve(device, self, &inputs)?;
        self.explaining(|| self.verify_drawn(device, &inputs, &outputs)).map(|()| outputs)
    }

    /// Fails unless `inputs` give the bits of `expected`.
    fn ensure_gives(&self, device: &Device, inputs: &[Array], expected: &[Array]) -> Result<()> {
        let outputs = solve(device, self, inputs)?;
        self.explaining(|| ensure_same(expected, &outputs))
    }

    /// Checks it packed, and that `layouts` change no bit.
    fn check_layouts(&self, device: &Device, layouts: Layouts<'_>) -> Result<()> {
        let (inputs, packed) = (self.inputs()?, self.check(device)?);
        run(device, self, &inputs, layouts, &mut Launched::default())
            .and_then(|moved| ensure_same(&packed, &moved))
            .with_context(|| format!("in {self:?}, at {layouts:?}"))
    }

    /// Checks it with some input `matrices` read through `strides`, so that elements may coincide.
    fn check_strided(
        &self,
        device: &Device,
        matrices: &[usize],
        strides: [usize; 2],
    ) -> Result<()> {
        let mut inputs = self.inputs()?;
        let mut tensors = Tensors::packed(device, self, &inputs)?;
        for &at in matrices {
            let (array, strided) = (&mut inputs[at], &mut tensors.inputs[at]);
            strided.desc = TensorDesc::strided(array.dtype, &array.dims, &strides)?;
            strided.buffer = device.upload(&array.bytes[..strided.desc.storage_bytes()])?;
            let (values, width) = (array.values()?, array.dims[1]);
            let value = |at: usize| values[at / width * strides[0] + at % width * strides[1]];
            *array = Array::from_fn(array.dtype, &array.dims, value)?;
        }
        for output in &mut tensors.outputs {
            output.buffer.write(0, &vec![0xFF; output.desc.storage_bytes()])?;
        }
        let expected = self.check_inputs(device, &inputs)?;
        (tensors.run(device, self).and_then(|_| ensure_same(&expected, &tensors.read()?)))
            .with_context(|| format!("in {self:?}, with strides {strides:?}"))
    }

    /// Its tensors, ready to be planned on.
    fn staged(&self, device: &Device) -> Result<Tensors> {
        Ok(Staged::new(device, self, &self.inputs()?, &[])?.tensors)
    }

    /// What running it would launch.
    fn launches(&self, device: &Device) -> Result<Vec<Launch>> {
        self.explaining(|| Ok(internal::launches(&self.staged(device)?.plan(device, self)?)?))
    }
}

impl<W: Workload> Checked for W {}

/// Checks each of `cases` on the inputs that it draws.
pub(crate) fn check_all<W: Workload>(
    device: &Device,
    cases: impl IntoIterator<Item = W>,
) -> Result<()> {
    cases.into_iter().try_for_each(|case| case.check(device).map(drop))
}
