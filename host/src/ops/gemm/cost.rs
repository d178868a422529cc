//! How well a choice of the pipeline fills a GPU, and how long it should take.

use ferrotile_device::kernels::gemm::{Instance, Summing};
use ferrotile_device::target::Target;

use super::Problem;
use super::arguments::part_tiles;
use super::pipeline::Choice;
use crate::runtime::backend::Gpu;

impl Choice {
    /// The workgroups that are likely to have work.
    fn workgroups(self, problem: &Problem) -> u64 {
        let [height, width] = self.policy.tile;
        let across = problem.n.div_ceil(width.into()) * u64::from(self.parts);
        problem.likely_bands(height).saturating_mul(across)
    }

    /// Whether four in five compute units have work.
    pub(super) fn fills(self, problem: &Problem, gpu: &Gpu) -> bool {
        self.workgroups(problem) >= (4 * u64::from(gpu.compute_units)).div_ceil(5)
    }

    /// Whether a split of K is worth weighing. A compute unit of `sm_80` needs two workgroups to be busy.
    pub(super) fn leaves_room(self, problem: &Problem, gpu: &Gpu) -> bool {
        match gpu.target {
            Target::Sm80 => self.workgroups(problem) < 3 * u64::from(gpu.compute_units),
            _ => !self.fills(problem, gpu),
        }
    }

    /// Whether tiles of half the width are quicker. Each takes as long as a whole one, so on `sm_80`,
    /// where that is measured, they must all run at once.
    pub(super) fn gains_by_halving(self, problem: &Problem, gpu: &Gpu) -> bool {
        match gpu.target {
            Target::Sm80 => self.workgroups(problem) <= u64::from(gpu.compute_units / 2),
            _ => !self.fills(problem, gpu),
        }
    }

    /// An estimate of the time: the workgroups that each compute unit gets, times their steps along K,
    /// times a step's products, loads and barrier. Small tiles fill the chip sooner, and large ones load
    /// less. The weights fit timings on Hopper, of its own code and of `sm_80`'s, which are in nanoseconds.
    pub(super) fn cost(self, problem: &Problem, gpu: &Gpu) -> u64 {
        let Instance { input, summing, .. } = self.instance;
        let policy = self.instance.policy(gpu.target);
        let [height, width] = policy.tile.map(f64::from);
        let rounds = self.workgroups(problem).div_ceil(gpu.compute_units.into()) as f64;
        let steps = f64::from(match self.parts {
            1 => problem.k.div_ceil(input.tile_len()).max(1),
            _ => part_tiles(problem, input, gpu.target),
        });
        let sums = problem.m as f64 * problem.n as f64 * f64::from(self.parts);
        let gathering = if self.parts > 1 { 1500.0 + sums / 600.0 } else { 0.0 };
        if gpu.target != Target::Sm80 {
            return (rounds * steps * (height * width / 32.0 + height + width + 300.0) + gathering)
                as u64;
        }
        let products = match summing {
            Summing::Plain => 60.0,
            _ if policy.threads(gpu.target) > 128 => 42.0,
            _ => 50.0,
        };
        let step = height * width / products + 1.15 * (height + width);
        (3000.0 + (rounds * step + 40.0) * steps + 500.0 * rounds + gathering) as u64
    }
}
