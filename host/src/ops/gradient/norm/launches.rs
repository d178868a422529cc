//! Turns a norm's backward pass into kernel launches.
//!
//! Rows that no workgroup holds are measured first, and then taken in pieces. The workspace has the
//! partial gradients, and then those measures.

use ferrotile_device::abi::{Place, Strips, Walk};
use ferrotile_device::geometry::{self, vector_len};
use ferrotile_device::kernels::norm::Traits;
use ferrotile_device::kernels::norm::backward::{
    Args, INSTANCES, Instance, THREADS, resident_threads,
};
use ferrotile_device::target::Target;

use super::problem::Problem;
use crate::ops::column_sums::sum_columns;
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit, pieces};
use crate::runtime::module::Kernel;
use crate::runtime::tensor::Operand;
use crate::{DataType, Error, Result, catalogue};

/// The columns of a piece.
const PIECE: u32 = 16 * THREADS;

/// How the work is shared out. That fixes the order of every sum, and so depends on nothing but the
/// shape and the target.
#[derive(Clone, Copy)]
pub(super) struct Share {
    /// The columns that a workgroup takes.
    width: u32,
    lanes: u32,
    workgroup_rows: u32,
    /// The workgroups that take each piece.
    workgroups: u32,
}

impl Share {
    pub(super) fn new(problem: &Problem, target: Target) -> Self {
        let (spec, wave) = (target.spec(), target.spec().wave_size);
        // The largest tile has no registers for a third sum, or for f32.
        let is_heavy = problem.x_bias.is_some() || problem.dtype == DataType::F32;
        let most = if is_heavy { PIECE } else { 2 * PIECE };
        let width = if problem.width > most { PIECE } else { problem.width };
        let (lanes, per_thread) = match width.div_ceil(16) {
            lanes if lanes <= wave => (lanes.next_power_of_two(), 16),
            _ if width <= 24 * wave && !is_heavy => (wave, 24),
            lanes if lanes <= THREADS => (lanes.next_multiple_of(wave), 16),
            _ => (width.div_ceil(32).next_multiple_of(wave), 32),
        };
        let workgroup_rows = if lanes <= wave { spec.short_rows_workgroup / lanes } else { 1 };
        // As many as run at once.
        let threads = lanes * workgroup_rows;
        let in_unit =
            resident_threads(per_thread).next_multiple_of(spec.short_rows_workgroup) / threads;
        let resident = spec.usual_units * in_unit.max(1);
        let room = u64::from(resident / problem.width.div_ceil(width)).max(1);
        let groups = problem.rows.div_ceil(workgroup_rows.into());
        let workgroups = groups.div_ceil(groups.div_ceil(room).max(1)) as u32;
        Self { width, lanes, workgroup_rows, workgroups }
    }

    /// The bytes from one row of partial gradients to the next.
    fn partial_stride(problem: &Problem) -> u64 {
        4 * u64::from(problem.width.next_multiple_of(8))
    }

    /// The size of the first `count` partial gradients.
    fn partial_bytes(self, problem: &Problem, count: usize) -> u64 {
        let wanted = problem.sums[..count].iter().flatten().count() as u64;
        wanted * u64::from(self.workgroups) * Self::partial_stride(problem)
    }

    fn measures_first(self, problem: &Problem) -> bool {
        self.width < problem.width && problem.given[1].is_none()
    }

    pub(super) fn scratch_bytes(self, problem: &Problem) -> u64 {
        self.partial_bytes(problem, 3)
            + if self.measures_first(problem) { 16 * problem.rows } else { 0 }
    }

    pub(super) fn launches(
        self,
        problem: &Problem,
        gpu: &Gpu,
        scratch: Operand,
        visit: Visit<'_>,
    ) -> Result<()> {
        let (mut traits, mut measures) =
            (switches(problem), [problem.given[0], problem.given[1], None, None]);
        if self.measures_first(problem) {
            let start = scratch.advanced(self.partial_bytes(problem, 3));
            measures = [0, 1, 2, 3].map(|at| Some(start.advanced(4 * at * problem.rows)));
            let all = traits.without(Traits::STORE_SUM).with(Traits::RAGGED).with(Traits::TWO_PASS);
            let whole =
                Self { width: problem.width, lanes: THREADS, workgroup_rows: 1, workgroups: 1 };
            let (kernel, _) = choose(problem, all, 0)?;
            for (top, rows) in pieces(problem.rows, gpu.largest_grid(THREADS, problem.rows)[0]) {
                let args = whole.arguments(problem, all, [None; 3], measures, top);
                visit(&Launch::new(kernel, [rows, 1], THREADS, geometry::lds_bytes(true), args))?;
            }
            traits = traits.with(Traits::GIVEN_STATS);
        }

        let partials = [0, 1, 2]
            .map(|at| problem.sums[at].map(|_| scratch.advanced(self.partial_bytes(problem, at))));
        let Self { width, lanes, workgroup_rows, workgroups } = self;
        if workgroups > 0 {
            let (kernel, instance) = choose(problem, traits, width.div_ceil(lanes))?;
            let (threads, len) = (lanes * workgroup_rows, vector_len(problem.dtype));
            let summing =
                geometry::summing_lds_bytes(if workgroup_rows > 1 { threads } else { 0 }, len);
            let lds_bytes = instance.parking(gpu.target).unwrap_or(summing);
            let args = self.arguments(problem, traits, partials, measures, 0);
            let launch = Launch::new(kernel, [workgroups, 1], threads, lds_bytes, args);
            visit(&launch.layered(problem.width.div_ceil(width)))?;
        }
        self.sum_columns(problem, scratch, visit)
    }

    fn sum_columns(self, problem: &Problem, partials: Operand, visit: Visit<'_>) -> Result<()> {
        let sums = Vec::from_iter(problem.sums.into_iter().flatten());
        let work = Strips { rows: self.workgroups, columns: problem.width };
        sum_columns(partials, (work, Self::partial_stride(problem)), &sums, visit)
    }

    /// For the rows from `top` on.
    fn arguments(
        self,
        problem: &Problem,
        traits: Traits,
        partials: [Option<Operand>; 3],
        measures: [Option<Operand>; 4],
        top: u64,
    ) -> (Args, Walk) {
        let place = |tensor: Option<Operand>, stride: u64| Place {
            start: tensor.map(|it| it.advanced(top * stride)),
            steps: [stride, 0],
        };
        let [x, residual, dy, dsum, dx, dresidual] =
            std::array::from_fn(|at| place(problem.matrices[at], problem.strides[at]));
        let args = Args {
            x,
            dy,
            dx: dx.into(),
            weight: problem.weight.into(),
            traits,
            eps: problem.options.eps,
            weight_offset: problem.offset(),
            partials: partials
                .map(|start| Place { start, steps: [Self::partial_stride(problem), 0] }.into()),
            dsum: dsum.into(),
            residual: residual.into(),
            dresidual: dresidual.into(),
            x_bias: problem.x_bias.into(),
            measures: measures.map(|it| place(it, 4).into()),
        };
        let Self { width, lanes, workgroup_rows, workgroups } = self;
        (
            args,
            Walk {
                rows: problem.rows - top,
                columns: problem.width,
                width,
                lanes,
                workgroup_rows,
                workgroups,
            },
        )
    }
}

/// The first kernel that serves `traits`, and whose threads hold that many `columns`.
fn choose(problem: &Problem, traits: Traits, columns: u32) -> Result<(Kernel, Instance)> {
    let fits = |instance: Instance| {
        // A ragged kernel takes aligned rows too.
        let traits = Traits(traits.0 | instance.variant.on.0 & Traits::RAGGED.0);
        let holds = instance.per_thread >= columns && (instance.per_thread != 24 || columns > 16);
        (instance.dtype == problem.dtype && holds && instance.variant.serves(traits))
            .then_some(instance)
    };
    catalogue::find(INSTANCES, fits).ok_or_else(|| {
        Error::Runtime(format!("the catalogue has no backward pass for {traits:x?}"))
    })
}

fn switches(problem: &Problem) -> Traits {
    let Problem { dtype, matrices: [_, residual, _, dsum, ..], x_bias, weight, options, .. } =
        *problem;
    let (len, is_narrow) = (vector_len(dtype), dtype != DataType::F32);
    let columns = [(x_bias, 0), (weight, 0)];
    let mut tensors = problem.matrices.into_iter().zip(problem.strides).chain(columns);
    let is_whole = problem.width.is_multiple_of(len)
        && tensors.all(|(tensor, stride)| tensor.is_none_or(|it| it.has_vectors(len, stride)));
    let is_wide = |operand: Option<Operand>| operand.is_some_and(|it| it.dtype != dtype);
    let has_sum = residual.or(x_bias).is_some();
    let switches = [
        (Traits::RAGGED, !is_whole),
        (Traits::RMS, options.rms),
        (Traits::X_BIAS, x_bias.is_some()),
        (Traits::ADD, residual.is_some()),
        (Traits::STORE_SUM, dsum.is_some()),
        (
            Traits::ROUND_SUM,
            options.round_residual && has_sum && is_narrow && problem.sum_type == dtype,
        ),
        (Traits::WEIGHT, weight.is_some()),
        (Traits::OFFSET, problem.offset() != 0.0),
        (Traits::ROUND_NORMALISED, options.round_before_weight && is_narrow),
        (Traits::BIAS, problem.sums[1].is_some()),
        (Traits::WIDE_X_BIAS, is_wide(x_bias)),
        (Traits::WIDE_RESIDUAL, problem.sum_type != dtype),
        (Traits::WIDE_WEIGHT, is_wide(weight)),
        (Traits::GIVEN_STATS, problem.given[1].is_some()),
    ];
    switches
        .into_iter()
        .filter(|&(_, is_on)| is_on)
        .fold(Traits::NONE, |all, (one, _)| all.with(one))
}
