//! How long a choice should take. The weights fit `gemm_choices` on an H200.

use ferrotile_device::kernels::gemm::BLOCK;
use ferrotile_device::kernels::gemm::ring::Instance;

use super::Choice;
use crate::ops::gemm::Problem;
use crate::ops::gemm::arguments::part_tiles;
use crate::runtime::backend::Gpu;

impl Choice {
    /// What block scales add to a promotion, in nanoseconds. Each of a thread's factors is read and
    /// multiplied out, and two teams then wait longer than they multiply.
    fn scaling(self) -> f64 {
        let Instance { summing, is_swapped, teams, width, .. } = self.instance;
        let factors =
            if is_swapped { width / 2 } else { width >> (width | BLOCK).trailing_zeros() };
        let wait = match (teams, self.instance.accumulators()) {
            (1, _) => 0,
            (_, 1) => 150,
            _ => 110,
        };
        if summing.has_blocks() { f64::from(3 * factors + wait) } else { 0.0 }
    }

    /// An estimate of the time, in nanoseconds.
    pub(in crate::ops::gemm) fn cost(self, problem: &Problem, gpu: &Gpu) -> u64 {
        // Two limits that are about equal slow each other down.
        let slower = |a: f64, b: f64| (a.powi(4) + b.powi(4)).sqrt().sqrt();
        let Instance { input, summing, is_swapped, teams, width, depth, .. } = self.instance;
        let [rounds, tiles, width] =
            [self.units.div_ceil(self.room(gpu)), self.tiles, width].map(f64::from);

        // One tile along K, in one workgroup. Two teams hide most of each other's promotions.
        let promotions =
            if summing.folds() { 1.0 / f64::from(self.instance.promote_tiles()) } else { 0.0 };
        let promotion = if teams == 1 { 36.0 } else { 0.11 * width } + self.scaling();
        let products = f64::from(teams) * (1.03 * width).max(57.0)
            + promotions * promotion
            + 8.0 / f64::from(depth);
        let loaded = problem.m.min(self.tile[0].into()) as f64 + f64::from(self.tile[1]);
        let tile = slower(products, 1.07 * loaded);

        // Tiles that run side by side ask for `b` at once, and L2 does not always merge that.
        let repeats = problem.m > (self.tile[0] * self.sharers[1]).into();
        let rows = (problem.m + problem.n * problem.m.min(problem.groups.into())) as f64;
        let rate = match (repeats, teams, is_swapped) {
            (true, 1, _) => 0.0411,
            (true, _, false) => 0.037,
            (_, _, true) => 0.0324,
            _ => 0.0332,
        };
        let memory = rows * f64::from(problem.k.div_ceil(input.tile_len())) * rate;

        // For each sum: the epilogue, and the way of a first half to the other workgroup or through memory.
        let has_halves = part_tiles(problem, input, gpu.target) > 0;
        let travels = self.is_split || has_halves && !self.instance.holds_half();
        let each = if travels { 16.0 } else { 7.3 };
        let ends = 2950.0
            + rounds * each * f64::from(teams) * width
            + 700.0 * f64::from(self.cluster() - 1);
        (slower(rounds * tiles * tile, memory) + ends) as u64
    }
}
