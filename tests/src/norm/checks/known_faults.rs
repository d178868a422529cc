//! Small inputs on which public kernel libraries have gone wrong, with the right answers.
//!
//! Where repeating a pattern leaves the answer as it is, it also runs wide enough to reach the
//! specialised kernels.

use super::*;

const REPEATS: [usize; 3] = [1, 8, 1024];

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: store_past_the_row, narrowing_truncates, which_sum_is_normalised, variance_cancels,
            padding_in_a_statistic, sums_in_the_narrow_type, offset_in_the_narrow_type,
            strided_view, misaligned_pointers, zero_over_zero, empty_batch;
        Standard: batch_size_changes_the_bits, lds_reused_without_a_barrier;
    }
}

fn store_past_the_row(device: &Device) -> Result<()> {
    let x = [[1.0; 769], [-1.0; 769]].concat();
    let outputs = Case::rmsnorm(F16, &[7, 769]).check_repeating(device, &[(Role::X, &x)])?;
    ensure_values(&outputs[0], &x, 0.0)
}

fn narrowing_truncates(device: &Device) -> Result<()> {
    let inputs: [(_, &[f64]); 2] = [(Role::X, &[1.0]), (Role::Residual, &[3.0 / 512.0])];
    REPEATS.into_iter().try_for_each(|width| {
        let outputs = Case::rmsnorm(Bf16, &[1, width]).add().check_repeating(device, &inputs)?;
        ensure_values(&outputs[1], &[1.0078125], 0.0)
    })
}

fn which_sum_is_normalised(device: &Device) -> Result<()> {
    let inputs: [(_, &[f64]); 2] = [(Role::X, &[1.0, 3.0]), (Role::Residual, &[1.0 / 256.0, 0.0])];
    for (round, first) in [(false, 0.44921875), (true, 0.447265625)] {
        for repeats in REPEATS {
            let case =
                Case::rmsnorm(Bf16, &[1, 2 * repeats]).add().set(|o| o.round_residual = round);
            ensure_values(&case.check_repeating(device, &inputs)?[0], &[first, 1.34375], 0.0)?;
        }
    }
    Ok(())
}

fn variance_cancels(device: &Device) -> Result<()> {
    let x = [40000.0, 40001.0, 40002.0, 40003.0];
    let run = |width| Case::layernorm(F32, &[1, width]).check_repeating(device, &[(Role::X, &x)]);
    ensure_values(&run(4)?[0], &[-1.34164, -0.44721, 0.44721, 1.34164], 1e-5)?;
    // A longer row's mean need not be exact, so only the bound applies.
    run(4096).map(drop)
}

fn padding_in_a_statistic(device: &Device) -> Result<()> {
    REPEATS.into_iter().try_for_each(|repeats| {
        let case = Case::layernorm(F32, &[1, 3 * repeats]);
        let outputs = case.check_repeating(device, &[(Role::X, &[1.0, 2.0, 3.0])])?;
        ensure_values(&outputs[0], &[-1.22474, 0.0, 1.22474], 1e-5)
    })
}

fn sums_in_the_narrow_type(device: &Device) -> Result<()> {
    REPEATS.into_iter().try_for_each(|repeats| {
        let case = Case::rmsnorm(F16, &[1, 4 * repeats]);
        ensure_values(&case.check_repeating(device, &[(Role::X, &[1000.0])])?[0], &[1.0], 0.0)
    })
}

fn offset_in_the_narrow_type(device: &Device) -> Result<()> {
    let inputs: [(_, &[f64]); 2] = [(Role::X, &[3.0, 4.0]), (Role::Weight, &[power_of_two(-8)])];
    REPEATS.into_iter().try_for_each(|repeats| {
        let case = Case::rmsnorm(Bf16, &[1, 2 * repeats]).set(|o| o.weight_offset = 1.0);
        ensure_values(&case.check_repeating(device, &inputs)?[0], &[0.8515625, 1.1328125], 0.0)
    })
}

/// Eight heads inside a fused QKV tensor, with strides (6144, 128, 1).
fn strided_view(device: &Device) -> Result<()> {
    let heads = Layout { outer_gap: 6144 - 8 * 128, ..Layout::default() };
    NORMS.into_iter().try_for_each(|(_, recipe)| {
        let placements = [&[Role::X][..], &[Role::X, Role::Y]]
            .map(|roles| Placement::of(roles.iter().copied(), heads));
        recipe(Bf16, &[2, 8, 128]).check_placements(device, placements)
    })
}

fn misaligned_pointers(device: &Device) -> Result<()> {
    let recipes = NORMS.map(|(_, recipe)| recipe).into_iter().chain([everything as _]);
    for case in recipes.map(|recipe| recipe(F16, &[2, 3584])) {
        let each = case.roles().map(|role| Placement::of([role], Layout::shifted(1)));
        let all = Placement::of(case.roles(), Layout::shifted(1));
        case.check_placements(device, each.chain([all]))?;
    }
    Ok(())
}

fn batch_size_changes_the_bits(device: &Device) -> Result<()> {
    let case = Case::layernorm(Bf16, &[1, 4096]);
    let (alone, mut inputs) = (case.check(device)?, case.inputs()?);
    let (row, others) = (inputs[0].bytes.clone(), Case::bare(Bf16, &[61, 4096]).inputs()?);
    for rows in [255, 256, 4096] {
        let positions = [0, rows / 2 + 1, rows - 1];
        inputs[0] = others[0].repeated(&[rows, 4096])?;
        for position in positions {
            inputs[0].bytes[position * row.len()..][..row.len()].copy_from_slice(&row);
        }
        let batch = solve(device, &Case::layernorm(Bf16, &[rows, 4096]), &inputs)?;
        positions.into_iter().try_for_each(|at| ensure_same_row((&alone, 0), (&batch, at)))?;
    }
    Ok(())
}

fn lds_reused_without_a_barrier(device: &Device) -> Result<()> {
    let case = Case::layernorm(F32, &[1024, 4096]);
    let run = || case.check_repeating(device, &[(Role::X, &[99.0, 101.0])]);
    let first = run()?;
    ensure_values(&first[0], &[-0.999995, 0.999995], 1e-6)?;
    (1..1024).try_for_each(|row| ensure_same_row((&first, 0), (&first, row)))?;
    ensure_same(&first, &run()?)
}

fn zero_over_zero(device: &Device) -> Result<()> {
    for (quant, (_, recipe)) in QUANTS.into_iter().flat_map(|q| NORMS.map(|norm| (q, norm))) {
        for case in [100, 128].map(|width| recipe(Bf16, &[2, width]).quant(quant)) {
            for case in [case.clone().group(32), case] {
                let outputs = case.check_repeating(device, &[])?;
                case.explaining(|| ensure_values(&outputs[0], &[0.0], 0.0))?;
                let scales = outputs[case.at(Role::Scale)].values()?;
                let is_usable = |scale: &f64| scale.is_finite() && *scale > 0.0;
                ensure!(scales.iter().all(is_usable), "in {case:?}: the scales are {scales:?}");
            }
        }
    }
    Ok(())
}

fn empty_batch(device: &Device) -> Result<()> {
    for (dtype, dims) in FLOATS.into_iter().zip([&[0, 128][..], &[3, 0, 128], &[0, 2, 7]]) {
        for case in [Case::layernorm(dtype, dims), everything(dtype, dims)] {
            case.check(device)?;
            let launches = case.launches(device)?.len();
            ensure!(launches == 0, "in {case:?}: there are {launches} launches");
        }
    }
    Ok(())
}
