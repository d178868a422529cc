//! What the planner needs to know of a matrix product.

use super::{Gemm, Problem};
use crate::plan::{self, Operation, Progress, Role, Words};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::{Device, Result};

impl Operation for Gemm<'_> {
    const NAME: [u8; 4] = *b"gemm";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        [
            Role::input("a", &self.a),
            Role::input("b", &self.b),
            Role::input("bias", &self.bias),
            Role::input("a_scale", &self.a_scale),
            Role::input("b_scale", &self.b_scale),
            Role::input("a_block_scale", &self.a_block_scale),
            Role::input("b_block_scale", &self.b_block_scale),
            Role::input("residual", &self.residual),
            Role::input("ends", &self.ends),
            Role::output("c", &self.c),
        ]
    }

    fn options(&self, words: &mut Words) {
        let Self {
            a: _,
            b: _,
            c: _,
            bias: _,
            a_scale: _,
            b_scale: _,
            a_block_scale: _,
            b_block_scale: _,
            residual: _,
            ends: _,
            transpose_b,
            fast_accum,
            split_k,
            scheduler,
            choice,
        } = *self;
        words.flags([transpose_b, fast_accum, split_k, scheduler.is_some()]);
        words.word(scheduler.map_or(0, |scheduler| scheduler as u64));
        words.word(choice.map_or(0, |index| index as u64 + 1));
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        let mut problem = Problem::new(self, device)?;
        if let Some(gpu) = device.backend().gpu().filter(|_| self.split_k) {
            problem.workspace_bytes =
                super::choice::choose(&problem, &gpu)?.workspace_bytes(&problem);
        }
        Ok(Box::new(problem))
    }
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        super::choice::choose(self, gpu)?.launches(self, gpu, visit)
    }

    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    unsafe fn run_on_cpu(&self, step: u64) -> Result<Progress> {
        // SAFETY: the caller's.
        Ok(unsafe { super::cpu::gemm(self, step) })
    }
}
