//! `cargo run -- DEVICE` checks the kernel against float64. On a GPU it times it too.

use std::error::Error;
use std::time::Instant;

use ferrotile::{Buffer, Call, Device, bf16};

mod kernels {
    ferrotile::include_kernels!("kernels");
}

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Heads, tokens, and the columns of a head.
type Shape = [usize; 3];

fn main() -> Result<()> {
    let name = std::env::args().nth(1).unwrap_or_else(|| "emulator".into());
    let device = Device::open(name.parse()?)?;
    for shape in [[1, 1, 8], [3, 77, 64], [2, 200, 96], [1, 384, 128]] {
        check(&device, shape)?;
    }
    if !device.info().id.is_emulator() {
        time(&device, [64, 4096, 128])?;
    }
    Ok(())
}

/// q, k and v, with values from -2 to 2.
fn inputs(shape: Shape) -> [Vec<bf16>; 3] {
    let value = |at: usize| bf16::from_f64((at as f64).powi(2).sin() * 2.0);
    let len: usize = shape.iter().product();
    [0, 1, 2].map(|tensor| (tensor * len..(tensor + 1) * len).map(value).collect())
}

fn upload(device: &Device, [q, k, v]: &[Vec<bf16>; 3]) -> Result<[Buffer<bf16>; 4]> {
    Ok([device.upload(q)?, device.upload(k)?, device.upload(v)?, device.zeros(q.len())?])
}

fn attention([q, k, v, o]: &mut [Buffer<bf16>; 4], shape: Shape) -> Result<Call<'_>> {
    let (q, k, v) = (q.view(&shape)?, k.view(&shape)?, v.view(&shape)?);
    Ok(kernels::attention(q, k, v, o.view_mut(&shape)?, (shape[2] as f32).sqrt().recip()))
}

fn check(device: &Device, shape @ [_, tokens, width]: Shape) -> Result<()> {
    let inputs = inputs(shape);
    let mut tensors = upload(device, &inputs)?;
    attention(&mut tensors, shape)?.run(device)?;

    let [q, k, v] = inputs.map(|tensor| Vec::from_iter(tensor.iter().map(|x| x.to_f64())));
    for (row, o) in tensors[3].to_vec()?.chunks(width).enumerate() {
        let dot =
            |key: usize| (0..width).map(|d| q[row * width + d] * k[key * width + d]).sum::<f64>();
        let seen = row / tokens * tokens..=row;
        let weights =
            Vec::from_iter(seen.map(|key| (key, (dot(key) / (width as f64).sqrt()).exp())));
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        for (d, o) in o.iter().enumerate() {
            let terms = weights.iter().map(|(key, weight)| weight / total * v[key * width + d]);
            let (exact, size) = terms.fold((0.0, 0.0), |(sum, size), x| (sum + x, size + x.abs()));
            // The weights are rounded to bf16, and so is the result. Each changes by at most 2^-8.
            let is_close = (o.to_f64() - exact).abs() <= 2.01 / 256.0 * size;
            assert!(is_close, "{shape:?} has {o} at [{row}, {d}], where float64 has {exact}");
        }
    }
    println!("{shape:?} agrees with float64 on {}", device.info().name);
    Ok(())
}

fn time(device: &Device, shape @ [heads, tokens, width]: Shape) -> Result<()> {
    const RUNS: u32 = 50;
    let mut tensors = upload(device, &inputs(shape))?;
    let mut plan = attention(&mut tensors, shape)?.plan(device)?;
    plan.run()?;
    device.synchronize()?;
    let start = Instant::now();
    (0..RUNS).try_for_each(|_| plan.run())?;
    device.synchronize()?;
    let seconds = (start.elapsed() / RUNS).as_secs_f64();
    let rate = (2 * heads * tokens * tokens * width) as f64 / seconds;
    println!("{shape:?} takes {:.0} us: {:.0} TFLOP/s", seconds * 1e6, rate / 1e12);
    Ok(())
}
