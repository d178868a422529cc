//! Several axes, absent tensors, and views that share one allocation.

use ferrotile::{Cast, Norm};

use super::*;
use crate::foreign::Foreign;

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: several_axes, refused_layouts, absent, heads_of_one_tensor, overlaps;
    }
}

fn values(len: usize, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 4.0 * rng.f32() - 1.0).collect()
}

/// The codes, the scales and the means of a quantising norm. `kept` follows the leading
/// dimensions in the mean's shape.
fn quantised(
    device: &Device,
    dims: &[usize],
    axes: usize,
    kept: &[usize],
) -> Result<(Vec<i8>, Vec<f32>, Vec<f32>)> {
    let (leading, row) = dims.split_at(dims.len() - axes);
    let [rows, width]: [usize; 2] = [leading, row].map(|dims| dims.iter().product());
    let (x, weight) = (device.upload(&values(rows * width, 1))?, device.upload(&values(width, 2))?);
    let groups = width.div_ceil(32);
    let (mut y, mut scale, mut mean) =
        (device.zeros(rows * width)?, device.zeros(rows * groups)?, device.zeros(rows)?);
    Norm::new(x.view(dims)?, y.view_mut(dims)?)
        .axes(axes)
        .weight(weight.view(row)?)
        .quant_group(32)
        .scale_out(scale.view_mut(&[leading, &[groups]].concat())?)
        .mean_out(mean.view_mut(&[leading, kept].concat())?)
        .run(device)?;
    Ok((y.to_vec()?, scale.to_vec()?, mean.to_vec()?))
}

/// They give the bits of one dimension that is as long as all of them.
fn several_axes(device: &Device) -> Result<()> {
    for dims in [&[3, 5, 24][..], &[2, 1, 7, 1, 3], &[2, 2, 1, 3, 2, 2, 1, 5]] {
        for axes in 1..=dims.len() {
            let (leading, row) = dims.split_at(dims.len() - axes);
            let flat =
                quantised(device, &[leading, row].map(|dims| dims.iter().product()), 1, &[])?;
            for kept in [vec![], vec![1], vec![1; axes]] {
                ensure!(
                    quantised(device, dims, axes, &kept)? == flat,
                    "{axes} axes of {dims:?} differ"
                );
            }
        }
    }
    Ok(())
}

fn refused_layouts(device: &Device) -> Result<()> {
    const DIMS: [usize; 3] = [2, 4, 8];
    let (x, mut y) = (device.zeros::<f32>(256)?, device.zeros::<f32>(64)?);
    let (packed, strided) =
        (TensorDesc::packed(F32, &DIMS)?, |strides| TensorDesc::strided(F32, &DIMS, strides));
    let padded = TensorDesc::blocked(F32, &DIMS, &[2, 4, 9], &[36, 9, 1], &[])?;
    for (desc, axes, weight, cause) in [
        (packed.clone(), 0, &[8][..], "axes is 0"),
        (packed.clone(), 4, &[8], "from 1 to 3"),
        (packed, 2, &[32], "must have shape [4, 8]"),
        (strided(&[64, 16, 1])?, 2, &[4, 8], "last 2 dimensions must be one contiguous run"),
        (strided(&[32, 1, 4])?, 2, &[4, 8], "`Cast`"),
        (TensorDesc::tagged(F32, &DIMS, "aBc2b")?, 1, &[8], "x has inner blocks or padding"),
        (padded, 1, &[8], "`Cast`"),
        (TensorDesc::ABSENT, 1, &[8], "x is absent"),
    ] {
        let norm = Norm::new(x.view_as(desc)?, y.view_mut(&DIMS)?).axes(axes);
        ensure_refused(
            norm.weight(x.view_as(TensorDesc::packed(F32, weight)?)?).run(device),
            cause,
        )?;
    }
    let cast = Cast::new(x.view(&[256])?, y.view_mut_as(TensorDesc::ABSENT)?);
    ensure_refused(cast.run(device), "y is absent")
}

fn absent(device: &Device) -> Result<()> {
    let (x, nothing) = (device.upload(&values(48, 3))?, Foreign::<f32>::new(device, &[])?);
    let (mut y, mut expected) = (device.zeros::<f32>(48)?, device.zeros::<f32>(48)?);
    let (input, output) =
        (|| nothing.input(TensorDesc::ABSENT), || nothing.output(TensorDesc::ABSENT));
    let bare = Norm::new(x.view(&[2, 24])?, expected.view_mut(&[2, 24])?);
    let norm = Norm::new(x.view(&[2, 24])?, y.view_mut(&[2, 24])?)
        .weight(input()?)
        .bias(input()?)
        .x_bias(input()?)
        .residual(input()?)
        .smooth_scale(input()?)
        .static_scale(input()?)
        .residual_in_place(output()?)
        .residual_out(output()?)
        .scale_out(output()?)
        .mean_out(output()?)
        .inv_std_out(output()?);
    ensure!(norm.desc() == bare.desc(), "absent tensors changed the descriptor");
    [norm, bare].into_iter().try_for_each(|norm| norm.run(device))?;
    ensure!(y.to_vec()? == expected.to_vec()?, "absent tensors changed the result");
    Ok(())
}

/// Three tokens, each with two heads of q, of k and of v, which interleave and do not overlap.
fn heads_of_one_tensor(device: &Device) -> Result<()> {
    const DIMS: [usize; 3] = [3, 2, 16];
    let heads = |part: usize| TensorDesc::strided(F32, &DIMS, &[96, 16, 1])?.with_offset(32 * part);
    let before = values(3 * 96, 4);
    let part = |all: &[f32], part| {
        all.chunks(32).skip(part).step_by(3).flatten().copied().collect::<Vec<_>>()
    };
    for (axes, from, to) in [(1, 0, 0), (1, 0, 1), (2, 2, 1), (2, 1, 1)] {
        let mut expected = device.upload(&part(&before, from))?;
        Norm::in_place(expected.view_mut(&DIMS)?).axes(axes).run(device)?;
        let qkv = Foreign::new(device, &before)?;
        Norm::new(qkv.input(heads(from)?)?, qkv.output(heads(to)?)?).axes(axes).run(device)?;
        let after = qkv.to_vec()?;
        for at in 0..3 {
            let expected = if at == to { expected.to_vec()? } else { part(&before, at) };
            ensure!(part(&after, at) == expected, "from {from} to {to}, part {at} is wrong");
        }
    }
    Ok(())
}

fn overlaps(device: &Device) -> Result<()> {
    let before = values(512, 5);
    let memory = Foreign::new(device, &before)?;
    let matrix = |at| TensorDesc::packed(F32, &[4, 16])?.with_offset(at);
    let vector = |len, at| TensorDesc::packed(F32, &[len])?.with_offset(at);
    let to = |y| anyhow::Ok(Norm::new(memory.input(matrix(0)?)?, memory.output(y)?));
    let apart = || to(matrix(64)?);
    let mean = |at| memory.output(vector(4, at)?);
    let refused = [
        (to(matrix(63)?)?, "y overlaps x: give y memory of its own"),
        (to(TensorDesc::strided(F32, &[4, 16], &[32, 1])?)?, "exactly x's address, layout"),
        (to(TensorDesc::packed(S8, &[4, 16])?)?.scale_out(mean(200)?), "y overlaps x"),
        (apart()?.weight(memory.input(vector(16, 127)?)?), "y overlaps weight"),
        (apart()?.residual(memory.input(matrix(64)?)?), "y overlaps residual"),
        (apart()?.residual_out(memory.output(matrix(64)?)?), "y overlaps residual_out"),
        (apart()?.residual_out(memory.output(matrix(0)?)?), "residual_out overlaps x"),
        (apart()?.mean_out(mean(200)?).inv_std_out(mean(203)?), "mean overlaps inv_std"),
    ];
    for (norm, cause) in refused {
        ensure_refused(norm.run(device), cause)?;
    }
    let square = |tag| TensorDesc::tagged(F32, &[4, 4], tag);
    let transpose = Cast::new(memory.input(square("ab")?)?, memory.output(square("ba")?)?);
    ensure_refused(transpose.run(device), "y overlaps x")?;
    ensure!(memory.to_vec()? == before, "a refused operation wrote to its outputs");

    // Inputs may overlap each other, and outputs may touch.
    let norm = apart()?.residual(memory.input(matrix(0)?)?);
    Ok(norm.mean_out(mean(128)?).inv_std_out(mean(132)?).run(device)?)
}
