//! Which of the GPU pipeline's switches a norm needs.

use ferrotile_device::geometry::{MAX_PER_THREAD, vector_len};
use ferrotile_device::kernels::norm::Traits;
use ferrotile_device::scale::Codes;
use ferrotile_device::target::{MAX_WORKGROUP, Target};

use super::{Offsets, Problem, Scaling};
use crate::DataType;
use crate::runtime::tensor::Operand;

/// All the switches but `PAD_N`, which depends on the kernel's tile.
pub(super) fn switches(problem: &Problem, target: Target) -> Traits {
    let (options, x, y) = (problem.options, problem.x.dtype, problem.y.dtype);
    let is_wide = |operand: Option<Operand>| operand.is_some_and(|operand| operand.dtype != x);
    let (wide_residual, narrow) = (problem.residual_type() != x, x != DataType::F32);
    let rounds_normalised = options.round_before_weight && narrow;
    let has_sum = problem.residual.is_some() || problem.x_bias.is_some();
    let scaling = problem.quant.map(|quant| quant.scaling);
    let codes = Codes::of(y, target);
    let is_given = options.are_given[1];
    let is_only_weighted =
        options.rms && !is_given && problem.bias.or(problem.smooth_scale).is_none();
    let columns = [problem.x_bias, problem.weight, problem.bias, problem.smooth_scale];
    let loose_columns = !columns.into_iter().all(|column| is_aligned(problem, column, |_| 0));
    let switches = [
        (Traits::RAGGED, loose_columns || !is_whole_vectors(problem)),
        (Traits::LOOSE_COLUMNS, loose_columns),
        (Traits::TWO_PASS, options.two_pass || problem.width > MAX_WORKGROUP * MAX_PER_THREAD),
        (Traits::SAVE_STATS, !is_given && problem.mean.or(problem.inv_std).is_some()),
        (Traits::GIVEN_STATS, is_given),
        (Traits::FAST_FDIV, options.fast_div),
        (Traits::WELFORD, options.welford && !options.rms),
        (Traits::RMS, options.rms),
        (Traits::X_BIAS, problem.x_bias.is_some()),
        (Traits::ADD, problem.residual.is_some()),
        (Traits::STORE_SUM, problem.residual_out.is_some()),
        (Traits::ROUND_SUM, options.round_residual && has_sum && narrow && !wide_residual),
        (Traits::WEIGHT, problem.weight.is_some()),
        (Traits::OFFSET, problem.weight.is_none() || options.weight_offset != 0.0),
        (Traits::ROUND_NORMALISED, rounds_normalised),
        (Traits::BIAS, problem.bias.is_some()),
        (Traits::SMOOTH, problem.smooth_scale.is_some()),
        (Traits::WIDE_X_BIAS, is_wide(problem.x_bias)),
        (Traits::WIDE_RESIDUAL, wide_residual),
        (Traits::WIDE_WEIGHT, is_wide(problem.weight)),
        (Traits::WIDE_BIAS, is_wide(problem.bias)),
        (Traits::WIDE_SMOOTH, is_wide(problem.smooth_scale)),
        (Traits::QUANT, scaling.is_some()),
        (Traits::STATIC_SCALE, scaling == Some(Scaling::Static)),
        (Traits::GROUP_SCALES, matches!(scaling, Some(Scaling::PerGroup(_)))),
        (Traits::FP8, codes.has(Codes::FP8)),
        (Traits::E5M2, codes.has(Codes::E5M2)),
        (Traits::FOREIGN_FP8, codes.has(Codes::FOREIGN)),
        (Traits::FP4, codes.has(Codes::FP4)),
        (Traits::POWER_SCALES, problem.quant.is_some_and(|quant| quant.coding.scaler.is_power())),
        (Traits::WEIGHT_FIRST, scaling.is_some() && is_only_weighted && !rounds_normalised),
    ];
    (switches.into_iter().filter(|&(_, on)| on)).fold(Traits::NONE, |all, (one, _)| all.with(one))
}

/// Whether every row of the matrices is whole, aligned vectors.
fn is_whole_vectors(problem: &Problem) -> bool {
    problem.width.is_multiple_of(vector_len(problem.x.dtype))
        && is_aligned(problem, Some(problem.x), |step| step.x)
        && is_aligned(problem, Some(problem.y), |step| step.y)
        && is_aligned(problem, problem.residual, |step| step.residual)
        && is_aligned(problem, problem.residual_out, |step| step.residual_out)
}

/// Whether each vector of `operand` is aligned to its size or to 16 bytes, given its `stride`.
fn is_aligned(problem: &Problem, operand: Option<Operand>, stride: fn(&Offsets) -> u64) -> bool {
    operand.is_none_or(|operand| {
        operand.has_vectors(vector_len(problem.x.dtype), stride(&problem.rows.step_bits()))
    })
}
