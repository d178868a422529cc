//! Turns a norm into kernel launches.

use ferrotile_device::catalogue::Operation;
use ferrotile_device::geometry::{self, Geometry, vector_len};
use ferrotile_device::norm::{Args, Traits};
use ferrotile_device::scale::Scaler;
use ferrotile_device::target::Target;

use super::switches::switches;
use super::{Offsets, Problem, Scaling};
use crate::plan::{Batch, Each};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit};
use crate::runtime::module::Kernel;
use crate::runtime::tensor::Operand;
use crate::{Error, Result, catalogue};

/// The bytes of a statistic, and the most of a scale.
const F32: u64 = 4;

/// The columns that share a scale, or 0 without groups.
fn group(problem: &Problem) -> u32 {
    match problem.quant.map(|quant| quant.scaling) {
        Some(Scaling::PerGroup(columns)) => columns,
        _ => 0,
    }
}

/// The first kernel that can run `problem` with `lanes` threads a row, and the traits to give it.
fn choose(problem: &Problem, target: Target, lanes: u32) -> Result<(Kernel, Traits)> {
    let wanted = switches(problem, target);
    let fits = |operation| {
        let Operation::norm(instance) = operation else { return None };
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
    catalogue::find(fits)
        .ok_or_else(|| Error::Runtime(format!("the catalogue has no norm kernel for {wanted:x?}")))
}

pub(super) fn launches(problem: &Problem, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
    let (&Problem { width, x, residual, .. }, target) = (problem, gpu.target);
    // A group's largest magnitude is found across the lanes that hold it.
    let vector_len = vector_len(x.dtype);
    let lanes = geometry::lanes(target, vector_len, width).max(group(problem) / vector_len);
    let (kernel, traits) = choose(problem, target, lanes)?;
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
        let args = arguments(problem, traits, &batch).values();
        visit(&Launch::new(kernel, batch.grid, batch.threads, lds_bytes, args))
    })
}

fn arguments(problem: &Problem, traits: Traits, rows: &Batch<Offsets>) -> Args<Option<Operand>> {
    let Batch { geometry, start, steps: [row, batch], .. } = *rows;
    let Geometry { rows, width, lanes, workgroup_rows, prefetch_rows } = geometry;
    let advanced = |operand: Option<Operand>, bytes| operand.map(|operand| operand.advanced(bytes));
    let scaler = problem.quant.map_or(Scaler::F32, |quant| quant.coding.scaler);
    let scale_offset = start.row * u64::from(scaler.bytes() * problem.scales_per_row());
    let absent_weight = if problem.weight.is_none() { 1.0 } else { 0.0 };
    Args {
        x: Some(problem.x.advanced(start.x)),
        y: Some(problem.y.advanced(start.y)),
        residual: advanced(problem.residual, start.residual),
        residual_out: advanced(problem.residual_out, start.residual_out),
        x_bias: problem.x_bias,
        weight: problem.weight,
        bias: problem.bias,
        smooth_scale: problem.smooth_scale,
        scale: advanced(problem.quant.map(|quant| quant.scale), scale_offset),
        mean: advanced(problem.mean, start.row * F32),
        inv_std: advanced(problem.inv_std, start.row * F32),
        x_stride: row.x,
        y_stride: row.y,
        residual_stride: row.residual,
        residual_out_stride: row.residual_out,
        stats_stride: row.row * F32,
        x_batch_stride: batch.x,
        y_batch_stride: batch.y,
        residual_batch_stride: batch.residual,
        residual_out_batch_stride: batch.residual_out,
        stats_batch_stride: batch.row * F32,
        rows,
        width,
        lanes,
        workgroup_rows,
        traits: traits.0,
        group: group(problem),
        scaler: scaler.0,
        prefetch_rows,
        eps: problem.options.eps,
        weight_offset: absent_weight + problem.options.weight_offset,
        quant_max: problem.quant.map_or(0.0, |quant| quant.coding.max),
    }
}
