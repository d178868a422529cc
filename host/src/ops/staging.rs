//! Lets a pass take any layout: a tensor that does not suit it has a packed copy in the workspace.

use crate::ops::cast::Reorder;
use crate::plan::{Problem, Progress};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{Device, Result, Tensor, TensorDesc};

/// Gives an operand that lies in the workspace its address.
pub(super) type Bind<'a> = &'a (dyn Fn(Operand) -> Operand + Sync);

/// What runs between the copies.
pub(super) trait Pass: Send + Sync {
    /// The bytes that it needs after the copies, on `gpu`.
    fn scratch_bytes(&self, _gpu: &Gpu) -> u64 {
        0
    }

    /// Calls `visit` on each launch. Those bytes are at `scratch`.
    fn launches(&self, gpu: &Gpu, scratch: Operand, visit: Visit<'_>) -> Result<()>;

    /// Does one `step`, as a [`Problem`] does.
    ///
    /// # Safety
    /// Once they are given to `bind`, its operands are live host memory, held exclusively where it is
    /// written.
    unsafe fn run_on_cpu(&self, bind: Bind<'_>, step: u64) -> Progress;
}

/// The copies to make before a pass, and those after it.
#[derive(Default)]
pub(super) struct Staging {
    copies: [Vec<Reorder>; 2],
    bytes: u64,
}

impl Staging {
    /// Where a pass finds `tensor`, which has the shape of `model`: where it is if it `suits`.
    pub(super) fn place(
        &mut self,
        (name, tensor, is_written): (&'static str, &Tensor<'_>, bool),
        (model_name, model): (&str, &Tensor<'_>),
        suits: impl Fn(&TensorDesc) -> bool,
        device: &Device,
    ) -> Result<(Operand, TensorDesc)> {
        let (desc, wanted) = (tensor.desc(), model.desc().dims());
        let own = (tensor.operand(name, device)?, desc.clone());
        require!(
            desc.dims() == wanted,
            "{name} has shape {:?}, but {model_name} has shape {wanted:?}",
            desc.dims()
        );
        if desc.elements() == 0 || suits(desc) {
            return Ok(own);
        }
        let packed = TensorDesc::packed(desc.dtype(), wanted)?;
        let copy =
            (Operand { dtype: desc.dtype(), ..Operand::WORKSPACE.advanced(self.bytes) }, packed);
        self.bytes =
            self.bytes.saturating_add((copy.1.storage_bytes() as u64).next_multiple_of(16));
        let (from, to) = if is_written { (copy.clone(), own) } else { (own, copy.clone()) };
        self.copies[usize::from(is_written)].push(Reorder::copy(from, to));
        Ok(copy)
    }

    /// `pass`, between the copies.
    pub(super) fn around(self, pass: impl Pass + 'static, device: &Device) -> Box<dyn Problem> {
        let scratch_bytes = device.backend().gpu().map_or(0, |gpu| pass.scratch_bytes(&gpu));
        Box::new(Staged { staging: self, pass, scratch_bytes })
    }
}

struct Staged<P> {
    staging: Staging,
    pass: P,
    scratch_bytes: u64,
}

impl<P: Pass> Problem for Staged<P> {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let Staging { copies: [before, after], bytes } = &self.staging;
        before.iter().try_for_each(|copy| copy.launches(gpu, visit))?;
        self.pass.launches(gpu, Operand::WORKSPACE.advanced(*bytes), visit)?;
        after.iter().try_for_each(|copy| copy.launches(gpu, visit))
    }

    fn workspace_bytes(&self) -> usize {
        self.staging.bytes.saturating_add(self.scratch_bytes) as usize
    }

    unsafe fn run_on_cpu(&self, step: u64) -> Result<Progress> {
        let Staging { copies: [before, after], bytes } = &self.staging;
        if *bytes == 0 {
            // SAFETY: the caller's.
            return Ok(unsafe { self.pass.run_on_cpu(&|it| it, step) });
        }
        let (mut workspace, base) = crate::cpu::span::scratch(*bytes, "packed copies")?;
        workspace.resize(*bytes as usize / 16, 0);
        let bind = |it: Operand| if it.is_workspace() { Operand { base, ..it } } else { it };
        let run = |copy: &Reorder| {
            let mut copy = copy.clone();
            (copy.x, copy.y) = (bind(copy.x), bind(copy.y));
            // SAFETY: the caller's, and the workspace has room for each copy.
            unsafe { copy.run_on_cpu(0) }.map(drop)
        };
        before.iter().try_for_each(run)?;
        // SAFETY: likewise. The copies last only for this call, so it takes every step.
        (0..).find(|&step| unsafe { self.pass.run_on_cpu(&bind, step) } == Progress::Done);
        after.iter().try_for_each(run).map(|()| Progress::Done)
    }
}
