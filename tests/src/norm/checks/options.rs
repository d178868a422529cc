//! Each option alone, and every combination of Composable Kernel's traits.

use ferrotile::ScaleRule;

use super::*;

pub(super) type Change = fn(Case) -> Case;

#[rustfmt::skip]
pub(super) const OPTIONS: &[(&str, Change)] = &[
    ("no_weight", |case| case.without(Role::Weight)),
    ("no_weight_or_bias", |case| case.without(Role::Weight).without(Role::Bias)),
    ("bias_or_none", |case| if case.options.rms { case.with(Role::Bias) } else { case.without(Role::Bias) }),
    ("f32_weight", |case| case.with_type(Role::Weight, F32)),
    ("f32_bias", |case| case.with_type(Role::Bias, F32)),
    ("weight_offset", |case| case.set(|o| o.weight_offset = 1.0)),
    ("weight_offset_alone", |case| case.without(Role::Weight).set(|o| o.weight_offset = -0.25)),
    ("round_before_weight", |case| case.set(|o| o.round_before_weight = true)),
    ("x_bias", |case| case.with(Role::XBias)),
    ("f32_x_bias", |case| case.add().with_type(Role::XBias, F32)),
    ("residual_not_stored", |case| case.with(Role::Residual)),
    ("f32_residual", |case| case.add_in(F32)),
    ("f32_residual_out_alone", |case| case.without(Role::Residual).with(Role::XBias).set(|o| o.residual_out = Some(F32))),
    ("round_residual", |case| case.add().set(|o| o.round_residual = true)),
    ("round_residual_not_stored", |case| case.with(Role::Residual).set(|o| o.round_residual = true)),
    ("round_f32_residual", |case| case.add_in(F32).set(|o| o.round_residual = true)),
    ("round_x_bias", |case| case.with(Role::XBias).set(|o| o.round_residual = true)),
    ("save_stats", Case::stats),
    ("no_welford", |case| case.stats().set(|o| o.welford = false)),
    ("exact_div", |case| case.stats().set(|o| o.fast_div = false)),
    ("exact_div_quantised", |case| case.quant(F8E5M2).set(|o| o.fast_div = false)),
    ("smooth_scale", |case| case.with(Role::SmoothScale)),
    ("smooth_scale_quantised", |case| case.with(Role::SmoothScale).quant(S8)),
    ("f32_smooth_scale", |case| case.add().with_type(Role::SmoothScale, F32).quant(S8)),
    ("static_scale_s8", |case| case.quant(S8).with(Role::StaticScale)),
    ("static_scale_fnuz", |case| case.quant(F8E4M3Fnuz).with(Role::StaticScale)),
    ("static_scale_ocp", |case| case.add().quant(F8E5M2).with(Role::StaticScale)),
    ("group_32", |case| case.quant(F8E5M2Fnuz).group(32)),
    ("group_64", |case| case.quant(S8).group(64)),
    ("group_128", |case| case.quant(F8E4M3).group(128)),
    ("mxfp8", |case| case.mx(F8E4M3, ScaleRule::RoundUp)),
    ("mxfp8_floor", |case| case.add().mx(F8E5M2Fnuz, ScaleRule::Floor)),
    ("mxfp4_even", |case| even(case).mx(F4E2M1, ScaleRule::Even)),
    ("fp4", |case| even(case).quant(F4E2M1)),
    ("power_for_the_row", |case| case.quant(S8).set(|o| o.scale_rule = Some(ScaleRule::Floor))),
    ("quant_max", |case| case.quant(F8E4M3Fnuz).set(|o| o.quant_max = Some(224.0))),
    ("quant_max_static", |case| case.quant(S8).with(Role::StaticScale).set(|o| o.quant_max = Some(7.0))),
];

/// With a width that fp4 can have.
fn even(mut case: Case) -> Case {
    case.dims.iter_mut().rev().take(1).for_each(|width| *width += *width % 2);
    case
}

pub(super) fn checks() -> Vec<Check> {
    let alone = OPTIONS.iter().enumerate().map(|(turn, &(name, change))| {
        Check::new(name, Tier::Quick, move |device| alone(device, change, turn))
    });
    let combined =
        for_each_type("every_trait_combination", Tier::Standard, &FLOATS, every_trait_combination);
    alone.chain(combined).collect()
}

/// Every type on the short shapes. On the longest, the two narrow types take turns.
fn alone(device: &Device, change: Change, turn: usize) -> Result<()> {
    let [short @ .., [_, long]] = SHAPES;
    for (turn, recipe) in (turn..).zip([Case::layernorm, Case::rmsnorm]) {
        for (dtype, dims) in FLOATS.into_iter().flat_map(|dtype| short.map(|dims| (dtype, dims))) {
            change(recipe(dtype, &dims)).check(device)?;
        }
        change(recipe([F16, Bf16][turn % 2], &[2, long])).check(device)?;
    }
    Ok(())
}

fn every_trait_combination(device: &Device, dtype: DataType) -> Result<()> {
    let fused_add: [Change; 3] = [|case| case, Case::add, |case| case.with(Role::Residual)];
    for combination in 0..9 << 6 {
        let [pad, stats, fast_div, welford, two_pass, x_bias] =
            std::array::from_fn(|bit| combination >> bit & 1 == 1);
        let (add, quant) = ((combination >> 6) % 3, (combination >> 6) / 3);
        let mut case = fused_add[add](Case::layernorm(dtype, &[2, if pad { 201 } else { 256 }]));
        case = case.set(|o| {
            (o.save_stats, o.fast_div, o.welford, o.two_pass) =
                (stats, fast_div, welford, two_pass);
            o.quant = (quant > 0).then_some(QUANTS[combination % QUANTS.len()]);
        });
        for (role, wanted) in [(Role::XBias, x_bias), (Role::SmoothScale, quant == 2)] {
            case = if wanted { case.with(role) } else { case };
        }
        case.check(device)?;
    }
    Ok(())
}
