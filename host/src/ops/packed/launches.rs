//! The launches of a product with packed weights.

use ferrotile_device::abi::Maps;
use ferrotile_device::entry::Launched;
use ferrotile_device::family::Compiled;
use ferrotile_device::kernels::gemm;
use ferrotile_device::kernels::packed::{Args, Finish, INSTANCES, Instance};
use ferrotile_device::matrix::decoding::{Design, PARTS, Shares, Sides, WAVES};
use ferrotile_device::matrix::{Floats, Terms, Tiling};
use ferrotile_device::packing::BAND;
use ferrotile_device::swizzle::ROW_BYTES;
use ferrotile_device::target::{MAX_WINDOW_OFFSET, Target};

use super::problem::Problem;
use crate::ops::part_sums::sum_parts;
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, TensorMap, Visit};
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{DataType, Packing, Result, catalogue};

/// The most tiles, so that a launch can count its threads in 32 bits.
const MAX_TILES: u64 = 1 << 22;

/// About how long a launch takes, in nanoseconds, with `tiles` of so many `rows` whose `steps` are shared by `sharers`.
/// The weights fit an H200.
fn estimate([rows, steps, sharers]: [u32; 3], tiles: u64, target: Target, units: u32) -> u64 {
    let has_clusters = target.spec().has_copy_engine;
    // Large clusters leave some compute units out.
    let units = if has_clusters && sharers > 2 { units * 9 / 10 } else { units };
    let crowd = tiles.div_ceil((units / sharers).max(1).into());
    // A workgroup that is alone cannot hide its waits, which are for memory where there is no ring.
    let step = (crowd * u64::from(300 + 3 * rows)).max(if has_clusters { 430 } else { 800 });
    let ends = if sharers > 1 { 1000 + 25 * rows } else { 20 * rows };
    u64::from(steps.div_ceil(sharers)) * step + crowd * u64::from(ends)
}

/// The parts that K is summed in: the best for few rows. They depend on N and K alone, and so a row's bits do not
/// depend on M.
fn parts(packing: Packing, target: Target) -> u32 {
    let (steps, bands) = (packing.units()[1], packing.n.div_ceil(BAND).into());
    // A long chain of additions would lose more than the bound allows.
    let options = PARTS.into_iter().filter(|&parts| (parts..=128 * parts).contains(&steps.max(1)));
    options
        .min_by_key(|&parts| estimate([16, steps, parts], bands, target, target.spec().usual_units))
        .unwrap_or(WAVES)
}

/// One way to run a product.
#[derive(Clone, Copy)]
struct Choice {
    instance: Instance,
    parts: u32,
    is_split: bool,
    /// The most that the result can have.
    tiles: u64,
}

impl Choice {
    fn best(problem: &Problem, gpu: &Gpu) -> Self {
        let &Problem { m, groups, packing, ends, .. } = problem;
        let parts = parts(packing, gpu.target);
        let instances = INSTANCES.iter().map(|&(_, it)| it).filter(|it| {
            (it.dtype, it.design.coding) == (problem.a.dtype, packing.coding)
                && it.signature(gpu.target).is_some()
        });
        let choices = instances.flat_map(|instance| {
            let down = m.min(m.div_ceil(instance.design.rows) + ends.map_or(0, |_| groups));
            let tiles = u64::from(down) * u64::from(packing.n.div_ceil(BAND));
            [false, parts > 1 && ends.is_none()].map(|is_split| Self {
                instance,
                parts,
                is_split,
                tiles,
            })
        });
        let misfit = |it: &Self| {
            problem
                .tile
                .map(|(rows, is_split)| (rows != it.instance.design.rows, is_split != it.is_split))
        };
        choices
            .min_by_key(|it| (misfit(it), it.cost(problem, gpu)))
            .expect("every target has each type and coding")
    }

    fn sharers(self) -> u32 {
        if self.is_split { self.parts } else { 1 }
    }

    fn cost(self, problem: &Problem, gpu: &Gpu) -> u64 {
        let (rows, groups) = (self.instance.design.rows, problem.groups.max(1));
        // A group's last tile is half empty on average.
        let likely = (problem.m.div_ceil(rows) + groups / 2).max(groups).min(problem.m);
        let tiles = u64::from(likely) * u64::from(problem.packing.n.div_ceil(BAND));
        estimate(
            [rows, problem.packing.units()[1], self.sharers()],
            tiles,
            gpu.target,
            gpu.compute_units,
        )
    }
}

/// The bytes of a row of the copy of `a`, unless kernels can read `a` itself.
fn arranged_bytes(problem: &Problem) -> Option<u64> {
    let ([stride, step], bytes) = (problem.a_strides, 2 * u64::from(problem.packing.k));
    let is_near = (stride > 0 || problem.m == 1) && stride < MAX_WINDOW_OFFSET / 64;
    let suits = (problem.a.address() | stride | bytes).is_multiple_of(16)
        && step == 2
        && is_near
        && bytes > 0;
    (problem.order.is_some() || !suits).then(|| bytes.next_multiple_of(16))
}

/// The sums of each part, unless a cluster joins those, and the end of the workspace. The copy of `a` comes first.
fn workspace(problem: &Problem, choice: Choice, gpu: &Gpu) -> (Option<Floats>, u64) {
    let m = u64::from(problem.m);
    let first = arranged_bytes(problem).map_or(0, |bytes| (m * bytes).max(16));
    if !choice.is_split || gpu.target.spec().has_copy_engine {
        return (None, first);
    }
    let (start, stride) = (
        Some(Operand::WORKSPACE.advanced(first)),
        (4 * u64::from(problem.packing.n)).next_multiple_of(16),
    );
    (
        Some(Floats { start, stride, dtype: DataType::F32 as u32 }),
        first + u64::from(choice.parts) * m * stride,
    )
}

pub(super) fn workspace_bytes(problem: &Problem, gpu: &Gpu) -> u64 {
    workspace(problem, Choice::best(problem, gpu), gpu).1
}

pub(super) fn launches(problem: &Problem, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
    let (&Problem { m, packing, c, residual, .. }, target) = (problem, gpu.target);
    let choice @ Choice { instance, parts, is_split, tiles } = Choice::best(problem, gpu);
    require!(
        tiles <= MAX_TILES,
        "the result has {tiles} tiles, and the limit is {MAX_TILES}: split its rows"
    );
    if tiles == 0 {
        return Ok(());
    }
    let weights = Some(problem.weights);
    let mut sides = Sides {
        a: Some(problem.a),
        stride: problem.a_strides[0],
        row_bytes: 2 * packing.k,
        weights,
    };
    if let Some(bytes) = arranged_bytes(problem) {
        super::arrange::launches(problem, Operand::WORKSPACE, gpu, visit)?;
        sides =
            Sides { a: Some(Operand::WORKSPACE), stride: bytes, row_bytes: bytes as u32, weights };
    }
    let (design @ Design { rows, .. }, kernel) =
        (instance.design, catalogue::kernel(INSTANCES, instance)?);
    let tiling = Tiling {
        ends: problem.ends,
        rows: m,
        columns: packing.n,
        groups: problem.groups,
        workgroups: tiles as u32,
        tiles: packing.units()[1],
        ..Tiling::default()
    };
    let bias = Terms {
        start: problem.bias,
        dtype: problem.bias.map_or(0, |it| it.dtype as u32),
        varies: 1,
    };
    let (args, threads) =
        (Args { sides, c, finish: Finish { bias, residual } }, design.threads(target));
    let shares = Shares {
        tiling,
        parts,
        part_steps: tiling.tiles.div_ceil(parts),
        sharers: choice.sharers(),
        ring: [0; 2],
    };

    if target.spec().has_copy_engine {
        // The system takes a kilobyte for each workgroup.
        let room = (target.spec().lds_bytes + 1024) / design.residents() - 1024;
        let stages = design.stages(room).min(tiling.tiles.div_ceil(choice.sharers()).max(1));
        let workgroups = if is_split {
            tiles as u32
        } else {
            (tiles as u32).min(gpu.compute_units * design.residents())
        };
        let shares = Shares {
            tiling: Tiling { workgroups, ..tiling },
            ring: [stages, rows.min(m)],
            ..shares
        };
        // The copy engine is slow to make zeros, so a box has no more rows than there are.
        let map = TensorMap {
            dims: [sides.row_bytes.max(16), m, 1],
            strides: [sides.stride.max(16), 16],
            part: [ROW_BYTES, rows.min(m), 1],
        };
        let (grid, given) =
            ([workgroups * choice.sharers(), 1], (Launched(Maps([sides.a; 2]), args), shares));
        let launch = Launch::new(kernel, grid, threads, design.lds_bytes(target, stages), given);
        return visit(&Launch { cluster: choice.sharers(), maps: Some([map; 2]), ..launch });
    }
    let grid = [tiling.workgroups, choice.sharers()];
    let launch = |args: Args| {
        Launch::new(kernel, grid, threads, design.lds_bytes(target, 0), (args, shares))
    };
    let Some(sums) = workspace(problem, choice, gpu).0 else { return visit(&launch(args)) };
    let none = Terms::default();
    visit(&launch(Args {
        sides,
        c: sums,
        finish: Finish { bias: none, residual: Floats::default() },
    }))?;
    let finish = gemm::Finish { a_scale: none, b_scale: none, bias, residual };
    visit(&sum_parts(sums, c, finish, Tiling { tiles: parts, ..tiling }, target)?)
}
