//! A decoder block of SmolLM2-135M's shape in fp8, with random weights. Only attention leaves the
//! device. Each step, and then the whole block, is compared with float64.
//!
//! `cargo run -p ferrotile --example fp8_block [DEVICE]`

mod exact;

use std::env;
use std::error::Error;

use ferrotile::{
    ActMul, Buffer, Dequantize, Device, Gemm, Norm, Quantize, Rope, Tensor, TensorDesc, TensorMut,
    bf16,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TOKENS: usize = 16;
const WIDTH: usize = 576;
const HEAD: usize = 64;
const Q_HEADS: usize = 9;
const KV_HEADS: usize = 3;
const HEADS: usize = Q_HEADS + 2 * KV_HEADS;
const HIDDEN: usize = 1536;
const EPS: f32 = 1e-5;

/// What a checkpoint holds. A linear layer has a row for each output.
struct Weights {
    norms: [Vec<bf16>; 2],
    /// QKV, the output projection, gate and up, and down.
    linear: [Vec<bf16>; 4],
}

const DEPTHS: [usize; 4] = [WIDTH, WIDTH, WIDTH, HIDDEN];
const OUTPUTS: [usize; 4] = [HEADS * HEAD, WIDTH, 2 * HIDDEN, WIDTH];

/// A matrix in the device's own fp8, with a scale for each row.
struct Fp8 {
    desc: TensorDesc,
    codes: Buffer<u8>,
    scales: Buffer<f32>,
}

impl Fp8 {
    /// What `fill` writes to the codes and the scales.
    fn new(
        device: &Device,
        [rows, columns]: [usize; 2],
        fill: impl FnOnce(TensorMut<'_>, TensorMut<'_>) -> ferrotile::Result<()>,
    ) -> Result<Self> {
        let desc = TensorDesc::packed(device.native_e4m3(), &[rows, columns])?;
        let (mut codes, mut scales) = (device.zeros(rows * columns)?, device.zeros(rows)?);
        fill(codes.view_mut_as(desc.clone())?, scales.view_mut(&[rows, 1])?)?;
        Ok(Self { desc, codes, scales })
    }

    fn of(device: &Device, values: &[bf16], columns: usize) -> Result<Self> {
        let (x, dims) = (device.upload(values)?, [values.len() / columns, columns]);
        Self::new(device, dims, |y, scale| {
            Quantize::new(x.view(&dims)?, y).scale_out(scale).run(device)
        })
    }

    fn views(&self, scale_dims: &[usize]) -> Result<(Tensor<'_>, Tensor<'_>)> {
        Ok((self.codes.view_as(self.desc.clone())?, self.scales.view(scale_dims)?))
    }

    fn values(&self, device: &Device) -> Result<Vec<f64>> {
        let (codes, scales) = self.views(&[self.scales.len(), 1])?;
        let mut values = device.zeros::<f32>(self.codes.len())?;
        Dequantize::new(codes, scales, values.view_mut(self.desc.dims())?).run(device)?;
        Ok(values.to_vec()?.into_iter().map(f64::from).collect())
    }
}

/// `a` times the transpose of `weight`, plus any `residual`.
fn linear(
    device: &Device,
    a: &Fp8,
    weight: &Fp8,
    residual: Option<&Buffer<bf16>>,
) -> Result<Buffer<bf16>> {
    let dims = [TOKENS, weight.scales.len()];
    let ((a, a_scale), (b, b_scale)) = (a.views(&[TOKENS, 1])?, weight.views(&[dims[1]])?);
    let mut c = device.zeros(dims[0] * dims[1])?;
    let mut gemm = Gemm::new(a, b, c.view_mut(&dims)?).a_scale(a_scale).b_scale(b_scale);
    if let Some(residual) = residual {
        gemm = gemm.residual(residual.view(&dims)?);
    }
    gemm.run(device)?;
    Ok(c)
}

fn norm(device: &Device, x: &Buffer<bf16>, weight: &Buffer<bf16>) -> Result<Fp8> {
    Fp8::new(device, [TOKENS, WIDTH], |y, scale| {
        let norm = Norm::new(x.view(&[TOKENS, WIDTH])?, y).rms(true).eps(EPS);
        norm.weight(weight.view(&[WIDTH])?).scale_out(scale).run(device)
    })
}

/// Runs the block. It gives what each of [`exact::STEPS`] left on the device.
fn block(
    device: &Device,
    x: &[bf16],
    norms: &[Vec<bf16>; 2],
    weights: &[Fp8],
) -> Result<[Vec<f64>; 8]> {
    let (x, norms) = (device.upload(x)?, [device.upload(&norms[0])?, device.upload(&norms[1])?]);
    let [cos, sin] = exact::tables();
    let (cos, sin, table) = (device.upload(&cos)?, device.upload(&sin)?, [TOKENS, HEAD / 2]);

    let first_normed = norm(device, &x, &norms[0])?;
    let mut qkv = linear(device, &first_normed, &weights[0], None)?;
    let (q, kv) = qkv.view_mut(&[TOKENS, HEADS, HEAD])?.split_at(1, Q_HEADS)?;
    let (k, _) = kv.split_at(1, KV_HEADS)?;
    Rope::in_place(q, cos.view(&table)?, sin.view(&table)?).k_in_place(k).run(device)?;

    let turned = widen(&qkv.to_vec()?);
    let attended: Vec<_> = exact::attention(&turned).into_iter().map(bf16::from_f64).collect();
    let attended = Fp8::of(device, &attended, WIDTH)?;

    let middle = linear(device, &attended, &weights[1], Some(&x))?;
    let second_normed = norm(device, &middle, &norms[1])?;
    let both = linear(device, &second_normed, &weights[2], None)?;
    let (gate, up) = both.view(&[TOKENS, 2 * HIDDEN])?.split_at(1, HIDDEN)?;
    let gated = Fp8::new(device, [TOKENS, HIDDEN], |y, scale| {
        ActMul::new(gate, up, y).scale_out(scale).run(device)
    })?;
    let out = linear(device, &gated, &weights[3], Some(&middle))?;

    Ok([
        first_normed.values(device)?,
        turned,
        attended.values(device)?,
        widen(&middle.to_vec()?),
        second_normed.values(device)?,
        widen(&both.to_vec()?),
        gated.values(device)?,
        widen(&out.to_vec()?),
    ])
}

fn main() -> Result<()> {
    let device = Device::open(env::args().nth(1).as_deref().unwrap_or("auto").parse()?)?;
    let mut rng = fastrand::Rng::with_seed(0);
    let mut random = |len: usize, middle: f32, reach: f32| -> Vec<_> {
        (0..len).map(|_| bf16::from_f32(middle + reach * (2.0 * rng.f32() - 1.0))).collect()
    };
    let weights = Weights {
        norms: [(); 2].map(|()| random(WIDTH, 1.0, 0.5)),
        linear: [0, 1, 2, 3]
            .map(|at| random(OUTPUTS[at] * DEPTHS[at], 0.0, (DEPTHS[at] as f32).sqrt().recip())),
    };
    let x = random(TOKENS * WIDTH, 0.0, 0.25);

    let stored =
        weights.linear.iter().zip(DEPTHS).map(|(values, depth)| Fp8::of(&device, values, depth));
    let stored = stored.collect::<Result<Vec<_>>>()?;
    let results = block(&device, &x, &weights.norms, &stored)?;

    let (id, fp8) = (device.info().id, device.native_e4m3());
    println!("{TOKENS} tokens in {fp8} on {id}. Relative error against float64:");
    let rounded = stored.iter().map(|weight| weight.values(&device)).collect::<Result<Vec<_>>>()?;
    exact::compare(&widen(&x), &weights, &rounded, &results)
}

fn widen(values: &[bf16]) -> Vec<f64> {
    values.iter().map(|value| value.to_f64()).collect()
}
