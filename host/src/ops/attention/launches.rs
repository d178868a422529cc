//! Turns either pass into kernel launches.

use std::f32::consts::LOG2_E;

use ferrotile_device::abi::{Maps, Strips};
use ferrotile_device::band::{
    Bands, Design, Pages, Parts, Pass, PerHead, STEP, Sources, TEAM_ROWS, chunk_len, chunk_of,
};
use ferrotile_device::entry::{Argument, Launched};
use ferrotile_device::family::Compiled;
use ferrotile_device::kernels::attention::{
    Instance, Scaling, backward, forward, join, statistics,
};
use ferrotile_device::swizzle::ROW_BYTES;

use super::At;
use super::problem::Problem;
use crate::ops::column_sums::sum_columns;
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, TensorMap, Visit, pieces};
use crate::runtime::tensor::Operand;
use crate::{DataType, Result, catalogue};

/// The streamed bytes that tiles which run together can expect to stay in L2.
const CACHED_BYTES: u64 = 16 << 20;

/// The lines in a section at least, so that its tiles can be shared evenly. Those of a line that run together are still
/// enough to share their loads.
const FEWEST_LINES: u64 = 16;

/// The most workspace that sharing chunks among workgroups may take.
const MAX_PARTS_BYTES: u64 = 128 << 20;

/// The most workgroups of a launch that each have a shelf, which bounds their workspace.
const MAX_SHELVES: u32 = 4096;

/// Where lengths are on the device, one sequence may be far longer than the rest. So no workgroup of a decoding step
/// gets many more keys than this, while there are few enough workgroups.
const LONG: u32 = 4096;

/// One kernel's way through a problem.
#[derive(Clone, Copy)]
struct Tiles<'a> {
    problem: &'a Problem,
    gpu: &'a Gpu,
    instance: Instance,
    design: Design,
    rows: u32,
    splits: u32,
}

impl<'a> Tiles<'a> {
    fn new(problem: &'a Problem, gpu: &'a Gpu, pass: Pass) -> Self {
        let depth = match pass {
            Pass::Join => 256,
            Pass::Statistics => 64,
            _ => problem.width.next_power_of_two().max(64),
        };
        let instance = Instance::new(problem.dtype, pass, depth);
        let design = instance.design(gpu.target);
        let mut tiles = Self {
            problem,
            gpu,
            instance,
            design,
            rows: if pass == Pass::Join { 1 } else { design.rows },
            splits: 1,
        };
        // A team that has no rows can be left out, and lower tiles are more.
        let is_low = tiles.row_count() <= TEAM_ROWS || 2 * tiles.count() <= gpu.compute_units;
        if gpu.target.spec().has_copy_engine {
            tiles.rows = tiles.rows.min(if is_low {
                TEAM_ROWS
            } else {
                tiles.row_count().next_multiple_of(TEAM_ROWS)
            });
        }
        if pass == Pass::Forward && !problem.has(At::Packed) {
            tiles.splits = tiles.best_splits();
        }
        tiles
    }

    /// The heads that have lines of tiles, and the rows that each has of a token.
    fn heads(self) -> [u32; 2] {
        let Problem { heads, group, .. } = *self.problem;
        match self.design.pass {
            Pass::Statistics => [heads * group, 1],
            pass => [heads, if pass.holds_keys() { 1 } else { group }],
        }
    }

    /// The rows of a line.
    fn row_count(self) -> u32 {
        self.problem.lens[usize::from(self.design.pass.holds_keys())] * self.heads()[1]
    }

    /// The lines, and the tiles in each.
    fn shape(self) -> [u32; 2] {
        let (sequences, lines) = (
            self.problem.sequences,
            self.heads()[0] * self.splits * (self.design.depth / self.design.width),
        );
        let lines = if self.design.pass == Pass::Join { self.heads()[0] } else { lines };
        match self.problem.has(At::Packed) {
            true => [lines, self.row_count() / self.rows + sequences + 1],
            false => [lines * sequences, self.row_count().div_ceil(self.rows)],
        }
    }

    fn count(self) -> u32 {
        self.shape().into_iter().product()
    }

    /// The most columns that a tile takes.
    fn columns(self) -> u32 {
        self.problem.lens[usize::from(!self.design.pass.holds_keys())]
            .min(self.problem.reach[0] + self.rows)
    }

    /// The chunks that a sequence has room for.
    fn chunks(self) -> u32 {
        chunk_of(self.problem.lens[1].saturating_sub(1)) + 1
    }

    /// The size of the sums of every chunk of every row.
    fn parts_bytes(self) -> u64 {
        let Problem { sequences, heads, width, .. } = *self.problem;
        (u64::from(sequences * heads) * u64::from(self.row_count()))
            .saturating_mul(u64::from(self.chunks() * (width + Parts::EXTRA)) * 4)
    }

    /// The workgroups that should share each tile's chunks, which leaves its bits as they are.
    fn best_splits(self) -> u32 {
        let (count, columns) = (self.count().max(1), self.columns());
        let room =
            self.gpu.compute_units * if self.gpu.target.spec().has_copy_engine { 1 } else { 2 };
        let may_be_uneven =
            self.problem.has(At::Ends) && self.shape()[1] == 1 && self.problem.sequences > 1;
        let evening = if may_be_uneven { (columns / LONG).min(8 * room / count) } else { 1 };
        let splits = (room / count).max(evening).min(columns.div_ceil(chunk_len(0)));
        if self.parts_bytes() <= MAX_PARTS_BYTES { splits.max(1) } else { 1 }
    }

    /// The `len` of its [`Parts`], and their size.
    fn parts(self) -> (u32, u64) {
        if self.splits > 1 {
            return (self.chunks(), self.parts_bytes());
        }
        let shelves = self.design.shelves && self.chunks() > 1;
        let waves = if shelves { self.row_count().min(self.rows).div_ceil(16) } else { 0 };
        (
            waves,
            u64::from(self.count().min(self.most_workgroups()))
                * u64::from(waves * 16 * self.design.width * 4),
        )
    }

    /// Those of one launch.
    fn most_workgroups(self) -> u32 {
        let Self { gpu, design, .. } = self;
        let most = gpu.largest_grid(design.threads(gpu.target), self.count().into())[0] as u32;
        match design.pass {
            Pass::Join | Pass::Statistics => most,
            _ if gpu.target.spec().has_copy_engine => gpu.compute_units,
            Pass::Forward if design.shelves && self.splits == 1 => most.min(MAX_SHELVES),
            _ => most,
        }
    }

    /// Those for all its tiles.
    fn bands(self) -> Bands {
        let (Self { problem, design, .. }, [lines, tiles]) = (self, self.shape());
        let streamed_heads = if design.pass.holds_keys() { problem.group } else { 1 };
        let line_bytes =
            4 * u64::from(self.columns() / self.splits) * u64::from(problem.width * streamed_heads);
        let dies = self.gpu.target.spec().dies;
        let sections = lines.div_ceil(
            (CACHED_BYTES / line_bytes.max(1)).clamp(FEWEST_LINES, u32::MAX.into()) as u32,
        );
        let [heads, group] = if design.pass == Pass::Statistics {
            self.heads()
        } else {
            [problem.heads, problem.group]
        };
        Bands {
            sequences: problem.sequences,
            lens: problem.lens,
            heads,
            group,
            per_group: (1u32 << 24).div_ceil(group),
            width: problem.width,
            bounds: [At::Starts, At::Ends].map(|at| problem[at].start),
            // The address of an empty tensor may be null, and is never read.
            packed: problem[At::Packed].start.and(
                if problem.sequences == 0 { problem[At::Q] } else { problem[At::Packed] }.start,
            ),
            pages: Pages {
                table: problem[At::Pages].start,
                stride: problem[At::Pages].steps[0],
                len: problem.keys[1],
                count: problem.keys[0],
            },
            reach: problem.reach,
            pads_queries: problem.pads_queries,
            rows: self.rows,
            tiles,
            splits: self.splits,
            section: lines.div_ceil(sections.max(1)).next_multiple_of(dies).min(lines),
            numbers: [0, lines * tiles],
            workgroups: 0,
            is_sparse: design.pass == Pass::Join
                && 2 * Self::new(problem, self.gpu, Pass::Forward).count()
                    <= self.gpu.compute_units,
        }
    }

    /// Launches a workgroup for each tile, or with `maps` one that stays on each multiprocessor.
    fn launch(
        self,
        table: &[(&str, Instance)],
        args: impl Argument,
        maps: Option<[TensorMap; 2]>,
        visit: Visit<'_>,
    ) -> Result<()> {
        let (Self { gpu, design, .. }, bands) = (self, self.bands());
        let (kernel, threads) =
            (catalogue::kernel(table, self.instance)?, design.threads(gpu.target));
        let (count, most) = (bands.numbers[1], self.most_workgroups());
        let piece = if maps.is_some() { count.max(1) } else { most };
        pieces(count.into(), piece.into()).try_for_each(|(first, len)| {
            let workgroups = len.min(most);
            let bands = Bands { numbers: [first as u32, first as u32 + len], workgroups, ..bands };
            visit(&Launch {
                maps,
                ..Launch::new(
                    kernel,
                    [workgroups, 1],
                    threads,
                    design.lds_bytes(gpu.target),
                    (args, bands),
                )
            })
        })
    }

    /// Launches a kernel that multiplies, with the arguments that `make` has for its sources.
    fn multiply<A: Argument>(
        self,
        table: &[(&str, Instance)],
        make: impl FnOnce(Sources) -> A,
        visit: Visit<'_>,
    ) -> Result<()> {
        let (problem, mut sides) = (self.problem, [[At::Q, At::DOut], [At::K, At::V]]);
        let [outer, tokens, heads] = if self.design.pass.holds_keys() {
            sides.reverse();
            [problem.keys[0], problem.lens[0], problem.heads * problem.group]
        } else {
            [problem.keys[0], problem.keys[1], problem.heads]
        };
        let [held, streamed] = sides.map(|side| side.map(|at| problem[at]));
        let has_whole_pages =
            !problem.has(At::Pages) || tokens.is_multiple_of(STEP) && !problem.has(At::Starts);
        let has_boxes = problem.width == self.design.depth
            && (has_whole_pages && outer > 0 && tokens >= STEP)
            && streamed.iter().all(|&it| {
                let [outer_step, token_step, head_step] = it.steps;
                token_step > 0
                    && (outer == 1 || outer_step > 0)
                    && head_step * u64::from(heads) < 1 << 30
            });
        let args = make(Sources { held, streamed, has_boxes });
        if !self.gpu.target.spec().has_copy_engine {
            return self.launch(table, args, None, visit);
        }
        // Maps that are not used must still be valid.
        let mapped = if has_boxes { streamed } else { [held[0]; 2] };
        let maps = mapped.map(|it| {
            let [outer_step, token_step, head_step] = if has_boxes { it.steps } else { [0; 3] };
            let dims = [
                (heads - 1) * head_step as u32 + 2 * self.design.depth,
                tokens.max(1),
                outer.max(1),
            ];
            TensorMap {
                dims,
                strides: [token_step.max(16), outer_step.max(16)],
                part: [ROW_BYTES, STEP, 1],
            }
        });
        self.launch(table, Launched(Maps(mapped.map(|it| it.start)), args), Some(maps), visit)
    }
}

/// The bytes of the statistics, and the matrix of terms of the sinks' gradient that follows them.
fn statistics_layout(problem: &Problem, gpu: &Gpu) -> (u64, (Strips, u64)) {
    let tiles = Tiles::new(problem, gpu, Pass::Statistics);
    let (count, [columns, _]) = (u64::from(tiles.count()), tiles.heads());
    let rows = if problem.has(At::DSinks) { tiles.count() / columns * STEP } else { 0 };
    (
        count * u64::from(8 * STEP),
        (Strips { rows, columns }, (4 * columns).next_multiple_of(16).into()),
    )
}

pub(super) fn scratch_bytes(problem: &Problem, gpu: &Gpu) -> u64 {
    if problem.has(At::Dq) {
        let (bytes, (terms, stride)) = statistics_layout(problem, gpu);
        return bytes + u64::from(terms.rows) * stride;
    }
    Tiles::new(problem, gpu, Pass::Forward).parts().1
}

fn scaling(&Problem { scale, softcap, .. }: &Problem) -> Scaling {
    // Masks and maxima need a positive factor. So wide a cap changes nothing, and takes any scale.
    match softcap.or((scale < f32::MIN_POSITIVE).then_some(2f32.powi(40))) {
        Some(cap) => Scaling { is_capped: true, squeeze: scale / cap, factor: cap * LOG2_E },
        None => Scaling { is_capped: false, squeeze: 0.0, factor: scale * LOG2_E },
    }
}

pub(super) fn launches(
    problem: &Problem,
    gpu: &Gpu,
    scratch: Operand,
    visit: Visit<'_>,
) -> Result<()> {
    let (tiles, scaling, sinks) =
        (|pass| Tiles::new(problem, gpu, pass), scaling(problem), problem[At::Sinks].start);
    let sinks =
        PerHead { start: sinks, is_wide: sinks.is_some_and(|it| it.dtype == DataType::F32) };
    let scratch = (scratch_bytes(problem, gpu) > 0).then_some(scratch);
    // Packed sequences have tiles even where they have no tokens.
    let has_rows = |tiles: Tiles<'_>| tiles.row_count() > 0;
    if !problem.has(At::Dq) {
        let forward = tiles(Pass::Forward);
        let parts = Parts { start: scratch, len: forward.parts().0 };
        let results =
            forward::Results { out: problem[At::Out], lse: problem[At::Lse], sinks, parts };
        if has_rows(forward) {
            forward.multiply(
                forward::INSTANCES,
                |sources| forward::Args { sources, scaling, results },
                visit,
            )?;
        }
        return if forward.splits > 1 {
            tiles(Pass::Join).launch(join::INSTANCES, results, None, visit)
        } else {
            Ok(())
        };
    }
    let (bytes, layout) = statistics_layout(problem, gpu);
    let terms = scratch.unwrap_or(Operand::WORKSPACE).advanced(bytes);
    let args = statistics::Args {
        out: [problem[At::Out], problem[At::DOut]],
        lse: [problem[At::Lse], problem[At::DLse]],
        sinks,
        statistics: scratch,
        terms: problem.has(At::DSinks).then_some(terms),
        terms_stride: layout.1 as u32,
    };
    tiles(Pass::Statistics).launch(statistics::INSTANCES, args, None, visit)?;
    for (pass, gradient) in [
        (Pass::Queries, At::Dq),
        (Pass::Keys, At::Dk),
        (Pass::Values, At::Dk),
        (Pass::KeysAndValues, At::Dk),
    ] {
        let tiles = tiles(pass);
        if has_rows(tiles) && tiles.instance.signature(gpu.target).is_some() {
            let (gradients, scale) = ([problem[gradient], problem[At::Dv]], problem.scale);
            let args = |sources| backward::Args {
                sources,
                scaling,
                scale,
                statistics: scratch,
                gradients,
            };
            tiles.multiply(backward::INSTANCES, args, visit)?;
        }
    }
    sum_columns(terms, layout, problem[At::DSinks].start.as_slice(), visit)
}
