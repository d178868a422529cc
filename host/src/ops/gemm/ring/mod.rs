//! Chooses and launches the kernels that use a copy engine.

mod cost;

use std::fmt;

use ferrotile_device::kernels::gemm::ring::{Args, INSTANCES, Instance, Maps, Ring, TEAM_ROWS};
use ferrotile_device::kernels::gemm::{Input, Layout, Policy, Tiling};
use ferrotile_device::swizzle::{CHUNK_BYTES, ROW_BYTES};

use super::arguments::{arguments, part_tiles};
use super::{GemmPipeline, Problem};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, TensorMap};
use crate::runtime::tensor::Operand;
use crate::{DataType, GemmPipelineScheduler, catalogue};

/// The most rows of `a` or `b`, and the most tiles of `c`, so that the kernel's counts cannot wrap.
const MAX_COUNT: u64 = 1 << 30;

/// A tensor map's strides are below this.
const MAX_STRIDE: u64 = 1 << 40;

/// Rows of a tile come in groups that the swizzle repeats over.
const ROW_GROUP: u32 = 8;

/// One way to run a product.
#[derive(Clone, Copy, Debug)]
pub(super) struct Choice {
    kernel: &'static str,
    instance: Instance,
    /// The rows of `a` and of `b` in a tile.
    tile: [u32; 2],
    /// The workgroups of a cluster that share each of those.
    sharers: [u32; 2],
    /// Whether a cluster instead shares a tile, and each of its two sums a half of K.
    is_split: bool,
    /// The clusters' worth of tiles in `c`.
    units: u32,
    /// The most tiles along K that a workgroup sums for one of those.
    tiles: u32,
    stages: u32,
}

/// The layout in which the copy engine can read `a` and `b`. Unless both are columns, K is whole tiles.
fn layout(problem: &Problem, input: Input) -> Option<Layout> {
    let has_lines = |matrix: Operand, [stride, step]: [u64; 2], lines: u64| {
        let is_aligned = (matrix.address() | stride).is_multiple_of(CHUNK_BYTES.into());
        let is_reached =
            (1..MAX_COUNT).contains(&lines) && stride < MAX_STRIDE && (stride > 0 || lines == 1);
        step == u64::from(input.size()) && is_aligned && is_reached
    };
    let has_rows = |matrix, strides, rows| {
        problem.k.is_multiple_of(input.tile_len()) && has_lines(matrix, strides, rows)
    };
    let has_columns = |matrix, [stride, step]: [u64; 2], len: u64| {
        problem.ends.is_none()
            && (1..MAX_COUNT).contains(&len)
            && len.is_multiple_of(TEAM_ROWS.into())
            && has_lines(matrix, [step, stride], problem.k.into())
    };
    let Problem { a, b, a_strides, b_strides, m, n, groups, .. } = *problem;
    let groups_adjoin = groups == 1 || Some(problem.b_group_stride) == n.checked_mul(b_strides[0]);
    let layout = match (has_rows(a, a_strides, m), has_columns(b, b_strides, n)) {
        (true, _) if has_rows(b, b_strides, n * u64::from(groups)) && groups_adjoin => Layout::Rows,
        (true, true) => Layout::Columns,
        (_, true) if has_columns(a, a_strides, m) => Layout::Transposed,
        _ => return None,
    };
    let tiles = problem.most_bands(m, ROW_GROUP) * n.div_ceil(ROW_GROUP.into());
    (problem.k > 0 && tiles < MAX_COUNT).then_some(layout)
}

/// Whether the rows of `c` are whole, aligned 16 bytes of a type that an `instance` stores, and the residual's pairs aligned.
fn has_runs(problem: &Problem, instance: Instance) -> bool {
    (problem.c.dtype != DataType::F32 || instance.stores_wide())
        && problem.c.has_vectors(8, problem.c_stride | (2 * problem.n))
        && problem
            .residual
            .is_none_or(|residual| residual.operand.has_vectors(2, residual.strides[1]))
}

/// Every way worth weighing. There is none if the GPU or the tensors do not suit these kernels.
pub(super) fn choices(problem: &Problem, gpu: &Gpu, input: Input) -> Vec<Choice> {
    let (summing, spec) = (problem.summing(gpu.target), gpu.target.spec());
    // An f32 result is promoted more often than these kernels can.
    let is_wide = summing.folds() && problem.c.dtype == DataType::F32;
    let Some(layout) = layout(problem, input).filter(|_| spec.has_copy_engine && !is_wide) else {
        return Vec::new();
    };
    let (mut choices, tiles) = (Vec::new(), problem.k.div_ceil(input.tile_len()));
    let midway = part_tiles(problem, input, gpu.target);
    for &(kernel, instance) in INSTANCES {
        let Instance { is_swapped, teams, width, .. } = instance;
        if (instance.input, instance.summing, instance.layout) != (input, summing, layout)
            || !if is_swapped {
                problem.group_rows() <= width.into()
            } else {
                has_runs(problem, instance)
            }
        {
            continue;
        }
        let (tallest, len) =
            (teams * TEAM_ROWS, if is_swapped { problem.n } else { problem.m } as u32);
        let even = len.div_ceil(len.div_ceil(tallest)).next_multiple_of(ROW_GROUP);
        let lowest = tallest - TEAM_ROWS + ROW_GROUP;
        // Lower tiles of `b` spread it over more compute units. Those of `a` would only add work.
        let heights = match is_swapped {
            true => lowest..=even,
            false if problem.groups > 1 || layout == Layout::Transposed => tallest..=tallest,
            false => even.max(lowest)..=even,
        };
        for height in heights.step_by(ROW_GROUP as usize) {
            let stages = instance.stages(height, gpu.target);
            // With fewer, memory idles while a stage is multiplied.
            if stages < 3 {
                continue;
            }
            let tile = if is_swapped { [width, height] } else { [height, width] };
            let ways = [([1, 1], false), ([1, 2], false), ([2, 1], false), ([1, 1], true)];
            for (sharers @ [across, down], is_split) in ways {
                let grid = [
                    problem.likely_bands(down * tile[0]),
                    problem.n.div_ceil((across * tile[1]).into()),
                ];
                let units = (grid[0] * grid[1]) as u32;
                let tiles = if is_split { midway.max(tiles - midway) } else { tiles };
                let choice =
                    Choice { kernel, instance, tile, sharers, is_split, units, tiles, stages };
                let can_split = midway > 0 && problem.ends.is_none() && units <= choice.room(gpu);
                let are_needed = problem.m > ((down - 1) * tile[0]).into()
                    && problem.n > ((across - 1) * tile[1]).into();
                let can_share = (0..2)
                    .all(|side| sharers[side] == 1 || !(is_swapped || layout.columns()[side]));
                if are_needed
                    && (can_split || !is_split)
                    && can_share
                    && choice.slices().iter().all(|[rows, _]| rows.is_multiple_of(ROW_GROUP))
                {
                    choices.push(choice);
                }
            }
        }
    }
    choices
}

impl Choice {
    fn cluster(self) -> u32 {
        self.sharers[0] * self.sharers[1] + u32::from(self.is_split)
    }

    /// The rows and the tiles along K that a workgroup loads at once of `a` and of `b`.
    fn slices(self) -> [[u32; 2]; 2] {
        [0, 1].map(|side| self.instance.slice(self.tile[side], self.sharers[side]))
    }

    /// The clusters that run at once.
    fn room(self, gpu: &Gpu) -> u32 {
        (gpu.compute_units / self.cluster()).max(1)
    }

    pub(super) fn pipeline(self, problem: &Problem) -> GemmPipeline {
        let Instance { input, is_swapped, teams, depth, .. } = self.instance;
        let (scheduler, prefetch, unroll) = if is_swapped {
            (GemmPipelineScheduler::Interwave, depth, depth)
        } else {
            (GemmPipelineScheduler::Intrawave, (self.stages - 1) * depth, 2)
        };
        let policy = Policy {
            scheduler,
            tile: self.tile,
            teams: [teams, 1],
            prefetch,
            buffers: self.stages * depth,
            unroll,
        };
        GemmPipeline::new(policy, input, problem.k)
    }

    pub(super) fn launch(self, problem: &Problem, gpu: &Gpu) -> Launch {
        let Self { kernel, instance, tile: [height, width], units, stages, .. } = self;
        let (args, tiling) =
            arguments(problem, instance.input, problem.summing(gpu.target), gpu.target, [0; 2]);
        let (rows, columns, cluster) = (problem.m as u32, problem.n as u32, self.cluster());
        let sides = [(rows, problem.a_strides), (columns * problem.groups, problem.b_strides)];
        let maps = [0, 1].map(|side| {
            let ((len, [stride, step]), [rows, depth]) = (sides[side], self.slices()[side]);
            if instance.layout.columns()[side] {
                let part = [ROW_BYTES, TEAM_ROWS, self.tile[side] / TEAM_ROWS];
                let strides = [step.max(CHUNK_BYTES.into()), ROW_BYTES.into()];
                return TensorMap { dims: [ROW_BYTES, problem.k, len / TEAM_ROWS], strides, part };
            }
            let strides = [stride.max(CHUNK_BYTES.into()), ROW_BYTES.into()];
            let [rows, depth] =
                if instance.is_swapped && side == 0 { [rows.min(len), 1] } else { [rows, depth] };
            TensorMap {
                dims: [ROW_BYTES, len, tiling.tiles],
                strides,
                part: [ROW_BYTES, rows, depth],
            }
        });
        // No more than each round needs, where it is known how many that is.
        let clusters = if problem.ends.is_some() {
            self.room(gpu)
        } else {
            units.div_ceil(units.div_ceil(self.room(gpu)))
        };
        let (workgroups, shares_a) = (clusters * cluster, (self.sharers[0] > 1).into());
        let (sharers, is_split) = (self.sharers[0] * self.sharers[1], self.is_split.into());
        let tiling = Tiling { rows, columns, height, width, workgroups, ..tiling };
        let args = Args { maps: Maps([args.a.start, args.b.start]), rest: args.rest };
        let args = (args, Ring { tiling, stages, sharers, shares_a, is_split });
        let lds_bytes = instance.ring_start()
            + stages * instance.stage_bytes(self.tile[usize::from(instance.is_swapped)]);
        Launch {
            cluster,
            maps: Some(maps),
            ..Launch::new(
                catalogue::named(kernel),
                [workgroups, 1],
                instance.threads(),
                lds_bytes,
                args,
            )
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, tile: [height, width], sharers: [a, b], units, stages, .. } = self;
        write!(
            f,
            "{kernel} tile {height} {width} sharers {a} {b} halves {} units {units} stages {stages}",
            1 + u32::from(self.is_split)
        )
    }
}
