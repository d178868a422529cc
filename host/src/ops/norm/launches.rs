//! Turns a norm into kernel launches.

use ferrotile_device::abi::Scales;
use ferrotile_device::family::Compiled;
use ferrotile_device::geometry::{self, vector_len};
use ferrotile_device::kernels::norm::{Args, INSTANCES, Instance, Traits};
use ferrotile_device::scale::Scaler;

use super::switches::switches;
use super::{Offsets, Problem, Scaling};
use crate::plan::{Batch, Each};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit};
use crate::runtime::module::Kernel;
use crate::{Error, Result, catalogue};

/// The bytes of a statistic, and the most of a scale.
const F32: u64 = 4;

/// Up to this many threads a row, a roomy kernel is the quicker for any number of rows.
const ROOMY_LANES: u32 = 128;

/// The columns that share a scale, or 0 without groups.
fn group(problem: &Problem) -> u32 {
    match problem.quant.map(|quant| quant.scaling) {
        Some(Scaling::PerGroup(columns)) => columns,
        _ => 0,
    }
}

/// The first kernel that can run `problem` with `lanes` threads a row, and the traits to give it.
/// A roomy one comes first, unless too few of its workgroups would share a compute unit.
fn choose(problem: &Problem, gpu: &Gpu, lanes: u32) -> Result<(Kernel, Traits)> {
    let (wanted, wave) = (switches(problem, gpu.target), gpu.target.spec().wave_size);
    let has_room = problem.rows.count() <= gpu.compute_units.into()
        || (wave + 1..=ROOMY_LANES).contains(&lanes);
    let fits = |instance: Instance| {
        let tile = lanes * instance.per_thread;
        if instance.dtype != problem.x.dtype
            || (tile < problem.width && !wanted.contains(Traits::TWO_PASS))
        {
            return None;
        }
        let padded = !problem.width.is_multiple_of(tile);
        let padded = padded || instance.variant.on.contains(Traits::PAD_N);
        let traits = if padded { wanted.with(Traits::PAD_N) } else { wanted };
        instance.variant.serves(traits).then_some(traits)
    };
    let roomy = |instance: Instance| {
        let is_wanted = has_room && instance.variant.is_roomy;
        fits(instance).filter(|_| {
            is_wanted && instance.signature(gpu.target).is_some_and(|it| lanes <= it.max_workgroup)
        })
    };
    catalogue::find(INSTANCES, roomy)
        .or_else(|| catalogue::find(INSTANCES, fits))
        .ok_or_else(|| Error::Runtime(format!("the catalogue has no norm kernel for {wanted:x?}")))
}

pub(super) fn launches(problem: &Problem, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
    let (&Problem { width, x, residual, .. }, target) = (problem, gpu.target);
    // A group's largest magnitude is found across the lanes that hold it.
    let vector_len = vector_len(x.dtype);
    let lanes = geometry::lanes(target, vector_len, width).max(group(problem) / vector_len);
    let (kernel, traits) = choose(problem, gpu, lanes)?;
    let streams = traits.contains(Traits::TWO_PASS);
    let needs_lds = streams || lanes > target.spec().wave_size;
    let column_bytes = match residual {
        // L2 is full of the rows that wait for their second reading.
        Some(_) if streams => 0,
        _ => (x.dtype.bits() + residual.map_or(0, |residual| residual.dtype.bits())) / 8,
    };
    let reach = |Offsets { x, y, residual, residual_out, row }| {
        let scales = (row * F32).saturating_mul(problem.scales_per_row().max(1).into());
        [x, y, residual, residual_out].into_iter().fold(scales, u64::max)
    };
    problem.rows.cover(gpu, Each { width, lanes, column_bytes, together: None }, reach, |batch| {
        let lds_bytes = if needs_lds { geometry::lds_bytes(streams) } else { 0 };
        let args = (arguments(problem, traits, &batch), batch.geometry);
        visit(&Launch::new(kernel, batch.grid, batch.threads, lds_bytes, args))
    })
}

fn arguments(problem: &Problem, traits: Traits, rows: &Batch<Offsets>) -> Args {
    let scaler = problem.quant.map_or(Scaler::F32, |quant| quant.coding.scaler);
    let scale_bytes = u64::from(scaler.bytes() * problem.scales_per_row());
    let place = rows.place(problem.quant.map(|quant| quant.scale), |at| at.row * scale_bytes);
    let absent_weight = if problem.weight.is_none() { 1.0 } else { 0.0 };
    Args {
        x: rows.place(problem.x, |at| at.x),
        y: rows.place(problem.y, |at| at.y),
        weight: problem.weight.into(),
        bias: problem.bias.into(),
        traits,
        eps: problem.options.eps,
        weight_offset: absent_weight + problem.options.weight_offset,
        quant_max: problem.quant.map_or(0.0, |quant| quant.coding.max),
        residual: rows.place(problem.residual, |at| at.residual),
        residual_out: rows.place(problem.residual_out, |at| at.residual_out),
        scales: Scales {
            place,
            piece_step: 0,
            group_step: scaler.bytes(),
            group: group(problem),
            scaler,
        },
        statistics: [problem.mean, problem.inv_std].map(|it| rows.place(it, |at| at.row * F32)),
        x_bias: problem.x_bias.into(),
        smooth_scale: problem.smooth_scale.into(),
    }
}
