//! The choice between a GPU's two kinds of kernel.

use ferrotile_device::kernels::gemm::Input;
use ferrotile_device::target::Target;

use super::{Gemm, GemmPipeline, Problem, pipeline, ring};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::{Device, Error, Result};

/// One way to run a product. They all give the same bits.
#[derive(Debug)]
pub(super) enum Choice {
    Pipeline(pipeline::Choice),
    Ring(ring::Choice),
}

fn input(problem: &Problem, gpu: &Gpu) -> Option<Input> {
    Input::ALL.into_iter().find(|input| input.dtype(gpu.target) == problem.a.dtype)
}

fn all(problem: &Problem, gpu: &Gpu, input: Input) -> impl Iterator<Item = Choice> {
    let rings = ring::choices(problem, gpu, input).into_iter().map(Choice::Ring);
    rings.chain(pipeline::choices(problem, gpu, input).map(Choice::Pipeline))
}

/// The quickest way through the copy engine if there is one and no scheduler is asked for, and
/// otherwise the pipeline's choice.
pub(super) fn choose(problem: &Problem, gpu: &Gpu) -> Result<Choice> {
    let chosen = input(problem, gpu).and_then(|input| match problem.choice {
        Some(index) => all(problem, gpu, input).nth(index),
        None => {
            let rings = if problem.scheduler.is_none() {
                ring::choices(problem, gpu, input)
            } else {
                Vec::new()
            };
            let quickest =
                rings.into_iter().min_by_key(|choice| choice.cost(problem, gpu)).map(Choice::Ring);
            quickest.or_else(|| pipeline::choose(problem, gpu, input).map(Choice::Pipeline))
        }
    });
    chosen.ok_or_else(|| Error::Runtime(format!("no kernel multiplies {}", problem.a.dtype)))
}

impl Choice {
    pub(super) fn pipeline(self, problem: &Problem) -> GemmPipeline {
        match self {
            Self::Pipeline(choice) => choice.pipeline(problem),
            Self::Ring(choice) => choice.pipeline(problem),
        }
    }

    pub(super) fn workspace_bytes(self, problem: &Problem) -> usize {
        match self {
            Self::Pipeline(choice) => choice.workspace_bytes(problem),
            Self::Ring(_) => 0,
        }
    }

    pub(super) fn launches(self, problem: &Problem, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        match self {
            _ if problem.m == 0 || problem.n == 0 => Ok(()),
            Self::Pipeline(choice) => choice.launches(problem, gpu, visit),
            Self::Ring(choice) => visit(&choice.launch(problem, gpu)),
        }
    }
}

/// A description of each way in which `device` could run `gemm`. Those that the planner weighs on
/// NVIDIA have its estimate of their nanoseconds.
pub fn gemm_choices(gemm: &Gemm<'_>, device: &Device) -> Result<Vec<(String, Option<u64>)>> {
    let (problem, Some(gpu)) = (Problem::new(gemm, device)?, device.backend().gpu()) else {
        return Ok(Vec::new());
    };
    let describe = |choice| match choice {
        Choice::Pipeline(choice) => {
            (choice.to_string(), (gpu.target == Target::Sm80).then(|| choice.cost(&problem, &gpu)))
        }
        Choice::Ring(choice) => (choice.to_string(), Some(choice.cost(&problem, &gpu))),
    };
    Ok(input(&problem, &gpu)
        .into_iter()
        .flat_map(|input| all(&problem, &gpu, input))
        .map(describe)
        .collect())
}

/// `gemm`, run in the way at `index` among its [`gemm_choices`].
pub fn with_choice(gemm: Gemm<'_>, index: usize) -> Gemm<'_> {
    Gemm { choice: Some(index), ..gemm }
}
