//! Bad input is refused with a message that names the cause, and the device stays usable.

use ferrotile::Gemm;

use super::*;

const SHAPE: [usize; 3] = [4, 6, 16];

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: inputs, outputs, strides, longest_k, fp8_forms;
    }
}

fn inputs(device: &Device) -> Result<()> {
    let [a, b, bias, a_scale, b_scale, a_blocks, b_blocks, residual, ends] = NAMES;
    let bad: [(&str, DataType, &[usize], &str); _] = [
        (a, F32, &[4, 16], "a is f32"),
        (a, U8, &[4, 16], "a is u8"),
        (a, F16, &[16], "a has shape [16]"),
        (a, F16, &[1, 4, 16], "two dimensions"),
        (b, Bf16, &[6, 16], "b is bf16"),
        (b, F16, &[], "b has shape []"),
        (b, F16, &[16, 6], "must have shape [N, 16]"),
        (bias, F16, &[4], "bias has shape [4]"),
        (bias, F16, &[4, 6], "bias has shape [4, 6]"),
        (bias, F64, &[6], "bias is f64"),
        (a_scale, F32, &[6], "a_scale has shape [6]"),
        (a_scale, F32, &[2, 2], "a_scale has shape [2, 2]"),
        (a_scale, F64, &[4], "a_scale is f64"),
        (b_scale, F32, &[0], "b_scale has shape [0]"),
        (b_scale, S8, &[], "b_scale is s8"),
        (a_scale, F32, &[4, 2], "scales for blocks go in a_block_scale"),
        (residual, S32, &[4, 6], "residual is s32"),
        (residual, F32, &[6, 4], "residual has shape [6, 4]"),
        (a_blocks, F32, &[4, 1], "a_block_scale goes with s8 or fp8"),
        (ends, S32, &[1], "must have three dimensions"),
    ];
    let good = Case::new(F16, SHAPE);
    let bad_in_groups: [(&str, DataType, &[usize], &str); _] = [
        (a_blocks, F16, &[4, 1], "a_block_scale is f16"),
        (a_blocks, F32, &[4, 2], "must have shape [4, 1]"),
        (b_blocks, F32, &[1, 1], "must have shape [2, 1, 1]"),
        (bias, F32, &[6], "must have shape [2, 6]"),
        (b, S8, &[2, 6, 8], "must have shape [G, N, 16]"),
        (ends, U8, &[2], "ends is u8"),
        (ends, S32, &[3], "ends has shape [3]"),
    ];
    let grouped = Case { ends: Some(&[1, 4]), ..Case::new(S8, SHAPE) };
    for (good, (name, dtype, dims, cause)) in
        bad.map(|row| (good, row)).into_iter().chain(bad_in_groups.map(|row| (grouped, row)))
    {
        let named = good.names().zip(good.inputs()?).chain([(name, Array::zeros(dtype, dims)?)]);
        let (case, inputs) = Case::of(named, true)?;
        ensure_refused(solve(device, &case.output(good.options.output), &inputs), cause)?;
    }
    let (turned, inputs) = Case::of(good.names().zip(good.inputs()?), false)?;
    ensure_refused(solve(device, &turned, &inputs), "must have shape [16, N]")?;
    good.check(device).map(drop)
}

/// Plans a product of [`SHAPE`] into `c`, after `add` has seen a vector with this many elements, a
/// gap after each.
fn plan_into(
    device: &Device,
    c: TensorDesc,
    (len, add): (usize, for<'a> fn(Gemm<'a>, ferrotile::Tensor<'a>) -> Gemm<'a>),
) -> Result<()> {
    let (input, mut output) = (device.zeros::<f32>(256)?, device.zeros::<f32>(256)?);
    let matrix = |rows| input.view_as(TensorDesc::packed(F16, &[rows, SHAPE[2]])?);
    let gemm = Gemm::new(matrix(SHAPE[0])?, matrix(SHAPE[1])?, output.view_mut_as(c)?);
    let vector = input.view_as(TensorDesc::strided(F32, &[len], &[2])?)?;
    Ok(add(gemm, vector).plan(device).map(drop)?)
}

fn outputs(device: &Device) -> Result<()> {
    for (c, cause) in [
        (TensorDesc::packed(S32, &[4, 6])?, "c is s32"),
        (TensorDesc::packed(F8E4M3, &[4, 6])?, "c is f8_e4m3"),
        (TensorDesc::packed(F32, &[6, 4])?, "c has shape [6, 4]"),
        (TensorDesc::packed(F32, &[24])?, "c has shape [24]"),
        (TensorDesc::strided(F32, &[4, 6], &[1, 4])?, "stride 1"),
        (TensorDesc::strided(F32, &[4, 6], &[5, 1])?, "overlaps"),
    ] {
        ensure_refused(plan_into(device, c, (0, |gemm, _| gemm)), cause)?;
    }
    Ok(())
}

fn strides(device: &Device) -> Result<()> {
    let c = || TensorDesc::packed(F32, &[4, 6]);
    ensure_refused(plan_into(device, c()?, (6, |g, v| g.bias(v))), "bias has strides [2]")?;
    ensure_refused(plan_into(device, c()?, (4, |g, v| g.a_scale(v))), "a_scale has strides [2]")?;
    ensure_refused(plan_into(device, c()?, (6, |g, v| g.b_scale(v))), "b_scale has strides [2]")
}

/// With no rows, K takes no memory.
fn longest_k(device: &Device) -> Result<()> {
    for (dtype, limit) in [(S8, 131_071), (F16, (1 << 31) - 1)] {
        let check = |k| Case::new(dtype, [0, 0, k]).check(device);
        ensure!(check(limit)?[0].bytes.is_empty(), "an empty product has elements");
        ensure_refused(check(limit + 1), &format!("the limit is {limit}"))?;
    }
    Ok(())
}

/// The CPU multiplies every form. A GPU names its own, and advises a cast only if that clips nothing.
fn fp8_forms(device: &Device) -> Result<()> {
    for forms in [[F8E4M3, F8E4M3Fnuz], [F8E5M2, F8E5M2Fnuz]] {
        let native = native_type(device, forms[0]);
        for form in forms {
            let outcome = Case::new(form, SHAPE).check(device);
            if form == native || internal::target(device).is_none() {
                outcome?;
            } else {
                let verb = if form.max() > native.max() {
                    "quantise them again as"
                } else {
                    "cast them to"
                };
                ensure_refused(outcome, &format!("{verb} {native}"))?;
            }
        }
    }
    Ok(())
}
