//! Chooses and launches the instances of the pipeline, which every target has.

use ferrotile_device::family::Compiled;
use ferrotile_device::kernels::gemm::{
    INSTANCES, Input, Instance, Layout, Policy, Size, Summing, Tiling,
};
use ferrotile_device::swizzle::CHUNK_BYTES;
use ferrotile_device::target::{MAX_WINDOW_OFFSET, Target, Vendor};

use super::Problem;
use super::arguments::arguments;
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit, pieces};
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{GemmPipelineScheduler as Scheduler, Result, TailNumber, catalogue};

/// The most rows or columns of `c` in one launch, which kernels count in 32 bits.
const MAX_SIDE: u64 = 1 << 31;

/// The fewest columns that a tile is narrowed to.
const NARROWEST: u32 = 8;

/// How a GPU's kernel walks along K for one product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GemmPipeline {
    /// How loads and matrix instructions are ordered.
    pub scheduler: Scheduler,
    /// How the pipeline drains.
    pub tail: TailNumber,
    /// The elements of M, N and K that a workgroup takes in one step.
    pub tile: [usize; 3],
    /// The steps along K, a partial one included.
    pub k_tiles: usize,
    /// How many tiles are on their way from memory at once.
    pub prefetch_stages: usize,
    /// How many tiles LDS holds.
    pub lds_buffers: usize,
    /// Whether K is long enough for the steady loop to run before the tail.
    pub has_hot_loop: bool,
}

impl GemmPipeline {
    pub(super) fn new(policy: Policy, input: Input, k: u32) -> Self {
        let tiles = k.div_ceil(input.tile_len());
        let tail = policy.tail(tiles);
        Self {
            scheduler: policy.scheduler,
            tail,
            tile: [policy.tile[0], policy.tile[1], input.tile_len()].map(|len| len as usize),
            k_tiles: tiles as usize,
            prefetch_stages: policy.prefetch as usize,
            lds_buffers: policy.buffers as usize,
            has_hot_loop: tiles > policy.drain(tail),
        }
    }
}

/// One way to run a product.
#[derive(Clone, Copy, Debug)]
pub(super) struct Choice {
    instance: Instance,
    /// With the tile that the launch takes.
    policy: Policy,
}

/// For each scheduler and size of tile, the kernel that has the fastest loads for the product.
pub(super) fn choices(problem: &Problem, gpu: &Gpu, input: Input) -> impl Iterator<Item = Choice> {
    let summings = match problem.summing() {
        Summing::Plain => [Summing::Plain, Summing::Folded],
        only => [only; 2],
    };
    let fastest = move |scheduler, size| {
        let with =
            |layout| summings.map(|summing| Instance::new(input, summing, scheduler, layout, size));
        let mut instances = [Layout::Rows, Layout::Columns, Layout::Transposed, Layout::Any]
            .into_iter()
            .flat_map(with);
        let instance = instances.find(|&instance| {
            instance.signature(gpu.target).is_some()
                && can_run(instance, problem, gpu.target)
                && INSTANCES.iter().any(|&(_, shipped)| shipped == instance)
        })?;
        let mut choice = Choice { instance, policy: instance.policy(gpu.target) };
        // Its time is that of reading `b`, which more compute units can share.
        while scheduler == Scheduler::Interwave
            && choice.policy.tile[1] > NARROWEST
            && choice.gains_by_halving(problem, gpu)
        {
            choice.policy.tile[1] /= 2;
        }
        Some(choice)
    };
    let schedulers = [Scheduler::Intrawave, Scheduler::Default, Scheduler::Interwave].into_iter();
    schedulers
        .flat_map(move |scheduler| {
            [Size::Other, Size::Usual, Size::Low].map(|size| fastest(scheduler, size))
        })
        .flatten()
}

/// The largest tile of the scheduler that is asked for, or else the quickest choice.
pub(super) fn choose(problem: &Problem, gpu: &Gpu, input: Input) -> Option<Choice> {
    let with = |scheduler| {
        choices(problem, gpu, input).filter(move |choice| choice.policy.scheduler == scheduler)
    };
    if let Some(scheduler) = problem.scheduler {
        let rank = |choice: &Choice| {
            let [height, width] = choice.policy.tile.map(u64::from);
            let is_filled = problem.m >= height && problem.n >= width;
            (if is_filled { height * width } else { 0 }, choice.instance.size == Size::Usual)
        };
        return with(scheduler)
            .max_by_key(rank)
            .or_else(|| with(Scheduler::Default).max_by_key(rank));
    }
    // With so few rows the time is that of reading `b`, which wants the longest prefetch.
    let streaming = with(Scheduler::Interwave)
        .filter(|choice| choice.instance.size == Size::Usual)
        .find(|choice| problem.group_rows() <= choice.policy.tile[0].into());
    // The costs are not measured on AMD's GPUs, so an idle one is never risked.
    let is_idle =
        |choice: &Choice| gpu.target.spec().vendor == Vendor::Amd && !choice.fills(problem, gpu);
    streaming.or_else(|| {
        choices(problem, gpu, input)
            .min_by_key(|choice| (is_idle(choice), choice.cost(problem, gpu)))
    })
}

/// Whether the tensors are laid out as `instance` needs.
fn can_run(instance: Instance, problem: &Problem, target: Target) -> bool {
    let (size, [height, width]) = (u64::from(instance.input.size()), instance.policy(target).tile);
    let reaches = |count: u32, stride: u64| stride < MAX_WINDOW_OFFSET / u64::from(count + 1);
    let has_rows = |matrix: Operand, [stride, step]: [u64; 2], rows| {
        let ends = matrix.address() | stride | (u64::from(problem.k) * size);
        step == size && ends.is_multiple_of(CHUNK_BYTES.into()) && reaches(rows, stride)
    };
    let has_columns = |matrix: Operand, [stride, step]: [u64; 2], len: u64| {
        let ends = matrix.address() | step | len.wrapping_mul(size);
        let (run, depth) = (instance.column_run(target), instance.input.tile_len());
        stride == size && ends.is_multiple_of(run.into()) && reaches(depth, step)
    };
    let a_has_rows = has_rows(problem.a, problem.a_strides, height);
    let b_has_columns = has_columns(problem.b, problem.b_strides, problem.n);
    let are_groups_aligned = problem.b_group_stride.is_multiple_of(CHUNK_BYTES.into());
    let has_room = problem.n.is_multiple_of(4) && reaches(height, problem.c_stride);
    match instance.layout {
        _ if instance.always_promotes(target) && problem.summing() == Summing::Plain => false,
        _ if instance.settles_in_c() && !has_room => false,
        Layout::Any => true,
        _ if !are_groups_aligned => false,
        Layout::Rows => a_has_rows && has_rows(problem.b, problem.b_strides, width),
        Layout::Columns => a_has_rows && b_has_columns,
        Layout::Transposed => {
            problem.ends.is_none()
                && b_has_columns
                && has_columns(problem.a, problem.a_strides, problem.m)
        }
    }
}

impl Choice {
    /// The workgroups that are likely to have work.
    fn tiles(self, problem: &Problem) -> u64 {
        let [height, width] = self.policy.tile;
        problem.likely_bands(height).saturating_mul(problem.n.div_ceil(width.into()))
    }

    /// Whether four in five compute units have work.
    fn fills(self, problem: &Problem, gpu: &Gpu) -> bool {
        self.tiles(problem) >= (4 * u64::from(gpu.compute_units)).div_ceil(5)
    }

    /// Whether tiles of half the width are quicker. Each takes as long as a whole one, so on `sm_80`,
    /// where that is measured, they must all run at once.
    fn gains_by_halving(self, problem: &Problem, gpu: &Gpu) -> bool {
        match gpu.target {
            Target::Sm80 => self.tiles(problem) <= u64::from(gpu.compute_units / 2),
            _ => !self.fills(problem, gpu),
        }
    }

    /// An estimate of the time for each step along K: the tiles that each compute unit gets, times a
    /// tile's products, loads and barrier. Small tiles fill the chip sooner, and large ones load less.
    /// The weights fit timings on Hopper, of its own code and of `sm_80`'s.
    pub(super) fn cost(self, problem: &Problem, gpu: &Gpu) -> u64 {
        let [height, width] = self.instance.policy(gpu.target).tile.map(u64::from);
        let rounds = self.tiles(problem).div_ceil(gpu.compute_units.into());
        let (products_per_load, barrier) = match (gpu.target, self.instance.summing) {
            (Target::Sm80, Summing::Plain) => (128, 20),
            (Target::Sm80, _) => (32, 40),
            _ => (32, 300),
        };
        rounds.saturating_mul(height * width / products_per_load + height + width + barrier)
    }

    pub(super) fn pipeline(self, problem: &Problem) -> GemmPipeline {
        GemmPipeline::new(self.policy, self.instance.input, problem.k)
    }

    /// Calls `visit` on each launch. There is one, unless the tiles outnumber the grid.
    pub(super) fn launches(self, problem: &Problem, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let (Self { instance, policy }, target) = (self, gpu.target);
        let kernel = catalogue::kernel(INSTANCES, instance)?;
        let (threads, [height, width]) = (policy.threads(target), policy.tile);
        let [most_tiles, _] = gpu.largest_grid(threads, MAX_SIDE);
        let tiles =
            problem.most_bands(problem.m, height).saturating_mul(problem.n.div_ceil(width.into()));
        require!(
            problem.ends.is_none() || tiles <= most_tiles,
            "these groups may take {tiles} workgroups, and this GPU's limit is {most_tiles}"
        );
        let most_columns = MAX_SIDE.min(most_tiles * u64::from(width));
        // With a power of two, no piece straddles a block of `b`.
        let most_columns =
            if problem.n > most_columns { 1 << most_columns.ilog2() } else { most_columns };
        for (left, columns) in pieces(problem.n, most_columns) {
            let across = columns.div_ceil(width);
            let most_rows = most_tiles / u64::from(across) * u64::from(height);
            for (top, rows) in pieces(problem.m, MAX_SIDE.min(most_rows)) {
                let workgroups = problem.most_bands(rows.into(), height) as u32 * across;
                let (args, tiling) = arguments(problem, instance.input, target, [top, left]);
                let drain = policy.drain(policy.tail(tiling.tiles));
                let tiling = Tiling { rows, columns, height, width, workgroups, drain, ..tiling };
                let lds_bytes = instance.policy(target).lds_bytes();
                visit(&Launch::new(kernel, [workgroups, 1], threads, lds_bytes, (args, tiling)))?;
            }
        }
        Ok(())
    }
}
