//! Products of tiles. The values are small integers, so every sum is exact.

use anyhow::{Result, ensure};
use ferrotile::DataType::{self, Bf16, F4E2M1, F8E4M3, F16, F32, S8};
use ferrotile::{Buffer, Cast, Device, Tensor, TensorDesc, f16};

use crate::{kernels, random};

/// Batches, M, N and K.
const SHAPES: [[usize; 4]; 4] =
    [[1, 1, 32, 32], [2, 64, 128, 64], [3, 70, 160, 224], [1, 200, 96, 128]];

/// A tensor of any type, and its values.
struct Held {
    values: Vec<f32>,
    bytes: Buffer<u8>,
    desc: TensorDesc,
}

impl Held {
    fn new(device: &Device, dtype: DataType, dims: &[usize], seed: usize) -> Result<Self> {
        let desc = TensorDesc::packed(dtype, dims)?;
        let values = random(desc.elements() + seed, f32::trunc).split_off(seed);
        let (wide, mut bytes) =
            (device.upload(&values)?, device.zeros::<u8>(desc.storage_bytes())?);
        Cast::new(wide.view(dims)?, bytes.view_mut_as(desc.clone())?).run(device)?;
        Ok(Self { values, bytes, desc })
    }

    fn view(&self) -> Result<Tensor<'_>> {
        Ok(self.bytes.view_as(self.desc.clone())?)
    }
}

/// Whether these are the `expected` integers. RDNA 3's matrix unit errs in the last bits even of an exact sum.
fn agrees(device: &Device, found: &[f32], expected: &[f32]) -> bool {
    let slack = if device.info().target == Some("gfx11-generic") { 1.0 / 64.0 } else { 0.0 };
    found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= slack)
}

pub fn products(device: &Device) -> Result<()> {
    for ([batches, m, n, k], dtype) in
        SHAPES.into_iter().flat_map(|shape| [(shape, F16), (shape, Bf16)])
    {
        let (a, b) =
            (Held::new(device, dtype, &[batches, m, k], 1)?, Held::new(device, dtype, &[n, k], 2)?);
        let (bias, factors) =
            (Held::new(device, F32, &[n], 3)?, Held::new(device, F32, &[batches, m], 4)?);
        let (mut c, mut totals) =
            (device.zeros::<f32>(batches * m * n)?, device.zeros::<f32>(batches * m)?);
        let shared = b.bytes.view_as(TensorDesc::strided(dtype, &[batches, n, k], &[0, k, 1])?)?;
        let (biases, outputs) = (
            (dtype == F16).then_some(bias.view()?),
            (c.view_mut(&[batches, m, n])?, totals.view_mut(&[batches, m])?),
        );
        kernels::product(a.view()?, shared, biases, factors.view()?, outputs.0, outputs.1)
            .run(device)?;

        let element = |row: usize, j: usize| {
            let sum: f32 = (0..k).map(|at| a.values[row * k + at] * b.values[j * k + at]).sum();
            sum + if dtype == F16 { bias.values[j] } else { 0.0 }
        };
        let expected = Vec::from_iter((0..batches * m * n).map(|at| element(at / n, at % n)));
        ensure!(agrees(device, &c.to_vec()?, &expected), "{m} x {n} x {k} is wrong in {dtype}");
        let sums = expected
            .chunks(n)
            .zip(&factors.values)
            .map(|(row, factor)| row.iter().take(128).sum::<f32>() * factor);
        ensure!(
            agrees(device, &totals.to_vec()?, &Vec::from_iter(sums)),
            "the totals of {m} x {n} x {k} are wrong in {dtype}"
        );
    }
    Ok(())
}

pub fn decoding(device: &Device) -> Result<()> {
    for ([batches, m, n, k], dtype) in
        SHAPES.into_iter().flat_map(|shape| [(shape, S8), (shape, F4E2M1)])
    {
        let (a, len) = (Held::new(device, F8E4M3, &[batches, m, k], 1)?, (k - 32).max(32));
        let (b, d) = (
            Held::new(device, dtype, &[batches, k, n], 2)?,
            Held::new(device, dtype, &[batches, n, k], 3)?,
        );
        let mut c = device.zeros::<f16>(batches * m * n)?;
        kernels::decoding(
            a.view()?,
            b.view()?,
            d.view()?,
            c.view_mut(&[batches, m, n])?,
            len as u32,
        )
        .run(device)?;

        let element = |row: usize, j: usize| {
            let right = |at: usize| {
                b.values[(row / m * k + at) * n + j] + d.values[(row / m * n + j) * k + at]
            };
            let sum: f32 = (0..len).map(|at| a.values[row * k + at] * right(at)).sum();
            f16::from_f32(sum + (row / m) as f32).to_f32()
        };
        let expected = Vec::from_iter((0..batches * m * n).map(|at| element(at / n, at % n)));
        let found = Vec::from_iter(c.to_vec()?.into_iter().map(f16::to_f32));
        ensure!(agrees(device, &found, &expected), "{m} x {n} x {k} is wrong from {dtype}");
    }
    Ok(())
}

pub fn refusals(device: &Device) -> Result<()> {
    let held = |dtype, dims: &[usize]| Held::new(device, dtype, dims, 0);
    for (a, b, reason) in [
        (
            held(F8E4M3, &[4, 32])?,
            held(F32, &[32, 32])?,
            "b is f32, but the kernel takes f4_e2m1 or s8",
        ),
        (
            held(F8E4M3, &[5, 32])?,
            held(S8, &[32, 32])?,
            "must have shape [4, 32], since c has shape [4, 32]",
        ),
        (
            held(F8E4M3, &[4, 24])?,
            held(S8, &[32, 32])?,
            "must start and end at a multiple of 16 bytes",
        ),
        (held(F8E4M3, &[4, 32])?, held(S8, &[2, 32, 32])?, "must have shape [32, 32]"),
    ] {
        let mut c = device.zeros::<f16>(4 * 32)?;
        let outcome = kernels::decoding(a.view()?, b.view()?, b.view()?, c.view_mut(&[4, 32])?, 32)
            .run(device);
        let message = outcome.err().map(|error| error.to_string()).unwrap_or_default();
        ensure!(message.contains(reason), "{message:?} does not say {reason:?}");
    }
    Ok(())
}
