//! Chooses and launches the instances of the pipeline, which every target has.

use std::fmt;

use ferrotile_device::family::Compiled;
use ferrotile_device::kernels::gemm::{
    Args, Finish, INSTANCES, Input, Instance, Layout, Policy, Rest, Size, Summing, Tiling,
};
use ferrotile_device::matrix::{Floats, Terms};
use ferrotile_device::swizzle::CHUNK_BYTES;
use ferrotile_device::target::{MAX_WINDOW_OFFSET, Target, Vendor};

use super::Problem;
use super::arguments::{arguments, part_tiles, shared_tiles};
use crate::ops::part_sums::sum_parts;
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit, pieces};
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{DataType, Error, GemmPipelineScheduler as Scheduler, Result, TailNumber, catalogue};

/// The most rows or columns of `c` in one launch, which kernels count in 32 bits.
const MAX_SIDE: u64 = 1 << 31;

/// The fewest columns that a tile is narrowed to.
const NARROWEST: u32 = 8;

/// The most workgroups that share a tile's K.
const MOST_PARTS: u32 = 8;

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
    pub(super) instance: Instance,
    /// With the tile that the launch takes.
    pub(super) policy: Policy,
    /// The workgroups that share K for each tile, through the workspace if there are several.
    pub(super) parts: u32,
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { instance, policy: Policy { tile: [height, width], .. }, parts } = *self;
        let name = INSTANCES.iter().find(|(_, shipped)| *shipped == instance).ok_or(fmt::Error)?.0;
        write!(f, "{name} {height}x{width} parts {parts}")
    }
}

/// Of the kernels that can sum so, with this schedule and size of tile, the one that has the fastest loads.
fn fastest(
    problem: &Problem,
    target: Target,
    (input, summing): (Input, Summing),
    (scheduler, size): (Scheduler, Size),
) -> Option<Instance> {
    let summings: &[_] = match summing {
        Summing::Plain => &[Summing::Plain, Summing::Short, Summing::Folded],
        Summing::Short => &[Summing::Short, Summing::Folded],
        _ => &[summing],
    };
    let with =
        |layout| summings.iter().map(move |&it| Instance::new(input, it, scheduler, layout, size));
    let layouts = [Layout::Rows, Layout::Columns, Layout::Transposed, Layout::Any];
    layouts.into_iter().flat_map(with).find(|&instance| {
        instance.signature(target).is_some()
            && (instance.summing == summing || !instance.always_promotes(target))
            && can_run(instance, problem, target)
            && INSTANCES.iter().any(|&(_, shipped)| shipped == instance)
    })
}

/// The fastest kernel for each scheduler and size of tile, whole and split along K.
pub(super) fn choices(problem: &Problem, gpu: &Gpu, input: Input) -> impl Iterator<Item = Choice> {
    let (target, share) = (gpu.target, part_tiles(problem, input, gpu.target));
    let parts = problem.k.div_ceil(input.tile_len()).div_ceil(share.max(1));
    let is_whole = share == 0 || parts <= 1 || target == Target::Sm90;
    let may_split = !is_whole
        && problem.split_k
        && problem.ends.is_none()
        && shared_tiles(problem, input, target) > 0
        && parts <= MOST_PARTS;
    let schedulers = [Scheduler::Intrawave, Scheduler::Default, Scheduler::Interwave].into_iter();
    schedulers
        .flat_map(|scheduler| [Size::Other, Size::Usual, Size::Low].map(|size| (scheduler, size)))
        .filter_map(move |form| fastest(problem, target, (input, problem.summing(target)), form))
        .flat_map(move |instance| {
            let whole = Choice { instance, policy: instance.policy(target), parts: 1 };
            let splits = may_split && whole.leaves_room(problem, gpu);
            [
                (is_whole || instance.has_parts(target)).then_some(whole),
                splits.then_some(Choice { parts, ..whole }),
            ]
        })
        .filter_map(move |choice| Some(choice?.narrowed(problem, gpu)))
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
        let largest =
            |scheduler| with(scheduler).filter(|choice| choice.parts == 1).max_by_key(rank);
        return largest(scheduler).or_else(|| largest(Scheduler::Default));
    }
    // The costs are not measured on AMD's GPUs, so an idle one is never risked.
    let rank = |choice: &Choice| {
        let is_idle = gpu.target.spec().vendor == Vendor::Amd && !choice.fills(problem, gpu);
        (choice.instance.layout == Layout::Any, is_idle, choice.cost(problem, gpu))
    };
    // With so few rows the time is that of reading `b`, which wants the longest prefetch.
    let streaming = with(Scheduler::Interwave).filter(|choice| {
        choice.instance.size != Size::Low && problem.group_rows() <= choice.policy.tile[0].into()
    });
    streaming.min_by_key(rank).or_else(|| choices(problem, gpu, input).min_by_key(rank))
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
        _ if instance.settles_in_c(target) && !has_room => false,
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
    /// An `Interwave` kernel's time is that of reading `b`, which more compute units can share.
    fn narrowed(mut self, problem: &Problem, gpu: &Gpu) -> Self {
        while self.policy.scheduler == Scheduler::Interwave
            && self.policy.tile[1] > NARROWEST
            && self.gains_by_halving(problem, gpu)
        {
            self.policy.tile[1] /= 2;
        }
        self
    }

    pub(super) fn pipeline(self, problem: &Problem) -> GemmPipeline {
        GemmPipeline::new(self.policy, self.instance.input, problem.k)
    }

    /// Each part's sums, one below another.
    fn parts(problem: &Problem) -> Floats {
        let (start, stride) = (Some(Operand::WORKSPACE), 4 * problem.n.next_multiple_of(4));
        Floats { start, stride, dtype: DataType::F32 as u32 }
    }

    pub(super) fn workspace_bytes(self, problem: &Problem) -> usize {
        let rows = if self.parts > 1 { u64::from(self.parts) * problem.m } else { 0 };
        (rows * Self::parts(problem).stride) as usize
    }

    /// Calls `visit` on each launch.
    pub(super) fn launches(self, problem: &Problem, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let (input, target) = (self.instance.input, gpu.target);
        self.pass(problem, gpu, problem.summing(target), visit)?;
        if (target, input) != (Target::Gfx90a, Input::F16) {
            return Ok(());
        }
        let instance = fastest(
            problem,
            target,
            (input, Summing::Mending),
            (Scheduler::Interwave, Size::Usual),
        )
        .ok_or_else(|| Error::Runtime("no kernel mends f16".into()))?;
        let mending = Self { instance, policy: instance.policy(target), parts: 1 };
        mending.narrowed(problem, gpu).pass(problem, gpu, Summing::Mending, visit)
    }

    /// One pass over `c`. It is one launch, unless K is split or the tiles outnumber the grid.
    fn pass(self, problem: &Problem, gpu: &Gpu, summing: Summing, visit: Visit<'_>) -> Result<()> {
        let (Self { instance, policy, parts }, target) = (self, gpu.target);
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
                let (args, tiling) =
                    arguments(problem, instance.input, summing, target, [top, left]);
                let drain = policy.drain(policy.tail(tiling.tiles));
                let tiling = Tiling { rows, columns, height, width, workgroups, drain, ..tiling };
                let lds_bytes = instance.policy(target).lds_bytes();
                let launch =
                    |given| Launch::new(kernel, [workgroups, parts], threads, lds_bytes, given);
                if parts == 1 {
                    visit(&launch((args, tiling)))?;
                    continue;
                }
                let (sums, none) = (Self::parts(problem), Terms::default());
                let finish = Finish {
                    a_scale: none,
                    b_scale: none,
                    bias: none,
                    residual: Floats::default(),
                };
                let unfinished = Args { rest: Rest { c: sums, finish, ..args.rest }, ..args };
                visit(&launch((unfinished, Tiling { share: tiling.part_tiles, ..tiling })))?;
                let Rest { c, finish, .. } = args.rest;
                visit(&sum_parts(sums, c, finish, Tiling { tiles: parts, ..tiling }, target)?)?;
            }
        }
        Ok(())
    }
}
