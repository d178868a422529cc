//! Where tensors lie in memory, which must never change a bit of the result.

use super::*;

pub(super) fn checks() -> Vec<Check> {
    let mut checks = checks! {
        Quick: ranks, a_stride_for_each_tensor, nothing_past_the_end, broadcast_residual;
        Standard: short_rows_far_apart, more_than_65535_rows;
    };
    for (dtype, tier) in FLOATS.into_iter().zip([Tier::Quick, Tier::Standard, Tier::Standard]) {
        checks.push(Check::new(format!("in_place::{dtype}"), tier, move |device| {
            SHAPES.iter().try_for_each(|dims| in_place(device, Case::layernorm(dtype, dims)))
        }));
    }
    checks
}

/// Two rows fill little of a wave, and the idle lanes' rows would start past 2^31 bytes.
fn short_rows_far_apart(device: &Device) -> Result<()> {
    let far = |role| Placement::of([role], Layout::padded((1 << 25) - 8));
    Case::layernorm(F16, &[2, 8]).add().check_placements(device, MATRICES.map(far))
}

/// A second pass must not read what the first has overwritten.
fn in_place(device: &Device, layernorm: Case) -> Result<()> {
    let fused = layernorm.clone().add();
    for case in [
        fused.clone().set(|o| o.two_pass = true).with(Role::XBias),
        fused.clone().set(|o| o.rms = true).without(Role::Bias).quant(F8E4M3Fnuz),
        fused.clone().set(|o| o.two_pass = true).quant(F8E4M3Fnuz),
        layernorm.clone().add_in(F32),
        fused,
        layernorm,
    ] {
        let both = Placement {
            x_in_place: case.options.quant.is_none(),
            residual_in_place: true,
            ..Placement::default()
        };
        let padded = Placement::of(MATRICES, Layout::padded(3));
        case.check_placements(
            device,
            [Placement { layouts: padded.layouts, ..both.clone() }, both],
        )?;
    }
    Ok(())
}

/// Ranks 1 to 5, with gaps that keep the dimensions from merging, and with them out of order.
fn ranks(device: &Device) -> Result<()> {
    for leading in [&[][..], &[5], &[3, 5], &[2, 3, 4], &[2, 3, 2, 3], &[1, 4, 1, 2]] {
        for (width, gap) in [(64, 16), (37, 1)] {
            let dims = [leading, &[width]].concat();
            let gapped = Layout { row_gap: gap, outer_gap: 3 * gap, ..Layout::default() };
            let transposed = Layout { transposed: true, ..Layout::default() };
            for case in [Case::rmsnorm(Bf16, &dims).add(), everything(F16, &dims).group(32)] {
                let placements = [
                    Placement::of(MATRICES, gapped),
                    Placement::of([Role::X], transposed),
                    Placement::of([Role::Y, Role::Residual], Layout { transposed: true, ..gapped }),
                ];
                case.check_placements(device, placements)?;
            }
        }
    }
    Ok(())
}

/// One stride must not stand in for another, nor its alignment be assumed from another's.
fn a_stride_for_each_tensor(device: &Device) -> Result<()> {
    let distinct = MATRICES.into_iter().zip([16, 32, 48, 64].map(Layout::padded));
    let distinct = Placement { layouts: distinct.collect(), ..Placement::default() };
    for dtype in FLOATS {
        let fused = Case::rmsnorm(dtype, &[5, 520]).add();
        for case in [fused.clone().quant(F8E4M3Fnuz), fused] {
            let odd = MATRICES
                .into_iter()
                .flat_map(|role| [1, 2, 4].map(|gap| Placement::of([role], Layout::padded(gap))));
            case.check_placements(device, odd.chain([distinct.clone()]))?;
        }
    }
    Ok(())
}

/// No buffer has a byte after its last element, so a load there faults even if it is discarded.
fn nothing_past_the_end(device: &Device) -> Result<()> {
    let flush = Layout { flush: true, ..Layout::default() };
    for (dims, dtype) in [[3, 1], [3, 13], [5, 24], [3, 776], [1, 4099], [1, 32777]]
        .into_iter()
        .zip(FLOATS.into_iter().cycle())
    {
        for recipe in NORMS.map(|(_, recipe)| recipe).into_iter().chain([everything as _]) {
            let case = recipe(dtype, &dims);
            let inputs = case.read().map(|(role, ..)| role);
            case.check_placements(device, [Placement::of(inputs, flush)])?;
        }
    }
    Ok(())
}

/// An input's rows may coincide: here a stride of 0 adds one residual to every row.
fn broadcast_residual(device: &Device) -> Result<()> {
    Case::bare(F16, &[6, 96]).with(Role::Residual).check_strided(device, &[1], [0, 1])
}

/// A grid's second and third dimensions stop there on NVIDIA.
fn more_than_65535_rows(device: &Device) -> Result<()> {
    let gapped = Layout { outer_gap: 8, ..Layout::default() };
    Case::rmsnorm(F16, &[65537, 2, 8])
        .placed(Placement::of([Role::X], gapped))
        .check(device)
        .map(drop)
}
