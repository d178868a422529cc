//! Bad input is refused with a message that names the cause, and the device stays usable.

use ferrotile::{Buffer, Norm, Tensor, TensorMut};

use super::*;

const DIMS: [usize; 2] = [4, 64];

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: inputs, options, outputs, views;
    }
}

fn inputs(device: &Device) -> Result<()> {
    let bad: [(Role, DataType, &[usize], &str); 16] = [
        (Role::X, F64, &DIMS, "x is f64"),
        (Role::X, S8, &DIMS, "x is s8"),
        (Role::X, F16, &[], "last dimension"),
        (Role::X, F16, &[4, 0], "last dimension"),
        (Role::X, F16, &[0, (1 << 24) + 1], "16777216"),
        (Role::Weight, F16, &[63], "weight has shape [63]"),
        (Role::Weight, F16, &DIMS, "weight has shape [4, 64]"),
        (Role::Weight, Bf16, &[64], "weight is bf16"),
        (Role::Bias, F16, &[65], "bias has shape [65]"),
        (Role::XBias, S32, &[64], "x_bias is s32"),
        (Role::SmoothScale, F32, &[1], "smooth_scale has shape [1]"),
        (Role::Residual, F16, &[3, 64], "residual has shape [3, 64]"),
        (Role::Residual, F16, &[64, 4], "residual has shape [64, 4]"),
        (Role::Residual, Bf16, &DIMS, "residual is bf16"),
        (Role::StaticScale, F32, &[2], "static_scale has shape [2]"),
        (Role::StaticScale, F16, &[1], "static_scale is f16"),
    ];
    let good = Case::bare(F16, &DIMS).quant(F8E4M3);
    for (role, dtype, dims, cause) in bad {
        let inputs = good.roles().zip(good.inputs()?).chain([(role, Array::zeros(dtype, dims)?)]);
        let (case, inputs) = Case::of(inputs, good.options)?;
        ensure_refused(solve(device, &case, &inputs), cause)?;
    }
    good.check(device).map(drop)
}

fn options(device: &Device) -> Result<()> {
    let plain = || Case::bare(F16, &DIMS);
    let with = |change: fn(&mut Options)| plain().set(change);
    let max = |quant, max| plain().quant(quant).set(|o| o.quant_max = Some(max));
    let bad = [
        (with(|o| o.eps = -1.0), "eps"),
        (with(|o| o.eps = f32::NAN), "eps"),
        (with(|o| o.eps = f32::INFINITY), "eps"),
        (with(|o| o.weight_offset = f32::NAN), "weight offset"),
        (with(|o| o.quant_max = Some(100.0)), "quantis"),
        (plain().add().set(|o| o.residual_out = Some(F32)), "residual_out is f32"),
        (plain().quant(U8), "y is u8"),
        (plain().quant(Bf16), "y is bf16"),
        (plain().group(32), "group"),
        (plain().with(Role::StaticScale), "static_scale"),
        (plain().quant(S8).group(0), "group"),
        (plain().quant(S8).group(48), "group"),
        (plain().quant(S8).group(32).with(Role::StaticScale), "static_scale"),
        (max(S8, 0.0), "maximum"),
        (max(S8, 128.0), "maximum"),
        (max(S8, 99.5), "maximum"),
        (max(F8E4M3, f32::NAN), "maximum"),
        (max(F8E4M3, 250.0), "maximum"),
    ];
    for (case, cause) in bad {
        case.explaining(|| ensure_refused(solve(device, &case, &case.inputs()?), cause))?;
    }
    plain().check(device).map(drop)
}

fn output<'a>(
    buffer: &'a mut Buffer<f32>,
    dtype: DataType,
    dims: &[usize],
) -> Result<TensorMut<'a>> {
    Ok(buffer.view_mut_as(TensorDesc::packed(dtype, dims)?)?)
}

fn outputs(device: &Device) -> Result<()> {
    type Attach = for<'a> fn(Norm<'a>, TensorMut<'a>) -> Norm<'a>;
    let (mean, inv_std): (Attach, Attach) = (|n, t| n.mean_out(t), |n, t| n.inv_std_out(t));
    let (scale, sum): (Attach, Attach) = (|n, t| n.scale_out(t), |n, t| n.residual_out(t));
    let bad: [(DataType, Attach, DataType, &[usize], &str); 7] = [
        (F32, mean, F32, &[3], "mean has shape [3]"),
        (F32, inv_std, F16, &[4], "inv_std is f16"),
        (F32, sum, F32, &[4, 32], "residual_out has shape [4, 32]"),
        (F32, scale, F32, &[4, 1], "scale"),
        (S8, scale, F32, &[4, 2], "scale has shape [4, 2]"),
        (S8, scale, Bf16, &[4, 1], "scale is bf16"),
        (S8, mean, F32, &[4], "scale_out or static_scale"),
    ];
    let ones = [1.0f32; 256];
    let (x, mut y, mut other) =
        (device.upload(&ones)?, device.upload(&ones)?, device.upload(&ones)?);
    for (y_type, attach, dtype, dims, cause) in bad {
        let norm = Norm::new(x.view(&DIMS)?, output(&mut y, y_type, &DIMS)?);
        ensure_refused(attach(norm, output(&mut other, dtype, dims)?).run(device), cause)?;
    }
    ensure_refused(Norm::new(x.view(&DIMS)?, y.view_mut(&[64, 4])?).run(device), "y has shape")?;
    ensure!(y.to_vec()? == ones && other.to_vec()? == ones, "a refused norm wrote to its outputs");
    Ok(())
}

fn views(device: &Device) -> Result<()> {
    let (x, mut y) = (device.zeros::<f32>(256)?, device.zeros::<f32>(256)?);
    let strided = |dims: &[usize], strides: &[usize]| TensorDesc::strided(F32, dims, strides);
    ensure_refused(x.view(&[4, 65]), "260 elements")?;
    ensure_refused(x.view_as(strided(&DIMS, &[65, 1])?), "its storage has 1024")?;
    ensure_refused(x.view_as(strided(&DIMS, &[64, 1])?.with_offset(1)?), "its storage has 1024")?;
    ensure_refused(y.view_mut_as(strided(&DIMS, &[63, 1])?), "overlaps itself")?;
    ensure_refused(strided(&DIMS, &[usize::MAX / 2, 1]), "too large")?;
    ensure_refused(strided(&DIMS, &[1]), "number of dimensions")?;

    let transposed = x.view_as(strided(&DIMS, &[1, 4])?)?;
    ensure_refused(Norm::new(transposed, y.view_mut(&DIMS)?).run(device), "stride 1")?;
    let every_other = x.view_as(strided(&[64], &[2])?)?;
    let norm = Norm::new(x.view(&DIMS)?, y.view_mut(&DIMS)?).weight(every_other);
    ensure_refused(norm.run(device), "weight has strides [2]")?;

    if ferrotile::internal::target(device).is_some() {
        let slice = Tensor::from_slice(&[0.0f32; 256], &DIMS)?;
        ensure_refused(Norm::new(slice, y.view_mut(&DIMS)?).run(device), "host memory")?;
        let elsewhere = Device::open(ferrotile::DeviceId::Cpu)?.zeros::<f32>(256)?;
        let norm = Norm::new(elsewhere.view(&DIMS)?, y.view_mut(&DIMS)?);
        ensure_refused(norm.run(device), "another Device")?;
    }
    Ok(())
}
